"""What the two Adam classes share."""

import functools
from collections.abc import Callable

from torch import Tensor

from opforge import _native
from opforge.ops._optimizer import (
    FORMAT_KEY,
    Group,
    Optimizer,
    State,
    describe,
    require_device,
)
from opforge.ops.adam import _lean


class Adam(Optimizer):
    adam_w_mode: int

    def _batches(
        self,
        *,
        gpu: bool,
        with_masters: bool = False,
        make_counter: Callable[[Tensor, State], Tensor] | None = None,
        random_offsets: list[list[int]] | None = None,
    ) -> list[_native.AdamBatch]:
        """One for each group. Nothing has changed yet if this raises."""
        states = _native.StateCursor(self.state)
        batches = []
        for number, group in enumerate(self.param_groups):
            self._check_group(number, group)
            new_state = functools.partial(self._new_state, group=group)
            name = functools.partial(describe, number)
            offsets = random_offsets and random_offsets[number]
            batch = _native.AdamBatch(
                group["params"], states, with_masters, new_state, make_counter, offsets, name
            )
            require_device(batch, number, group, gpu=gpu)
            batches.append(batch)
        return batches

    def _is_adamw(self, group: Group) -> bool:
        return bool(group.get("decoupled_weight_decay", self.adam_w_mode))

    def _options_in_force(self, group: Group) -> Group:
        names = ("adam_w_mode", "adamw_mode", "decoupled_weight_decay")
        return dict.fromkeys(names, self._is_adamw(group))

    def _loaded_group(self, saved: Group, own: Group) -> Group:
        group = super()._loaded_group(saved, own)
        # It agrees with the constructor, and a later change of `adam_w_mode` should still count.
        if "decoupled_weight_decay" not in own:
            group.pop("decoupled_weight_decay", None)
        return group

    def _options(self, group: Group, lr: float) -> _native.AdamOptions:
        beta1, beta2 = group["betas"]
        return _native.AdamOptions(
            lr,
            beta1,
            beta2,
            group["eps"],
            group["weight_decay"],
            self._is_adamw(group),
            bool(group["bias_correction"]),
        )

    def _loaded_state(self, param: Tensor, saved: State, name: str) -> State:
        if _lean.is_lean(saved):
            saved = _lean.widened(param, saved, name)
        return super()._loaded_state(param, saved, name)

    def _saved_steps(
        self, group: Group, states: list[State | None], params: list[Tensor]
    ) -> list[int]:
        """Mend the counts of DeepSpeed's FusedAdam.

        It leaves each at the group's ``step``, except that at each step it adds one for each dtype
        to the count of whichever parameter came last. So the true count is in their sum.
        """
        steps = super()._saved_steps(group, states, params)
        if FORMAT_KEY in group or "step" not in group:
            return steps
        rows = [row for row, state in enumerate(states) if state]
        gains = [steps[row] - int(group["step"]) for row in rows]
        if 0 not in gains:
            return steps
        dtypes = {params[row].dtype for row in rows}
        return [int(group["step"]) + sum(gains) // len(dtypes)] * len(steps)
