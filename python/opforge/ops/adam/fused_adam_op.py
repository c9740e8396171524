"""The module that FusedAdamBuilder loads."""

from collections.abc import Sequence

from torch import Tensor

from opforge import _native
from opforge.ops._functions import TensorLists

__all__ = ["multi_tensor_adam"]

_LISTS = TensorLists("grad", "param", "exp_avg", "exp_avg_sq")


def multi_tensor_adam(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Sequence[Sequence[Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """Update ``[grads, params, exp_avgs, exp_avg_sqs]`` in place, on their one GPU or on the CPU.

    Mode 0 is Adam and mode 1 AdamW. The first two arguments are ignored.
    """
    grads, params, exp_avgs, exp_avg_sqs = _LISTS.checked(tensor_lists)
    if mode not in (0, 1):
        raise ValueError(f"mode is {mode}, and must be 0 (Adam) or 1 (AdamW)")
    batch = _native.AdamBatch(params, grads, exp_avgs, exp_avg_sqs, int(step), _LISTS.describe)
    if len(batch.devices) > 1:
        index = next(i for i, param in enumerate(params) if param.device != params[0].device)
        name, other = _LISTS.describe("param", index), params[index].device
        raise ValueError(f"{name} is on {other}, and the first is on {params[0].device}")
    for device in batch.devices:
        batch.step(
            device,
            _native.AdamOptions(
                lr, beta1, beta2, eps, weight_decay, mode == 1, bool(bias_correction)
            ),
        )
