"""What device code gets of PyTorch's headers, and of the libraries that extensions use."""

import re

import pytest
from sandbox import SOURCES

TORCH = "#include <torch/extension.h>\n"
NO_HALF = ["-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"]

# Device code, and the parts of the stand-in that it should get.
PARTS = {
    "__global__ void k(float* x) { *x = 1; } void run(at::Tensor t) { t.to(at::kHalf); }": [],
    "__global__ void k(int* x) { CUDA_KERNEL_LOOP(i, 9) x[i] = i; }": ["macros"],
    "__global__ void k(at::Half* x) { *x += 1; }": ["half"],
    "__global__ void k(at::cuda::detail::TensorInfo<int, int> t) {}": ["tensor_info"],
    "using namespace torch; __global__ void k(PackedTensorAccessor64<int, 1> a) {}": ["accessors"],
    "struct Half {}; __global__ void k(Half* mine, c10::Half* x) { *x = 0; }": ["half"],
    "__global__ void k(int* x) { gpuAtomicMax(x, 1); }": ["atomics"],
}

CONSTRUCTS = {
    "an overload of gpuAtomicAdd": """#include <ATen/cuda/Atomic.cuh>
        __device__ void gpuAtomicAdd(float2* x, float y) { gpuAtomicAdd(&x->x, y); }
        __global__ void k(float2* x) { gpuAtomicAdd(x, 1.f); }""",
    "an atomicAdd of its own": """__device__ void atomicAdd(int64_t* x, int64_t y) {}
        __global__ void k(int64_t* x, at::Half* y) { atomicAdd(x, *x); atomicAdd(y, *y); }""",
    "code in PyTorch's namespace": """namespace at::native {
        __global__ void k(Half* x) { *x = acc_type<Half, true>(*x) + cuda::compat::exp(1.f); } }""",
    "CUDA's 16-bit types": """__global__ void k(at::Half* x, __half* y, at::BFloat16* z) {
        *y = *x; *x = y[1]; *z = static_cast<__nv_bfloat16>(__ldg(z)); }""",
    "math that rounds": """#include <c10/util/BFloat16-math.h>
        __global__ void k(at::Half* x) {
          static_assert(std::is_same_v<decltype(std::exp(*x)), at::Half>); *x = std::exp(*x); }""",
    "a feature of C++20": """#ifdef __cpp_lib_remove_cvref
        using T = float;
        #else
        using T = int;
        #endif
        __global__ void k(T* x) { static_assert(std::is_same_v<T, int>); }""",
    "std::array": """__global__ void k(const std::array<float, 2> a, float* x) {
        auto const& [p, q] = a;
        auto [r, s] = std::array<int, 2>{1, 2};
        for (auto it = a.rbegin(); it != a.rend(); ++it) *x += *it * a.at(std::size(a) - 1);
        *x += p + q + r + s; }""",
    "GCC's asm": """__global__ void k(int* x) { __asm__ __volatile__("membar.gl;"); }""",
    "pipeline primitives": """#include <cuda_pipeline_primitives.h>
        __global__ void k(uint64_t* x) {
          __shared__ uint64_t s; __pipeline_memcpy_async(&s, x, 8); __mbarrier_init(&s, 1); }""",
    "a dead call of no instance": """template <int N> __device__ __forceinline__ void put(int*);
        template <> __device__ __forceinline__ void put<4>(int* x) { *x = 1; }
        __global__ void k(int* x) { if (sizeof(*x) == 2) put<2>(x); else put<4>(x); }""",
}

CUB_KERNELS = [
    "cub::detail::EmptyKernel<void>",
    "cub::detail::radix_sort::DeviceRadixSortExclusiveSumKernel<"
    "cub::detail::radix::policy_hub<long, int, unsigned>::Policy1000, unsigned>",
    "cub::detail::select::DeviceSelectSweepKernel<"
    "cub::detail::select::policy_hub<int, cub::NullType, int, false, (cub::SelectImpl)0>"
    "::Policy1000, int*, cub::NullType*, int*, int*, cub::ScanTileState<int, true>, IsOdd, "
    "cub::NullType, int, cub::detail::select::streaming_context_t<long, true>, (cub::SelectImpl)0>",
]


def test_pytorchs_device_code_builds_with_no_warning(box):
    source = SOURCES / "torch_device.cu"
    assert box.run("build", source, "--arch", "9.0", *NO_HALF).stderr == ""


def test_it_builds_for_old_targets_and_standards(box, nvrtc12):
    names = ["gather<at::Half>", "gather<double>", "transpose<at::Half>", "reduce", "by_bare_names"]
    arguments = [word for name in names for word in ("--kernel", name)]
    arguments += ["--arch", "5.2", "--option=--std=c++17"]
    result = box.run("build", SOURCES / "torch_device.cu", *arguments, OPFORGE_NVRTC=nvrtc12)
    assert result.stderr == ""


@pytest.mark.parametrize("code", PARTS)
def test_a_kernel_gets_only_the_parts_that_it_names(box, code):
    path = box.file(TORCH + code)
    printed = box.run("source", path, "--arch", "8.0").stdout
    assert re.findall(r"prelude/torch/(?!namespaces)(\w+)", printed) == PARTS[code]
    assert "cccl" not in printed
    assert box.compiles(path) == 1


@pytest.mark.parametrize("name", CONSTRUCTS)
def test_what_extensions_write_builds(box, name):
    path = box.file(TORCH + CONSTRUCTS[name])
    assert box.compiles(path, "--option=--std=c++17", *NO_HALF) == 1


def test_a_kernel_has_the_mangled_name_that_the_host_gives_it(box):
    accessor = (
        "torch::headeronly::detail::GenericPackedTensorAccessor<"
        "torch::headeronly::detail::TensorAccessor<c10::ArrayRef<long>, c10::Half, 1, "
        "torch::headeronly::RestrictPtrTraits, int>, at::detail::IndexBoundsCheck<2, int>, "
        "c10::Half, 2, torch::headeronly::RestrictPtrTraits, int>"
    )
    path = box.file(TORCH + "template <class A> __global__ void k(A a) { a[0][1] = a.size(0); }")
    assert box.compiles(path, "--kernel", f"k<{accessor}>") == 1
    # As nvcc mangles it, with PyTorch's own headers.
    symbol = (
        b"_Z1kIN5torch10headeronly6detail27GenericPackedTensorAccessorINS2_14TensorAccessorIN3c1"
        b"08ArrayRefIlEENS5_4HalfELm1ENS1_17RestrictPtrTraitsEiEEN2at6detail16IndexBoundsCheckIL"
        b"m2EiEES8_Lm2ES9_iEEEvT_"
    )
    assert symbol in box.kernel_blobs()[0].read_bytes()


def test_cubs_own_kernels_build(box):
    source = """#include <cub/cub.cuh>
        struct IsOdd { __host__ __device__ bool operator()(int x) const { return x % 2; } };\n"""
    source += "".join(f"auto* k{at} = &{name};\n" for at, name in enumerate(CUB_KERNELS))
    arguments = [word for name in CUB_KERNELS for word in ("--kernel", name)]
    assert box.compiles(box.file(source), *arguments) == len(CUB_KERNELS)
