"""The output projection with its loss."""

from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge._attention.common import autocast
from opforge._declared import Differentiable
from opforge._llm.gated import as_rows
from opforge._torch_versions import keeps_graph

# As in opforge::Reduction.
_REDUCTIONS = ("mean", "sum", "none")
_SETTINGS = slice(4, 10)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.has_gradients = any(inputs[-2:])
    ctx.save_for_backward(*(output[1:] if ctx.has_gradients else inputs[: _SETTINGS.start]))
    ctx.settings = inputs[_SETTINGS]


def _scaled(gradient: Tensor, factor: Tensor, is_eager: bool) -> Tensor:
    if not is_eager or keeps_graph():
        return (gradient.float() * factor).to(gradient.dtype)
    _native.rescale(gradient, factor.view(1))
    return gradient


def _gradients(ctx: Any, of_loss: Tensor, is_eager: bool) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[:2]
    if ctx.has_gradients:
        found = [_scaled(each, of_loss, is_eager) for each in ctx.saved_tensors]
    else:
        _, *found = _score.plain.way(is_eager)(*ctx.saved_tensors, *ctx.settings, of_loss, *wanted)
    return found[0] if wanted[0] else None, found[1] if wanted[1] else None, *[None] * 11


_score: Differentiable[..., Tensor] = Differentiable(
    _native.linear_cross_entropy, _remember, _gradients
)


def _divisor(count: int | Tensor, x: Tensor) -> Tensor:
    if not isinstance(count, Tensor):
        return torch.full((1,), count, dtype=torch.float32, device=x.device)
    if count.numel() != 1:
        raise ValueError(f"num_items_in_batch is {list(count.shape)}, and must be one number")
    return count.detach().to(x.device, torch.float32).view(1)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    num_items_in_batch: int | Tensor | None = None,
    chunk_size: int | None = None,
) -> Tensor:
    """Return the cross-entropy of the logits `x @ weight.T` in fp32, without holding them all.

    `labels` has the shape of x without its last axis, and is not shifted. With
    `num_items_in_batch`, a mean is the sum over that number.
    """
    if reduction not in _REDUCTIONS:
        raise ValueError(f'reduction is {reduction!r}, and must be "mean", "sum" or "none"')
    if num_items_in_batch is not None and reduction != "mean":
        raise ValueError(f'num_items_in_batch needs reduction="mean", not {reduction!r}')
    rows = as_rows("x", x)
    for name, tensor in (("weight", weight), ("labels", labels)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if labels.shape != x.shape[:-1]:
        raise ValueError(f"labels is {list(labels.shape)}, and must be {list(x.shape[:-1])}")
    rows, weight = autocast(rows, weight)
    # The gradients of one loss are worked out with it, while each chunk's logits exist. In fp16
    # they would underflow without the loss's scale, which only the backward pass knows.
    is_early = torch.is_grad_enabled() and reduction != "none" and rows.dtype != torch.float16
    loss = _score(
        rows,
        weight,
        labels.reshape(-1),
        None if num_items_in_batch is None else _divisor(num_items_in_batch, x),
        _REDUCTIONS.index(reduction),
        ignore_index,
        label_smoothing,
        0.0 if softcap is None else softcap,
        z_loss,
        chunk_size,
        None,
        is_early and rows.requires_grad,
        is_early and weight.requires_grad,
    )
    return loss.view(labels.shape) if reduction == "none" else loss
