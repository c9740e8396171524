"""A BertLayer that runs the fused layer. Only this file imports transformers."""

from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.bert.modeling_bert import BertLayer

__all__ = ["BertLayer", "FusedBertLayer"]

_RETURNS_TUPLE = transformers.__version__.startswith("4.")


class FusedBertLayer(BertLayer):  # type: ignore[no-untyped-call]
    """Hugging Face finds hidden states, and layers to checkpoint, by their class."""

    fused: torch.nn.Module

    @classmethod
    def take_over(cls, layer: BertLayer, fused: torch.nn.Module) -> None:
        """The object stays, and so do the hooks on it."""
        del layer.attention, layer.intermediate, layer.output
        layer.fused = fused
        layer.__class__ = cls

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, *_: Any, **options: Any
    ) -> Any:
        if options.get("output_attentions"):
            raise ValueError("output_attentions is set, and the fused layer keeps no weights")
        out = self.fused(hidden_states, attention_mask)
        return (out,) if _RETURNS_TUPLE else out
