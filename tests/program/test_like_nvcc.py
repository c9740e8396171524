"""A file builds to what nvcc builds, or fails with the line and the cause."""

import fnmatch
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from sandbox import KERNEL, ROOT, SOURCES

NVCC_FLAGS = ["-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_90"]
EITHER = "{}\n__global__ void yes(int* x) {{ *x = 1; }}\n#else\n__global__ void no() {{}}\n#endif\n"


@pytest.fixture
def nvcc():
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc to compare with")
    return lambda *arguments: subprocess.check_output(["nvcc", *NVCC_FLAGS, *arguments], text=True)


@pytest.fixture
def full():
    if os.environ.get("OPFORGE_TEST_FULL") != "1":
        pytest.skip("it takes long, so only ./dev test --full runs it")


def check(box, source, *flags, status=0):
    path = source if isinstance(source, Path) else box.file(source)
    return box.json("check", path, "--arch", "9.0", *flags, status=status)


def kernels_built(box, source, *flags):
    answer = check(box, source, *flags)
    assert answer["targets"][0]["built"] == len(answer["kernels"])
    return [kernel["name"] for kernel in answer["kernels"]]


def problems_of(box, source, *flags):
    problems = check(box, source, *flags, status=1)["targets"][0]["problems"]
    return [(problem["line"], problem["message"]) for problem in problems]


def ptx_of(box, source, *flags):
    """Of every kernel."""
    box.run("build", box.file(source), "--arch", "9.0+PTX", *flags)
    blobs = (path.read_bytes() for path in box.kernel_blobs())
    return b"".join(blob for blob in blobs if b".target sm_90" in blob).decode(errors="replace")


# Conditions


TRUE_UNDER_NVCC = [
    "#if __BYTE_ORDER == __LITTLE_ENDIAN && BYTE_ORDER != BIG_ENDIAN && __WORDSIZE == 64",
    "#if defined(M_PI) && defined INFINITY && INT_MAX > 65535 && !defined(FLT_MAX)",
    "#if defined(__DRIVER_TYPES_H__) && defined(__CUDA_RUNTIME_H__) && !defined(CUDA_VERSION)",
    "#if __cpp_if_constexpr >= 201606 && __cpp_lib_void_t && OPFORGE_SM == 90",
    "#include <cuda.h>\n#if CUDA_VERSION >= 12000",
    "#include <cstdint>\n#if UINTPTR_MAX > UINT32_MAX && !defined(FLT_MAX)",
    "#if 0\n#include <cuda_fp16.h>\n#endif\n#ifndef __CUDA_FP16_TYPES_EXIST__",
    "#include <cublas_v2.h>\n#if defined(__CUDA_BF16_TYPES_EXIST__) && CUBLAS_VER_MAJOR > 11",
    "#if __GNUC_PREREQ(5, 0) && __GLIBC_PREREQ(2, 17) && !__CUDA_ARCH_HAS_FEATURE__(SM10_ALL)",
    "#include <torch/extension.h>\n#if CUDA_VERSION >= 11000 && !defined(SIGMA) && !PAGE_SIZE",
    "#if __has_include(<vector>) && !__has_include(<no/such.h>) && !defined(__has_feature)",
]


@pytest.mark.parametrize("condition", TRUE_UNDER_NVCC)
def test_a_condition_falls_as_it_does_for_nvcc(box, condition):
    assert kernels_built(box, EITHER.format(condition)) == ["yes"]


def test_a_fallback_for_a_macro_is_taken_just_where_nvcc_takes_it(box):
    source = """#include <cstdint>
        #ifndef M_PI\n#define M_PI 3\n#endif
        #ifndef FLT_MAX\n#define FLT_MAX 7\n#endif
        #include <sys/param.h>
        #ifndef MIN\n#define MIN(a, b) 0\n#endif
        #ifndef M_PIf\n#define M_PIf 3\n#endif
        #define M_E 2
        #define SAME(x) (x)
        #include <cmath>
        __global__ void k(float* x) {
          static_assert(M_PI > 3 && FLT_MAX == 7 && M_E == 2 && __BYTE_ORDER == 1234);
          static_assert(MIN(3, 2) == 2 && SAME(M_PIf) == float(M_PI) && SAME(MIN(1, 2)) == 1);
          *x = sqrtf(*x) + UINT8_MAX + uint8_t(1);
        }"""
    assert kernels_built(box, source) == ["k"]


