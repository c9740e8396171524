"""Turns softmax.cu into a tuned, differentiable op, and trains a compiled model with it.

docs/tutorial.md goes through it step by step.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import opforge
import torch

module = opforge.load(Path(__file__).with_name("softmax.cu"))


def tuned(kernel: opforge.Kernel, reference: Callable[..., Any]) -> opforge.TunedKernel:
    return opforge.autotune(
        kernel,
        {"Threads": [128, 32, 64, 256, 512, 1024], "Unroll": [1, 4, 8]},
        where=lambda Threads, width: Threads <= max(width, 128),
        grid=lambda rows: rows,
        block=lambda Threads: Threads,
        key=["width"],
        bucketed=["rows"],
        reference=reference,
    )


def gradient(grad_y: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    grad_y, y = grad_y.float(), y.float()
    return y * (grad_y - (grad_y * y).sum(-1, keepdim=True))


softmax_backward = opforge.custom_op(
    "tutorial::softmax_backward",
    "grad_y[rows... width], y[rows... width] -> grad_x[rows... width]",
    tuned(module.softmax_backward, gradient),
)
softmax = opforge.custom_op(
    "tutorial::softmax",
    "x[rows... width] -> y[rows... width]",
    tuned(module.softmax, lambda x: x.float().softmax(-1)),
    backward=softmax_backward,
)


class Memory(torch.nn.Module):
    """Answers each input with a mix of learned values."""

    def __init__(self, features: int, slots: int) -> None:
        super().__init__()
        self.keys = torch.nn.Linear(features, slots)
        self.values = torch.nn.Linear(slots, features)

    def forward(self, x: torch.Tensor) -> Any:
        return self.values(softmax(self.keys(x)))


def main() -> None:
    torch.manual_seed(0)
    model = Memory(64, 1024).cuda()
    compiled = torch.compile(model, fullgraph=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for step in range(101):
        x = torch.randn(8, 512, 64, device="cuda")
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = (compiled(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
