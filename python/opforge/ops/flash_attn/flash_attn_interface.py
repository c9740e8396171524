"""The attention functions. No kernel needs the longest length, so those arguments are not read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opforge._attention import cache as caches
from opforge._attention import common, fused
from opforge.ops.flash_attn import _conventions
from opforge.ops.flash_attn._conventions import heads_first, parts


def _attend(
    tensors: tuple[Tensor, ...],
    given: dict[str, Any],
    dropout: float,
    deterministic: bool,
    packing: tuple[Tensor, Tensor] | None = None,
    pages: Tensor | None = None,
) -> Any:
    wants_lse = given["empty_lse"] is not None
    if wants_lse and dropout > 0:
        raise ValueError("return_attn_probs is not supported with dropout_p above 0")
    if packing is not None and not all(isinstance(each, Tensor) for each in packing):
        raise TypeError("cu_seqlens must be an int32 tensor on the GPU")
    q = heads_first("q", tensors[0], is_packed=packing is not None)
    k = heads_first("k", tensors[1], is_packed=packing is not None and pages is None)
    v = heads_first("v", tensors[2], is_packed=packing is not None and pages is None)
    size = v.shape[-1]
    if given["scale"] is None and q.shape[-1] % 8:
        given["scale"] = q.shape[-1] ** -0.5
    if packing is not None and pages is not None:
        given["packing"] = (packing[0], None)
        given["cache_index"] = (packing[1].diff(), None, None, pages)
    elif packing is not None:
        given["packing"] = packing
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(f"q has heads of {q.shape[-1]}, and k has heads of {k.shape[-1]}")
    inputs = tuple(common.widened(each) for each in (q, k, v))
    results = fused.attend(inputs, dropout=dropout, deterministic=deterministic, **given)
    out, lse = results if wants_lse else (results, None)
    out = out[..., :size] if size % 8 else out
    out = out if packing is None else out.squeeze(0)
    if lse is None:
        return out
    lse = lse if packing is None else lse.squeeze(0)
    if _conventions.shifts_lse(given) and packing is None:
        lse = _conventions.shifted_lse(lse, given["alibi_slopes"], k.shape[2])
    elif _conventions.shifts_lse(given) and packing is not None:
        lse = _conventions.shifted_packed_lse(lse, given["alibi_slopes"], *packing)
    return out, lse, out.new_empty(0)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attend over [batch, length, heads, size]. The causal mask is aligned at the bottom right."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    return _attend((q, k, v), given, dropout_p, deterministic)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The same for [batch, length, 3, heads, size]."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    return _attend(parts("qkv", qkv, 3), given, dropout_p, deterministic)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The same with `kv` as [batch, length, 2, heads, size]."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    return _attend((q, *parts("kv", kv, 2)), given, dropout_p, deterministic)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Attend over sequences that lie end to end in [tokens, heads, size].

    With a `block_table`, there is no gradient, and `k` and `v` are [pages, page size, heads, size].
    """
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    packing = (cu_seqlens_q, cu_seqlens_k)
    return _attend((q, k, v), given, dropout_p, deterministic, packing, block_table)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The same for [tokens, 3, heads, size]."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    return _attend(parts("qkv", qkv, 3), given, dropout_p, deterministic, (cu_seqlens, cu_seqlens))


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The same with `kv` as [tokens, 2, heads, size]."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs
    )
    packing = (cu_seqlens_q, cu_seqlens_k)
    return _attend((q, *parts("kv", kv, 2)), given, dropout_p, deterministic, packing)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Write `k` and `v` into the cache at `cache_seqlens`, and attend. There is no gradient."""
    given = _conventions.settings(
        softmax_scale, causal, window_size, softcap, alibi_slopes, return_softmax_lse
    )
    q, k_cache, v_cache = (
        heads_first("q", q),
        heads_first("k_cache", k_cache),
        heads_first("v_cache", v_cache),
    )
    if (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("a rotary embedding needs both rotary_cos and rotary_sin")
    if cache_seqlens is None:
        if k is not None:
            raise ValueError("to append k and v, give cache_seqlens")
        cache_seqlens = k_cache.shape[2] * (1 if block_table is None else block_table.shape[-1])
    if not isinstance(cache_seqlens, Tensor):
        cache_seqlens = torch.full(q.shape[:1], cache_seqlens, dtype=torch.int32, device=q.device)
    rotary = None if rotary_cos is None or rotary_sin is None else (rotary_cos, rotary_sin)
    cache = caches.KVCache(
        k_cache,
        v_cache,
        cache_seqlens,
        block_table,
        cache_batch_idx,
        cache_leftpad,
        rotary,
        rotary_interleaved,
    )
    new = (None if k is None else heads_first("k", k), None if v is None else heads_first("v", v))
    advance = bool(causal) or given["window"] != (None, None)
    with torch.no_grad():
        results = caches.attend(
            (q, *new), cache, queries_advance=advance, splits=num_splits, **given
        )
    if not return_softmax_lse or not _conventions.shifts_lse(given):
        return results
    keys = (
        cache_seqlens
        + (0 if k is None else k.shape[1])
        - (0 if cache_leftpad is None else cache_leftpad)
    )
    return results[0], _conventions.shifted_lse(results[1], given["alibi_slopes"], keys)
