"""Small models for `opforge.accelerate`, and plain PyTorch in the kernels' place for the CPU."""

import types

import llm_ops_reference as reference
import llm_reference
import torch
import transformers
from opforge._attention import fused
from opforge._llm import gated, linear, norm, rotary
from opforge.transformers import _head

SIZES = {
    "vocab_size": 203,
    "hidden_size": 128,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
WINDOW = {"sliding_window": 24}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
EXPERTS = {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.1}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": WINDOW | {"hidden_act": "gelu"},
    "qwen2": QWEN | {"tie_word_embeddings": True},
    "qwen3": QWEN,
    "gemma2": WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "phi3": WINDOW | {"partial_rotary_factor": 0.5},
    "mixtral": EXPERTS | {"num_local_experts": 2},
    "qwen3_moe": EXPERTS | {"num_experts": 2, "moe_intermediate_size": 32, "mlp_only_layers": [0]},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "gpt_neox": {},
    "opt": {"ffn_dim": 176, "dropout": 0.0, "init_std": 0.1},
}


def model_of(family="llama", **changes):
    config = transformers.AutoConfig.for_model(family, **(SIZES | FAMILIES[family] | changes))
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each), alpha=0.1 if each.dim() == 1 else 0)
    return model.train()


def batch_of(device, length=70):
    tokens = torch.randint(1, SIZES["vocab_size"], (2, length), device=device)
    mask = torch.ones_like(tokens)
    # With more padding than a window, eager attention in float64 gives NaN.
    mask[0, length - 20 :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask > 0, -100)}


def _gated_backward(gate, up, activation, of_y, _wants_y):
    y, *gradients = _with_gradients(gate, up, activation, of_y)
    return gradients[0], gradients[-1], y


@torch.enable_grad()
def _with_gradients(gate, up, activation, of_y):
    inputs = [each.detach().requires_grad_() for each in (gate, up) if each is not None]
    y = reference.activate(inputs[0], None if up is None else inputs[1], activation)
    return y.detach(), *torch.autograd.grad(y, inputs, of_y)


def stand_in(replace=setattr):
    native = types.SimpleNamespace(
        gated_activation=reference.activate, gated_activation_backward=_gated_backward
    )
    replace(fused, "attend", llm_reference.stand_in)
    replace(norm, "normalize", reference.normalize)
    replace(rotary, "rotate", reference.rotate)
    replace(gated, "activate", reference.activate)
    replace(linear, "_native", native)
    replace(_head, "linear_cross_entropy", reference.linear_cross_entropy)
