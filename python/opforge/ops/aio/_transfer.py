"""One tensor on its way to or from a file."""

import os
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._arguments import (
    bytes_of,
    check_tensor,
    check_writable,
    integer,
    is_plain_memory,
    span_of,
)
from opforge.ops.aio._pinned import page_aligned

File = str | bytes | os.PathLike[Any] | int


def check_buffer(name: str, tensor: Tensor, *, written: bool) -> None:
    check_tensor(name, tensor)
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no memory")
    if not _has_its_memory(tensor):
        raise ValueError(f"{name} reaches past its storage, which has been freed or shrunk")
    if written:
        check_writable(name, tensor)


def _has_its_memory(tensor: Tensor) -> bool:
    span = tensor.numel() if tensor.is_contiguous() else span_of(tensor)
    end = (tensor.storage_offset() + span) * tensor.element_size()
    return span == 0 or end <= tensor.untyped_storage().nbytes()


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
        self, queue: _native.Handle, writes: bool, buffer: Tensor, file: File, offset: int
    ) -> None:
        check_buffer("buffer", buffer, written=not writes)
        self._path, self._descriptor = _locate(file)
        self._offset = integer("file_offset", offset, 0)
        self._queue = queue
        self._writes = writes
        # Detached, it keeps its storage even if the caller's `buffer.data` is replaced.
        self._buffer = self._memory = buffer.detach()
        self._pending: _native.Handle | None = None
        self._is_staged = not is_plain_memory(buffer)
        self._hold = None if self._is_staged else _native.StorageHold(buffer.untyped_storage())
        # Whether it goes straight to or from memory that nothing can free before it is over.
        self.is_held = self._hold is not None and self._hold.is_effective
        self._address = self._buffer.data_ptr()
        self.failure: RuntimeError | None = None

    def start(self) -> None:
        if self._is_staged:
            self._memory = _stage_for(self._buffer)
            if self._writes:
                self._memory.copy_(self._buffer)
        self._pending = self._queue_for(self._memory, self._writes, self._path, self._descriptor)
        if not self._writes:
            _native.bump_version(self._buffer)

    def _queue_for(
        self, memory: Tensor, writes: bool, path: bytes, descriptor: int = -1
    ) -> _native.Handle:
        span = (self._address if memory is self._buffer else memory.data_ptr(), memory.nbytes)
        return _native.start_transfer(
            self._queue, (memory, self._hold), writes, *span, path, descriptor, self._offset
        )

    def settle(self, validate: bool = False) -> None:
        """Bring it to its end, and keep any failure. After an interrupt it can be called again."""
        if (pending := self._pending) is None:
            return
        try:
            _native.wait_for_transfer(pending)
            if not self._writes:
                self._land()
            if validate:
                self._validate()
        except RuntimeError as error:
            self.failure = error
        self._pending = self._hold = None

    def _land(self) -> None:
        has_moved = not self._is_staged and self._buffer.data_ptr() != self._address
        if has_moved or not _has_its_memory(self._buffer):
            file = os.fsdecode(self._path) or f"descriptor {self._descriptor}"
            raise RuntimeError(
                f"cannot read {file}: the buffer's storage was resized, freed or moved "
                "before wait()"
            )
        if self._is_staged:
            with torch.inference_mode(self._buffer.is_inference()):
                self._buffer.copy_(self._memory)
        _native.bump_version(self._buffer)

    def _validate(self) -> None:
        # The descriptor itself may be open only for writing.
        path = self._path or b"/proc/self/fd/%d" % self._descriptor
        again = page_aligned(self._memory.nbytes)
        _native.wait_for_transfer(self._queue_for(again, False, path))
        if not torch.equal(again, bytes_of(self._memory)):
            raise RuntimeError(f"validation failed: {os.fsdecode(path)} differs from the buffer")


def _stage_for(buffer: Tensor) -> Tensor:
    if buffer.is_cuda:
        return torch.empty(buffer.shape, dtype=buffer.dtype, device="cpu", pin_memory=True)
    return page_aligned(buffer.nbytes).view(buffer.dtype).view(buffer.shape)
