"""Products and softmax of sparse tensors: [batch, a layout's kept blocks, block, block]."""

from typing import Any

from torch import Tensor

from opforge import _native
from opforge._attention.layout import keep_for_backward
from opforge._declared import Differentiable, Traceable

_Gradients = tuple[Tensor | None, ...]


def _remember_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    del output
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]
    keep_for_backward(ctx, inputs[2])


def _of_dense_factors(ctx: Any, gradient: Tensor, is_eager: bool) -> _Gradients:
    a, b = ctx.saved_tensors
    (layout,) = ctx.settings
    multiply = product_with_sparse.way(is_eager)
    of_a = multiply(gradient, b.mT, layout, False, False) if ctx.needs_input_grad[0] else None
    of_b = multiply(gradient, a, layout, True, True) if ctx.needs_input_grad[1] else None
    return of_a, of_b, None


def _of_mixed_factors(ctx: Any, gradient: Tensor, is_eager: bool) -> _Gradients:
    sparse, dense = ctx.saved_tensors
    layout, transposed, flipped = ctx.settings
    gradient = gradient.mT if flipped else gradient
    of_sparse = of_dense = None
    if ctx.needs_input_grad[0]:
        left, right = (dense, gradient) if transposed else (gradient, dense)
        of_sparse = sparse_of_product.way(is_eager)(left, right.mT, layout)
    if ctx.needs_input_grad[1]:
        multiply = product_with_sparse.way(is_eager)
        of_dense = multiply(sparse, gradient, layout, not transposed, False)
    return of_sparse, of_dense, None, None, None


def _remember_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.settings = inputs[4:]
    keep_for_backward(ctx, inputs[4])


def _of_scores(ctx: Any, gradient: Tensor, is_eager: bool) -> _Gradients:
    return _softmax_backward.way(is_eager)(*ctx.saved_tensors, gradient, *ctx.settings), *[None] * 5


sparse_of_product = Differentiable(
    _native.sparse_of_product, _remember_factors, _of_dense_factors, twice=True
)
product_with_sparse = Differentiable(
    _native.product_with_sparse, _remember_factors, _of_mixed_factors, twice=True
)
sparse_softmax = Differentiable(_native.sparse_softmax, _remember_softmax, _of_scores)
_softmax_backward = Traceable(_native.sparse_softmax_backward)
