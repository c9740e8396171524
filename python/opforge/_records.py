"""Compares the fields of a NumPy record or a ctypes object with the members of a struct."""

import ctypes
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Slot(NamedTuple):
    """A parameter or a member. For an array, ``members`` is its one element."""

    name: str
    type: str
    offset: int
    size: int
    scalar: str
    length: int
    members: Sequence["Slot"]


class _Leaf(NamedTuple):
    """One number or, without a ``kind``, bytes whose layout is not known."""

    path: str
    offset: int
    size: int
    kind: str | None
    type: str

    def meets(self, other: "_Leaf") -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size

    def place(self) -> str:
        return f"{self.type} at byte {self.offset}"


_INTEGER = "integer"
_FLOAT = "float"
_SWAPPED = "swapped"


def difference(slot: Slot, given: Any) -> str:
    """Say where a dtype or a ctypes type departs from the slot, or return an empty string.

    Fields may have other names and another nesting than the members, and may fill their padding.
    """
    is_numpys = hasattr(given, "subdtype")
    fields = list(_of_dtype(given, "", 0) if is_numpys else _of_ctype(given, "", 0, slot.size))
    by_path = {field.path: field for field in fields}
    by_offset = {field.offset: field for field in fields}
    for member in _of_slot(slot, "", 0):
        field = by_path.get(member.path) or by_offset.get(member.offset)
        field = field or next((each for each in fields if each.meets(member)), None)
        if not _suits(field, member):
            found = f"given as {field.place()}" if field else "not given"
            return f"'{member.path.lstrip('.')}' is {member.place()}, and is {found}"
    return ""


def _suits(field: _Leaf | None, member: _Leaf) -> bool:
    if field is None:
        return member.kind is None
    if field.kind is None or member.kind is None:
        return field.meets(member)
    # NumPy and ctypes lack most narrow floats, so integers hold their bits.
    holds_bits = field.kind == _INTEGER and member.size <= 2
    is_in_place = (field.offset, field.size) == (member.offset, member.size)
    return is_in_place and (field.kind == member.kind or holds_bits)


def _halves(path: str, offset: int, size: int, kind: str, name: str) -> Iterator[_Leaf]:
    """A complex number is two real ones."""
    for index, part in enumerate(("real", "imag")):
        yield _Leaf(f"{path}.{part}", offset + index * size // 2, size // 2, kind, name)


def _of_slot(slot: Slot, path: str, offset: int) -> Iterator[_Leaf]:
    if slot.length:
        (element,) = slot.members
        for index in range(slot.length):
            yield from _of_slot(element, f"{path}[{index}]", offset + index * element.size)
    elif slot.members:
        for member in slot.members:
            yield from _of_slot(member, f"{path}.{member.name}", offset + member.offset)
    elif slot.scalar.startswith("complex"):
        yield from _halves(path, offset, slot.size, _FLOAT, slot.type)
    else:
        kinds = {"struct": None, "void": None} | dict.fromkeys(
            ("float16", "float32", "float64"), _FLOAT
        )
        yield _Leaf(path, offset, slot.size, kinds.get(slot.scalar, _INTEGER), slot.type)


def _of_dtype(dtype: Any, path: str, offset: int) -> Iterator[_Leaf]:
    if dtype.subdtype:
        element, shape = dtype.subdtype
        for index in range(math.prod(shape)):
            yield from _of_dtype(element, f"{path}[{index}]", offset + index * element.itemsize)
    elif dtype.names:
        for name in dtype.names:
            field, start = dtype.fields[name][:2]
            yield from _of_dtype(field, f"{path}.{name}", offset + start)
    elif not dtype.isnative:
        yield _Leaf(path, offset, dtype.itemsize, _SWAPPED, f"byte-swapped {dtype.name}")
    elif dtype.kind == "c":
        yield from _halves(path, offset, dtype.itemsize, _FLOAT, dtype.name)
    else:
        kind = None if dtype.kind in "VS" else _FLOAT if dtype.kind == "f" else _INTEGER
        yield _Leaf(path, offset, dtype.itemsize, kind, dtype.name)


def _of_ctype(ctype: Any, path: str, offset: int, size: int) -> Iterator[_Leaf]:
    """Any type that is not one of ctypes' stands for bytes."""
    name = ctype.__name__
    if issubclass(ctype, ctypes.Structure):
        for base in ctype.__mro__:
            for field, its_type, *bits in vars(base).get("_fields_", ()):
                start, its_size = offset + getattr(base, field).offset, ctypes.sizeof(its_type)
                yield from _of_ctype(
                    bytes if bits else its_type, f"{path}.{field}", start, its_size
                )
    elif issubclass(ctype, ctypes.Array) and (step := ctypes.sizeof(ctype._type_)) > 1:
        for index in range(ctype._length_):
            yield from _of_ctype(ctype._type_, f"{path}[{index}]", offset + index * step, step)
    elif issubclass(ctype, ctypes._SimpleCData):
        native = "__ctype_le__" if sys.byteorder == "little" else "__ctype_be__"
        if not issubclass(ctype, getattr(ctype, native, ctype)):
            yield _Leaf(path, offset, size, _SWAPPED, f"byte-swapped {name}")
        else:
            yield _Leaf(path, offset, size, _FLOAT if ctype._type_ in "fdg" else _INTEGER, name)
    else:
        yield _Leaf(
            path, offset, size, _INTEGER if issubclass(ctype, ctypes._Pointer) else None, name
        )
