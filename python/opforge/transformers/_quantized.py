"""Projections whose weights are int8 or int4 codes."""

import collections
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from opforge._attention.common import autocast
from opforge._llm import weight_codes

BITS = {"int8": 8, "int4": 4}
_GROUP_SIZES = (128, 64)


def refuse(action: str) -> NoReturn:
    raise RuntimeError(
        f"a model that opforge.accelerate has quantized cannot be {action}. It is for inference "
        "only; load the original weights again for that."
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, module: "QuantizedLinear") -> Tensor:
        scales = module.scales.view(torch.float32)
        weight = weight_codes.dequantize(module.codes, scales, module.bits, x.dtype)
        return torch.nn.functional.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *of_y: Tensor) -> NoReturn:
        refuse("trained")


class QuantizedLinear(nn.Module):
    """What a Linear or a Conv1D becomes, in place."""

    codes: Tensor
    #: The bits of fp32 numbers. As integers they are safe from `model.half()`.
    scales: Tensor
    bias: Tensor | None
    bits: int
    group_size: int

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = _Product.apply(*autocast(input), self.bias, self)  # type: ignore[no-untyped-call]
        return result

    def extra_repr(self) -> str:
        return f"int{self.bits}, group_size={self.group_size}"

    def _save_to_state_dict(self, *_arguments: Any) -> NoReturn:
        refuse("saved")

    def __reduce_ex__(self, _protocol: Any) -> NoReturn:
        refuse("saved or copied")


def bits_of(model: nn.Module) -> set[int]:
    return {module.bits for module in model.modules() if isinstance(module, QuantizedLinear)}


def _matrix_of(module: Any) -> Tensor:
    """As [outputs, inputs]."""
    weight: Tensor = module.weight.detach()
    return weight.T if type(module) is Conv1D else weight


def _obstacle(module: Any, uses: collections.Counter[int]) -> str | None:
    if "forward" in vars(module):
        return "its forward has been replaced"
    if (
        type(module.weight) is not nn.Parameter
        or module.weight.is_meta
        or not module.weight.numel()
    ):
        return "its weight is sharded, quantized or not loaded"
    if uses[id(module.weight)] > 1:
        return "another module shares its weight, so that is not quantized"
    if _matrix_of(module).shape[1] % _GROUP_SIZES[-1] != 0:
        return f"its inputs are no multiple of {_GROUP_SIZES[-1]}, so it is not quantized"
    return None


def _quantize(module: Any, bits: int) -> None:
    matrix = _matrix_of(module)
    group_size = next(size for size in _GROUP_SIZES if matrix.shape[1] % size == 0)
    codes, scales = weight_codes.quantize(matrix, bits, group_size)
    del module.weight
    module.__class__ = QuantizedLinear
    module.register_buffer("codes", codes)
    module.register_buffer("scales", scales.view(torch.int32))
    module.bits, module.group_size = bits, group_size


def quantize_projections(model: nn.Module, bits: int) -> tuple[dict[str, str], dict[str, str]]:
    """Return what each now has, and why each of the others was left, by their names."""
    uses = collections.Counter(
        id(each) for _, each in model.named_parameters(remove_duplicate=False)
    )
    replaced, left = {}, {}
    for name, module in model.named_modules():
        if type(module) in (nn.Linear, Conv1D):
            if obstacle := _obstacle(module, uses):
                left[name] = obstacle
            else:
                _quantize(module, bits)
        if isinstance(module, QuantizedLinear):
            replaced[name] = f"int{bits} weights in groups of {module.group_size}"
    return replaced, left
