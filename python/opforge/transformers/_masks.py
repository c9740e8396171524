"""Turns the mask that a model asks for into the kernels' arguments, where they can express it."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from transformers import masking_utils

from opforge._attention.common import additive

MaskFunction = Callable[..., Any]
_OWN_MASKING = 'this model applies the mask itself, so it cannot use "opforge"; use "eager"'


class Mask(NamedTuple):
    """What every layer of one kind gets in place of a tensor of [batch, 1, queries, keys]."""

    causal: bool
    window: tuple[int | None, int | None]
    #: [batch, keys], with minus infinity for padding.
    key_bias: Tensor | None
    #: How much of a static cache is filled, the new tokens included.
    lengths: Tensor | None
    #: Of the sequences in the flattened batch.
    starts: Tensor | None

    # generate makes the mask ahead of a compiled step, and then treats it as a tensor.
    @property
    def ndim(self) -> int:
        return 4

    def contiguous(self) -> "Mask":
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the mask has no {name}: {_OWN_MASKING}")

    def __radd__(self, scores: object) -> NoReturn:
        raise TypeError(_OWN_MASKING)


def _is_capturing(device: torch.device) -> bool:
    if torch.compiler.is_compiling():
        return False
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _is_stock(function: MaskFunction, request: dict[str, Any], may_be_packed: bool) -> bool:
    """Whether it is no more than a causal mask, a window and packing.

    torch.compile cannot look into a closure, so this goes by what transformers passes with it.
    """
    if function is masking_utils.causal_mask_function:
        return True
    if function is masking_utils.bidirectional_mask_function:
        return True
    if function.__name__ != "and_mask" or request.get("use_vmap") or "config" not in request:
        return False
    size = request.get("local_size")
    if size is None:
        return may_be_packed
    return bool(size != getattr(request["config"], "attention_chunk_size", None))


def _packed_starts(
    function: MaskFunction, batch: int, length: int, causal: bool, device: torch.device
) -> Tensor | None:
    """A sequence starts where a token ignores the one before it. None if there is more to it."""
    rows = torch.arange(batch, device=device)[:, None]
    later = torch.arange(1, length, device=device)[None]
    head = rows[:1] * 0
    if causal:
        is_causal = ~function(rows, head, later - 1, later).any()
        if torch.compiler.is_compiling():
            torch._assert_async(is_causal, "opforge: with image blocks, give an attention_mask")
        elif not is_causal:
            return None
    ignores = ~function(rows, head, later, later - 1).expand(batch, -1)
    inner = torch.cat([ignores.new_ones(batch, 1), ignores], 1).flatten()[1:].nonzero()[:, 0] + 1
    return torch.cat([inner.new_zeros(1), inner, inner.new_full((1,), batch * length)]).int()


def _key_bias(padding: Tensor | None, queries: int, keys: int, first: int) -> Tensor | None:
    if padding is None:
        return None
    missing = max(first + keys - padding.shape[-1], 0)
    kept = torch.nn.functional.pad(padding, (0, missing))[:, first : first + keys]
    # The kernels without a bias are faster, which in decoding is not worth a wait for the GPU.
    may_wait = queries > 1 and not torch.compiler.is_compiling() and not _is_capturing(kept.device)
    return None if may_wait and kept.all() else additive(kept.bool(), torch.float32)


def describe(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | Mask | None = None,
    **request: Any,
) -> Mask | Tensor | None:
    """Return a Mask, or else the whole bool mask."""
    if isinstance(attention_mask, Mask):
        return attention_mask

    def whole() -> Tensor | None:
        options = {**request, "allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        options["attention_mask"] = attention_mask
        offset: Any = q_offset  # A tensor works, though the annotation says int.
        mask: Tensor | None = masking_utils.sdpa_mask(
            batch_size, q_length, kv_length, offset, kv_offset, mask_function, **options
        )
        return mask

    device = torch.device(request.get("device", "cpu"))
    is_combined = mask_function.__name__ == "and_mask"
    causal = (
        "allow_is_bidirectional_skip" not in request
        if is_combined
        else mask_function is masking_utils.causal_mask_function
    )
    may_skip = request.get("allow_is_causal_skip" if causal else "allow_is_bidirectional_skip")
    is_square = attention_mask is None and q_length == kv_length and q_length > 1
    may_be_packed = is_combined and is_square and not may_skip and not isinstance(q_offset, Tensor)
    if not _is_stock(mask_function, request, may_be_packed):
        return whole()

    starts = None
    if may_be_packed:
        if not _is_capturing(device):
            starts = _packed_starts(mask_function, batch_size, q_length, causal, device)
        if starts is None:
            return whole()

    size = request.get("local_size") if is_combined else None
    window = (None, None) if size is None else (size - 1, None) if causal else (size, size)
    filled = q_offset + q_length - kv_offset
    lengths = None
    if size is not None and not causal and (isinstance(filled, Tensor) or filled != kv_length):
        return whole()
    if causal and isinstance(filled, Tensor):
        lengths = filled.to(device, torch.int32).expand(batch_size).contiguous()
    elif causal and filled > kv_length:
        return whole()
    elif causal and filled < kv_length:
        lengths = torch.full((batch_size,), int(filled), dtype=torch.int32, device=device)

    key_bias = _key_bias(attention_mask, q_length, kv_length, kv_offset)
    # Never None, as sdpa's mask may be: some models' layers have the wrong `is_causal`, or none.
    return Mask(causal, window, key_bias, lengths, starts)
