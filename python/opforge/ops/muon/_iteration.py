"""Muon's Newton-Schulz iteration, on a batch of matrices that are no taller than wide.

A step is X <- P X, where P = a + b A + c A² and A = X Xᵀ. For a wide X it is cheaper to follow the
small A alone, as A <- P A P, and to multiply X by the product of the Ps at the end.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

# Rounding gives A small negative eigenvalues, which each step multiplies by a². So A is worked out
# again from X after this many steps, and the first time after one fewer.
_LONGEST_RUN = 3


def _polynomial(gram: Tensor, coefficients: Sequence[float]) -> Tensor:
    a, b, c = coefficients
    result = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    result.diagonal(dim1=1, dim2=2).add_(a)
    return result


def _run(x: Tensor, coefficients: Sequence[float], steps: int) -> Tensor:
    gram = x @ x.mT
    product = factor = _polynomial(gram, coefficients)
    for _ in range(steps - 1):
        gram = factor @ gram @ factor.mT
        factor = _polynomial(gram, coefficients)
        product = factor @ product
    # The result lies in memory as x does, so a tall matrix needs no transposed copy.
    return product @ x if x.is_contiguous() else (x.mT @ product.mT).mT


def orthogonalized(x: Tensor, coefficients: Sequence[float], steps: int) -> Tensor:
    """Each matrix must have a norm of at most 1."""
    longest = _LONGEST_RUN if x.shape[2] > 1.5 * x.shape[1] else 1
    run = max(longest - 1, 1)
    while steps > 0:
        x = _run(x, coefficients, min(run, steps))
        steps, run = steps - run, longest
    return x
