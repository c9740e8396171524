"""Checks of the hyperparameters and the options in an optimizer's parameter group."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_Group = dict[str, Any]

_LARGEST = torch.finfo(torch.float32).max
# A schedule that ends at 0 may pass it by a rounding error.
_LEAST_RATE = -1e-13

# Options of PyTorch's and DeepSpeed's optimizers that change the result. A group may have any other
# key, such as a name or what a scheduler notes.
_UNSUPPORTED = frozenset(
    ("amsgrad", "differentiable", "initial_accumulator_value", "lr_decay", "maximize")
)
_OPTIONS = _UNSUPPORTED | {
    "adam_w_mode",
    "adamw_mode",
    "decoupled_weight_decay",
    "eight_bit_state",
    "eps_inside_sqrt",
    "fp32_optimizer_states",
    "master_weights",
    "max_grad_norm",
    "stochastic_rounding",
}


def number(name: str, value: Any) -> float:
    """Return a Python or NumPy number, or a tensor of one element, as a float."""
    if type(value) is float:
        return value
    if isinstance(value, Tensor):
        if value.numel() != 1:
            raise ValueError(f"{name} is a tensor of {value.numel()} elements, and must have one")
        value = value.detach()
    if not hasattr(value, "__float__"):
        raise ValueError(f"{name} is {value!r}, and must be a number")
    return float(value)


def _is_beta(value: Any) -> bool:
    return 0 <= number("an item of betas", value) < 1


def check_hyperparameters(group: _Group, *, may_wait: bool = True) -> None:
    """Without ``may_wait``, a value on a GPU is not looked at."""
    for key in ("lr", "eps", "weight_decay", "max_grad_norm"):
        value = group.get(key, 0.0)
        if type(value) not in (float, int):
            is_unread = isinstance(value, Tensor) and not (may_wait or value.is_cpu)
            value = 0.0 if is_unread else number(key, value)
        if not (_LEAST_RATE if key == "lr" else 0) <= value <= _LARGEST:
            raise ValueError(f"{key} is {group[key]}, and must be finite and at least 0")
    if "betas" in group:
        betas = group["betas"]
        is_pair = hasattr(betas, "__len__") and len(betas) == 2
        if not (is_pair and _is_beta(betas[0]) and _is_beta(betas[1])):
            raise ValueError(f"betas is {betas}, and must be two numbers, at least 0 and below 1")
    if "min_coeff" in group and "max_coeff" in group:
        least, most = (
            number("min_coeff", group["min_coeff"]),
            number("max_coeff", group["max_coeff"]),
        )
        if not 0 <= least <= most or math.isinf(least):
            raise ValueError(
                f"min_coeff is {group['min_coeff']}, and must be from 0 to max_coeff, which is "
                f"{group['max_coeff']}"
            )
        if most == 0:
            raise ValueError("max_coeff is 0, and must be above 0")


def unmet_options(group: _Group, in_force: Callable[[_Group], _Group]) -> list[str]:
    """Return the options that the group sets otherwise than ``in_force(group)`` has them.

    One that is not in force is off.
    """
    unmet = []
    for key in _OPTIONS.intersection(group):
        actual = None if key in _UNSUPPORTED else in_force(group).get(key)
        if (group[key] or 0) != (actual or 0):
            unmet.append(key)
    return unmet
