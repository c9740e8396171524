"""Trains with ZenFlow's overlapped step, which runs cpu_adam in a second process."""

import json
import sys
from pathlib import Path

import deepspeed
import torch


def main(output):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 32))
    zenflow = {
        "overlap_step": True,
        "topk_ratio": 0.25,
        "select_strategy": "step",
        "select_interval": 4,
        "update_interval": 2,
        "full_warm_up_rounds": 0,
    }
    config = {
        "train_batch_size": 4,
        "optimizer": {"type": "Adam", "params": {"lr": 0.01}},
        "zero_optimization": {
            "stage": 2,
            "offload_optimizer": {"device": "cpu"},
            "reduce_bucket_size": 10_000,
            "zenflow": zenflow,
        },
    }
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    x = torch.randn(4, 32).to(engine.device)
    losses = []
    for _ in range(16):
        loss = (engine(x) - x).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    Path(output).write_text(json.dumps(losses))


if __name__ == "__main__":
    main(sys.argv[-1])
