"""Measures a training step of Llama-3.2-1B's shape, and optimizers for it.

Run it as `./dev bench`. It needs a GPU, and for one peer, `pip install liger-kernel`. Each
contender has a process of its own, with empty caches.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import opforge
import torch
import transformers
from attention import gpu_milliseconds
from llm_attention import medians
from llm_ops import liger
from opforge.ops.adam import FusedAdam
from opforge.ops.lion import FusedLion
from opforge.ops.muon import Muon
from run import print_table

SIZES = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}


def random_model(family: str, sizes: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    maker: Any = transformers.AutoModelForCausalLM
    with torch.device("cuda"):
        return maker.from_config(config, dtype=torch.bfloat16)


def llama() -> Any:
    return random_model("llama", SIZES).train()


def step_of(contender: str) -> Callable[[int], float]:
    """The step takes a length, and returns the loss."""
    if contender == "Liger":
        liger().apply_liger_kernel_to_llama()
    model = llama()
    if contender == "torch.compile":
        for layer in model.model.layers:
            layer.compile(dynamic=False)
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    optimizer: torch.optim.Optimizer
    if contender == "opforge":
        opforge.accelerate(model)
        optimizer = FusedAdam(model.parameters(), lr=1e-5, weight_decay=0.01)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step(length: int) -> float:
        tokens = torch.randint(SIZES["vocab_size"], (4, length), device="cuda")
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def seconds_of(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(step: Callable[[int], float]) -> dict[str, float]:
    first, *_ = (seconds_of(lambda: step(2048)) for _ in range(4))
    torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(seconds_of(lambda: step(2048)) for _ in range(12))
    peak = torch.cuda.max_memory_allocated() / 1e9
    return {"first": first, "step": seconds, "peak": peak, "other": seconds_of(lambda: step(1000))}


def bench_step() -> None:
    rows, ours = [], None
    for contender in ("opforge", "Plain", "torch.compile", *(["Liger"] if liger() else [])):
        with tempfile.TemporaryDirectory() as folder:
            caches = ("OPFORGE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            env = os.environ | {name: str(Path(folder, name)) for name in caches}
            output = subprocess.check_output([sys.executable, __file__, contender], env=env)
        found = json.loads(output.splitlines()[-1])
        ours = ours or found["step"]
        rows.append(
            (
                contender,
                f"{1e3 * found['step']:.1f} ms",
                f"{found['step'] / ours:.2f}",
                f"{found['peak']:.1f} GB",
                f"{found['first']:.1f} s",
                f"{found['other']:.2f} s",
            )
        )
    print_table(("", "Step", "Ratio", "Peak memory", "First step", "First of a new length"), rows)


def with_gradients(params: list[Any]) -> list[Any]:
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def bench_elementwise() -> None:
    """The limit is the time that a copy takes to move as many bytes."""
    params = with_gradients(
        [torch.randn(2**13, 2**13, device="cuda").bfloat16() for _ in range(15)]
    )
    count = sum(param.numel() for param in params)
    source, target = torch.empty(2, count, dtype=torch.int32, device="cuda")
    rows = []
    for name, optimizer, size in (
        ("AdamW, bf16 state", FusedAdam(params, weight_decay=0.1), 14),
        (
            "With `stochastic_rounding`",
            FusedAdam(params, weight_decay=0.1, stochastic_rounding=True),
            14,
        ),
        (
            "With `eight_bit_state`",
            FusedAdam(params, weight_decay=0.1, eight_bit_state=True),
            12.25,
        ),
        ("Lion", FusedLion(params, weight_decay=0.1), 10),
    ):
        times = medians(
            {"ours": optimizer.step, "copy": lambda: target.copy_(source)}, gpu_milliseconds
        )
        limit = times["copy"] * size / 8
        rows.append(
            (name, f"{times['ours']:.2f} ms", f"{limit:.2f} ms", f"{times['ours'] / limit:.2f}")
        )
    print_table((f"{count / 1e9:.2f}B parameters in bf16", "Step", "Limit", "Of the limit's"), rows)


def bench_muon() -> None:
    params = with_gradients([each for each in llama().model.layers.parameters() if each.dim() == 2])
    steps: dict[str, Callable[[], Any]] = {
        "opforge": Muon(params).step,
        "PyTorch": torch.optim.Muon(params).step,
    }
    for step in steps.values():
        step()
    times = medians(steps, seconds_of)
    rows = [
        (name, f"{1e3 * each:.1f} ms", f"{each / times['opforge']:.2f}")
        for name, each in times.items()
    ]
    print_table(("Muon", "Step", "Ratio"), rows)


def main() -> None:
    if not torch.cuda.is_available():
        print("Training a language model is not measured: that needs a GPU.\n")
    elif sys.argv[1:]:
        print(json.dumps(measure(step_of(sys.argv[1]))))
    else:
        bench_step()
        bench_elementwise()
        bench_muon()


if __name__ == "__main__":
    main()
