"""The fused attention: its checks, and its place in autograd and in torch.compile."""

from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import common
from opforge._attention.layout import Layout, layout_of

_DENSE = 0


def _readable(tensor: Tensor) -> Tensor:
    """The kernels read 16 bytes at a time. Most views allow that, and need no copy."""
    batch, head, token, last = tensor.stride()
    unit = 16 // tensor.element_size()
    fits = last == 1 and batch and head and token and not (batch | head | token) % unit
    if fits and not tensor.data_ptr() % 16 and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _call(
    tensors: tuple[Tensor, ...], extras: tuple[Tensor | None, ...], settings: tuple[Any, ...]
) -> _native.AttentionCall:
    q, k, v, out, saved = tensors
    key_bias, mask, bias, seed = extras
    number, in_corner, scale, causal, dropout = settings
    batch, heads, queries, size = q.shape
    keys = k.shape[2]
    layout = None if number == _DENSE else layout_of(number)
    if layout is not None and in_corner:
        layout = layout._corner(queries)
    terms = (t if t is None else t.expand(batch, heads, queries, keys) for t in (mask, bias))
    return _native.AttentionCall(
        (batch, heads, queries, keys, size),
        common.DTYPES[q.dtype],
        q.get_device(),
        [common.strided(tensor) for tensor in (q, k, v, out, *terms)],
        saved.data_ptr(),
        common.address(key_bias),
        common.address(seed),
        None if layout is None else layout._native,
        scale,
        causal,
        dropout,
    )


