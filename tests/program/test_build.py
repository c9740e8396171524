import os
import pty
import re
import signal

import pytest
from sandbox import (
    ADAM_VARIANTS,
    KERNEL,
    ROOT,
    SLOW_KERNEL,
    children_of,
    is_running,
    wait_until,
)

CONTAINER_LIST = "5.2 6.0 6.1 7.0 7.5 8.0 8.6+PTX"


def test_the_debug_log_gives_each_compiles_target_and_resources(box):
    log = box.run("build", box.op(), "--arch", "8.0", OPFORGE_LOG="debug").stderr
    resources = r"\([1-9]\d* registers, 0 bytes of stack, 0 spilled\)"
    assert re.search(rf": compiled .* for sm_80 .*{resources}", log)


def test_a_second_build_compiles_nothing(box):
    command = ("build", "fused_adam", "--arch", "8.0+PTX")
    first, second = box.json(*command), box.json(*command)
    assert (first["compiled"], first["cached"], first["failed"]) == (2 * ADAM_VARIANTS, 0, 0)
    assert (second["compiled"], second["cached"]) == (0, 2 * ADAM_VARIANTS)
    assert first["targets"] == second["targets"] == ["sm_80", "compute_80"]


def test_a_copy_of_a_builtin_ops_folder_is_the_same_op(box):
    assert box.compiles(ROOT / "ops/fused_adam", "-I", ROOT, "--output", "copy") == ADAM_VARIANTS
    assert box.compiles("fused_adam", OPFORGE_PREBUILT="copy") == 0


def test_an_inherited_list_skips_what_this_nvrtc_cannot_build(box):
    result = box.json("build", box.op(), TORCH_CUDA_ARCH_LIST=CONTAINER_LIST)
    assert result["targets"] == ["sm_75", "sm_80", "sm_86", "compute_86"]
    assert [skip["target"] for skip in result["skipped"]] == ["sm_52", "sm_60", "sm_61", "sm_70"]
    assert "NVRTC 13.0 starts at sm_75. Install NVRTC 12" in result["skipped"][0]["reason"]


def test_an_inherited_list_with_nothing_to_build_fails(box):
    assert "no target of" in box.run("build", "--all", status=1, OPFORGE_ARCH_LIST="6.1").stderr


def test_an_unbuildable_target_named_with_arch_fails_and_writes_no_bundle(box):
    result = box.json("build", box.op(), "--arch", CONTAINER_LIST, "--output", "out", status=1)
    assert len(result["skipped"]) == 4
    assert not (box.folder / "out").exists()


def test_each_target_gets_an_nvrtc_that_builds_it(box, nvrtc12, nvrtc13):
    path = f"{nvrtc13.parent}:{nvrtc12.parent}"
    result = box.json(
        "build", box.op(), "--arch", "5.2;12.0", OPFORGE_NVRTC=None, LD_LIBRARY_PATH=path
    )
    assert result["targets"] == ["sm_52", "sm_120"]


def test_the_flag_beats_opforges_variable_which_beats_torchs(box):
    def targets(*flag, **env):
        return box.json("build", box.op(), *flag, TORCH_CUDA_ARCH_LIST="7.5", **env)["targets"]

    assert targets("--arch", "9.0a", "--arch=10.0f", OPFORGE_ARCH_LIST="8.0") == [
        "sm_90a",
        "sm_100f",
    ]
    assert targets("--arch", "", OPFORGE_ARCH_LIST="'sm_80'") == ["sm_80"]
    assert targets(OPFORGE_ARCH_LIST=" ") == ["sm_75"]


def test_with_no_list_the_visible_gpus_are_the_targets(box):
    box.fake_gpus("90 80 80")
    assert box.json("build", box.op())["targets"] == ["sm_80", "sm_90"]
    assert box.json("build", box.op(), "--arch", "native")["targets"] == [
        "sm_80",
        "sm_90",
        "compute_90",
    ]


@pytest.mark.parametrize("arch", [(), ("--arch", "native")])
def test_with_no_gpu_and_no_list_it_names_the_flag(box, arch):
    assert "--arch" in box.run("build", "--all", *arch, status=1).stderr


def test_an_op_with_a_hopper_path_gets_sm90a_and_portable_ptx(box):
    source = """#if OPFORGE_HAS_WGMMA
__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }
#endif
"""
    op = box.op(source + KERNEL, 'uses = ["wgmma"]')
    assert box.json("build", op, "--arch", "9.0+PTX")["targets"] == ["sm_90a", "compute_90"]
    assert "#define OPFORGE_HAS_WGMMA 1" in box.run("source", op, "--arch", "9.0").stdout


