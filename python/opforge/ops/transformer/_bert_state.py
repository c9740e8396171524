"""A swapped encoder's state, between the fused layer's names and Hugging Face's."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opforge.ops.transformer._encoders import BERT, Encoder
from opforge.ops.transformer.layer import _ADOPTED


@functools.cache
def _parts_of(encoder: Encoder) -> dict[str, list[str]]:
    """What each of the fused layer's parameters is made of."""
    return {
        f"fused.{name}": [f"{part}.{kind}" for part in parts]
        for parts, names in (
            (encoder.projections, ("attn_qkvw", "attn_qkvb")),
            *zip(zip(encoder.others), _ADOPTED, strict=True),
        )
        for kind, name in zip(("weight", "bias"), names, strict=True)
    }


def to_hugging_face(state: Mapping[str, Tensor], model: torch.nn.Module) -> dict[str, Tensor]:
    encoders: dict[str, Any] = {
        f"{name}.": layer._encoder
        for name, layer in model.named_modules()
        if isinstance(getattr(type(layer), "_encoder", None), Encoder)
    }
    # A wrapper may have other names in its state than among its modules.
    usual = next(iter(encoders.values()), BERT)
    result = {}
    for key, value in state.items():
        name = ".".join(key.split(".")[-2:])
        prefix = key.removesuffix(name)
        parts = _parts_of(encoders.get(prefix, usual)).get(name)
        if parts is None:
            result[key] = value
            continue
        # safetensors refuses views of one tensor.
        pieces = [each.clone() for each in value.tensor_split(3)] if parts[1:] else [value]
        for part, piece in zip(parts, pieces, strict=True):
            result[prefix + part] = piece
    return result


def rename_to_fused(state: dict[str, Tensor], prefix: str, encoder: Encoder) -> None:
    """For the one layer at `prefix`, in place."""
    for name, parts in _parts_of(encoder).items():
        if all(prefix + part in state for part in parts):
            state[prefix + name] = torch.cat([state.pop(prefix + part) for part in parts])
