"""Adam's 8-bit state: making it, and converting it when it is loaded.

docs/optimizers.md has the format, which the kernel in ops/lean_adam reads and writes.
"""

import math

import torch
from torch import Tensor

from opforge.ops import _shards
from opforge.ops._optimizer import State, laid_like

_GROUP = 32
#: Each moment's dtype, its largest code, and the power that a code is raised to.
_MOMENTS = {"exp_avg": (torch.int8, 127, 2), "exp_avg_sq": (torch.uint8, 255, 4)}


def is_lean(state: State) -> bool:
    return "exp_avg_scale" in state


def suits(param: Tensor) -> bool:
    """Biases and norms' weights are small, and sensitive. And no scale can serve two ranks."""
    if param.numel() < 4096 or (param.dim() == 1 and param.numel() <= 16384):
        return False
    if not _shards.is_dtensor(param):
        return param.is_contiguous()
    return param.shape[-1] % _GROUP == 0 and param.dim() - 1 not in _shards.sharded_axes(param)


def zeros(param: Tensor) -> State:
    *rows, width = param.shape
    # With the parameter's rows, the scales can be sharded as it is.
    shape = (
        (*rows, width // _GROUP) if width % _GROUP == 0 else (math.ceil(param.numel() / _GROUP),)
    )
    state = {}
    for key, (dtype, _, _) in _MOMENTS.items():
        state[key] = _shards.zeros(param.shape, dtype, param)
        state[f"{key}_scale"] = _shards.zeros(shape, torch.bfloat16, param)
    if param.dtype != torch.float32:
        state["compensation"] = _shards.zeros(param.shape, torch.int8, param)
    return state


def copied(param: Tensor, saved: State, name: str) -> State:
    """A checked copy of a saved state that has 8 bits."""
    state = zeros(param)
    for key, own in state.items():
        if not isinstance(saved.get(key), Tensor):
            if key == "compensation":
                continue
            raise ValueError(f"the saved state of {name} has no {key}")
        if saved[key].dtype != own.dtype:
            raise ValueError(
                f"the saved {key} of {name} is {saved[key].dtype}, and must be {own.dtype}"
            )
        state[key] = laid_like(own, saved[key], own.dtype, f"the saved {key} of {name}")
    return {key: value for key, value in saved.items() if key != "compensation"} | state


def _units(param: Tensor) -> Tensor:
    """What 1 of compensation is worth for each local element."""
    values, info = _shards.local(param).detach(), torch.finfo(param.dtype)
    powers = (values.float().view(torch.int32) & 0x7F800000).view(torch.float32)
    units: Tensor = (powers.clamp(min=info.tiny) * info.eps).clamp(min=2.0**-118) / 254
    return units


def widened(param: Tensor, saved: State, name: str) -> State:
    """The same state in fp32, with master weights."""
    state = copied(param, saved, name)
    for key, (_, top, power) in _MOMENTS.items():
        codes = _shards.local(state[key]).flatten().float() / top
        scales = _shards.local(state.pop(f"{key}_scale")).flatten().repeat_interleave(_GROUP)
        state[key] = _shards.zeros(param.shape, torch.float32, param)
        values = codes.sign() * codes**power * scales[: len(codes)]
        _shards.local(state[key]).view(-1).copy_(values)
    if "compensation" in state:
        state["master_param"] = laid_like(param, param, torch.float32, name)
        added = _shards.local(state.pop("compensation")) * _units(param)
        _shards.local(state["master_param"]).add_(added.nan_to_num_())
    return state


def narrowed(param: Tensor, wide: State) -> State:
    """The same state in 8 bits."""
    state = zeros(param)
    for key, (_, top, power) in _MOMENTS.items():
        values = _shards.local(wide[key]).flatten().float()
        groups = torch.nn.functional.pad(values, (0, -len(values) % _GROUP)).view(-1, _GROUP)
        # bf16 may round down by a part in 256.
        scales = (groups.abs().amax(1, keepdim=True).clamp(min=1e-30) * (1 + 2**-8)).bfloat16()
        codes = (groups.sign() * (groups.abs() / scales) ** (1 / power) * top).round()
        codes = codes.flatten()[: len(values)].clamp(min=1 if key == "exp_avg_sq" else -top)
        _shards.local(state[key]).view(-1).copy_(codes)
        _shards.local(state[f"{key}_scale"]).view(-1).copy_(scales.flatten())
    if "compensation" in state:
        left_out = _shards.local(wide.pop("master_param")) - _shards.local(param).detach()
        codes = (left_out / _units(param)).round().nan_to_num_()
        # More than that is no rounding: the model's weights may be loaded after the optimizer's.
        _shards.local(state["compensation"]).copy_(codes * (codes.abs() <= 127))
    return wide | state
