"""The recipes of docs/recipes.md that train. They download a model of 90 MB from Hugging Face."""

import json
import os
import sys
from pathlib import Path

import pytest
from recipes import blocks_in, save_files
from training import free_port, only, without_compilers


@pytest.fixture
def follow(tmp_path, device):
    """Runs the commands of a section, in a folder with the page's files."""
    save_files(tmp_path)
    run = without_compilers(tmp_path)
    env = only(device) | {
        "PATH": f"{tmp_path / 'bin'}:{Path(sys.executable).parent}",
        "OPFORGE_PATCH": "",
        "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0"),
        "PET_MASTER_PORT": free_port(),
    }
    return lambda title: run("sh", "-ec", "".join(blocks_in(title, "sh")), **env)


def assert_the_loss_fell(checkpoint):
    history = json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]
    losses = [step["loss"] for step in history]
    assert len(losses) == 10
    assert losses[0] == pytest.approx(0.7, abs=0.05)
    assert losses[-1] < 0.8 * losses[0]


def test_the_trainer_learns_with_our_adam(follow, tmp_path):
    follow("Hugging Face's Trainer")
    assert_the_loss_fell(tmp_path / "adam/checkpoint-10")


def test_zero3_with_offload_learns_with_no_compiler(follow, tmp_path):
    follow("ZeRO with offload")
    checkpoint = tmp_path / "zero3/checkpoint-10"
    assert_the_loss_fell(checkpoint)
    assert list(checkpoint.glob("global_step10/*zero_pp_rank_0*optim_states.pt"))
