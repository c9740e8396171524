import torch
from torch import Tensor

from opforge import _native


def run(
    batch: _native.LambBatch, options: _native.LambOptions, divisor: Tensor | None = None
) -> dict[int, Tensor]:
    """Step a batch, and return the trust ratios on each device."""
    ratios = {}
    for device in batch.devices:
        workspace = torch.empty(
            batch.workspace_floats(device), dtype=torch.float32, device=f"cuda:{device}"
        )
        ratios[device] = workspace[: batch.step(device, options, workspace, divisor)]
    return ratios