def test_host_code_under_a_guard_of_cudas_headers_is_left_out(box):
    source = """#ifdef __DRIVER_TYPES_H__
        const char* describe(cudaError_t status) { return cudaGetErrorName(status); }
        #endif
        #ifdef __CUDACC_RTC_INT128__\nint only_nvrtc_has_this = host();\n#endif
        """
    assert kernels_built(box, source + KERNEL) == ["pair"]


IN_DOUBT = {
    "defined": ("#ifdef WIDE\nusing T = double;\n#else\nusing T = float;\n#endif", "WIDE"),
    "default": ("#ifndef T\n#define T float\n#endif", "T"),
    "value": ("#if BITS == 64\n#define T double\n#else\n#define T float\n#endif", "BITS"),
    "call": ("#if AT_LEAST(2)\n#define T double\n#else\n#define T float\n#endif", "AT_LEAST"),
    "both": ("#if defined(A) && defined(B)\n#define float double\n#endif\n#define T float", "A"),
    "one": ("#if defined(A) && !defined(B)\n#define float double\n#endif\n#define T float", "A"),
    "mix": (
        "#if defined A && defined B && !defined C\n#define float int\n#endif\n#define T float",
        "A",
    ),
    "switch": ("#ifndef ON\n#define ON\n#define T float\n#else\n#define T double\n#endif", "ON"),
    "member": ("struct T {\n#ifdef PADDED\nint pad;\n#endif\nint x; };", "PADDED"),
    "overload": ("#ifdef FAST\n__device__ void use(float*);\n#endif\n#define T float", "FAST"),
    "packing": ("#ifdef TIGHT\n#pragma pack(1)\n#endif\nstruct T { char a; int b; };", "TIGHT"),
}
USER = "\ntemplate <class U> __device__ void use(U*) {}\n__global__ void k(T* x) { use(x); }\n"


@pytest.mark.parametrize(("text", "macro"), IN_DOUBT.values(), ids=IN_DOUBT)
def test_a_kernel_that_depends_on_a_missing_header_is_an_error(box, text, macro):
    source = '#include "cuda_config.h"\n' + text + USER + KERNEL.replace("float", "int")
    ((line, message),) = problems_of(box, source)
    assert source.splitlines()[line - 1].startswith("#if")
    assert re.search(rf"\b{macro}\b.*cuda_config\.h", message)
    assert check(box, source, "--kernel", "pair")["targets"][0]["built"] == 1


@pytest.mark.parametrize(
    "source",
    [
        '__global__ void k(int* x) {\n#include "part.inc"\n}',
        'struct S { int a;\n#include "part.inc"\nint b; }; __global__ void k(S s) {}',
        '__device__ int t[] = {0,\n#include "part.inc"\n}; __global__ void k(int* x) { *x = *t; }',
    ],
    ids=["body", "members", "table"],
)
def test_a_missing_header_within_device_code_is_an_error(box, source):
    host = '\nvoid host() {\n#include "other.inc"\n}\n'
    ((line, message),) = problems_of(box, source + host + KERNEL)
    assert (line, message.startswith("part.inc was not found")) == (2, True)


def test_the_header_or_a_flag_settles_the_doubt(box):
    source = EITHER.format('#include "config.h"\n#if WIDE')
    box.file("#define WIDE 1\n", "settings/config.h")
    assert [name for name, _ in problems_of(box, source)] == [2]
    assert kernels_built(box, source, "-I", "settings") == ["yes"]
    assert kernels_built(box, source, "-D", "WIDE") == ["yes"]
    assert kernels_built(box, source, "-U", "WIDE") == ["no"]


def test_a_kernel_that_a_missing_header_may_switch_on_is_not_passed_over(box):
    source = '#include "config.h"\n#ifdef EXTRA\n#if LEVEL > 1\n' + KERNEL + "#endif\n#endif\n"
    ((line, message),) = problems_of(box, source)
    assert (line, "config.h" in message) == (3, True)


def test_conditions_that_a_missing_header_cannot_change_for_a_kernel_do_no_harm(box):
    box.file("#ifndef TILE_H\n#define TILE_H 1\nconstexpr int tile = 4;\n#endif\n", "tile.h")
    source = """#ifdef EARLIER\n#define int long\n#endif
        #include "logging.h"
        #include "tile.h"
        #ifndef CHECK\n#define CHECK(x) (x)\n#endif
        void host() {\n#if VERBOSE > 1\nCHECK(puts("x"));\n#endif\n}
        __global__ void k(int* x) {
        #if defined(USE_ROCM) || defined(_WIN32) || (0 && LEVEL)
          *x = 0;
        #endif
          *x = tile;
        }"""
    assert kernels_built(box, source) == ["k"]


