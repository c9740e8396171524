"""async_io on real files."""

import ctypes
import gc
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from aio_scripts import script_runner
from opforge.ops.aio import AsyncIOBuilder

op = AsyncIOBuilder().load()
BYTE = torch.empty(0, dtype=torch.uint8)


def noise(size):
    return torch.randint(256, (size,), dtype=torch.uint8)


def pinned(values):
    return op.aio_handle().new_cpu_locked_tensor(len(values), values).copy_(values)


def as_bytes(tensor):
    whole = tensor.cpu().contiguous()
    return ctypes.string_at(whole.data_ptr(), whole.nbytes)


@pytest.fixture
def handle():
    return op.aio_handle(block_size=8192, queue_depth=4, intra_op_parallelism=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "swap"


@pytest.fixture
def script(tmp_path):
    return script_runner(tmp_path)


def test_a_handle_reports_its_settings():
    for handle, expected in (
        (op.aio_handle(), [1 << 20, 128, False, False, 1, 1, 512]),
        (op.aio_handle(4096, 2, True, True, intra_op_parallelism=3), [4096, 2, 1, 1, 3, 3, 1536]),
    ):
        names = "block_size queue_depth single_submit overlap_events intra_op_parallelism"
        getters = [*names.split(), "thread_count", "alignment"]
        assert [getattr(handle, f"get_{name}")() for name in getters] == expected


def test_every_way_to_call_returns_what_deepspeeds_does(handle, path):
    settings = (4096, 2, False, True, True)
    for write, read, result in [
        (lambda x: handle.sync_pwrite(x, str(path)), lambda x: handle.sync_pread(x, path), 1),
        (lambda x: handle.write(x, path, True), lambda x: handle.read(x, path, True), 0),
        (
            lambda x: handle.pwrite(x, path, True, False, 0),
            lambda x: handle.pread(buffer=x, filename=path, validate=False, **{"async": False}),
            1,
        ),
        (lambda x: op.aio_write(x, path, *settings), lambda x: op.aio_read(x, path, *settings), 0),
        (lambda x: handle.async_pwrite(x, path), lambda x: handle.pread(x, path, True, True), 0),
    ]:
        written, back = pinned(torch.randn(10_001)), pinned(torch.zeros(10_001))
        assert (write(written), read(back)) == (result, result)
        handle.wait()
        assert path.read_bytes() == as_bytes(written) == as_bytes(back)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("settings", [(1, 1), (5000, 3, True, True, 3), (1 << 20, 128)])
def test_overlapping_transfers_of_any_size_and_offset_act_in_order(path, settings):
    handle = op.aio_handle(*settings)
    generator = random.Random(0)

    def amount():
        return generator.choice([0, 1, 512, 4096]) * generator.randrange(40) + generator.choice(
            [0, 0, 1, 511]
        )

    model, reads = bytearray(), []
    path.touch()
    for _ in range(300):
        size, offset, shift = amount(), amount(), generator.choice([0, 0, 1, 512])
        buffer = pinned(noise(size + shift + 1))[shift:]
        if offset + size <= len(model) and generator.random() < 0.5:
            reads.append((buffer, model[offset : offset + size] + as_bytes(buffer[size:])))
            handle.async_pread(buffer[:size], path, offset)
        else:
            if size > 0:
                model += bytes(max(offset - len(model), 0))
                model[offset : offset + size] = as_bytes(buffer[:size])
            handle.async_pwrite(buffer[:size], path, offset)
    assert (handle.wait(), handle.wait()) == (300, 0)
    assert path.read_bytes() == model
    assert len(reads) > 50
    assert all(as_bytes(buffer) == expected for buffer, expected in reads)


def test_a_buffer_is_written_only_after_an_earlier_read_into_it(handle, path, tmp_path):
    path.write_bytes(as_bytes(noise(4 << 20)))
    buffer = pinned(noise(4 << 20))
    handle.async_pread(buffer, path)
    handle.async_pwrite(buffer[-8192:], tmp_path / "copy")
    assert handle.wait() == 2
    assert (tmp_path / "copy").read_bytes() == path.read_bytes()[-8192:]


def test_an_offset_may_pass_4_gib(handle, path):
    written, read = pinned(noise(20_000)), noise(20_000)
    handle.sync_pwrite(written, path, 5 << 30)
    handle.sync_pread(read, path, 5 << 30)
    assert torch.equal(written, read)
    assert path.stat().st_size == (5 << 30) + 20_000
    assert path.stat().st_blocks < 1000


def test_a_descriptor_is_written_at_the_offset_whatever_its_flags(handle, path):
    values = pinned(noise(30_001))
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    handle.async_pwrite(values[8192:], descriptor, 8192)
    handle.async_pwrite(values[:8192], fd=descriptor, file_offset=0)
    os.close(descriptor)
    assert handle.wait() == 2
    assert path.read_bytes() == as_bytes(values)
    with path.open("rb") as file, pytest.raises(ValueError, match="is not open for writing"):
        handle.async_pwrite(values, file.fileno())


def test_strided_tensors_and_those_on_a_gpu_are_moved_too(handle, path, device):
    values = torch.randn(301, 200, device=device).bfloat16()
    for cut in (lambda x: x, lambda x: x.T, lambda x: x[:, 3]):
        path.unlink(missing_ok=True)
        back, expected = torch.zeros_like(values), torch.zeros_like(values)
        cut(expected).copy_(cut(values))
        handle.async_pwrite(cut(values), path)
        handle.async_pread(cut(back), path)
        assert handle.wait() == 2
        assert path.read_bytes() == as_bytes(cut(values))
        assert torch.equal(back, expected)


def test_dropping_the_buffer_and_the_handle_loses_nothing(path):
    values = noise(8 << 20)
    handle = op.aio_handle(4096, 1)
    handle.async_pwrite(pinned(values), path)
    del handle
    gc.collect()
    assert path.read_bytes() == as_bytes(values)


# Each gives the tensor's storage other memory, and would free the old.
MOVES = {
    "grown": lambda buffer: buffer.resize_(2 * len(buffer)),
    "freed": lambda buffer: buffer.untyped_storage().resize_(0),
    "shared": lambda buffer: buffer.share_memory_(),
}
# The C library unmaps so large a block when it is freed, and maps the next at the same address.
LARGE = 33 << 20


@pytest.mark.parametrize("move", MOVES)
def test_a_read_into_a_storage_that_moves_fails_and_harms_no_other_tensor(handle, path, move):
    path.write_bytes(b"\7" * LARGE)
    buffer = torch.empty(LARGE, dtype=torch.uint8)
    address = buffer.data_ptr()
    handle.async_pread(buffer[:4096], path)
    handle.async_pread(buffer[4096:], path)
    MOVES[move](buffer)
    bystander = torch.zeros(LARGE, dtype=torch.uint8)
    assert bystander.data_ptr() != address
    with pytest.raises(
        RuntimeError, match="swap: the buffer's storage was resized, freed or moved"
    ):
        handle.wait()
    assert not bystander.any()
    assert handle.sync_pread(bystander, path) == 1


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("move", MOVES)
def test_a_write_from_a_storage_that_moves_is_whole_and_then_frees_the_memory(handle, path, move):
    buffer = torch.full((LARGE,), 7, dtype=torch.uint8)
    handle.async_pwrite(buffer, path)
    MOVES[move](buffer)
    held = resident_bytes()
    assert handle.wait() == 1
    assert resident_bytes() < held - LARGE // 2
    assert path.read_bytes().count(7) == LARGE


def test_a_storage_is_its_own_again_after_wait(handle, path):
    buffer = torch.ones(LARGE, dtype=torch.uint8)
    handle.async_pwrite(buffer[:10], path)
    handle.wait()
    before = resident_bytes()
    buffer.untyped_storage().resize_(0)
    assert resident_bytes() < before - LARGE // 2
    for transfer in (handle.async_pread, handle.async_pwrite, op.deepspeed_memcpy):
        with pytest.raises(ValueError, match="reaches past its storage"):
            transfer(buffer, path)


def test_shared_memory_stays_shared_during_a_transfer(handle, path):
    buffer = noise(9000).share_memory_()
    handle.async_pwrite(buffer, path)
    assert buffer.is_shared()
    handle.wait()
    assert path.read_bytes() == as_bytes(buffer)


def test_a_tensor_given_another_storage_leaves_the_read_to_the_old_one(handle, path):
    path.write_bytes(b"\7" * 100_000)
    buffer = torch.zeros(100_000, dtype=torch.uint8)
    view = buffer[:]
    handle.async_pread(buffer, path)
    buffer.set_(torch.ones_like(buffer))
    assert handle.wait() == 1
    assert (view.unique().item(), buffer.unique().item()) == (7, 1)


def test_a_read_into_a_gpus_storage_that_is_freed_fails(handle, path, cuda):
    path.write_bytes(bytes(9000))
    buffer = noise(9000).to(cuda)
    handle.async_pread(buffer, path)
    MOVES["freed"](buffer)
    with pytest.raises(RuntimeError, match="storage was resized, freed or moved"):
        handle.wait()


def test_reads_and_copies_raise_the_version_and_writes_do_not(handle, path, device):
    for buffer in (torch.ones(6, device=device), torch.ones(12, device=device)[::2]):
        handle.sync_pwrite(buffer, path)
        versions = [buffer._version]
        handle.async_pread(buffer, path)
        versions.append(buffer._version)
        handle.wait()
        op.deepspeed_memcpy(buffer, torch.ones_like(buffer))
        assert 0 == versions[0] < versions[1] < buffer._version
    dest = torch.ones(6, device=device)
    op.deepspeed_memcpy(dest, buffer.contiguous())
    assert dest._version == 1


@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view])
def test_a_tensor_with_a_lazy_bit_is_moved_by_its_values(handle, path, device, lazy):
    values = lazy(torch.tensor([1 + 2j, 3 - 4j], device=device))
    plain, back, copy = torch.zeros_like(values), *(lazy(torch.zeros_like(values)) for _ in "ab")
    handle.sync_pwrite(values, path)
    handle.sync_pread(plain, path)
    handle.sync_pread(back, path)
    op.deepspeed_memcpy(copy, plain)
    assert values.tolist() == plain.tolist() == back.tolist() == copy.tolist()


