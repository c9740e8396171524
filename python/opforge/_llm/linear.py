"""Linear layers whose backward pass leaves out what autograd would do between them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from opforge import _native
from opforge._attention.common import autocast
from opforge._llm import gated
from opforge._torch_versions import hooks_of, needs_dispatcher

_Optionals = tuple[Tensor | None, ...]


def is_stock_linear(module: nn.Module) -> bool:
    """Whether it only multiplies by its weight, unlike one with LoRA or a quantized one."""
    return type(module).forward is nn.Linear.forward and "forward" not in vars(module)


def _may_bypass(module: nn.Module) -> bool:
    """A compiler does better without our functions, and a hook must see its module called."""
    return (
        not needs_dispatcher()
        and torch.is_grad_enabled()
        and is_stock_linear(module)
        and not hooks_of(module)
        and type(module.weight) in (nn.Parameter, Tensor)
    )


def _parameters_of(module: Any) -> _Optionals:
    return *autocast(module.weight), None if module.bias is None else autocast(module.bias)[0]


def _of_parameters(of_y: Tensor, x: Tensor, wanted: Sequence[bool]) -> _Optionals:
    return of_y.t().mm(x) if wanted[0] else None, of_y.sum(0) if wanted[1] else None


class _SharedInput(torch.autograd.Function):
    """The GEMMs themselves add up the input's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1::2]) else None, *weights)
        return tuple(linear(x, *each) for each in zip(weights, biases, strict=True))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *given: Tensor) -> _Optionals:
        x, *weights = ctx.saved_tensors
        of_x = None
        of_parameters: list[Tensor | None] = []
        for at, (of_y, weight) in enumerate(zip(given, weights, strict=True)):
            if ctx.needs_input_grad[0]:
                of_x = of_y.mm(weight) if of_x is None else of_x.addmm_(of_y, weight)
            of_parameters += _of_parameters(of_y, x, ctx.needs_input_grad[1 + 2 * at :])
        return of_x, *of_parameters


class _GatedInput(torch.autograd.Function):
    """It does not keep the activation. The kernel of the backward pass writes that again."""

    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, up: Any, activation: int, weight: Tensor, bias: Any
    ) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        ctx.activation = activation
        return linear(_native.gated_activation(gate, up, activation), weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_y: Tensor) -> _Optionals:
        gate, up, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad[3:]
        of_gate, of_up, x = _native.gated_activation_backward(
            gate, up, ctx.activation, of_y.mm(weight), wanted[0]
        )
        return of_gate, None if up is None else of_up, None, *_of_parameters(of_y, x, wanted)


def project(x: Tensor, modules: Sequence[nn.Module]) -> Sequence[Tensor]:
    """Return each module's output for the one input."""
    if len(modules) == 1 or not all(_may_bypass(module) for module in modules):
        return [module(x) for module in modules]
    parameters = [each for module in modules for each in _parameters_of(module)]
    results = _SharedInput.apply(*autocast(gated.as_rows("x", x)), *parameters)  # type: ignore[no-untyped-call]
    return [each.view(*x.shape[:-1], each.shape[1]) for each in results]


def project_gated(gate: Tensor, up: Tensor | None, activation: int, module: nn.Module) -> Tensor:
    """Return `module(activation(gate) * up)`."""
    if not _may_bypass(module) or autocast(gate)[0] is not gate:
        result: Tensor = module(gated.activate(gate, up, activation))
        return result
    rows = gated.as_rows("gate", gate), None if up is None else gated.as_rows("up", up)
    out: Tensor = _GatedInput.apply(*rows, activation, *_parameters_of(module))  # type: ignore[no-untyped-call]
    return out.view(*gate.shape[:-1], out.shape[1])
