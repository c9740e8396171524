"""An ordinary Trainer script, with or without ZeRO-3 and CPU offload."""

import argparse
import json
from pathlib import Path

from tiny_gpt2 import BATCH, make_model, make_sequences
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

ZERO3 = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "optimizer": {
        "type": "AdamW",
        "params": dict.fromkeys(["lr", "betas", "eps", "weight_decay"], "auto"),
    },
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu"},
        "offload_param": {"device": "cpu"},
        "reduce_bucket_size": "auto",
    },
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--zero3", action="store_true")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--local_rank")
    options = parser.parse_args()
    make_model().save_pretrained(options.folder / "initial")
    arguments = TrainingArguments(
        output_dir=options.folder,
        max_steps=options.steps,
        per_device_train_batch_size=BATCH,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        optim="adamw_torch",
        logging_steps=1,
        save_steps=50,
        report_to=[],
        disable_tqdm=True,
        deepspeed=ZERO3 if options.zero3 else None,
    )
    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(options.folder / "initial"),
        args=arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in make_sequences(100 * BATCH)],
    )
    trainer.train(resume_from_checkpoint=options.resume or None)
    result = {"losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]}
    if options.zero3:
        result["op"] = trainer.model_wrapped.optimizer.optimizer.ds_opt_adam.adam_update.__module__
    (options.folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
