"""Reads modules as the weights of opforge/decoder.hpp, with their addresses."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from opforge.transformers._quantized import QuantizedLinear

Members = dict[str, Any]

# As in opforge::WeightFormat.
_PLAIN, _TRANSPOSED, _INT8, _INT4 = range(4)


class UnsupportedError(Exception):
    """Says why Hugging Face's own loop must generate."""


class Weights:
    """The kernels cannot check a tensor, so this does. It keeps alive those that it has read."""

    def __init__(self, like: Tensor) -> None:
        self.dtype, self.device = like.dtype, like.device
        self._kept: list[Tensor] = []

    def address(self, tensor: Tensor | None, *shape: int, dtype: Any = None) -> int | None:
        if tensor is None:
            return None
        if type(tensor) not in (nn.Parameter, Tensor):
            raise UnsupportedError(f"a weight is a {type(tensor).__name__}")
        if tensor.dtype != (dtype or self.dtype) or tensor.device != self.device:
            raise UnsupportedError("the weights differ in their dtypes or devices")
        if tensor.shape != shape:
            raise UnsupportedError(f"a weight is {list(tensor.shape)}, and not {list(shape)}")
        address = tensor.data_ptr()
        if address == 0 or address % 16 != 0 or not tensor.is_contiguous():
            raise UnsupportedError("a weight is not contiguous and aligned")
        self._kept.append(tensor)
        return address

    def linear(self, module: Any, inputs: int, outputs: int) -> Members:
        if isinstance(module, QuantizedLinear):
            numbers = inputs // module.group_size * (8 // module.bits)
            found = {
                "weight": self.address(
                    module.codes, outputs, inputs * module.bits // 8, dtype=torch.int8
                ),
                "scales": self.address(module.scales, outputs, numbers, dtype=torch.int32),
                "format": _INT8 if module.bits == 8 else _INT4,
                "group_size": module.group_size,
            }
        elif type(module) is nn.Linear:
            found = {"weight": self.address(module.weight, outputs, inputs), "format": _PLAIN}
        elif type(module) is Conv1D:
            found = {"weight": self.address(module.weight, inputs, outputs), "format": _TRANSPOSED}
        else:
            raise UnsupportedError(f"a projection is a {type(module).__name__}")
        return found | {"bias": self.address(module.bias, outputs)}

    def halves(self, module: Any, inputs: int, outputs: int) -> tuple[Members, Members]:
        """Of a projection that gives twice the `outputs`."""
        first = self.linear(module, inputs, 2 * outputs)
        second = dict(first)
        is_quantized = isinstance(module, QuantizedLinear)
        tensors = {
            "weight": module.codes if is_quantized else module.weight,
            "scales": module.scales if is_quantized else None,
            "bias": module.bias,
        }
        for name, tensor in tensors.items():
            if tensor is not None:
                second[name] += tensor.nbytes // 2
        return first, second

    def norm(self, module: Any, width: int) -> Members:
        bias = module.bias if isinstance(module, nn.LayerNorm) else None
        return {"weight": self.address(module.weight, width), "bias": self.address(bias, width)}

    def table(self, module: Any, width: int) -> int | None:
        if not isinstance(module, nn.Embedding) or module.max_norm is not None:
            raise UnsupportedError("an embedding is not a plain table")
        return self.address(module.weight, module.num_embeddings, width)

    def frequencies(self, values: Tensor) -> int | None:
        copy = values.to(self.device, torch.float32, copy=True)
        return self.address(copy, len(values), dtype=torch.float32)
