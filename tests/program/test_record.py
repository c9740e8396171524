"""OPFORGE_RECORD, and the bundles that are built from it."""

import shutil

import pytest
from sandbox import BUILD, KERNEL, ROOT, USE_OP, Sandbox, contents_of, warnings_in

FILE = """#include <cassert>
#include <cuda_fp16.h>
#include "factor.h"
namespace {
__device__ float table[2] = {1, 2};
}
__global__ void pair(float* a, float* b) {
  assert(a != b);
  *a = __half2float(__float2half(*b)) * factor + table[*b > 0];
}
__global__ void never_launched() {}
"""


def runs_of(box):
    """A built-in op, a file, a string and a folder."""
    box.file("constexpr float factor = 2;\n", "factor.h")
    sources = (("pair", box.file(FILE, "kernels.cu")), ("text", KERNEL), ("pair", box.op()))
    return [("adam",), *((*source, "0", "0") for source in sources)]


def record(box, gpu_sm, ranks=1):
    box.fake_gpus(gpu_sm)
    processes = [box.start(USE_OP, *run, OPFORGE_RECORD="record") for run in runs_of(box) * ranks]
    assert {box.finish(process).stderr for process in processes} == {""}
    return box.folder / "record"


def machine_in(folder, nvrtc):
    folder.mkdir()
    return Sandbox(folder, nvrtc)


def replay(box, bundle, runs):
    """With no NVRTC, no cache and no inspector."""
    (box.folder / "image/lib").mkdir(parents=True)
    (box.folder / "image/tests").mkdir()
    shutil.copy(BUILD / "lib/libopforge.so.0.1", box.folder / "image/lib")
    program = shutil.copy(USE_OP, box.folder / "image/tests")
    env = {"OPFORGE_PREBUILT": bundle, "OPFORGE_JIT": 0, "OPFORGE_NVRTC": "none"}
    for run in runs:
        result = box.execute(program, *run, OPFORGE_CACHE_DIR="empty", **env)
        assert (result.stdout, result.stderr) == ("compiled 0\n", "")


def test_many_ranks_record_for_a_bundle_that_serves_another_gpu(box, nvrtc13):
    recorded = record(box, "80", ranks=4)
    builder = machine_in(box.folder / "builder", nvrtc13)
    result = builder.json("build", "--from", recorded, "--arch", "9.0", "--output", "bundle")
    assert (result["compiled"], result["targets"]) == (4, ["sm_90"])
    box.fake_gpus("90")
    replay(box, builder.folder / "bundle", runs_of(box))
    assert box.driver_log("launch")[-4:] == ["sm_90 on 0"] * 4


def test_equal_runs_give_equal_records_and_bundles_anywhere(box, nvrtc13):
    machines = [machine_in(box.folder / name, nvrtc13) for name in ("one", "quite another")]
    for machine, gpu_sm in zip(machines, ("80", "90"), strict=True):
        record(machine, gpu_sm)
        machine.run("build", "--from", "record", "--arch", "8.6+PTX", "--output", "bundle")
    for name in ("record", "bundle"):
        first, second = (contents_of(machine.folder / name) for machine in machines)
        assert first == second
        assert not any(str(box.folder).encode() in data for data in first.values())


@pytest.mark.parametrize("nvrtc", ["nvrtc12", "nvrtc13"])
def test_internal_names_are_the_same_in_every_compile(box, request, nvrtc):
    box.env["OPFORGE_NVRTC"] = request.getfixturevalue(nvrtc)
    file = box.file("""
static __device__ __noinline__ float twice(float x) { return 2 * x; }
namespace { __global__ void hidden(float* a) { *a = twice(*a); } }
static __global__ void own(float* a) { *a = twice(*a); }
template <int N> __global__ void many(float* a) { *a = N; }
void run() { many<3><<<1, 1>>>(0); }
""")
    for name in ("one", "two"):
        command = ("build", file, "fused_lamb", "--arch", "8.0+PTX", "--output", name)
        box.run(*command, OPFORGE_CACHE_DIR=f"{name}-cache")
    assert contents_of(box.folder / "one") == contents_of(box.folder / "two")


