"""DeepSpeed's rules for block layouts. Under one seed of ``random``, the layouts are its own."""

import inspect
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opforge.ops.sparse_attention._settings import count, counts, direction, global_blocks, switch

__all__ = [
    "BSLongformerSparsityConfig",
    "BigBirdSparsityConfig",
    "DenseSparsityConfig",
    "FixedSparsityConfig",
    "LocalSlidingWindowSparsityConfig",
    "SparsityConfig",
    "VariableSparsityConfig",
    "config_from_json",
]


class SparsityConfig:
    """The base of the configs. One of your own overrides ``make_layout``."""

    def __init__(
        self, num_heads: int, block: int = 16, different_layout_per_head: bool = False
    ) -> None:
        self.num_heads = count("num_heads", num_heads, 1)
        self.block = count("block", block, 1)
        self.different_layout_per_head = switch(
            "different_layout_per_head", different_layout_per_head
        )
        self.num_layout_heads = self.num_heads if different_layout_per_head else 1

    def setup_layout(self, seq_len: int) -> Tensor:
        """Return [heads, blocks, blocks] of zeros."""
        if count("the length", seq_len, 0) % self.block:
            raise ValueError(f"the length, {seq_len}, is no multiple of the block, {self.block}")
        side = seq_len // self.block
        return torch.zeros(self.num_heads, side, side, dtype=torch.int64, device="cpu")

    def check_and_propagate_first_head_layout(self, layout: Tensor) -> Tensor:
        """Copy the first head to the others, unless each has its own."""
        if not self.different_layout_per_head:
            layout[1:] = layout[0]
        return layout

    def make_layout(self, seq_len: int) -> Tensor:
        """Return [heads, blocks, blocks], with 1 where queries attend to keys."""
        layout = self.setup_layout(seq_len)
        for head in range(self.num_layout_heads):
            self._fill(layout[head], head)
        return self.check_and_propagate_first_head_layout(layout)

    def _fill(self, blocks: Tensor, head: int) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no make_layout")


def _ranges(starts: Sequence[int], ends: Sequence[int] | None) -> list[tuple[int, int | None]]:
    if ends is None:
        return [(start, start + 1 or None) for start in starts]
    return list(zip(starts, ends, strict=True))


def _check_room(blocks: Tensor, **needs: int) -> None:
    for name, need in needs.items():
        if need > len(blocks):
            raise ValueError(f"{name} is {need}, and a row has only {len(blocks)} blocks")


def _add_window(blocks: Tensor, start: int, size: int, attention: str) -> None:
    window = blocks[start : start + size, start : start + size]
    window |= torch.ones_like(window).tril(0 if attention == "unidirectional" else size)


def _add_stripe(
    blocks: Tensor, start: int, end: int | None, attention: str, horizontal: bool
) -> None:
    blocks[start if attention == "unidirectional" else 0 :, start:end] = 1
    if horizontal:
        blocks[start:end] = 1


