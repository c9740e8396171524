"""Tunes the kernels of tests/data/tuning on a GPU."""

import ctypes
import json
import threading
from pathlib import Path

import numpy as np
import opforge
import pytest
import torch
from extensions import program

SOURCE = Path(__file__).parents[1] / "data/tuning/kernels.cu"
DELAYS = {"Delay": [60, 120, 20, 90]}
SMALL = {"grid": 2, "block": 128}


@pytest.fixture
def module(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("OPFORGE_CACHE_DIR", str(tmp_path))
    return opforge.load(SOURCE)


def tunings():
    return json.loads(program("tuned", "--json", check=True).stdout)["tunings"]


def reasons(axis):
    (tuning,) = tunings()
    return {each["choice"][axis]: each["reason"] for each in tuning["candidates"]}


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32]
)
def test_the_fastest_of_the_right_candidates_wins(module, dtype):
    tuned = opforge.autotune(module.twice, {"Delay": [60, 20], "Flaw": [0, 1, 2, 3]}, **SMALL)
    x = (torch.rand(5000, device="cuda") * 50 + 50).to(dtype)
    # It holds the right results already, which must not hide the element that is left out.
    y = 2 * x
    assert tuned.choose(y, x, len(x)) == {"Delay": 20, "Flaw": 0}
    tuned(y.zero_(), x, len(x))
    torch.testing.assert_close(y, (2 * x.float()).to(dtype), rtol=0, atol=0)
    found = reasons("Flaw")
    assert "1 elements of 'y' differ from the default's: element 4999 is" in found["1"]
    assert "unwritten" in found["2"]


def test_a_reference_rules_out_a_wrong_default(module):
    space = {"Delay": [20], "Flaw": [1, 0]}
    tuned = opforge.autotune(module.twice, space, **SMALL, reference=lambda x: 2 * x)
    x = torch.ones(100, device="cuda", requires_grad=True)
    assert tuned.choose(torch.empty_like(x), x, 100)["Flaw"] == 0
    assert "the reference's: element 99 is 2.5, and should be 2" in reasons("Flaw")["1"]


def test_if_no_candidate_is_right_nothing_runs_or_is_stored(module):
    space = {"Delay": [20, 30], "Flaw": [0]}
    x, y = torch.ones(2, 100, device="cuda")
    with pytest.raises(RuntimeError, match=r"none of the 2 candidates .* should be 3"):
        opforge.autotune(module.twice, space, **SMALL, reference=lambda x: {"y": 3 * x})(y, x, 100)
    with pytest.raises(ValueError, match=r"reference gave \[5\] for 'y', which is \[100\]"):
        opforge.autotune(module.twice, space, **SMALL, reference=lambda x: x[:5])(y, x, 100)
    with pytest.raises(RuntimeError, match="none of the 1 candidates"):
        opforge.autotune(module.twice[float, 1, 1], {}, **SMALL, reference=lambda x: 2 * x)(
            y, x, 100
        )
    assert torch.equal(y, x)
    assert tunings() == []


def test_a_tolerance_admits_a_rougher_candidate(module):
    space = {"Delay": [50], "Flaw": [0, 1, 3]}
    tuned = opforge.autotune(module.twice, space, **SMALL, tolerance=0.3)
    assert tuned.choose(*torch.ones(2, 100, device="cuda"), 100)["Flaw"] == 1


def test_trials_leave_no_trace_in_arrays_or_variables(module):
    tuned = opforge.autotune(module.accumulate, DELAYS | {"block": [32, 256]}, grid=1)
    x = torch.randint(-9, 9, (1000,), device="cuda").float()
    module.write("launches", 5)
    before, total = x.clone(), torch.full((1,), 7.0, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        tuned(total, x, 1000)
    stream.synchronize()
    assert torch.equal(x, before + 1)
    assert total == before.sum() + 7
    assert module.read("launches", np.zeros(1, np.uint32)) == 6
    assert tuned.choose(total, x, 1000)["Delay"] == 20


def test_an_output_that_is_also_the_input_is_restored(module):
    tuned = opforge.autotune(module.twice, DELAYS | {"Flaw": [0]}, **SMALL)
    x = torch.arange(1000.0, device="cuda")
    tuned(x, x, 1000)
    assert torch.equal(x, 2 * torch.arange(1000.0, device="cuda"))
    assert set(reasons("Delay").values()) == {""}


def test_a_strided_array_in_a_struct_is_restored_and_scratch_is_not_compared(module):
    matrix, notes = torch.zeros(32, 5, dtype=torch.int32).cuda(), torch.zeros(1).int().cuda()
    column = {"data": matrix[:, 2], "stride": 5}
    tuned = opforge.autotune(module.count_up, DELAYS, grid=1, block=32, scratch="notes")
    tuned(column, notes, strided=True)
    assert (matrix.sum(0).tolist(), notes.item()) == ([0, 0, 32, 0, 0], 20)
    strict = opforge.autotune(module.count_up, DELAYS, grid=1, block=32)
    assert strict.choose(column, notes, strided=True) == {"Delay": 60}


def test_interleaved_outputs_are_each_restored(module):
    matrix = torch.zeros(32, 2, dtype=torch.int32, device="cuda")
    tuned = opforge.autotune(module.count_both, DELAYS, grid=1, block=32)
    tuned(matrix[:, 0], matrix[:, 1], strided=True)
    assert matrix.unique().tolist() == [1]


def test_what_a_tensor_map_writes_to_must_be_an_argument(module):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("tensor maps need sm_90")
    total = torch.zeros(32, dtype=torch.int32, device="cuda")
    tensor_map = (ctypes.c_byte * 192)()
    start = -ctypes.addressof(tensor_map) % 64
    one, int32 = (ctypes.c_uint32 * 1), 3
    assert not ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
        ctypes.byref(tensor_map, start),
        int32,
        1,
        ctypes.c_void_p(total.data_ptr()),
        *((ctypes.c_uint64 * 1)(32), (ctypes.c_uint64 * 1)(), one(32), one(1), 0, 0, 0, 0),
    )
    described = bytes(tensor_map)[start : start + 128]
    with pytest.raises(ValueError, match="give it that array as a non-const pointer too"):
        opforge.autotune(module.add_by_map_alone, DELAYS, grid=1, block=32)(described)
    opforge.autotune(module.add_by_map, DELAYS, grid=1, block=32)(described, total)
    assert total.tolist() == [1] * 32


