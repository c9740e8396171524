"""Gives a custom op's `backward` what it asks for, and checks what it returns."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opforge._custom.declaration import Declaration
from opforge._formulas import Formula


class Gradients:
    """The `remember` and `gradients` of a Differentiable."""

    def __init__(
        self, name: str, declaration: Declaration, backward: Callable[..., Any] | None
    ) -> None:
        self._name = name
        self._arguments = [item.name for item in declaration.arguments]
        self._tensors = [item.name for item in declaration.tensors]
        self._results = [item.name for item in declaration.results]
        self._incoming = [f"grad_{result}" for result in self._results]
        known = self._incoming + self._arguments + self._results
        self._backward = None if backward is None else Formula(backward, "backward", known)
        needed = self._incoming if self._backward is None else self._backward.names
        if not set(needed) & set(self._incoming):
            raise TypeError(f"backward must take a result's gradient, such as {self._incoming[0]}")
        self._saved = [name for name in self._tensors + self._results if name in needed]
        self._numbers = [name for name in self._arguments if name in set(needed) - {*self._saved}]
        self._without = [name for name in self._results if f"grad_{name}" not in needed]
        # Another custom op says by its results' names whose gradients they are.
        named = [name.removeprefix("grad_") for name in getattr(backward, "_results", [])]
        self._returned = named if named and set(named) <= set(self._tensors) else self._tensors

    def remember(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = dict(zip(self._arguments, inputs, strict=True))
        values.update(zip(self._results, _as_tuple(output), strict=True))
        ctx.save_for_backward(*[values[name] for name in self._saved])
        ctx.numbers = {name: values[name] for name in self._numbers}
        if self._without:
            ctx.mark_non_differentiable(*[values[name] for name in self._without])

    def gradients(self, ctx: Any, incoming: Any, _is_eager: bool) -> tuple[Tensor | None, ...]:
        if self._backward is None:
            raise RuntimeError(f"{self._name} has no gradient: custom_op was given no backward")
        values = ctx.numbers | dict(zip(self._saved, ctx.saved_tensors, strict=True))
        if torch.is_grad_enabled():
            self._check_twice(values)
        values.update(zip(self._incoming, _as_tuple(incoming), strict=True))
        found = _as_tuple(self._backward(values))
        if len(found) != len(self._returned) or not all(
            each is None or torch.is_tensor(each) for each in found
        ):
            raise TypeError(
                f"the backward of {self._name} must return a gradient or None for each of "
                f"({', '.join(self._tensors)})"
            )
        by_name = dict(zip(self._returned, found, strict=True))
        return tuple(
            by_name.get(name) if needed else None
            for name, needed in zip(self._arguments, ctx.needs_input_grad, strict=False)
        )

    def _check_twice(self, saved: dict[str, Any]) -> None:
        for name in self._without:
            if name in saved and saved[name].is_floating_point():
                raise RuntimeError(
                    f"{self._name} has no second derivative: its backward reads '{name}', and "
                    f"does not take grad_{name}"
                )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
