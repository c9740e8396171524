"""Trains under ZeRO-3 with parameters and optimizer state on disk, beside torch.optim.AdamW."""

import json
import sys
from pathlib import Path

import deepspeed
from tiny_gpt2 import BATCH, make_model, train_beside_adamw

# DeepSpeed keeps tensors below 1 MiB in memory.
WIDTH = 256
HYPER = {"lr": 2e-4, "weight_decay": 0.1}


def main(output):
    folder = Path("nvme").absolute()
    offload = {"device": "nvme", "nvme_path": str(folder), "pin_memory": True}
    config = {
        "train_batch_size": BATCH,
        "optimizer": {"type": "Adam", "params": HYPER},
        "gradient_clipping": 0,
        "zero_optimization": {
            "stage": 3,
            "offload_optimizer": offload,
            "stage3_param_persistence_threshold": 0,
            # In so small a model, prefetching meets a parameter twice, and DeepSpeed asserts.
            "stage3_prefetch_bucket_size": 0,
            "reduce_bucket_size": 1e6,
            "sub_group_size": 500_000,
        },
        "aio": {"block_size": 1 << 17, "queue_depth": 8, "intra_op_parallelism": 2},
    }
    # On the CPU, DeepSpeed 0.19 swaps parameters as bf16 whatever they are.
    if deepspeed.get_accelerator().device_name() != "cpu":
        buffers = {"buffer_count": 16, "buffer_size": 1 << 20, "max_in_cpu": 0}
        config["zero_optimization"]["offload_param"] = offload | buffers
    model = make_model(WIDTH)
    engine, optimizer, _, _ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    result = train_beside_adamw(engine, HYPER)
    result["op"] = type(optimizer.optimizer_swapper.aio_handle).__module__
    result["swapped"] = sorted({file.parent.parent.name for file in folder.rglob("*.swp")})
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[-1])
