"""From a padded batch to packed sequences, and back."""

import torch
from torch import Tensor

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `input` that `indices` names."""
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return those rows, and all of `input`."""
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Undo `index_first_axis`, with zeros for the other rows."""
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_copy(0, indices, values)


def _starts(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()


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
    tokens = index_first_axis(hidden_states.flatten(0, 1), places)
    return tokens, places, _starts(lengths), int(lengths.max()), used.sum(1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Like `unpad_input`, where a row of the mask has its sequences' lengths, then zeros."""
    columns = torch.arange(attention_mask_in_length.shape[-1], device=hidden_states.device)
    filled = columns < attention_mask_in_length.sum(-1, keepdim=True)
    tokens, places, *_ = unpad_input(hidden_states, filled)
    lengths = attention_mask_in_length[attention_mask_in_length != 0]
    return tokens, places, _starts(lengths), int(lengths.max())


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undo `unpad_input`, with zeros for the padding."""
    padded = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return padded.view(batch, seqlen, *padded.shape[1:])
