"""Lion on the GPU and on the CPU."""

from opforge.ops.lion.cpu_lion import DeepSpeedCPULion
from opforge.ops.lion.fused_lion import FusedLion

__all__ = ["DeepSpeedCPULion", "FusedLion"]
