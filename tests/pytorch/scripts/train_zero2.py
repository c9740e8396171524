"""Trains under ZeRO-2 with DeepSpeed's FusedAdam, beside torch.optim.AdamW."""

import json
import sys
from pathlib import Path

import deepspeed
import torch
from tiny_gpt2 import BATCH, make_model, make_sequences

STEPS = 100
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
    plain_model = make_model().to(engine.device)
    plain = torch.optim.AdamW(plain_model.parameters(), **HYPER)
    result = {
        "optimizer": type(optimizer.optimizer).__name__,
        "op": optimizer.optimizer.multi_tensor_adam.__module__,
        "losses": [],
        "reference": [],
    }
    for batch in make_sequences(STEPS * BATCH).to(engine.device).split(BATCH):
        loss = engine(batch, labels=batch).loss
        engine.backward(loss)
        engine.step()
        plain_loss = plain_model(batch, labels=batch).loss
        plain_loss.backward()
        plain.step()
        plain.zero_grad()
        result["losses"].append(loss.item())
        result["reference"].append(plain_loss.item())
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[-1])
