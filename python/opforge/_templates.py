"""Chooses a kernel's overload and template arguments, from what a launch is given."""

import enum
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opforge import _native

Outlined = Mapping[str, Any]
"""A kernel, as the source's outline has it."""
Kinds = Sequence[tuple[str, str]]
"""Each argument's keyword, empty if it has none, and its kind: ``float16*``, ``int``, ..."""

_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "int": "int",
    "float": "float",
}
_IN_FILES = {"int64": "int64_t", "uint64": "uint64_t"}
_IN_TORCH = {"float16": "at::Half", "bfloat16": "at::BFloat16"}


def code_of(value: object, types: Mapping[str, str]) -> str:
    """Return the C++ for a template argument: a string of it, a bool, an integer or a dtype."""
    if isinstance(value, enum.Enum):
        return code_of(value.value, types)
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, type) and hasattr(value, "__index__"):
        return str(operator.index(value))
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if name.rstrip("_") not in types:
        raise TypeError(
            f"{value!r} is not a template argument. Pass a dtype, an integer, a bool, "
            "or C++ in a string."
        )
    return types[name.rstrip("_")]


def declaration_of(kernel: Outlined) -> str:
    def listed(items: Sequence[Mapping[str, str]]) -> str:
        return ", ".join(f"{item['type']} {item['name']}".strip() for item in items)

    head = kernel["template_parameters"]
    prefix = f"template <{listed(head)}> " if head else ""
    return f"{prefix}{kernel['name']}({listed(kernel['parameters'])})"


def _kinds_by_index(kernel: Outlined, kinds: Kinds) -> dict[int, str]:
    """An argument that is no parameter's gets an index past them all."""
    names = [parameter["name"] for parameter in kernel["parameters"]]
    return {
        (names.index(keyword) if keyword in names else len(names) + at) if keyword else at: kind
        for at, (keyword, kind) in enumerate(kinds)
    }


def _misfit(parameter: Outlined, kind: str) -> int | None:
    """Return 0 for the type that the value has, more for another that takes it, else None."""
    scalar = parameter["scalar"]
    if kind == "other" or (kind == "none" and parameter["pointer"]):
        return 0 if scalar in ("struct", "") or parameter["pointer"] else 1
    if parameter["pointer"] != kind.endswith("*"):
        return None
    if parameter["pointer"]:
        return {kind[:-1]: 0, "": 1, "void": 2, "struct": 2}.get(scalar)
    if scalar == "struct" or (kind == "float" and scalar and "float" not in scalar):
        return None
    usual = {"bool": "bool", "int": "int32", "float": "float32"}.get(kind, kind)
    return 0 if scalar == usual else 1 if not scalar or kind in scalar else 2


