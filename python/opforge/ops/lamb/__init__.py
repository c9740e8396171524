"""LAMB on the GPU."""

from opforge.ops.lamb.fused_lamb import FusedLamb

__all__ = ["FusedLamb"]
