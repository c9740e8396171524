"""The layer's two native calls, in autograd and in torch.compile."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import common
from opforge._attention.layout import Layout, layout_of


class Switches(NamedTuple):
    """Whole numbers, as a custom op can be given them."""

    heads: int
    pre_layer_norm: int
    recompute_norms: int
    recompute_gelu: int
    causal: int
    exact_gelu: int
    layout: int
    """Its number, or 0. Its top left part counts."""


@functools.cache
def _native_op() -> _native.TransformerLayer:
    return _native.TransformerLayer()


def _shape(tensors: Sequence[Tensor], how: Switches, batch: int, length: int) -> _native.LayerShape:
    intermediate, hidden = map(int, tensors[7].shape)
    return _native.LayerShape(
        (batch, length, hidden, how.heads, intermediate),
        common.DTYPES[tensors[0].dtype],
        *map(bool, how[1:4]),
    )


def _options(
    x: Tensor, extras: Sequence[Tensor | None], how: Switches, rates: Sequence[float]
) -> _native.LayerOptions:
    key_bias, mask, seed = extras
    batch, length, _ = x.shape
    return _native.LayerOptions(
        x.get_device(),
        common.address(key_bias),
        common.strided(None if mask is None else mask.expand(batch, how.heads, length, length)),
        common.address(seed),
        layout_of(how.layout)._corner(length)._native if how.layout and length else None,
        bool(how.causal),
        bool(how.exact_gelu),
        *rates,
    )


def _readable(tensor: Tensor) -> Tensor:
    """A view of a flat buffer may start anywhere."""
    if tensor.is_contiguous() and not tensor.data_ptr() % 16 and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _bytes(like: Tensor, count: int) -> Tensor:
    return like.new_empty(count, dtype=torch.uint8)


def _forward_results(
    tensors: list[Tensor], _key_bias: Any, _mask: Any, _seed: Any, switches: list[int], _rates: Any
) -> tuple[Tensor, Tensor]:
    x = tensors[0]
    how = Switches(*map(int, switches))
    # The sizes may be symbolic. What is saved is so much a token, and so much for each 128 begun.
    one, two = (_shape(tensors, how, 1, length).saved_bytes() for length in (1, 2))
    batch, length, _ = x.shape
    count = batch * (length * (two - one) + (length + 127) // 128 * (2 * one - two))
    return x.new_empty(x.shape), _bytes(x, count + 16)


def _forward(
    tensors: list[Tensor],
    key_bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    switches: list[int],
    rates: list[float],
) -> tuple[Tensor, Tensor]:
    """The tensors are the input and the parameters. The rates are both dropouts and epsilon."""
    out, saved = _forward_results(tensors, key_bias, mask, seed, switches, rates)
    tensors = [_readable(tensor) for tensor in tensors]
    key_bias = None if key_bias is None else key_bias.contiguous()
    how = Switches(*switches)
    shape = _shape(tensors, how, *out.shape[:2])
    workspace = _bytes(out, shape.forward_workspace_bytes())
    _native_op().forward(
        shape,
        _options(out, (key_bias, mask, seed), how, rates),
        [tensor.data_ptr() for tensor in tensors],
        saved.data_ptr(),
        workspace.data_ptr(),
        out.data_ptr(),
    )
    return out, saved


def _backward_results(
    _is_last: bool, _gradient: Tensor, _saved: Tensor, tensors: list[Tensor], *_: Any
) -> list[Tensor]:
    return [torch.empty_like(each, memory_format=torch.contiguous_format) for each in tensors]


def _backward(
    is_last: bool,
    gradient: Tensor,
    saved: Tensor,
    tensors: list[Tensor],
    key_bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    switches: list[int],
    rates: list[float],
) -> list[Tensor]:
    results = _backward_results(is_last, gradient, saved, tensors)
    gradient, saved, *tensors = (_readable(tensor) for tensor in (gradient, saved, *tensors))
    key_bias = None if key_bias is None else key_bias.contiguous()
    how = Switches(*switches)
    shape = _shape(tensors, how, *gradient.shape[:2])
    workspace = _bytes(gradient, shape.backward_workspace_bytes(is_last))
    _native_op().backward(
        shape,
        _options(gradient, (key_bias, mask, seed), how, rates),
        [tensor.data_ptr() for tensor in tensors],
        saved.data_ptr(),
        workspace.data_ptr(),
        gradient.data_ptr(),
        [result.data_ptr() for result in results],
        is_last,
    )
    if is_last:
        # The kernels have used it as scratch.
        torch.autograd.graph.increment_version(saved)
    return results


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[1:4], *inputs[0])
    ctx.settings = inputs[4:]


def _gradients(backward: Any, is_last: bool, ctx: Any, gradient: Tensor) -> Any:
    saved, key_bias, mask, seed, *tensors = ctx.saved_tensors
    return backward(is_last, gradient, saved, tensors, key_bias, mask, seed, *ctx.settings)


def _compiled_gradients(ctx: Any, gradient: Tensor, _saved: Any) -> tuple[Any, ...]:
    return _gradients(_backward_op, False, ctx, gradient), *[None] * 5


# PyTorch before 2.7 cannot infer a schema from annotations such as list[Tensor].
_ARGUMENTS = (
    "Tensor[] tensors, Tensor? key_bias, Tensor? mask, Tensor? seed, SymInt[] switches, "
    "float[] rates"
)
_forward_op = torch.library.custom_op(
    "opforge::transformer_layer",
    _forward,
    mutates_args=(),
    schema=f"({_ARGUMENTS}) -> (Tensor, Tensor)",
)
_backward_op = torch.library.custom_op(
    "opforge::transformer_layer_backward",
    _backward,
    mutates_args=(),
    schema=f"(bool is_last, Tensor gradient, Tensor saved, {_ARGUMENTS}) -> Tensor[]",
)
_forward_op.register_fake(_forward_results)
_backward_op.register_fake(_backward_results)
_forward_op.register_autograd(_compiled_gradients, setup_context=_remember)


# Whether this backward pass has `retain_graph`. PyTorch 2.4 does not tell, so there it may have.
_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class _Eager(torch.autograd.Function):
    """The same without the dispatcher. Only here can a backward pass reuse what was saved."""

    @staticmethod
    def forward(ctx: Any, layout: Layout | None, rest: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        inputs: tuple[Any, ...] = (list(tensors), *rest)
        output = _forward(*inputs)
        _remember(ctx, inputs, output)
        ctx.layout = layout
        return output[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_gradients(_backward, not _keeps_graph(), ctx, gradient)


def run_layer(tensors: list[Tensor], layout: Layout | None, *rest: Any) -> Tensor:
    """`rest` is as for `_forward`."""
    result: Tensor
    if torch.compiler.is_compiling():
        result = _forward_op(tensors, *rest)[0]
    else:
        result = _Eager.apply(layout, rest, *tensors)  # type: ignore[no-untyped-call]
    return result
