"""The module that UtilsBuilder loads."""

import typing as _typing
from collections.abc import Iterable as _Iterable

import torch as _torch
from torch import Tensor

from opforge import _native
from opforge.ops import _arguments

__all__ = ["cast_to_byte_tensor", "flatten", "unflatten"]


def _listed(tensors: _Iterable[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor) or not isinstance(tensors, _Iterable):
        raise TypeError(f"tensors must be a list of tensors, not {type(tensors).__name__}")
    listed = list(tensors)
    for index, tensor in enumerate(listed):
        _arguments.check_tensor(f"tensors[{index}]", tensor)
    return listed


def flatten(tensors: _Iterable[Tensor]) -> Tensor:
    """Return the tensors' elements, one after the other. For one tensor, that may be a view."""
    parts = _listed(tensors)
    if not parts:
        raise ValueError("tensors is empty, so the result would have no dtype")
    first = parts[0]
    for index, part in enumerate(parts):
        if part.dtype != first.dtype:
            raise TypeError(f"tensors[{index}] is {part.dtype}, and tensors[0] is {first.dtype}")
        if part.device != first.device:
            raise ValueError(
                f"tensors[{index}] is on {part.device}, and tensors[0] is on {first.device}"
            )
    if len(parts) == 1:
        return first.contiguous().view(-1)
    tracked = _torch.is_grad_enabled() and any(part.requires_grad for part in parts)
    if tracked or not all(map(_arguments.is_plain_memory, parts)):
        return _torch.cat([part.reshape(-1) for part in parts])
    # Launchers often leave PyTorch one thread.
    flat = first.new_empty(sum(part.numel() for part in parts))
    starts, sizes = [part.data_ptr() for part in parts], [part.nbytes for part in parts]
    _native.concatenate(flat.data_ptr(), starts, sizes)
    return flat


def unflatten(flat: Tensor, tensors: _Iterable[Tensor]) -> list[Tensor]:
    """Return views of ``flat`` that are shaped like ``tensors``. It may have padding at its end."""
    _arguments.check_tensor("flat", flat)
    models = _listed(tensors)
    needed = sum(model.numel() for model in models)
    if flat.dim() != 1 or len(flat) < needed:
        raise ValueError(f"flat is {list(flat.shape)}, and must be 1-D with {needed} elements")
    views, start = [], 0
    for model in models:
        views.append(flat.narrow(0, start, model.numel()).view(model.shape))
        start += model.numel()
    return views


def _as_bytes(name: str, tensor: Tensor) -> Tensor:
    if not tensor.is_contiguous():
        raise ValueError(f"{name} is not contiguous, so no flat tensor can share its memory")
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(
            f"{name} has the negative or the conjugate bit, so its memory does not hold its values"
        )
    return _arguments.bytes_of(tensor)


@_typing.overload
def cast_to_byte_tensor(tensors: Tensor) -> Tensor: ...
@_typing.overload
def cast_to_byte_tensor(tensors: list[Tensor] | tuple[Tensor, ...]) -> list[Tensor]: ...
def cast_to_byte_tensor(tensors: Tensor | _Iterable[Tensor]) -> Tensor | list[Tensor]:
    """Return a flat uint8 tensor that shares the tensor's memory; or one for each of a list."""
    if isinstance(tensors, Tensor):
        _arguments.check_tensor("the tensor", tensors)
        return _as_bytes("the tensor", tensors)
    return [_as_bytes(f"tensors[{index}]", each) for index, each in enumerate(_listed(tensors))]
