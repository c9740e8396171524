"""A swapped BERT's state, between the fused layer's names and Hugging Face's."""

from collections.abc import Mapping

import torch
from torch import Tensor

from opforge.ops.transformer.layer import _ADOPTED

QKV = ("attention.self.query", "attention.self.key", "attention.self.value")
# In the order of the layer's own.
OTHERS = (
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
# What each of the fused layer's parameters is made of.
_PARTS = {
    f"fused.{name}": [f"{part}.{kind}" for part in parts]
    for parts, names in (
        (QKV, ("attn_qkvw", "attn_qkvb")),
        *zip(zip(OTHERS), _ADOPTED, strict=True),
    )
    for kind, name in zip(("weight", "bias"), names, strict=True)
}


def to_hugging_face(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    result = {}
    for key, value in state.items():
        name = ".".join(key.split(".")[-2:])
        if name not in _PARTS:
            result[key] = value
            continue
        parts = _PARTS[name]
        # safetensors refuses views of one tensor.
        pieces = [each.clone() for each in value.tensor_split(3)] if parts[1:] else [value]
        for part, piece in zip(parts, pieces, strict=True):
            result[key.removesuffix(name) + part] = piece
    return result


def rename_to_fused(state: dict[str, Tensor], prefix: str) -> None:
    """For the one layer at `prefix`, in place."""
    for name, parts in _PARTS.items():
        if all(prefix + part in state for part in parts):
            state[prefix + name] = torch.cat([state.pop(prefix + part) for part in parts])
