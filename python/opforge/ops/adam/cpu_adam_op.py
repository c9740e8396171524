"""The module that CPUAdamBuilder loads. Each function returns 0 when it has done its work."""

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._functions import require_host
from opforge.ops._options import check_hyperparameters
from opforge.ops.adam._zenflow import (
    new_worker,
    zenflow_adam_ctrl_exit,
    zenflow_adam_ctrl_init,
    zenflow_adam_ctrl_size,
    zenflow_adam_destroy,
    zenflow_adam_register_group,
    zenflow_adam_run_worker,
    zenflow_adam_submit,
    zenflow_adam_wait,
)

__all__ = [
    "adam_copy_supported",
    "adam_grad_scale_supported",
    "adam_rollback",
    "adam_update",
    "create_adam",
    "destroy_adam",
    "zenflow_adam_create",
    "zenflow_adam_ctrl_exit",
    "zenflow_adam_ctrl_init",
    "zenflow_adam_ctrl_size",
    "zenflow_adam_destroy",
    "zenflow_adam_register_group",
    "zenflow_adam_run_worker",
    "zenflow_adam_submit",
    "zenflow_adam_wait",
]

# All else that `create_adam` is given comes again with each update.
_is_adamw: dict[int, bool] = {}


def create_adam(
    optimizer_id: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    adamw_mode: bool,
    should_log: bool,
) -> int:
    check_hyperparameters(
        {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
    )
    _is_adamw[optimizer_id] = bool(adamw_mode)
    return 0


def destroy_adam(optimizer_id: int) -> int:
    _is_adamw.pop(optimizer_id, None)
    return 0


def adam_update(
    optimizer_id: int,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    bias_correction: bool,
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
) -> int:
    options = _native.AdamOptions(
        lr, beta1, beta2, eps, weight_decay, _mode_of(optimizer_id), bool(bias_correction)
    )
    batch = _batch_of(step, param, grad, exp_avg, exp_avg_sq)
    batch.step(_native.ON_HOST, options)
    return 0


def adam_rollback(
    optimizer_id: int,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    bias_correction: bool,
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
) -> int:
    """Undo the update that had the same arguments. All but fp32 is left alone, and gives -1."""
    options = _native.AdamOptions(
        lr, beta1, beta2, eps, weight_decay, _mode_of(optimizer_id), bool(bias_correction)
    )
    batch = _batch_of(step, param, grad, exp_avg, exp_avg_sq)
    if param.dtype != torch.float32:
        return -1
    batch.rollback(options)
    return 0


def adam_grad_scale_supported() -> bool:
    """DeepSpeed 0.20 asks. Told no, it scales the gradients in a pass of its own."""
    return False


def adam_copy_supported() -> bool:
    """DeepSpeed 0.20 asks. Told no, it makes the bf16 copy of the parameters itself."""
    return False


def zenflow_adam_create(optimizer_id: int, cores: list[int]) -> int:
    """Return the handle of a worker that will step on those cores."""
    return new_worker(_mode_of(optimizer_id), cores)


def _mode_of(optimizer_id: int) -> bool:
    if optimizer_id not in _is_adamw:
        raise ValueError(f"optimizer_id is {optimizer_id}, which create_adam was not given")
    return _is_adamw[optimizer_id]


def _batch_of(
    step: int, param: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor
) -> _native.AdamBatch:
    batch = _native.AdamBatch([param], [grad], [exp_avg], [exp_avg_sq], int(step), None)
    require_host(batch, "param")
    return batch
