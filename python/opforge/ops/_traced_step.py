"""An optimizer's step as one op of a compiled graph.

The op finds the optimizer by a handle and runs its usual step. So the graph holds neither the state
nor the step counts.
"""

import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from opforge._torch_versions import NOT_IN_CUDA_GRAPHS
from opforge.ops import _stand_ins

_optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_handles = itertools.count()
# The compiled function may set these before the step. The groups get them only after the graph.
_SCHEDULED = ("lr", "weight_decay", "momentum", "betas")


def register(optimizer: Any) -> int:
    handle = next(_handles)
    _optimizers[handle] = optimizer
    return handle


def _scheduled(groups: list[dict[str, Any]]) -> list[tuple[dict[str, Any], str]]:
    return [(group, key) for group in groups for key in _SCHEDULED if key in group]


def _run(
    params: list[Tensor], grads: list[Tensor], values: list[Tensor], places: list[int], handle: int
) -> None:
    """`places` counts through all groups' parameters. `values` are their `_SCHEDULED` ones."""
    optimizer = _optimizers[handle]
    groups = optimizer.param_groups
    stepped = dict(zip(places, zip(params, grads, strict=True), strict=True))
    place = itertools.count()
    given = [
        [stepped.get(next(place), (each, None)) for each in group["params"]] for group in groups
    ]
    numbers = (each if each.is_cuda else each.item() for each in values)
    own = [(group, key, group[key]) for group, key in _scheduled(groups)]
    try:
        for group, key, _ in own:
            group[key] = (next(numbers), next(numbers)) if key == "betas" else next(numbers)
        _stand_ins.update(optimizer, (), given)
    finally:
        for group, key, value in own:
            group[key] = value


_library = torch.library.Library("opforge", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "optimizer_step(Tensor(a!)[] params, Tensor[] grads, Tensor[] values, int[] places, "
    "SymInt handle) -> ()",
    tags=NOT_IN_CUDA_GRAPHS,
)
_library.impl("optimizer_step", _run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("opforge::optimizer_step", lambda *_: None, lib=_library)


def _as_tensor(value: Any) -> Tensor:
    """As a float, each new value would compile the graph again."""
    return (
        value
        if isinstance(value, Tensor)
        else torch.ones((), dtype=torch.float64, device="cpu") * value
    )


def _parts(param: Any) -> tuple[Tensor, Tensor]:
    if not hasattr(param, "placements"):
        return param, param.grad
    return param.to_local(), param.grad.redistribute(placements=param.placements).to_local()


@torch.no_grad()
def trace(handle: int, groups: list[dict[str, Any]]) -> None:
    every = [param for group in groups for param in group["params"]]
    places = [place for place, param in enumerate(every) if param.grad is not None]
    parts = [_parts(every[place]) for place in places]
    values = [
        _as_tensor(each)
        for group, key in _scheduled(groups)
        for each in (group[key] if key == "betas" else [group[key]])
    ]
    if parts:
        torch.ops.opforge.optimizer_step(
            [part[0] for part in parts], [part[1] for part in parts], values, places, handle
        )
