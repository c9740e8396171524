import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opforge.ops import _shards
from opforge.ops._optimizer import Closure, Group, Members, Optimizer, Params, describe
from opforge.ops._options import number
from opforge.ops.muon._iteration import orthogonalized

# The elements of the matrices that are iterated on together.
_LARGEST_BATCH = 2**27
_ADJUSTMENTS = (None, "original", "match_rms_adamw")


class Muon(Optimizer):
    """It takes the arguments of ``torch.optim.Muon``, and likewise only matrices."""

    _STATE_KEYS = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        return self._step(closure)

    def _check_params(self) -> None:
        for row, param in enumerate(self.param_groups[-1]["params"]):
            if param.dim() != 2 or not param.is_floating_point():
                name = describe(len(self.param_groups) - 1, "param", row)
                raise ValueError(
                    f"{name} is {list(param.shape)} in {param.dtype}, and Muon takes only 2D "
                    "floating parameters"
                )

    def _check_group(self, number_of_group: int, group: Group, *, may_wait: bool = False) -> None:
        super()._check_group(number_of_group, group, may_wait=may_wait)
        if not 0 <= number("momentum", group["momentum"]) <= 1:
            raise ValueError(f"momentum is {group['momentum']}, and must be from 0 to 1")
        if group["ns_steps"] not in range(100):
            raise ValueError(f"ns_steps is {group['ns_steps']!r}, and must be from 0 to 99")
        coefficients = group["ns_coefficients"]
        if len(coefficients) != 3 or not math.isfinite(sum(coefficients)):
            raise ValueError(f"ns_coefficients is {coefficients}, and must be three numbers")
        if group["adjust_lr_fn"] not in _ADJUSTMENTS:
            raise ValueError(
                f"adjust_lr_fn is {group['adjust_lr_fn']!r}, and must be one of {_ADJUSTMENTS}"
            )

    @torch.no_grad()
    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        groups = [self._gather(index, group) for index, group in enumerate(self.param_groups)]
        for members in groups:
            for row, (param, grad) in enumerate(zip(members.params, members.grads, strict=True)):
                if grad.is_sparse:
                    raise RuntimeError(f"{members.describe('grad', row)} is sparse")
                if param.dim() != 2:
                    raise ValueError(
                        f"{members.describe('param', row)} is not 2D, as under FSDP1 or ZeRO"
                    )
        for members, params in zip(groups, originals, strict=True):
            wholes = [params[row] for row in members.rows]
            with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
                for rows in _batches(wholes):
                    _step_batch(members, rows, wholes)
            self._commit(members, members.next_steps())

    def _options_in_force(self, group: Group) -> Group:
        return {"decoupled_weight_decay": True}

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return param.dtype


def _batches(params: list[Tensor]) -> Iterator[list[int]]:
    alike: dict[Any, list[int]] = {}
    for row, param in enumerate(params):
        if param.numel() > 0:
            alike.setdefault((param.shape, param.device), []).append(row)
    for rows in alike.values():
        count = max(_LARGEST_BATCH // params[rows[0]].numel(), 1)
        yield from (rows[first : first + count] for first in range(0, len(rows), count))


def _step_batch(members: Members, rows: list[int], wholes: list[Tensor]) -> None:
    group, first = members.group, wholes[rows[0]]
    height, width = first.shape
    # fp16 has three more bits than bf16, which the iteration on X Xᵀ needs.
    dtype = torch.float16 if first.is_cuda else torch.float32
    x = torch.empty(len(rows), height, width, dtype=dtype, device=first.device)
    for matrix, row in zip(x, rows, strict=True):
        grad, buffer = members.grads[row], members.states[row]["momentum_buffer"]
        grad = grad.to(buffer.dtype)
        buffer.lerp_(grad, 1 - group["momentum"])
        direction = grad.lerp(buffer, group["momentum"]) if group["nesterov"] else buffer
        direction = _shards.whole(direction, wholes[row])
        norm = torch.linalg.vector_norm(
            direction, dtype=torch.promote_types(direction.dtype, torch.float32)
        )
        torch.div(direction, norm.clamp_(min=group["eps"]).view(1, 1), out=matrix)

    settings = group["ns_coefficients"], int(group["ns_steps"])
    x = orthogonalized(x.mT, *settings).mT if height > width else orthogonalized(x, *settings)

    rate = float(group["lr"])
    is_matched = group["adjust_lr_fn"] == "match_rms_adamw"
    factor = (
        0.2 * math.sqrt(max(height, width)) if is_matched else math.sqrt(max(1, height / width))
    )
    for matrix, row in zip(x, rows, strict=True):
        param = members.params[row]
        param.mul_(1 - rate * group["weight_decay"])
        param.add_(_shards.share_of(matrix, wholes[row], "the update"), alpha=-rate * factor)
