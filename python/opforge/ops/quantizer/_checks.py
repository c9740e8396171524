"""What the quantizer asks of its arguments."""

import enum

import torch
from torch import Tensor

from opforge._attention.common import DTYPES
from opforge.ops._arguments import check_tensor, integer

# Groups, their size, bits, and whether it is asymmetric.
Format = tuple[int, int, int, bool]

BYTES = (torch.int8, torch.uint8)
FLOATS = tuple(DTYPES)
_MOST_GROUPS = 2**31 - 1


class QuantizationType(enum.IntEnum):
    Symmetric = 0
    Asymmetric = 1


def check(
    name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], beside: Tensor | None = None
) -> None:
    check_tensor(name, tensor)
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} is {tensor.dtype}, and must be {' or '.join(map(str, dtypes))}")
    if not tensor.is_cuda:
        raise ValueError(f"{name} is on {tensor.device}, and must be on a CUDA device")
    if beside is not None and tensor.device != beside.device:
        raise ValueError(f"{name} is on {tensor.device}, and input is on {beside.device}")


def check_count(name: str, tensor: Tensor, count: int) -> None:
    if tensor.numel() != count:
        raise ValueError(f"{name} has {tensor.numel()} elements, and must have {count}")


def split(name: str, groups: int, count: int) -> tuple[int, int]:
    """Return the number of groups, and their size."""
    groups = integer(name, groups, 1 if count > 0 else 0, _MOST_GROUPS)
    size, rest = divmod(count, max(groups, 1))
    if rest != 0:
        raise ValueError(f"{name} is {groups}, and must divide the {count} elements")
    return groups, size


def packing(bits: int, quant_type: int) -> tuple[int, bool]:
    """Return the bits, and whether it is asymmetric."""
    if integer("bits", bits, -(2**62)) not in (4, 8):
        raise ValueError(f"bits is {bits}, and must be 4 or 8")
    if not isinstance(quant_type, int) or quant_type not in (0, 1):
        raise TypeError(f"quant_type is {quant_type!r}, and must be Symmetric or Asymmetric")
    return int(bits), quant_type == 1


def packed_format(
    codes: Tensor, params: Tensor, groups: int, bits: int, quant_type: int, name: str = "groups"
) -> Format:
    """Return the format of packed input. ``name`` is what the caller calls ``groups``."""
    bits, asymmetric = packing(bits, quant_type)
    check("input", codes, BYTES)
    check("params", params, (torch.float32,), codes)
    groups, size = split(name, groups, codes.numel() * 8 // bits)
    check_count("params", params, groups * (1 + asymmetric))
    return groups, size, bits, asymmetric


def divided_shape(tensor: Tensor, divisor: int, reason: str) -> list[int]:
    *outer, last = tensor.shape or (1,)
    if last % divisor != 0:
        raise ValueError(
            f"input is {list(tensor.shape)}, and {reason} its last dimension must be a multiple "
            f"of {divisor}"
        )
    return [*outer, last // divisor]
