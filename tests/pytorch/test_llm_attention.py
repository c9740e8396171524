"""Grouped heads, windows, score terms, packed sequences and the LSE, against float64."""

import functools
import itertools
import math
import os
import random

import llm_reference as reference
import opforge
import pytest
import torch
from attention_reference import assert_matches, with_gradients
from llm_reference import joined

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
SHORT_DTYPES = DTYPES[:2]


def inputs_of(dtype, batch, heads, lengths, sizes):
    shapes = [(heads[0], lengths[0], sizes[0])] + [(heads[1], lengths[1], size) for size in sizes]
    return [torch.randn(batch, *shape, device="cuda", dtype=dtype) for shape in shapes]


def starts_of(lengths, first=0):
    return list(itertools.accumulate(lengths, initial=first))


def on_gpu(numbers):
    return torch.tensor(numbers, device="cuda", dtype=torch.int32)


def draw_heads(draw, width):
    """The counts of heads, and their sizes."""
    key_heads = draw.randint(1, 3)
    sizes = [width, draw.choice([width, draw.randrange(8, width, 8)])]
    draw.shuffle(sizes)
    return (key_heads * draw.choice([1, 2, 3, 8]), key_heads), sizes


def draw_options(draw, extras, sequences, heads):
    def side():
        return draw.choice([None, 0, draw.randint(1, 40), draw.randint(1, 400)])

    options = {
        "causal": draw.random() < 0.5,
        "align": draw.choice(["top_left", "bottom_right"]),
        "window": draw.choice([None, (side(), side())]),
    }
    if extras and draw.random() < 0.6:
        options["softcap"] = draw.choice([1.5, 30])
    if extras and draw.random() < 0.6:
        options["alibi_slopes"] = torch.rand(draw.choice([(heads,), (sequences, heads)])).cuda() / 8
    return options


def draw_blocks(draw, heads, queries, keys):
    if not (block := draw.choice([0, 0, 0, 0, 16, 32, 64, 128])):
        return None
    shape = (draw.choice([1, heads]), -(-queries // block), -(-keys // block))
    return torch.rand(shape) < draw.choice([0.3, 0.8]), block


def check(draw, inputs, options, blocks, plain, **ours):
    if draw.random() < 0.4:
        inputs = [*inputs, torch.randn(inputs[0].shape[1]).to(inputs[0]) + 2]
    ours |= {"deterministic": draw.random() < 0.5, "layout": blocks and opforge.Layout(*blocks)}
    print([list(each.shape) for each in inputs], options, ours)

    def attend(q, k, v, sinks=None):
        return joined(*opforge.attention(q, k, v, sinks=sinks, return_lse=True, **options, **ours))

    assert_matches(attend, lambda *all_: joined(*plain(*all_, blocks=blocks, **options)), *inputs)


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "extras"])
@pytest.mark.parametrize("width", [64, 128, 256, 512])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_features_combine(cuda, dtype, width, extras):
    for seed in range(16):
        draw = random.Random(f"{seed} {dtype} {width} {extras}")
        heads, sizes = draw_heads(draw, width)
        batch = draw.randint(1, 2)
        queries = draw.choice([1, 5, draw.randint(2, 500), draw.randint(512, 900)])
        keys = draw.choice([queries, draw.randint(1, 500), draw.randint(512, 900)])
        options = draw_options(draw, extras, batch, heads[0])
        if extras and draw.random() < 0.3:
            options["key_padding_mask"] = torch.rand(batch, keys, device=cuda) < 0.3
        inputs = inputs_of(dtype, batch, heads, (queries, keys), sizes)
        check(draw, inputs, options, draw_blocks(draw, heads[0], queries, keys), reference.attend)


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "extras"])
@pytest.mark.parametrize("width", [64, 128, 256, 512])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_packed_sequences_take_every_feature(cuda, dtype, width, extras):
    for seed in range(10):
        draw = random.Random(f"packed {seed} {dtype} {width} {extras}")
        heads, sizes = draw_heads(draw, width)
        count = draw.randint(1, 5)
        choices = draw.choice([[0, 1, 64, 128, 77, 300], [130, 640, 700, 897]])
        lengths = [draw.choices(choices, k=count) for _ in "qk"]
        starts = [starts_of(each, draw.choice([0, 0, 21])) for each in lengths]
        totals = [each[-1] + draw.choice([1, 150]) for each in starts]
        given = (on_gpu(starts[0]), on_gpu(starts[1]))
        if draw.random() < 0.5:
            starts[1], totals[1], given = starts[0], totals[0], given[0]
        print(starts)
        check(
            draw,
            inputs_of(dtype, 1, heads, totals, sizes),
            draw_options(draw, extras, count, heads[0]),
            draw_blocks(draw, heads[0], max(choices), max(choices)),
            lambda *all_, s=starts, **options: reference.attend_packed(*all_, starts=s, **options),
            cu_seqlens=given,
        )


