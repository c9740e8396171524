"""What the two Lion classes share."""

from typing import Any, ClassVar

from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import Closure, Optimizer, State, require_device


class Lion(Optimizer):
    _STATE_KEYS = ("exp_avg",)
    _IS_ON_GPU: ClassVar[bool]

    def step(self, closure: Closure | None = None) -> Any:
        return self._step(closure)

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        work = []
        for number, group in enumerate(self.param_groups):
            members = self._gather(number, group)
            batch = _native.LionBatch(
                members.params, members.grads, members.column("exp_avg"), members.describe
            )
            require_device(batch, number, group, gpu=self._IS_ON_GPU)
            work.append((members, batch))
        for members, batch in work:
            beta1, beta2 = members.group["betas"]
            batch.step(members.group["lr"], beta1, beta2, members.group["weight_decay"])
            self._commit(members, members.next_steps())

    def _loaded_state(self, param: Tensor, saved: State, name: str) -> State:
        """DeepSpeed's CPU class also saves a second moment, which it never uses."""
        state = super()._loaded_state(param, saved, name)
        state.pop("exp_avg_sq", None)
        return state
