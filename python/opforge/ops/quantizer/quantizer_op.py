"""The module that QuantizerBuilder loads. docs/quantizer.md has the arithmetic."""

import numbers as _numbers
import typing as _typing

import torch as _torch
from torch import Tensor

from opforge.ops._arguments import check_writable as _check_writable
from opforge.ops._arguments import integer as _integer
from opforge.ops.quantizer import _calls, _checks
from opforge.ops.quantizer._checks import QuantizationType

__all__ = [
    "Asymmetric",
    "QuantizationType",
    "Symmetric",
    "dequantize",
    "dequantize_bf16",
    "dequantize_fp32",
    "dequantize_int4_to_half_experimental",
    "dequantize_int8_to_half_experimental",
    "ds_quantize_asym_fp16",
    "ds_quantize_asym_fp32",
    "ds_quantize_fp16",
    "ds_quantize_fp32",
    "ds_sr_quantize_asym_fp16",
    "ds_sr_quantize_asym_fp32",
    "ds_sr_quantize_fp16",
    "ds_sr_quantize_fp32",
    "loco_quantized_reduction",
    "loco_swizzle_quant",
    "quantize",
    "quantized_reduction",
    "swizzle_quant",
]

Symmetric = QuantizationType.Symmetric
Asymmetric = QuantizationType.Asymmetric


def _fake(*, stochastic: bool, asymmetric: bool) -> _typing.Callable[[Tensor, int, int], Tensor]:
    def fake_quantize(values: Tensor, groups: int, bits: int, /) -> Tensor:
        """Round each group to its levels, in place, and return the tensor."""
        return _calls.fake(values, groups, bits, stochastic=stochastic, asymmetric=asymmetric)

    return fake_quantize


# The tensor's dtype decides, not the name: DeepSpeed sends bf16 to those for fp32.
ds_quantize_fp16 = ds_quantize_fp32 = _fake(stochastic=False, asymmetric=False)
ds_quantize_asym_fp16 = ds_quantize_asym_fp32 = _fake(stochastic=False, asymmetric=True)
ds_sr_quantize_fp16 = ds_sr_quantize_fp32 = _fake(stochastic=True, asymmetric=False)
ds_sr_quantize_asym_fp16 = ds_sr_quantize_asym_fp32 = _fake(stochastic=True, asymmetric=True)


def _format_for(values: Tensor, groups: int, bits: int, quant_type: int) -> _checks.Format:
    packing = _checks.packing(bits, quant_type)
    _checks.check("input", values, _checks.FLOATS)
    return *_checks.split("groups", groups, values.numel()), *packing


def quantize(values: Tensor, groups: int, bits: int, quant_type: int, /) -> list[Tensor]:
    """Return int8 codes and fp32 params. With 4 bits, the last dimension is halved."""
    layout = _format_for(values, groups, bits, quant_type)
    shape = values.shape if bits == 8 else _checks.divided_shape(values, 2, "for 4 bits")
    return _calls.pack(values, layout, shape)


def _dequantize_to(
    dtype: _torch.dtype,
) -> _typing.Callable[[Tensor, Tensor, int, int, int], Tensor]:
    def dequantize(
        codes: Tensor, params: Tensor, groups: int, bits: int, quant_type: int, /
    ) -> Tensor:
        """Return the numbers that ``quantize``'s results stand for."""
        layout = _checks.packed_format(codes, params, groups, bits, quant_type)
        *outer, last = codes.shape or (1,)
        shape = codes.shape if bits == 8 else (*outer, 2 * last)
        return _calls.unpack(codes, params, layout, shape, dtype)

    return dequantize


dequantize = _dequantize_to(_torch.float16)
dequantize_bf16 = _dequantize_to(_torch.bfloat16)
dequantize_fp32 = _dequantize_to(_torch.float32)