def assert_five_products_run(attend, inputs):
    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    if is_hopper and "OPFORGE_TEST_TARGET" not in os.environ:
        with torch.profiler.profile(acc_events=True) as profile:
            out = attend(*(each.detach().requires_grad_() for each in inputs))
            out.backward(out)
            torch.cuda.synchronize()
        assert any("backward_fused" in event.name for event in profile.events())


@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ((3100, 3100), {}),
        ((3100, 3100), {"causal": True}),
        ((4000, 4000), {"causal": True, "window": (3100, None)}),
        ((3500, 3500), {"window": (1000, 2100)}),
        ((3100, 3777), {"causal": True, "align": "bottom_right"}),
        ((3777, 3100), {"causal": True, "align": "bottom_right"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("dtype", SHORT_DTYPES, ids=str)
def test_the_five_products_are_right_and_repeat_their_bits(cuda, dtype, size, lengths, options):
    inputs = inputs_of(dtype, 2, (6, 3), lengths, (size, size))
    for deterministic in (False, True):

        def ours(*qkv, deterministic=deterministic):
            return opforge.attention(*qkv, deterministic=deterministic, **options)

        assert_matches(ours, lambda *qkv: reference.attend(*qkv, **options)[0], *inputs)
    assert_five_products_run(ours, inputs)
    first = with_gradients(ours, inputs, inputs[0])
    for _ in range(3):
        assert all(map(torch.equal, first, with_gradients(ours, inputs, inputs[0])))


@pytest.mark.parametrize("width", [64, 128])
def test_the_five_products_take_packed_sequences_sinks_and_the_lse(cuda, width):
    for seed in range(6):
        draw = random.Random(f"five {seed} {width}")
        _, sizes = draw_heads(draw, width)
        lengths = [48 * width + draw.randint(0, 99), draw.choice([0, 1, 130]), 24 * width]
        draw.shuffle(lengths)
        starts = starts_of(lengths, draw.choice([0, 21]))
        inputs = inputs_of(torch.bfloat16, 1, (4, 2), (starts[-1] + 150,) * 2, sizes)
        given = on_gpu(starts)
        assert_five_products_run(functools.partial(opforge.attention, cu_seqlens=given), inputs)
        plain = functools.partial(reference.attend_packed, starts=(starts, starts))
        check(draw, inputs, {"causal": seed % 2 == 0}, None, plain, cu_seqlens=given)


def test_two_halves_of_the_keys_join_by_their_lse(cuda):
    def ring(q, k, v):
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        outs, lses = zip(
            *[opforge.attention(q, *kv, return_lse=True) for kv in halves], strict=True
        )
        return (torch.stack(lses).softmax(0)[..., None] * torch.stack(outs)).sum(0).to(q.dtype)

    inputs = inputs_of(torch.bfloat16, 1, (4, 2), (600, 1200), (192, 128))
    assert_matches(ring, lambda *qkv: reference.attend(*qkv)[0], *inputs)


def ignoring(way, keys):
    """Options under which no query attends to some keys, and which those are."""
    ignored = torch.zeros(keys, dtype=torch.bool, device="cuda")
    if way == "causal":
        ignored[200:] = True
        return {"causal": True}, ignored
    if way == "window":
        ignored[: keys - 200 - 37] = True
        return {"align": "bottom_right", "window": (37, 5)}, ignored
    if way == "layout":
        ignored[32:64] = True
        blocks = torch.ones(7, keys // 32).index_fill(1, torch.tensor(1), 0)
        return {"layout": opforge.Layout(blocks, 32)}, ignored
    if way == "layout and window":
        # Only queries 16 to 31 attend.
        ignored[:12] = ignored[32:] = True
        blocks = torch.zeros(13, keys // 16).index_fill(0, torch.tensor(1), 1)
        return {"layout": opforge.Layout(blocks, 16), "window": (4, 0)}, ignored
    if way == "packed":
        ignored[:9] = ignored[411:] = True
        return {"cu_seqlens": (on_gpu([0, 90, 200]), on_gpu([9, 200, 411]))}, ignored
    ignored[5::7] = ignored[500:] = True
    if way == "mask":
        return {"mask": ~ignored & (torch.rand(200, keys, device="cuda") < 0.9)}, ignored
    return {"key_padding_mask": ignored[None], "softcap": 20}, ignored


@pytest.mark.parametrize(
    "way", ["causal", "window", "layout", "layout and window", "packed", "mask", "padding"]
)
@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_what_ignored_keys_hold_reaches_no_result(cuda, dtype, size, way):
    q, k, v = inputs_of(dtype, 1, (4, 2), (200, 640), (size, size))
    options, ignored = ignoring(way, 640)

    def results(fill):
        inputs = [q, *(each.masked_fill(ignored[:, None], fill) for each in (k, v))]
        return with_gradients(lambda *qkv: opforge.attention(*qkv, **options), inputs, q)

    clean = results(0)
    assert clean[2][:, :, ignored].count_nonzero() == 0
    for fill in (math.nan, math.inf):
        assert all(map(torch.equal, results(fill), clean))


@pytest.mark.parametrize("length", [100, 700, 3100])
def test_nan_in_one_packed_sequence_or_in_padding_stays_there(cuda, length):
    inputs = inputs_of(torch.bfloat16, 1, (4, 2), (3 * length + 50,) * 2, (128, 128))
    starts = on_gpu(starts_of([length] * 3, 20))
    spoiled = torch.ones(3 * length + 50, 1, dtype=torch.bool, device=cuda)
    spoiled[20 + length : 20 + 2 * length] = False

    def results(fill):
        filled = [each.masked_fill(spoiled, fill) for each in inputs]
        return with_gradients(
            lambda *qkv: opforge.attention(*qkv, cu_seqlens=starts), filled, filled[0]
        )

    for clean, other in zip(results(0), results(math.nan), strict=True):
        assert torch.equal(clean[:, :, ~spoiled[:, 0]], other[:, :, ~spoiled[:, 0]])
        assert other[:, :, :20].count_nonzero() == other[:, :, -30:].count_nonzero() == 0


def test_nan_in_packed_padding_does_not_reach_the_sinks(cuda):
    inputs = inputs_of(torch.bfloat16, 1, (4, 2), (150, 150), (64, 64))
    padding = torch.arange(150, device=cuda)[:, None] >= 100

    def attend(q, k, v, sinks):
        options = {"cu_seqlens": on_gpu([0, 100]), "return_lse": True}
        return joined(*opforge.attention(q, k, v, sinks=sinks, **options))

    def results(fill):
        filled = [each.masked_fill(padding, fill) for each in inputs]
        gradient = torch.cat([filled[0], filled[0][..., :1]], -1)
        return with_gradients(attend, [*filled, inputs[0][0, :, 0, 0]], gradient)

    assert all(map(torch.equal, results(math.nan), results(0)))


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_bad_starts_count_as_the_nearest_good_ones(cuda, dtype):
    inputs = inputs_of(dtype, 1, (2, 2), (6600, 6600), (64, 64))

    def results(starts):
        given = on_gpu(starts)
        return with_gradients(
            lambda *qkv: opforge.attention(*qkv, cu_seqlens=given, causal=True), inputs, inputs[0]
        )

    bad, good = [-(2**31), 900, 17, 2**31 - 1, 5], [0, 900, 900, 6600, 6600]
    assert all(map(torch.equal, results(bad), results(good)))


def test_packed_sequences_replay_in_a_graph_with_new_lengths(cuda):
    inputs = inputs_of(torch.float16, 1, (4, 1), (2000, 2000), (64, 64))
    starts = on_gpu([0, 10, 700, 2000])

    def step():
        return with_gradients(
            lambda *qkv: opforge.attention(*qkv, cu_seqlens=starts, causal=True), inputs, inputs[0]
        )

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    starts.copy_(on_gpu([0, 1500, 1501, 1900]))
    graph.replay()
    assert all(map(torch.equal, captured, step()))


def test_torch_compile_takes_every_feature_under_autocast(cuda):
    inputs = [*inputs_of(torch.float32, 1, (4, 2), (300, 300), (64, 32)), torch.randn(4).cuda()]
    options = {"cu_seqlens": on_gpu([0, 120, 300]), "alibi_slopes": torch.rand(4, device=cuda)}

    def model(q, k, v, sinks):
        with torch.autocast("cuda", torch.bfloat16):
            out, lse = opforge.attention(
                q, k, v, sinks=sinks, window=(50, 0), softcap=9, return_lse=True, **options
            )
        return torch.cat([out.float(), lse[..., None]], -1)

    gradient = torch.randn(1, 4, 300, 33, device=cuda).bfloat16()
    compiled = with_gradients(torch.compile(model, fullgraph=True), inputs, gradient)
    for ours, theirs in zip(compiled, with_gradients(model, inputs, gradient), strict=True):
        assert torch.equal(ours.bfloat16(), theirs.bfloat16())


def test_what_is_not_supported_is_refused_by_name(cuda):
    q, k, v = inputs_of(torch.float16, 1, (6, 2), (40, 40), (64, 64))
    starts = on_gpu([0, 40])
    for keywords, error, message in [
        ({"k": q[:, :4], "v": q[:, :4]}, ValueError, "q's heads must be a multiple of k's"),
        ({"q": q.expand(2, -1, -1, -1)}, ValueError, "must have the batch of q"),
        ({"v": v[..., :12]}, ValueError, "v's head size is 12"),
        ({"v": None}, TypeError, "needs k and v, or a cache"),
        ({"align": "right"}, ValueError, "align is 'right'"),
        ({"window": 5}, TypeError, r"window must be \(keys before, keys after\)"),
        ({"window": (-1, 0)}, ValueError, "window_left is -1"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"softcap": 1e6}, ValueError, "in a 16-bit type must be at most 4096"),
        ({"mask": torch.ones(40, 40)}, ValueError, "^[^_]*mask is on cpu"),
        ({"sinks": torch.ones(2, device=cuda)}, ValueError, r"sinks is \[2\]"),
        ({"alibi_slopes": torch.ones(2, 6, device=cuda)}, ValueError, r"must be \[1, 6\]"),
        ({"alibi_slopes": q[0, :, 0, 0].requires_grad_()}, ValueError, "gets no gradient"),
        ({"cu_seqlens": starts.long()}, TypeError, "cu_seqlens_q is torch.int64"),
        ({"cu_seqlens": starts.cpu()}, ValueError, "cu_seqlens_q is on cpu"),
        ({"cu_seqlens": starts[:1]}, ValueError, "must have a start and an end"),
        ({"cu_seqlens": (starts, on_gpu([0, 1, 2]))}, ValueError, r"cu_seqlens_k is \[3\]"),
        ({"cu_seqlens": starts, "bias": q[0, 0, :, :40]}, ValueError, "packed sequences take no"),
    ]:
        with pytest.raises(error, match=message):
            opforge.attention(**{"q": q, "k": k, "v": v, **keywords})
    bias = torch.zeros(40, 40, device=cuda, requires_grad=True)
    with pytest.raises(ValueError, match="no gradient with a softcap"):
        opforge.attention(q, k, v, bias=bias, softcap=5).sum().backward()
