import torch
from torch import Tensor

from opforge.ops._optimizer import Group, Params
from opforge.ops.lion._common import Lion

__all__ = ["FusedLion"]


class FusedLion(Lion):
    """Lion on the GPU, in fp32, fp16 and bf16. Its state has the parameter's dtype.

    PyTorch's ``foreach`` and ``fused`` are accepted, and change nothing.
    """

    _IS_ON_GPU = True
    _SETTINGS = ("set_grad_none",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        set_grad_none: bool = True,
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self.set_grad_none = set_grad_none
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

    def _options_in_force(self, group: Group) -> Group:
        return {"decoupled_weight_decay": True}

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return param.dtype
