"""Gives opforge's own optimizers to ZeRO in several set-ups, beside DeepSpeed's own."""

import json
import sys
from pathlib import Path

import deepspeed
import opforge
import torch

ON_GPU = deepspeed.get_accelerator().device_name() != "cpu"
OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
HALF_MASTERS = {"bf16": {"enabled": True, "bf16_master_weights_and_grads": True}}
ADAM, ADAGRAD = "adam.DeepSpeedCPUAdam", "adagrad.DeepSpeedCPUAdagrad"
IN_PLACE = "adam.FusedAdam" if ON_GPU else ADAM
# The class, the settings of ZeRO, and other settings.
SET_UPS = {
    **{f"stage {n}": (IN_PLACE, {"stage": n}, {}) for n in (1, 2, 3)},
    **{f"stage {n} offload": (ADAM, {"stage": n} | OFFLOAD, {}) for n in (1, 2, 3)},
    **{f"stage {n} bf16 masters": (ADAM, {"stage": n} | OFFLOAD, HALF_MASTERS) for n in (2, 3)},
    "adagrad": (ADAGRAD, {"stage": 2} | OFFLOAD, {}),
    "lion": ("lion.DeepSpeedCPULion", {"stage": 2} | OFFLOAD, {}),
    "factory": (ADAM, {"stage": 2} | OFFLOAD, {}),
}


def start(make, zero, settings, as_factory=False):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))
    buckets = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    config = {"train_batch_size": 4, "zero_optimization": zero | buckets} | settings
    optimizer = make if as_factory else make(model.parameters())
    return deepspeed.initialize(
        model=model, optimizer=optimizer, model_parameters=model.parameters(), config=config
    )[0]


def train(engine):
    x = torch.arange(32.0).sin().view(4, 8).to(engine.device, engine.module[0].weight.dtype)
    losses = []
    for _ in range(4):
        loss = (engine(x) - x).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses


def maker(package, path, **options):
    part, name = path.split(".")
    return lambda parameters: getattr(getattr(package.ops, part), name)(parameters, 0.01, **options)


def refusal(make, zero):
    try:
        start(make, zero, {})
    except Exception as error:
        return str(error)
    return ""


def main(output):
    result = {}
    for name, (path, zero, settings) in SET_UPS.items():
        theirs = start(
            maker(deepspeed, path), zero, settings | {"zero_force_ds_cpu_optimizer": False}
        )
        first, resumed = (
            start(maker(opforge, path), zero, settings, name == "factory") for _ in range(2)
        )
        losses = train(first)
        first.save_checkpoint(name)
        resumed.load_checkpoint(name)
        result[name] = {"ours": losses + train(resumed), "theirs": train(theirs) + train(theirs)}
    refusals = {
        "clipping": refusal(maker(opforge, "adam.FusedAdam", max_grad_norm=1.0), {"stage": 2}),
        "lamb": refusal(maker(opforge, "lamb.FusedLamb"), {"stage": 2}),
        "offload": refusal(maker(opforge, "adam.FusedAdam"), {"stage": 2} | OFFLOAD),
    }
    Path(output).write_text(json.dumps({"losses": result, "refusals": refusals}))


if __name__ == "__main__":
    main(sys.argv[-1])
