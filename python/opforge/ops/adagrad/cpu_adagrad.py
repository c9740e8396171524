from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import (
    Closure,
    Group,
    Members,
    Optimizer,
    Params,
    require_device,
)

__all__ = ["DeepSpeedCPUAdagrad"]

# The entries that a sparse gradient names are taken out of a whole tensor into a part, updated
# there, and put back.
_Part = tuple[Tensor, tuple[Tensor, ...], Tensor]


class DeepSpeedCPUAdagrad(Optimizer):
    """Adagrad on the CPU, in fp32, fp16 and bf16. A sparse gradient touches only its own entries.

    As in DeepSpeed, weight decay enters only the sum of squares. amsgrad is ignored, with a
    warning. PyTorch's ``foreach`` and ``fused`` change nothing.
    """

    _STATE_KEYS = ("exp_avg_sq",)
    _SETTINGS = ("fp32_optimizer_states",)
    _TOLERATES_AMSGRAD = True

    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0,
        amsgrad: bool = False,
        fp32_optimizer_states: bool = True,
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self.fp32_optimizer_states = fp32_optimizer_states
        super().__init__(
            model_params, {"lr": lr, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        )

    def step(self, closure: Closure | None = None) -> Any:
        return self._step(closure)

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        work = []
        for number, group in enumerate(self.param_groups):
            members = self._gather(number, group)
            work.append((members, list(_batches_of(members))))

        for members, batches in work:
            group = members.group
            for batch, parts in batches:
                for whole, entries, part in parts:
                    part.copy_(whole[entries])
                batch.step(group["lr"], group["eps"], group["weight_decay"])
                for whole, entries, part in parts:
                    whole[entries] = part
            self._commit(members, members.next_steps())

    def _options_in_force(self, group: Group) -> Group:
        return {"fp32_optimizer_states": self.fp32_optimizer_states}

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self.fp32_optimizer_states else param.dtype


def _batches_of(members: Members) -> Iterator[tuple[_native.AdagradBatch, list[_Part]]]:
    """One for each run of dense gradients, and one for each sparse gradient, in their order."""
    sums = members.column("exp_avg_sq")

    def batch_from(first: int, *columns: list[Tensor]) -> _native.AdagradBatch:
        params, grads, exp_avg_sqs = columns
        batch = _native.AdagradBatch(
            params, grads, exp_avg_sqs, lambda role, row: members.describe(role, first + row)
        )
        require_device(batch, members.number, members.group, gpu=False)
        return batch

    first = 0
    sparse_rows = [row for row, grad in enumerate(members.grads) if grad.is_sparse]
    for row in (*sparse_rows, len(sums)):
        dense = slice(first, row)
        yield batch_from(first, members.params[dense], members.grads[dense], sums[dense]), []
        first = row + 1
        if row < len(sums):
            summed = members.grads[row].coalesce()
            entries, values = tuple(summed.indices()), summed.values()
            wholes = members.params[row].detach(), sums[row]
            param, its_sums = parts = [whole.new_empty(values.shape) for whole in wholes]
            batch = batch_from(row, [param], [values], [its_sums])
            yield batch, [(whole, entries, part) for whole, part in zip(wholes, parts, strict=True)]
