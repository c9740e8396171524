"""Reads an op's signature, and completes it from the parameters of its kernels."""

import ast
import dataclasses
import inspect
import keyword
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from opforge._templates import Outlined

_ITEM = re.compile(
    r"(?P<name>[A-Za-z_]\w*)\s*(?P<optional>\?)?\s*(?::\s*(?:torch\.)?(?P<dtype>\w+))?\s*"
    r"(?:\[(?P<shape>[^\]]*)\])?\s*(?:=\s*(?P<default>\S+))?",
    re.ASCII,
)
_DIMENSION = re.compile(r"(?:(\d+)\*)?([A-Za-z_]\w*)|(\d+)|([A-Za-z_]\w*)\.\.\.", re.ASCII)
_POINTS_TO_CONST = re.compile(r"\bconst\b[^*]*[*[][^*]*$")
NO_DEFAULT: Any = inspect.Parameter.empty


class Dimension(NamedTuple):
    """`factor` times a named size; with no name, the factor alone."""

    factor: int
    name: str
    is_many: bool = False
    """It stands for any number of axes, and its value is their product."""

    def __str__(self) -> str:
        if not self.name:
            return str(self.factor)
        factor = "" if self.factor == 1 else f"{self.factor}*"
        return f"{factor}{self.name}{'...' if self.is_many else ''}"


@dataclasses.dataclass
class Item:
    """An argument, a result or a workspace."""

    name: str
    optional: bool
    shape: tuple[Dimension, ...] | None
    default: Any
    dtype: torch.dtype | None = None
    like: str = ""
    """The argument whose dtype it has, if it has none of its own."""
    kind: str = ""
    """Its type in the op's schema."""
    is_changed: bool = False
    is_strict: bool = False
    """The signature names its dtype. Otherwise a launch checks that."""


def _dimension(word: str) -> Dimension:
    if not (found := _DIMENSION.fullmatch(word)):
        raise ValueError(
            f"{word!r} is no size. Write a number, a name, a multiple such as 2*width, or rows..."
        )
    factor, name, number, many = found.groups()
    return Dimension(int(factor or number or 1), name or many or "", bool(many))


def _item(text: str) -> Item:
    if not (found := _ITEM.fullmatch(text.strip())) or keyword.iskeyword(found["name"]):
        raise ValueError(f"cannot read {text.strip()!r}. Write it like y: float32[rows width]")
    item = Item(found["name"], bool(found["optional"]), None, NO_DEFAULT)
    if found["shape"] is not None:
        words = re.sub(r"\s*\*\s*", "*", found["shape"]).replace(",", " ").split()
        item.shape = tuple(map(_dimension, words))
    if isinstance(dtype := getattr(torch, found["dtype"] or "", None), torch.dtype):
        item.dtype, item.is_strict = dtype, True
    else:
        item.like = found["dtype"] or ""
    if found["default"] is not None:
        try:
            item.default = ast.literal_eval(found["default"])
        except (ValueError, SyntaxError):
            raise ValueError(f"the default of '{item.name}' is no number, bool or None") from None
        item.optional |= item.default is None
    return item


def _items(text: str) -> list[Item]:
    return [_item(each) for each in re.split(r",(?![^\[]*\])", text) if each.strip()]


def _scalar_kind(type_name: str) -> str:
    """From a scalar's name in an outline, or from a template parameter's type."""
    if type_name == "bool":
        return "bool"
    return "float" if "float" in type_name else "SymInt" if type_name else "Scalar"


