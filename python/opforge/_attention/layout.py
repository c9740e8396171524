"""A block layout, and the number by which compiled graphs know it."""

import ctypes
import hashlib
import itertools
import weakref
from typing import Any

import torch

from opforge import _native

_numbers = itertools.count(1)
_by_number: "weakref.WeakValueDictionary[int, Layout]" = weakref.WeakValueDictionary()
_by_content: "weakref.WeakValueDictionary[tuple[Any, ...], Layout]" = weakref.WeakValueDictionary()


class Layout:
    """Which blocks of keys each block of queries attends to.

    ``blocks`` is [heads, rows, columns] of 0 and 1, as DeepSpeed's sparsity configs make it, or
    [rows, columns] for every head. ``block_size`` is 16, 32, 64 or 128 tokens. It is copied.

    Make it once and keep it: its first use on a device builds a schedule.
    """

    def __init__(self, blocks: Any, block_size: int) -> None:
        given = torch.as_tensor(blocks, device="cpu").detach()
        if given.dim() not in (2, 3):
            raise ValueError(f"a layout is [heads, rows, columns], not {list(given.shape)}")
        if given.dtype != torch.bool and not ((given == 0) | (given == 1)).all():
            raise ValueError("a layout holds only 0 and 1")
        self._blocks = (given if given.dim() == 3 else given[None]).ne(0).contiguous()
        self._native = _native.Layout(self._blocks.data_ptr(), *self._blocks.shape, block_size)
        self._block_size = block_size
        self._shape = tuple(self._blocks.shape)
        self._kept = int(self._blocks.count_nonzero())
        self._corners: dict[int, Layout] = {}
        self._number = next(_numbers)
        _by_number[self._number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self._blocks, self._block_size)

    def __deepcopy__(self, _memo: Any) -> "Layout":
        return self

    def __repr__(self) -> str:
        return f"<opforge.Layout {list(self._shape)} of {self._block_size}, {self._kept} kept>"

    def _corner(self, length: int) -> "Layout":
        """Return its top left part, for a shorter sequence."""
        side = -(-length // self._block_size)
        if side not in self._corners and side != self._shape[1]:
            self._corners[side] = Layout(self._blocks[:, :side, :side], self._block_size)
        return self._corners.get(side, self)


def shared_layout(blocks: Any, block_size: int) -> Layout:
    """Return one Layout for all equal ones, so that layers share schedules and compiled graphs."""
    layout = Layout(blocks, block_size)
    content = ctypes.string_at(layout._blocks.data_ptr(), layout._blocks.numel())
    key = (layout._shape, block_size, hashlib.sha256(content).digest())
    return _by_content.setdefault(key, layout)


def layout_of(number: int) -> Layout:
    layout = _by_number.get(number)
    if layout is None:
        raise RuntimeError("a compiled graph's Layout is gone. Keep it while the graph may run.")
    return layout
