"""The module that CPULionBuilder loads. Each function returns 0 when it has done its work."""

from torch import Tensor

from opforge import _native
from opforge.ops._functions import require_host
from opforge.ops._options import check_hyperparameters

__all__ = ["create_lion", "destroy_lion", "lion_update"]


def create_lion(
    optimizer_id: int, lr: float, beta1: float, beta2: float, weight_decay: float, should_log: bool
) -> int:
    """There is nothing to keep: each update is given all of these again."""
    check_hyperparameters({"lr": lr, "betas": (beta1, beta2), "weight_decay": weight_decay})
    return 0


def destroy_lion(optimizer_id: int) -> int:
    return 0


def lion_update(
    optimizer_id: int,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
) -> int:
    batch = _native.LionBatch([param], [grad], [exp_avg], None)
    require_host(batch, "param")
    batch.step(lr, beta1, beta2, weight_decay)
    return 0
