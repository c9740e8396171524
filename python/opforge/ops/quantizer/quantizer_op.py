"""The module that QuantizerBuilder loads. docs/quantizer.md has the arithmetic."""

import enum as _enum
import typing as _typing

import torch as _torch
from torch import Tensor

from opforge.ops.quantizer import _functions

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


class QuantizationType(_enum.IntEnum):
    Symmetric = 0
    Asymmetric = 1


Symmetric = QuantizationType.Symmetric
Asymmetric = QuantizationType.Asymmetric


def _fake(*, stochastic: bool, asymmetric: bool) -> _typing.Callable[[Tensor, int, int], Tensor]:
    def fake_quantize(values: Tensor, groups: int, bits: int, /) -> Tensor:
        """Round each group to its levels, in place, and return the tensor."""
        return _functions.fake_quantize(values, groups, bits, stochastic, asymmetric)

    return fake_quantize


# The tensor's dtype decides, not the name: DeepSpeed sends bf16 to those for fp32.
ds_quantize_fp16 = ds_quantize_fp32 = _fake(stochastic=False, asymmetric=False)
ds_quantize_asym_fp16 = ds_quantize_asym_fp32 = _fake(stochastic=False, asymmetric=True)
ds_sr_quantize_fp16 = ds_sr_quantize_fp32 = _fake(stochastic=True, asymmetric=False)
ds_sr_quantize_asym_fp16 = ds_sr_quantize_asym_fp32 = _fake(stochastic=True, asymmetric=True)


def quantize(values: Tensor, groups: int, bits: int, quant_type: int, /) -> list[Tensor]:
    """Return int8 codes and fp32 params. With 4 bits, the last dimension is halved."""
    return _functions.packed(_functions.quantize(values, groups, bits, quant_type))


def _dequantize_to(
    dtype: _torch.dtype,
) -> _typing.Callable[[Tensor, Tensor, int, int, int], Tensor]:
    def dequantize(
        codes: Tensor, params: Tensor, groups: int, bits: int, quant_type: int, /
    ) -> Tensor:
        """Return the numbers that ``quantize``'s results stand for."""
        return _functions.dequantize(codes, params, groups, bits, quant_type, dtype)

    return dequantize


dequantize = _dequantize_to(_torch.float16)
dequantize_bf16 = _dequantize_to(_torch.bfloat16)
dequantize_fp32 = _dequantize_to(_torch.float32)


_Unsigned = _typing.Callable[[Tensor, Tensor, Tensor, int, int], Tensor]


def _dequantize_unsigned(function: _Unsigned) -> _Unsigned:
    def dequantize(
        codes: Tensor, scales: Tensor, minimums: Tensor, groups: int, group_size: int, /
    ) -> Tensor:
        """Return code / scale + minimum for unsigned codes, as fp16 [groups, group_size]."""
        return function(codes, scales, minimums, groups, group_size)

    return dequantize


dequantize_int4_to_half_experimental = _dequantize_unsigned(_functions.dequantize_uint4)
dequantize_int8_to_half_experimental = _dequantize_unsigned(_functions.dequantize_uint8)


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
    sizes = (pipeline_size, nodes, devices_per_node)
    return _functions.packed(_functions.swizzle_quant(values, groups, bits, quant_type, *sizes))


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
    return _functions.packed(
        _functions.loco_swizzle_quant(
            error_feedback, err_beta, values, groups, bits, quant_type, *sizes
        )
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
    how = (in_groups, out_groups, bits, quant_type, devices_per_node)
    return _functions.packed(_functions.quantized_reduction(codes, params, *how))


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
    how = (in_groups, out_groups, bits, quant_type, devices_per_node)
    return _functions.packed(
        _functions.loco_quantized_reduction(error_feedback, err_beta, codes, params, *how)
    )
