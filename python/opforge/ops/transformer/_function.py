"""The layer's gradients."""

from typing import Any

from torch import Tensor

from opforge import _native, _torch_versions
from opforge._attention.layout import keep_for_backward
from opforge._declared import Differentiable, Traceable

# The input, the twelve parameters, two masks and the seed.
_TENSOR_INPUTS = 16


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:_TENSOR_INPUTS])
    ctx.settings = inputs[_TENSOR_INPUTS:]
    keep_for_backward(ctx, inputs[_TENSOR_INPUTS])


def _gradients(ctx: Any, gradient: Tensor, is_eager: bool) -> tuple[Tensor | None, ...]:
    saved, *inputs = ctx.saved_tensors
    is_last = is_eager and not _torch_versions.keeps_graph()
    results = _backward.way(is_eager)(*inputs, *ctx.settings, saved, gradient, is_last)
    return *results, *[None] * (3 + len(ctx.settings))


run_layer: Differentiable[..., Tensor] = Differentiable(
    _native.transformer_layer, _remember, _gradients
)
_backward = Traceable(_native.transformer_layer_backward)
