"""``opforge.autotune``. The search is native, and calls back for the user's functions."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opforge import _native
from opforge._formulas import Formula
from opforge._module import Kernel
from opforge._templates import Chooser, Kinds

_MOST_CANDIDATES = 65536


@dataclasses.dataclass(frozen=True)
class _Rules:
    axes: dict[str, list[Any]]
    """The defines come last."""
    defines: list[str]
    where: Callable[..., object] | None
    settings: dict[str, object]
    key: list[str]
    bucketed: list[str]
    scratch: list[str]
    reference: Callable[..., object] | None
    tolerance: float | None
    budget: float


def _plain(value: object) -> str:
    """A function's code differs between releases of Python, so only its parameters count."""
    if callable(value):
        return f"({', '.join(inspect.signature(value).parameters)})"
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


class _Plan:
    """The candidates for one mix of dtypes and template arguments."""

    def __init__(
        self, rules: _Rules, chooser: Chooser, kinds: Kinds, given: Mapping[str, object]
    ) -> None:
        self.rules = rules
        self.op = chooser.op
        self._fixed = {**chooser.by_name, **given}
        own = [axis for axis in rules.axes if axis not in rules.defines]
        templated = [axis for axis in own if axis in chooser.template_names()]
        if twice := [axis for axis in templated if axis in self._fixed]:
            raise TypeError(f"'{twice[0]}' is an axis of {chooser.name}, and cannot be given too")
        chooser = chooser.narrowed((), {**given, **{axis: f"{{{axis}}}" for axis in templated}})
        self.name = chooser.name_for(kinds)
        self.texts = [
            (axis, [self._text(chooser, axis, value) for value in values], axis in rules.defines)
            for axis, values in rules.axes.items()
        ]
        self._formulas: list[dict[str, Formula]] = []

    def _text(self, chooser: Chooser, axis: str, value: object) -> str:
        if axis in self.rules.defines and isinstance(value, bool | float):
            return str(int(value) if isinstance(value, bool) else value)
        if axis in self.rules.defines or f"{{{axis}}}" in self.name:
            return chooser.code_of(value)
        return _plain(value)

    def settings_text(self) -> str:
        return " ".join(f"{name}={_plain(given)}" for name, given in self.rules.settings.items())

    def choice(self, candidate: int) -> dict[str, Any]:
        places = {}
        for axis, values in reversed(self.rules.axes.items()):
            candidate, places[axis] = divmod(candidate, len(values))
        return {axis: values[places[axis]] for axis, values in self.rules.axes.items()}

    def allowed(self, key: Sequence[int]) -> list[int]:
        rules = self.rules
        if rules.where is None:
            return list(range(math.prod(map(len, rules.axes.values()))))
        known = self._fixed | dict(zip(rules.key + rules.bucketed, key, strict=False))
        where = Formula(rules.where, "where", [*rules.axes, *known])
        return [
            number
            for number, values in enumerate(itertools.product(*rules.axes.values()))
            if where(known | dict(zip(rules.axes, values, strict=True)))
        ]

    def formulas(self, candidate: int, parameters: list[str]) -> list[tuple[str, Any, Any]]:
        """Each is a setting with its value and None, or with a function and its inputs.

        An input is the index of a parameter, or a value in a tuple.
        """
        values = self._fixed | self.choice(candidate)
        formulas = self._checked_formulas(parameters)
        described: list[tuple[str, Any, Any]] = []
        for setting, given in self.rules.settings.items():
            formula = formulas.get(setting)
            if formula is None:
                described.append((setting, values[setting] if given is None else given, None))
            elif all(name in values for name in formula.names) and formula.names:
                described.append((setting, formula(values), None))
            else:
                inputs = [
                    (values[name],) if name in values else parameters.index(name)
                    for name in formula.names
                ]
                described.append((setting, formula.by_place, inputs))
        return described

    def _checked_formulas(self, parameters: list[str]) -> dict[str, Formula]:
        if not self._formulas:
            rules = self.rules
            known = [*rules.axes, *self._fixed, *filter(None, parameters)]
            formulas = {
                setting: Formula(given, setting, known)
                for setting, given in rules.settings.items()
                if callable(given)
            }
            used = {name for formula in formulas.values() for name in formula.names}
            used |= {setting for setting, given in rules.settings.items() if given is None}
            for axis in rules.axes:
                if not (axis in used or axis in rules.defines or f"{{{axis}}}" in self.name):
                    raise TypeError(
                        f"the axis '{axis}' changes nothing: it is no template parameter of "
                        f"{self.name}, and no setting asks for it. A macro goes in `defines`."
                    )
            # The native part borrows these, so a thread that comes second must not replace them.
            self._formulas.append(formulas)
        return self._formulas[0]

    def run_reference(self, arguments: dict[str, Any], outputs: list[str]) -> list[str]:
        """Fill outputs with the right results, and return their names."""
        known = self._fixed | arguments
        with contextlib.ExitStack() as modes:
            if torch := sys.modules.get("torch"):
                modes.enter_context(torch.no_grad())
                modes.enter_context(torch.autocast("cuda", enabled=False))
            results = Formula(self.rules.reference or dict, "reference", list(known))(known)
            if not isinstance(results, Mapping) and len(outputs) == 1:
                results = {outputs[0]: results}
            if not isinstance(results, Mapping) or not results or set(results) - set(outputs):
                raise TypeError(
                    "reference must return a dict of arrays, by the names of the kernel's "
                    f"outputs: {', '.join(outputs) or 'it has none'}"
                )
            for name, result in results.items():
                _fill(name, arguments[name], result)
        return list(results)