def _dequantize_unsigned(bits: int) -> _typing.Callable[[Tensor, Tensor, Tensor, int, int], Tensor]:
    def dequantize(
        codes: Tensor, scales: Tensor, minimums: Tensor, groups: int, group_size: int, /
    ) -> Tensor:
        """Return code / scale + minimum for unsigned codes, as fp16 [groups, group_size]."""
        _checks.check("input", codes, _checks.BYTES)
        groups, size = _checks.split("groups", groups, codes.numel() * 8 // bits)
        if _integer("group_size", group_size, 0) != size:
            raise ValueError(f"group_size is {group_size}, and input has {groups} groups of {size}")
        for name, tensor in (("scales", scales), ("minimums", minimums)):
            _checks.check(name, tensor, (_torch.float16,), codes)
            _checks.check_count(name, tensor, groups)
        layout = (groups, size, bits, True)
        return _calls.unpack(codes, scales, layout, (groups, size), _torch.float16, minimums)

    return dequantize


dequantize_int4_to_half_experimental = _dequantize_unsigned(4)
dequantize_int8_to_half_experimental = _dequantize_unsigned(8)


def _feedback(
    given: tuple[Tensor, float] | None, source: Tensor, count: int
) -> _calls.Feedback | None:
    if given is None:
        return None
    error, decay = given
    _checks.check("error_feedback", error, _checks.FLOATS, source)
    _checks.check_count("error_feedback", error, count)
    _check_writable("error_feedback", error)
    if count > 0 and error.data_ptr() == source.data_ptr():
        raise ValueError("error_feedback is input, and must be a tensor of its own")
    if not isinstance(decay, _numbers.Real) or not 0 <= float(decay) <= 1:
        raise ValueError(f"err_beta is {decay!r}, and must be from 0 to 1")
    return _calls.Feedback(error, float(decay))


def _swizzle(
    values: Tensor,
    feedback: tuple[Tensor, float] | None,
    groups: int,
    bits: int,
    quant_type: int,
    sizes: tuple[int, int, int],
) -> list[Tensor]:
    layout = _format_for(values, groups, bits, quant_type)
    names = ("pipeline_size", "nodes", "devices_per_node")
    stages, nodes, devices = (
        _integer(name, size, 1, 2**31 - 1) for name, size in zip(names, sizes, strict=True)
    )
    if groups % (chunks := stages * nodes * devices) != 0:
        raise ValueError(
            f"groups is {groups}, and must be a multiple of {' * '.join(names)}, which is {chunks}"
        )
    count = values.numel()
    if count * bits % 8 != 0:
        raise ValueError(f"input has {count} elements, and for 4 bits must have an even number")
    return _calls.pack(
        values,
        layout,
        (count * bits // 8,),
        swizzle=(stages, nodes, devices),
        feedback=_feedback(feedback, values, count),
    )


def swizzle_quant(
    values: Tensor,
    groups: int,
    bits: int,
    quant_type: int,
    pipeline_size: int,
    nodes: int,
    devices_per_node: int,
    /,
) -> list[Tensor]:
    """Quantize into flat codes, with the groups in the order that ZeRO++ exchanges them in."""
    return _swizzle(
        values, None, groups, bits, quant_type, (pipeline_size, nodes, devices_per_node)
    )


def loco_swizzle_quant(
    values: Tensor,
    error_feedback: Tensor,
    err_beta: float,
    groups: int,
    bits: int,
    quant_type: int,
    pipeline_size: int,
    nodes: int,
    devices_per_node: int,
    /,
) -> list[Tensor]:
    """As ``swizzle_quant``, but add ``error_feedback`` first, and update it."""
    sizes = (pipeline_size, nodes, devices_per_node)
    return _swizzle(values, (error_feedback, err_beta), groups, bits, quant_type, sizes)


def _reduce(
    codes: Tensor,
    params: Tensor,
    feedback: tuple[Tensor, float] | None,
    in_groups: int,
    out_groups: int,
    bits: int,
    quant_type: int,
    devices_per_node: int,
) -> list[Tensor]:
    in_groups, in_size, bits, asymmetric = _checks.packed_format(
        codes, params, in_groups, bits, quant_type, "in_groups"
    )
    parts = _integer("devices_per_node", devices_per_node, 1, 2**16)
    shape = _checks.divided_shape(codes, parts, "for devices_per_node")
    count = in_groups * in_size // parts
    return _calls.pack(
        codes,
        (*_checks.split("out_groups", out_groups, count), bits, asymmetric),
        shape,
        addends=_calls.Addends(parts, params, in_size),
        feedback=_feedback(feedback, codes, count),
    )


def quantized_reduction(
    codes: Tensor,
    params: Tensor,
    in_groups: int,
    out_groups: int,
    bits: int,
    quant_type: int,
    devices_per_node: int,
    /,
) -> list[Tensor]:
    """Sum ``devices_per_node`` equal slices of quantized numbers, and quantize the sum."""
    return _reduce(codes, params, None, in_groups, out_groups, bits, quant_type, devices_per_node)


def loco_quantized_reduction(
    codes: Tensor,
    params: Tensor,
    error_feedback: Tensor,
    err_beta: float,
    in_groups: int,
    out_groups: int,
    bits: int,
    quant_type: int,
    devices_per_node: int,
    /,
) -> list[Tensor]:
    """As ``quantized_reduction``, but add ``error_feedback`` to the sum, and update it."""
    feedback = (error_feedback, err_beta)
    return _reduce(
        codes, params, feedback, in_groups, out_groups, bits, quant_type, devices_per_node
    )
