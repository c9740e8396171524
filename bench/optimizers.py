"""Measures the optimizers from Python, each beside its peers, and prints the tables.

The peers from DeepSpeed are its own compiled ops, so they need nvcc and a C++ compiler.
"""

import multiprocessing
import multiprocessing.synchronize
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from opforge.ops.lamb import FusedLamb
from run import print_table
from torch import Tensor

Step = Callable[[], object]
Shapes = Sequence[tuple[int, ...]]

CPU_ELEMENTS = 1 << 28
HYPER: dict[str, Any] = {"lr": 1e-4, "weight_decay": 0.01}


def gpt2_large() -> Shapes:
    width = 1280
    norm = [(width,), (width,)]
    attention = [(width, 3 * width), (3 * width,), (width, width), (width,)]
    mlp = [(width, 4 * width), (4 * width,), (4 * width, width), (width,)]
    return [(50257, width), (1024, width), *(norm + attention + norm + mlp) * 36, *norm]


def bert_large() -> Shapes:
    width = 1024
    norm = [(width,), (width,)]
    linear = [(width, width), (width,)]
    mlp = [(4 * width, width), (4 * width,), (width, 4 * width), (width,)]
    return [
        (30522, width),
        (512, width),
        (2, width),
        *norm,
        *(linear * 4 + norm + mlp + norm) * 24,
        *linear,
    ]


def make_params(shapes: Shapes, dtype: torch.dtype, device: str) -> list[Tensor]:
    params = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes
    ]
    renew_grads(params)
    return params


def renew_grads(params: list[Tensor]) -> None:
    for param in params:
        param.grad = torch.randn_like(param)


def gpu_times(steps: Sequence[Step], between: Step | None) -> list[float]:
    """Median ms by the host's clock, from an idle GPU to an idle GPU. The contenders take turns.

    With no work `between` them, a round is 10 steps, so the host runs ahead as it does in training.
    """
    calls, rounds = (10, 9) if between is None else (1, 41)
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(1 + rounds):
        for step, its_times in zip(steps, times, strict=True):
            if between is not None:
                between()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            torch.cuda.synchronize()
            its_times.append(1e3 * (time.perf_counter() - start) / calls)
    return [statistics.median(its_times[1:]) for its_times in times]


def extra_bytes(step: Step) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def gpu_row(
    work: str, ours: Step, peer_name: str, peer: Step, between: Step | None = None
) -> list[str]:
    our_ms, peer_ms = gpu_times([ours, peer], between)
    return [
        work,
        f"{our_ms:.2f} ms",
        peer_name,
        f"{peer_ms:.2f} ms",
        f"{peer_ms / our_ms:.2f}",
        f"{extra_bytes(ours) / 1e6:.3f} MB",
    ]


def adam_row(
    work: str, shapes: Shapes, dtype: torch.dtype, *, clip: bool = False, renew: bool = False
) -> list[str]:
    params = make_params(shapes, dtype, "cuda")
    ours = FusedAdam(params, max_grad_norm=1.0 if clip else None, **HYPER)
    theirs = torch.optim.AdamW(params, fused=True, **HYPER)

    def peer() -> None:
        if clip:
            torch.nn.utils.clip_grad_norm_(params, 1.0)
        theirs.step()

    name = "`clip_grad_norm_` and fused AdamW" if clip else "PyTorch's fused AdamW"
    return gpu_row(work, ours.step, name, peer, (lambda: renew_grads(params)) if renew else None)


def lamb_row() -> list[str]:
    import deepspeed.ops.lamb

    params = make_params(bert_large(), torch.float32, "cuda")
    theirs = deepspeed.ops.lamb.FusedLamb(params, **HYPER)
    return gpu_row(
        "LAMB, BERT-large, fp32", FusedLamb(params, **HYPER).step, "DeepSpeed's", theirs.step
    )


def bench_gpu() -> None:
    rows = [
        adam_row("AdamW, GPT-2 large, fp32", gpt2_large(), torch.float32),
        adam_row("The same in bf16", gpt2_large(), torch.bfloat16),
        adam_row("The same in fp32, with clipping", gpt2_large(), torch.float32, clip=True),
        adam_row(
            "2,000 tensors of 4,096, new gradients each step",
            [(4096,)] * 2000,
            torch.float32,
            renew=True,
        ),
        lamb_row(),
    ]
    print_table(("Work", "opforge", "Peer", "Its time", "Ratio", "Memory beyond state"), rows)


def cpu_rank(ranks: int, barrier: multiprocessing.synchronize.Barrier, results: Any) -> None:
    """Each rank has its share of the elements, and gives the peers its share of the cores."""
    import deepspeed.ops.adam

    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    for dtype in (torch.float32, torch.bfloat16):
        params = make_params([(CPU_ELEMENTS // ranks,)], dtype, "cpu")
        steps = [
            DeepSpeedCPUAdam(params, fp32_optimizer_states=False, **HYPER).step,
            torch.optim.AdamW(params, fused=True, **HYPER).step,
            deepspeed.ops.adam.DeepSpeedCPUAdam(params, fp32_optimizer_states=False, **HYPER).step,
        ]
        times: list[list[float]] = [[] for _ in steps]
        for _ in range(16):
            for step, its_times in zip(steps, times, strict=True):
                time.sleep(0.02)  # OpenMP's threads spin for a while after a peer's step.
                barrier.wait()
                start = time.perf_counter()
                step()
                barrier.wait()
                its_times.append(1e3 * (time.perf_counter() - start))
        results[str(dtype)] = [statistics.median(its_times[1:]) for its_times in times]


def bench_cpu() -> None:
    context = multiprocessing.get_context("spawn")
    rows = []
    for ranks in (1, 4):
        os.environ["LOCAL_WORLD_SIZE"] = str(ranks)
        with context.Manager() as manager:
            results, barrier = manager.dict(), context.Barrier(ranks, timeout=600)
            processes = [
                context.Process(target=cpu_rank, args=(ranks, barrier, results))
                for _ in range(ranks)
            ]
            for process in processes:
                process.start()
            for process in processes:
                process.join()
            if any(process.exitcode for process in processes):
                raise SystemExit("a rank failed")
            for dtype, times in results.items():
                rows.append(
                    [dtype.removeprefix("torch."), str(ranks), *(f"{ms:.1f} ms" for ms in times)]
                )
    print_table(
        ("CPU Adam, 268M", "Ranks", "opforge", "PyTorch's fused AdamW", "DeepSpeed's"), rows
    )


if __name__ == "__main__":
    # DeepSpeed cannot read an arch list that has a suffix, and must not be given our ops.
    for variable in ("TORCH_CUDA_ARCH_LIST", "OPFORGE_PATCH"):
        os.environ.pop(variable, None)
    if torch.cuda.is_available():
        bench_gpu()
    bench_cpu()
