"""Checks of arguments, each of which names the one that is wrong."""

import operator
from typing import Any

import torch
from torch import Tensor


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} is {value.layout}, and must be dense")


def check_writable(name: str, tensor: Tensor) -> None:
    if not tensor.is_contiguous() and any(
        size > 1 and step == 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    ):
        raise ValueError(f"{name} is expanded, so its elements cannot each be written")


def integer(name: str, value: Any, least: int, most: int = 2**62) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} is {number}, and must be {bound}")
    return number


def is_plain_memory(tensor: Tensor) -> bool:
    """Whether its elements lie one after the other in host memory, as they are."""
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def span_of(tensor: Tensor) -> int:
    """Return how many elements of memory lie from its first to its last, both included."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * step for size, step in steps) if tensor.numel() else 0


def bytes_of(tensor: Tensor) -> Tensor:
    """Return a contiguous tensor's memory as a flat tensor of bytes."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