@pytest.mark.parametrize("quiet", ["", '#pragma GCC diagnostic ignored "-Wundef"\n'])
def test_pytorchs_version_must_be_given(box, quiet):
    source = EITHER.format(quiet + "#include <torch/extension.h>\n#if TORCH_VERSION_MAJOR >= 2")
    ((_, message),) = problems_of(box, source)
    assert "TORCH_VERSION_MAJOR, which torch/extension.h may define" in message
    assert kernels_built(box, source, "-DTORCH_VERSION_MAJOR=2") == ["yes"]
    assert kernels_built(box, EITHER.format("#include <torch/extension.h>\n#ifndef MINE")) == [
        "yes"
    ]


def test_the_last_flag_for_a_macro_wins(box):
    source = EITHER.format("#ifdef CHECKED")
    assert kernels_built(box, source, "-D", "CHECKED", "-U", "CHECKED") == ["no"]
    assert kernels_built(box, source, "--option=-UCHECKED", "-DCHECKED") == ["yes"]
    op = box.op("#ifdef CHECKED\n#error\n#endif\n" + KERNEL, top='defines = ["CHECKED"]')
    assert box.compiles(op, "-UCHECKED") == 1
    assert "not the name of a macro" in box.run("build", op, "-U", "A=1", status=2).stderr


def listed_macros(*headers):
    """The items of the inspector's list, from the sections for these."""
    text = (ROOT / "builder/inspect/host_macros.txt").read_text()
    sections = re.findall(r"((?:^\[.*\]\n)+)((?:^[^\[#\n].*\n)+)", text, re.MULTILINE)
    chosen = (body for head, body in sections if set(headers) & set(re.split(r"[][\s]", head)))
    return " ".join(chosen).split()


def is_number(name, value):
    """Whether a condition can compare it."""
    return value and not value.startswith(("__forceinline", "noexcept")) and name[:2] != "M_"


def test_the_list_of_macros_agrees_with_nvcc(box, nvcc):
    sections = ("(compiler)", "(c++17)", "(c++20)", "(runtime)", "stdint.h", "float.h")
    items = (re.sub(r"\([a-z,]+\)=.*", "", item) for item in listed_macros(*sections))
    listed = dict(item.partition("=")[::2] for item in items)
    certain = {name: value for name, value in listed.items() if name.isidentifier()}
    # These depend on the release of the host's compiler and libraries, or of CUDA.
    varying = (
        "__GNU",
        "__GLIBC",
        "_GLIBCXX",
        "__cpp",
        "_XOPEN",
        "__CUDA_",
        "__CUDACC_VER__",
        "CLOCKS",
    )
    tests = [
        f"#if !defined({name})"
        + (f" || {name} != {value}" if is_number(name, value) else "")
        + f"\n{name}_\n#endif"
        for name, value in certain.items()
        if not name.startswith(varying)
    ]
    path = box.file("#include <stdint.h>\n#include <float.h>\nwrong:\n" + "\n".join(tests) + "\n")
    assert nvcc("-E", "-Xcompiler", "-P", path).rpartition("wrong:")[2].split() == []

    defined = re.findall(r"#define (\w+)", nvcc("-E", "-Xcompiler", "-dM", path))
    patterns = "|".join(name.removesuffix("?") for name in listed)
    script = 'while read -r name; do [[ $name == @($1) ]] || echo "$name"; done'
    public = "".join(f"{name}\n" for name in defined if not fnmatch.fnmatch(name, "_*"))
    command = ["bash", "-O", "extglob", "-c", script, "bash", patterns]
    left = subprocess.check_output(command, input=public, text=True).split()
    assert set(left) <= {"NULL", "assert", "CUDART_VERSION"}


# Types and libraries


@pytest.mark.parametrize(("name", "count"), [("host_types", 4), ("torch_types", 1)])
def test_types_and_constants_are_the_hosts(box, name, count):
    assert len(kernels_built(box, SOURCES / f"{name}.cu")) == count


