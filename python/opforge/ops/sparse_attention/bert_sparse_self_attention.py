"""BERT's self-attention, made sparse."""

from typing import Any

import torch
from torch import Tensor

from opforge.ops.sparse_attention.sparse_self_attention import SparseSelfAttention
from opforge.ops.sparse_attention.sparsity_config import FixedSparsityConfig, SparsityConfig

__all__ = ["BertSparseSelfAttention"]


class BertSparseSelfAttention(torch.nn.Module):
    """The three projections and the attention. ``config`` is a BERT's.

    The longest input is the config's ``max_position_embeddings``, or 2,048 if that is more.
    """

    def __init__(self, config: Any, sparsity_config: SparsityConfig | None = None) -> None:
        super().__init__()
        hidden, heads = config.hidden_size, config.num_attention_heads
        if hidden % heads:
            raise ValueError(f"hidden_size, {hidden}, is no multiple of the {heads} heads")
        self.num_attention_heads = heads
        self.attention_head_size = hidden // heads
        self.all_head_size = hidden
        self.query = torch.nn.Linear(hidden, hidden)
        self.key = torch.nn.Linear(hidden, hidden)
        self.value = torch.nn.Linear(hidden, hidden)
        sparsity_config = sparsity_config or FixedSparsityConfig(num_heads=heads)
        positions = getattr(config, "max_position_embeddings", 0)
        block = sparsity_config.block
        self.sparse_self_attention = SparseSelfAttention(
            sparsity_config, max_seq_length=max(2048, -(-positions // block) * block)
        )

    def transpose_for_scores(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.num_attention_heads, -1)).transpose(1, 2)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """The mask is added to the scores, and is [batch, length] or [batch, 1, 1, length]."""
        q, k, v = (
            self.transpose_for_scores(projection(hidden_states))
            for projection in (self.query, self.key, self.value)
        )
        context: Tensor = self.sparse_self_attention(q, k, v, key_padding_mask=attention_mask)
        return context.transpose(1, 2).flatten(2)