def test_threads_share_a_handle(handle, tmp_path):
    results = {}

    def work(index):
        written, read = pinned(noise(100_000 + index)), noise(100_000 + index)
        for _ in range(10):
            handle.sync_pwrite(written, tmp_path / str(index))
            handle.sync_pread(read.zero_(), tmp_path / str(index))
        results[index] = torch.equal(written, read)

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(4), True)


def test_a_missing_or_short_file_is_an_error_and_the_buffer_stays(handle, path, tmp_path):
    buffer = pinned(noise(9000))
    before = buffer.clone()
    with pytest.raises(RuntimeError, match="swap: No such file"):
        handle.async_pread(buffer, path)
    with pytest.raises(RuntimeError, match="No such file"):
        handle.sync_pwrite(buffer, path / "below")
    path.write_bytes(bytes(9000))
    with pytest.raises(RuntimeError, match=r"9000 bytes at offset 1 of .*swap: .* has only 9000"):
        handle.sync_pread(buffer, path, 1)
    os.mkfifo(tmp_path / "pipe")
    for other in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(RuntimeError, match=other.name):
            handle.sync_pread(buffer, other)
    assert handle.wait() == 0
    assert torch.equal(buffer, before)


def test_validation_compares_what_each_transfer_left(handle, path):
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY)
    for _ in range(2):
        handle.pwrite(noise(9000), descriptor, True, True)
    os.close(descriptor)
    assert handle.wait() == 2
    # The buffer is a part of the file, so the write changes it.
    path.write_bytes(as_bytes(noise(200)))
    mapped = torch.from_file(str(path), shared=True, size=200, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match=r"validation failed: .*swap differs"):
        handle.write(mapped[50:150], path, True)


