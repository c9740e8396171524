"""How extensions are built, cached and refused."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import opforge
import pytest
import torch
from extensions import build, build_text, built_by_clang, call, instances, program

FORMAT_1 = str(Path(__file__).parents[1] / "data/format-1/extension.so")
KERNEL = """
__global__ void set(int* x) {{ *x = {0}; }}
extern "C" int launch(int* x) {{ set<<<1, 1>>>(x); return cudaGetLastError(); }}
"""
LOAD = """
import sys
from opforge.cpp_extension import load
load("shared", [sys.argv[1]], build_directory=sys.argv[2], is_python_module=False)
"""


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "strict")


def start_python(script, *arguments, **env):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=os.environ | env, text=True, **pipes)


def run_python(script, *arguments, **env):
    process = start_python(script, *arguments, **env)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def objects():
    """How many host objects the cache has."""
    blobs = Path(os.environ["OPFORGE_CACHE_DIR"]).rglob("*")
    heads = [path.open("rb").read(100) for path in blobs if path.is_file()]
    return sum(b"object" in head for head in heads)


def test_editing_a_kernels_body_compiles_no_host_code(tmp_path):
    first = build_text(tmp_path, KERNEL.format(1))
    before = objects()
    second = build_text(tmp_path, KERNEL.format(20))
    assert objects() == before > 0
    assert b"*x = 1;" in Path(first).read_bytes()
    assert b"*x = 20;" in Path(second).read_bytes()


def test_a_header_counts_when_it_changes_and_when_it_appears(tmp_path):
    early, late = tmp_path / "early", tmp_path / "late"
    early.mkdir()
    late.mkdir()
    source = tmp_path / "value.cpp"
    source.write_text('#include <value.h>\nextern "C" int value() { return VALUE; }\n')
    script = """
        import ctypes, sys
        from opforge.cpp_extension import load
        source, folder, *includes = sys.argv[1:]
        options = dict(extra_include_paths=includes, build_directory=folder, is_python_module=False)
        print(ctypes.CDLL(load("value", [source], **options)).value())
    """
    for folder, value in ((late, 1), (late, 2), (early, 3)):
        (folder / "value.h").write_text(f"#define VALUE {value}\n")
        assert run_python(script, source, tmp_path, early, late).split()[-1] == str(value)


def test_ranks_share_one_build_and_a_killed_one_blocks_nobody(tmp_path):
    source = tmp_path / "source.cu"
    source.write_text(KERNEL.format(1))
    env = {"OPFORGE_LOG": "debug", "OPFORGE_CACHE_DIR": str(tmp_path / "cache")}
    with start_python(LOAD, source, tmp_path, **env) as killed:
        assert any("Clang did" in line for line in killed.stdout)
        killed.send_signal(signal.SIGKILL)
    ranks = [start_python(LOAD, source, tmp_path, **env) for _ in range(2)]
    logs = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], logs
    assert "".join(logs).count("Clang did link") == 1


def test_a_module_is_prebuilt_with_no_gpu(tmp_path):
    module = build_text(tmp_path, KERNEL.format(1))
    subprocess.run(["strip", module, "-o", tmp_path / "stripped.so"], check=True)
    bundle = tmp_path / "bundle"
    done = program("build", tmp_path / "stripped.so", "--arch", "8.0 9.0", "--output", bundle)
    assert done.returncode == 0, done.stderr
    assert "2 compiled" in done.stdout
    assert "sm_80: builds (1 kernel)" in program("check", module, "--arch", "8.0").stdout
    foreign = program("check", opforge._native.__file__)
    assert "has no device code that opforge built" in foreign.stderr


def test_a_module_of_format_1_is_listed_and_prebuilt():
    assert instances(FORMAT_1) == ["add<int>"]
    assert "sm_80: builds" in program("check", FORMAT_1, "--arch", "8.0").stdout


def test_a_module_of_format_1_runs(cuda):
    if not torch.version.cuda.startswith("13."):
        pytest.skip("it is linked to CUDA 13's runtime")
    total = torch.zeros(1, dtype=torch.int32, device=cuda)
    assert [call(FORMAT_1, "launch", total) for _ in range(2)] == [0, 0]
    assert total.item() == 1 + 2


@pytest.mark.parametrize("through", ["the module", "a record"])
def test_a_prebuilt_module_runs_without_a_compiler_or_the_variable(tmp_path, cuda, through):
    module = build_text(tmp_path, KERNEL.format(5))
    script = """
        import ctypes, sys, torch
        x = torch.zeros(1, dtype=torch.int32, device="cuda")
        print(ctypes.CDLL(sys.argv[1]).launch(ctypes.c_void_p(x.data_ptr())), x.item())
    """
    source = [module]
    if through == "a record":
        run_python(script, module, OPFORGE_RECORD=str(tmp_path / "record"))
        source = ["--from", tmp_path / "record"]
    program("build", *source, "--output", tmp_path / "bundle", check=True)
    env = {"OPFORGE_PREBUILT": str(tmp_path / "bundle"), "OPFORGE_CACHE_DIR": str(tmp_path / "new")}
    assert run_python(script, module, OPFORGE_JIT="0", OPFORGE_EXTENSIONS="", **env) == "0 5\n"


@pytest.mark.parametrize(
    ("members", "fact"),
    [
        ("int a; IF_GPU(int b;)", "takes 4 bytes"),
        ("IF_GPU(int b;) int a; IF_HOST(int b;)", r"OPFORGE_OFFSET\(a, Pair\) == 0"),
    ],
)
def test_a_layout_that_differs_on_the_gpu_is_refused(tmp_path, members, fact):
    text = f"""
        #ifdef __CUDA_ARCH__
        #define IF_GPU(x) x
        #define IF_HOST(x)
        #else
        #define IF_GPU(x)
        #define IF_HOST(x) x
        #endif
        struct Pair {{ {members} }};
        __global__ void use(Pair pair) {{}}
    """
    with pytest.raises(RuntimeError, match=rf"(?s)not on the GPU, (use )?{fact}.*source\.cu:10"):
        build_text(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nint f() { return nothing; }", r"source\.cu:2:18: error: .*'nothing'"),
        ("\n__global__ void f() { nothing(); }", r"source\.cu\(2\): error: .*\"nothing\""),
        ("\n__managed__ int x;", r"source\.cu:2:1: error: opforge has no __managed__"),
    ],
)
def test_an_error_has_its_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(RuntimeError, match=message):
        build_text(tmp_path, text)


@pytest.mark.parametrize("flag", ["-rdc=true", "--no-such-flag", "-Xptxas=-dlcm=cg"])
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(tmp_path, flag):
    with pytest.raises(RuntimeError, match=f"cannot honour.*{flag.split('=', 1)[-1]}"):
        build_text(tmp_path, KERNEL.format(1), extra_cuda_cflags=[flag])


def test_what_opforge_refuses_goes_to_nvcc(tmp_path, monkeypatch, capfd):
    if not (Path("/usr/local/cuda/bin/nvcc").exists() and shutil.which("ninja")):
        pytest.skip("it needs nvcc and ninja")
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "1")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    module = build_text(tmp_path, '__managed__ int x;\nextern "C" int seven() { return 7; }')
    assert call(module, "seven") == 7
    (line,) = capfd.readouterr().err.splitlines()
    assert "goes to nvcc" in line
    assert "__managed__" in line


def test_with_jit_off_nothing_goes_to_nvcc(tmp_path, monkeypatch):
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "1")
    monkeypatch.setenv("OPFORGE_JIT", "0")
    with pytest.raises(RuntimeError, match="not in the cache, and OPFORGE_JIT=0"):
        build_text(tmp_path, KERNEL.format(1))


def test_clang_takes_a_dependent_template_without_its_keyword(tmp_path):
    text = """
        struct Doubler { template <int N> __device__ static int times(int x) { return N * x; } };
        template <typename T, typename F>
        __global__ void apply(int* x, F f) { *x = f(T::times<2>(*x)); }
        void launch(int* x) { apply<Doubler><<<1, 1>>>(x, [] __device__(int y) { return y; }); }
    """
    assert built_by_clang(build_text(tmp_path, text)) == ["apply"]


def test_an_openmp_construct_that_is_not_served_fails_the_build(tmp_path):
    source = tmp_path / "tasks.cpp"
    source.write_text("void f(int* x) {\n#pragma omp task\n*x = 1;\n}\n")
    with pytest.raises(RuntimeError, match="__kmpc_omp_task"):
        build(tmp_path, source, extra_cflags=["-fopenmp"])


def test_pip_installs_a_project_that_looks_for_nvcc(tmp_path):
    project = tmp_path / "a project"
    project.mkdir()
    (project / "kernel.cu").write_text(KERNEL.format("VALUE"))
    (project / "ops.cpp").write_text(
        "#include <torch/library.h>\n"
        'TORCH_LIBRARY(small, m) { m.def("twice", [](int64_t x) { return 2 * x; }); }\n'
    )
    setup = """
        import subprocess, setuptools, torch
        from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension
        words = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True).split()
        assert words[words.index("release") + 1] == torch.version.cuda + ","
        flags = {"nvcc": ["-DVALUE=3", "-gencode", "arch=compute_70,code=sm_70", "--threads", "4"]}
        sources = ["ops.cpp", "kernel.cu"]
        setuptools.setup(
            name="small",
            ext_modules=[CUDAExtension("small", sources, extra_compile_args=flags)],
            cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
        )
    """
    (project / "setup.py").write_text(textwrap.dedent(setup))
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--target"]
    done = subprocess.run([*pip, tmp_path / "site", project], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (module,) = (tmp_path / "site").glob("small*.so")
    assert instances(module) == ["set"]
    script = (
        "import sys, torch; torch.ops.load_library(sys.argv[1]); print(torch.ops.small.twice(4))"
    )
    assert run_python(script, module, OPFORGE_EXTENSIONS="") == "8\n"


def test_pytorch_is_left_alone_unless_asked():
    script = """
        import opforge.cpp_extension as ours, torch.utils.cpp_extension as theirs
        ours.load
        print("opforge-" in str(theirs.CUDA_HOME), end=" ")
        ours.patch()
        print("opforge-" in theirs.CUDA_HOME)
    """
    assert run_python(script, OPFORGE_EXTENSIONS="").splitlines()[-1] == "False True"


def test_the_report_says_that_extensions_can_be_built():
    assert opforge.report("9.0")["extensions"] == {"can_build": True, "missing": []}
