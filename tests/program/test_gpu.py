"""Whole programs on a real GPU."""

import os
import re
import sys

import pytest
from sandbox import BUILD, ROOT, SLOW_OPS, USE_OP


@pytest.fixture
def sm(machine, gpu):
    return int(machine["devices"][0]["compute_capability"].replace(".", ""))


def test_the_example_compiles_once_and_matches_float64(gpu):
    for compiled in (1, 0):
        assert (
            f"kernels compiled: {compiled}" in gpu.execute(BUILD / "bin/example_adam", "1").stdout
        )


def test_the_example_of_a_users_op_runs(gpu):
    assert (
        "100000 of 100000"
        in gpu.execute(BUILD / "bin/example_scale", ROOT / "examples/scale").stdout
    )


def test_the_examples_of_a_cu_file_run(gpu):
    gpu.execute(BUILD / "bin/example_softplus", ROOT / "examples/softplus.cu")
    output = gpu.execute(
        sys.executable, ROOT / "examples/softplus.py", PYTHONPATH=os.pathsep.join(sys.path)
    ).stdout
    assert "it agrees with PyTorch" in output
    assert "'x' takes const __half*, and was given an array of float32" in output


def test_emulated_half_arithmetic_is_right_as_sm_52_code(gpu, nvrtc12):
    tests = ROOT / "tests/pytorch/test_user_kernels.py"
    output = gpu.execute(
        *(sys.executable, "-m", "pytest", tests, "-k", "half_arithmetic or dispatch or unedited"),
        PYTHONPATH=os.pathsep.join(sys.path),
        OPFORGE_NVRTC=nvrtc12,
        OPFORGE_TEST_TARGET="compute_52",
    ).stdout
    assert " 10 passed" in output


@pytest.mark.parametrize("target", [75, 80])
def test_large_scores_and_wide_layers_are_right_on_the_other_paths(gpu, sm, target):
    if sm < target:
        pytest.skip(f"sm_{sm} cannot run compute_{target}")
    tests = [ROOT / f"tests/pytorch/test_{name}.py" for name in ("attention", "transformer")]
    of_scores = "(large_scores or all_the_weight) and 64 and not float32 and not extras"
    output = gpu.execute(
        *(sys.executable, "-m", "pytest", *tests, "-k"),
        f"({of_scores}) or (all_13_gradients and torch.float16-pre)",
        PYTHONPATH=os.pathsep.join(sys.path),
        OPFORGE_TEST_TARGET=f"compute_{target}",
    ).stdout
    assert " 15 passed" in output


@pytest.mark.parametrize("target", [75, 80])
def test_language_models_attention_is_right_on_the_other_paths(gpu, sm, target):
    if sm < target:
        pytest.skip(f"sm_{sm} cannot run compute_{target}")
    tests = [ROOT / f"tests/pytorch/test_{name}.py" for name in ("llm_attention", "kv_cache")]
    output = gpu.execute(
        *(sys.executable, "-m", "pytest", *tests, "-k"),
        "(every_feature or features_combine or ignored_keys) and bfloat16-64",
        PYTHONPATH=os.pathsep.join(sys.path),
        OPFORGE_TEST_TARGET=f"compute_{target}",
    ).stdout
    assert " 13 passed" in output


def assert_every_op_verifies(gpu, **env):
    ops = gpu.json("report", "--verify", **env)["ops"]
    assert [op for op in ops if not (op["compatible"] and op["verified"])] == []
    return ops


def test_verify_passes(gpu):
    assert len(assert_every_op_verifies(gpu)) >= 4


@pytest.mark.parametrize("target", [52, 61, 70, 75, 80, 86])
def test_the_code_of_older_gpus_is_right_as_ptx(gpu, sm, nvrtc12, target):
    if sm < target:
        pytest.skip(f"sm_{sm} cannot run compute_{target}")
    result = gpu.execute(
        BUILD / "tests/gpu_tests",
        # These depend on the GPU's free memory, and not on the target.
        "--gtest_filter=-*Huge*:*Unloaded*",
        OPFORGE_NVRTC=nvrtc12,
        OPFORGE_TEST_TARGET=f"compute_{target}",
        OPFORGE_LOG="debug",
    )
    assert set(re.findall(r"compiled .* for (\w+) with", result.stderr)) == {f"compute_{target}"}
    assert_every_op_verifies(gpu, OPFORGE_NVRTC=nvrtc12, OPFORGE_TEST_TARGET=f"compute_{target}")


