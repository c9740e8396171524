"""What `opforge check` says that a kernel uses, and OPFORGE_LINE_INFO."""

import os
import shutil
import subprocess
import sys

import pytest
from sandbox import BUILD, ROOT, USE_OP, warnings_in

KERNELS = """
template <int Floats>
__global__ void __launch_bounds__(128) shares(float* x) {
  __shared__ float tile[Floats];
  tile[threadIdx.x] = *x;
  __syncthreads();
  *x = tile[int(x[1])];
}
template __global__ void shares<8192>(float*);

template <int Count>
__device__ void mix(float* x) {
  float all[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) all[i] = ((volatile float*)x)[i];
#pragma unroll
  for (int i = 0; i < Count; ++i) ((volatile float*)x)[i] = all[Count - 1 - i];
}
__global__ void hungry(float* x) { mix<90>(x); }
__global__ void __launch_bounds__(1024) spills(float* x) { mix<90>(x); }
"""
FAULTY = """#include "far.cuh"
int main() {}
__global__ void pair(float* a, float* b) {
  *b = 1;
  store_far(a);
}
"""
FAR = "\ufeff// It misses.\r\n__device__ void store_far(float* a) {\r\n  a[1 << 20] = 2;\r\n}\r\n"


def usage_in(box, *arguments, **env):
    targets = box.json("check", *arguments, **env)["targets"]
    return {each["name"]: {one["name"]: one for one in each["usage"]} for each in targets}


def test_each_target_has_its_own_figures(box):
    usage = usage_in(box, box.file(KERNELS), "--arch", "7.5 9.0+PTX")
    assert [usage[name]["shares<8192>"]["occupancy"] for name in ("sm_75", "sm_90")] == [
        {"block": 128, "blocks": 2, "share": 0.25, "limit": "shared memory"},
        {"block": 128, "blocks": 6, "share": 0.375, "limit": "shared memory"},
    ]
    shares, hungry, spills = (usage["sm_90"][name] for name in ("shares<8192>", "hungry", "spills"))
    assert (shares["shared_bytes"], hungry["shared_bytes"]) == (32768, 0)
    assert (hungry["registers"] > 90, hungry["spill_bytes"]) == (True, 0)
    assert hungry["occupancy"] == {"block": 256, "blocks": 2, "share": 0.25, "limit": "registers"}
    assert spills["registers"] <= 64 < spills["spill_bytes"]
    assert usage["compute_90"]["hungry"]["registers"] is None
    printed = box.run("check", "pair.cu", "--arch", "7.5").stdout
    assert "25%: 2 x 128 threads, limited by shared memory" in printed


def test_occupancy_follows_the_launch_that_is_named(box):
    arguments = (box.file(KERNELS), "--arch", "9.0", "--block", "1024", "--shared-bytes", "120000")
    usage = usage_in(box, *arguments)["sm_90"]
    assert {
        name: (each["occupancy"]["blocks"], each["occupancy"]["limit"])
        for name, each in usage.items()
    } == {
        "hungry": (0, "registers"),
        "shares<8192>": (0, "threads"),
        "spills": (1, "registers"),
    }


def test_the_ptx_is_printed_on_request(box):
    assert usage_in(box, box.file(), "--arch", "8.0")["sm_80"]["pair"]["ptx"] is None
    assert (
        ".target sm_80"
        in usage_in(box, "pair.cu", "--arch", "8.0", "--ptx")["sm_80"]["pair"]["ptx"]
    )
    assert ".entry _Z4pairPfS_(" in box.run("check", "pair.cu", "--arch", "8.0", "--ptx").stdout


def test_a_kernel_from_an_earlier_releases_bundle_has_figures_too(box):
    data = ROOT / "tests/data/format-1"
    shutil.copytree(data / "file-bundle", box.folder / "stored")
    usage = usage_in(box, data / "pair.cu", "--arch", "8.0", OPFORGE_PREBUILT="stored")
    assert usage["sm_80"]["pair"]["registers"] > 0
    assert box.json("cache", "stats")["compiles"] == 0


def test_a_built_extension_has_figures_for_its_kernels(box):
    usage = usage_in(box, ROOT / "tests/data/format-1/extension.so", "--arch", "8.0")["sm_80"]
    assert usage
    assert all(each["registers"] > 0 and each["occupancy"]["share"] == 1 for each in usage.values())


