"""On each of two ranks: an accelerated model, wrapped each way, must train as one plain process."""

import copy
import os
import sys
from pathlib import Path

import opforge
import torch
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from torch import distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

sys.path.insert(0, str(Path(__file__).parents[1]))
import accelerated

device, *ways = sys.argv[1:]
distributed.init_process_group("gloo")
if device == "cuda":
    torch.cuda.set_device(0)
else:
    accelerated.stand_in()
rank, mesh = distributed.get_rank(), DeviceMesh.from_group(distributed.group.WORLD, device)
torch.manual_seed(0)
start = accelerated.model_of("qwen3").to(device)
batches = torch.randint(1, 200, (3, 2, 40), device=device)


def adam(model):
    return (FusedAdam if device == "cuda" else DeepSpeedCPUAdam)(model.parameters(), eps=1e-3)


def losses_of(model, optimizer, rows):
    losses = []
    for batch in batches[:, rows]:
        out = model(batch, labels=batch, use_cache=False)
        if not losses and rows != slice(None):
            assert out._logits._logits is None
            with torch.no_grad():
                torch.testing.assert_close(out.logits, start(batch).logits, atol=1e-4, rtol=1e-4)
        losses.append(out.loss.detach())
        if optimizer is None:
            model.backward(out.loss)
            model.step()
        else:
            out.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return torch.stack(losses)


def wrapped(model, way):
    if way.startswith("zero"):
        import deepspeed

        settings = {
            "train_batch_size": 2,
            "gradient_clipping": 0,
            "zero_optimization": {"stage": int(way[-1])},
        }
        if way == "zero3":
            settings["zero_optimization"]["stage3_param_persistence_threshold"] = 0
            # Over gloo on a GPU, its defaults change a plain model's losses too.
            settings["zero_optimization"]["reduce_scatter"] = False
            settings["communication_data_type"] = "fp32"
        return deepspeed.initialize(model=model, optimizer=adam(model), config=settings)[0], None
    if way == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model), adam(model)
    for part in [*model.model.layers, *([model.lm_head] if way == "fsdp-head" else []), model]:
        policy = MixedPrecisionPolicy(output_dtype=torch.float32)
        fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=True)
    return model, adam(model)


plain = copy.deepcopy(start)
expected = losses_of(plain, adam(plain), slice(None))
for each_way in ways:
    ours = copy.deepcopy(start)
    opforge.accelerate(ours)
    found = losses_of(*wrapped(ours, each_way), slice(rank, rank + 1))
    distributed.all_reduce(found)
    torch.testing.assert_close(found / 2, expected, rtol=1e-5, atol=0)
    print("matched", each_way)
distributed.barrier()
sys.stdout.flush()
# A thread of gloo's may still want Python while that shuts down, which aborts.
os._exit(0)
