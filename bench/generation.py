"""Measures `generate` on models of real shapes with random weights, in bf16.

Run it as `./dev bench`, or with the names of some models. It needs a GPU with 40 GB.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import opforge
import torch
from attention import gpu_milliseconds
from llm_training import SIZES, random_model, seconds_of
from run import print_table

PROMPT_TOKENS = 32
NEW_TOKENS = 200
LARGE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama-3.2-1B": ("llama", SIZES),
    "GPT-2 XL": ("gpt2", {"n_embd": 1600, "n_layer": 48, "n_head": 25}),
    "Llama-3-8B": ("llama", SIZES | LARGE | {"tie_word_embeddings": False}),
}


def model_of(name: str) -> Any:
    return random_model(*MODELS[name]).eval()


def bytes_read(model: Any) -> int:
    """Of the weights that a step reads. Of a table it reads one row, unless that is the head."""
    tables = [each.weight for each in model.modules() if isinstance(each, torch.nn.Embedding)]
    skipped = {id(each) for each in tables} - {id(getattr(model.lm_head, "weight", None))}
    return sum(
        each.nbytes for each in (*model.parameters(), *model.buffers()) if id(each) not in skipped
    )


@functools.cache
def copy_bandwidth() -> float:
    source, target = torch.empty(2, 2**30, dtype=torch.uint8, device="cuda")
    return float(2e3 * source.nbytes / gpu_milliseconds(lambda: target.copy_(source)))


def call_of(model: Any, batch: int = 1, count: int = NEW_TOKENS, **options: Any) -> Any:
    prompts = torch.randint(3, model.config.vocab_size, (batch, PROMPT_TOKENS), device="cuda")
    return functools.partial(
        model.generate,
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=count,
        min_new_tokens=count,
        pad_token_id=0,
        **options,
    )


def rate_of(call: Any, turns: int = 3) -> float:
    """Steps a second over the whole call, with its prompt."""
    call()
    return NEW_TOKENS / statistics.median(seconds_of(call) for _ in range(turns))


def first_token_seconds(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--first", name]
        return float(
            subprocess.check_output(command, env=os.environ | {"OPFORGE_CACHE_DIR": folder})
        )


def peer_rows(model: Any) -> list[tuple[str, float]]:
    eager = rate_of(call_of(model), 1)
    torch.compiler.reset()
    return [
        ("Hugging Face", eager),
        ("Compiled", rate_of(call_of(model, cache_implementation="static"))),
    ]


def our_rows(model: Any) -> list[tuple[str, float]]:
    opforge.accelerate(model)
    sampling: dict[str, Any] = {"do_sample": True, "temperature": 0.6, "top_k": 50, "top_p": 0.9}
    return [
        ("opforge", rate_of(call_of(model))),
        ("With sampling", rate_of(call_of(model, **sampling))),
        *((f"Batch {batch}", rate_of(call_of(model, batch))) for batch in (8, 16, 32)),
    ]


def bench_model(name: str) -> None:
    model = model_of(name)
    limit = copy_bandwidth() / bytes_read(model)
    rows = [(*each, limit) for each in peer_rows(model) + our_rows(model)]
    ours = rows[2][1]
    for weights in ("int8", "int4"):
        model = model_of(name)
        opforge.accelerate(model, weights=weights)
        rows.append((weights, rate_of(call_of(model)), copy_bandwidth() / bytes_read(model)))
    print_table(
        (name, "Steps a second", "Limit", "Of the limit", "Of opforge's"),
        [
            (label, f"{rate:,.0f}", f"{most:,.0f}", f"{rate / most:.0%}", f"{rate / ours:.2f}")
            for label, rate, most in rows
        ],
    )
    print(f"The first token from an empty cache takes {first_token_seconds(name):.1f} s.\n")


def main() -> None:
    if not torch.cuda.is_available():
        print("Generating is not measured: that needs a GPU.\n")
    elif sys.argv[1:2] == ["--first"]:
        model = model_of(sys.argv[2])
        print(seconds_of(lambda: (opforge.accelerate(model), call_of(model, count=1)())))
    else:
        for name in sys.argv[1:] or MODELS:
            bench_model(name)


if __name__ == "__main__":
    main()
