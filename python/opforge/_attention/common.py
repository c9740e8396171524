"""What the attention ops share."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from opforge import _native

DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
Strided = tuple[int, Sequence[int]]


@functools.cache
def native_op() -> _native.Attention:
    return _native.Attention()


def strided(tensor: Tensor | None) -> Strided:
    return (0, (0, 0, 0, 0)) if tensor is None else (tensor.data_ptr(), tensor.stride())


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return the tensors in the dtype that a product has under autocast."""
    if not torch.is_autocast_enabled("cuda"):
        return tensors
    dtype = torch.get_autocast_dtype("cuda")
    return tuple(each.to(dtype) if each.dtype in DTYPES else each for each in tensors)


def check_tensors(tensors: dict[str, Tensor], error: type[Exception] = TypeError) -> None:
    """Raise unless all have the first one's dtype, and are on its CUDA device."""
    lead, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor.dtype not in DTYPES:
            raise error(f"{name} is {tensor.dtype}, and must be float16, bfloat16 or float32")
        if tensor.dtype != first.dtype:
            raise error(f"{name} is {tensor.dtype}, and {lead} is {first.dtype}")
        check_device(name, tensor, lead, first)
    check_is_cuda(lead, first)


def check_is_cuda(name: str, tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise ValueError(f"{name} is on {tensor.device}, and must be on a CUDA device")


def check_device(name: str, tensor: Tensor, lead: str, first: Tensor) -> None:
    if tensor.device != first.device:
        raise ValueError(f"{name} is on {tensor.device}, and {lead} is on {first.device}")


def check_broadcasts(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    # In PyTorch 2.4, torch.compile takes any `strict` given to zip as true.
    sizes, axes = tensor.shape, range(-tensor.dim(), 0)
    if len(sizes) > len(shape) or any(sizes[at] != 1 and sizes[at] != shape[at] for at in axes):
        raise ValueError(f"{name} is {list(tensor.shape)}, and must broadcast to {list(shape)}")


def additive(attends: Tensor, dtype: torch.dtype) -> Tensor:
    """Return 0 where `attends` is true, and minus infinity elsewhere."""
    return torch.zeros_like(attends, dtype=dtype).masked_fill_(~attends, float("-inf"))
