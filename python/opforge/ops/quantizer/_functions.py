"""The quantizer's native functions, with the parts that need PyTorch."""

from torch import Tensor

from opforge import _native
from opforge._declared import Traceable, draw_seed

_fake_quantize = Traceable(_native.fake_quantize)
quantize = Traceable(_native.quantize)
swizzle_quant = Traceable(_native.swizzle_quant)
loco_swizzle_quant = Traceable(_native.loco_swizzle_quant)
quantized_reduction = Traceable(_native.quantized_reduction)
loco_quantized_reduction = Traceable(_native.loco_quantized_reduction)
dequantize = Traceable(_native.dequantize)
dequantize_uint4 = Traceable(_native.dequantize_uint4)
dequantize_uint8 = Traceable(_native.dequantize_uint8)


def fake_quantize(values: Tensor, groups: int, bits: int, stochastic: bool, asym: bool) -> Tensor:
    draws = stochastic and isinstance(values, Tensor) and values.is_cuda and values.numel() > 0
    _fake_quantize(values, groups, bits, asym, draw_seed(values) if draws else None)
    return values


def packed(results: tuple[Tensor, Tensor]) -> list[Tensor]:
    """No kernel runs for an empty input. Its groups get a scale of 1 and an offset of 0."""
    codes, params = results
    if codes.numel() == 0:
        params.zero_()[:, 0] = 1
    return [codes, params]
