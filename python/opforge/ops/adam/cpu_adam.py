import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import (
    SUBGROUPS_KEY,
    Closure,
    Group,
    Members,
    Params,
    State,
    evaluate,
    packed,
    require_device,
    require_shape,
)
from opforge.ops.adam._common import Adam

__all__ = ["DeepSpeedCPUAdam"]


class DeepSpeedCPUAdam(Adam):
    """Adam and AdamW on the CPU, in fp32, fp16 and bf16.

    amsgrad is ignored, with a warning. PyTorch's ``foreach`` and ``fused`` change nothing.
    """

    _SETTINGS = ("adam_w_mode", "fp32_optimizer_states", "_maybe_subgroups")
    _TOLERATES_AMSGRAD = True
    # DeepSpeed saves subgroup 0 and the first parameter under one key, and does not say which it
    # was. Such a state is the parameter's until a subgroup of that id asks for it.
    _maybe_subgroups: Mapping[Any, Tensor] = {}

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
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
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
        return self._step(closure)

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        for group, batch in zip(self.param_groups, self._batches(gpu=False), strict=True):
            batch.step(_native.ON_HOST, self._options(group, group["lr"]))
            batch.commit()
        self._maybe_subgroups = {}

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
            self._commit(members, [step])
        return loss

    def rollback_subgroup(self, sub_group_id: int, closure: Closure | None = None) -> Any:
        """Undo the last ``step_subgroup``, in fp32 alone. Its gradient must still be there."""
        loss = evaluate(closure)
        if self._subgroup_state(sub_group_id).get("step", 0) < 1:
            raise RuntimeError(f"subgroup {sub_group_id} has no step to roll back")
        for members in self._subgroup(sub_group_id):
            (step,) = members.column("step")
            batch = _batch_of(members, step)
            batch.rollback(self._options(members.group, members.group["lr"]))
            self._commit(members, [step - 1])
        return loss

    def _subgroup_state(self, subgroup_id: int) -> State:
        state: dict[Any, Any] = self.state
        param = self._maybe_subgroups.get(subgroup_id)
        if subgroup_id not in state and param in state:
            state[subgroup_id] = state.pop(param)
        found: State = state.get(subgroup_id, {})
        return found

    def _subgroup(self, subgroup_id: int) -> list[Members]:
        groups = [Members(number, group) for number, group in enumerate(self.param_groups)]
        count = sum(len(members.params) for members in groups)
        if count > 1:
            raise ValueError(
                f"a subgroup's state serves one parameter, and {count} have a gradient"
            )
        found = [members for members in groups if members.params]
        for members in found:
            self._check_group(members.number, members.group)
            state = self._subgroup_state(subgroup_id)
            for key in self._STATE_KEYS if state else ():
                require_shape(members.params[0], state[key], f"the {key} of subgroup {subgroup_id}")
            members.states = [state]
        return found

    def _pack(self, saved: dict[str, Any]) -> None:
        """PyTorch numbers the parameters, and would let a subgroup of that id take one's place."""
        super()._pack(saved)
        own: dict[Any, Any] = self.state
        keys = {id(param): key for key, param in self._numbered(saved).items()}
        state = {keys[id(key)]: packed(value) for key, value in own.items() if id(key) in keys}
        subgroups = []
        for name, value in own.items():
            if id(name) not in keys:
                key = f"subgroup {name}" if name in state else name
                state[key] = packed(value)
                subgroups.append([key, name])
        saved["state"] = state
        for group in saved["param_groups"]:
            group.pop(SUBGROUPS_KEY, None)
            # What was unclear in a loaded state stays so.
            if not any(param in own for param in self._maybe_subgroups.values()):
                group[SUBGROUPS_KEY] = subgroups

    def _unpack(self, state_dict: dict[str, Any]) -> tuple[list[Group], dict[Any, Any]]:
        entries = dict(state_dict["state"])
        subgroups = {
            name: entries.pop(key) for key, name in self._subgroups_in(state_dict) if key in entries
        }
        groups, state = super()._unpack(state_dict | {"state": entries})
        for name, entry in subgroups.items():
            state[name] = copy.deepcopy(entry)
            if entry and isinstance(entry, dict) and "exp_avg" in entry:
                self._check_saved(entry, f"subgroup {name}")
                state[name] |= {key: state[name][key].cpu() for key in self._STATE_KEYS}
        return groups, state

    def _subgroups_in(self, saved: dict[str, Any]) -> list[list[Any]]:
        """Each one's key in the saved state, and its id."""
        for group in saved["param_groups"]:
            if SUBGROUPS_KEY in group:
                return list(group[SUBGROUPS_KEY])
        params, entries = self._numbered(saved), saved["state"]
        shapes = {
            key: entry["exp_avg"].shape
            for key, entry in entries.items()
            if isinstance(entry, dict) and isinstance(entry.get("exp_avg"), Tensor)
        }
        if shapes.keys() <= params.keys():
            return []
        # Some key is no parameter's, so one that does not fit its parameter is a subgroup's too.
        return [
            [key, key] for key in shapes if key not in params or shapes[key] != params[key].shape
        ]

    def _install(
        self, state: dict[Any, Any], saved: dict[str, Any], old_groups: list[Group]
    ) -> None:
        super()._install(state, saved, old_groups)
        is_listed = SUBGROUPS_KEY in saved["param_groups"][0]
        self._maybe_subgroups = {} if is_listed else self._numbered(saved)

    def _numbered(self, saved: dict[str, Any]) -> dict[Any, Tensor]:
        """The parameters by their keys in a saved state."""
        groups = zip(saved["param_groups"], self.param_groups, strict=False)
        return {
            key: param
            for theirs, own in groups
            for key, param in zip(theirs["params"], own["params"], strict=False)
        }

    def _options_in_force(self, group: Group) -> Group:
        return super()._options_in_force(group) | {
            "fp32_optimizer_states": self.fp32_optimizer_states
        }

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self.fp32_optimizer_states else param.dtype


def _batch_of(members: Members, step: int) -> _native.AdamBatch:
    state = members.column("exp_avg"), members.column("exp_avg_sq")
    batch = _native.AdamBatch(members.params, members.grads, *state, step, members.describe)
    require_device(batch, members.number, members.group, gpu=False)
    return batch
