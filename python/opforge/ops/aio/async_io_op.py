"""The module that AsyncIOBuilder loads. A failure raises, where DeepSpeed's returns -1."""

from torch import Tensor

from opforge import _native
from opforge.ops import _arguments
from opforge.ops.aio import _pinned, _transfer

__all__ = ["aio_handle", "aio_read", "aio_write", "deepspeed_memcpy"]


class aio_handle(_pinned.PinHandle):  # noqa: N801 (DeepSpeed's name)
    """Moves tensors' bytes to and from files, in blocks that are in flight together.

    Each of ``intra_op_parallelism`` threads keeps up to ``queue_depth`` blocks in flight.
    ``single_submit`` and ``overlap_events`` change nothing: blocks always overlap, in batches.
    A file is a path or an open descriptor, and offsets are in bytes.
    """

    def __init__(
        self,
        block_size: int = 1 << 20,
        queue_depth: int = 128,
        single_submit: bool = False,
        overlap_events: bool = False,
        intra_op_parallelism: int = 1,
    ) -> None:
        self._block_size = _arguments.integer("block_size", block_size, 1, 1 << 30)
        self._queue_depth = _arguments.integer("queue_depth", queue_depth, 1, 32768)
        self._threads = _arguments.integer("intra_op_parallelism", intra_op_parallelism, 1, 256)
        self._single_submit = bool(single_submit)
        self._overlap_events = bool(overlap_events)
        self._queue = _native.new_io_queue(self._block_size, self._queue_depth, self._threads)
        self._pending: list[_transfer.Transfer] = []
        self._reads_into_gpu = False

    def __del__(self) -> None:
        # Python prints what this raises.
        if getattr(self, "_pending", None):
            self.wait()

    def get_block_size(self) -> int:
        return self._block_size

    def get_queue_depth(self) -> int:
        return self._queue_depth

    def get_single_submit(self) -> bool:
        return self._single_submit

    def get_overlap_events(self) -> bool:
        return self._overlap_events

    def get_intra_op_parallelism(self) -> int:
        return self._threads

    get_thread_count = get_intra_op_parallelism

    def get_alignment(self) -> int:
        """What DeepSpeed pads its buffers to. Any size works."""
        return 512 * self._threads

    def _move(
        self,
        writes: bool,
        buffer: Tensor,
        file: _transfer.File,
        offset: int,
        *,
        later: bool = False,
        validate: bool = False,
    ) -> int:
        transfer = _transfer.Transfer(self._queue, writes, buffer, file, offset)
        # The queue orders what it sees, and it sees neither staging nor validating. Reads into a
        # GPU overlap all the same, since they land in order.
        lands_later = later and buffer.is_cuda and not writes and not validate
        on_its_own = validate or not (buffer.is_cuda or transfer.is_held)
        if on_its_own or (buffer.is_cuda and self._reads_into_gpu and not lands_later):
            self._settle()
        transfer.start()
        if on_its_own or not later:
            transfer.settle(validate)
        if later:
            self._pending.append(transfer)
            self._reads_into_gpu |= lands_later
            return 0
        if transfer.failure is not None:
            raise transfer.failure
        return 1

    def _settle(self) -> list[_transfer.Transfer]:
        transfers = list(self._pending)
        for transfer in transfers:
            transfer.settle()
        self._reads_into_gpu = False
        return transfers

    def sync_pread(self, buffer: Tensor, filename: _transfer.File, file_offset: int = 0) -> int:
        return self._move(False, buffer, filename, file_offset)

    def sync_pwrite(self, buffer: Tensor, filename: _transfer.File, file_offset: int = 0) -> int:
        return self._move(True, buffer, filename, file_offset)

    def async_pread(self, buffer: Tensor, filename: _transfer.File, file_offset: int = 0) -> int:
        return self._move(False, buffer, filename, file_offset, later=True)

    def async_pwrite(
        self,
        buffer: Tensor,
        filename: _transfer.File | None = None,
        file_offset: int = 0,
        *,
        fd: int | None = None,
    ) -> int:
        file = filename if fd is None else fd
        if file is None or (fd is not None and filename is not None):
            raise TypeError("async_pwrite takes one of filename and fd")
        return self._move(True, buffer, file, file_offset, later=True)

    def pread(
        self,
        buffer: Tensor,
        filename: _transfer.File,
        validate: bool,
        asynchronous: bool | None = None,
        file_offset: int = 0,
        **keywords: bool,
    ) -> int:
        later = _is_asynchronous(asynchronous, keywords)
        return self._move(False, buffer, filename, file_offset, later=later, validate=validate)

    def pwrite(
        self,
        buffer: Tensor,
        filename: _transfer.File,
        validate: bool,
        asynchronous: bool | None = None,
        file_offset: int = 0,
        **keywords: bool,
    ) -> int:
        later = _is_asynchronous(asynchronous, keywords)
        return self._move(True, buffer, filename, file_offset, later=later, validate=validate)

    def read(
        self, buffer: Tensor, filename: _transfer.File, validate: bool, file_offset: int = 0
    ) -> int:
        self._move(False, buffer, filename, file_offset, validate=validate)
        return 0

    def write(
        self, buffer: Tensor, filename: _transfer.File, validate: bool, file_offset: int = 0
    ) -> int:
        self._move(True, buffer, filename, file_offset, validate=validate)
        return 0

    def wait(self) -> int:
        """Finish the transfers started since the last call, and return how many they are.

        If any failed, it raises for the first, once all are over.
        """
        transfers = self._settle()
        del self._pending[: len(transfers)]
        failures = [each.failure for each in transfers if each.failure is not None]
        if len(failures) > 1:
            raise RuntimeError(f"{failures[0]}; {len(failures) - 1} more transfers failed too")
        if failures:
            raise failures[0]
        return len(transfers)


