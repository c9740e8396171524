"""The quantizer, element by element against float64."""

import os
import subprocess
import sys

import pytest
import torch
from numerics import DTYPES
from opforge.ops.quantizer import ds_quantizer
from opforge.ops.quantizer import quantizer_op as op

UNIT = 2.0**-24
KINDS = [op.Symmetric, op.Asymmetric]
DEQUANTIZE = {
    torch.float16: op.dequantize,
    torch.bfloat16: op.dequantize_bf16,
    torch.float32: op.dequantize_fp32,
}
# Groups and their size: every kind of team, the largest group of one, odd ones, and enough
# large ones that some are encoded while others are measured.
SHAPES = [
    (6, 1),
    (10, 3),
    (2, 7),
    (700, 8),
    (33, 24),
    (70, 40),
    (130, 136),
    (6, 1001),
    (5, 1024),
    (5, 2056),
    (3, 8000),
    (2, 16384),
    (2, 16392),
    (2, 40001),
    (400, 16393),
    (1, 100_000),
]


def sample(groups, size, dtype, device):
    """Each group has a scale and a middle of its own, so that no other's params can pass."""
    scales = torch.rand(groups, 1, device=device) * 4 + 0.1
    middles = torch.randn(groups, 1, device=device)
    return (torch.randn(groups, size, device=device) * scales + middles).to(dtype)


def levels_of(codes, bits, groups):
    flat = codes.flatten().view(torch.int8)
    if bits == 4:
        flat = torch.stack([flat >> 4, (flat << 4) >> 4], dim=1)
    return flat.double().view(groups, -1)


def numbers_of(codes, params, bits):
    origin = params[:, 1:].double() if params.shape[1] == 2 else 0
    return levels_of(codes, bits, len(params)) * params[:, :1].double() + origin


def assert_packs(values, codes, params, bits, kind, error=0.0):
    """``values`` are float64 groups, which the kernel knew to within ``error``."""
    reach = 2 ** (bits - 1)
    low, high = values.aminmax(dim=1, keepdim=True)
    largest = values.abs().amax(1, keepdim=True)
    radius, origin = ((high - low) / 2, (high + low) / 2) if kind else (largest, 0 * largest)
    step = torch.where(radius == 0, 1, radius / reach)
    error = error + 4 * UNIT * largest
    assert (codes.dtype, params.dtype) == (torch.int8, torch.float32)
    assert params.shape == (len(values), 1 + kind)
    assert ((params[:, :1] - step).abs() <= error / reach).all()
    assert kind == op.Symmetric or ((params[:, 1:] - origin).abs() <= error).all()
    # Within the error of a tie, either neighbour is right.
    lowest, highest = (
        ((values - origin + nudge) / step).round().clamp(-reach, reach - 1)
        for nudge in (-3 * error, 3 * error)
    )
    levels = levels_of(codes, bits, len(values))
    assert ((lowest <= levels) & (levels <= highest)).all()