def test_transfers_that_go_through_a_copy_keep_their_order(handle, tmp_path, device):
    ones, twos, copy = (tmp_path / name for name in ("ones", "twos", "copy"))
    ones.write_bytes(b"\1" * 8192)
    twos.write_bytes(b"\2" * 16384)
    with torch.inference_mode():
        values = torch.zeros(16384, dtype=torch.uint8, device=device)
        handle.async_pread(values, twos)
        handle.async_pread(values[::2], ones)
        handle.async_pwrite(values, copy)
        handle.async_pread(values[1::2], ones)
        handle.async_pread(values[-1:], twos)
    assert handle.wait() == 5
    assert copy.read_bytes() == b"\1\2" * 8192
    assert values.tolist() == [1] * 16383 + [2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda handle, path: op.aio_handle(block_size=0), "block_size is 0"),
        (lambda handle, path: op.aio_handle(queue_depth=10**6), "queue_depth is 1000000"),
        (lambda handle, path: op.aio_handle(intra_op_parallelism="2"), "intra_op_parallelism"),
        (lambda handle, path: handle.sync_pwrite(b"text", path), "buffer must be a tensor"),
        (lambda handle, path: handle.sync_pwrite(BYTE.to("meta"), path), "buffer is on the meta"),
        (lambda handle, path: handle.sync_pread(noise(1).expand(2), path), "buffer is expanded"),
        (lambda handle, path: handle.sync_pwrite(BYTE, path, -1), "file_offset is -1"),
        (lambda handle, path: handle.sync_pwrite(BYTE, f"{path}\0"), "cannot be a path"),
        (lambda handle, path: handle.sync_pwrite(BYTE, None), "filename must be a path"),
        (lambda handle, path: handle.pwrite(BYTE, path, False), "validate, async"),
        (lambda handle, path: handle.new_cpu_locked_tensor(-1, BYTE), "num_elem is -1"),
        (lambda handle, path: op.deepspeed_memcpy(noise(2), noise(3)), "src has 3 elements"),
        (lambda handle, path: op.deepspeed_memcpy(noise(2), torch.ones(2)), "src is torch.float"),
    ],
)
def test_a_wrong_argument_is_named_and_makes_no_file(handle, path, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(handle, path)
    assert not path.exists()


def test_what_pytorch_pinned_is_pinned_and_is_moved(handle, path, cuda):
    written, read = noise(1 << 20).pin_memory(), noise(1 << 20).pin_memory()
    assert handle.is_pinned(written[5:])
    assert not handle.is_pinned(written.to(cuda))
    handle.sync_pwrite(written, path)
    handle.sync_pread(read, path)
    assert torch.equal(written, read)


def kernel_has_io_uring():
    descriptor = ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))
    return descriptor >= 0 and os.close(descriptor) is None


