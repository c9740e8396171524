from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import Closure, Members, Params, evaluate, require_device
from opforge.ops.adam._common import Adam

__all__ = ["DeepSpeedCPUAdam"]


class DeepSpeedCPUAdam(Adam):
    """Adam and AdamW on the CPU, in fp32, fp16 and bf16. As in DeepSpeed, amsgrad is ignored."""

    _SETTINGS = ("adam_w_mode", "fp32_optimizer_states")

    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        adamw_mode: bool = True,
        fp32_optimizer_states: bool = True,
    ) -> None:
        self.adam_w_mode = adamw_mode
        self.fp32_optimizer_states = fp32_optimizer_states
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "bias_correction": bias_correction,
            "amsgrad": amsgrad,
        }
        super().__init__(model_params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        for group, batch in zip(self.param_groups, self._batches(gpu=False), strict=True):
            batch.step(_native.ON_HOST, self._options(group, group["lr"]))
            batch.finish()
        return loss

    def step_subgroup(self, subgroup_id: int, closure: Closure | None = None) -> Any:
        """Step the one parameter that has a gradient, with the state that is kept under this id."""
        loss = evaluate(closure)
        for members in self._subgroup(subgroup_id):
            if not members.states[0]:
                members.states[0] = members.new[subgroup_id] = self._new_state(
                    members.params[0], members.group
                )
            (step,) = members.next_steps()
            batch = _batch_of(members, step)
            batch.step(_native.ON_HOST, self._options(members.group, members.group["lr"]))
            batch.finish()
            self._commit(members, [step])
        return loss

    def rollback_subgroup(self, sub_group_id: int, closure: Closure | None = None) -> Any:
        """Undo the last ``step_subgroup``, in fp32 alone. Its gradient must still be there."""
        loss = evaluate(closure)
        if self._state_by_id().get(sub_group_id, {}).get("step", 0) < 1:
            raise RuntimeError(f"subgroup {sub_group_id} has no step to roll back")
        for members in self._subgroup(sub_group_id):
            (step,) = members.column("step")
            batch = _batch_of(members, step)
            batch.rollback(self._options(members.group, members.group["lr"]))
            batch.finish()
            self._commit(members, [step - 1])
        return loss

    def _state_by_id(self) -> dict[Any, Any]:
        return self.state

    def _subgroup(self, subgroup_id: int) -> list[Members]:
        groups = [Members(number, group) for number, group in enumerate(self.param_groups)]
        count = sum(len(members.params) for members in groups)
        if count > 1:
            raise ValueError(
                f"a subgroup's state serves one parameter, and {count} have a gradient"
            )
        found = [members for members in groups if members.params]
        for members in found:
            members.states = [self._state_by_id().get(subgroup_id, {})]
        return found

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self.fp32_optimizer_states else param.dtype


def _batch_of(members: Members, step: int) -> _native.AdamBatch:
    state = members.column("exp_avg"), members.column("exp_avg_sq")
    batch = _native.AdamBatch(members.params, members.grads, *state, step, members.describe)
    require_device(batch, members.number, members.group, gpu=False)
    return batch
