"""ZenFlow's overlapped step: a second process runs Adam while the first goes on training.

They talk through a block of shared memory, which the caller gives by its address.
"""

import ctypes
import dataclasses
import errno
import itertools
import os
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops._functions import require_host
from opforge.ops._options import check_hyperparameters

_MOST_GROUPS = 1024
# ctypes lets other threads run during each call.
_libc = ctypes.CDLL(None, use_errno=True)


class _Control(ctypes.Structure):
    _fields_ = (
        # Each has room for a sem_t.
        ("submitted", ctypes.c_int64 * 8),
        ("finished", ctypes.c_int64 * 8),
        ("groups", ctypes.c_int64),
        ("slot", ctypes.c_int64),
        ("step", ctypes.c_int64),
        ("must_exit", ctypes.c_int64),
        # The learning rate, both betas, eps, the decay and the bias correction.
        ("options", ctypes.c_double * 6 * _MOST_GROUPS),
    )


@dataclasses.dataclass
class _Worker:
    is_adamw: bool
    cores: Sequence[int]
    #: The parameter, its two gradients, the two of each moment, and its stale copy.
    groups: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)


_workers: dict[int, _Worker] = {}
_handles = itertools.count()


def new_worker(is_adamw: bool, cores: Sequence[int]) -> int:
    handle = next(_handles)
    _workers[handle] = _Worker(is_adamw, list(cores))
    return handle


def _worker(handle: int) -> _Worker:
    if handle not in _workers:
        raise ValueError(f"handle is {handle}, which zenflow_adam_create did not give")
    return _workers[handle]


def _control(address: int) -> Any:
    if address <= 0 or address % 8:
        raise ValueError(f"the control block's address is {address}, and must be a multiple of 8")
    return _Control.from_address(address)


def _take(semaphore: Any, seconds: float) -> bool:
    """Wait for it in slices, between which Python handles signals."""
    end = time.monotonic() + seconds
    while True:
        whole, part = divmod(time.time() + min(max(end - time.monotonic(), 0), 0.05), 1)
        if _libc.sem_timedwait(semaphore, (ctypes.c_long * 2)(int(whole), int(part * 1e9))) == 0:
            return True
        if (code := ctypes.get_errno()) not in (errno.ETIMEDOUT, errno.EINTR):
            raise OSError(code, f"cannot wait for ZenFlow's other process: {os.strerror(code)}")
        if time.monotonic() >= end:
            return False


def _batch_of(group: tuple[Any, ...], slot: int, step: int) -> _native.AdamBatch:
    grad, exp_avg, exp_avg_sq = group[1 + slot : 7 : 2]
    batch = _native.AdamBatch([group[0]], [grad], [exp_avg], [exp_avg_sq], step, None)
    require_host(batch, "param")
    return batch


def zenflow_adam_register_group(
    handle: int,
    param: Tensor,
    grad0: Tensor,
    grad1: Tensor,
    exp_avg0: Tensor,
    exp_avg1: Tensor,
    exp_avg_sq0: Tensor,
    exp_avg_sq1: Tensor,
    stale: Tensor | None,
) -> None:
    group = (param, grad0, grad1, exp_avg0, exp_avg1, exp_avg_sq0, exp_avg_sq1, stale)
    for slot in range(2):
        _batch_of(group, slot, 1)
    if stale is not None and stale.numel() != param.numel():
        raise ValueError(f"stale has {stale.numel()} elements, and param has {param.numel()}")
    _worker(handle).groups.append(group)


def zenflow_adam_run_worker(handle: int, address: int) -> None:
    """Make each step that is submitted, until `zenflow_adam_ctrl_exit`."""
    worker, control = _worker(handle), _control(address)
    if control.groups != len(worker.groups):
        raise ValueError(
            f"the control block has {control.groups} groups, and the worker {len(worker.groups)}"
        )
    if worker.cores:
        # The threads that the first step starts inherit this.
        os.sched_setaffinity(0, worker.cores)
    while _take(control.submitted, float("inf")) and not control.must_exit:
        for group, (lr, beta1, beta2, eps, decay, corrects) in zip(
            worker.groups, control.options, strict=False
        ):
            options = _native.AdamOptions(
                lr, beta1, beta2, eps, decay, worker.is_adamw, bool(corrects)
            )
            _batch_of(group, control.slot, control.step).step(_native.ON_HOST, options)
            if (stale := group[-1]) is not None:
                with torch.no_grad():
                    stale.copy_(group[0].reshape(stale.shape))
        _libc.sem_post(control.finished)


def zenflow_adam_destroy(handle: int) -> None:
    _workers.pop(handle, None)


def zenflow_adam_ctrl_size() -> int:
    return ctypes.sizeof(_Control)


def zenflow_adam_ctrl_init(address: int, groups: int) -> None:
    if not 0 <= groups <= _MOST_GROUPS:
        raise ValueError(f"there are {groups} groups, and ZenFlow takes at most {_MOST_GROUPS}")
    control = _control(address)
    control.groups, control.must_exit = groups, 0
    for semaphore in (control.submitted, control.finished):
        _libc.sem_init(semaphore, 1, 0)


def zenflow_adam_submit(address: int, slot: int, step: int, *options: Sequence[float]) -> None:
    """`options` are six lists, each with an item for each group. See `_Control`."""
    control, sizes = _control(address), [len(each) for each in options]
    if sizes != [control.groups] * 6:
        raise ValueError(f"the lists have {sizes} items, and must be 6 lists of {control.groups}")
    if slot not in (0, 1) or step < 1:
        raise ValueError(
            f"slot is {slot} and step is {step}: slots are 0 and 1, and steps count from 1"
        )
    rows = list(zip(*options, strict=True))
    for lr, beta1, beta2, eps, decay, _ in rows:
        check_hyperparameters(
            {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": decay}
        )
    for group, row in enumerate(rows):
        control.options[group][:] = row
    control.slot, control.step = slot, step
    _libc.sem_post(control.submitted)


def zenflow_adam_wait(address: int, seconds: float) -> bool:
    """Return whether the step that was submitted has ended within that time."""
    return _take(_control(address).finished, seconds)


def zenflow_adam_ctrl_exit(address: int) -> None:
    control = _control(address)
    control.must_exit = 1
    _libc.sem_post(control.submitted)