def _is_asynchronous(given: bool | None, keywords: dict[str, bool]) -> bool:
    """DeepSpeed calls the argument ``async``, which no Python signature can."""
    if given is None and keywords.keys() == {"async"}:
        return keywords["async"]
    if given is None or keywords:
        raise TypeError("the arguments are buffer, filename, validate, async and file_offset")
    return given


def aio_read(
    buffer: Tensor,
    filename: _transfer.File,
    block_size: int,
    queue_depth: int,
    single_submit: bool,
    overlap_events: bool,
    validate: bool,
) -> int:
    handle = aio_handle(block_size, queue_depth, single_submit, overlap_events)
    return handle.read(buffer, filename, validate)


def aio_write(
    buffer: Tensor,
    filename: _transfer.File,
    block_size: int,
    queue_depth: int,
    single_submit: bool,
    overlap_events: bool,
    validate: bool,
) -> int:
    handle = aio_handle(block_size, queue_depth, single_submit, overlap_events)
    return handle.write(buffer, filename, validate)


def deepspeed_memcpy(dest: Tensor, src: Tensor) -> int:
    """Copy between tensors of one dtype and as many elements, and return 0."""
    _transfer.check_buffer("dest", dest, written=True)
    _transfer.check_buffer("src", src, written=False)
    if src.dtype != dest.dtype:
        raise TypeError(f"src is {src.dtype}, and dest is {dest.dtype}")
    if src.numel() != dest.numel():
        raise ValueError(f"src has {src.numel()} elements, and dest has {dest.numel()}")
    if _arguments.is_plain_memory(dest) and _arguments.is_plain_memory(src):
        apart = abs(dest.data_ptr() - src.data_ptr()) >= src.nbytes
        source = src if apart else src.clone()
        _native.concatenate(dest.data_ptr(), [source.data_ptr()], [source.nbytes])
        _native.bump_version(dest)
    else:
        dest.detach().copy_(src.detach().reshape(dest.shape).clone())
    return 0
