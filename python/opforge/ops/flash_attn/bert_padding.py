"""From a padded batch to packed sequences, and back."""

import torch
from torch import Tensor

__all__ = ["index_first_axis", "pad_input", "unpad_input"]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `input` that `indices` names."""
    return input.index_select(0, indices)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Take the tokens that either mask marks out of [batch, length, ...]. It waits for the GPU.

    Returns those tokens, their places in the flattened batch, `cu_seqlens`, the longest length,
    and the count of each sequence's tokens that `attention_mask` marks.
    """
    if attention_mask.shape != hidden_states.shape[:2]:
        raise ValueError(
            f"attention_mask is {list(attention_mask.shape)}, and must be [batch, length]"
            f" of hidden_states, which is {list(hidden_states.shape)}"
        )
    used = attention_mask != 0
    kept = used if unused_mask is None else used | (unused_mask != 0)
    lengths = kept.sum(1)
    places = kept.flatten().nonzero()[:, 0]
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    tokens = index_first_axis(hidden_states.flatten(0, 1), places)
    return tokens, places, starts, int(lengths.max()), used.sum(1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undo `unpad_input`, with zeros for the padding."""
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return padded.index_copy(0, indices, hidden_states).view(batch, seqlen, *padded.shape[1:])
