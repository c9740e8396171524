from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops import _shards
from opforge.ops._optimizer import Members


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


def run_on_shards(
    batch: _native.LambBatch,
    options: _native.LambOptions,
    divisor: Tensor | None,
    members: Members,
    wholes: list[Tensor],
    process_group: Any,
) -> dict[int, Tensor]:
    """The same, with the norms of the whole tensors. Every rank must call it."""
    if len(batch.devices) > 1:
        raise ValueError(f"param_groups[{members.number}] has shards, so it must be on one GPU")
    device = members.group["params"][0].device
    workspace = torch.empty(
        batch.workspace_floats(device.index), dtype=torch.float32, device=device
    )
    own = workspace.new_empty(len(members.rows), 2)
    batch.step(device.index, options, workspace, divisor, squared_norms=own)
    # A rank has no gradient for a parameter of which FSDP1 gave it nothing.
    squares = workspace.new_zeros(len(wholes), 2)
    rows = _shards.indices(members.rows, device)
    squares[rows] = own
    of_params, of_updates = _shards.summed(squares, wholes, process_group)[rows].sqrt().unbind(1)
    ratios = (of_params / of_updates).clamp(members.group["min_coeff"], members.group["max_coeff"])
    workspace[: len(ratios)] = torch.where((of_params == 0) | (of_updates == 0), 1, ratios)
    batch.step(device.index, options, workspace, divisor, has_ratios=True)
    return {device.index: workspace[: len(ratios)]}
