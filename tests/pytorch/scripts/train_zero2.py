"""Trains under ZeRO-2 with DeepSpeed's FusedAdam, beside torch.optim.AdamW."""

import json
import sys
from pathlib import Path

import deepspeed
from tiny_gpt2 import BATCH, make_model, train_beside_adamw

HYPER = {"lr": 1e-3, "weight_decay": 0.1}


def main(output):
    config = {
        "train_batch_size": BATCH,
        "optimizer": {"type": "Adam", "params": HYPER},
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1e6, "allgather_bucket_size": 1e6},
    }
    model = make_model()
    engine, optimizer, _, _ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    result = train_beside_adamw(engine, HYPER)
    result["optimizer"] = type(optimizer.optimizer).__name__
    result["op"] = optimizer.optimizer.multi_tensor_adam.__module__
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[-1])
