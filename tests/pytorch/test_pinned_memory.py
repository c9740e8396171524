"""async_io's locked tensors and its memcpy."""

import pytest
import torch
from aio_scripts import script_runner
from opforge.ops.aio import AsyncIOBuilder

op = AsyncIOBuilder().load()
BYTE = torch.empty(0, dtype=torch.uint8)


@pytest.fixture
def script(tmp_path):
    return script_runner(tmp_path)


def test_a_locked_tensor_and_its_views_are_pinned_until_it_is_freed():
    handle = op.aio_handle()
    tensor = handle.new_cpu_locked_tensor(1001, torch.empty(0, dtype=torch.bfloat16))
    assert (tensor.shape, tensor.dtype, tensor.data_ptr() % 4096) == ((1001,), torch.bfloat16, 0)
    view = tensor[500:].fill_(2)
    assert op.aio_handle().is_pinned(view)
    assert handle.is_pinned(torch.from_numpy(view.view(torch.int16).numpy()))
    assert not handle.is_pinned(torch.ones(3))
    assert not handle.free_cpu_locked_tensor(view)
    assert [handle.free_cpu_locked_tensor(tensor) for _ in range(2)] == [True, False]
    assert not handle.is_pinned(view)
    assert (view == 2).all()
    assert handle.is_pinned(handle.new_cpu_locked_tensor(0, BYTE))
    with pytest.raises(MemoryError, match="cannot allocate"):
        handle.new_cpu_locked_tensor(2**60, BYTE)


def test_a_finalizer_may_free_a_tensor_while_another_is_made(script):
    script("""
import gc
class Owner:
    def __init__(self):
        self.cycle, self.tensor = self, handle.new_cpu_locked_tensor(1, torch.empty(0))
    def __del__(self):
        freed.append(handle.free_cpu_locked_tensor(self.tensor))
handle, freed = aio_handle(), []
for threshold in range(20, 200):
    gc.set_threshold(threshold)
    for _ in range(20):
        Owner()
gc.collect()
assert freed == [True] * 3600
""")


def test_memcpy_copies_even_between_overlapping_or_strided_tensors():
    values = torch.randn(1_000_003)
    expected = values[:-1].clone()
    assert op.deepspeed_memcpy(values[1:], values[:-1]) == 0
    assert torch.equal(values[1:], expected)
    matrix = torch.arange(4.0).view(2, 2)
    op.deepspeed_memcpy(matrix.T, matrix)
    assert matrix.tolist() == [[0, 2], [1, 3]]


def test_a_low_memlock_limit_warns_once_and_a_forked_child_has_threads_of_its_own(script):
    log = script("""
torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096))
forbid(149, errno.ENOMEM)  # mlock, since root is not held to the limit.
handle = aio_handle(4096, 2)
round_trip(handle)
assert handle.is_pinned(buffer(1 << 20))
child = os.fork()
round_trip(handle) if child == 0 else sys.exit(os.waitpid(child, 0)[1] != 0)
""")
    (warning,) = (line for line in log.splitlines() if "warning" in line)
    assert "The limit is 4096 bytes; raise it with `ulimit -l`" in warning