def test_ptx_does_not_depend_on_what_its_helper_compiled_before(box, nvrtc12):
    box.env["OPFORGE_NVRTC"] = nvrtc12
    file = box.file("""
__device__ __noinline__ float twice(float x) { return 2 * x; }
__global__ void first(float* a) { *a = twice(*a); }
__global__ void second(float* a) { *a = twice(a[1]); }
""")
    for name, other in (("first", "second"), ("second", "first")):
        command = ("build", file, "--kernel", name, "--kernel", other, "--arch", "compute_80")
        box.run(*command, "-j1", "--output", name, OPFORGE_CACHE_DIR=f"{name}-cache")
    assert contents_of(box.folder / "first") == contents_of(box.folder / "second")


def test_a_miss_is_recorded_and_a_compile_error_is_not(box):
    box.fake_gpus("80")
    box.execute(USE_OP, "adam", OPFORGE_RECORD="record", OPFORGE_JIT=0, status=1)
    box.execute(USE_OP, "text", KERNEL + "oops", "0", "0", OPFORGE_RECORD="record", status=1)
    assert box.json("build", "--from", "record", "--arch", "8.0")["compiled"] == 1


def test_an_image_with_no_inspector_says_that_a_file_has_changed(box):
    box.run("build", "--from", record(box, "80"), "--arch", "8.0", "--output", "bundle")
    header = box.file("constexpr float factor = 3;\n", "factor.h")
    with pytest.raises(AssertionError, match="from other sources or options"):
        replay(box, "bundle", [("pair", "kernels.cu", "0", "0")])
    why = box.json(
        "cache", "why", "kernels.cu", OPFORGE_PREBUILT="bundle", OPFORGE_CACHE_DIR="empty"
    )
    assert [each["name"] for each in why["differences"]] == [str(header)]


def test_what_the_record_lacks_is_an_error_and_the_report_says_how_much_there_is(box):
    box.run("build", "--from", record(box, "80"), "--arch", "8.0", "--output", "bundle")
    env = {"OPFORGE_PREBUILT": "bundle", "OPFORGE_JIT": 0, "OPFORGE_CACHE_DIR": "empty"}
    error = box.execute(USE_OP, "text", KERNEL + "\n", "0", "0", status=1, **env).stderr
    assert "pair is not prebuilt" in error
    row = box.adam_row(**env)
    assert not row["installed"]
    assert "has 1 of the 10 variants" in row["notes"][0]


def test_records_add_up_with_each_other_and_with_named_ops(box):
    box.fake_gpus("80")
    box.execute(USE_OP, "adam", OPFORGE_RECORD="first")
    box.execute(USE_OP, "text", KERNEL, "0", "0", OPFORGE_RECORD="second")
    result = box.json("build", box.op(), "--from", "first", "--from", "second", "--arch", "8.6")
    assert result["compiled"] == 3


@pytest.mark.parametrize("place", ["op", "op/pair.cu", "/proc/none"])
def test_a_place_that_cannot_be_a_record_costs_one_warning(box, place):
    box.fake_gpus("80")
    before = contents_of(box.op())
    (warning,) = warnings_in(box.execute(USE_OP, "adam", OPFORGE_RECORD=place))
    assert "OPFORGE_RECORD will be incomplete" in warning
    assert contents_of(box.folder / "op") == before


def test_what_is_not_a_whole_record_is_refused(box):
    def refusal(place):
        command = ("build", "--from", place, "--arch", "8.0", "--output", "bundle")
        return box.run(*command, status=1).stderr

    recorded = record(box, "80")
    assert "there is no folder" in refusal("nowhere")
    assert "is not a record" in refusal("op")
    blob = next(recorded.glob("blobs/*/*"))
    blob.write_bytes(blob.read_bytes()[:40])
    assert "is damaged" in refusal(recorded)
    (recorded / "opforge-record").write_text("format 2\n")
    assert "has format 2" in refusal(recorded)
    assert not (box.folder / "bundle").exists()


def test_a_record_of_format_1_still_serves_its_run(box):
    recorded = ROOT / "tests/data/format-1/record"
    box.run("build", "--from", recorded, "--arch", "8.0", "--output", "bundle")
    box.fake_gpus("80")
    replay(box, "bundle", runs_of(box))
