"""The module that FusedLambBuilder loads."""

from torch import Tensor

from opforge import _native
from opforge.ops.lamb._step import run

__all__ = ["lamb"]


def lamb(
    param: Tensor,
    output_param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    grad: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    max_coeff: float,
    min_coeff: float,
    eps: float,
    grad_scale: float,
    step: int,
    eps_mode: int,
    bias_correction: int,
    weight_decay: float,
) -> Tensor:
    """Update one parameter in place, and return its trust ratio as a tensor of shape [1].

    ``output_param``, unless it is empty, gets the new parameter. ``eps_mode`` 0 puts eps
    inside the root.
    """
    is_empty = isinstance(output_param, Tensor) and output_param.numel() == 0
    batch = _native.LambBatch(
        [param],
        [grad],
        [exp_avg],
        [exp_avg_sq],
        [int(step)],
        [None if is_empty else output_param],
        None,
    )
    if not param.is_cuda:
        raise ValueError(f"param is on {param.device}, and this op runs on a GPU")
    options = _native.LambOptions(
        lr,
        beta1,
        beta2,
        eps,
        weight_decay,
        eps_mode == 0,
        bool(bias_correction),
        min_coeff,
        max_coeff,
        grad_scale,
    )
    (ratio,) = run(batch, options).values()
    return ratio