def test_it_uses_io_uring_and_o_direct_and_goes_on_where_the_kernel_forbids_that(script, path):
    try:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        pytest.skip("this file system has no O_DIRECT")
    if not kernel_has_io_uring():
        pytest.skip("this kernel has no io_uring")
    log = script("""
first = aio_handle(8192, 4, intra_op_parallelism=2)
round_trip(first)
forbid(IO_URING_ENTER)
round_trip(first)
round_trip(aio_handle(8192, 3))
forbid(IO_URING_SETUP)
round_trip(aio_handle(8192, 128))
""")
    assert "2 threads on io_uring" in log
    assert "gives up a ring: Operation not permitted" in log
    assert "3 threads on pread and pwrite" in log
    assert "64 threads on pread and pwrite" in log
    assert log.count("300001 bytes of swap with O_DIRECT") == 8


def test_a_write_that_does_not_fit_is_an_error_and_the_handle_goes_on(script):
    log = script("""
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
handle = aio_handle(8192, 4)
with pytest.raises(RuntimeError, match="cannot write big: File too large"):
    handle.async_pwrite(buffer(1 << 20), "big")
    handle.wait()
# Where room cannot be reserved, the blocks themselves fail.
forbid(FALLOCATE, errno.EOPNOTSUPP)
for _ in ("with a ring", "without"):
    for name, size in (("big", 1 << 20), ("fits", 65536), ("bigger", 2 << 20)):
        assert handle.async_pwrite(buffer(size), name) == 0
    with pytest.raises(RuntimeError, match="write big: File too large; 1 more"):
        handle.wait()
    assert os.path.getsize("fits") == 65536
    assert handle.wait() == 0
    round_trip(handle)
    forbid(IO_URING_SETUP)
    handle = aio_handle(8192, 4)
handle.async_pwrite(buffer(1 << 20), "forgotten")
del handle
""")
    assert "cannot write forgotten: File too large" in log


def test_a_full_disk_is_an_error(tmp_path):
    code = f"""
import pytest, torch
from opforge.ops.aio.async_io_op import aio_handle
with pytest.raises(RuntimeError, match="swap: No space left on device"):
    aio_handle().sync_pwrite(torch.ones(1 << 20), {str(tmp_path / "swap")!r})
"""
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"']
    if subprocess.run([*mount, tmp_path, "true"], capture_output=True, check=False).returncode:
        pytest.skip("a small file system cannot be mounted here")
    subprocess.run([*mount, tmp_path, sys.executable, "-c", code], check=True, timeout=200)
