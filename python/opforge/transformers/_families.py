"""The families of models that `accelerate` knows, by how they differ from Llama."""

import re
from typing import NamedTuple


class Family(NamedTuple):
    #: What its classes' names start with.
    prefix: str
    #: The rest of each class's name, by its role. A role that is None has no class that we know.
    backbone: str = "Model"
    head: str = "ForCausalLM"
    layer: str | None = "DecoderLayer"
    attention: str | None = "Attention"
    mlp: str | None = "MLP"
    norm: str | None = "RMSNorm"
    #: The class that its head returns.
    output: str = "CausalLMOutputWithPast"
    #: Whether the config's `final_logit_softcapping` counts.
    caps_logits: bool = False
    #: Which function of `_generation/layouts.py` describes it to the native decoder, if any.
    layout: str | None = "llama"

    #: The norm's attribute with its epsilon, and what it adds to its weight.
    eps: str = "variance_epsilon"
    weight_offset: float = 0.0

    #: A layer's children between attention and the residual sum, the norm of that sum, and the
    #: children after the MLP.
    after_attention: tuple[str, ...] = ()
    second_norm: str = "post_attention_layernorm"
    after_mlp: tuple[str, ...] = ()

    #: One projection may give all three, or both, in this order.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    gate_and_up: tuple[str, ...] = ("gate_proj", "up_proj")
    activation: str = "act_fn"
    has_qk_norms: bool = False
    has_softcap: bool = False
    #: Whether each attention module has its own `sliding_window`. If not, the config may.
    has_own_window: bool = False


_GEMMA = Family(
    "Gemma2",
    caps_logits=True,
    eps="eps",
    weight_offset=1.0,
    after_attention=("post_attention_layernorm",),
    second_norm="pre_feedforward_layernorm",
    after_mlp=("post_feedforward_layernorm",),
    has_own_window=True,
)

_CLASSIC = Family("", layer=None, attention=None, mlp=None, norm=None)

#: By the name of their folder in `transformers.models`.
FAMILIES = {
    "llama": Family("Llama"),
    "mistral": Family("Mistral"),
    "qwen2": Family("Qwen2", has_own_window=True),
    "qwen3": Family("Qwen3", has_qk_norms=True, has_own_window=True),
    "gemma2": _GEMMA._replace(has_softcap=True),
    "gemma3": _GEMMA._replace(prefix="Gemma3", backbone="TextModel", has_qk_norms=True),
    "phi3": Family(
        "Phi3",
        after_attention=("resid_attn_dropout",),
        after_mlp=("resid_mlp_dropout",),
        qkv=("qkv_proj",),
        gate_and_up=("gate_up_proj",),
        activation="activation_fn",
    ),
    "mixtral": Family("Mixtral", mlp=None, output="MoeCausalLMOutputWithPast", layout=None),
    "qwen3_moe": Family(
        "Qwen3Moe",
        has_qk_norms=True,
        has_own_window=True,
        output="MoeCausalLMOutputWithPast",
        layout=None,
    ),
    "gpt2": _CLASSIC._replace(
        prefix="GPT2", head="LMHeadModel", output="CausalLMOutputWithCrossAttentions", layout="gpt2"
    ),
    "gpt_neox": _CLASSIC._replace(prefix="GPTNeoX", layout="gpt_neox"),
    "opt": _CLASSIC._replace(prefix="OPT", layout="opt"),
}


def family_of(kind: type) -> Family | None:
    found = re.fullmatch(r"transformers\.models\.(\w+)\.modeling_\1", kind.__module__)
    return FAMILIES.get(found[1]) if found else None


def decoder_family_of(model: object) -> Family | None:
    """Its family, if it is a causal language model that the native decoder knows."""
    family = family_of(type(model))
    is_head = family is not None and type(model).__name__ == family.prefix + family.head
    return family if is_head and family is not None and family.layout else None
