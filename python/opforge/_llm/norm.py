"""RMSNorm and LayerNorm."""

from typing import Any, overload

import torch
from torch import Tensor

from opforge import _native
from opforge._declared import Differentiable, Traceable

_Pair = tuple[Tensor, Tensor]
_Optionals = tuple[Tensor | None, ...]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, weight, bias, *ctx.settings = inputs[:6]
    ctx.save_for_backward(output[1] if len(output) == 3 else x, weight, bias, output[-1])


def _gradients(ctx: Any, of_y: Tensor, is_eager: bool, of_sum: Tensor | None = None) -> _Optionals:
    *inputs, saved = ctx.saved_tensors
    wants_weight, wants_bias = ctx.needs_input_grad[1:3]
    of_x, of_weight, of_bias = _backward.way(is_eager)(
        *inputs, *ctx.settings, saved, of_y, of_sum, wants_weight, wants_bias
    )
    return of_x, of_weight if wants_weight else None, of_bias if wants_bias else None, *[None] * 3


def _gradients_with_sum(ctx: Any, given: _Pair, is_eager: bool) -> _Optionals:
    gradients = _gradients(ctx, given[0], is_eager, given[1])
    return (*gradients, gradients[0])


_normalize = Differentiable(_native.normalize, _remember, _gradients)
_add_and_normalize = Differentiable(
    _native.add_and_normalize, _remember, _gradients_with_sum, count=2
)
_backward = Traceable(_native.normalize_backward)


def in_one_dtype(like: Tensor, first: Any, second: Any) -> tuple[Any, Any]:
    """Return both in fp32, unless they have the dtype of `like`. Any but floats are left alone."""
    floats = [isinstance(each, Tensor) and each.is_floating_point() for each in (first, second)]
    if not isinstance(like, Tensor) or not (
        (floats[0] and first.dtype != like.dtype) or (floats[1] and second.dtype != like.dtype)
    ):
        return first, second
    return first.float() if floats[0] else first, second.float() if floats[1] else second


def normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    centres: bool,
    eps: float,
    weight_offset: float,
) -> Any:
    if isinstance(residual, Tensor) and isinstance(x, Tensor) and residual.dtype != x.dtype:
        dtype = torch.promote_types(x.dtype, residual.dtype)
        x, residual = x.to(dtype), residual.to(dtype)
    weight, bias = in_one_dtype(x, weight, bias)
    if residual is None:
        return _normalize(x, weight, bias, centres, eps, weight_offset)
    return _add_and_normalize(x, weight, bias, centres, eps, weight_offset, residual)


@overload
def rms_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    *,
    eps: float = ...,
    residual: None = ...,
    weight_offset: float = ...,
) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    *,
    eps: float = ...,
    residual: Tensor,
    weight_offset: float = ...,
) -> _Pair: ...
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
) -> Any:
    """Return `x / sqrt(mean(x²) + eps) * (weight + weight_offset)`, over the last axis.

    With a `residual`, return the norm of `x + residual`, and that sum.
    """
    return normalize(x, weight, None, residual, False, eps, weight_offset)


@overload
def layer_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    *,
    eps: float = ...,
    residual: None = ...,
) -> Tensor: ...
@overload
def layer_norm(
    x: Tensor,
    weight: Tensor | None = ...,
    bias: Tensor | None = ...,
    *,
    eps: float = ...,
    residual: Tensor,
) -> _Pair: ...
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    residual: Tensor | None = None,
) -> Any:
    """Return LayerNorm over the last axis.

    With a `residual`, return the norm of `x + residual`, and that sum.
    """
    return normalize(x, weight, bias, residual, True, eps, 0.0)
