"""A block layout. Functions, and so compiled graphs, know it by a key made from its content."""

import weakref
from typing import Any

import torch

from opforge import _native

_by_key: "weakref.WeakValueDictionary[str, Layout]" = weakref.WeakValueDictionary()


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
        self._handle, self._key = _native.new_layout(self._blocks.view(torch.uint8), block_size)
        self._block_size = block_size
        self._shape = tuple(self._blocks.shape)
        self._kept = int(self._blocks.count_nonzero())

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self._blocks, self._block_size)

    def __deepcopy__(self, _memo: Any) -> "Layout":
        return self

    def __repr__(self) -> str:
        return f"<opforge.Layout {list(self._shape)} of {self._block_size}, {self._kept} kept>"


def shared_layout(blocks: Any, block_size: int) -> Layout:
    """Return one Layout for all equal ones, so that layers share schedules and compiled graphs."""
    layout = Layout(blocks, block_size)
    return _by_key.setdefault(layout._key, layout)


def keep_for_backward(ctx: Any, key: str | None) -> None:
    """The caller may drop its Layout before the backward pass."""
    if key is not None:
        ctx.layout = _native.hold_layout(key)
