"""The functions of cpu_adam by which ZenFlow steps in a second process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from opforge.ops.adam import cpu_adam_op as op


def test_a_worker_steps_the_slot_that_is_submitted():
    op.create_adam(70, 1e-3, 0.9, 0.999, 1e-8, 0.0, True, False)
    handle = op.zenflow_adam_create(70, [])
    param, *grads = torch.randn(3, 1000)
    stale, moments, twin = torch.zeros(1000), torch.zeros(4, 1000), param.clone()
    op.zenflow_adam_register_group(handle, param, *grads, *moments, stale)
    block = torch.zeros(op.zenflow_adam_ctrl_size(), dtype=torch.uint8).share_memory_()
    address = block.data_ptr()
    op.zenflow_adam_ctrl_init(address, 1)
    assert not op.zenflow_adam_wait(address, 0.01)
    with pytest.raises(ValueError, match="must be 6 lists of 1"):
        op.zenflow_adam_submit(address, 0, 1, *[[0.1, 0.1]] * 6)

    settings, expected = (0.1, 0.8, 0.9, 1e-6, 0.01, 1), torch.zeros(4, 1000)
    with ThreadPoolExecutor() as pool:
        worker = pool.submit(op.zenflow_adam_run_worker, handle, address)
        try:
            for step, slot in enumerate([0, 1, 0], 1):
                op.zenflow_adam_submit(address, slot, step, *([each] for each in settings))
                assert op.zenflow_adam_wait(address, 60)
                op.adam_update(70, step, *settings, twin, grads[slot], *expected[slot::2])
                torch.testing.assert_close(
                    (param, stale, moments), (twin, twin, expected), rtol=0, atol=0
                )
        finally:
            op.zenflow_adam_ctrl_exit(address)
    worker.result()
    op.zenflow_adam_destroy(handle)
    with pytest.raises(ValueError, match="did not give"):
        op.zenflow_adam_run_worker(handle, address)
