"""What the attention ops share."""

from collections.abc import Sequence

import torch
from torch import Tensor

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return the tensors in the dtype that a product has under autocast."""
    if not torch.is_autocast_enabled("cuda"):
        return tensors
    dtype = torch.get_autocast_dtype("cuda")
    return tuple(each.to(dtype) if each.dtype in _DTYPES else each for each in tensors)


def check_tensors(tensors: dict[str, Tensor]) -> None:
    """Raise ValueError, as DeepSpeed's classes do, unless all have one dtype and one device."""
    lead, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor.dtype not in _DTYPES:
            raise ValueError(f"{name} is {tensor.dtype}, and must be float16, bfloat16 or float32")
        if tensor.dtype != first.dtype:
            raise ValueError(f"{name} is {tensor.dtype}, and {lead} is {first.dtype}")
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, and {lead} is on {first.device}")
    check_is_cuda(lead, first)


def check_is_cuda(name: str, tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise ValueError(f"{name} is on {tensor.device}, and must be on a CUDA device")


def check_broadcasts(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    sizes, axes = tensor.shape, range(-tensor.dim(), 0)
    if len(sizes) > len(shape) or any(sizes[at] != 1 and sizes[at] != shape[at] for at in axes):
        raise ValueError(f"{name} is {list(tensor.shape)}, and must broadcast to {list(shape)}")


def additive(attends: Tensor, dtype: torch.dtype) -> Tensor:
    """Return 0 where `attends` is true, and minus infinity elsewhere."""
    return torch.zeros_like(attends, dtype=dtype).masked_fill_(~attends, float("-inf"))


def widened(tensor: Tensor) -> Tensor:
    """Pad the head size to a multiple of 8."""
    missing = -tensor.shape[-1] % 8
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor
