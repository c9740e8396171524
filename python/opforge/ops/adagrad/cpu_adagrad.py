from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import Closure, Optimizer, Params, evaluate, require_device

__all__ = ["DeepSpeedCPUAdagrad"]


class DeepSpeedCPUAdagrad(Optimizer):
    """Adagrad on the CPU, in fp32, fp16 and bf16. A sparse gradient touches only its own entries.

    As in DeepSpeed, weight decay enters only the sum of squares, and amsgrad is ignored.
    """

    _STATE_KEYS = ("exp_avg_sq",)
    _SETTINGS = ("fp32_optimizer_states",)

    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-2,
        eps: float = 1e-10,
        weight_decay: float = 0,
        amsgrad: bool = False,
        fp32_optimizer_states: bool = True,
    ) -> None:
        self.fp32_optimizer_states = fp32_optimizer_states
        super().__init__(
            model_params, {"lr": lr, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        )

    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        work = []
        for number, group in enumerate(self.param_groups):
            members = self._gather(number, group)
            params, grads, sums = (
                list(members.params),
                list(members.grads),
                members.column("exp_avg_sq"),
            )
            # The entries that a sparse gradient names are taken out, updated, and put back.
            taken = []
            for row, grad in enumerate(members.grads):
                if grad.is_sparse:
                    summed = grad.coalesce()
                    entries = tuple(summed.indices())
                    grads[row] = summed.values()
                    for column in (params, sums):
                        whole = column[row].detach()
                        column[row] = whole[entries]
                        taken.append((whole, entries, column[row]))
            batch = _native.AdagradBatch(params, grads, sums, members.describe)
            require_device(batch, number, group, gpu=False)
            work.append((members, batch, taken))

        for members, batch, taken in work:
            batch.step(members.group["lr"], members.group["eps"], members.group["weight_decay"])
            batch.finish()
            for whole, entries, part in taken:
                whole[entries] = part
            self._commit(members, members.next_steps())
        return loss

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self.fp32_optimizer_states else param.dtype
