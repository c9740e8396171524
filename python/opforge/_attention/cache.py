"""Attention from a cache of keys and values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import fused
from opforge._declared import Traceable

_append = Traceable(_native.append_to_cache)


class KVCache(NamedTuple):
    """The keys and values of earlier tokens, and int32 tensors on the GPU that say where they are.

    ``k`` and ``v`` are [slots, heads, room, size]. With ``pages``, they are [pages, heads, page
    size, size]. ``lengths`` has the end of each sequence. A call never changes it, so add the new
    tokens to it afterwards.
    """

    k: Tensor
    v: Tensor
    lengths: Tensor
    #: [sequences, pages]: the pages of each sequence, in order.
    pages: Tensor | None = None
    #: The slot of each sequence, if that is not its place in the batch.
    slots: Tensor | None = None
    #: Where each sequence starts, after its padding on the left.
    starts: Tensor | None = None
    #: cos and sin, each [positions, pairs], by which new keys and their queries are rotated.
    rotary: tuple[Tensor, Tensor] | None = None
    #: Whether element 2i pairs with 2i + 1. Else i pairs with i + pairs, as in Llama.
    interleaved: bool = False


def attend(
    tensors: tuple[Tensor, Tensor | None, Tensor | None],
    cache: KVCache,
    *,
    queries_advance: bool = True,
    **settings: Any,
) -> Any:
    """Append the keys and values, if there are any, and attend. See `fused.attend`."""
    q, k, v = tensors
    if not isinstance(cache.lengths, Tensor):
        raise TypeError(f"the cache's lengths must be a tensor, not {type(cache.lengths).__name__}")
    if (k is None) != (v is None):
        raise ValueError("to append to a cache, give both k and v")
    is_autocast = torch.is_autocast_enabled("cuda")

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(cache.k.dtype) if is_autocast and tensor.is_floating_point() else tensor

    q = cast(q)
    index = (cache.lengths, cache.starts, cache.slots, cache.pages)
    if k is None or v is None:
        if cache.rotary is not None:
            raise ValueError("a rotary embedding needs new keys and values to append")
        return fused.attend((q, cache.k, cache.v), cache_index=index, **settings)
    if settings.get("packing", (None,))[0] is not None:
        raise ValueError("packed sequences cannot be appended to a cache")
    cos, sin = (None, None) if cache.rotary is None else (cast(each) for each in cache.rotary)
    rotated = _append(
        q,
        cast(k),
        cast(v),
        cache.k,
        cache.v,
        *index,
        cos,
        sin,
        bool(cache.interleaved),
        queries_advance,
    )
    return fused.attend(
        (q if cos is None else rotated, cache.k, cache.v),
        cache_index=index,
        appended=k.shape[2],
        **settings,
    )
