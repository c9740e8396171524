"""Puts the fused layer into a Hugging Face encoder, and takes its weights out again."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from opforge.ops.transformer._bert_state import to_hugging_face

__all__ = ["fuse_bert_layers", "hugging_face_state_dict"]

Model = TypeVar("Model", bound=torch.nn.Module)


def fuse_bert_layers(model: Model, **config_fields: Any) -> Model:
    """Swap each encoder layer for the fused one, with its weights, and return the model.

    It takes BERT, RoBERTa, XLM-R, DistilBERT and ViT.
    The keywords are fields of DeepSpeedTransformerConfig. Make the optimizer afterwards.
    """
    from opforge.ops.transformer._bert_swap import swap_layers

    swap_layers(model, config_fields)
    return model


def hugging_face_state_dict(model: torch.nn.Module) -> dict[str, Tensor]:
    """Return the state of a model with swapped layers, as the model had it before the swap."""
    return to_hugging_face(model.state_dict(), model)
