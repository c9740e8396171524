"""Trains DeepSpeed's transformer layers under ZeRO-3, beside the same in plain PyTorch."""

import json
import sys
from pathlib import Path

import deepspeed
import torch
from deepspeed.ops.transformer import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer

sys.path.append(str(Path(__file__).parents[1]))
from layer_reference import layer as in_pytorch

STEPS, BATCH, HIDDEN = 100, 8, 64
HYPER = {"lr": 1e-3, "weight_decay": 0.1}


def main(output):
    torch.manual_seed(0)
    config = DeepSpeedTransformerConfig(BATCH, HIDDEN, -1, 2, 0, 0, 2, 0.02)
    model = torch.nn.Sequential(*(DeepSpeedTransformerLayer(config) for _ in range(2)))
    copies = [
        [each.detach().cuda().requires_grad_() for each in layer.parameters()] for layer in model
    ]
    plain = torch.optim.AdamW([*copies[0], *copies[1]], **HYPER)
    settings = {
        "train_batch_size": BATCH,
        "optimizer": {"type": "Adam", "params": HYPER},
        "gradient_clipping": 0,
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": 1e6,
            "stage3_param_persistence_threshold": 0,
        },
    }
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=settings
    )
    result = {"layer": type(model[0]).__module__, "losses": [], "reference": []}
    for x in torch.randn(STEPS, BATCH, 21, HIDDEN, device="cuda"):
        target = x.roll(1, -1)
        loss = (engine(x) - target).square().mean()
        engine.backward(loss)
        engine.step()
        y = in_pytorch(config, in_pytorch(config, x, copies[0]), copies[1])
        plain_loss = (y - target).square().mean()
        plain_loss.backward()
        plain.step()
        plain.zero_grad()
        result["losses"].append(loss.item())
        result["reference"].append(plain_loss.item())
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[-1])
