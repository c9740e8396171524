"""Lets an optimizer's update see plain tensors, in place of DTensors or of a compiled graph's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opforge.ops import _shards

#: For each group and each of its parameters: a tensor with its values, and its gradient.
Given = Sequence[Sequence[tuple[Tensor, Tensor | None]]]


def _stand_in(values: Any, grad: Any) -> Tensor:
    if _shards.is_dtensor(values) and any(each.is_partial() for each in values.placements):
        raise ValueError("a parameter's placement is Partial, so no rank has its values")
    stand_in: Tensor = _shards.local(values).detach()
    if grad is not None:
        stand_in.grad = _shards.share_of(grad, values, "a gradient").detach()
    return stand_in


def update(optimizer: Any, arguments: Sequence[Any] = (), given: Given | None = None) -> None:
    """Call the optimizer's `_update`. Its state stays that of the real parameters."""
    groups, real_state = optimizer.param_groups, optimizer.state
    originals = [group["params"] for group in groups]
    if given is None:
        if not any(map(_shards.has_dtensor, originals)):
            optimizer._update(originals, *arguments)
            return
        given = [[(param, param.grad) for param in params] for params in originals]

    stand_ins: dict[Tensor, Tensor] = {}
    states: dict[Tensor, dict[str, Any]] = {}
    for group, pairs in zip(groups, given, strict=True):
        for param, (values, grad) in zip(group["params"], pairs, strict=True):
            stand_ins[param] = _stand_in(values, grad)
            if grad is not None:
                states[param] = real_state.get(param) or optimizer._new_state(param, group)
    local_state = {
        stand_ins[param]: {key: _shards.local(value) for key, value in state.items()}
        for param, state in states.items()
    }
    try:
        optimizer.state = local_state
        for group in groups:
            group["params"] = [stand_ins[param] for param in group["params"]]
        optimizer._update(originals, *arguments)
    finally:
        optimizer.state = real_state
        for group, params in zip(groups, originals, strict=True):
            group["params"] = params
    for param, state in states.items():
        state["step"] = local_state[stand_ins[param]]["step"]
        real_state[param] = state
        if _shards.is_dtensor(param):
            torch.autograd.graph.increment_version(param)
