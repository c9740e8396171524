"""Two real processes over gloo, which lets them share one GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from training import free_port, only, without_compilers


def on_two_ranks(folder, script, device, *arguments):
    run = without_compilers(folder)
    env = only(device) | {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "OMP_NUM_THREADS": "1"}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    env |= {"PYTHONFAULTHANDLER": "1"}
    command = [sys.executable, Path(__file__).parent / "scripts" / script, device, *arguments]
    with ThreadPoolExecutor() as pool:
        first, _ = pool.map(lambda rank: run(*command, RANK=rank, **env), "01")
    return first


def test_optimizers_over_shards_match_one_rank_and_reshard(device, tmp_path):
    assert "matched" in on_two_ranks(tmp_path, "step_shards.py", device, tmp_path)


def test_an_accelerated_model_trains_under_ddp_fsdp2_and_zero(device, tmp_path):
    ways = ["ddp", "fsdp", "fsdp-head", "zero2", "zero3"]
    assert on_two_ranks(tmp_path, "train_accelerated.py", device, *ways).count("matched") == 5
