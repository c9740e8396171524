"""One tensor on its way to or from a file."""

import os
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._arguments import bytes_of, check_tensor, check_writable, integer, is_plain_memory
from opforge.ops.aio._pinned import page_aligned

File = str | bytes | os.PathLike[Any] | int


def check_buffer(name: str, tensor: Tensor, *, written: bool) -> None:
    check_tensor(name, tensor)
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no memory")
    if written:
        check_writable(name, tensor)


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
    """Making it checks the arguments, and changes nothing."""

    def __init__(
        self, queue: _native.AsyncIo, writes: bool, buffer: Tensor, file: File, offset: int
    ) -> None:
        check_buffer("buffer", buffer, written=not writes)
        self._path, self._descriptor = _locate(file)
        self._offset = integer("file_offset", offset, 0)
        self._queue = queue
        self._writes = writes
        # Detached, it keeps its memory even if the caller's `buffer.data` is replaced.
        self._buffer = self._memory = buffer.detach()
        self._pending: _native.PendingTransfer | None = None
        self.is_staged = not is_plain_memory(buffer)
        self.failure: RuntimeError | None = None

    def start(self) -> None:
        if self.is_staged:
            self._memory = _stage_for(self._buffer)
            if self._writes:
                self._memory.copy_(self._buffer)
        self._pending = self._queue_for(self._memory, self._writes, self._path, self._descriptor)

    def _queue_for(
        self, memory: Tensor, writes: bool, path: bytes, descriptor: int = -1
    ) -> _native.PendingTransfer:
        span = (memory.data_ptr(), memory.nbytes)
        return self._queue.start(memory, writes, span, path, descriptor, self._offset)

    def settle(self, validate: bool = False) -> None:
        """Bring it to its end, and keep any failure. After an interrupt it can be called again."""
        if (pending := self._pending) is None:
            return
        try:
            pending.wait()
            if self.is_staged and not self._writes:
                with torch.inference_mode(self._buffer.is_inference()):
                    self._buffer.copy_(self._memory)
            if validate:
                self._validate()
        except RuntimeError as error:
            self.failure = error
        self._pending = None

    def _validate(self) -> None:
        # The descriptor itself may be open only for writing.
        path = self._path or b"/proc/self/fd/%d" % self._descriptor
        again = page_aligned(self._memory.nbytes)
        self._queue_for(again, False, path).wait()
        if not torch.equal(again, bytes_of(self._memory)):
            raise RuntimeError(f"validation failed: {os.fsdecode(path)} differs from the buffer")


def _stage_for(buffer: Tensor) -> Tensor:
    if buffer.is_cuda:
        return torch.empty(buffer.shape, dtype=buffer.dtype, device="cpu", pin_memory=True)
    return page_aligned(buffer.nbytes).view(buffer.dtype).view(buffer.shape)
