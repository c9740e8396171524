"""The module that CPUAdagradBuilder loads. Each function returns 0 when it has done its work."""

from torch import Tensor

from opforge import _native
from opforge.ops._functions import require_host
from opforge.ops._options import check_hyperparameters

__all__ = ["adagrad_update", "create_adagrad", "destroy_adagrad"]


def create_adagrad(
    optimizer_id: int, lr: float, eps: float, weight_decay: float, should_log: bool
) -> int:
    """There is nothing to keep: each update is given all of these again."""
    check_hyperparameters({"lr": lr, "eps": eps, "weight_decay": weight_decay})
    return 0


def destroy_adagrad(optimizer_id: int) -> int:
    return 0


def adagrad_update(
    optimizer_id: int,
    step: int,
    lr: float,
    eps: float,
    weight_decay: float,
    param: Tensor,
    grad: Tensor,
    exp_avg_sq: Tensor,
) -> int:
    batch = _native.AdagradBatch([param], [grad], [exp_avg_sq], None)
    require_host(batch, "param")
    batch.step(lr, eps, weight_decay)
    return 0