def test_nvrtc_12_0_gives_right_code_for_this_gpu(gpu, nvrtc12):
    assert_every_op_verifies(gpu, OPFORGE_NVRTC=nvrtc12)


@pytest.mark.parametrize("arch", ["8.0+PTX", "native"])
def test_a_bundle_runs_with_no_nvrtc(gpu, sm, arch):
    if sm < 80:
        pytest.skip("the bundle is for 8.0 and later")
    gpu.run("build", "--all", "--arch", arch, "--output", "bundle", **dict.fromkeys(SLOW_OPS))
    ops = assert_every_op_verifies(
        gpu, OPFORGE_PREBUILT="bundle", OPFORGE_NVRTC="none", OPFORGE_CACHE_DIR="empty"
    )
    assert all(op["installed"] for op in ops)


def test_a_child_forked_after_a_report_and_a_compile_can_use_cuda(gpu):
    assert "compiled" in gpu.execute(USE_OP, "fork").stdout


def test_a_gpu_chosen_by_uuid_is_found(gpu):
    uuid = re.search(
        r"UUID: ([\w-]+)", gpu.execute("nvidia-smi", "-L", PATH=os.environ["PATH"]).stdout
    )[1]
    assert gpu.adam_row("--verify", CUDA_VISIBLE_DEVICES=uuid)["verified"]


def test_a_node_with_no_nvrtc_gets_every_op_from_a_worker(gpu, cluster):
    worker = cluster.start_worker(slots=len(os.sched_getaffinity(0)))
    assert_every_op_verifies(gpu, OPFORGE_NVRTC="none")
    stats = gpu.json("cache", "stats")
    assert (stats["compiles"], stats["fetched"]) == (0, worker.log().count(" compiled "))


def test_a_candidate_that_faults_is_named_and_nothing_is_stored(gpu):
    script = """if True:
        import opforge, torch
        module = opforge.compile("template <int Far> __global__ void k(int* x) { x[Far] = 1; }")
        tuned = opforge.autotune(module.k, {"Far": [0, 1 << 30]}, grid=1, block=1)
        tuned(torch.zeros(1, dtype=torch.int32, device="cuda"))"""
    result = gpu.execute(
        sys.executable, "-c", script, status=1, PYTHONPATH=os.pathsep.join(sys.path)
    )
    assert "with Far=1073741824 failed on the GPU" in result.stderr
    assert gpu.json("tuned")["tunings"] == []


def test_the_tutorial_tunes_trains_and_runs_from_its_bundle(gpu, sm):
    gpu.env |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONPYCACHEPREFIX": sys.pycache_prefix}
    run = (sys.executable, ROOT / "examples/softmax.py")
    output = gpu.execute(*run, OPFORGE_RECORD="record").stdout
    first, _, last = (float(line.split()[-1]) for line in output.splitlines())
    assert last < 0.6 * first
    gpu.run("build", "--from", "record", "--arch", str(sm), "--output", "bundle")
    gpu.env |= {"OPFORGE_PREBUILT": "bundle", "OPFORGE_JIT": 0, "OPFORGE_CACHE_DIR": "empty"}
    replayed = gpu.execute(*run, OPFORGE_NVRTC="none", OPFORGE_LOG="debug")
    assert replayed.stdout == output
    assert "no stored choice" not in replayed.stderr
    for tuning in gpu.json("tuned")["tunings"]:
        assert [each["outcome"] for each in tuning["candidates"]] == ["timed"] * 18


def test_a_bundle_from_a_record_serves_its_training_run(gpu, sm):
    gpu.env |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONPYCACHEPREFIX": sys.pycache_prefix}
    runs = [(sys.executable, ROOT / "examples" / name) for name in ("train_bert.py", "softplus.py")]
    outputs = [gpu.execute(*run, OPFORGE_RECORD="record").stdout for run in runs]
    gpu.run("build", "--from", "record", "--arch", str(sm), "--output", "bundle")
    gpu.env |= {"OPFORGE_PREBUILT": "bundle", "OPFORGE_JIT": 0, "OPFORGE_NVRTC": "none"}
    replayed = [gpu.execute(*run, OPFORGE_CACHE_DIR="empty").stdout for run in runs]
    assert "losses agree" in replayed[0]
    assert replayed[1] == outputs[1]
