import os
import pty
import shutil
import sys

import pytest
from sandbox import BUILD, HOST_OPS, KERNEL, adam_in

HALF_OPERATIONS = {
    "half_operators",
    "half2_operators",
    "h2sqrt",
    "h2rsqrt",
    "bf16_operators",
    "half_atomics",
}


def link_libraries(nvrtc, folder):
    folder.mkdir(parents=True)
    for library in nvrtc.parent.glob("libnvrtc*"):
        (folder / library.name).symlink_to(library)
    return folder / nvrtc.name


def missing_half_operations(box, *arguments):
    targets = box.json("report", "--hide_operator_status", *arguments)["targets"]
    assert all(set(target["half_precision"]) == HALF_OPERATIONS for target in targets)
    return {
        t["name"]: {name for name, works in t["half_precision"].items() if not works}
        for t in targets
    }


def test_the_table_has_ds_reports_layout(box):
    lines = box.run("report", "--arch", "8.0").stdout.splitlines()
    assert lines[0] == "-" * 50
    assert "op name ................ installed .. compatible" in lines
    assert "fused_adam ............. [NO] ....... [OKAY]" in lines
    assert any(line.startswith("shared memory (/dev/shm) size .... ") for line in lines)


def test_ds_reports_two_flags_hide_their_parts(box):
    assert "[WARNING]" in box.run("report").stdout
    quiet = box.run("report", "--hide_errors_and_warnings", OPFORGE_PREBUILT="/nowhere")
    assert "[WARNING]" not in quiet.stdout
    assert quiet.stderr == ""
    environment = box.run("report", "--hide_operator_status", "--arch", "8.0").stdout
    assert environment.startswith("opforge general environment info:")
    assert box.json("cache", "stats")["entries"] == 0


@pytest.mark.parametrize(("no_color", "coloured"), [(None, True), ("1", False)])
def test_colour_needs_a_terminal_and_no_no_color(box, no_color, coloured):
    ours, theirs = pty.openpty()
    box.execute(
        box.program, "report", "--hide_errors_and_warnings", stdout=theirs, NO_COLOR=no_color
    )
    os.close(theirs)
    assert (b"\033[" in os.read(ours, 65536)) == coloured
    os.close(ours)
    assert "\033[" not in box.run("report").stdout


def test_compatible_is_earned_by_a_compile_that_is_then_cached(box):
    cold = box.run("report", "--arch", "8.0", OPFORGE_LOG="debug").stderr
    assert "compiled fused_adam update<fp32> for sm_80" in cold
    assert "compiling" not in box.run("report", "--arch", "8.0", OPFORGE_LOG="debug").stderr


def test_a_gpu_too_old_for_this_nvrtc_is_a_no_with_cause_and_remedy(box):
    box.fake_gpus("61 80")
    row = box.adam_row()
    assert not row["compatible"]
    assert [target["compatible"] for target in row["targets"]] == [False, True]
    assert row["reason"].startswith(
        "cannot build fused_adam for sm_61 (Fake 61): NVRTC 13.0 starts at sm_75."
    )
    assert "pip install nvidia-cuda-nvrtc-cu12" in row["reason"]


def test_a_fallback_is_okay_and_says_so(box, nvrtc12):
    row = box.adam_row("--arch", "12.0", OPFORGE_NVRTC=nvrtc12)
    assert row["compatible"]
    assert row["targets"][0]["runs_as"] == "compute_90"
    assert "NVRTC 12.0 ends at sm_90" in row["notes"][0]


def test_it_lists_the_gpus_that_the_driver_enumerates(box):
    box.fake_gpus("90 80", driver=13010)
    report = box.json(
        "report",
        CUDA_VISIBLE_DEVICES="GPU-8932f937-d72c,MIG-GPU-8932f937/1/0",
        TORCH_CUDA_ARCH_LIST="5.2",
    )
    assert [device["compute_capability"] for device in report["devices"]] == ["9.0", "8.0"]
    assert [target["name"] for target in report["targets"]] == ["sm_90a", "sm_80"]
    assert "wgmma" in report["targets"][0]["features"]
    assert report["driver"] == {"cuda_version": "13.1"}
    assert adam_in(report)["compatible"]


def test_arch_answers_for_gpus_that_are_not_there(box):
    box.fake_gpus("90")
    assert [t["name"] for t in box.json("report", "--arch", "Ampere 10.0f+PTX")["targets"]] == [
        "sm_80",
        "sm_86",
        "sm_100f",
    ]
    assert "'Amper'" in box.run("report", "--arch", "Amper", status=2).stderr


