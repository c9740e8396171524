"""Quantization on the GPU."""

from opforge.ops.quantizer.quantizer import ds_quantizer

__all__ = ["ds_quantizer"]
