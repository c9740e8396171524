"""Unmodified DeepSpeed under its launchers, with OPFORGE_PATCH=1 and no way to compile anything."""

import functools
import json
import re
import sys
from pathlib import Path

import pytest
from training import free_port, only, without_compilers

SCRIPTS = Path(__file__).parent / "scripts"
ADAM = "opforge.ops.adam."


def launcher(name, ranks):
    port = free_port()
    return {
        "deepspeed": [
            "-m",
            "deepspeed.launcher.runner",
            "--num_gpus",
            str(ranks),
            "--master_addr",
            "127.0.0.1",
            "--master_port",
            port,
        ],
        "torchrun": [
            "-m",
            "torch.distributed.run",
            "--nproc_per_node",
            str(ranks),
            "--master_addr",
            "127.0.0.1",
            "--master_port",
            port,
        ],
        "accelerate": [
            "-m",
            "accelerate.commands.launch",
            "--use_deepspeed",
            "--num_processes",
            str(ranks),
            "--main_process_ip",
            "127.0.0.1",
            "--main_process_port",
            port,
        ],
    }[name]


@pytest.fixture
def python(tmp_path):
    return functools.partial(without_compilers(tmp_path), sys.executable)


def assert_same_curve(losses, reference):
    gap = max(abs(ours - theirs) for ours, theirs in zip(losses, reference, strict=True))
    print(f"loss {reference[0]:.3f} to {reference[-1]:.3f}; off by {gap:.1e}")
    assert len(losses) == 100
    assert reference[-1] < 0.7 * reference[0]
    assert losses == pytest.approx(reference, abs=1e-3)


@pytest.mark.parametrize("name", ["deepspeed", "torchrun", "accelerate"])
def test_the_patch_reaches_every_rank(python, tmp_path, name):
    python(*launcher(name, 2), SCRIPTS / "report_rank.py", tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.glob("rank*")} == dict.fromkeys(
        ["rank0", "rank1"], ADAM + "cpu_adam_op"
    )


def test_patching_first_imports_nothing_and_compiles_nothing(python, tmp_path):
    script = """
import sys, opforge
opforge.deepspeed.patch()
assert not {"torch", "deepspeed"} & set(sys.modules)
import deepspeed.launcher.runner as runner
from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad
import torch
op = DeepSpeedCPUAdagrad([torch.zeros(1)]).ds_opt_adagrad
print(op.adagrad_update.__module__, "OPFORGE_" in runner.EXPORT_ENVS)
"""
    output = python("-c", script, OPFORGE_PATCH="0", OPFORGE_CACHE_DIR=str(tmp_path / "cache"))
    assert output.splitlines()[-1] == "opforge.ops.adagrad.cpu_adagrad_op True"
    assert not (tmp_path / "cache").exists()


def test_the_launchers_log_hides_the_remotes_secrets(python):
    script = """
import argparse
from deepspeed.launcher import multinode_runner, runner
exports = multinode_runner.PDSHRunner(argparse.Namespace(user_args=[], user_script=""), "")
for name in ("OPFORGE_REMOTE", "OPFORGE_REMOTE_SECRET"):
    exports.add_export(name, runner.os.environ[name])
runner.logger.warning(f"cmd = {' '.join(exports.exports.values())}")
"""
    secrets = {
        "OPFORGE_REMOTE": "redis://:hunter2@127.0.0.1:1",
        "OPFORGE_REMOTE_SECRET": "it's $ours",
    }
    logged = python("-c", script, **secrets).partition("cmd = ")[2]
    assert logged.count("***") == 2
    assert "hunter2" not in logged
    assert "ours" not in logged


def test_without_the_variable_python_does_not_import_opforge(python):
    assert (
        python("-c", "import sys; print('opforge' in sys.modules)", OPFORGE_PATCH="").strip()
        == "False"
    )


def test_zero2_with_fused_adam_follows_adamw(python, tmp_path, device):
    name = "torchrun" if device == "cpu" else "deepspeed"
    python(*launcher(name, 1), SCRIPTS / "train_zero2.py", "result.json", **only(device))
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["optimizer"], result["op"]) == ("FusedAdam", ADAM + "fused_adam_op")
    assert_same_curve(result["losses"], result["reference"])


def test_a_trainer_with_zero3_offload_and_a_resume_follows_adamw(python, tmp_path, device):
    script = SCRIPTS / "train_trainer.py"
    python(script, "plain", "--steps", "100", **only(device))
    for arguments in (["--steps", "50"], ["--steps", "100", "--resume"]):
        python(*launcher("torchrun", 1), script, "zero3", "--zero3", *arguments, **only(device))
    result, plain = (
        json.loads((tmp_path / name / "result.json").read_text()) for name in ("zero3", "plain")
    )
    assert result["op"] == ADAM + "cpu_adam_op"
    assert_same_curve(result["losses"], plain["losses"])


def test_the_transformer_layer_under_zero3_follows_pytorch(python, tmp_path, cuda):
    python(*launcher("torchrun", 1), SCRIPTS / "train_layers.py", "result.json", **only(cuda))
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["layer"].startswith("opforge.")
    assert_same_curve(result["losses"], result["reference"])


def test_zero3_with_nvme_offload_follows_adamw(python, tmp_path, device):
    # Without a GPU, only this backend pins the buffers that the swappers require to be pinned.
    pinning = {"DS_PIN_MEMORY_BACKEND": "native"} if device == "cpu" else {}
    script = SCRIPTS / "train_nvme.py"
    python(*launcher("torchrun", 1), script, "result.json", **only(device), **pinning)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["op"] == "opforge.ops.aio.async_io_op"
    assert result["swapped"] == ["float32params", "optimizer"][device == "cpu" :]
    assert_same_curve(result["losses"], result["reference"])


def test_zero_takes_our_own_classes_and_resumes_them(python, tmp_path, device):
    script = SCRIPTS / "train_own_classes.py"
    python(*launcher("torchrun", 1), script, "result.json", **only(device))
    result = json.loads((tmp_path / "result.json").read_text())
    for name, losses in result["losses"].items():
        assert losses["ours"] == losses["theirs"], name
        assert losses["ours"][-1] < 0.7 * losses["ours"][0], name
    assert "gradient_clipping" in result["refusals"]["clipping"]
    assert "untested" in result["refusals"]["lamb"]
    assert "ZeRO-Offload" in result["refusals"]["offload"]


def test_the_report_is_ours_when_run_as_a_module(python):
    assert re.search(r"^cpu_adam .*OKAY.* opforge$", python("-m", "deepspeed.env_report"), re.M)


def test_zenflow_trains_with_an_overlapped_step(python, tmp_path):
    script = SCRIPTS / "train_zenflow.py"
    python(*launcher("torchrun", 1), script, "result.json", **only("cpu"))
    losses = json.loads((tmp_path / "result.json").read_text())
    # With or without the patch, the curve depends on when the second process finishes a step.
    assert losses[-1] < 0.15 * losses[0]