def test_half_precision_depends_on_target_headers_and_flags(box, nvrtc12):
    assert missing_half_operations(box, "--arch", "7.5") == {"sm_75": set()}
    assert missing_half_operations(box, "--arch", "7.5", "-D__CUDA_NO_HALF2_OPERATORS__") == {
        "sm_75": {"half2_operators"}
    }
    box.env["OPFORGE_NVRTC"] = nvrtc12
    assert missing_half_operations(box, "--arch", "5.2 6.1 7.5 8.0") == {
        "sm_52": HALF_OPERATIONS,
        "sm_61": {"bf16_operators", "half_atomics"},
        "sm_75": {"bf16_operators"},
        "sm_80": set(),
    }


def test_with_no_headers_it_says_so_and_builtin_ops_work(bare, nvrtc13):
    shutil.copytree(
        nvrtc13.parent,
        bare.folder / "lone/lib",
        ignore=shutil.ignore_patterns("*alt*", "libcu*", "libnvJ*"),
    )
    bare.env["OPFORGE_NVRTC"] = bare.folder / "lone"
    report = bare.json("report", "--arch", "8.0")
    assert adam_in(report)["compatible"]
    assert report["cuda_headers"] is None
    assert report["targets"][0]["half_precision"] is None
    assert "no CUDA 13 headers" in report["targets"][0]["half_precision_problem"]
    op = bare.op("#include <cuda_fp16.h>\n" + KERNEL)
    assert (
        "pip install 'nvidia-cuda-runtime"
        in bare.run("build", op, "--arch", "8.0", status=1).stderr
    )


def test_with_nothing_installed_it_says_what_is_missing_and_where_it_looked(bare):
    report = bare.json("report", "--arch", "8.0", CUDA_HOME="/no/such/cuda")
    assert (report["nvrtc"], report["devices"], report["cublaslt"]) == (None, [], None)
    reason = adam_in(report)["reason"]
    for part in (
        "no NVRTC was found",
        "CUDA_HOME (/no/such/cuda, which does not exist)",
        "pip install",
    ):
        assert part in reason
    assert "--arch" in bare.adam_row()["reason"]


def test_nvrtcs_are_found_everywhere_in_order(bare, nvrtc12):
    folders = {
        "process": "loaded",
        "pip": "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib",
        "conda": "conda/targets/x86_64-linux/lib",
        "CUDA_HOME": "toolkit/lib64",
        "system": "root/usr/local/cuda-12.0/lib64",
    }
    for folder in folders.values():
        shutil.copytree(nvrtc12.parent, bare.folder / folder)
    (bare.folder / "toolkit/lib64/libcublasLt.so.12.4.5.8").touch()
    (bare.folder / "toolkit/lib64/libcublasLt.so.12").symlink_to("libcublasLt.so.12.4.5.8")
    report = bare.json(
        "report",
        LD_PRELOAD=bare.folder / "loaded" / nvrtc12.name,
        VIRTUAL_ENV="venv",
        CONDA_PREFIX="conda",
        CUDA_HOME="toolkit",
    )
    assert [(nvrtc["origin"], nvrtc["path"]) for nvrtc in report["nvrtcs"]] == [
        (origin, str(bare.folder / folder / nvrtc12.name)) for origin, folder in folders.items()
    ]
    assert report["cublaslt"]["version"] == "12.4.5.8"


def test_the_layer_needs_a_cublaslt_that_suits_the_gpu(bare, nvrtc12):
    def layer_on(arch):
        report = bare.json("report", "--arch", arch, OPFORGE_NVRTC=nvrtc12, CUDA_HOME="toolkit")
        return next(op for op in report["ops"] if op["name"] == "transformer")

    lacking = layer_on("8.0")
    assert not lacking["compatible"]
    assert "pip install 'nvidia-cublas==13.*'" in lacking["reason"]
    (bare.folder / "toolkit/lib64").mkdir(parents=True)
    (bare.folder / "toolkit/lib64/libcublasLt.so.13").touch()
    assert layer_on("8.0")["compatible"]
    assert "pip install nvidia-cublas-cu12" in layer_on("6.1")["reason"]


@pytest.mark.parametrize(("driver", "version"), [(13000, "13.0"), (12040, "12.0")])
def test_of_several_nvrtcs_one_that_suits_the_driver_is_chosen(
    bare, nvrtc12, nvrtc13, driver, version
):
    link_libraries(nvrtc13, bare.folder / "site/nvidia/cu13/lib")
    link_libraries(nvrtc12, bare.folder / "toolkit/lib64")
    bare.fake_gpus("80", driver)
    report = bare.json("report", PYTHONPATH="site", CUDA_HOME="toolkit")
    assert report["nvrtc"]["version"] == version
    assert adam_in(report)["compatible"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (lambda _: b"not a library", "not a 64-bit shared library"),
        (lambda nvrtc: nvrtc.read_bytes()[:1000000], "is truncated"),
        (lambda _: (BUILD / "tests/libfaults.so").read_bytes(), "no function nvrtcVersion"),
        (lambda nvrtc: nvrtc.read_bytes(), "libnvrtc-builtins.so.12.0"),
    ],
    ids=["missing", "garbage", "truncated", "another library", "no builtins"],
)
def test_a_broken_nvrtc_is_a_no_with_the_cause(bare, nvrtc12, content, cause):
    library = bare.folder / "libnvrtc.so.12"
    if content:
        library.write_bytes(content(nvrtc12))
    report = bare.json("report", "--arch", "8.0", OPFORGE_NVRTC=library)
    assert report["nvrtc"] is None
    assert not adam_in(report)["compatible"]
    assert cause in adam_in(report)["reason"]