class Declaration:
    """``arguments -> results; workspaces``, as docs/custom-ops.md describes it."""

    def __init__(
        self,
        signature: str,
        kernels: Sequence[Outlined],
        sizes: Collection[str],
        asked_for: Collection[str],
    ) -> None:
        """`sizes` are worked out by functions, and those and the settings' take `asked_for`."""
        call, _, workspaces = signature.partition(";")
        arguments, _, results = call.partition("->")
        self.arguments = _items(arguments)
        self.results = _items(results)
        self.made = self.results + _items(workspaces)
        self._kernels = kernels
        self._items = {item.name: item for item in self.arguments + self.made}
        if len(self._items) < len(self.arguments + self.made):
            raise ValueError("its signature has a name twice")
        for item in self.arguments + self.made:
            self._complete(item, asked_for)
        self.tensors = [item for item in self.arguments if item.kind == "Tensor"]
        self.integers = [item.name for item in self.arguments if item.kind == "SymInt"]
        named = [each.name for item in self.tensors for each in item.shape or () if each.name]
        self.sizes = list(dict.fromkeys([*self.integers, *named]))
        """Those that a call's arguments give."""
        self.changed = [item.name for item in self.tensors if item.is_changed]
        self._check(sizes)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(item.name, kind, default=item.default) for item in self.arguments]
        )

    def schema(self) -> str:
        arguments = []
        for at, item in enumerate(self.arguments):
            kind = f"{item.kind}{f'(a{at}!)' * item.is_changed}{'?' * item.optional}"
            default = "" if item.default is NO_DEFAULT else f"={item.default!r}"
            arguments.append(f"{kind} {item.name}{default}")
        return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(self.results))})"

    def _complete(self, item: Item, asked_for: Collection[str]) -> None:
        is_made = any(item is each for each in self.made)
        for kernel in self._kernels:
            for each in kernel["template_parameters"]:
                if each["name"] == item.name and each["type"] != "typename":
                    item.kind = _scalar_kind(each["type"])
            for each in kernel["parameters"]:
                if each["name"] == item.name and not each["pointer"]:
                    item.kind = _scalar_kind(each["scalar"])
                elif each["name"] == item.name:
                    item.kind = "Tensor"
                    item.is_changed |= not _POINTS_TO_CONST.search(each["type"])
                    self._take_dtype(item, each, kernel)
        in_shapes = {each.name for other in self._items.values() for each in other.shape or ()}
        if not item.kind and item.shape is None and item.name not in {*in_shapes, *asked_for}:
            raise ValueError(f"nothing uses '{item.name}': no kernel has a parameter of that name")
        # What no kernel takes may still give a size.
        item.kind = item.kind or ("SymInt" if item.shape is None else "Tensor")
        if item.kind != "Tensor" and (item.shape is not None or item.optional or is_made):
            raise ValueError(f"'{item.name}' is declared as a tensor, and is no kernel's pointer")
        usual = {"Tensor": type(None), "SymInt": int, "bool": bool}.get(item.kind, int | float)
        if not is_made and item.default is not NO_DEFAULT and not isinstance(item.default, usual):
            raise ValueError(f"the default of '{item.name}' does not suit its type")
        if item.name in in_shapes and item.kind != "SymInt":
            raise ValueError(f"'{item.name}' is in a shape, and is no integer")
        if is_made and not item.is_changed:
            raise ValueError(f"no kernel has a non-const pointer '{item.name}' to write it through")
        if is_made and (item.shape is None or item.optional or item.default not in (NO_DEFAULT, 0)):
            raise ValueError(f"write '{item.name}' with its shape, and '= 0' if it starts as zeros")

    def _take_dtype(self, item: Item, parameter: Outlined, kernel: Outlined) -> None:
        if item.dtype is not None or item.like:
            return
        if isinstance(dtype := getattr(torch, parameter["scalar"], None), torch.dtype):
            item.dtype = dtype
        # One that is changed in place cannot be cast, so the others follow it.
        for other in sorted(
            kernel["parameters"], key=lambda p: bool(_POINTS_TO_CONST.search(p["type"]))
        ):
            given = [each for each in self.arguments if each.name == other["name"]]
            shares = parameter["deduces"] and other["deduces"] == parameter["deduces"]
            if shares and other["pointer"] and given and not given[0].optional:
                item.like = item.like or other["name"]

    def _check(self, worked_out: Collection[str]) -> None:
        required = [item for item in self.tensors if not item.optional]
        if not required:
            raise ValueError("it needs a tensor argument that is not optional, to know its device")
        if not self.results and not self.changed:
            raise ValueError("it has no result, and changes no argument")
        always = {*self.integers, *(each.name for item in required for each in item.shape or ())}
        many = {each.name for item in required for each in item.shape or () if each.is_many}
        for item in self.tensors + self.made:
            is_made = item not in self.tensors
            for each in item.shape or ():
                if each.name and each.name not in (always | set(worked_out) if is_made else always):
                    raise ValueError(f"no required argument gives the size '{each.name}'")
                if each.is_many and each.name not in many:
                    raise ValueError(f"no required argument has '{each}' in its shape")
            if not is_made and sum(each.is_many for each in item.shape or ()) > 1:
                raise ValueError(f"the shape of '{item.name}' has ... twice")
            if item.like and item.like not in [each.name for each in required]:
                raise ValueError(f"'{item.like}' is no dtype, and no tensor that must be given")
            if is_made and item.dtype is None and not item.like:
                raise ValueError(f"cannot tell the dtype of '{item.name}'. Write it after a colon")
        if twice := set(worked_out) & {*self._items, *self.sizes}:
            raise ValueError(f"'{twice.pop()}' is in `sizes`, and the signature gives it already")
        known = {*self._items, *self.sizes, *worked_out}
        for kernel in self._kernels:
            for each in kernel["parameters"]:
                if each["name"] not in known or (
                    each["scalar"] == "struct" and not each["pointer"]
                ):
                    raise ValueError(
                        f"nothing gives {kernel['name']} its {each['type']} {each['name']}. Each "
                        "parameter must be a tensor, a number or a size of the signature"
                    )
