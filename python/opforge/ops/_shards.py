"""Parameters that are spread over ranks: DTensors, and plain tensors with a process group."""

import math
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from opforge._torch_versions import is_fsdp1_shard, local_tensor

_PLAIN = {Tensor, torch.nn.Parameter}


def _dtensors() -> Any:
    """None unless the program has imported it, which takes a second."""
    return sys.modules.get("torch.distributed.tensor")


def is_dtensor(tensor: object) -> bool:
    return type(tensor) not in _PLAIN and isinstance(tensor, getattr(_dtensors(), "DTensor", ()))


def has_dtensor(tensors: Sequence[Tensor]) -> bool:
    return not _PLAIN.issuperset(map(type, tensors)) and any(map(is_dtensor, tensors))


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor, and anything else as it is."""
    return local_tensor(tensor) if is_dtensor(tensor) else tensor


def _gathered(part: Tensor, axis: int, size: int, group: Any) -> Tensor:
    """Unlike `full_tensor`, this works on a GPU over gloo too."""
    part = part.detach().movedim(axis, 0)
    room = part.new_empty(group.size(), math.ceil(size / group.size()), *part.shape[1:])
    own = torch.zeros_like(room[0])
    own[: len(part)] = part
    distributed.all_gather(list(room), own, group=group)
    return room.flatten(0, 1)[:size].movedim(0, axis)


def whole(part: Tensor, like: Any) -> Tensor:
    """The tensor of which each rank has a `part`, sharded as `like` is."""
    if not is_dtensor(like):
        return part
    sharded = [(at, each) for at, each in enumerate(like.placements) if not each.is_replicate()]
    if len(sharded) == 1 and type(sharded[0][1]) is _dtensors().Shard:
        ((at, placement),) = sharded
        return _gathered(
            part, placement.dim, like.shape[placement.dim], like.device_mesh.get_group(at)
        )
    result: Tensor = (
        _dtensors()
        .DTensor.from_local(
            part,
            like.device_mesh,
            like.placements,
            run_check=False,
            shape=like.shape,
            stride=like.stride(),
        )
        .full_tensor()
    )
    return result


def share_of(values: Any, like: Any, name: str) -> Tensor:
    """The part of `values` that goes with this rank's part of `like`."""
    if not is_dtensor(like):
        if is_dtensor(values):
            raise ValueError(f"{name} is a DTensor, and the parameter is not")
    elif not is_dtensor(values):
        mesh, module = like.device_mesh, _dtensors()
        everywhere = [module.Replicate()] * mesh.ndim
        values = module.DTensor.from_local(values, mesh, everywhere, run_check=False)
    if is_dtensor(values) and values.placements != like.placements:
        values = values.redistribute(placements=like.placements)
    result: Tensor = local(values)
    return result


def zeros(shape: Sequence[int], dtype: torch.dtype, like: Any) -> Tensor:
    """On the device of `like`, and sharded as it is."""
    if not is_dtensor(like):
        return torch.zeros(shape, dtype=dtype, device=like.device)
    result: Tensor = _dtensors().zeros(
        *shape, dtype=dtype, device_mesh=like.device_mesh, placements=like.placements
    )
    return result


def sharded_axes(tensor: Any) -> set[int]:
    placements = tensor.placements if is_dtensor(tensor) else ()
    return {each.dim % tensor.dim() for each in placements if hasattr(each, "dim")}


def first_index(tensor: Any) -> int:
    """The index of this rank's first element in the whole tensor."""
    if not is_dtensor(tensor):
        return 0
    sizes, first = list(tensor.shape), 0
    mesh = tensor.device_mesh
    for placement, rank, ranks in zip(
        tensor.placements, mesh.get_coordinate(), mesh.shape, strict=True
    ):
        if hasattr(placement, "dim"):
            axis = placement.dim
            share = math.ceil(sizes[axis] / ranks)
            first += rank * share * math.prod(tensor.shape[axis + 1 :])
            sizes[axis] = share
    return first


def checked_group(process_group: Any) -> Any:
    if process_group is not None and not isinstance(process_group, distributed.ProcessGroup):
        kind = type(process_group).__name__
        raise TypeError(f"process_group must be a torch.distributed.ProcessGroup, not {kind}")
    return process_group


def any_among(params: Sequence[Tensor], process_group: Any) -> bool:
    """Whether a norm of these needs other ranks. It warns if that is so and they are not known."""
    if not params or not (distributed.is_available() and distributed.is_initialized()):
        return False
    if process_group is None and is_fsdp1_shard(params[0]) and distributed.get_world_size() > 1:
        warnings.warn(
            "these parameters are FSDP's, and each rank measures only its own shards. Give the "
            "optimizer the process_group that they are sharded over.",
            stacklevel=1,
        )
    return process_group is not None or has_dtensor(params)


def groups_of(param: Any, process_group: Any) -> tuple[Any, ...]:
    """The process groups over which its shards make the whole."""
    if not is_dtensor(param):
        return () if process_group is None else (process_group,)
    axes = [axis for axis, each in enumerate(param.placements) if not each.is_replicate()]
    return tuple(param.device_mesh.get_group(axis) for axis in axes)


def by_groups(params: Sequence[Tensor], process_group: Any) -> dict[tuple[Any, ...], list[int]]:
    """The parameters' indices by their `groups_of`, in an order that all ranks share."""
    found: dict[tuple[Any, ...], list[int]] = {}
    for index, param in enumerate(params):
        found.setdefault(groups_of(param, process_group), []).append(index)
    return found


def indices(values: Sequence[int], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int64).to(device, non_blocking=True)


def summed(values: Tensor, params: Sequence[Tensor], process_group: Any) -> Tensor:
    """Sum each row of `values` over the shards of its parameter, in place."""
    for groups, rows in by_groups(params, process_group).items():
        chosen = indices(rows, values.device)
        part = values[chosen]
        for group in groups:
            distributed.all_reduce(part, group=group)
        values[chosen] = part
    return values
