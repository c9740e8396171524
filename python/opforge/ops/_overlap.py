"""Finds tensors that have elements in common."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from opforge.ops._arguments import span_of


def first_overlap(tensors: Iterable[Tensor]) -> tuple[Tensor, Tensor] | None:
    """Return two that overlap, of tensors with one element size. Views may interleave."""
    for run, end in _runs(tensors):
        if len(run) == 1:
            continue
        start, size = run[0].data_ptr(), run[0].element_size()
        owners = torch.full(((end - start) // size,), -1, dtype=torch.int32, device="cpu")
        for index, tensor in enumerate(run):
            own = owners.as_strided(
                tensor.shape, tensor.stride(), (tensor.data_ptr() - start) // size
            )
            if (earlier := int(own.max())) >= 0:
                return run[earlier], tensor
            own.fill_(index)
    return None


def _runs(tensors: Iterable[Tensor]) -> Iterator[tuple[list[Tensor], int]]:
    """Tensors that each start before the earlier ones have ended, and where all end."""
    run: list[Tensor] = []
    end = 0
    dense = (each for each in tensors if each.layout == torch.strided and each.numel())
    for tensor in sorted((each for each in dense if each.data_ptr()), key=Tensor.data_ptr):
        if run and tensor.data_ptr() >= end:
            yield run, end
            run = []
        run.append(tensor)
        end = max(end, tensor.data_ptr() + span_of(tensor) * tensor.element_size())
    if run:
        yield run, end
