"""The fused attention's masks and gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import common
from opforge._attention.layout import Layout, keep_for_backward
from opforge._declared import Differentiable, Traceable, draw_seed

_TENSOR_INPUTS = 15
_TERMS = slice(3, 7)
_SETTINGS = slice(_TENSOR_INPUTS, 28)
_LOWEST_TERM = -(2.0**20)

Pair = tuple[Tensor, Tensor]
Optionals = tuple[Tensor | None, ...]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:_TENSOR_INPUTS], output[0], output[-1])
    ctx.settings = inputs[_SETTINGS]
    keep_for_backward(ctx, inputs[_TENSOR_INPUTS])


def _gradients(
    ctx: Any, gradient: Tensor, is_eager: bool, of_lse: Tensor | None = None
) -> Optionals:
    *inputs, out, saved = ctx.saved_tensors
    wanted = ctx.needs_input_grad[_TERMS]
    wants_scores = any(wanted[:3])
    *of_qkv, of_terms = _backward.way(is_eager)(
        *inputs, *ctx.settings, out, saved, gradient, of_lse, wants_scores
    )
    tokens_first = ctx.settings[-1]
    q, k = inputs[:2]
    key_bias, mask, bias, _sinks = inputs[_TERMS]
    if wants_scores:
        sizes = (*q.shape[:3], k.shape[2])
        scores = of_terms[: math.prod(sizes)].view(sizes)
    return (
        *([each.transpose(1, 2) for each in of_qkv] if tokens_first else of_qkv),
        scores.sum((1, 2)).sum_to_size(key_bias.shape) if wanted[0] else None,
        scores.sum_to_size(mask.shape).to(mask.dtype) if wanted[1] else None,
        scores.sum_to_size(bias.shape).to(bias.dtype) if wanted[2] else None,
        of_terms[of_terms.shape[0] - q.shape[1] :].clone() if wanted[3] else None,
        *[None] * (_SETTINGS.stop - _TERMS.stop),
    )


def _gradients_with_lse(ctx: Any, given: Pair, is_eager: bool) -> Optionals:
    return (*_gradients(ctx, given[0], is_eager, given[1]), None)


_forward = Differentiable(_native.attention, _remember, _gradients)
_forward_with_lse = Differentiable(
    _native.attention_with_lse, _remember, _gradients_with_lse, count=2
)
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


def _with_unseen_keys(key_bias: Tensor | None, mask: Tensor, q: Tensor, k: Tensor) -> Tensor | None:
    """Add the keys that a mask hides from every query, since the kernels clear only padded keys."""
    if q.dim() != 4 or k.dim() != 4 or mask.numel() == 0 or mask.device != q.device:
        return key_bias
    common.check_broadcasts("mask", mask, (*q.shape[:3], k.shape[2]))
    unseen = mask.detach()[(None,) * (4 - mask.dim())].amax((1, 2)).float() < _LOWEST_TERM
    if key_bias is None:
        return common.additive(~unseen, torch.float32)
    common.check_broadcasts("key_padding_mask", key_bias, (q.shape[0], k.shape[2]))
    return torch.where(unseen, -math.inf, key_bias) if key_bias.device == mask.device else key_bias


def _in_fp32(name: str, values: Tensor) -> Tensor:
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise TypeError(f"{name} must be a floating tensor")
    return values.float()


def attend(
    tensors: tuple[Tensor, ...],
    layout: Layout | None = None,
    terms: Optionals = (None, None, None),
    *,
    in_corner: bool = False,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    at_bottom_right: bool = False,
    window: tuple[int | None, int | None] = (None, None),
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    packing: Optionals = (None, None),
    cache_index: Optionals = (None, None, None, None),
    appended: int = 0,
    splits: int = 0,
    deterministic: bool = True,
    tokens_first: bool = False,
    empty_lse: float | None = None,
) -> Any:
    """Return the output, and with an `empty_lse` for the queries that have no key, the LSE too.

    With `in_corner`, the layout may be larger than the tensors, and its top left part counts.
    `packing` has the starts of the queries and of the keys, and `cache_index` a cache's lengths,
    starts, slots and pages. With `tokens_first`, the output is [batch, length, heads, size].
    """
    if layout is not None and not isinstance(layout, Layout):
        raise TypeError(f"layout is a {type(layout).__name__}, and must be an opforge.Layout")
    q, k, v = common.autocast(*tensors) if cache_index[0] is None else tensors
    key_bias, mask, bias = terms
    if key_bias is not None:
        key_bias = _key_bias(key_bias)
    if mask is not None:
        if cache_index[3] is not None:
            raise ValueError("a cache with pages takes no mask")
        mask = _term("mask", mask, q)
        key_bias = _with_unseen_keys(key_bias, mask, q, k)
    if alibi_slopes is not None:
        alibi_slopes = _in_fp32("alibi_slopes", alibi_slopes)
        if alibi_slopes.requires_grad:
            raise ValueError("alibi_slopes gets no gradient, so it must be detached")
    arguments: tuple[Any, ...] = (
        q,
        k,
        v,
        key_bias,
        mask,
        None if bias is None else _term("bias", bias, q),
        None if sinks is None else _in_fp32("sinks", sinks),
        draw_seed(q) if dropout > 0 else None,
        alibi_slopes,
        packing[0],
        None if packing[1] is packing[0] else packing[1],
        *cache_index,
        None if layout is None else layout._key,
        in_corner,
        None if scale is None else float(scale),
        bool(causal),
        float(dropout),
        at_bottom_right,
        *window,
        0.0 if softcap is None else float(softcap),
        appended,
        splits,
        bool(deterministic) or torch.are_deterministic_algorithms_enabled(),
        tokens_first,
    )
    if empty_lse is None:
        return _forward(*arguments)
    arguments += (empty_lse,)
    return _forward_with_lse(*arguments)
