"""Products and softmax of sparse tensors: [batch, a layout's kept blocks, block, block]."""

from typing import Any

import torch
from torch import Tensor

from opforge._attention import common
from opforge._attention.layout import layout_of


def _multiply(tensors: tuple[Tensor, ...], layout: int, *settings: Any) -> None:
    """result[m, n] = sum over k of left[m, k] * right[n, k]."""
    result = tensors[0]
    common.native_op().multiply(
        layout_of(layout)._native,
        common.DTYPES[result.dtype],
        result.get_device(),
        [common.strided(tensor) for tensor in tensors],
        *settings,
    )


def _sparse_result(a: Tensor, _b: Tensor, _layout: int, kept: int, block: int) -> Tensor:
    return a.new_empty((a.shape[0], kept, block, block))


@torch.library.custom_op("opforge::sparse_of_product", mutates_args=())
def sparse_of_product(a: Tensor, b: Tensor, layout: int, kept: int, block: int) -> Tensor:
    """The layout's blocks of ``a @ b``."""
    result = _sparse_result(a, b, layout, kept, block)
    _multiply((result, a, b.mT), layout, True, False, a.shape[0], a.shape[3])
    return result


def _dense_result(
    _sparse: Tensor, dense: Tensor, _layout: int, _transposed: bool, length: int, flipped: bool
) -> Tensor:
    sizes = (dense.shape[3], length) if flipped else (length, dense.shape[3])
    return dense.new_empty((*dense.shape[:2], *sizes))


@torch.library.custom_op("opforge::product_with_sparse", mutates_args=())
def product_with_sparse(
    sparse: Tensor, dense: Tensor, layout: int, transposed: bool, length: int, flipped: bool
) -> Tensor:
    """``sparse @ dense``, of `length` rows; perhaps with the first, or the result, transposed."""
    result = _dense_result(sparse, dense, layout, transposed, length, flipped)
    tensors = (result.mT if flipped else result, sparse.mT if transposed else sparse, dense.mT)
    _multiply(tensors, layout, False, transposed, dense.shape[0], dense.shape[3])
    return result


def _remember_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    del output
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]
    ctx.layout = layout_of(int(inputs[2]))


def _sparse_of_product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    layout = ctx.settings[0]
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = product_with_sparse(gradient, b.mT, layout, False, a.shape[2], False)
    if ctx.needs_input_grad[1]:
        of_b = product_with_sparse(gradient, a, layout, True, b.shape[3], True)
    return of_a, of_b, None, None, None


def _product_with_sparse_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    sparse, dense = ctx.saved_tensors
    layout, transposed, _length, flipped = ctx.settings
    gradient = gradient.mT if flipped else gradient
    of_sparse = of_dense = None
    if ctx.needs_input_grad[0]:
        left, right = (dense, gradient) if transposed else (gradient, dense)
        of_sparse = sparse_of_product(left, right.mT, layout, sparse.shape[1], sparse.shape[2])
    if ctx.needs_input_grad[1]:
        of_dense = product_with_sparse(
            sparse, gradient, layout, not transposed, dense.shape[2], False
        )
    return of_sparse, of_dense, None, None, None, None


sparse_of_product.register_fake(_sparse_result)
sparse_of_product.register_autograd(_sparse_of_product_backward, setup_context=_remember_factors)
product_with_sparse.register_fake(_dense_result)
product_with_sparse.register_autograd(
    _product_with_sparse_backward, setup_context=_remember_factors
)


def _softmax(
    x: Tensor, gradient: Tensor | None, terms: tuple[Tensor | None, ...], layout: int, scale: float
) -> Tensor:
    x = x.contiguous()
    gradient = None if gradient is None else gradient.contiguous()
    result = torch.empty_like(x)
    common.native_op().softmax(
        layout_of(layout)._native,
        common.DTYPES[x.dtype],
        x.get_device(),
        [common.address(tensor) for tensor in (result, x, gradient)],
        [common.strided(term) for term in terms],
        x.shape[0],
        scale,
    )
    return result


@torch.library.custom_op("opforge::sparse_softmax", mutates_args=())
def sparse_softmax(
    x: Tensor,
    first: Tensor | None,
    second: Tensor | None,
    third: Tensor | None,
    layout: int,
    scale: float,
) -> Tensor:
    """Of ``scale * x`` plus three dense terms, which broadcast, over each row's kept blocks."""
    known = layout_of(layout)
    heads, rows, columns = known._shape
    shape = (x.shape[0], heads, rows * known._block_size, columns * known._block_size)
    terms = tuple(term if term is None else term.expand(shape) for term in (first, second, third))
    return _softmax(x, None, terms, layout, scale)


@torch.library.custom_op("opforge::sparse_softmax_backward", mutates_args=())
def _sparse_softmax_backward(result: Tensor, gradient: Tensor, layout: int, scale: float) -> Tensor:
    return _softmax(result, gradient, (None, None, None), layout, scale)


def _remember_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.settings = inputs[4:]
    ctx.layout = layout_of(int(inputs[4]))


def _softmax_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _sparse_softmax_backward(*ctx.saved_tensors, gradient, *ctx.settings), *[None] * 5


sparse_softmax.register_fake(lambda x, *_: x.new_empty(x.shape))
sparse_softmax.register_autograd(_softmax_gradients, setup_context=_remember_softmax)
_sparse_softmax_backward.register_fake(lambda x, *_: x.new_empty(x.shape))
