"""What language models need of attention, in plain PyTorch, with opforge.attention's keywords."""

import itertools
import math

import torch
from attention_reference import softmax, token_mask


def allowed_by(queries, keys, *, causal=False, align="top_left", window=None, blocks=None, **_):
    """[heads or 1, queries, keys], and each key's distance from each query's diagonal."""
    shift = keys - queries if align == "bottom_right" else 0
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - shift
    left, right = (math.inf if side is None else side for side in window or (None, None))
    allowed = ((ahead >= -left) & (ahead <= (0 if causal else right)))[None]
    if blocks is not None:
        allowed = allowed & token_mask(*blocks, queries, keys)
    return allowed, ahead


def attend(q, k, v, sinks=None, *, scale=None, softcap=None, alibi_slopes=None, **options):
    """Returns the output, and the LSE in the same dtype."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    allowed, ahead = (each.to(q.device) for each in allowed_by(q.shape[2], k.shape[2], **options))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if alibi_slopes is not None:
        scores = scores - (alibi_slopes[..., None, None] * ahead.abs()).to(q.dtype)
    if (padding := options.get("key_padding_mask")) is not None:
        allowed = allowed & ~padding[:, None, None]
    scores = scores.masked_fill(~allowed, -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*q.shape[:3], 1)], -1)
    empty = scores.isneginf().all(-1)
    lse = scores.masked_fill(empty[..., None], 0).logsumexp(-1).masked_fill(empty, -math.inf)
    return softmax(scores)[..., : k.shape[2]] @ v, lse


def attend_packed(q, k, v, sinks=None, *, starts, alibi_slopes=None, **options):
    """`starts` has a list for the queries and one for the keys. Padding has no keys."""
    of_queries, of_keys = starts
    queries = itertools.pairwise([0, *of_queries, q.shape[2]])
    keys = [(0, 0), *itertools.pairwise(of_keys), (0, 0)]
    results = []
    for index, (rows, columns) in enumerate(zip(queries, keys, strict=True)):
        slopes, is_padding = alibi_slopes, index in (0, len(of_keys))
        if slopes is not None and slopes.dim() == 2:
            slopes = slopes[0 if is_padding else index - 1]
        own = q[:, :, slice(*rows)], k[:, :, slice(*columns)], v[:, :, slice(*columns)]
        settings = {**options, "blocks": None} if is_padding else options
        results.append(attend(*own, None if is_padding else sinks, alibi_slopes=slopes, **settings))
    return tuple(torch.cat(parts, 2) for parts in zip(*results, strict=True))


def joined(out, lse):
    """One tensor, so that both get a gradient. An infinite LSE becomes a number that none has."""
    return torch.cat([out, lse.nan_to_num(math.nan, 3, -3)[..., None].to(out.dtype)], -1)


def assert_near(ours, plain, *inputs):
    """For results with no gradient. See `assert_matches`."""
    exact = plain(*[each.double() for each in inputs])
    roundings = 16 if ours.dtype == torch.float32 else 1
    floor = roundings * torch.finfo(ours.dtype).eps * max(exact.abs().max(), 1)
    assert ours.shape == exact.shape
    assert (ours - exact).abs().max() <= max(2 * (plain(*inputs) - exact).abs().max(), floor)


def rotated(x, cos, sin, positions, interleaved):
    """x is [heads, tokens, size]."""
    pairs = cos.shape[1]
    firsts = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    seconds = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    turned = torch.complex(x[..., firsts].double(), x[..., seconds].double())
    turned = turned * torch.complex(cos[positions].double(), sin[positions].double())
    result = x.clone()
    result[..., firsts], result[..., seconds] = turned.real, turned.imag
    return result


def stand_in(tensors, _layout, terms, *, packing, cache_index, **given):
    """For the kernels behind attn_implementation="opforge", on the CPU."""
    (q, k, v), (key_bias, mask, _) = tensors, terms
    options = {name: given[name] for name in ("scale", "causal", "window", "softcap", "sinks")}
    options["align"] = "bottom_right"
    assert q.shape[-1] % 8 == v.shape[-1] % 8 == 0
    if mask is not None:
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, scale=given["scale"], enable_gqa=True
        ).transpose(1, 2)
    if packing[0] is not None:
        starts = [packing[0].tolist()] * 2
        return attend_packed(q, k, v, starts=starts, **options)[0].transpose(1, 2)
    end = None if cache_index[0] is None else int(cache_index[0][0])
    options["key_padding_mask"] = None if key_bias is None else key_bias[:, :end] < 0
    return attend(q, k[:, :, :end], v[:, :, :end], **options)[0].transpose(1, 2)
