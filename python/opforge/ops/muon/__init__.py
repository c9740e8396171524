"""Muon, which steps along the momentum made orthogonal."""

from opforge.ops.muon._optimizer import Muon

__all__ = ["Muon"]
