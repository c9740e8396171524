"""Measures what a call costs the host, on shapes so small that the GPU is never the limit.

Run it as `./dev bench`. It needs a GPU. Hosts differ in speed, so each target is a ratio to a peer
in the same run.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import opforge
import torch
from opforge.ops.adam import FusedAdam
from opforge.ops.transformer import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer
from optimizers import HYPER, gpu_times, make_params, renew_grads
from run import print_table
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

Step = Callable[[], object]

ROUNDS, CALLS = 101, 20


def host_microseconds(*steps: Step) -> list[float]:
    """The median time to queue a step, starting from an idle GPU. The steps take turns."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(1 + ROUNDS):
        for step, its_times in zip(steps, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                step()
            its_times.append(1e6 * (time.perf_counter() - start) / CALLS)
    return [statistics.median(its_times[1:]) for its_times in times]


class OnlyAllocates(torch.autograd.Function):
    """The least that any layer with these inputs can cost in eager mode."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.empty_like(inputs[0])

    @staticmethod
    def backward(ctx: Any, *_gradients: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.empty_like(each) for each in ctx.saved_tensors)


def layer_times() -> list[float]:
    """With dropout and a padding mask, as in training."""
    config = DeepSpeedTransformerConfig(1, 128, 512, 2, 0.1, 0.1, 24, 0.02, fp16=True)
    layer = DeepSpeedTransformerLayer(config).cuda().half()
    x, gradient = torch.randn(2, 1, 16, 128, device="cuda", dtype=torch.float16)
    mask = x.new_zeros(1, 1, 1, 16)
    leaves = [x.requires_grad_(), *layer.parameters()]
    only_allocate: Any = OnlyAllocates.apply
    return host_microseconds(
        lambda: torch.autograd.grad(layer(x, mask), leaves, gradient),
        lambda: torch.autograd.grad(only_allocate(*leaves), leaves, gradient),
    )


def attention_times(*, both_passes: bool) -> list[float]:
    *leaves, gradient = torch.randn(4, 1, 2, 128, 64, device="cuda", dtype=torch.bfloat16)
    q, k, v = (each.requires_grad_() for each in leaves)

    def step_of(attend: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Step:
        if both_passes:
            return lambda: torch.autograd.grad(attend(q, k, v), leaves, gradient)
        return lambda: attend(q, k, v)

    return host_microseconds(step_of(opforge.attention), step_of(scaled_dot_product_attention))


def adam_times() -> list[float]:
    params = make_params([(4096,)] * 2000, torch.float32, "cuda")
    steps = [FusedAdam(params, **HYPER).step, torch.optim.AdamW(params, fused=True, **HYPER).step]
    return [1e3 * ms for ms in gpu_times(steps, lambda: renew_grads(params))]


def main() -> None:
    if not torch.cuda.is_available():
        print("Host time is not measured: that needs a GPU.\n")
        return
    cases = (
        ("Layer, both passes", "A function that only allocates", 2.0, layer_times()),
        ("Attention, forward", "SDPA", 1.2, attention_times(both_passes=False)),
        ("Attention, both passes", "SDPA", 1.2, attention_times(both_passes=True)),
        ("Adam on 2,000 tensors", "PyTorch's fused AdamW", 0.15, adam_times()),
    )
    rows = [
        (call, f"{ours:,.0f} µs", peer, f"{theirs:,.0f} µs", f"{ours / theirs:.2f}", f"{target:g}")
        for call, peer, target, (ours, theirs) in cases
    ]
    print_table(("Call", "opforge", "Peer", "Its time", "Ratio", "Target, at most"), rows)


if __name__ == "__main__":
    main()
