"""One call of a custom op: checks its arguments, allocates its results and launches its kernels."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opforge._custom.declaration import Declaration
from opforge._custom.shapes import Sizes
from opforge._formulas import Formula
from opforge._module import Kernel
from opforge._templates import Outlined
from opforge._tuning import TunedKernel

_ALIGNMENT = 16


class Step:
    """One kernel, which gets each parameter and template parameter by its name."""

    def __init__(
        self,
        kernel: Kernel | TunedKernel,
        outlined: Outlined,
        settings: Mapping[str, object],
        known: Sequence[str],
    ) -> None:
        self._kernel: Callable[..., object] = kernel
        self._parameters = [each["name"] for each in outlined["parameters"]]
        self._templated = [name for name in kernel._chooser.template_names() if name in known]
        self._fixed = {name: value for name, value in settings.items() if not callable(value)}
        self._formulas = {
            name: Formula(value, name, known) for name, value in settings.items() if callable(value)
        }

    def has_work(self, values: Mapping[str, Any]) -> bool:
        """For a call with an empty argument, whose grid may well be empty too."""
        if isinstance(self._kernel, TunedKernel):
            grid = self._kernel._default_grid(values)
        else:
            grid = (
                self._formulas["grid"](values) if "grid" in self._formulas else self._fixed["grid"]
            )
        return 0 not in (grid if isinstance(grid, tuple | list) else [grid])

    def launch(self, values: Mapping[str, Any]) -> None:
        keywords = self._fixed.copy()
        for name in self._templated:
            keywords[name] = values[name]
        for name, formula in self._formulas.items():
            keywords[name] = formula(values)
        self._kernel(*[values[name] for name in self._parameters], **keywords)


def _require_cuda(name: str, tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise ValueError(f"{name} is on {tensor.device}, and must be on a CUDA device")


class Launches:
    """Both `run` and `fake` take every argument, by position."""

    def __init__(
        self,
        name: str,
        declaration: Declaration,
        formulas: Mapping[str, Formula],
        steps: Sequence[Step],
    ) -> None:
        self._name = name
        self._declaration = declaration
        self._steps = steps
        self._names = [item.name for item in declaration.arguments]
        self._defaults = tuple(item.default for item in declaration.arguments)
        self._lead = next(item.name for item in declaration.tensors if not item.optional)
        self._changed = declaration.changed
        self._strict = [item for item in declaration.tensors if item.is_strict]
        self._sizes = functools.partial(Sizes, declaration, formulas)
        self._known_sizes = functools.lru_cache(256)(self._sizes)

    def fake(self, *arguments: Any) -> Any:
        return self._results(self._prepare(arguments, self._sizes))

    def run(self, *arguments: Any) -> Any:
        values = self._prepare(arguments, self._known_sizes)
        _require_cuda(self._lead, values[self._lead])
        originals = {}
        has_empty = False
        for item in self._declaration.tensors:
            if (tensor := values[item.name]) is None:
                continue
            has_empty |= tensor.numel() == 0
            if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
                originals[item.name] = tensor.detach()
                values[item.name] = tensor.detach().clone(memory_format=torch.contiguous_format)
        for step in self._steps:
            if not has_empty or step.has_work(values):
                step.launch(values)
        for name in self._changed:
            if name in originals:
                originals[name].copy_(values[name])
        return self._results(values)

    def _prepare(
        self, arguments: tuple[Any, ...], sizes_for: Callable[..., Sizes]
    ) -> dict[str, Any]:
        """Return the arguments, the sizes, and the new tensors."""
        declaration = self._declaration
        # The dispatcher leaves out the last arguments if they have their defaults.
        values = dict(zip(self._names, arguments + self._defaults[len(arguments) :], strict=True))
        tensors = [values[item.name] for item in declaration.tensors]
        for item in self._strict:
            if (tensor := values[item.name]) is not None and tensor.dtype != item.dtype:
                raise TypeError(f"{item.name} is {tensor.dtype}, and must be {item.dtype}")
        if self._changed and torch.is_grad_enabled():
            self._refuse_gradients(values)
        sizes = sizes_for(
            tuple([None if tensor is None else tensor.shape for tensor in tensors]),
            tuple([values[name] for name in declaration.integers]),
        )
        values |= sizes.values
        lead = values[self._lead]
        for item, shape in zip(declaration.made, sizes.made, strict=True):
            allocate = lead.new_zeros if item.default == 0 else lead.new_empty
            values[item.name] = allocate(shape, dtype=item.dtype or values[item.like].dtype)
        return values

    def _refuse_gradients(self, values: Mapping[str, Any]) -> None:
        for item in self._declaration.tensors:
            if values[item.name] is not None and values[item.name].requires_grad:
                raise RuntimeError(
                    f"{self._name} changes '{self._changed[0]}' in place, so it has no gradient, "
                    f"and '{item.name}' requires one. Call it under torch.no_grad(). If the kernel "
                    f"only reads '{self._changed[0]}', make that a pointer to const."
                )

    def _results(self, values: Mapping[str, Any]) -> Any:
        results = self._declaration.results
        if len(results) == 1:
            return values[results[0].name]
        return tuple([values[item.name] for item in results]) or None
