"""Self-attention over the layout of a sparsity config."""

from typing import Any

import torch
from torch import Tensor

from opforge._attention import fused
from opforge._attention.layout import Layout, shared_layout
from opforge.ops.sparse_attention.softmax import _as_additive
from opforge.ops.sparse_attention.sparsity_config import FixedSparsityConfig, SparsityConfig

__all__ = ["SparseSelfAttention"]


def _is_the_same_everywhere(config: SparsityConfig) -> bool:
    is_ours = type(config).__module__ == SparsityConfig.__module__
    return is_ours and not getattr(config, "num_random_blocks", 0)


class SparseSelfAttention(torch.nn.Module):
    """The fused attention, on the top left part of a layout that is made for the longest input.

    The layout is read from the buffer ``master_layout`` when the module is made or loaded. If the
    config may draw at random, every rank takes rank 0's at its first call.
    """

    master_layout: Tensor

    def __init__(
        self,
        sparsity_config: SparsityConfig | None = None,
        key_padding_mask_mode: str = "add",
        attn_mask_mode: str = "mul",
        max_seq_length: int = 2048,
    ) -> None:
        super().__init__()
        self.sparsity_config = sparsity_config or FixedSparsityConfig(num_heads=4)
        self.key_padding_mask_mode = key_padding_mask_mode
        self.attn_mask_mode = attn_mask_mode
        self.register_buffer("master_layout", self.sparsity_config.make_layout(max_seq_length))
        self._is_shared = _is_the_same_everywhere(self.sparsity_config)
        self._layout = shared_layout(self.master_layout, self.sparsity_config.block)
        # A CUDA graph may still read their schedules.
        self._replaced: set[Layout] = set()

    def _read_layout(self) -> None:
        layout = shared_layout(self.master_layout, self.sparsity_config.block)
        if layout is not self._layout:
            self._replaced.add(self._layout)
            self._layout = layout

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)
        self._read_layout()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _share_layout(self, device: torch.device) -> None:
        shared = self.master_layout.to(device)
        torch.distributed.broadcast(shared, src=0)
        self.master_layout.copy_(shared)
        self._read_layout()
        self._is_shared = True

    def get_layout(self, L: int) -> Tensor:  # noqa: N803
        """Return the blocks that serve a sequence of this length."""
        side = -(-L // self.sparsity_config.block)
        return self._layout._blocks[:, :side, :side].long()

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        rpe: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
    ) -> Tensor:
        """All three are [batch, heads, length, size]. The masks are as for ``Softmax``."""
        longest = self._layout._shape[1] * self.sparsity_config.block
        if query.dim() != 4 or query.shape != key.shape or not 0 < query.shape[2] <= longest:
            raise ValueError(
                f"query is {list(query.shape)} and key is {list(key.shape)}. Both must be the same "
                f"[batch, heads, length, size], with a length from 1 to max_seq_length, {longest}."
            )
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if distributed and not self._is_shared:
            self._share_layout(query.device)
        if key_padding_mask is not None and key_padding_mask.dim() > 2:
            key_padding_mask = key_padding_mask.flatten(1)
        terms = (
            _as_additive("key_padding_mask", key_padding_mask, self.key_padding_mask_mode, query),
            _as_additive("attn_mask", attn_mask, self.attn_mask_mode, query),
            rpe,
        )
        # As in DeepSpeed, they get no gradient, which would take a full matrix of scores.
        by_key, mask, bias = (term if term is None else term.detach() for term in terms)
        terms = (by_key, mask, bias)
        out: Tensor = fused.attend((query, key, value), self._layout, terms, in_corner=True)
        return out