def test_the_oldest_nvrtc_has_those_types_too(box, nvrtc12):
    box.env["OPFORGE_NVRTC"] = nvrtc12
    assert box.compiles(SOURCES / "torch_types.cu") == 1
    kernels = [f"--kernel={name}" for name in ("tuples", "numbers", "traits")]
    assert box.compiles(SOURCES / "host_types.cu", *kernels) == 3


@pytest.mark.parametrize("name", ["host_types", "torch_types"])
def test_nvcc_agrees_with_those_assertions(full, nvcc, tmp_path, name):
    import torch

    headers = Path(torch.__file__).parent / "include"
    nvcc("-ptx", "-I", headers, SOURCES / f"{name}.cu", "-o", tmp_path / "out.ptx")
    assert ".entry" in (tmp_path / "out.ptx").read_text()


def test_pytorchs_assertion_holds_under_ndebug_and_assert_does_not(box):
    source = """#include <c10/macros/Macros.h>
        __global__ void kept(int* x) { CUDA_KERNEL_ASSERT(*x > 0); }
        __global__ void dropped(int* x) { assert(*x > 0); }"""
    assert "__assertfail" not in ptx_of(box, source, "-DNDEBUG", "--kernel", "dropped")
    assert "__assertfail" in ptx_of(box, source, "-DNDEBUG", "--kernel", "kept")


def test_a_dependent_launch_waits_and_signals(box):
    source = """__global__ void k(float* x) {
          cudaGridDependencySynchronize();
          *x += 1;
          cudaTriggerProgrammaticLaunchCompletion();
        }"""
    assert re.search(r"(?s)griddepcontrol.wait.*add.f32.*launch_dependents", ptx_of(box, source))


def test_a_kernels_own_static_is_not_shared(box):
    source = "__global__ void k(int* x) { static int own; *x = own++; }"
    assert '"variables"' not in ptx_of(box, source)


def test_each_kernel_names_the_variables_that_it_shares_alike(box):
    box.run("build", SOURCES / "statics.cu", "--arch", "9.0")
    shared = {"total<int>", "total<float>", "stats::bins<2>", "remembered(bool, int)::memory"}
    shared |= {"next_ticket()::ticket", "next_ticket()::ticket 0"}
    blobs = [path.read_text(errors="replace") for path in box.kernel_blobs()]
    names = [set(re.findall(r'"name":"([^"]*[<(][^"]*)"', blob)) for blob in blobs]
    assert [each for each in names if each] == [shared, shared]


ORDINARY = {
    "unused namespaces": """#include <cub/cub.cuh>\n#include <thrust/device_vector.h>
        using namespace cub; using namespace thrust; using namespace thrust::placeholders;
        __global__ void k(int* x) { *x = 0; }""",
    "used namespace": """#include <cub/warp/warp_reduce.cuh>\nusing namespace cub;
        __global__ void k(int* x) { __shared__ WarpReduce<int>::TempStorage s;
          *x = WarpReduce<int>(s).Sum(*x); }""",
    "default arguments": """float usual() { return 2; }\nint level = 3;
        __host__ __device__ float f(int a = 1, float b = usual(), int c = 2) { return a + b + c; }
        __global__ void k(float* x, float y = usual(), int z = std::stoi("1") + level) {
          *x = f(z, y); }""",
    "textures": """#include <cuda.h>
        __global__ void k(float* x, cudaTextureObject_t a, CUtexObject b, CUsurfObject c) {
          surf2Dwrite(tex2D<float>(a, *x, 0) + tex1Dfetch<float4>(b, 0).x, c, 0, 0); }""",
    "names that start with __h": """struct half2 { int a; };
        __host__ __device__ double f(half2 h) { return __hiloint2double(h.a, 0); }
        __global__ void k(double* x) { *x = f({1}); }""",
    "tuples beside CCCL's": """#include <algorithm>\n#include <tuple>\n#include <cuda/std/tuple>
        __global__ void k(int* x) { auto [a, b] = std::tuple(*x, 1); auto [c] = cuda::std::tuple(a);
          *x = std::max(b, c); }""",
    "own defaults": """#include <err.h>\n#include <curand_kernel.h>
        #ifndef CURAND_SEED\n#define CURAND_SEED 1\n#endif
        #ifndef ADJ_SIZE\n#define ADJ_SIZE 4\n#endif
        __global__ void k(int* x) { *x = CURAND_SEED + ADJ_SIZE; }""",
    "complex powers": """#include <complex>
        __global__ void k(std::complex<float>* z) { *z = std::pow(*z * 2, z[1]) / conj(*z); }""",
    "overloads for decltype": """template <class T> auto probe(T*) -> typename T::tag;
        auto probe(...) -> char;
        __global__ void k(int* x) { static_assert(sizeof(decltype(probe(x))) == 1); }""",
    "unicode": """#define π 3.14f\nstruct Größe { float λ; };
        __global__ void k(Größe* 𠀀) {
          const float größe = 𠀀->λ; 𠀀->λ = größe * π; printf("λ"); }""",
}


