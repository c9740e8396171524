"""Makes the steps of DeepSpeed's optimizer classes raise their parameters' versions.

They hand our ops ``param.data``, which has a version counter of its own.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opforge import _native
from opforge._import_hook import Hook


def _raising_versions(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def stepping(optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
        loss = step(optimizer, *arguments, **keywords)
        # LAMB may be given its gradients.
        steps_all = keywords.get("grads") is not None
        for group in optimizer.param_groups:
            for param in group["params"]:
                if steps_all or param.grad is not None:
                    _native.bump_version(param)
        return loss

    return stepping


def _wrap_steps(names: tuple[str, ...], package: ModuleType) -> None:
    for optimizer in (getattr(package, name) for name in names):
        for method in ("step", "step_subgroup", "rollback_subgroup"):
            if method in vars(optimizer):
                setattr(optimizer, method, _raising_versions(getattr(optimizer, method)))


HOOKS: dict[str, Hook] = {
    "deepspeed.ops.adam": functools.partial(_wrap_steps, ("DeepSpeedCPUAdam", "FusedAdam")),
    "deepspeed.ops.adagrad": functools.partial(_wrap_steps, ("DeepSpeedCPUAdagrad",)),
    "deepspeed.ops.lamb": functools.partial(_wrap_steps, ("FusedLamb",)),
    "deepspeed.ops.lion": functools.partial(_wrap_steps, ("DeepSpeedCPULion", "FusedLion")),
}
