"""Measures a BERT-large layer, forward and backward, beside torch.compile and DeepSpeed.

Run it as `./dev bench`. It needs a GPU. DeepSpeed compiles its own layer, which needs nvcc.
"""

import argparse
import copy
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import opforge.ops.transformer
import torch
from attention import kernel_times, milliseconds
from run import answer, print_table
from torch import Tensor
from torch.nn import functional

HIDDEN, HEADS, DROPOUT = 1024, 16, 0.1
SHAPES = ((64, 128), (16, 512))
Step = Callable[[], Any]


def layer_from(package: Any, **fields: Any) -> Any:
    config = package.DeepSpeedTransformerConfig(
        64, HIDDEN, 4 * HIDDEN, HEADS, DROPOUT, DROPOUT, 24, 0.02, fp16=True, **fields
    )
    return package.DeepSpeedTransformerLayer(config).cuda().half()


def in_pytorch(layer: Any, x: Tensor, mask: Tensor, dropout: float = DROPOUT) -> Tensor:
    normal = functional.layer_norm(x, (HIDDEN,), layer.norm_w, layer.norm_b, 1e-12)
    qkv = functional.linear(normal, layer.attn_qkvw, layer.attn_qkvb).view(
        *x.shape[:2], 3, HEADS, -1
    )
    q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))
    context = functional.scaled_dot_product_attention(q, k, v, mask, dropout)
    branch = functional.linear(context.transpose(1, 2).flatten(2), layer.attn_ow, layer.attn_ob)
    y = x + functional.dropout(branch, dropout)
    normal = functional.layer_norm(y, (HIDDEN,), layer.attn_nw, layer.attn_nb, 1e-12)
    wide = functional.gelu(
        functional.linear(normal, layer.inter_w, layer.inter_b), approximate="tanh"
    )
    return y + functional.dropout(functional.linear(wide, layer.output_w, layer.output_b), dropout)


def padding_mask(x: Tensor) -> Tensor:
    batch, length, _ = x.shape
    mask = x.new_zeros(batch, 1, 1, length)
    mask[::2, ..., length * 3 // 4 :] = -10000
    return mask


def step_of(layer: Any, batch: int, length: int, function: Any = None) -> Step:
    x, gradient = torch.randn(2, batch, length, HIDDEN, device="cuda", dtype=torch.float16)
    leaves = [x.requires_grad_(), *layer.parameters()]
    mask = padding_mask(x)
    return lambda: torch.autograd.grad((function or layer)(x, mask), leaves, gradient)


@torch.no_grad()
def check_that_they_agree(ours: Any, theirs: Any) -> None:
    """On DeepSpeed's weights and without dropout, each against float64."""
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(*SHAPES[0], HIDDEN, device="cuda", dtype=torch.float16)
    mask = padding_mask(x)
    exact = in_pytorch(copy.deepcopy(ours).double(), x.double(), mask.double(), dropout=0)
    outputs = (ours.eval()(x, mask), theirs.eval()(x, mask), in_pytorch(ours, x, mask, dropout=0))
    errors = [float((each - exact).abs().max()) for each in outputs]
    print("Off float64: opforge {:.4f}, DeepSpeed {:.4f}, PyTorch {:.4f}".format(*errors))
    # Each is held to what its own tests of the layer allow.
    if errors[0] > 2 * errors[2] or errors[1] > 3e-2:
        sys.exit("the layers do not compute the same")
    ours.train()
    theirs.train()


def peak_megabytes(step: Step) -> float:
    step()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def replayed(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


def bench_layers(with_deepspeed: bool) -> None:
    ours = layer_from(opforge.ops.transformer)
    compiled = torch.compile(lambda x, mask: in_pytorch(ours, x, mask), dynamic=False)
    rows = []
    for shape in SHAPES:
        steps = {
            "opforge": step_of(ours, *shape),
            "torch.compile in a CUDA graph": step_of(ours, *shape, compiled),
        }
        if with_deepspeed:
            import deepspeed.ops.transformer

            theirs = layer_from(deepspeed.ops.transformer)
            check_that_they_agree(ours, theirs)
            steps["DeepSpeed"] = step_of(theirs, *shape)
        memory = {name: peak_megabytes(step) for name, step in steps.items()}
        calls = [replayed(step) if "graph" in name else step for name, step in steps.items()]
        turns = [[milliseconds(call) for call in calls] for _ in range(3)]
        times = [statistics.median(column) for column in zip(*turns, strict=True)]
        on_gpu = [sum(kernel_times(call).values()) for call in calls]
        for name, ms, busy in zip(steps, times, on_gpu, strict=True):
            cells = (
                f"{ms:.2f} ms",
                f"{ms / times[0]:.2f}",
                f"{busy:.2f} ms",
                f"{busy / on_gpu[0]:.2f}",
            )
            rows.append((f"{shape[0]} x {shape[1]}", name, *cells, f"{memory[name]:.0f} MB"))
    print_table(
        ("Batch x length", "Layer", "Elapsed", "Ratio", "GPU time", "Ratio", "Peak memory"), rows
    )


def bench_kernels() -> None:
    """With 134 MB in each of the narrowest matrices."""
    batch, length = 512, 128
    matrix = batch * length * HIDDEN * 2
    source = torch.randn(2 * matrix, device="cuda", dtype=torch.float16)
    target = torch.empty_like(source)
    copy = 2 * source.nbytes / sum(kernel_times(lambda: target.copy_(source)).values())
    # Otherwise GELU may be cuBLASLt's.
    step = step_of(layer_from(opforge.ops.transformer, gelu_checkpoint=True), batch, length)
    step()
    times = kernel_times(step)
    # The matrices that a step's launches of each read and write.
    traffic = {
        "add_and_normalize": 2 + 4 + 3,
        "normalize_backward": 5 + 4,
        "gelu": 8,
        "gelu_backward": 12,
        "dropout_backward": 2,
    }
    rows = []
    for name, matrices in traffic.items():
        rate = matrices * matrix / sum(ms for key, ms in times.items() if f"::{name}<" in key)
        rows.append((name, f"{rate / 1e9:.2f} TB/s", f"{rate / copy:.0%}"))
    print_table(("Kernel", "Bandwidth", "Of a copy's"), rows)


def first_call() -> None:
    """Runs in a process of its own."""
    step = step_of(layer_from(opforge.ops.transformer), *SHAPES[0])
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    print(json.dumps({"s": time.perf_counter() - start}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-deepspeed", action="store_true", help="leave out that peer")
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("The transformer layer is not measured: that needs a GPU.\n")
        return
    if arguments.first_call:
        first_call()
        return
    # DeepSpeed cannot read an arch list that has a suffix, and must not be given our ops.
    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    if os.environ.get("OPFORGE_PATCH") == "1":
        sys.exit("Unset OPFORGE_PATCH, which would put our layer in the place of DeepSpeed's.")
    bench_layers(not arguments.no_deepspeed)
    bench_kernels()
    with tempfile.TemporaryDirectory() as cache:
        cold = answer([sys.executable, __file__, "--first-call"], Path(cache))["s"]
    print(f"First forward and backward from an empty cache: {cold:.1f} s\n")


if __name__ == "__main__":
    main()
