"""One tensor on its way to or from a file."""

import os
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._arguments import bytes_of, check_tensor, integer, is_plain_memory
from opforge.ops.aio._pinned import page_aligned

File = str | bytes | os.PathLike[Any] | int


def check_buffer(name: str, tensor: Tensor, *, written: bool) -> None:
    check_tensor(name, tensor)
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no memory")
    shape = zip(tensor.shape, tensor.stride(), strict=True)
    if written and tensor.numel() > 0 and any(size > 1 and step == 0 for size, step in shape):
        raise ValueError(f"{name} is expanded, so its elements cannot each be written")


def _locate(file: File) -> tuple[bytes, int]:
    if isinstance(file, int) and not isinstance(file, bool):
        return b"", integer("fd", file, 0, 2**31 - 1)
    if not isinstance(file, (str, bytes, os.PathLike)):
        raise TypeError(f"filename must be a path or a descriptor, not {type(file).__name__}")
    path = os.fsencode(file)
    if not path or b"\0" in path:
        raise ValueError(f"filename is {file!r}, which cannot be a path")
    return path, -1


class Transfer:
    """It starts when it is made."""

    def __init__(
        self, queue: _native.AsyncIo, writes: bool, buffer: Tensor, file: File, offset: int
    ) -> None:
        check_buffer("buffer", buffer, written=not writes)
        self._queue = queue
        self._file = file
        self._place = (*_locate(file), integer("file_offset", offset, 0))
        # Detached, it keeps its memory even if the caller's `buffer.data` is replaced.
        self._memory = buffer = buffer.detach()
        self._destination: Tensor | None = None
        if not is_plain_memory(buffer):
            self._memory = _stage_for(buffer)
            if writes:
                self._memory.copy_(buffer)
            else:
                self._destination = buffer
        self._pending = self._start(writes, self._memory)

    def _start(self, writes: bool, memory: Tensor) -> _native.PendingTransfer:
        return self._queue.start(memory, writes, (memory.data_ptr(), memory.nbytes), *self._place)

    def finish(self, validate: bool) -> None:
        self._pending.wait()
        if self._destination is not None:
            self._destination.copy_(self._memory)
        if validate:
            again = page_aligned(self._memory.nbytes)
            self._start(False, again).wait()
            if not torch.equal(again, bytes_of(self._memory)):
                raise RuntimeError(f"validation failed: {self._file!r} differs from the buffer")


def _stage_for(buffer: Tensor) -> Tensor:
    if buffer.is_cuda:
        return torch.empty(buffer.shape, dtype=buffer.dtype, device="cpu", pin_memory=True)
    return page_aligned(buffer.nbytes).view(buffer.dtype).view(buffer.shape)
