"""Attention from a cache, contiguous or paged."""

import math
import random

import llm_reference as reference
import opforge
import pytest
import torch
from llm_reference import assert_near, joined
from test_llm_attention import DTYPES, draw_blocks, draw_heads, draw_options, inputs_of, on_gpu


class Places:
    """Where each sequence's tokens lie in a cache of some kind. The rest of it holds NaN."""

    def __init__(self, draw, kind, lengths, room):
        batch = len(lengths)
        self.firsts = [draw.randint(0, each) if kind == "starts" else 0 for each in lengths]
        self.index = {"lengths": on_gpu(lengths)}
        tokens = torch.arange(room).expand(batch, -1)
        if isinstance(kind, int):
            self.shape = (batch * room // kind + 2, kind)
            pages = torch.randperm(self.shape[0])[:-2].view(batch, -1)
            self.index["pages"] = pages.int().cuda()
            self.rows, self.columns = pages.repeat_interleave(kind, 1), tokens % kind
            return
        self.shape = (batch + 1, room)
        slots = torch.arange(batch) if kind == "plain" else torch.randperm(batch + 1)[:batch]
        if kind != "plain":
            self.index |= {"slots": slots.int().cuda(), "starts": on_gpu(self.firsts)}
        self.rows, self.columns = slots[:, None].expand(-1, room), tokens

    def filled(self, tokens, ends):
        """`tokens` is [batch, heads, room, size]."""
        cache = tokens.new_full((*self.shape, tokens.shape[1], tokens.shape[3]), math.nan)
        for at, span in enumerate(map(slice, self.firsts, ends)):
            cache[self.rows[at, span], self.columns[at, span]] = tokens[at, :, span].transpose(0, 1)
        return cache.transpose(1, 2)


def by_sequence(firsts, ends, alibi_slopes=None, **options):
    def plain(q, k, v, sinks=None):
        results = []
        for at, span in enumerate(map(slice, firsts, ends)):
            slopes = alibi_slopes
            slopes = slopes[at] if slopes is not None and slopes.dim() == 2 else slopes
            own = q[at, None], k[at, None, :, span], v[at, None, :, span]
            results.append(joined(*reference.attend(*own, sinks, alibi_slopes=slopes, **options)))
        return torch.cat(results)

    return plain


def tables(room, pairs, dtype):
    angles = torch.rand(room, pairs, device="cuda") * 6
    return angles.cos().to(dtype), angles.sin().to(dtype)


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "extras"])
@pytest.mark.parametrize("width", [64, 128, 256, 512])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_kind_of_cache_takes_every_feature(cuda, dtype, width, extras):
    for seed in range(16):
        draw = random.Random(f"cache {seed} {dtype} {width} {extras}")
        heads, sizes = draw_heads(draw, width)
        batch, room = draw.randint(1, 4), draw.choice([768, 2304])
        queries = draw.choice([1, 1, 3, 20, 200])
        added = draw.choice([0, queries])
        lengths = [
            draw.choice([0, 1, room - added, draw.randint(0, room - added)]) for _ in range(batch)
        ]
        ends = [each + added for each in lengths]
        places = Places(draw, draw.choice(["plain", "starts", 16, 48, 64, 256]), lengths, room)
        q, k, v = inputs_of(dtype, batch, heads, (queries, room), sizes)
        cache = opforge.KVCache(
            places.filled(k, lengths), places.filled(v, lengths), **places.index
        )
        new = [
            torch.stack([each[at, :, end - added : end] for at, end in enumerate(ends)])
            for each in (k, v)
        ]
        options = draw_options(draw, extras, batch, heads[0])
        blocks = draw_blocks(draw, heads[0], queries, room)
        sinks = [torch.randn(heads[0]).to(q)] * (draw.random() < 0.4)
        print(
            seed, q.shape, cache.v.shape, added, places.index.keys(), places.firsts, ends, options
        )
        results = opforge.attention(
            q,
            *(new if added else (None, None)),
            blocks and opforge.Layout(*blocks),
            cache=cache,
            sinks=sinks[0] if sinks else None,
            return_lse=True,
            **options,
        )
        plain = by_sequence(places.firsts, ends, blocks=blocks, **options)
        assert_near(joined(*results), plain, q, k, v, *sinks)
        for held, tokens in ((cache.k, k), (cache.v, v)):
            torch.testing.assert_close(
                held, places.filled(tokens, ends), rtol=0, atol=0, equal_nan=True
            )


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 48), (False, 8), (True, 24)])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_new_keys_and_their_queries_are_rotated(cuda, dtype, interleaved, pairs):
    lengths, ends = [0, 77, 253], [3, 80, 256]
    places = Places(random, 32, lengths, 256)
    q, k, v = inputs_of(dtype, 3, (4, 2), (3, 256), (96, 96))
    _, new_k, new_v = inputs_of(dtype, 3, (4, 2), (3, 3), (96, 96))
    rotary = tables(256, pairs, dtype)
    held = [places.filled(each, lengths) for each in (k, v)]
    cache = opforge.KVCache(*held, **places.index, rotary=rotary, interleaved=interleaved)
    results = opforge.attention(q, new_k, new_v, cache=cache, causal=True, return_lse=True)
    for at, span in enumerate(map(slice, lengths, ends)):
        q[at] = reference.rotated(q[at], *rotary, span, interleaved)
        k[at, :, span] = reference.rotated(new_k[at], *rotary, span, interleaved)
        v[at, :, span] = new_v[at]
    torch.testing.assert_close(cache.k, places.filled(k, ends), equal_nan=True)
    plain = by_sequence([0] * 3, ends, causal=True, align="bottom_right")
    assert_near(joined(*results), plain, q, k, v)


