"""What a model's attention layers call."""

import math
from typing import Any

import torch
from torch import Tensor

from opforge._attention import common, fused
from opforge.transformers._masks import Mask

# Keywords that would change the result. A layer also passes on many that are not meant for it.
_UNSUPPORTED = ("output_attentions", "head_mask", "indices", "block_indices", "block_table")


def _implied_mask(module: torch.nn.Module, options: dict[str, Any]) -> Mask:
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    size = options.get("sliding_window")
    reach = None if size is None else size - 1
    return Mask(bool(causal), (reach, reach), None, None, None)


def _flattened(tensor: Tensor) -> Tensor:
    """The batch's sequences end to end. It is a view if the tokens come before the heads."""
    return tensor.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2)


def _parted(mask: Tensor, packing: fused.Optionals, query: Tensor, key: Tensor) -> Tensor:
    """The whole mask, with packed sequences hidden from each other."""

    def sequences(starts: Tensor, tensor: Tensor) -> Tensor:
        batch, _, length, _ = tensor.shape
        tokens = torch.arange(batch * length, device=mask.device).view(batch, 1, length)
        return torch.searchsorted(starts.to(tokens), tokens, right=True)

    of_queries, of_keys = packing
    if of_queries is None:
        return mask
    of_keys = of_queries if of_keys is None else of_keys
    together = sequences(of_queries, query)[..., None] == sequences(of_keys, key)[..., None, :]
    return mask & together if mask.dtype == torch.bool else torch.where(together, mask, -math.inf)


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Return the output as [batch, length, heads, size], and no weights."""
    for name in _UNSUPPORTED:
        if options.get(name) is not None and options[name] is not False:
            raise ValueError(f'attn_implementation="opforge" does not support {name}; use "eager"')
    whole = None
    packing: fused.Optionals = (options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k"))
    if isinstance(attention_mask, Tensor):
        if attention_mask.dim() != 4:
            raise ValueError(
                f"the attention mask is {list(attention_mask.shape)}, and must have 4 axes"
            )
        whole = _parted(attention_mask[..., : key.shape[2]], packing, query, key)
        mask, packing = Mask(False, (None, None), None, None, None), (None, None)
    else:
        mask = _implied_mask(module, options) if attention_mask is None else attention_mask
    if packing[0] is None:
        packing = (mask.starts, None)

    tensors = tuple(common.widened(each) for each in common.autocast(query, key, value))
    if packing[0] is not None:
        tensors = tuple(_flattened(each) for each in tensors)
        packing = tuple(
            None if each is None else each.to(query.device, torch.int32) for each in packing
        )
    sinks = options.get("s_aux")
    out = fused.attend(
        tensors,
        None,
        (mask.key_bias, whole, options.get("position_bias")),
        scale=query.shape[-1] ** -0.5 if scaling is None else scaling,
        causal=mask.causal,
        dropout=dropout,
        at_bottom_right=True,
        window=mask.window,
        softcap=options.get("softcap"),
        sinks=options.get("sinks") if sinks is None else sinks,
        packing=packing,
        cache_index=(mask.lengths, None, None, None),
        deterministic=False,
        tokens_first=True,
    )
    if value.shape[-1] % 8:
        out = out[..., : value.shape[-1]].contiguous()
    return out.view(query.shape[0], query.shape[2], *out.shape[2:]), None
