"""An optimizer's step as one op of a compiled graph.

The op finds the optimizer by a handle and runs its usual step. So the graph holds neither the state
nor the step counts. The compiler still looks at a learning rate, and compiles once more when that
first changes.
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


def register(optimizer: Any) -> int:
    handle = next(_handles)
    _optimizers[handle] = optimizer
    return handle


def _run(
    params: list[Tensor], grads: list[Tensor], rates: list[Tensor], places: list[int], handle: int
) -> None:
    """`places` counts through all groups. `rates` are the groups' that are tensors."""
    optimizer = _optimizers[handle]
    groups = optimizer.param_groups
    stepped, place = (
        dict(zip(places, zip(params, grads, strict=True), strict=True)),
        itertools.count(),
    )
    given = [
        [stepped.get(next(place), (each, None)) for each in group["params"]] for group in groups
    ]
    own = [(group, group["lr"]) for group in groups if isinstance(group["lr"], Tensor)]
    try:
        # The graph may have changed a rate, and not yet written it back.
        for (group, _), rate in zip(own, rates, strict=True):
            group["lr"] = rate
        _stand_ins.update(optimizer, (), given)
    finally:
        for group, rate in own:
            group["lr"] = rate


_library = torch.library.Library("opforge", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "optimizer_step(Tensor(a!)[] params, Tensor[] grads, Tensor[] rates, int[] places, "
    "SymInt handle) -> ()",
    tags=NOT_IN_CUDA_GRAPHS,
)
_library.impl("optimizer_step", _run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("opforge::optimizer_step", lambda *_: None, lib=_library)


def trace(handle: int, groups: list[dict[str, Any]]) -> None:
    every = [param for group in groups for param in group["params"]]
    places = [place for place, param in enumerate(every) if param.grad is not None]
    if places:
        with torch.no_grad():
            torch.ops.opforge.optimizer_step(
                [every[place] for place in places],
                [every[place].grad for place in places],
                [group["lr"] for group in groups if isinstance(group["lr"], Tensor)],
                places,
                handle,
            )
