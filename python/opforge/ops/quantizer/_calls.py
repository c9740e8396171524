"""Runs the kernels on tensors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from opforge import _native
from opforge._attention.common import DTYPES, address
from opforge.ops._arguments import check_writable, integer
from opforge.ops.quantizer import _checks
from opforge.ops.quantizer._checks import Format

# A float has no more.
_MOST_FAKE_BITS = 24


class Addends(NamedTuple):
    """Says that the input is packed slices, to be summed."""

    parts: int
    params: Tensor
    group_size: int


class Feedback(NamedTuple):
    error: Tensor
    decay: float


@functools.cache
def _op() -> _native.Quantizer:
    return _native.Quantizer()


def _flat(tensor: Tensor) -> Tensor:
    """Return it, or a copy, as the kernels want it."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0 and not tensor.is_neg():
        return tensor
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _copy_back(tensor: Tensor, flat: Tensor) -> None:
    if flat is not tensor:
        tensor.detach().copy_(flat)


def _workspace(like: Tensor, layout: Format, input_group_size: int = 0) -> Tensor | None:
    words = _native.Quantizer.workspace_words(layout, input_group_size)
    return like.new_empty(words, dtype=torch.int32) if words > 0 else None


def fake(values: Tensor, groups: int, bits: int, *, stochastic: bool, asymmetric: bool) -> Tensor:
    _checks.check("input", values, _checks.FLOATS)
    check_writable("input", values)
    groups, size = _checks.split("groups", groups, values.numel())
    layout = (groups, size, integer("bits", bits, 1, _MOST_FAKE_BITS), asymmetric)
    if size == 0:
        return values
    flat = _flat(values)
    seed = torch.randint(2**62, (1,), device=values.device) if stochastic else None
    workspace = _workspace(values, layout)
    _op().quantize(
        values.get_device(),
        layout,
        flat.data_ptr(),
        0,
        address(workspace),
        flat.data_ptr(),
        DTYPES[values.dtype],
        address(seed),
        (0, 0, 0),
        (1, 1, 1),
        (0, 0, 0.0),
    )
    _copy_back(values, flat)
    return values


def pack(
    source: Tensor,
    layout: Format,
    shape: Sequence[int],
    *,
    swizzle: tuple[int, int, int] = (1, 1, 1),
    addends: Addends | None = None,
    feedback: Feedback | None = None,
) -> list[Tensor]:
    """Return the codes, in that shape, and their params. All has been checked."""
    groups, size, _, asymmetric = layout
    codes = source.new_empty(shape, dtype=torch.int8)
    params = source.new_empty((groups, 1 + asymmetric), dtype=torch.float32)
    if size == 0:
        params.zero_()[:, 0] = 1
        return [codes, params]
    source = _flat(source)
    parts, input_params, input_group_size = addends or (0, None, 0)
    input_params = None if input_params is None else input_params.contiguous()
    error = None if feedback is None else _flat(feedback.error)
    workspace = _workspace(source, layout, input_group_size)
    _op().quantize(
        source.get_device(),
        layout,
        codes.data_ptr(),
        params.data_ptr(),
        address(workspace),
        source.data_ptr(),
        DTYPES.get(source.dtype, 0),
        0,
        (parts, address(input_params), input_group_size),
        swizzle,
        (address(error), DTYPES[feedback.error.dtype], feedback.decay) if feedback else (0, 0, 0.0),
    )
    if feedback is not None and error is not None:
        _copy_back(feedback.error, error)
    return [codes, params]


def unpack(
    codes: Tensor,
    params: Tensor,
    layout: Format,
    shape: Sequence[int],
    dtype: torch.dtype,
    minimums: Tensor | None = None,
) -> Tensor:
    values = codes.new_empty(shape, dtype=dtype)
    if layout[1] > 0:
        codes, params = _flat(codes), params.contiguous()
        minimums = None if minimums is None else minimums.contiguous()
        _op().dequantize(
            codes.get_device(),
            layout,
            values.data_ptr(),
            DTYPES[dtype],
            codes.data_ptr(),
            params.data_ptr(),
            address(minimums),
        )
    return values
