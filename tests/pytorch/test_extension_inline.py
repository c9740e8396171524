"""load_inline, with PyTorch's headers and pybind11."""

import json
import subprocess
import sys

import pytest
import torch
from extensions import program
from opforge.cpp_extension import load_inline

CUDA = """
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

template <typename T, int Size>
__global__ void scale_kernel(at::PackedTensorAccessor32<T, 1> x, T factor) {
  static_assert(Size != 2, "no pairs");
  x[threadIdx.x] = x[threadIdx.x] * factor;
}

void scale(at::Tensor x, double factor, int64_t threads) {
  TORCH_CHECK(x.is_cuda(), "x must be on a GPU");
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scale", [&] {
    const auto kernel = x.numel() != 2 ? scale_kernel<scalar_t, 1> : scale_kernel<scalar_t, 2>;
    kernel<<<1, threads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 1>(), factor);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFORGE_EXTENSIONS", "strict")
        return load_inline(
            "inline_scale",
            "void scale(at::Tensor x, double factor, int64_t threads);",
            CUDA,
            functions=["scale"],
            build_directory=str(tmp_path_factory.mktemp("inline")),
        )


def test_host_code_runs_and_raises(module):
    with pytest.raises(RuntimeError, match="x must be on a GPU"):
        module.scale(torch.ones(3), 2, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_kernel_takes_an_accessor(module, cuda, dtype):
    values = torch.arange(10, device=cuda, dtype=dtype)
    module.scale(values[::2], 3, 5)
    assert values.tolist() == [x if x % 2 else 3 * x for x in range(10)]


def test_a_bad_launch_reaches_pytorchs_check(module, cuda):
    with pytest.raises(RuntimeError, match="CUDA error: invalid"):
        module.scale(torch.ones(3, device=cuda), 2, 2048)


def test_a_kernel_that_fails_at_its_first_launch_raises_the_compilers_message(module, cuda):
    with pytest.raises(RuntimeError, match=r"cuda\.cu\(\d+\): error: .*no pairs"):
        module.scale(torch.ones(2, device=cuda), 2, 2)


def test_without_opforge_a_launch_says_what_to_install(module, cuda):
    script = f"""
import sys, torch
sys.modules["opforge"] = None
sys.path.insert(0, {module.__file__.rpartition("/")[0]!r})
import inline_scale
inline_scale.scale(torch.ones(3, device="cuda"), 2, 3)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: opforge built this extension")
    assert "pip install" in done.stderr


def test_an_operator_that_the_lean_header_lacks_is_still_there(tmp_path, monkeypatch):
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "strict")
    # With no `at::` before it, only the compile can tell.
    text = "at::Tensor gamma_of(at::Tensor x) { return lgamma(x); }"
    rare = load_inline("inline_rare", text, functions=["gamma_of"], build_directory=str(tmp_path))
    values = torch.arange(1.0, 6.0)
    assert torch.equal(rare.gamma_of(values), values.lgamma())


def test_check_finds_the_instances_that_a_files_host_code_launches(tmp_path):
    (tmp_path / "fill.cu").write_text("""
        #include <ATen/Dispatch.h>
        namespace { template <typename T, int Width = 1> __global__ void fill(T* x) { *x = 1; } }
        void launch(at::ScalarType type, void* x) {
          AT_DISPATCH_SWITCH(type, "fill",
              AT_DISPATCH_CASE(at::kHalf, [&] { fill<<<1, 1>>>(static_cast<scalar_t*>(x)); })
              AT_DISPATCH_CASE(at::kInt, [&] { fill<scalar_t, sizeof(at::ScalarType) + 1><<<1, 1>>>(
                  static_cast<scalar_t*>(x)); }));
        }
        static void uncalled(float* x) { fill<float, 4><<<1, 1>>>(x); }
    """)
    done = program("check", tmp_path / "fill.cu", "--arch", "8.0", "--json", check=True)
    (kernel,) = json.loads(done.stdout)["kernels"]
    assert kernel["variants"] == ["fill<at::Half>", "fill<int, 2>", "fill<float, 4>"]
