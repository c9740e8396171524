"""The fused attention's masks and gradients."""

from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import common
from opforge._attention.layout import Layout, keep_for_backward
from opforge._declared import Differentiable, Traceable, draw_seed

_TENSOR_INPUTS = 7
_TERMS = slice(3, 6)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_TENSOR_INPUTS], *output)
    ctx.settings = inputs[_TENSOR_INPUTS:]
    keep_for_backward(ctx, inputs[_TENSOR_INPUTS])


def _gradients(ctx: Any, gradient: Tensor, is_eager: bool) -> tuple[Tensor | None, ...]:
    *inputs, out, saved = ctx.saved_tensors
    wanted = ctx.needs_input_grad[_TERMS]
    *of_qkv, scores = _backward.way(is_eager)(
        *inputs, *ctx.settings, out, saved, gradient, any(wanted)
    )
    key_bias, mask, bias = inputs[_TERMS]
    return (
        *of_qkv,
        scores.sum((1, 2)).sum_to_size(key_bias.shape) if wanted[0] else None,
        scores.sum_to_size(mask.shape).to(mask.dtype) if wanted[1] else None,
        scores.sum_to_size(bias.shape).to(bias.dtype) if wanted[2] else None,
        *[None] * (1 + len(ctx.settings)),
    )


_forward = Differentiable(_native.attention, _remember, _gradients)
_backward = Traceable(_native.attention_backward)


def _key_bias(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return common.additive(~mask, torch.float32)
    if not mask.is_floating_point():
        raise TypeError(f"key_padding_mask is {mask.dtype}, and must be bool or floating")
    return mask.float()


def _term(name: str, term: Tensor, q: Tensor) -> Tensor:
    # A q that is not floating is refused later, by its own name.
    dtype = q.dtype if q.is_floating_point() else torch.float32
    if term.dtype == torch.bool and name == "mask":
        return common.additive(term, dtype)
    if not term.is_floating_point():
        raise TypeError(f"{name} is {term.dtype}, and must be floating")
    return term.to(dtype)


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
    key_padding_mask, mask, bias = terms
    return _forward(
        q,
        k,
        v,
        None if key_padding_mask is None else _key_bias(key_padding_mask),
        None if mask is None else _term("mask", mask, q),
        None if bias is None else _term("bias", bias, q),
        draw_seed(q) if dropout > 0 else None,
        None if layout is None else layout._key,
        in_corner,
        None if scale is None else float(scale),
        bool(causal),
        float(dropout),
    )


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