def test_a_target_without_a_required_feature_is_skipped_with_the_reason(box):
    result = box.json("build", box.op(top='requires = ["bf16"]'), OPFORGE_ARCH_LIST="7.5 8.0")
    assert result["targets"] == ["sm_80"]
    assert "requires bf16" in result["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--all", "--arch", "8.0 Amper"], {}, "'Amper' in --arch"),
        (["--all"], {"TORCH_CUDA_ARCH_LIST": "8.0;9.9"}, "'9.9' in TORCH_CUDA_ARCH_LIST"),
        (["fused_adma", "--arch", "8.0"], {}, "'fused_adma' is neither a built-in op"),
        (["--arch", "8.0"], {}, "--all"),
        (["--all", "--arch", "8.0"], {"MAX_JOBS": "many"}, "MAX_JOBS='many'"),
        (["--all", "--arch", "8.0", "-j", "0"], {}, "--jobs"),
        (["--all", "--arch", "8.0", "-DX"], {}, "given by path"),
        (["op", "--arch", "8.0", "-D", "X=1\n#error"], {}, "is not a define"),
        (["op", "--arch", "8.0", "-I", "nowhere"], {}, "no include folder 'nowhere'"),
        (["op", "--arch", "8.0", "--output", "op"], {}, "holds other files"),
        (["op", "--frobnicate"], {}, "--frobnicate"),
    ],
)
def test_bad_usage_is_named_and_changes_nothing(box, arguments, env, cause):
    box.op()
    assert cause in box.run("build", *arguments, status=2, **env).stderr
    assert not box.cache.exists()


def test_bad_usage_gives_json_when_asked(box):
    assert "--bogus" in box.json("build", "--bogus", status=2)["errors"][0]


def test_a_malformed_manifest_gets_its_file_line_and_cause(box):
    op = box.op(top="requires = [bf16]")
    assert f"{op}/op.toml:2: " in box.json("build", "op", "--arch", "8.0", status=1)["errors"][0]
    (box.op() / "pair.cu").unlink()
    assert (
        f"{op}/op.toml:4: there is no file {op}/pair.cu" in box.run("source", op, status=1).stderr
    )


@pytest.mark.parametrize("nvrtc", ["nvrtc12", "nvrtc13"])
def test_a_compile_error_points_at_the_ops_own_file_and_line_once(box, request, nvrtc):
    headers = {"sub dir/é.cuh": "#pragma once\n\n__device__ int f() { return oops; }\n"}
    op = box.op('#include "sub dir/é.cuh"\n' + KERNEL, headers=headers)
    result = box.json(
        "build", op, "--arch", "7.5 8.0", status=1, OPFORGE_NVRTC=request.getfixturevalue(nvrtc)
    )
    assert (result["failed"], result["targets"]) == (2, [])
    (error,) = result["errors"]
    assert f'{op}/sub dir/é.cuh(3): error: identifier "oops" is undefined' in error


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", '/op.toml(3): error: identifier "pair" is undefined'),
        ("__device__ void pair() {}", "__global__"),
    ],
)
def test_an_entry_that_is_no_kernel_is_an_error(box, source, cause):
    stderr = box.run("build", box.op(source), "--arch", "8.0", status=1).stderr
    assert cause in stderr
    assert "__nv_name_map" not in stderr


def test_defines_include_folders_and_options_reach_the_compiler_as_given(box):
    source = """#include <lib.h>
#include CHOSEN
static_assert(sum(ARGS) == 3 && sizeof(TEXT) == 12 && FLAG == 1 && chosen && __cplusplus == 201703);
"""
    op = box.op(
        source + KERNEL,
        'options = ["--std=c++17"]',
        headers={"chosen.h": "constexpr bool chosen = true;"},
    )
    (box.folder / "lib.h").write_text(
        "constexpr __device__ int sum(int a, int b) { return a + b; }"
    )
    defines = ["-DARGS=1, 2", "-D", 'TEXT="$(x); -I /a"', "-DFLAG", '-DCHOSEN="chosen.h"']
    assert box.json("build", "-I", ".", *defines, op, "--arch", "8.0")["compiled"] == 1


def test_ds_build_variables_leave_ops_out_and_cpu_ops_need_no_target(box):
    result = box.json("build", "--all", DS_BUILD_FUSED_ADAM=0, DS_BUILD_FUSED_LAMB=0)
    assert (result["compiled"], result["targets"]) == (0, [])
    assert "runs on the CPU" in box.run("source", "cpu_adam", status=2).stderr


