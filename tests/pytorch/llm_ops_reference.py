"""The language models' ops in plain PyTorch, and how opforge's are judged beside them."""

import torch
from torch.nn import functional

ACTIVATIONS = (functional.silu, functional.gelu, lambda x: functional.gelu(x, approximate="tanh"))


def normalize(x, weight, bias, residual, centres, eps, weight_offset):
    total = x if residual is None else x + residual
    y = total.to(torch.promote_types(total.dtype, torch.float32))
    y = y - y.mean(-1, keepdim=True) if centres else y
    y = y * (y.square().mean(-1, keepdim=True) + eps).rsqrt()
    y = y if weight is None else y * (weight.to(y.dtype) + weight_offset)
    y = (y if bias is None else y + bias).to(total.dtype)
    return y if residual is None else (y, total)


def rotate_one(x, cos, sin, rotary_dim=None, interleaved=False):
    """x is [batch, length, heads, size]."""
    count = rotary_dim or cos.shape[-1]
    if cos.shape[-1] != count:
        cos, sin = (
            each.repeat_interleave(2, -1) if interleaved else each.tile(2) for each in (cos, sin)
        )
    part = x[..., :count]
    if interleaved:
        turned = torch.stack([-part[..., 1::2], part[..., ::2]], -1).flatten(-2)
    else:
        turned = torch.cat([-part[..., count // 2 :], part[..., : count // 2]], -1)
    rotated = part * cos[..., None, :] + turned * sin[..., None, :]
    return torch.cat([rotated.to(x.dtype), x[..., count:]], -1)


def rotate(q, k, *tables):
    return rotate_one(q, *tables), rotate_one(k, *tables)


def activate(gate, up, activation):
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    return ACTIVATIONS[activation](gate) * up


def linear_cross_entropy(
    x,
    weight,
    labels,
    *,
    reduction="mean",
    softcap=None,
    z_loss=0.0,
    num_items_in_batch=None,
    ignore_index=-100,
    label_smoothing=0.0,
    chunk_size=None,
):
    logits = functional.linear(x, weight)
    logits = logits if softcap is None else torch.tanh(logits / softcap) * softcap
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    losses = functional.cross_entropy(
        logits.flatten(0, -2),
        labels.flatten(),
        ignore_index=ignore_index,
        reduction="none",
        label_smoothing=label_smoothing,
    ).view(labels.shape)
    counts = labels != ignore_index
    losses = losses + z_loss * logits.logsumexp(-1).square() * counts
    if reduction == "mean":
        return losses.sum() / (counts.sum() if num_items_in_batch is None else num_items_in_batch)
    return losses.sum() if reduction == "sum" else losses


def results_of(function, inputs, dtype=None):
    """Its outputs, and the gradients that fixed gradients of those give its floating inputs."""
    inputs = [
        each.detach().to(dtype or each.dtype).requires_grad_() if each is not None else None
        for each in inputs
    ]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    generator = torch.Generator(outputs[0].device).manual_seed(1)
    given = [
        torch.randn(each.shape, generator=generator, device=each.device).bfloat16().to(each.dtype)
        for each in outputs
    ]
    wanted = [each for each in inputs if each is not None]
    return outputs + list(torch.autograd.grad(outputs, wanted, given))


def assert_within_twice(ours, plain, exact, name=""):
    """Plain PyTorch's error counts as at least one rounding, which a few elements may escape."""
    assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype), name
    if exact.numel() > 0:
        # fp32 has no wider type to sum in, so the order of a sum shows.
        roundings = 8 if plain.dtype == torch.float32 else 1
        rounding = roundings * torch.finfo(plain.dtype).eps * exact.abs().max()
        allowed = 2 * (plain - exact).abs().max().clamp(min=rounding)
        error = (ours - exact).abs().max()
        assert error <= allowed, f"{name} is {error:.3g} off, and {allowed:.3g} is allowed"


def assert_as_close(ours, plain, inputs):
    sides = (results_of(ours, inputs), results_of(plain, inputs))
    exact = results_of(plain, inputs, torch.float64)
    for index, results in enumerate(zip(*sides, exact, strict=True)):
        assert_within_twice(*results, f"result {index}")