@pytest.mark.parametrize("source", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_code_builds(box, source):
    assert kernels_built(box, source) == ["k"]


def test_only_the_functions_of_cuda_fp16_bring_in_its_header(box):
    def has_header(source):
        return "cuda_fp16.h" in box.run("source", box.file(source), "--arch", "9.0").stdout

    head = "#include <half_of_nothing.h>\n"
    assert not has_header(head + ORDINARY["names that start with __h"])
    assert has_header(head + "template <class T> __global__ void k(T* x) { *x = __hadd2(*x, *x); }")


@pytest.mark.parametrize("kind", ["file", "op"])
def test_any_byte_may_stand_in_a_comment(box, kind):
    path = getattr(box, kind)()
    source = path if kind == "file" else path / "pair.cu"
    comment = bytes(range(0x80, 0x100))
    source.write_bytes(b"// " + comment + b"\n/* " + comment + b" */\n" + KERNEL.encode())
    assert box.compiles(path) == 1


@pytest.mark.parametrize("kind", ["file", "op"])
def test_macros_may_put_the_name_of_a_header_together(box, kind):
    source = """#define ANGLED(name) <name>
        #define QUOTED_(text) #text
        #define QUOTED(text) QUOTED_(text)
        #define PART(size) QUOTED(parts/tile_##size.cuh)
        #define CHOSEN(size) PART(size)
        #include ANGLED(cstdint)
        #include CHOSEN(SIZE)  // The size comes from a flag.
        __global__ void pair(uint8_t* x) { static_assert(tile == 8); }"""
    path = box.file(source) if kind == "file" else box.op(source)
    header = (path.parent if kind == "file" else path) / "parts/tile_8.cuh"
    header.parent.mkdir()
    header.write_text("constexpr int tile = 8;\n")
    assert [box.compiles(path, "-DSIZE=8") for _ in range(2)] == [1, 0]
    header.write_text("constexpr int tile = 9;\n")
    assert "static assert" in box.run("build", path, "--arch=8.0", "-DSIZE=8", status=1).stderr


def test_a_macro_may_name_a_header_of_the_host(box):
    source = (
        "#define ANGLED(name) <name>\n#define IO <iostream>\n#include ANGLED(map)\n#include IO\n"
    )
    assert kernels_built(box, source + KERNEL) == ["pair"]


def test_macros_that_run_away_in_an_include_end_in_an_error(box):
    source = "#define A(x) A(x x) B(x)\n#define B(x) A(x) A(x)\n#include A(a)\n" + KERNEL
    assert "pair.cu(3)" in box.run("build", box.file(source), "--arch", "8.0", status=1).stderr


def test_check_says_when_it_compiled_no_kernel(box):
    path = box.file("\ntemplate <class T> __global__ void fill(T* x) { *x = T(); }")
    (target,) = check(box, path)["targets"]
    assert (target["ok"], target["built"]) == (True, 0)
    ((line, message),) = [(note["line"], note["message"]) for note in target["notes"]]
    assert (line, message.startswith("no instance of fill")) == (2, True)
    assert "sm_90: no kernel was compiled" in box.run("check", path, "--arch", "9.0").stdout
    named = box.run("check", path, "--arch", "9.0", "--kernel", "fill<int>").stdout
    assert "sm_90: builds (1 kernel)\n" in named
    assert "note" not in named


@pytest.mark.parametrize("version", ["12.8", "newest"])
def test_other_releases_of_cudas_headers_serve_too(full, box, version):
    (library,) = ROOT.glob(f"build-versions/nvrtc-{version}/nvidia/*/lib/libnvrtc.so.*")
    box.env["OPFORGE_NVRTC"] = library
    for name, count in (("host_types", 4), ("libraries", 3)):
        assert box.compiles(SOURCES / f"{name}.cu") == count
    for source in ORDINARY.values():
        assert kernels_built(box, source) == ["k"]
