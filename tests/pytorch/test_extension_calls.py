"""What a built extension's calls do. Where there is no GPU, the same modules are only built."""

import ctypes

import pytest
import torch
from extensions import build, built_by_clang, call, instances

INVALID_VALUE = 1
INVALID_CONFIGURATION = 9


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFORGE_EXTENSIONS", "strict")
        return build(
            tmp_path_factory.mktemp("calls"),
            *("launches.cu", "variables.cu", "lambdas.cu", "sort.cu", "threads.cc"),
            extra_cflags=["-O2", "-fopenmp"],
            extra_cuda_cflags=["--extended-lambda", "-U__CUDA_NO_HALF_CONVERSIONS__"],
        )


def apply(module, values):
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    return call(module, "apply", values, len(values), values.dtype == torch.float16, stream)


def test_it_lists_the_instances_that_its_host_code_uses(module):
    own = [name for name in instances(module) if not name.startswith(("cub::", "for_each"))]
    assert own == [
        "advance<10>",
        "count_blocks",
        "fill",
        "fill",
        "negate",
        "reverse",
        "shapes::apply<__half, 1, (shapes::Mode)0>",
        "shapes::apply<float, 2, (shapes::Mode)1>",
        "weigh",
    ]
    assert any("DeviceRadixSortOnesweepKernel" in name for name in instances(module))


def test_only_what_nvrtc_cannot_name_is_clangs(module):
    assert [name for name in built_by_clang(module) if "cub::" not in name] == ["for_each"]


def test_host_code_has_nvccs_macros(module):
    assert call(module, "built_as_by_nvcc") == 1


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 4, 1001])
def test_openmp_shares_out_every_iteration_once(module, count, threads):
    seen = ctypes.c_int()
    total = call(module, "sum_in_every_way", count, threads, ctypes.byref(seen))
    assert (total, seen.value) == (3 * sum(range(count)), threads)


def test_a_struct_arrives_whole(module, cuda):
    values = torch.arange(300, device=cuda, dtype=torch.float32)
    assert apply(module, values) == 0
    assert values.tolist() == [x if x % 2 else 2 * x + 4 for x in range(300)]


def test_a_first_launch_may_be_captured(module, cuda):
    values = torch.zeros(8, device=cuda, dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert apply(module, values) == 0
    graph.replay()
    graph.replay()
    assert values.tolist() == [12] * 8


def test_overloads_are_told_apart(module, cuda):
    whole, half = torch.zeros(4, device=cuda, dtype=torch.int32), torch.zeros(4, device=cuda)
    assert call(module, "fill_both", whole, half, 4) == 0
    assert (whole.tolist(), half.tolist()) == ([7] * 4, [0.5] * 4)


def test_a_bad_launch_is_the_last_error_once(module, cuda):
    whole, half = torch.zeros(4, device=cuda, dtype=torch.int32), torch.zeros(4, device=cuda)
    assert call(module, "fill_both", whole, half, 2048) in (INVALID_VALUE, INVALID_CONFIGURATION)
    assert call(module, "fill_both", whole, half, 4) == 0


def test_an_attribute_allows_more_shared_memory(module, cuda):
    values = torch.arange(15_000, device=cuda, dtype=torch.float32)
    assert call(module, "reverse", values, len(values), 0) == INVALID_VALUE
    assert call(module, "reverse", values, len(values), 1) == 0
    assert values.tolist() == list(reversed(range(15_000)))


def test_occupancy_and_attributes_are_the_kernels(module, cuda):
    blocks, registers = ctypes.c_int(), ctypes.c_int()
    assert call(module, "describe", ctypes.byref(blocks), ctypes.byref(registers)) == 0
    most = torch.cuda.get_device_properties(cuda).max_threads_per_multi_processor
    assert blocks.value == most // 1024
    assert 4 <= registers.value <= 32


def test_a_cooperative_launch_joins_its_blocks(module, cuda):
    counts = torch.zeros(9, device=cuda, dtype=torch.int32)
    assert call(module, "cooperate", counts, 8) == 0
    assert counts.tolist() == [8] * 9


def test_the_host_and_the_kernels_share_variables(module, cuda):
    values, count = torch.ones(4, device=cuda), ctypes.c_int()
    for wanted in (111, 122):
        assert call(module, "weigh_and_count", values, ctypes.byref(count)) == 0
        assert count.value == wanted
    assert values.tolist() == [1, 4, 9, 16]
    assert call(module, "write_past_the_end") == INVALID_VALUE


def test_a_lambda_runs(module, cuda):
    values = torch.randn(64, device=cuda)
    wanted = -3 * values.exp()
    assert call(module, "exponentiate", values, 64, ctypes.c_float(3)) == 0
    torch.testing.assert_close(values, wanted)


@pytest.mark.parametrize("count", [100, 1_000_000])
def test_cub_sorts(module, cuda, count):
    keys = torch.randint(-(10**9), 10**9, (count,), device=cuda, dtype=torch.int32)
    result = torch.empty_like(keys)
    assert call(module, "sort_keys", keys, result, count) == 0
    assert torch.equal(result, keys.sort().values)
