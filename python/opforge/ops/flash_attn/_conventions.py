"""Where flash-attn's conventions differ from opforge's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def heads_first(name: str, tensor: Tensor, *, is_packed: bool = False) -> Tensor:
    """Return a view as [batch, heads, length, size]."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dim() != (3 if is_packed else 4):
        shape = "[tokens, heads, size]" if is_packed else "[batch, length, heads, size]"
        raise ValueError(f"{name} is {list(tensor.shape)}, and must be {shape}")
    return (tensor[None] if is_packed else tensor).transpose(1, 2)


def parts(name: str, tensor: Tensor, count: int) -> tuple[Tensor, ...]:
    if tensor.dim() < 4 or tensor.shape[-3] != count:
        raise ValueError(f"{name} is {list(tensor.shape)}, and must end in [{count}, heads, size]")
    return tensor.unbind(-3)


def settings(
    scale: float | None,
    causal: bool,
    window: Sequence[int],
    softcap: float,
    alibi_slopes: Tensor | None,
    wants_lse: bool,
) -> dict[str, Any]:
    """Return the keywords for `fused.attend`."""
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise TypeError("window_size must be (keys before, keys after), with -1 for all")
    return {
        "scale": scale,
        "causal": causal,
        "at_bottom_right": True,
        "window": tuple(None if side is None or side < 0 else side for side in window),
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "tokens_first": True,
        "empty_lse": math.inf if wants_lse else None,
    }


def shifts_lse(given: dict[str, Any]) -> bool:
    """Under a plain causal mask, its ALiBi adds slope * key, without the query's own term."""
    left, right = given["window"]
    return given["alibi_slopes"] is not None and left is None and (given["causal"] or right == 0)


def shifted_lse(lse: Tensor, slopes: Tensor, keys: Tensor | int) -> Tensor:
    """For [batch, heads, queries], given each sequence's count of keys."""
    queries = lse.shape[-1]
    ends = keys[:, None, None] if isinstance(keys, Tensor) else keys
    return lse + slopes[..., None] * (torch.arange(-queries, 0, device=lse.device) + ends)


def shifted_packed_lse(lse: Tensor, slopes: Tensor, of_queries: Tensor, of_keys: Tensor) -> Tensor:
    """For [heads, tokens], given the starts of the queries and of the keys."""
    tokens = torch.arange(lse.shape[-1], device=lse.device, dtype=torch.int32)
    sequences = torch.searchsorted(of_queries[1:-1].contiguous(), tokens, right=True)
    diagonals = tokens + (of_keys.diff() - of_queries[1:])[sequences]
    return lse + (slopes[sequences].T if slopes.dim() == 2 else slopes[:, None]) * diagonals
