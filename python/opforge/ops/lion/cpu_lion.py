import torch
from torch import Tensor

from opforge.ops._optimizer import Group, Params
from opforge.ops.lion._common import Lion

__all__ = ["DeepSpeedCPULion"]


class DeepSpeedCPULion(Lion):
    """Lion on the CPU, in fp32, fp16 and bf16.

    PyTorch's ``foreach`` and ``fused`` are accepted, and change nothing.
    """

    _IS_ON_GPU = False
    _SETTINGS = ("fp32_optimizer_states",)

    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
        fp32_optimizer_states: bool = True,
        *,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        self.fp32_optimizer_states = fp32_optimizer_states
        super().__init__(model_params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def _options_in_force(self, group: Group) -> Group:
        return {"decoupled_weight_decay": True, "fp32_optimizer_states": self.fp32_optimizer_states}

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self.fp32_optimizer_states else param.dtype