def is_near(result, exact, error):
    """Whether it is a number within ``error`` of ``exact``, rounded to its dtype."""
    return ((exact - error).to(result.dtype) <= result) & (
        result <= (exact + error).to(result.dtype)
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_quantize_and_dequantize_follow_float64(cuda, dtype, bits, kind):
    for groups, size in SHAPES:
        values = sample(groups, size, dtype, cuda)
        codes, params = op.quantize(values.flatten(), groups, bits, kind)
        assert codes.shape == (groups * size * bits // 8,)
        assert_packs(values.double(), codes, params, bits, kind)
        result = DEQUANTIZE[dtype](codes, params, groups, bits, kind)
        assert (result.dtype, result.shape) == (dtype, (groups * size,))
        exact = numbers_of(codes, params, bits).flatten()
        assert is_near(result, exact, 2 * UNIT * exact.abs()).all()


def test_the_bytes_are_laid_out_as_deepspeeds(cuda):
    values = torch.tensor([[1, -2, 8, -8, 0.5, 1.5, 2.5, -3]], device=cuda).half()
    codes, params = op.quantize(values, 1, 4, op.Symmetric)
    assert codes.view(torch.uint8).tolist() == [[0x1E, 0x78, 0x02, 0x2D]]
    assert params.tolist() == [[1]]
    assert op.dequantize(codes, params, 1, 4, op.Symmetric).tolist() == [
        [1, -2, 7, -8, 0, 2, 2, -3]
    ]
    codes, params = op.quantize(values + 10, 1, 8, op.Asymmetric)
    assert codes.tolist() == [[16, -32, 127, -128, 8, 24, 40, -48]]
    assert params.tolist() == [[1 / 16, 10]]


@pytest.mark.parametrize("size", [64, 1001])
@pytest.mark.parametrize("kind", KINDS)
def test_extreme_groups_survive_and_overflow_shows_in_its_group_alone(cuda, size, kind):
    values = torch.rand(7, size, device=cuda) * 2 - 1
    values[0] = 0
    values[1] *= 3e38
    values[2] *= 1e-30
    values[3] *= 1e-42
    values[4, 5], values[5, -1] = float("nan"), float("inf")
    result = op.dequantize_fp32(*op.quantize(values, 7, 8, kind), 7, 8, kind)
    assert not result[4:6].isfinite().any()
    kept = [0, 1, 2, 3, 6]
    allowed = values[kept].abs().amax(1, keepdim=True) / 127 + 2.0**-127
    assert ((result[kept] - values[kept]).abs() <= allowed).all()
    faked = ds_quantizer(values.clone(), 7, asym=bool(kind))
    assert not faked[4:6].isfinite().any()
    assert faked[kept].isfinite().all()


def widest_groups(size, dtype, device):
    """Each reaches one end of the dtype. The other end is anywhere, from there to the far one."""
    limits = torch.finfo(dtype)
    near = 1 - torch.arange(16, device=device).double() * limits.eps / 2
    others = torch.cat([near, -near, torch.rand(224, device=device).double() * 2 - 1])[:, None]
    shares = torch.rand(256, size, device=device).double()
    shares[:, 0], shares[:, -1] = 0, 1
    values = (others + shares * (1 - others)) * limits.max
    return torch.cat([values, -values]).to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [64, 1001, 16392])
@pytest.mark.parametrize("kind", KINDS)
def test_groups_that_reach_the_ends_of_their_dtype_are_right(cuda, dtype, size, kind):
    values = widest_groups(size, dtype, cuda)
    for bits in (4, 8):
        codes, params = op.quantize(values.flatten(), len(values), bits, kind)
        assert_packs(values.double(), codes, params, bits, kind)
        result = DEQUANTIZE[dtype](codes, params, len(values), bits, kind)
        exact = numbers_of(codes, params, bits).flatten()
        assert result.isfinite().all()
        assert is_near(result, exact, 2 * UNIT * exact.abs()).all()
    for bits in (1, 2, 8, 24):
        for sr in (False, True):
            assert_fakes(values.clone(), bits, sr, bool(kind))


def fake_levels(values, bits, asym):
    """The level of each before rounding, and what turns levels back into numbers."""
    low, high = values.aminmax(dim=1, keepdim=True)
    width = high - low if asym else 2 * torch.maximum(high, -low)
    step, origin = (width + 1e-5) / 2**bits, low if asym else 0
    return (values - origin) / step, step, origin


def assert_fakes(values, bits, sr, asym):
    levels, step, origin = fake_levels(values.double(), bits, asym)
    error = 8 * UNIT * (values.double().abs().amax(1, keepdim=True) + step)
    assert ds_quantizer(values, len(values), bits, sr, asym) is values
    assert values.isfinite().all()
    bounds = (0, 2**bits - sr) if asym else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    doubt = 8 * UNIT * 2**bits
    if sr:
        choices = [(levels - doubt).floor(), levels.round(), (levels + doubt).ceil()]
    else:
        choices = [(levels - doubt).round(), levels.round(), (levels + doubt).round()]
    fits = [is_near(values, each.clamp(*bounds) * step + origin, error) for each in choices]
    assert torch.stack(fits).any(0).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("asym", [False, True])
@pytest.mark.parametrize("sr", [False, True])
def test_fake_quantization_follows_float64(cuda, dtype, asym, sr):
    for (groups, size), bits in zip([*SHAPES, (3, 7)], [8, 4, 2, 12, 1] * 3 + [3, 8], strict=True):
        assert_fakes(sample(groups, size, dtype, cuda), bits, sr, asym)


@pytest.mark.parametrize("asym", [False, True])
def test_stochastic_rounding_is_unbiased_and_follows_torchs_generator(cuda, asym):
    rows = 4096
    values = torch.linspace(-1, 1, 64, device=cuda).repeat(rows, 1)
    torch.manual_seed(1)
    first, second = (ds_quantizer(values.clone(), rows, 4, True, asym) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(ds_quantizer(values.clone(), rows, 4, True, asym), first)
    assert not torch.equal(first, second)
    # Above the top level nothing rises. One draw's deviation is at most half a step, of 1/8.
    errors = (first - values)[:, values[0] < 7 / 8]
    assert errors.mean(0).abs().max() < 5 / 16 / rows**0.5
    together = torch.corrcoef(errors[:, 1:].T).fill_diagonal_(0)
    assert together.abs().max() < 6 / rows**0.5


def test_fp32_is_not_rounded_to_integers(cuda):
    values = torch.linspace(-0.4, 0.4, 1024, device=cuda)
    assert (op.ds_quantize_fp32(values.clone(), 1, 8) - values).abs().max() < 0.4 / 127


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("size", [64, 1001])
def test_unsigned_codes_are_divided_by_their_scale(cuda, bits, size):
    levels = torch.randint(2**bits, (6, size), device=cuda, dtype=torch.uint8)
    flat = levels.flatten()
    codes = flat if bits == 8 else flat[0::2] << 4 | flat[1::2]
    scales, minimums = (torch.rand(6, 1, device=cuda).add(0.5).half() for _ in range(2))
    dequantize = getattr(op, f"dequantize_int{bits}_to_half_experimental")
    result = dequantize(codes, scales, minimums, 6, size)
    exact = levels / scales.double() + minimums
    assert (result.dtype, result.shape) == (torch.float16, (6, size))
    assert is_near(result, exact, 4 * UNIT * exact).all()


def swizzled(values, stages, nodes, devices):
    return values.view(nodes, devices, stages, -1).permute(2, 1, 0, 3).reshape(values.shape)


def assert_feeds_back(error, before, values, codes, params, bits):
    lost = values - numbers_of(codes, params, bits)
    exact = 0.75 * before.double() + 0.25 * lost
    assert is_near(error, exact, 16 * UNIT * values.abs().amax(1, keepdim=True)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("bits", "kind"), [(4, op.Symmetric), (8, op.Asymmetric)])
@pytest.mark.parametrize("size", [5, 12, 264, 16392, 16395])
def test_swizzling_reorders_the_groups(cuda, dtype, bits, kind, size):
    for groups, sizes in ((24, (2, 2, 3)), (6, (1, 3, 2)), (2, (1, 1, 1))):
        values = sample(groups, size, dtype, cuda)
        ordered = swizzled(values, *sizes).double()
        codes, params = op.swizzle_quant(values, groups, bits, kind, *sizes)
        assert codes.shape == (groups * size * bits // 8,)
        assert_packs(ordered, codes, params, bits, kind)

        before = sample(groups, size, torch.float16 if groups == 6 else dtype, cuda) / 16
        error = before.clone()
        codes, params = op.loco_swizzle_quant(values, error, 0.75, groups, bits, kind, *sizes)
        total = ordered + before
        assert_packs(total, codes, params, bits, kind, UNIT * total.abs().max())
        assert_feeds_back(error, before, total, codes, params, bits)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("parts", "in_groups", "out_groups", "count"),
    [
        (1, 2, 1, 64),
        (6, 12, 4, 208),
        (23, 23, 1, 16384),
        (2, 4, 2, 40_000),
        (8, 24, 3, 2400),
        (3, 6, 2, 2002),
        (5, 2, 6, 48),
        (2, 8, 1, 20_000),
    ],
)
def test_a_reduction_quantizes_the_sum(cuda, bits, kind, parts, in_groups, out_groups, count):
    values = sample(in_groups, parts * count // in_groups, torch.float16, cuda)
    packed = op.quantize(values.flatten(), in_groups, bits, kind)
    addends = numbers_of(*packed, bits).view(parts, out_groups, -1)
    total = addends.sum(0)
    rounding = (parts + 1) * UNIT * addends.abs().sum(0).max()
    codes, params = op.quantized_reduction(*packed, in_groups, out_groups, bits, kind, parts)
    assert codes.shape == (count * bits // 8,)
    assert_packs(total, codes, params, bits, kind, rounding)

    before = sample(*total.shape, torch.float16, cuda) / 16
    error = before.clone()
    codes, params = op.loco_quantized_reduction(
        *packed, error, 0.75, in_groups, out_groups, bits, kind, parts
    )
    assert_packs(total + before, codes, params, bits, kind, rounding)
    assert_feeds_back(error, before, total + before, codes, params, bits)


def test_zero_plus_plus_leaves_each_rank_the_sum_of_its_partition(cuda):
    nodes, devices, groups = 2, 3, 12
    gradients = torch.randn(nodes, devices, groups * 200, device=cuda).half()

    def all_to_all(sent):
        """Each rank receives its share of every rank's codes and params."""
        return [
            [torch.cat([pair[part].chunk(len(sent))[rank] for pair in sent]) for part in (0, 1)]
            for rank in range(len(sent))
        ]

    by_node = [
        [
            op.quantized_reduction(*received, groups, groups // devices, 8, op.Symmetric, devices)
            for received in all_to_all(
                [
                    op.swizzle_quant(each, groups, 8, op.Symmetric, 1, nodes, devices)
                    for each in node
                ]
            )
        ]
        for node in gradients
    ]
    exact = gradients.double().sum((0, 1)).view(nodes, devices, -1)
    # Each of two roundings loses a step at most.
    allowed = 2 * nodes * devices * gradients.abs().max() / 127
    for device in range(devices):
        for node, (codes, params) in enumerate(all_to_all([each[device] for each in by_node])):
            total = op.dequantize_fp32(codes, params, len(params), 8, op.Symmetric).view(nodes, -1)
            assert (total.sum(0) - exact[node, device]).abs().max() < allowed


def test_views_are_read_and_written_where_they_lie(cuda):
    whole = sample(9, 130, torch.float16, cuda)
    for cut in (lambda x: x.flatten()[1:129], lambda x: x[1:, 2:66], lambda x: x[:8, :128].T):
        changed, expected = whole.clone(), whole.clone()
        copy = cut(whole).clone(memory_format=torch.contiguous_format)
        pairs = zip(*(op.quantize(x, 2, 4, op.Symmetric) for x in (cut(whole), copy)), strict=True)
        assert all(torch.equal(*pair) for pair in pairs)
        ds_quantizer(cut(changed), 2, 3)
        cut(expected).copy_(ds_quantizer(copy, 2, 3))
        assert torch.equal(changed, expected)


def test_a_negated_view_is_read_as_its_values(cuda):
    pairs = torch.randn(65, dtype=torch.complex64, device=cuda)
    values = pairs.conj().imag.as_strided((128,), (1,), 0)
    assert values.is_neg()
    assert_packs(values.double().view(2, 64), *op.quantize(values, 2, 8, op.Symmetric), 8, 0)


@pytest.mark.parametrize("size", [2048, 1001, 40_001])
def test_each_call_sees_the_whole_result_of_the_one_before(cuda, size):
    """Kernels start early, and the blocks of large groups wait for each other."""
    values = sample(600, size, torch.float16, cuda)

    def chain(between):
        result = values
        for bits, kind in [(8, op.Asymmetric), (8, op.Symmetric), (4, op.Asymmetric)] * 2:
            packed = op.quantize(result.flatten(), 600, bits, kind)
            between()
            result = op.dequantize(*packed, 600, bits, kind)
            between()
        return ds_quantizer(result, 600, 3)

    expected = chain(torch.cuda.synchronize)
    results = []
    for stream in [torch.cuda.Stream() for _ in range(4)]:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            results.append(chain(lambda: None))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results.append(chain(lambda: None))
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    assert all(torch.equal(result, expected) for result in results)


def test_an_empty_tensor_gives_an_empty_one(cuda):
    empty = torch.empty(0, 8, device=cuda)
    codes, params = op.quantize(empty, 2, 4, op.Asymmetric)
    assert (codes.shape, params.tolist()) == ((0, 4), [[1, 0], [1, 0]])
    assert op.dequantize(codes, params, 2, 4, op.Asymmetric).shape == (0, 8)
    assert ds_quantizer(empty) is empty


@pytest.mark.parametrize("size", [2048, 2**31 + 4097])
def test_huge_tensors_are_indexed_past_32_bits(cuda, size):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("it needs 30 GiB of GPU memory")
    groups = 2**32 // size + 1
    values = torch.ones(groups * size, dtype=torch.float16, device=cuda)
    values[-4:] = torch.tensor([-128, 3, -5, 100])
    codes, params = op.quantize(values, groups, 8, op.Symmetric)
    assert codes[-5:].tolist() == [1, -128, 3, -5, 100]
    assert (params[:-1] == 1 / 128).all()
    result = op.dequantize(codes, params, groups, 8, op.Symmetric)
    assert torch.equal(result[-size:], values[-size:])
    assert (result[:size] == 127 / 128).all()


def test_a_graph_draws_new_numbers_at_each_replay(cuda):
    values = sample(3, 1001, torch.float32, cuda)
    ds_quantizer(values.clone(), 3, 4, sr=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ds_quantizer(values.clone(), 3, 4, sr=True)
    graph.replay()
    first = result.clone()
    graph.replay()
    assert not torch.equal(first, result)
    values /= 100
    graph.replay()
    assert (result - values).abs().max() <= values.abs().max() / 7


def test_wrong_arguments_are_named_and_change_nothing(cuda):
    values = sample(4, 6, torch.float16, cuda)
    before = values.clone()
    kind = op.Symmetric
    codes, params = op.quantize(values, 4, 8, kind)
    for call, arguments, message in [
        (op.quantize, (values.double(), 4, 8, kind), "input is torch.float64"),
        (op.quantize, (values, 5, 8, kind), "groups is 5, and must divide the 24 elements"),
        (op.quantize, (values, 0, 8, kind), "groups is 0"),
        (op.quantize, (values, 4.0, 8, kind), "groups must be an integer"),
        (op.quantize, (values, 2**70, 8, kind), "groups is 1180.* at most"),
        (op.quantize, (values, None, 8, kind), "groups must be an integer, not NoneType"),
        (op.quantize, (values, 4, 6, kind), "bits is 6, and must be 4 or 8"),
        (op.quantize, (values, 4, 8, "Symmetric"), "quant_type must be an integer, not str"),
        (op.quantize, (values, 4, 8, 2), "quant_type is 2, and must be Symmetric or Asymmetric"),
        (op.quantize, (values.view(8, 3), 4, 4, kind), r"input is \[8, 3\], and for 4 bits"),
        (op.dequantize, (values, params, 4, 8, kind), "input is torch.float16"),
        (op.dequantize, (codes, params.half(), 4, 8, kind), "params is torch.float16"),
        (op.dequantize, (codes, params.to("meta"), 4, 8, kind), "params is on meta"),
        (op.dequantize, (codes, params, 4, 8, op.Asymmetric), "params has 4 elements.* 8"),
        (ds_quantizer, (values, 4, 25), "bits is 25"),
        (ds_quantizer, (values[:1].expand(4, 6),), "input is expanded"),
        (op.swizzle_quant, (values, 4, 8, kind, 1, 3, 1), "groups is 4, and must be a multiple"),
        (op.swizzle_quant, (values, 4, 8, kind, 1, 0, 1), "nodes is 0"),
        (op.quantized_reduction, (codes, params, 4, 5, 8, kind, 2), "out_groups is 5"),
        (op.quantized_reduction, (codes, params, 4, 1, 8, kind, 4), "for devices_per_node"),
        (op.loco_swizzle_quant, (before, values[1:], 0.5, 4, 8, kind, 1, 1, 1), "error_feedback"),
        (op.loco_swizzle_quant, (before, values, 2, 4, 8, kind, 1, 1, 1), "err_beta is 2"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call(*arguments)
    assert torch.equal(values, before)


def test_the_adapter_for_older_pytorch_serves_too(cuda):
    chosen = "laid_out or views or empty or wrong_arguments"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen],
        env=os.environ | {"OPFORGE_TEST_OLD_TORCH": "1"},
        check=True,
    )


def test_a_tensor_on_the_cpu_is_refused():
    with pytest.raises(ValueError, match="input is on cpu, and must be on a CUDA device"):
        ds_quantizer(torch.ones(8))
    with pytest.raises(TypeError, match="input must be a tensor, not list"):
        op.quantize([1.0], 1, 8, op.Symmetric)
