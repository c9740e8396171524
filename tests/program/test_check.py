"""`opforge check`: a source's kernels, and why it does not build for a target."""

import pytest
from sandbox import KERNEL, SOURCES, USE_OP


def targets_of(box, *arguments, status):
    """Also holds `check` to what `build` does from an empty cache."""
    targets = box.json("check", *arguments, status=status)["targets"]
    built = box.json("build", *arguments, status=status, OPFORGE_CACHE_DIR="other")
    assert {each["name"] for each in targets if each["ok"]} <= set(built["targets"])
    return {target["name"]: target for target in targets}


def test_kernels_are_listed_with_their_parameters_as_written(box):
    kernel = box.json(
        "check", SOURCES / "extension.cu", "--kernel", "leaky<float>", "--arch", "8.0"
    )["kernels"][0]
    assert (kernel["name"], kernel["line"]) == ("rms_norm", 49)
    assert [f"{each['type']} {each['name']}" for each in kernel["params"]] == [
        "T* out",
        "const T* x",
        "const T* weight",
        "int64_t width",
        "float eps",
    ]


def emulated_lines(target):
    assert target["ok"]
    return {note["line"]: note["message"] for note in target["notes"]}


def test_half2_arithmetic_is_emulated_for_sm_52_and_its_lines_are_noted(box, nvrtc12):
    box.env["OPFORGE_NVRTC"] = nvrtc12
    arguments = ("--kernel", "normalize<half2>", "--arch", "5.2 5.3")
    targets = targets_of(box, SOURCES / "halves.cu", *arguments, status=0)
    assert emulated_lines(targets["sm_52"]) == {
        8: "emulated through fp32: operator*, operator+",
        9: "emulated through fp32: h2rsqrt, operator*",
    }
    assert emulated_lines(targets["sm_53"]) == {}


def test_operators_that_a_define_removes_are_emulated_on_any_target(box):
    arguments = ("-D__CUDA_NO_HALF2_OPERATORS__", "--arch", "9.0")
    notes = emulated_lines(targets_of(box, SOURCES / "halves.cu", *arguments, status=0)["sm_90"])
    assert notes == {
        8: "emulated through fp32: operator*, operator+",
        9: "emulated through fp32: operator*",
    }


@pytest.mark.parametrize("head", ["using T = half2;", "template <class T>"])
def test_a_sources_own_operators_are_left_alone(box, head):
    source = f"""#define __CUDA_NO_HALF2_OPERATORS__\n#include <cuda_fp16.h>
        {head} __device__ T operator*(const T& a, const T& b) {{ return __hmul2(a, b); }}
        __global__ void k(half2* x) {{ x[0] = x[1] * x[2]; }}"""
    assert (
        emulated_lines(targets_of(box, box.file(source), "--arch", "9.0", status=0)["sm_90"]) == {}
    )


NEEDS = """#include <cuda_fp16.h>
template <class T> __device__ void add(T* x) { atomicAdd(x, x[1]); }
__global__ void halves(__half* x) { add(x); }
__global__ void sums(int* x) {
  x[0] = __reduce_add_sync(~0u, x[1]);
  x[2] = __reduce_add_sync(~0u, x[3]);
}
__global__ void more_sums(int* x) { x[0] = __reduce_add_sync(~0u, x[1]); }
__global__ void copies() {
  // cp.async.commit_group closes a batch.
  asm volatile("cp.async.commit_group;");
}
"""


def test_each_cause_shows_once_with_its_feature_and_first_target(box, nvrtc12):
    box.env["OPFORGE_NVRTC"] = nvrtc12
    path = box.file(NEEDS)
    targets = targets_of(box, path, "--arch", "6.1 7.5+PTX 8.0", status=1)
    found = {
        name: [(each["feature"], each["first_target"]) for each in target["problems"]]
        for name, target in targets.items()
    }
    from_ampere = [("__reduce_add_sync", "sm_80"), ("cp_async", "sm_80")]
    assert found == {
        "sm_61": [("atomicAdd on this type", "sm_70"), *from_ampere],
        "sm_75": from_ampere,
        "compute_75": from_ampere,
        "sm_80": [],
    }
    atomic, sums, copies = targets["sm_61"]["problems"]
    assert (atomic["file"], atomic["line"], copies["line"]) == (str(path), 2, 11)
    assert [sums["line"], *(each["line"] for each in sums["also_at"])] == [5, 8]
    assert "needs cp_async, which sm_80 is the first to have" in copies["message"]


def test_hopper_instructions_choose_sm_90a(box):
    path = box.file('__global__ void k() {\n  asm volatile("wgmma.fence.sync.aligned;");\n}\n')
    targets = targets_of(box, path, "--arch", "8.0 9.0 12.0", status=1)
    assert [target["ok"] for target in targets.values()] == [False, True, False]
    for name in ("sm_80", "sm_120a"):
        (problem,) = targets[name]["problems"]
        assert (problem["line"], problem["feature"], problem["first_target"]) == (
            2,
            "wgmma",
            "sm_90a",
        )


def test_each_missing_instruction_is_blamed_on_its_own_line(box):
    source = """#include <cuda_fp16.h>
        __device__ __forceinline__ void commit() { asm volatile("cp.async.commit_group;"); }
        __global__ void k(float* x) {
          asm("max.f32 %0, %0, %0;" : "+f"(*x));
          asm("max.NaN.f32 %0, %0, %0;" : "+f"(*x));
          commit();
        }"""
    problems = targets_of(box, box.file(source), "--arch", "7.5", status=1)["sm_75"]["problems"]
    assert [(each["line"], each["feature"]) for each in problems] == [(2, "cp_async"), (5, ".NaN")]


def test_a_plain_mistake_is_blamed_on_no_target(box):
    path = box.file("__device__ int f() { return oops; }\n" + KERNEL.replace("*b;", "f();"))
    (problem,) = targets_of(box, path, "--arch", "8.0", status=1)["sm_80"]["problems"]
    assert (problem["line"], problem["first_target"]) == (1, None)
    text = box.run("check", path, "--arch", "8.0", status=1).stdout
    assert f'sm_80: does not build\n  {path}:1: identifier "oops" is undefined' in text


def test_a_target_that_no_nvrtc_here_builds_says_so(box):
    target = targets_of(box, box.file(), "--arch", "5.2", status=1)["sm_52"]
    assert "NVRTC 13.0 starts at sm_75" in target["problems"][0]["message"]


def test_a_file_that_cannot_be_read_has_that_problem_on_every_target(box):
    targets = box.json("check", box.file("\n}\n" + KERNEL), status=1)["targets"]
    assert {target["name"]: target["problems"][0]["line"] for target in targets} == dict.fromkeys(
        ("sm_75", "sm_80", "sm_90"), 2
    )


@pytest.mark.parametrize("kind", ["file", "op"])
def test_a_run_finds_what_check_compiled(box, kind):
    path = getattr(box, kind)()
    box.fake_gpus("86")
    assert box.json("check", path)["kernels"][0]["params"][1] == {"name": "b", "type": "float*"}
    box.execute(USE_OP, "pair", path, "0", "0", OPFORGE_JIT=0)
