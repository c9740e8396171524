"""Checks of a sparsity config's settings, which often come from a file that someone typed."""

import operator
import warnings
from collections.abc import Iterable
from typing import Any


def count(name: str, value: Any, least: int | None) -> int:
    """Return it as an int."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or (least is not None and number < least):
        bound = "" if least is None else f" from {least} up"
        raise ValueError(f"{name} is {value!r}, and must be a whole number{bound}")
    return number


def counts(name: str, values: Any, least: int | None) -> list[int]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"{name} is {values!r}, and must be a list of whole numbers")
    return [count(f"{name}[{index}]", value, least) for index, value in enumerate(values)]


def switch(name: str, value: Any) -> bool:
    """As in DeepSpeed, any string but the empty one is true."""
    if isinstance(value, str):
        warnings.warn(
            f"{name} is the string {value!r}, which counts as {str(bool(value)).lower()}. "
            "Write true or false with no quotes.",
            stacklevel=3,
        )
    return bool(value)


def direction(attention: str, horizontal: bool = False) -> str:
    if attention not in ("bidirectional", "unidirectional"):
        raise NotImplementedError(
            f"attention is {attention!r}, and must be 'bidirectional' or 'unidirectional'"
        )
    if horizontal and attention == "unidirectional":
        raise ValueError("horizontal_global_attention needs bidirectional attention")
    return attention


def global_blocks(starts: Any, ends: Any) -> tuple[list[int], list[int] | None]:
    """As in DeepSpeed, a negative index counts from the end."""
    starts = counts("global_block_indices", starts, None)
    if ends is None:
        return starts, None
    ends = counts("global_block_end_indices", ends, None)
    if len(starts) != len(ends) or any(s >= e for s, e in zip(starts, ends, strict=True)):
        raise ValueError(
            f"the global blocks start at {starts} and end at {ends}, which do not pair"
        )
    return starts, ends