@pytest.mark.parametrize("way", ["graph", "compile"])
@pytest.mark.parametrize("kind", ["plain", 16])
def test_one_step_serves_as_the_lengths_grow(cuda, kind, way):
    lengths = [5, 120]
    places = Places(random, kind, lengths, 256)
    q, k, v = inputs_of(torch.bfloat16, 2, (8, 2), (1, 256), (128, 128))
    cache = opforge.KVCache(places.filled(k, lengths), places.filled(v, lengths), **places.index)
    new_k, new_v = k[:, :, :1].clone(), v[:, :, :1].clone()

    def step():
        results = opforge.attention(q, new_k, new_v, cache=cache, causal=True, return_lse=True)
        cache.lengths.add_(1)
        return joined(*results)

    if way == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
    run = (
        torch.compile(step, fullgraph=True)
        if way == "compile"
        else lambda: graph.replay() or captured
    )
    for _ in range(20):
        for at, end in enumerate(lengths):
            new_k[at, :, 0], new_v[at, :, 0] = k[at, :, end], v[at, :, end]
        lengths = [each + 1 for each in lengths]
        assert_near(run(), by_sequence([0, 0], lengths), q, k, v)


@pytest.mark.parametrize("queries", [1, 150])
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_nonsense_on_the_device_stays_inside_the_tensors(cuda, dtype, queries):
    q, k, v = inputs_of(dtype, 4, (4, 2), (queries, queries), (64, 64))
    nonsense = on_gpu([-(2**31), -1, 4, 2**31 - 1])
    good = on_gpu([0, 3, 90, 100])
    pages = torch.cat([nonsense, good.clamp(max=3)]).repeat(4, 1)
    for index in [
        {"lengths": nonsense},
        {"lengths": good, "starts": nonsense},
        {"lengths": good, "slots": nonsense},
        {"lengths": nonsense, "pages": pages},
        {"lengths": good * 9, "pages": pages},
    ]:
        # The first and the last slot of each are guards.
        memory = torch.full((2, 6, 2, 256, 64), math.nan, device=cuda, dtype=dtype)
        memory[:, 1:5] = 1
        cache = opforge.KVCache(*memory[:, 1:5], **index, rotary=tables(2048, 32, dtype))
        assert opforge.attention(q, k, v, cache=cache, causal=True).isfinite().all()
        assert memory[:, [0, 5]].isnan().all()


def test_tokens_that_have_no_room_do_not_move_the_others(cuda):
    q, k, v = inputs_of(torch.float16, 1, (4, 2), (4, 4), (64, 64))
    memory = torch.randn(2, 1, 2, 16, 64, device=cuda, dtype=torch.float16)
    out = opforge.attention(q, k, v, cache=opforge.KVCache(*memory, on_gpu([14])), causal=True)
    options = {"causal": True, "align": "bottom_right"}
    assert torch.equal(memory[0, :, :, 14:], k[:, :, :2])
    assert_near(
        out[:, :, :2], lambda *qkv: reference.attend(*qkv, **options)[0], q[:, :, :2], *memory
    )


def test_a_cache_that_cannot_work_is_refused_by_name(cuda):
    q, k, v = inputs_of(torch.float16, 2, (4, 2), (1, 40), (64, 64))
    cache = opforge.KVCache(k, v, on_gpu([1, 2]))
    new = (q[:, :2] + 1, q[:, 2:] + 1)
    pages = on_gpu([[0], [1]])
    for arguments, changes, error, message in [
        ((), {"lengths": 3}, TypeError, "lengths must be a tensor"),
        ((), {"lengths": on_gpu([1])}, ValueError, r"lengths is \[1\], and must be \[2\]"),
        ((), {"k": k[:1], "v": v[:1]}, ValueError, "1 slots for 2 sequences"),
        ((), {"pages": pages}, ValueError, "a page has 40 tokens"),
        (
            (),
            {"k": k[:, :, :32], "v": v[:, :, :32], "pages": pages, "slots": pages[:, 0]},
            ValueError,
            "takes no slots",
        ),
        ((), {"rotary": tables(40, 32, q.dtype)}, ValueError, "needs new keys"),
        (new, {"rotary": tables(39, 32, q.dtype)}, ValueError, "have 39 positions"),
        (new, {"rotary": tables(40, 40, q.dtype)}, ValueError, "80 elements of a head of 64"),
        (new[:1], {}, ValueError, "both k and v"),
        ((), {"k": k.clone().requires_grad_()}, ValueError, "has no gradient"),
    ]:
        with pytest.raises(error, match=message):
            opforge.attention(q, *arguments, cache=cache._replace(**changes))