def _forward_results(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, heads, queries, _size = q.shape
    # As Attention::saved_floats, which symbolic sizes cannot be given to.
    saved = batch * heads * ((queries + 127) // 128 * 128) + 4
    return q.new_empty(q.shape), q.new_empty(saved, dtype=torch.float32)


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_bias: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    seed: Tensor | None,
    layout: int,
    in_corner: bool,
    scale: float | None,
    causal: bool,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    out, saved = _forward_results(q)
    tensors = (_readable(q), _readable(k), _readable(v), out, saved)
    key_bias = None if key_bias is None else key_bias.contiguous()
    settings = (layout, in_corner, scale, causal, dropout)
    common.native_op().forward(_call(tensors, (key_bias, mask, bias, seed), settings))
    return out, saved


def _backward_results(
    of_scores: bool, gradient: Tensor, _out: Tensor, _saved: Tensor, q: Tensor, k: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    scores = (
        q.new_zeros((*q.shape[:3], k.shape[2]), dtype=torch.float32)
        if of_scores
        else q.new_empty(0, dtype=torch.float32)
    )
    return gradient.new_empty(q.shape), k.new_empty(k.shape), k.new_empty(k.shape), scores


def _backward(
    of_scores: bool,
    gradient: Tensor,
    out: Tensor,
    saved: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    key_bias: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    seed: Tensor | None,
    layout: int,
    in_corner: bool,
    scale: float | None,
    causal: bool,
    dropout: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    results = _backward_results(of_scores, gradient, out, saved, q, k)
    workspace = saved.new_empty(2 * saved.numel())
    tensors = (_readable(q), _readable(k), _readable(v), _readable(out), saved)
    key_bias = None if key_bias is None else key_bias.contiguous()
    gradient = _readable(gradient)
    common.native_op().backward(
        _call(tensors, (key_bias, mask, bias, seed), (layout, in_corner, scale, causal, dropout)),
        [common.strided(tensor) for tensor in (gradient, *results[:3])],
        workspace.data_ptr(),
        results[3].data_ptr() if of_scores else 0,
    )
    return results


_TENSOR_INPUTS = 7


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:_TENSOR_INPUTS])
    ctx.settings = inputs[_TENSOR_INPUTS:]


def _gradients(backward: Any, ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    tensors = ctx.saved_tensors
    wanted = ctx.needs_input_grad[-9:-6]
    *of_qkv, scores = backward(any(wanted), gradient, *tensors, *ctx.settings)
    mask, bias = tensors[6:8]
    return (
        *of_qkv,
        scores.sum((1, 2)) if wanted[0] else None,
        scores.sum_to_size(mask.shape).to(mask.dtype) if wanted[1] else None,
        scores.sum_to_size(bias.shape).to(bias.dtype) if wanted[2] else None,
        *[None] * (1 + len(ctx.settings)),
    )


_forward_op = torch.library.custom_op("opforge::attention", _forward, mutates_args=())
_backward_op = torch.library.custom_op("opforge::attention_backward", _backward, mutates_args=())
_forward_op.register_fake(_forward_results)
_backward_op.register_fake(_backward_results)
_forward_op.register_autograd(
    lambda ctx, gradient, _saved: _gradients(_backward_op, ctx, gradient), setup_context=_remember
)


class _Eager(torch.autograd.Function):
    """The same without the dispatcher, which takes longer than a sparse forward pass does."""

    @staticmethod
    def forward(ctx: Any, layout: Layout | None, *inputs: Any) -> Tensor:
        output = _forward(*inputs)
        _remember(ctx, inputs, output)
        ctx.layout = layout
        return output[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_gradients(_backward, ctx, gradient)


def _check_shapes(q: Tensor, k: Tensor, v: Tensor) -> None:
    if q.dim() != 4 or k.dim() != 4 or k.shape != v.shape:
        fits = False
    else:
        fits = q.shape[:2] == k.shape[:2] and q.shape[3] == k.shape[3]
    if not fits:
        raise ValueError(
            f"q is {list(q.shape)}, k {list(k.shape)} and v {list(v.shape)}. Each must be "
            "[batch, heads, length, size], and only q's length may differ."
        )


def _key_bias(mask: Tensor, q: Tensor, keys: int) -> Tensor:
    common.check_device("key_padding_mask", mask, "q", q)
    common.check_broadcasts("key_padding_mask", mask, (q.shape[0], keys))
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise TypeError(f"key_padding_mask is {mask.dtype}, and must be bool or floating")
    bias = common.additive(~mask, torch.float32) if mask.dtype == torch.bool else mask.float()
    return bias.resolve_neg().expand(q.shape[0], keys)


def _term(name: str, term: Tensor | None, q: Tensor, keys: int) -> Tensor | None:
    if term is None:
        return None
    common.check_device(name, term, "q", q)
    common.check_broadcasts(name, term, (*q.shape[:3], keys))
    if term.dtype == torch.bool and name == "mask":
        return common.additive(term, q.dtype)
    if not term.is_floating_point():
        raise TypeError(f"{name} is {term.dtype}, and must be floating")
    return term.to(q.dtype).resolve_neg()


def draw_seed(like: Tensor) -> Tensor:
    """On the device, so that a CUDA graph draws anew at each replay."""
    return torch.randint(2**62, (1,), device=like.device)


def attend(
    tensors: tuple[Tensor, Tensor, Tensor],
    layout: Layout | None,
    terms: tuple[Tensor | None, Tensor | None, Tensor | None],
    *,
    in_corner: bool = False,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """With `in_corner`, the layout may be larger than the tensors, and its top left part counts."""
    if layout is not None and not isinstance(layout, Layout):
        raise TypeError(f"layout is a {type(layout).__name__}, and must be an opforge.Layout")
    q, k, v = common.autocast(*tensors)
    _check_shapes(q, k, v)
    common.check_tensors({"q": q, "k": k, "v": v})
    keys = k.shape[2]
    key_padding_mask, mask, bias = terms
    inputs = (
        q,
        k,
        v,
        None if key_padding_mask is None else _key_bias(key_padding_mask, q, keys),
        _term("mask", mask, q, keys),
        _term("bias", bias, q, keys),
        draw_seed(q) if dropout > 0 else None,
        _DENSE if layout is None else layout._number,
        in_corner,
        None if scale is None else float(scale),
        bool(causal),
        float(dropout),
    )
    result: Tensor
    if torch.compiler.is_compiling():
        result = _forward_op(*inputs)[0]
    else:
        result = _Eager.apply(layout, *inputs)  # type: ignore[no-untyped-call]
    return result


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Layout | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_padding_mask: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """Return ``dropout(softmax(scale * q @ k.mT + masks + bias)) @ v`` over a layout's blocks.

    The tensors are [batch, heads, length, size]. Without a layout, attention is dense. As in
    PyTorch, a bool ``key_padding_mask`` of [batch, keys] is true for keys to ignore, and a bool
    ``mask`` is true where a query attends. Floating ones are added to the scores, like ``bias``.
    A query with no key gives zeros.
    """
    terms = (key_padding_mask, mask, bias)
    return attend((q, k, v), layout, terms, scale=scale, causal=causal, dropout=dropout)
