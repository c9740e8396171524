"""Ordinary .cu files: what the inspector keeps, drops, caches and refuses."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from sandbox import BUILD, KERNEL, SOURCES, USE_OP, children_of, wait_until

HOST = "#include <iostream>\n#include <torch/extension.h>\nint main() { std::cout << 1; }\n"
LAYER = (SOURCES / "layer/layer.cu", "-I", SOURCES / "layer/include")
VARIANTS = {
    (SOURCES / "extension.cu",): [
        "rms_norm<__half>",
        "rms_norm<__nv_bfloat16>",
        "rms_norm<float>",
        "leaky<float>",
        "leaky<double>",
        "leaky<at::Half>",
    ],
    (SOURCES / "textbook.cu",): ["convolve", "first_tap", "wave", "sum_block"],
    (SOURCES / "macros.cu",): ["twice_kernel", "square_kernel", "tally", "only_before_volta"],
    LAYER: [
        f"nn::detail::{name}"
        for name in (
            "Apply",
            "Unpack",
            "Fold<float>",
            "Fold<float, nn::detail::Bigger, 2>",
            "Largest<int>",
            "Fill(float*, float)",
            "Fill(int*, int)",
            "Fill<3>(int64_t*)",
        )
    ],
}


@pytest.mark.parametrize("source", VARIANTS, ids=lambda source: source[0].stem)
def test_files_in_the_styles_of_real_projects_build_with_no_warning(box, nvrtc12, nvrtc13, source):
    for nvrtc, arch in ((nvrtc12, "5.2"), (nvrtc13, "9.0")):
        box.env["OPFORGE_NVRTC"] = nvrtc
        assert box.run("build", *source, "--arch", arch).stderr == ""
        kernels = box.json("check", *source, "--arch", arch)["kernels"]
        assert [name for kernel in kernels for name in kernel["variants"]] == VARIANTS[source]


def test_cub_and_cooperative_groups_build(box):
    assert box.compiles(SOURCES / "libraries.cu") == 3


def test_the_standard_headers_hold_what_the_standard_says(box, nvrtc12):
    for env in ({}, {"OPFORGE_NVRTC": nvrtc12}):
        assert box.compiles(SOURCES / "standard.cu", **env) == 1


def test_tuples_and_complex_numbers_come_from_cccl(box):
    source = """#include <complex>\n#include <cstdint>\n#include <tuple>
        __global__ void k(std::complex<float>* z, int64_t* n) {
          auto [a, b] = std::make_tuple(std::norm(*z), *n);
          *n = std::get<0>(std::tie(a, b)) + INT_MAX;
        }"""
    assert box.run("build", box.file(source), "--arch", "8.0").stderr == ""


@pytest.mark.parametrize("case", (SOURCES / "corners.txt").read_text().split("\n\n"))
def test_corners_of_the_language_survive(box, case):
    assert box.compiles(box.file(HOST + case + "\n")) >= 1


def test_a_list_that_is_included_for_kernels_and_for_the_host_gives_each_kernel_once(box):
    box.file("OP(add, +)\nOP(sub, -)\n", "ops.inc")
    source = """#define OP(name, sign) __global__ void name(int* x) { *x = x[1] sign x[2]; }
        #include "ops.inc"
        #undef OP
        #define OP(name, sign) #name,
        const char* names[] = {
        #include "ops.inc"
        };"""
    assert box.compiles(box.file(source)) == 2


def test_what_is_kept_stays_on_its_line_with_every_branch(box):
    path = SOURCES / "macros.cu"
    printed = box.run("source", path, "--arch", "9.0", "--kernel", "tally").stdout
    kept = printed.partition(f"{path}\n")[2].splitlines()
    for original, line in zip(path.read_text().splitlines(), kept, strict=False):
        if "__CUDA_ARCH__" in original or "__reduce_add_sync" in original:
            assert line.replace("OPFORGE_HOST_", "") == original
    assert "sum = by_shuffles" in printed
    assert "DEFINE_OP(twice" not in printed


def test_an_error_is_at_its_own_line_in_its_own_header(box):
    header = box.file("void host() {\n}\n__device__ int f() { return oops; }\n", "inc/f.cuh")
    path = box.file(HOST + '#include "inc/f.cuh"\n__global__ void k(int* x) { *x = f(); }\n')
    assert f"{header}(3): error" in box.run("build", path, "--arch", "8.0", status=1).stderr


def test_a_missing_header_is_named_only_if_device_code_lacks_something(box):
    path = box.file(HOST + '#include "util.h"\n__global__ void k(int* x) { *x = helper(); }\n')
    error = box.run("build", path, "--arch", "8.0", status=1).stderr
    assert "these headers were not found: util.h." in error


def test_one_kernel_that_needs_pytorch_does_not_hold_up_the_others(box):
    path = box.file(HOST + KERNEL + "__global__ void other(at::Tensor a) {}")
    assert box.json("build", path, "--arch", "8.0", status=1)["failed"] == 1
    assert box.json("build", path, "--arch", "8.0", "--kernel", "pair")["cached"] == 1


def test_a_template_with_no_instance_is_parsed_and_can_be_named(box):
    path = box.file("template <class T, int N = 2> __global__ void k(T* x) { *x = N; }")
    assert "has no instance of k" in box.run("build", path, "--arch", "8.0").stderr
    assert box.compiles(path, "--kernel", "k<float>", "--kernel", "k< float , 2 >") == 1
    assert "has no kernel 'j'" in box.run("build", path, "--kernel", "j", status=2).stderr


def test_a_warm_load_starts_no_program_and_an_edit_is_seen(box):
    box.fake_gpus("80")
    box.file("#define VALUE 1\n", "value.h")
    path = box.file(HOST + '#include "value.h"\n' + KERNEL)

    def run():
        result = box.execute(USE_OP, "pair", path, "0", "0", LD_DEBUG="files")
        return result.stdout, "opforge-inspect" in result.stderr, "libnvrtc" in result.stderr

    assert run() == ("compiled 1\n", True, True)
    assert run() == ("compiled 0\n", False, False)
    box.file("#define VALUE 2\n", "value.h")
    assert run() == ("compiled 1\n", True, True)


def test_files_as_people_save_them_give_the_same_result(box):
    text = (SOURCES / "macros.cu").read_bytes()

    def result(data, folder):
        path = box.file(data, f"{folder}/macros.cu")
        printed = box.run("source", path, "--arch", "8.0").stdout.replace(str(path), "")
        return printed, box.compiles(path)

    expected, compiled = result(text, "plain")
    assert compiled == 3
    assert result(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), "mes données (2)") == (
        expected,
        0,
    )
    assert result(text.rstrip() + b" // d\xe9j\xe0", "latin")[1] == 3
    assert box.compiles(box.file(KERNEL, 'my "kernel" é.cu')) == 1


def bomb(levels):
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(levels))
    return f"#define M0 ;\n{doubling}M{levels}\n{KERNEL}"


RUNAWAY = "template <int N> struct R { static constexpr int v = R<N + 1>::v; };\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '#include "pair.cu"\n#include "pair.cu"\n' + KERNEL,
            "pair.cu(1): error: includes are nested",
        ),
        ((BUILD / "bin/opforge").read_bytes()[:4096], "holds a zero byte"),
        ("", "defines no __global__ function"),
        (f"#ifdef FAST\n{KERNEL}#endif\n", "It may need a define"),
        ("\nvoid f() {\n" + KERNEL, 'pair.cu(2): error: this "{" is not closed'),
        ("int x = " + "(" * 100_000, "nested over 256 deep"),
        (bomb(60), "this macro expands to over 524288 tokens"),
        (" " * (17 << 20), "the limit is 16.00 MiB"),
        (RUNAWAY + "__global__ void k(int* x) { *x = R<0>::v; }", "excessive recursion"),
    ],
    ids=["cycle", "binary", "empty", "hidden", "open", "deep", "macros", "large", "templates"],
)
def test_bad_input_is_refused_with_its_cause(box, text, cause):
    assert cause in box.run("build", box.file(text), "--arch", "8.0", status=1).stderr


# Clang takes minutes over this, in the host code that it reads for a template's instances.
SLOW = """template <class T> __global__ void k(T*) {}
template <int N, long M> struct Tree {
  enum { v = Tree<N - 1, 2 * M>::v + Tree<N - 1, 2 * M + 1>::v };
};
template <long M> struct Tree<0, M> { enum { v = 0 }; };
int host() { return Tree<40, 0>::v; }
"""


def test_the_inspector_is_stopped_at_its_time_limit(box):
    result = box.run("check", box.file(SLOW), status=1, OPFORGE_TEST_INSPECT_MS=300)
    assert "opforge-inspect was stopped at its time limit of 0.3 s" in result.stderr


def test_a_crash_of_clang_is_an_error_of_the_caller(box):
    build = box.start(box.program, "build", box.file(SLOW), "--arch", "8.0")

    def inspector():
        pids = children_of(build)
        return [pid for pid in pids if "inspect" in Path(f"/proc/{pid}/comm").read_text()]

    os.kill(wait_until(inspector)[0], signal.SIGSEGV)
    assert "opforge-inspect was ended by signal 11" in box.finish(build, 1).stderr


@pytest.fixture
def without_inspector(box):
    prefix = box.folder / "prefix"
    shutil.copytree(
        BUILD / "lib", prefix / "lib", symlinks=True, ignore=lambda *_: ["opforge-inspect"]
    )
    for name in ("bin/opforge", "tests/use_op"):
        (prefix / name).parent.mkdir()
        shutil.copy(BUILD / name, prefix / name)
    box.fake_gpus("80")
    return prefix


def test_without_the_inspector_all_but_files_work(box, without_inspector):
    box.program, use_op = without_inspector / "bin/opforge", without_inspector / "tests/use_op"
    box.execute(use_op, "adam")
    box.execute(use_op, "pair", box.op(), "0", "0")
    box.execute(use_op, "text", "#include <cstdint>\n" + KERNEL, "0", "0")
    wrong = box.execute(use_op, "text", KERNEL.replace("float", "int"), "0", "0", status=1)
    assert "argument 1 takes int*, and was given an array of float32" in wrong.stderr
    assert "libclang-22-dev" in box.run("build", box.file(), "--arch", "8.0", status=1).stderr


def test_a_bundled_file_loads_with_no_inspector_or_nvrtc(box, without_inspector):
    box.run("build", box.file(HOST + KERNEL), "--arch", "8.0", "--output", "bundle")
    moved = box.file(HOST + KERNEL, "elsewhere/pair.cu")
    box.env |= {"OPFORGE_PREBUILT": "bundle", "OPFORGE_NVRTC": "none", "OPFORGE_JIT": "0"}
    box.execute(
        without_inspector / "tests/use_op", "pair", moved, "0", "0", OPFORGE_CACHE_DIR="new"
    )
    assert box.driver_log("launch") == ["sm_80 on 0"]
