"""opforge.attention."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from opforge._attention import cache as caches
from opforge._attention import fused
from opforge._attention.cache import KVCache
from opforge._attention.layout import Layout


def _pair(name: str, given: Any, meaning: str) -> tuple[Any, Any]:
    if not isinstance(given, (tuple, list)) or len(given) != 2:
        raise TypeError(f"{name} must be {meaning}")
    return given[0], given[1]


def _packing(cu_seqlens: Any) -> tuple[Tensor | None, Tensor | None]:
    if isinstance(cu_seqlens, Tensor):
        return cu_seqlens, None
    starts = _pair("cu_seqlens", cu_seqlens, "a tensor, or the queries' and the keys'")
    if starts[0] is None:
        raise TypeError("cu_seqlens must have a tensor for the queries")
    return starts


def attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    layout: Layout | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_padding_mask: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    align: Literal["top_left", "bottom_right"] | None = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seqlens: Tensor | tuple[Tensor, Tensor] | None = None,
    cache: KVCache | None = None,
    return_lse: bool = False,
    deterministic: bool = True,
) -> Any:
    """Return ``dropout(softmax(scale * q @ k.mT + masks + bias)) @ v`` over a layout's blocks.

    The tensors are [batch, heads, length, size]. ``k`` and ``v`` may have fewer heads, and ``v``
    another size. Without a layout, attention is dense. As in PyTorch, a bool ``key_padding_mask``
    of [batch, keys] is true for keys to ignore, and a bool ``mask`` is true where a query attends.
    Floating ones are added to the scores, like ``bias``. A query with no key gives zeros.

    ``causal``, ``window`` (keys before, keys after) and ``alibi_slopes`` count from a query's
    diagonal. ``align`` puts that at the top left, or with a cache at the bottom right, unless it
    is given. With ``cu_seqlens``, the batch is 1 and holds sequences end to end. With a ``cache``,
    ``k`` and ``v`` are the tokens to append, if any. ``return_lse`` makes the result a pair, with
    the logarithm of each softmax's sum. docs/attention.md has the details.
    """
    if align not in (None, "top_left", "bottom_right"):
        raise ValueError(f"align is {align!r}, and must be 'top_left' or 'bottom_right'")
    settings: dict[str, Any] = {
        "layout": layout,
        "terms": (key_padding_mask, mask, bias),
        "scale": scale,
        "causal": causal,
        "dropout": dropout,
        "at_bottom_right": cache is not None if align is None else align == "bottom_right",
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "sinks": sinks,
        "deterministic": deterministic,
    }
    if window is not None:
        settings["window"] = _pair("window", window, "(keys before, keys after), with None for all")
    if cu_seqlens is not None:
        settings["packing"] = _packing(cu_seqlens)
    if return_lse:
        settings["empty_lse"] = -math.inf
    if cache is None:
        if k is None or v is None:
            raise TypeError("attention needs k and v, or a cache")
        return fused.attend((q, k, v), **settings)
    if not isinstance(cache, KVCache):
        raise TypeError(f"cache is a {type(cache).__name__}, and must be an opforge.KVCache")
    inputs = (q, k, v, cache.k, cache.v, key_padding_mask, mask, bias, sinks)
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs):
        raise ValueError("attention from a cache has no gradient; call it under torch.no_grad()")
    return caches.attend((q, k, v), cache, **settings)