def _fill(name: str, output: Any, result: Any) -> None:
    if not hasattr(result, "shape") or not hasattr(output, "shape"):
        raise TypeError(f"reference must give an array for '{name}', not {type(result).__name__}")
    if math.prod(result.shape) != math.prod(output.shape):
        raise ValueError(
            f"reference gave {list(result.shape)} for '{name}', which is {list(output.shape)}"
        )
    output[...] = result.reshape(output.shape)


class TunedKernel(_native.TunedLauncher):
    """What ``autotune`` returns. Call it with the kernel's arguments, to launch the best candidate:

    ``tuned(*arguments, stream=None, device=None, strided=False)``
    """

    def __init__(self, chooser: Chooser, rules: _Rules) -> None:
        # The collector cannot see what the native part holds, so that holds nothing of the user's.
        own = weakref.proxy(self)
        super().__init__(lambda *given: own._plan_for(*given), chooser.template_names())
        self._chooser = chooser
        self._rules = rules
        self._plans: list[_Plan] = []

    def _plan_for(self, kinds: Kinds, given: Mapping[str, object]) -> _Plan:
        self._plans.append(plan := _Plan(self._rules, self._chooser, kinds, given))
        return plan

    def _default_grid(self, values: Mapping[str, Any]) -> object:
        known = {axis: each[0] for axis, each in self._rules.axes.items()}
        known |= self._chooser.by_name | dict(values)
        grid = self._rules.settings["grid"]
        return Formula(grid, "grid", known)(known) if callable(grid) else known.get("grid", grid)

    def __repr__(self) -> str:
        return f"<opforge.TunedKernel {self._chooser.name}>"


def _axes(space: object, what: str) -> dict[str, list[Any]]:
    if not isinstance(space, Mapping):
        raise TypeError(f"{what} takes a dict of lists, as in {{'Tile': [16, 32]}}")
    for axis, values in space.items():
        if not isinstance(axis, str) or isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"{what} takes a list for each name, as in {{{axis!r}: [{values!r}]}}")
    return {
        axis: list(itertools.islice(values, _MOST_CANDIDATES + 1)) for axis, values in space.items()
    }


def _names(names: str | Iterable[str], what: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{what} takes the names of parameters, and was given {names!r}")
    return listed


def _amount(value: float, what: str) -> float:
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise ValueError(f"{what} must be a number that is not negative, and is {value!r}")
    return value


def settings_of(*values: object) -> dict[str, object]:
    return dict(
        zip(("grid", "block", "shared_bytes", "cluster", "cooperative"), values, strict=True)
    )


def autotune(
    kernel: Kernel,
    space: Mapping[str, Iterable[object]],
    *,
    defines: Mapping[str, Iterable[object]] | None = None,
    where: Callable[..., object] | None = None,
    grid: object = None,
    block: object = None,
    shared_bytes: object = None,
    cluster: object = None,
    cooperative: object = None,
    key: str | Iterable[str] = (),
    bucketed: str | Iterable[str] = (),
    scratch: str | Iterable[str] = (),
    reference: Callable[..., object] | None = None,
    tolerance: float | None = None,
    budget: float = 60,
) -> TunedKernel:
    """Return a kernel that launches the fastest of all combinations of ``space`` and ``defines``.

    An axis of ``space`` is a template parameter, a setting such as ``block``, or a name that a
    setting's function asks for. Each function takes axes and the kernel's arguments by name. The
    first launch with new values of ``key`` and ``bucketed`` tunes, unless a choice is stored.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"autotune takes a kernel of a module, not {type(kernel).__name__}")
    axes, macros = _axes(space, "space"), _axes(defines or {}, "defines")
    if both := axes.keys() & macros.keys():
        raise ValueError(f"'{both.pop()}' is in both space and defines")
    given = settings_of(grid, block, shared_bytes, cluster, cooperative)
    settings = {name: value for name, value in given.items() if value is not None or name in axes}
    if missing := {"grid", "block"} - settings.keys():
        raise TypeError(
            f"autotune needs {' and '.join(sorted(missing))}, as an argument or an axis"
        )
    rules = _Rules(
        axes | macros,
        list(macros),
        where,
        settings,
        _names(key, "key"),
        _names(bucketed, "bucketed"),
        _names(scratch, "scratch"),
        reference,
        None if tolerance is None else _amount(tolerance, "tolerance"),
        _amount(budget, "budget"),
    )
    return TunedKernel(kernel._chooser, rules)
