"""Makes ZeRO take opforge's optimizer classes wherever it takes DeepSpeed's of the same name."""

import functools
from types import ModuleType
from typing import Any

from opforge import ops
from opforge._import_hook import Hook


def _on_cpu() -> tuple[type, ...]:
    return ops.adam.DeepSpeedCPUAdam, ops.adagrad.DeepSpeedCPUAdagrad, ops.lion.DeepSpeedCPULion


def _list_as_tested(module: ModuleType) -> None:
    """LAMB is left out, as DeepSpeed's is: it needs whole tensors, and ZeRO flattens them."""
    module.ZERO_SUPPORTED_OPTIMIZERS.extend([ops.adam.FusedAdam, ops.lion.FusedLion, *_on_cpu()])


class _EitherClass(type):
    """Of a class that stands for its base and for our CPU Adam, in tests of an object's type."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other in (cls.__base__, ops.adam.DeepSpeedCPUAdam)

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (*cls.__bases__, ops.adam.DeepSpeedCPUAdam))


def _pass_as_cpu_adam(module: ModuleType) -> None:
    """Partial offload and 16-bit master weights ask for DeepSpeed's very class."""
    if (theirs := vars(module).get("DeepSpeedCPUAdam")) is not None:
        vars(module)["DeepSpeedCPUAdam"] = _EitherClass(theirs.__name__, (theirs,), {})
    # DeepSpeed 0.20 then asks. Told no, it scales the gradients in a pass of its own.
    ours: Any = ops.adam.DeepSpeedCPUAdam
    ours.grad_scale_supported = lambda _self: False


def _admit(engine: Any, optimizer: Any) -> Any:
    if isinstance(optimizer, _on_cpu()):
        # The setting keeps slow CPU optimizers out of ZeRO-Offload.
        engine._config.zero_force_ds_cpu_optimizer = False
    clips = isinstance(optimizer, ops.adam.FusedAdam) and optimizer.max_grad_norm
    if clips and engine.zero_optimization() and not engine.zero_allow_untested_optimizer():
        raise ValueError(
            "FusedAdam has a max_grad_norm, and under ZeRO it would see only a part of the "
            'gradients. Set "gradient_clipping" in DeepSpeed\'s config instead.'
        )
    return optimizer


def _admit_to_engine(module: ModuleType) -> None:
    configure = module.DeepSpeedEngine._configure_optimizer

    @functools.wraps(configure)
    def admitting(engine: Any, client_optimizer: Any, model_parameters: Any) -> Any:
        def make(parameters: Any) -> Any:
            return _admit(engine, client_optimizer(parameters))

        is_factory = callable(client_optimizer) and not hasattr(client_optimizer, "param_groups")
        given = make if is_factory else _admit(engine, client_optimizer)
        return configure(engine, given, model_parameters)

    module.DeepSpeedEngine._configure_optimizer = admitting


HOOKS: dict[str, Hook] = {
    "deepspeed.runtime.zero.utils": _list_as_tested,
    "deepspeed.runtime.zero.stage_1_and_2": _pass_as_cpu_adam,
    "deepspeed.runtime.zero.stage3": _pass_as_cpu_adam,
    "deepspeed.runtime.superoffload.superoffload_stage3": _pass_as_cpu_adam,
    "deepspeed.runtime.engine": _admit_to_engine,
}