def test_an_op_that_requires_wgmma_builds_for_hopper_without_its_ptx(box):
    assert box.json("build", box.op(top='requires = ["wgmma"]'), "--arch", "Hopper")["targets"] == [
        "sm_90a"
    ]


def test_cuda_headers_that_include_their_neighbours_work(box):
    op = box.op("#include <mma.h>\n#include <cooperative_groups.h>\n#warning careful\n" + KERNEL)
    assert f"{op}/pair.cu(3): warning" in box.run("build", op, "--arch", "8.0").stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("#define S(x) #x\n#include S(c/cfg.h)\n", "c/cfg.h"),
        ('#include_next "a/cfg.h"\n', "cannot tell which file"),
        ('#include "a/x.h"\n#include "b/x.h"\n', "two files"),
        ('#define NAME "a/cfg.h"\n#if __has_include(NAME)\n#error found\n#endif\n', "found"),
    ],
)
def test_an_include_is_never_silently_misread(box, source, cause):
    computed = '#undef H\n#define H "cfg.h"\n#include H\n'
    headers = {"a/x.h": computed, "b/x.h": computed, "a/cfg.h": "", "b/cfg.h": ""}
    assert (
        cause
        in box.run(
            "build", box.op(source + KERNEL, headers=headers), "--arch", "8.0", status=1
        ).stderr
    )
    assert box.compiles(box.op(f"#if 0\n{source}#endif\n{KERNEL}", headers=headers)) == 1


def test_a_header_is_never_taken_from_the_working_directory(box):
    (box.folder / "stray.h").write_text("")
    op = box.op('#include "stray.h"\n' + KERNEL)
    assert "stray.h" in box.run("build", op, "--arch", "8.0", status=1).stderr


def test_a_compile_past_its_time_limit_is_stopped(box):
    result = box.run(
        "build", box.op(SLOW_KERNEL), "--arch", "8.0", status=1, OPFORGE_TEST_COMPILE_MS=100
    )
    assert "time limit" in result.stderr


def test_a_compiler_that_crashes_fails_one_variant_and_not_the_build(box):
    op = box.op(f"#if OPFORGE_SM == 75\n{SLOW_KERNEL}#else\n{KERNEL}#endif\n")
    box.compiles(op)
    build = box.start(box.program, "build", op, "--arch", "7.5 8.6", "-j1")
    os.kill(wait_until(lambda: children_of(build))[0], signal.SIGSEGV)
    result = box.finish(build, status=1)
    assert "1 compiled, 0 cached, 1 failed" in result.stdout
    assert "was ended by signal 11" in result.stderr


def test_ctrl_c_leaves_a_sound_cache_and_no_process(box):
    op = box.op(
        f"#if OPFORGE_SM > 80 && SLOW\n{SLOW_KERNEL}#else\n{KERNEL}#endif\n", 'defines = ["SLOW"]'
    )
    command = ("build", op, "--arch", "7.5 8.0 8.6 8.9", "-j2", "--output", "out")
    build = box.start(box.program, *command)
    wait_until(lambda: box.json("cache", "stats")["entries"] == 2)
    helpers = wait_until(lambda: children_of(build))
    os.killpg(build.pid, signal.SIGINT)
    assert "interrupted" in box.finish(build, status=-signal.SIGINT).stderr
    wait_until(lambda: not any(map(is_running, helpers)))
    assert not (box.folder / "out").exists()
    assert box.json("cache", "verify")["removed"] == 0
    result = box.json(*command)
    assert (result["compiled"], result["cached"]) == (2, 2)


def test_a_progress_bar_shows_only_on_a_terminal(box):
    ours, theirs = pty.openpty()
    box.execute(box.program, "build", box.op(), "--arch", "7.5 8.0", stderr=theirs)
    os.close(theirs)
    assert "#" * 20 + " " * 20 + "] 1/2" in os.read(ours, 4096).decode()
    os.close(ours)
    assert box.run("build", "op", "--arch", "8.6").stderr == ""


def test_source_prints_each_variant_without_nvrtc(box):
    source = box.run("source", "fused_adam", "--arch", "sm_61", OPFORGE_NVRTC="none").stdout
    assert source.count("#define OPFORGE_HAS_BF16 0") == ADAM_VARIANTS
    assert "opforge::adam::update<float, float>" in source


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["cache"], ["source"]])
def test_a_missing_or_unknown_command_is_bad_usage(box, arguments):
    result = box.run(*arguments, status=2)
    assert result.stderr
    assert not result.stdout
