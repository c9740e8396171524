"""Quantizes a matrix of weights in groups along its rows, with the quantizer op."""

import itertools

import torch
from torch import Tensor

from opforge.ops.quantizer import quantizer_op

#: The most weights that are in fp32 at once.
_PIECE = 2**24
_DEQUANTIZE = {
    torch.float16: quantizer_op.dequantize,
    torch.bfloat16: quantizer_op.dequantize_bf16,
    torch.float32: quantizer_op.dequantize_fp32,
}


def _kind_for(bits: int) -> int:
    return quantizer_op.Symmetric if bits == 8 else quantizer_op.Asymmetric


def _codes_of(groups: Tensor, step: Tensor, origin: Tensor) -> Tensor:
    return (groups - origin).div_(step).round_().clamp_(-8, 7)


def _best_levels(groups: Tensor) -> tuple[Tensor, Tensor]:
    """The step and origin of 16 levels for each group, by least squares from several starts."""
    least, greatest = groups.aminmax(dim=1, keepdim=True)
    mean, middle = groups.mean(1, keepdim=True), (least + greatest) / 2
    best_step, best_origin = (greatest - least) / 16, middle
    best_error = torch.full_like(mean, torch.inf)
    for steps, shift in itertools.product((14.5, 15, 15.5, 16), (0.25, 0.5, 0.75)):
        step = (greatest - least) / steps
        codes = _codes_of(groups, step, middle + shift * step)
        mean_code = codes.mean(1, keepdim=True)
        codes -= mean_code
        step = (codes * groups).sum(1, keepdim=True) / codes.square_().sum(1, keepdim=True)
        origin = mean - step * mean_code
        rounded = torch.addcmul(origin, _codes_of(groups, step, origin), step)
        error = rounded.sub_(groups).norm(dim=1, keepdim=True)
        # A group of equal weights gives NaN, which is never better.
        is_better = error < best_error
        best_step, best_origin = (
            step.where(is_better, best_step),
            origin.where(is_better, best_origin),
        )
        best_error = error.where(is_better, best_error)
    return best_step, best_origin


def with_best_range(groups: Tensor) -> Tensor:
    """The quantizer takes its levels from a group's extremes, so this moves those."""
    step, origin = _best_levels(groups)
    low, high = origin - 8 * step, origin + 8 * step
    moved = groups.clamp(low, high).scatter_(1, groups.argmin(1, keepdim=True), low)
    return moved.scatter_(1, groups.argmax(1, keepdim=True), high)


def quantize(weight: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    """Return its codes and scales, on its own device. The work is done on a GPU."""
    device = weight.device if weight.is_cuda else "cuda"
    codes, scales = [], []
    for rows in torch.split(weight, max(_PIECE // weight.shape[1], 1)):
        groups = rows.to(device).float().reshape(-1, group_size)
        groups = groups if bits == 8 else with_best_range(groups)
        found = quantizer_op.quantize(groups, len(groups), bits, _kind_for(bits))
        codes.append(found[0].view(len(rows), -1).to(weight.device))
        scales.append(found[1].view(len(rows), -1).to(weight.device))
    return torch.cat(codes), torch.cat(scales)


def dequantize(codes: Tensor, scales: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    params = scales.view(-1, 8 // bits)
    return _DEQUANTIZE[dtype](codes, params, len(params), bits, _kind_for(bits))
