"""Measures what quantized weights cost SmolLM2-135M in perplexity, beside torchao.

Run it with the path of a long text. It needs a GPU, and for its peer, `pip install torchao`.
"""

import copy
import importlib
import sys
from pathlib import Path
from typing import Any

import opforge
import torch
import transformers
from run import print_table
from torch import Tensor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 1024


@torch.no_grad()
def perplexity_of(model: Any, windows: Tensor) -> float:
    losses = [model(each[None], labels=each[None], use_cache=False).loss for each in windows]
    return float(torch.stack(losses).mean().exp())


def with_torchao(plain: Any, like: Any) -> Any:
    """The same matrices are quantized, in groups of the same sizes."""
    torchao = importlib.import_module("torchao.quantization")
    model = copy.deepcopy(plain)
    for name, module in like.named_modules():
        if size := getattr(module, "group_size", None):
            config = torchao.Int4WeightOnlyConfig(size, int4_packing_format="tile_packed_to_4d")
            torchao.quantize_(model.get_submodule(name), config)
    return model


def main() -> None:
    if len(sys.argv) != 2 or not torch.cuda.is_available():
        print("Perplexity is not measured: that needs a GPU, and a text file as the argument.\n")
        return
    text = " ".join(Path(sys.argv[1]).read_text(encoding="utf-8").split())
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt")[
        "input_ids"
    ]
    windows = tokens[0].unfold(0, WINDOW, WINDOW).cuda()
    plain: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    models = {"bf16": plain.cuda()}
    for weights in ("int8", "int4"):
        models[weights] = copy.deepcopy(plain)
        opforge.accelerate(models[weights], weights=weights)
    try:
        models["torchao's int4"] = with_torchao(plain, models["int4"])
    except ImportError as error:
        print(f"torchao is left out: {error}\n")
    found = {name: perplexity_of(model, windows) for name, model in models.items()}
    print_table(
        (f"{windows.numel():,} tokens", "Perplexity", "Rise"),
        [(name, f"{each:.3f}", f"{each / found['bf16'] - 1:.2%}") for name, each in found.items()],
    )


if __name__ == "__main__":
    main()
