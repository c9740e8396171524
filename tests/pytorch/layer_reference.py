"""The encoder layer in plain PyTorch."""

import torch
from attention_reference import attend
from torch.nn import functional


def layer(config, x, parameters, *terms, allowed=None, kept=(1, 1, 1)):
    """`kept` has dropout's factors for the attention weights and for the two branches."""
    qkvw, qkvb, ow, ob, nw, nb, inter_w, inter_b, output_w, output_b, norm_w, norm_b = parameters

    def norm(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias, config.layer_norm_eps)

    def attention(x):
        qkv = functional.linear(x, qkvw, qkvb).unflatten(-1, (3, config.heads, -1))
        context = attend(*qkv.permute(2, 0, 3, 1, 4), *terms, allowed=allowed, kept=kept[0])
        return (functional.linear(context.transpose(1, 2).flatten(2), ow, ob) * kept[1]).to(x.dtype)

    def feed_forward(x):
        wide = functional.linear(x, inter_w, inter_b)
        wide = functional.gelu(wide, approximate="none" if config.exact_gelu else "tanh")
        return (functional.linear(wide, output_w, output_b) * kept[2]).to(x.dtype)

    if config.pre_layer_norm:
        y = x + attention(norm(x, norm_w, norm_b))
        return y + feed_forward(norm(y, nw, nb))
    y = norm(x + attention(x), nw, nb)
    return norm(y + feed_forward(y), norm_w, norm_b)


def called_with(module, x, parameters, *rest):
    names = [name for name, _ in module.named_parameters()]
    return torch.func.functional_call(module, dict(zip(names, parameters, strict=True)), (x, *rest))
