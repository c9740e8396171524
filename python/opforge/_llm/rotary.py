"""Rotary position embedding."""

from typing import Any, overload

import torch
from torch import Tensor

from opforge import _native
from opforge._declared import Differentiable
from opforge._llm.norm import in_one_dtype

_Pair = tuple[Tensor, Tensor]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: _Pair) -> None:
    ctx.has_keys = inputs[1] is not None
    ctx.save_for_backward(*inputs[2:4])
    ctx.settings = inputs[4:]


def _gradients(ctx: Any, given: _Pair, is_eager: bool) -> tuple[Tensor | None, ...]:
    *settings, is_backward = ctx.settings
    of_q, of_k = _rotate.way(is_eager)(
        given[0], given[1] if ctx.has_keys else None, *ctx.saved_tensors, *settings, not is_backward
    )
    return of_q, of_k if ctx.has_keys else None, *[None] * 5


_rotate: Differentiable[..., _Pair] = Differentiable(
    _native.rotate, _remember, _gradients, twice=True, count=2
)


def rotate(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    rotary_dim: int | None = None,
    interleaved: bool = False,
) -> _Pair:
    """Here the tensors are [batch, length, heads, size], and the tables have three axes."""
    if torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise ValueError("cos and sin get no gradient, so they must be detached")
    return _rotate(q, k, *in_one_dtype(q, cos, sin), rotary_dim, interleaved, False)


def _check_axes(name: str, tensor: object, counts: tuple[int, ...], wanted: str) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dim() not in counts:
        raise ValueError(f"{name} is {list(tensor.shape)}, and must be {wanted}")


@overload
def rotary(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = ...,
    rotary_dim: int | None = ...,
) -> _Pair: ...
@overload
def rotary(
    q: Tensor,
    k: None,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = ...,
    rotary_dim: int | None = ...,
) -> tuple[Tensor, None]: ...
def rotary(
    q: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    rotary_dim: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Return q and k, each [batch, heads, length, size], with their first elements rotated.

    The tables are [length, columns] or [batch or 1, length, columns]. They have a column for each
    rotated element, or else one for each pair if `rotary_dim` is twice their width.
    """
    for name, heads in (("q", q), ("k", q if k is None else k)):
        _check_axes(name, heads, (4,), "[batch, heads, length, size]")
    for name, table in (("cos", cos), ("sin", sin)):
        _check_axes(name, table, (2, 3), "[length, columns] or [batch, length, columns]")
    cos, sin = (table if table.dim() == 3 else table[None] for table in (cos, sin))
    keys = None if k is None else k.transpose(1, 2)
    q, keys = rotate(q.transpose(1, 2), keys, cos, sin, rotary_dim, bool(interleaved))
    return q.transpose(1, 2), None if k is None else keys.transpose(1, 2)
