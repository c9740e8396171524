"""The module that FusedLionBuilder loads."""

from collections.abc import Sequence

from torch import Tensor

from opforge import _native
from opforge.ops._functions import TensorLists

__all__ = ["multi_tensor_lion"]

_LISTS = TensorLists("grad", "param", "exp_avg")


def multi_tensor_lion(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Sequence[Sequence[Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    step: int,
    weight_decay: float,
) -> None:
    """Update ``[grads, params, exp_avgs]`` in place. The first two arguments are ignored."""
    grads, params, exp_avgs = _LISTS.checked(tensor_lists)
    _native.LionBatch(params, grads, exp_avgs, _LISTS.describe).step(lr, beta1, beta2, weight_decay)