class Chooser:
    """The kernels of one name, and the template arguments chosen so far."""

    def __init__(
        self,
        op: _native.Op,
        name: str,
        kernels: Sequence[Outlined],
        by_place: Sequence[object] = (),
        by_name: Mapping[str, object] | None = None,
    ) -> None:
        self.op = op
        self.name = name
        self.kernels = kernels
        self.by_place = tuple(by_place)
        self.by_name = dict(by_name or {})

    def template_names(self) -> list[str]:
        return [each["name"] for kernel in self.kernels for each in kernel["template_parameters"]]

    def narrowed(self, by_place: Sequence[object], by_name: Mapping[str, object]) -> "Chooser":
        for value in (*by_place, *by_name.values()):
            code_of(value, _TYPES)
        count = len(self.by_place) + len(by_place)
        kernels = [kernel for kernel in self.kernels if _accepts(kernel, count, by_name)]
        if (self.kernels and not kernels) or (by_name and not self.kernels):
            known = " or ".join(map(declaration_of, self.kernels))
            given = ", ".join([*map(repr, by_place), *by_name])
            raise TypeError(
                f"{self.name} does not take the template arguments {given}. "
                + (f"It is {known}." if known else "Their names are not known here.")
            )
        return Chooser(
            self.op, self.name, kernels, (*self.by_place, *by_place), {**self.by_name, **by_name}
        )

    def choose(self, kinds: Kinds | None, by_name: Mapping[str, object]) -> _native.Kernel:
        """Without `kinds`, nothing may be left to choose."""
        return self.op.kernel(self.narrowed((), by_name).name_for(kinds))

    def code_of(self, value: object) -> str:
        if type(value) is int:
            return str(value)
        return code_of(value, self._types(self.kernels[0]) if self.kernels else _TYPES)

    def fixed_dtypes(self) -> dict[str, str]:
        """The name of the dtype that each template parameter has been given, if it is one."""
        dtypes = {code: name for name, code in reversed(self._types(self.kernels[0]).items())}
        given = dict(zip(self.template_names(), self.by_place, strict=False)) | self.by_name
        codes = {name: self.code_of(value) for name, value in given.items()}
        return {name: dtypes[code] for name, code in codes.items() if code in dtypes}

    def name_for(self, kinds: Kinds | None) -> str:
        if not self.kernels:
            codes = [code_of(value, _TYPES) for value in self.by_place]
            return f"{self.name}<{', '.join(codes)}>" if codes else self.name
        kernel = self.kernels[0] if len(self.kernels) == 1 else self._best_overload(kinds)
        codes = self._template_arguments(kernel, kinds or ())
        arguments = f"<{', '.join(codes)}>" if kernel["template_parameters"] else ""
        return f"{kernel['name']}{arguments}{kernel['overload']}"

    def _types(self, kernel: Outlined) -> dict[str, str]:
        types = _TYPES | (_IN_FILES if self.op.is_file() else {})
        return types | (_IN_TORCH if kernel["torch_types"] else {})

    def _best_overload(self, kinds: Kinds | None) -> Outlined:
        # Any other keyword is a setting of the launch or a mistake, and the launcher tells which.
        names = {"", *(each["name"] for kernel in self.kernels for each in kernel["parameters"])}
        own = [(keyword, kind) for keyword, kind in kinds or () if keyword in names]
        ranked: dict[int, list[Outlined]] = {}
        for kernel in self.kernels:
            given = _kinds_by_index(kernel, own)
            if kinds is None or sorted(given) != list(range(len(kernel["parameters"]))):
                continue
            misfits = [_misfit(each, given[at]) for at, each in enumerate(kernel["parameters"])]
            if None not in misfits:
                ranked.setdefault(sum(filter(None, misfits)), []).append(kernel)
        best = ranked[min(ranked)] if ranked else []
        if len(best) != 1:
            given_text = ", ".join(kind for _, kind in kinds or ())
            choices = "; ".join(k["name"] + k["overload"] for k in best or self.kernels)
            cause = "several kernels" if best or kinds is None else "no kernel"
            if kinds is not None and all(len(kinds) < len(k["parameters"]) for k in self.kernels):
                choices += ". A launch gives every argument, even one that has a default"
            raise TypeError(
                f"{cause} named {self.name} can take ({given_text}). Name one of: {choices}"
            )
        return best[0]

    def _template_arguments(self, kernel: Outlined, kinds: Kinds) -> list[str]:
        types = self._types(kernel)
        parameters = kernel["template_parameters"]
        codes = [code_of(value, types) for value in self.by_place]
        known = _deduced(kernel, kinds, types)
        known |= {name: code_of(value, types) for name, value in self.by_name.items()}
        for at, parameter in enumerate(parameters):
            name = parameter["name"]
            if at < len(codes):
                if name in self.by_name:
                    raise TypeError(f"{self.name}'s template argument '{name}' was given twice")
                known[name] = codes[at]
            elif name in known:
                codes.append(known[name])
            elif not parameter["fallback"] and not parameter["type"].endswith("..."):
                raise TypeError(
                    f"cannot tell {self.name}'s template argument '{name}'. Pass it by keyword, "
                    f"or in brackets. The kernel is {declaration_of(kernel)}."
                )
            elif any(later["name"] in known for later in parameters[at:]):
                codes.append(_filled_in(parameter["fallback"], parameters, known))
                known[name] = codes[at]
            elif all(p["fallback"] or p["type"].endswith("...") for p in parameters[at:]):
                break
        return codes


def _accepts(kernel: Outlined, count: int, by_name: Mapping[str, object]) -> bool:
    parameters = kernel["template_parameters"]
    has_pack = any(parameter["type"].endswith("...") for parameter in parameters)
    names = {parameter["name"] for parameter in parameters}
    return (has_pack or count <= len(parameters)) and names.issuperset(by_name)


def _deduced(kernel: Outlined, kinds: Kinds, types: Mapping[str, str]) -> dict[str, str]:
    """The first array decides. A Python number has no width, so it counts only if none does."""
    given = _kinds_by_index(kernel, kinds)
    deduced: dict[str, str] = {}
    for pointers in (True, False):
        for at, parameter in enumerate(kernel["parameters"]):
            kind = given.get(at, "")
            if parameter["pointer"] == pointers == kind.endswith("*") and kind.rstrip("*") in types:
                deduced.setdefault(parameter["deduces"], types[kind.rstrip("*")])
    deduced.pop("", None)
    return deduced


def _filled_in(fallback: str, parameters: Sequence[Outlined], known: Mapping[str, str]) -> str:
    """Return a default template argument, with the earlier ones in place of their names."""
    values = {each["name"] for each in parameters if each["type"] != "typename"}
    codes = {
        name: f"({code})" if name in values and not code.isalnum() else code
        for name, code in known.items()
    }
    return re.sub(r"\w+", lambda word: codes.get(word[0], word[0]), fallback)
