"""Host tensors that start at a page, and are locked in RAM where the limit allows."""

import contextlib
import mmap
import weakref

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._arguments import check_tensor, integer


class _Pages(mmap.mmap):
    address: int


# By address. A mapping lasts as long as any tensor on it, so freeing never leaves one dangling.
# It has no lock, since DeepSpeed frees from finalizers, which may run at any allocation.
_pinned: weakref.WeakValueDictionary[int, _Pages] = weakref.WeakValueDictionary()


def _map(size: int) -> tuple[_Pages, Tensor]:
    try:
        pages = _Pages(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate a buffer of {size} bytes: {error}") from None
    # The kernel pins a transfer's memory page by page, so huge ones are faster.
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages, torch.frombuffer(pages, dtype=torch.uint8)


def page_aligned(size: int) -> Tensor:
    """Return that many bytes, not locked."""
    return _map(size)[1][:size]


class PinHandle:
    """What DeepSpeed's pin_memory op does. Every handle knows the tensors of all."""

    def new_cpu_locked_tensor(self, num_elem: int, example_tensor: Tensor) -> Tensor:
        """Return a flat tensor of zeros with the example's dtype."""
        count = integer("num_elem", num_elem, 0)
        check_tensor("example_tensor", example_tensor)
        pages, whole = _map(max(count, 1) * example_tensor.element_size())
        pages.address = whole.data_ptr()
        _native.lock_in_memory(pages.address, len(pages))
        _pinned[pages.address] = pages
        typed = torch.frombuffer(pages, dtype=example_tensor.dtype)
        return typed if count > 0 else typed[:0]

    def free_cpu_locked_tensor(self, tensor: Tensor) -> bool:
        """Unlock it, and return whether it was locked here. Its memory goes with its last view."""
        check_tensor("tensor", tensor)
        is_start = tensor.is_cpu and tensor.storage_offset() == 0
        return is_start and self.free_cpu_locked_tensor_by_ptr(tensor.untyped_storage().data_ptr())

    def free_cpu_locked_tensor_by_ptr(self, address: int) -> bool:
        pages = _pinned.pop(address, None)
        if pages is not None:
            _native.unlock_in_memory(address, len(pages))
        return pages is not None

    def is_pinned(self, buffer: Tensor) -> bool:
        """Whether it lies in memory that was pinned here or by PyTorch."""
        check_tensor("buffer", buffer)
        if not buffer.is_cpu:
            return False
        start = buffer.untyped_storage().data_ptr()
        if start in _pinned or buffer.is_pinned():
            return True
        mappings = (reference() for reference in _pinned.valuerefs())
        return any(each is not None and 0 <= start - each.address < len(each) for each in mappings)
