"""Holds a call's tensors to their declared shapes. A size may be symbolic."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opforge._custom.declaration import Declaration, Item
from opforge._formulas import Formula
from opforge._torch_versions import are_equal

Shape = Sequence[Any]


class Sizes:
    """The value of each named size in one call."""

    def __init__(
        self,
        declaration: Declaration,
        formulas: Mapping[str, Formula],
        shapes: Sequence[Shape | None],
        integers: Sequence[Any],
    ) -> None:
        self.values = dict(zip(declaration.integers, integers, strict=True))
        self._axes: dict[str, Shape] = {}
        self._sources = dict.fromkeys(self.values, "")
        for item, shape in zip(declaration.tensors, shapes, strict=True):
            if shape is not None and item.shape is not None:
                self._match(item, shape)
        for name, formula in formulas.items():
            self.values[name] = formula(self.values)
        self.made = [self._shape_of(item) for item in declaration.made]

    def _match(self, item: Item, shape: Shape) -> None:
        rule = item.shape or ()
        wanted = f"{item.name} is {list(shape)}, and must be [{', '.join(map(str, rule))}]"
        spare = len(shape) - len(rule)
        if spare < -1 or (spare != 0 and not any(each.is_many for each in rule)):
            raise ValueError(wanted)
        rest = list(shape)
        for factor, name, is_many in rule:
            axes = [rest.pop(0) for _ in range(spare + 1 if is_many else 1)]
            size = math.prod(axes)
            if name and name not in self.values:
                self.values[name] = size // max(factor, 1)
                self._sources[name] = f" because {item.name} is {list(shape)}"
            known = self._axes.setdefault(name, axes) if is_many else axes
            pairs = [*zip(axes, known, strict=False), (size, factor * self.values.get(name, 1))]
            if len(axes) != len(known) or not all(are_equal(*pair) for pair in pairs):
                value = list(known) if is_many else self.values.get(name)
                raise ValueError(
                    wanted + (f", where {name} is {value}{self._sources[name]}" if name else "")
                )

    def _shape_of(self, item: Item) -> Shape:
        shape: list[Any] = []
        for factor, name, is_many in item.shape or ():
            shape += self._axes[name] if is_many else [factor * self.values.get(name, 1)]
        return shape
