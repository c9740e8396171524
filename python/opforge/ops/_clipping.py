"""Clipping by the norm of gradients that are spread over ranks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from opforge import _native
from opforge.ops import _shards


def measure_shards(
    wholes: Sequence[Tensor],
    params: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    process_group: Any,
    max_norm: float,
    scale: Tensor | float | None,
) -> tuple[Tensor, Tensor]:
    """Return the norm without the loss's `scale`, and the divisor that unscales and clips.

    `params` and `grads` are this rank's parts of `wholes`. Every rank must call it.
    """
    device = next((param.device for param in params if param.is_cuda), None)
    if device is None:
        raise ValueError("no parameter is on a GPU, and this optimizer runs on one")
    workspace = torch.empty(_native.CLIP_WORKSPACE_FLOATS, dtype=torch.float32, device=device)
    total = workspace.new_zeros(())
    for groups, rows in _shards.by_groups(wholes, process_group).items():
        given = [grad.contiguous() for row in rows if (grad := grads[row]) is not None]
        _native.measure_tensors(given, device.index, workspace)
        squares = workspace[0].square()
        for group in groups:
            distributed.all_reduce(squares, group=group)
        total += squares
    if isinstance(scale, Tensor):
        scale = scale.to(device, torch.float32).view(())
    factor = 1.0 if scale is None else scale
    norm = total.sqrt() / factor
    # As in the kernel for one GPU.
    return norm, ((norm + 1e-6) / max_norm).clamp(min=1) * factor