@pytest.mark.parametrize(
    ("gpus", "driver", "env", "cause"),
    [
        ("80", 0, {}, "stub"),
        ("80", 11080, {}, "supports CUDA 11.8"),
        ("", 13000, {"CUDA_VISIBLE_DEVICES": "7"}, "CUDA_VISIBLE_DEVICES, which is '7'"),
        ("80", 13000, {"FAKE_CUDA_INIT": 803}, "does not start"),
        ("80", 13000, {"FAKE_CUDA_INIT": "crash"}, "ended by signal 6"),
    ],
)
def test_a_broken_driver_is_a_no_with_the_cause(box, gpus, driver, env, cause):
    box.fake_gpus(gpus, driver)
    report = box.json("report", "--verify", **env)
    assert report["devices"] == []
    assert not adam_in(report)["compatible"]
    assert cause in adam_in(report)["reason"]
    assert adam_in(report)["verified"] is None


def test_a_missing_helper_is_reported(bare):
    (bare.folder / "prefix/lib/opforge/opforge-helper").unlink()
    assert "opforge-helper" in bare.adam_row()["reason"]


def test_verify_fails_on_a_wrong_result(box):
    box.fake_gpus("80")  # It runs no kernel.
    row = box.adam_row("--verify", status=1)
    assert row["verified"] is False
    assert "float64 reference" in row["verify_detail"]


def test_the_json_survives_a_path_that_is_not_utf8(box):
    assert box.json("report", OPFORGE_CACHE_DIR=os.fsdecode(b"caf\xe9"))["cache"]["folders"][
        0
    ].endswith("caf\ufffd")


def test_python_gives_the_same_report_and_starts_no_cuda(box):
    box.fake_gpus("80")
    script = """
import opforge, os, sys
assert "torch" not in sys.modules
print(os.getpid(), opforge.report()["ops"], sep="\\n")
opforge.report("Amper")
"""
    result = box.execute(sys.executable, "-c", script, status=1, PYTHONPATH=BUILD / "python")
    pid, ops = result.stdout.splitlines()
    assert ops == str(box.json("report")["ops"])
    assert pid not in box.driver_log("init")
    assert "ValueError: 'Amper'" in result.stderr


def test_cpu_ops_are_installed_and_verify_with_no_gpu_and_no_nvrtc(bare):
    rows = {op["name"]: op for op in bare.json("report", "--verify")["ops"]}
    for name in HOST_OPS:
        assert (rows[name]["installed"], rows[name]["compatible"], rows[name]["verified"]) == (
            True,
            True,
            True,
        )


def test_the_torch_rows_come_from_its_files(bare):
    package = bare.folder / "site/torch"
    package.mkdir(parents=True)
    (package / "version.py").write_text(
        "__version__ = '2.4.1+cu121'\ncuda: Optional[str] = '12.1'\nhip: Optional[str] = None\n"
    )
    assert bare.json("report")["torch"] is None
    assert bare.json("report", PYTHONPATH="site")["torch"] == {
        "path": str(package),
        "version": "2.4.1+cu121",
        "cuda_version": "12.1",
    }
    assert "torch hip version ................ None" in bare.run("report", PYTHONPATH="site").stdout


@pytest.mark.parametrize(
    "variable", ["LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"]
)
def test_local_ranks_share_the_cpus(box, variable):
    alone = box.json("report", OMP_NUM_THREADS=1)["cpu"]
    assert alone["op_threads"] == alone["usable_cpus"]
    assert box.json("report", **{variable: 2})["cpu"]["op_threads"] == max(
        1, alone["usable_cpus"] // 2
    )


def test_is_compatible_compiles_nothing_and_starts_no_cuda(box):
    script = "from opforge.ops.op_builder import *; print(FusedLambBuilder().is_compatible(True))"
    command = (sys.executable, "-c", script)
    box.env["PYTHONPATH"] = BUILD / "python"
    box.fake_gpus("80")
    assert box.execute(*command).stdout == "True\n"
    assert (box.driver_log("init"), box.cache.exists()) == ([], False)
    refused = box.execute(*command, OPFORGE_NVRTC="none")
    assert (refused.stdout, "OPFORGE_NVRTC=none" in refused.stderr) == ("False\n", True)
    box.compiles("fused_lamb", "--output", "out")
    assert box.execute(*command, OPFORGE_NVRTC="none", OPFORGE_PREBUILT="out").stdout == "True\n"
    assert box.execute(*command, FAKE_CUDA_VERSION=0).stdout == "False\n"