def test_occupancy_is_what_the_driver_works_out(gpu, machine):
    script = """if True:
        import ctypes, sys, opforge, torch
        torch.zeros(1, device="cuda")
        module, cuda, blocks = opforge.load("pair.cu"), ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        for name, block, shared in eval(sys.argv[1]):
            handle = ctypes.c_void_p(module[name].handle())
            assert not cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                ctypes.byref(blocks), handle, block, ctypes.c_size_t(shared))
            print(blocks.value)"""
    gpu.file(KERNELS)
    cases, ours = [], []
    for block, shared in ((32, 0), (33, 100), (96, 6300), (128, 12_000), (224, 0), (640, 0)):
        flags = ("--block", str(block), "--shared-bytes", str(shared))
        arch = machine["devices"][0]["compute_capability"]
        (usage,) = usage_in(gpu, "pair.cu", "--arch", arch, *flags).values()
        for name, each in usage.items():
            if block <= 128 or name != "shares<8192>":
                cases.append((name, block, shared))
                ours.append(str(each["occupancy"]["blocks"]))
    path = os.pathsep.join(sys.path)
    assert (
        gpu.execute(sys.executable, "-c", script, str(cases), PYTHONPATH=path).stdout.split()
        == ours
    )


@pytest.fixture
def faulty(box):
    box.file(FAR, "my códe/far.cuh")
    return box.file(FAULTY, "my códe/pair.cu")


def test_line_info_puts_the_real_paths_into_the_code(box, faulty):
    box.fake_gpus("80")
    for setting, compiled in ((0, 1), (1, 1), (1, 0), (0, 0)):
        result = box.execute(USE_OP, "pair", faulty, "0", "0", OPFORGE_LINE_INFO=setting)
        assert (result.stdout, result.stderr) == (f"compiled {compiled}\n", "")
    with_path = [blob for blob in box.kernel_blobs() if bytes(box.folder) in blob.read_bytes()]
    assert len(with_path) == 1


def test_with_line_info_and_no_compiler_the_ordinary_code_runs(box, faulty):
    box.fake_gpus("80")
    box.run("build", faulty, "--arch", "8.0", OPFORGE_LINE_INFO=1)
    result = box.execute(USE_OP, "pair", faulty, "0", "0", OPFORGE_LINE_INFO=1, OPFORGE_JIT=0)
    assert "OPFORGE_LINE_INFO needs a compile" in warnings_in(result)[0]
    assert box.driver_log("launch") == ["sm_80 on 0"]


def sanitized(gpu, *command, **env):
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not on PATH")
    process = gpu.start(sanitizer, *command, stderr=subprocess.STDOUT, OPFORGE_LINE_INFO=1, **env)
    return process.communicate()[0]


@pytest.mark.parametrize("target", [None, "compute_80"])
def test_compute_sanitizer_names_the_users_files_and_lines(gpu, faulty, target):
    report = sanitized(gpu, USE_OP, "pair", faulty, "0", "0", OPFORGE_TEST_TARGET=target)
    assert "far.cuh:3" in report
    assert "pair.cu:5" in report


def test_nothing_is_tuned_under_compute_sanitizer(gpu):
    report = sanitized(gpu, BUILD / "tests/gpu_tests", "--gtest_filter=Tuning.AReference*")
    assert "nothing is tuned under NVIDIA's tools" in report
    assert gpu.json("tuned")["tunings"] == []


def test_the_trials_pass_compute_sanitizer(gpu):
    command = (BUILD / "tests/gpu_tests", "--gtest_filter=Tuning.AReference*")
    report = sanitized(
        gpu, "--target-processes", "application-only", *command, OPFORGE_TEST_TUNE_ANYWAY=1
    )
    assert "PASSED  ] 1 test" in report
    assert "ERROR SUMMARY: 0 errors" in report


@pytest.mark.parametrize(("function", "line"), [("by_nvrtc", 2), ("by_clang", 9)])
def test_compute_sanitizer_names_an_extensions_lines(gpu, function, line):
    source = """__global__ void plain(float* a) {
      a[1 << 20] = 1;
    }
    template <typename F> __global__ void call(F f) { f(); }
    static float* memory() { float* a; cudaMalloc(&a, 4); return a; }
    extern "C" int by_nvrtc() { plain<<<1, 1>>>(memory()); return cudaDeviceSynchronize(); }
    extern "C" int by_clang() {
      call<<<1, 1>>>([a = memory()] __device__() {
        a[1 << 20] = 1;
      });
      return cudaDeviceSynchronize();
    }"""
    script = """if True:
        from opforge import cpp_extension
        cpp_extension.load("faulty", ["faulty.cu"], build_directory=".", is_python_module=False)"""
    gpu.file(source, "faulty.cu")
    gpu.env |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPFORGE_EXTENSIONS": "strict"}
    # Only Clang's kernels need the setting while the extension is built.
    gpu.execute(sys.executable, "-c", script, OPFORGE_LINE_INFO=int(function == "by_clang"))
    call = f"import ctypes, torch; ctypes.CDLL('./faulty.so').{function}()"
    assert f"faulty.cu:{line}" in sanitized(gpu, sys.executable, "-c", call)