def _add_band(blocks: Tensor, width: int) -> None:
    _check_room(blocks, num_sliding_window_blocks=width)
    for offset in range(-(width // 2), width // 2 + 1):
        blocks.diagonal(offset).fill_(1)


def _add_random(blocks: Tensor, per_row: int, up_to_diagonal: bool) -> None:
    _check_room(blocks, num_random_blocks=per_row)
    for row in range(len(blocks)):
        choices = row + 1 if up_to_diagonal else len(blocks)
        blocks[row, random.sample(range(choices), min(per_row, choices))] = 1


class DenseSparsityConfig(SparsityConfig):
    """Every block."""

    def _fill(self, blocks: Tensor, head: int) -> None:
        blocks.fill_(1)


class FixedSparsityConfig(SparsityConfig):
    """Windows side by side, of which the last blocks are seen by all: the Sparse Transformer's."""

    def __init__(
        self,
        num_heads: int,
        block: int = 16,
        different_layout_per_head: bool = False,
        num_local_blocks: int = 4,
        num_global_blocks: int = 1,
        attention: str = "bidirectional",
        horizontal_global_attention: bool = False,
        num_different_global_patterns: int = 1,
    ) -> None:
        super().__init__(num_heads, block, different_layout_per_head)
        self.num_local_blocks = count("num_local_blocks", num_local_blocks, 1)
        self.num_global_blocks = count("num_global_blocks", num_global_blocks, 1)
        self.num_different_global_patterns = count(
            "num_different_global_patterns", num_different_global_patterns, 1
        )
        if num_local_blocks % num_global_blocks:
            raise ValueError(
                f"num_global_blocks, {num_global_blocks}, does not divide "
                f"num_local_blocks, {num_local_blocks}"
            )
        most = num_local_blocks // num_global_blocks if different_layout_per_head else 1
        if num_different_global_patterns > most:
            raise ValueError(
                f"num_different_global_patterns is {num_different_global_patterns}, and must be "
                f"from 1 to {most}. More than 1 needs different_layout_per_head."
            )
        self.horizontal_global_attention = switch(
            "horizontal_global_attention", horizontal_global_attention
        )
        self.attention = direction(attention, self.horizontal_global_attention)

    def _fill(self, blocks: Tensor, head: int) -> None:
        side, local, width = len(blocks), self.num_local_blocks, self.num_global_blocks
        within = local - (1 + head % self.num_different_global_patterns) * width
        for window in range(0, side, local):
            _add_window(blocks, window, local, self.attention)
            start = (
                window + within if window + local <= side else min(window + within, side - width)
            )
            start = start if start >= 0 else max(0, side + start)
            _add_stripe(
                blocks, start, start + width, self.attention, self.horizontal_global_attention
            )


class VariableSparsityConfig(SparsityConfig):
    """Windows of several sizes, with global and random blocks."""

    def __init__(
        self,
        num_heads: int,
        block: int = 16,
        different_layout_per_head: bool = False,
        num_random_blocks: int = 0,
        local_window_blocks: Sequence[int] = (4,),
        global_block_indices: Sequence[int] = (0,),
        global_block_end_indices: Sequence[int] | None = None,
        attention: str = "bidirectional",
        horizontal_global_attention: bool = False,
    ) -> None:
        super().__init__(num_heads, block, different_layout_per_head)
        self.local_window_blocks = counts("local_window_blocks", local_window_blocks, 1)
        if not self.local_window_blocks:
            raise ValueError("local_window_blocks is empty, and needs at least one size")
        self.num_random_blocks = count("num_random_blocks", num_random_blocks, 0)
        self.global_block_indices, self.global_block_end_indices = global_blocks(
            global_block_indices, global_block_end_indices
        )
        self.horizontal_global_attention = switch(
            "horizontal_global_attention", horizontal_global_attention
        )
        self.attention = direction(attention, self.horizontal_global_attention)

    def _fill(self, blocks: Tensor, head: int) -> None:
        _add_random(blocks, self.num_random_blocks, up_to_diagonal=False)
        start, sizes = 0, iter(self.local_window_blocks)
        while start < len(blocks):
            size = next(sizes, self.local_window_blocks[-1])
            _add_window(blocks, start, size, self.attention)
            start += size
        for start, end in _ranges(self.global_block_indices, self.global_block_end_indices):
            _add_stripe(blocks, start, end, self.attention, self.horizontal_global_attention)


class BigBirdSparsityConfig(SparsityConfig):
    """A sliding window, the first blocks as global ones, and random blocks."""

    def __init__(
        self,
        num_heads: int,
        block: int = 16,
        different_layout_per_head: bool = False,
        num_random_blocks: int = 1,
        num_sliding_window_blocks: int = 3,
        num_global_blocks: int = 1,
        attention: str = "bidirectional",
    ) -> None:
        super().__init__(num_heads, block, different_layout_per_head)
        self.num_random_blocks = count("num_random_blocks", num_random_blocks, 0)
        self.num_sliding_window_blocks = count(
            "num_sliding_window_blocks", num_sliding_window_blocks, 0
        )
        self.num_global_blocks = count("num_global_blocks", num_global_blocks, 0)
        self.attention = direction(attention)

    def _fill(self, blocks: Tensor, head: int) -> None:
        one_way = self.attention == "unidirectional"
        _add_random(blocks, self.num_random_blocks, up_to_diagonal=one_way)
        _add_band(blocks, self.num_sliding_window_blocks)
        _check_room(blocks, num_global_blocks=self.num_global_blocks)
        _add_stripe(blocks, 0, self.num_global_blocks, "bidirectional", horizontal=True)
        if one_way:
            blocks.tril_()


class BSLongformerSparsityConfig(SparsityConfig):
    """A sliding window, and global blocks where you choose."""

    def __init__(
        self,
        num_heads: int,
        block: int = 16,
        different_layout_per_head: bool = False,
        num_sliding_window_blocks: int = 3,
        global_block_indices: Sequence[int] = (0,),
        global_block_end_indices: Sequence[int] | None = None,
        attention: str = "bidirectional",
    ) -> None:
        super().__init__(num_heads, block, different_layout_per_head)
        self.num_sliding_window_blocks = count(
            "num_sliding_window_blocks", num_sliding_window_blocks, 0
        )
        self.global_block_indices, self.global_block_end_indices = global_blocks(
            global_block_indices, global_block_end_indices
        )
        self.attention = direction(attention)

    def _fill(self, blocks: Tensor, head: int) -> None:
        _add_band(blocks, self.num_sliding_window_blocks)
        for start, end in _ranges(self.global_block_indices, self.global_block_end_indices):
            _add_stripe(blocks, start, end, "bidirectional", horizontal=True)
        if self.attention == "unidirectional":
            blocks.tril_()


class LocalSlidingWindowSparsityConfig(SparsityConfig):
    """A sliding window alone."""

    def __init__(
        self,
        num_heads: int,
        block: int = 16,
        num_sliding_window_blocks: int = 3,
        attention: str = "unidirectional",
    ) -> None:
        super().__init__(num_heads, block)
        self.num_sliding_window_blocks = count(
            "num_sliding_window_blocks", num_sliding_window_blocks, 0
        )
        self.attention = direction(attention)

    def _fill(self, blocks: Tensor, head: int) -> None:
        _add_band(blocks, self.num_sliding_window_blocks)
        if self.attention == "unidirectional":
            blocks.tril_()


_MODES: dict[str, type[SparsityConfig]] = {
    "dense": DenseSparsityConfig,
    "fixed": FixedSparsityConfig,
    "variable": VariableSparsityConfig,
    "bigbird": BigBirdSparsityConfig,
    "bslongformer": BSLongformerSparsityConfig,
}


# What DeepSpeed's parser drops, though the mode's class takes it.
_DROPPED = {
    "dense": "different_layout_per_head",
    "bigbird": "attention",
    "bslongformer": "attention",
}


def _json_defaults() -> dict[str, Any]:
    """Of the keys of every mode."""
    return {
        name: parameter.default
        for kind in _MODES.values()
        for name, parameter in inspect.signature(kind).parameters.items()
        if name != "num_heads"
    } | {"num_random_blocks": 0}


def config_from_json(section: Mapping[str, Any], num_heads: int) -> SparsityConfig:
    """Return the config that the ``"sparse_attention"`` section of a DeepSpeed config describes.

    As in DeepSpeed, a section may list the keys of other modes too, and random blocks default to 0.
    A key that the mode drops gives a warning, unless it has its default value.
    """
    if not isinstance(section, Mapping):
        raise ValueError(f"sparse_attention is {section!r}, and must be a JSON object")
    mode = section.get("mode", "fixed")
    if not isinstance(mode, str) or mode not in _MODES:
        raise NotImplementedError(f"the mode is {mode!r}, and must be one of {', '.join(_MODES)}")
    defaults = _json_defaults()
    given = {key: value for key, value in section.items() if key != "mode"}
    if unknown := given.keys() - defaults.keys():
        raise ValueError(f"sparse_attention has no key {', '.join(sorted(map(repr, unknown)))}")
    kind = _MODES[mode]
    known = inspect.signature(kind).parameters.keys() & defaults.keys()
    taken = known - {_DROPPED.get(mode)}
    for key, value in given.items():
        if (
            key not in taken
            and (tuple(value) if isinstance(value, list) else value) != defaults[key]
        ):
            remedy = f" Make a {kind.__name__} yourself to set it." if key in known else ""
            warnings.warn(
                f"{key} is {value!r}, and mode {mode!r} ignores it, as in DeepSpeed.{remedy}",
                stacklevel=2,
            )
    return kind(num_heads, **{key: given.get(key, defaults[key]) for key in taken})