def test_an_empty_call_tunes_nothing(module):
    tuned = opforge.autotune(module.twice, DELAYS | {"Flaw": [0]}, **SMALL)
    y, x = torch.ones(2, 100, device="cuda")
    assert (tuned.choose(y[:0], x, 0)["Delay"], tunings()) == (60, [])
    assert tuned.choose(y, x, 100)["Delay"] == 20


def test_a_table_of_outputs_is_refused(module):
    table = torch.zeros(2, dtype=torch.int64, device="cuda")
    with pytest.raises(ValueError, match="'table' is a table of pointers"):
        opforge.autotune(module.clear_all, {"block": [1, 2]}, grid=1)(table)


def test_a_block_that_the_gpu_cannot_take_is_skipped(module):
    tuned = opforge.autotune(
        module.twice.specialize(Delay=1, Flaw=0), {"block": [2048, 64]}, grid=1
    )
    assert tuned.choose(*torch.ones(2, 64, device="cuda"), 64) == {"block": 64}
    assert "takes blocks of up to 1024 threads" in reasons("block")["2048"]


def test_a_capture_takes_the_default_until_there_is_a_choice(module):
    notes, data = torch.zeros(2, 1, dtype=torch.int32, device="cuda")

    def replayed():
        tuned = opforge.autotune(module.count_up, DELAYS, grid=1, block=1, scratch="notes")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            tuned((data, 1), notes)
        graph.replay()
        return tuned, notes.item()

    tuned, delay = replayed()
    assert (delay, tunings()) == (60, [])
    tuned((data, 1), notes)
    assert (notes.item(), replayed()[1], data.item()) == (20, 20, 3)


def test_threads_tune_a_key_once(module):
    tuned = opforge.autotune(module.twice, DELAYS | {"Flaw": [0]}, **SMALL, key="x")
    arrays = torch.ones(4, 2, 100, device="cuda")
    threads = [threading.Thread(target=tuned, args=(*each, 100)) for each in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert arrays.sum((0, 2)).tolist() == [800, 400]
    assert [each["key"] for each in tunings()] == [{"x": 100}]


def test_cupys_arrays_and_reference_work(module):
    cupy = pytest.importorskip("cupy")
    space = {"Delay": [20], "Flaw": [1, 0]}
    tuned = opforge.autotune(module.twice, space, **SMALL, reference=lambda x: 2 * x)
    x, y = cupy.ones((2, 100), cupy.float32)
    with cupy.cuda.Stream():
        tuned(y, x, 100)
        assert y.tolist() == [2] * 100


def test_cupys_strided_arrays_are_restored(module):
    cupy = pytest.importorskip("cupy")
    matrix = cupy.zeros((32, 2), cupy.int32)
    tuned = opforge.autotune(module.count_up, DELAYS, grid=1, block=32)
    tuned({"data": matrix[::-1, 1], "stride": -2}, None, strided=True)
    assert matrix.tolist() == [[0, 1]] * 32


def test_a_full_gpu_runs_the_default(module, capfd):
    tuned = opforge.autotune(module.twice, DELAYS | {"Flaw": [0]}, **SMALL)
    y = torch.empty(torch.cuda.mem_get_info()[0] // 6, device="cuda")
    try:
        assert tuned.choose(y, y, 100)["Delay"] == 60
    finally:
        del y
        torch.cuda.empty_cache()
    assert "tuning needs more memory" in capfd.readouterr().err
    assert tunings() == []
