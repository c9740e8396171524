"""SwiGLU and GeGLU."""

import math
from typing import Any

from torch import Tensor

from opforge import _native
from opforge._declared import Differentiable, Traceable

# As in opforge::Activation.
SILU, GELU, GELU_TANH = range(3)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.activation = inputs[2]


def _gradients(ctx: Any, of_y: Tensor, is_eager: bool) -> tuple[Tensor | None, ...]:
    gate, up = ctx.saved_tensors
    of_gate, of_up, _ = _backward.way(is_eager)(gate, up, ctx.activation, of_y, False)
    return of_gate, None if up is None else of_up, None


_forward = Differentiable(_native.gated_activation, _remember, _gradients)
_backward = Traceable(_native.gated_activation_backward)


def as_rows(name: str, tensor: Tensor) -> Tensor:
    """Return it as a matrix whose rows are its last axis."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dim() == 0:
        raise ValueError(f"{name} has no axis")
    if tensor.dim() == 2:
        return tensor
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def activate(gate: Tensor, up: Tensor | None, activation: int) -> Tensor:
    rows = as_rows("gate", gate), None if up is None else as_rows("up", up)
    if up is not None and up.shape != gate.shape:
        raise ValueError(f"up is {list(up.shape)}, and gate is {list(gate.shape)}")
    result: Tensor = _forward(*rows, activation)
    return result if gate.dim() == 2 else result.view(*gate.shape[:-1], result.shape[1])


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """Return `silu(gate) * up`. Without `up`, the last axis has the gate and then up."""
    return activate(gate, up, SILU)


def geglu(gate: Tensor, up: Tensor | None = None, *, approximate: str = "none") -> Tensor:
    """Return `gelu(gate, approximate) * up`. Without `up`, the last axis has both in turn."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate is {approximate!r}, and must be "none" or "tanh"')
    return activate(gate, up, GELU if approximate == "none" else GELU_TANH)
