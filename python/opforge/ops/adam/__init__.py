"""Adam and AdamW, on the GPU and on the CPU."""

from opforge.ops.adam.cpu_adam import DeepSpeedCPUAdam
from opforge.ops.adam.fused_adam import FusedAdam

__all__ = ["DeepSpeedCPUAdam", "FusedAdam"]
