"""Checks what a launch takes by value. No kernel has to run, so the fake driver serves."""

import ctypes
import sys
import types

import numpy as np
import opforge
import pytest

MODULE = opforge.compile("""
struct Inner { short tag; double weight; };
struct Options { int count; float scale; float bias[2]; Inner inner; const float* data; };
union Bits { int whole; float real; };
struct Tagged { int tag; Bits bits; };
struct Pair { int first; int second; };
struct Pairs { Pair items[2]; };
__global__ void take(Options options, Tagged tagged, Pairs pairs) {}
__global__ void sample(unsigned long long image, int level) {}
template <class T> __global__ void deduce(T image) { static_assert(sizeof(T) == 8); }
""")
ONE = {"grid": 1, "block": 1, "device": 0}
INNER = np.dtype([("tag", "i2"), ("weight", "f8")], align=True)
FIELDS = [("count", "i4"), ("scale", "f4"), ("bias", "f4", 2), ("inner", INNER), ("data", "u8")]


def take(**given):
    MODULE.take(**({"options": bytes(40), "tagged": bytes(8), "pairs": bytes(16)} | given), **ONE)


def refused(cause, **given):
    with pytest.raises(TypeError, match=f"whose fields lie otherwise: {cause}"):
        take(**given)


def record(fields):
    return np.zeros((), fields)[()]


def structure(*fields, base=ctypes.Structure):
    return type("Structure", (base,), {"_fields_": fields})


def check_records():
    flat = "i4, f4, f4, f4, i2, V6, f8, u8"
    for fields in (FIELDS, FIELDS, flat, "V40", [("count", "u4"), *FIELDS[1:]]):
        take(options=record(fields))
    packed = [("tag", "i2"), ("weight", "f8"), ("padding", "V6")]
    for fields, cause in [
        ([FIELDS[1], FIELDS[0], *FIELDS[2:]], "'count' is int at byte 0, .* int32 at byte 4"),
        ([("count", "f4"), *FIELDS[1:]], "'count' is int at byte 0, .* float32 at byte 0"),
        ([("count", ">i4"), *FIELDS[1:]], "'count' .* byte-swapped int32"),
        ([("both", "i8"), *FIELDS[2:]], "'count' .* int64 at byte 0"),
        ([*FIELDS[:2], ("bias", "i4", 2), *FIELDS[3:]], r"'bias\[0\]' is float at byte 8"),
        ([*FIELDS[:3], ("inner", packed), FIELDS[4]], "'inner.weight' .* 24, .* at byte 18"),
    ]:
        refused(cause, options=record(fields))
    take(tagged=record("i4, f4"))
    refused("'tag'", tagged=record("f4, i4"))
    take(pairs={"items": np.zeros(2, [("first", "i4"), ("second", "i4")])})
    swapped = np.zeros(2, [("second", "i4"), ("first", "i4")])
    refused("'second' is field 1 there, and member 2", pairs={"items": swapped})


def check_ctypes():
    first, second = ("first", ctypes.c_int), ("second", ctypes.c_int)
    take(pairs=(structure(first, second) * 2)())
    take(pairs=(structure(second, base=structure(first)) * 2)())
    take(pairs=(ctypes.c_uint * 4)())
    take(pairs=ctypes.create_string_buffer(16))
    refused(r"'items\[0\].first'", pairs=structure(("items", structure(second, first) * 2))())
    refused(r"'items\[0\].first'", pairs=(ctypes.c_float * 4)())
    refused(r"'\[0\].first'", pairs={"items": (structure(second, first) * 2)()})
    refused(".* byte-swapped", tagged=structure(first, second, base=ctypes.BigEndianStructure)())
    bits = structure(("real", ctypes.c_float), base=ctypes.Union)
    take(tagged=structure(("tag", ctypes.c_int), ("bits", bits))())


def check_textures():
    """CuPy needs a GPU, so classes with its names stand in. A GPU test has the real ones."""
    kinds = {
        name: type(name, (), {"ptr": 2**63 + 1}) for name in ("TextureObject", "SurfaceObject")
    }
    sys.modules["cupy.cuda.texture"] = types.SimpleNamespace(**kinds)
    MODULE.sample(2**63 + 1, 0, **ONE)
    for kind in kinds.values():
        MODULE.sample(kind(), 0, **ONE)
        MODULE.deduce(kind(), **ONE)
        with pytest.raises(TypeError, match="'level' takes int, and was given"):
            MODULE.sample(1, kind(), **ONE)
    with pytest.raises(TypeError, match="'image' takes unsigned long long"):
        MODULE.sample(types.SimpleNamespace(ptr=1), 0, **ONE)
    with pytest.raises(TypeError, match=r"'level' is missing.* even one that has a default"):
        MODULE.sample(1, **ONE)


check_records()
check_ctypes()
check_textures()
