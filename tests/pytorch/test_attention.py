"""opforge.attention against dense attention in float64."""

import copy
import gc
import math
import random
import threading

import opforge
import pytest
import torch
from attention_reference import assert_matches, attend, token_mask, with_gradients

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def tensors(device, dtype, batch, heads, queries, keys, size):
    lengths = (queries, keys, keys)
    return [torch.randn(batch, heads, n, size, device=device, dtype=dtype) for n in lengths]


def random_blocks(draw, heads, rows, columns):
    blocks = torch.rand(heads, rows, columns) < draw.choice([0.1, 0.3, 0.9])
    blocks[:, draw.randrange(rows)] = draw.random() < 0.5
    blocks[:, :, draw.randrange(columns)] = draw.random() < 0.5
    return blocks


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "extras"])
@pytest.mark.parametrize("width", [64, 128, 256, 512])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_layouts_shapes_and_masks(cuda, dtype, width, extras):
    for seed in range(12):
        draw = random.Random(f"{seed} {dtype} {width} {extras}")
        batch, heads = draw.randint(1, 3), draw.randint(1, 4)
        queries = draw.choice([1, 50, 128, draw.randint(2, 900)])
        keys = draw.choice([queries, queries, draw.randint(1, 900)])
        size = draw.choice([width, draw.randrange(8 if width == 64 else width // 2 + 8, width, 8)])
        options = {"causal": draw.random() < 0.4, "scale": draw.choice([None, 0.2])}
        allowed = torch.ones(batch, heads, queries, keys, dtype=torch.bool)
        allowed = allowed.tril() if options["causal"] else allowed
        if block := draw.choice([0, 16, 16, 32, 64, 128]):
            sides = (-(-queries // block), -(-keys // block))
            blocks = random_blocks(draw, draw.choice([1, heads]), *sides)
            options["layout"] = opforge.Layout(blocks, block)
            allowed &= token_mask(blocks, block, queries, keys)
        inputs = tensors(cuda, dtype, batch, heads, queries, keys, size)
        if extras and draw.random() < 0.7:
            padding = torch.rand(batch, keys) < draw.choice([0.3, 0.3, 1])
            options["key_padding_mask"] = padding.to(cuda)
            allowed &= ~padding[:, None, None]
        if extras and draw.random() < 0.5:
            mask = torch.rand(queries, keys) < 0.8
            options["mask"] = mask.to(cuda)
            allowed &= mask
        if extras and draw.random() < 0.6:
            shape = [draw.choice([1, whole]) for whole in (batch, heads, queries)]
            inputs.append(torch.randn(*shape, keys, device=cuda, dtype=dtype))
        print(seed, [list(each.shape) for each in inputs], block, options)
        assert_matches(
            lambda q, k, v, bias=None, o=options: opforge.attention(q, k, v, bias=bias, **o),
            lambda *all_, a=allowed, o=options: attend(*all_, allowed=a, scale=o["scale"]),
            *inputs,
        )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [64, 128])
def test_more_jobs_than_the_gpu_holds_give_the_same_bits_each_time(cuda, size, causal):
    blocks = torch.rand(8, 32, 32) < 0.15
    blocks[:, 0] = blocks[:, :, 0] = True
    layout = opforge.Layout(blocks, 64)
    allowed = token_mask(blocks, 64, 2048, 2048)
    inputs = tensors(cuda, torch.bfloat16, 4, 8, 2048, 2048, size)

    def ours(q, k, v):
        return opforge.attention(q, k, v, layout, causal=causal)

    assert_matches(
        ours, lambda *qkv: attend(*qkv, allowed=allowed.tril() if causal else allowed), *inputs
    )
    first, second = (with_gradients(ours, inputs, inputs[0]) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("block", [16, 32, 64, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_a_window_with_a_global_block(cuda, block, causal):
    side = -(-1000 // block)
    blocks = torch.ones(side, side).triu(-1).tril(1)
    blocks[0] = blocks[:, 0] = 1
    layout = opforge.Layout(blocks, block)
    allowed = token_mask(blocks, block, 1000, 1000)
    for size in (64, 128):
        assert_matches(
            lambda *qkv: opforge.attention(*qkv, layout, causal=causal),
            lambda *qkv: attend(*qkv, allowed=allowed.tril() if causal else allowed),
            *tensors(cuda, torch.float16, 2, 2, 1000, 1000, size),
        )


@pytest.mark.parametrize("ends", [(-300, -200), (-40, 40), (40, -40)], ids=str)
def test_scores_that_drift_far_along_a_row(cuda, ends):
    q, k, v = tensors(cuda, torch.float16, 1, 2, 130, 700, 64)
    q[..., 0] = 8
    k[..., 0] = torch.linspace(*ends, 700)
    assert_matches(opforge.attention, attend, q, k, v)


@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "repeated"])
@pytest.mark.parametrize("factors", [(100, 1), (10, 10), (100, 100)], ids=str)
@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_large_scores_give_gradients_as_good_as_sdpas(cuda, dtype, size, factors, repeats):
    q, k, v = tensors(cuda, dtype, 4, 8, 1024, 1024, size)
    if repeats:
        tokens = torch.randint(300, (1024,))
        k, v = k[:, :, tokens], v[:, :, tokens]
    inputs, gradient = (q * factors[0], k * factors[1], v), torch.randn_like(q)
    exact = with_gradients(attend, inputs, gradient, torch.float64)
    usual = with_gradients(torch.nn.functional.scaled_dot_product_attention, inputs, gradient)
    actual = with_gradients(opforge.attention, inputs, gradient)
    for name, mine, theirs, right in zip(
        ["o", "dq", "dk", "dv"], actual, usual, exact, strict=True
    ):
        assert (mine - right).norm() <= 2 * (theirs - right).norm(), name
        assert (mine - right).abs().max() <= 2 * (theirs - right).abs().max(), name


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "extras"])
@pytest.mark.parametrize("size", [64, 128, 256, 512])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_key_with_all_the_weight_gives_its_value_and_no_gradient(cuda, dtype, size, extras):
    _, k, v = tensors(cuda, dtype, 2, 2, 300, 300, size)
    k = torch.nn.functional.normalize(k, dim=-1) * 800
    chosen = torch.randperm(300)
    padding = torch.zeros(2, 300, device=cuda) if extras else None
    out, of_q, of_k, _ = with_gradients(
        lambda *qkv: opforge.attention(*qkv, key_padding_mask=padding),
        (k[:, :, chosen], k, v),
        torch.randn_like(v),
    )
    assert torch.equal(out, v[:, :, chosen])
    assert of_q.count_nonzero() == of_k.count_nonzero() == 0


def test_a_packed_qkv_is_read_where_it_lies(cuda):
    packed = torch.randn(2, 300, 3, 4, 40, device=cuda, dtype=torch.float16)

    def split(function):
        return lambda packed: function(*packed.permute(2, 0, 3, 1, 4))

    assert_matches(split(opforge.attention), split(attend), packed)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = split(opforge.attention)(packed)
    assert torch.cuda.max_memory_allocated() - before < 1.5 * out.nbytes


def test_views_that_cannot_be_read_in_place_still_work(cuda):
    q, k, v = tensors(cuda, torch.float16, 2, 1, 70, 70, 33)

    def views(function):
        return lambda q, k, v: function(
            q[..., 1:].expand(2, 3, 70, 32),
            k[..., :32].expand(2, 3, 70, 32),
            v.expand(2, 3, 70, 33)[..., 1:],
        )

    assert_matches(views(opforge.attention), views(attend), q, k, v)


@pytest.mark.parametrize("lowest", [-math.inf, torch.finfo(torch.float32).min])
def test_a_row_with_every_key_masked_gives_zeros(cuda, lowest):
    inputs = tensors(cuda, torch.bfloat16, 2, 2, 50, 50, 64)
    padding = torch.zeros(2, 50, device=cuda)
    padding[0] = lowest
    for result in with_gradients(
        lambda *qkv: opforge.attention(*qkv, key_padding_mask=padding), inputs, inputs[0]
    ):
        assert result[0].count_nonzero() == 0
        assert result[1].isfinite().all()
        assert result[1].count_nonzero() > 0


@pytest.mark.parametrize("sizes", [(0, 2, 5, 5), (2, 2, 0, 5), (2, 2, 5, 0)])
def test_empty_tensors_work(cuda, sizes):
    assert_matches(opforge.attention, attend, *tensors(cuda, torch.float16, *sizes, 64))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dropout_follows_torchs_generator_and_is_the_same_backward(cuda, dtype):
    length = 120
    inputs = tensors(cuda, dtype, 2, 3, length, length, 128)

    def ours(q, k, v):
        with torch.random.fork_rng():
            torch.manual_seed(5)
            return opforge.attention(q, k, v, dropout=0.25)

    # With equal scores, and the identity for v, the result is the weights.
    identity = torch.eye(length, 128, device=cuda, dtype=dtype).expand_as(inputs[2])
    kept = ours(torch.zeros_like(inputs[0]), inputs[1], identity)[..., :length] != 0
    assert abs(kept.float().mean() - 0.75) < 5 * math.sqrt(0.25 * 0.75 / kept.numel())
    for axis in range(4):
        agreement = (kept == kept.roll(1, axis)).float().mean()
        assert abs(agreement - (0.75**2 + 0.25**2)) < 0.02
    assert_matches(ours, lambda *qkv: attend(*qkv, kept=kept.double() / 0.75), *inputs)
    assert not torch.equal(*(opforge.attention(*inputs, dropout=0.25) for _ in range(2)))


@pytest.mark.parametrize("share", [0.002, 0.1, 0.9])
def test_dropout_takes_its_share_independently_on_every_path(cuda, share):
    def dropped(dtype, size):
        v = torch.eye(64, size, device=cuda, dtype=dtype).expand(64, 32, -1, -1)
        torch.manual_seed(5)
        return opforge.attention(0 * v, v, v, dropout=share)[..., :64] == 0

    first = dropped(torch.float16, 64)
    assert torch.equal(first, dropped(torch.bfloat16, 256))
    assert torch.equal(first, dropped(torch.float32, 128))
    assert abs(first.double().mean() - share) < 5 * math.sqrt(share * (1 - share) / first.numel())
    # Random numbers are drawn for squares of 16.
    squares = first.view(-1, 16, 4, 16).transpose(1, 2).reshape(-1, 256).double()
    correlations = torch.corrcoef(squares.T).fill_diagonal_(0)
    assert correlations.abs().max() < 0.1


def test_a_cuda_graph_replays_with_new_data_and_new_dropout(cuda):
    layout = opforge.Layout(torch.ones(4, 4).tril(), 64)
    inputs = tensors(cuda, torch.float16, 2, 40, 256, 256, 64)

    def step(dropout):
        return with_gradients(
            lambda *qkv: opforge.attention(*qkv, layout, dropout=dropout), inputs, inputs[0]
        )

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        plain, dropped = step(0), step(0.5)
    inputs[1].normal_()
    graph.replay()
    first = dropped[0].clone()
    graph.replay()
    assert all(map(torch.equal, plain, step(0)))
    assert not torch.equal(first, dropped[0])


def test_a_capture_survives_the_collector_and_its_graph_keeps_its_layout(cuda):
    inputs = tensors(cuda, torch.float16, 1, 2, 256, 256, 64)

    def attend_once(blocks):
        layout = opforge.Layout(blocks, 64)
        layout.cycle = layout
        return opforge.attention(*inputs, layout)

    # An equal layout would lend its schedule to the one that is made during the capture.
    attend_once(torch.ones(4, 4))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = attend_once(torch.eye(4))
        collector = threading.Thread(target=gc.collect)
        collector.start()
        collector.join()
    attend_once(torch.eye(4).flip(0))
    graph.replay()
    assert torch.equal(result, attend_once(torch.eye(4)))


def test_torch_compile_needs_no_graph_break(cuda):
    layout = opforge.Layout(torch.ones(3, 3).tril(), 32)
    inputs = [*tensors(cuda, torch.float32, 2, 2, 90, 90, 64), torch.randn(90, 90, device=cuda)]

    def model(q, k, v, bias):
        with torch.autocast("cuda", torch.bfloat16):
            return opforge.attention(q, k, v, layout, bias=bias, causal=True)

    eager = with_gradients(model, inputs, inputs[0])
    assert eager[0].dtype == torch.bfloat16
    compiled = with_gradients(torch.compile(model, fullgraph=True), inputs, inputs[0])
    # The compiler leaves out a rounding to bf16 that is followed by a cast back to fp32.
    for ours, theirs in zip(compiled, eager, strict=True):
        assert torch.equal(ours.bfloat16(), theirs.bfloat16())


def test_what_does_not_fit_is_refused_with_both_shapes(cuda):
    q, k, v = tensors(cuda, torch.float16, 2, 4, 100, 100, 64)
    wide = torch.zeros(1, 1, 4, 268, device=cuda)
    for arguments, keywords, error, message in [
        (
            (q, k, v, opforge.Layout(torch.ones(4, 8, 8), 16)),
            {},
            ValueError,
            r"\[4, 8, 8\] .* \[2, 4, 100, 64\] .* \[4, 7, 7\]",
        ),
        ((q, k, v, opforge.Layout(torch.ones(3, 7, 7), 16)), {}, ValueError, r"\[3, 7, 7\]"),
        ((q, k, v, torch.ones(7, 7)), {}, TypeError, "must be an opforge.Layout"),
        (
            (q[..., :20], k[..., :20], v[..., :20]),
            {},
            ValueError,
            r"\[2, 4, 100, 20\].* steps of 8",
        ),
        ((wide, wide, wide), {}, ValueError, "from 8 to 16384"),
        ((q, k, v[:, :, :99]), {}, ValueError, r"v is \[2, 4, 99, 64\].* k is \[2, 4, 100, 64\]"),
        ((q, k.float(), v), {}, TypeError, "k is torch.float32, and q is torch.float16"),
        ((q, k, v.cpu()), {}, ValueError, "v is on cpu"),
        ((q, k, v), {"bias": q}, ValueError, r"bias is \[2, 4, 100, 64\], and must broadcast"),
        ((q, k, v), {"dropout": 1}, ValueError, "dropout is 1"),
        ((q, k, v), {"scale": 0}, ValueError, "scale is 0"),
    ]:
        with pytest.raises(error, match=message):
            opforge.attention(*arguments, **keywords)


def test_a_layout_is_checked_and_can_be_copied_without_a_gpu():
    layout = copy.deepcopy(opforge.Layout([[1, 0], [1, 1]], 32))
    assert repr(layout) == "<opforge.Layout [1, 2, 2] of 32, 3 kept>"
    for blocks, size, message in [
        (torch.ones(2, 2), 8, "must be 16, 32, 64 or 128"),
        (torch.ones(4), 16, r"not \[4\]"),
        (torch.ones(1, 0, 2), 16, "None may be 0"),
        (torch.full((2, 2), 2), 16, "only 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            opforge.Layout(blocks, size)
    with pytest.raises(ValueError, match="must be on a CUDA device"):
        opforge.attention(*tensors("cpu", torch.float32, 1, 1, 4, 4, 8))
