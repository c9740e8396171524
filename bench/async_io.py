"""Measures async_io beside fio, on the same file, block size and depth.

Run it as `./dev bench`. Its argument is the folder to measure; the default is the temporary one.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from opforge.ops.aio.async_io_op import aio_handle
from run import print_table
from torch import Tensor

SIZE = 1 << 30
TURNS = 7
SETTINGS = ((1 << 20, 128), (1 << 20, 8), (128 << 10, 32))


def fio(path: Path, writes: bool, block_size: int, depth: int) -> float:
    """Bytes a second, by fio's own clock."""
    direction = "write" if writes else "read"
    command = ["fio", "--name=peer", f"--filename={path}", f"--rw={direction}", f"--size={SIZE}"]
    command += [f"--bs={block_size}", f"--iodepth={depth}", "--direct=1", "--output-format=json"]
    command += [f"--iodepth_batch_submit={depth}", f"--iodepth_batch_complete_max={depth}"]
    # Like ours, its buffers are in huge pages, which can double the rate of a virtual disk.
    env = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    for engine in ("io_uring", "libaio"):
        arguments = [*command, f"--ioengine={engine}"]
        result = subprocess.run(arguments, env=env, capture_output=True, check=False)
        if result.returncode == 0:
            return float(json.loads(result.stdout)["jobs"][0][direction]["bw_bytes"])
    sys.exit(f"fio failed: {result.stderr.decode()}")


def ours(path: Path, writes: bool, handle: aio_handle, buffer: Tensor) -> float:
    start = time.perf_counter()
    (handle.async_pwrite if writes else handle.async_pread)(buffer, path)
    handle.wait()
    return SIZE / (time.perf_counter() - start)


def after_flush(path: Path, measure: Callable[[], float]) -> float:
    """A disk that is still working off one turn's writes would charge them to the next."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return measure()


def main(path: Path) -> None:
    buffer = aio_handle().new_cpu_locked_tensor(SIZE // 8, torch.empty(0, dtype=torch.int64))
    aio_handle().sync_pwrite(buffer.random_(), path)
    rows = []
    for block_size, depth in SETTINGS:
        handle = aio_handle(block_size, depth)
        for writes in (False, True):
            contenders = (
                partial(ours, path, writes, handle, buffer),
                partial(fio, path, writes, block_size, depth),
            )
            turns = [[after_flush(path, each) for each in contenders] for _ in range(TURNS)]
            our_rate, their_rate = map(statistics.median, zip(*turns, strict=True))
            rows.append(
                [
                    "Write" if writes else "Read",
                    f"{block_size >> 10:,} KiB",
                    str(depth),
                    f"{our_rate / 1e9:.2f} GB/s",
                    f"{their_rate / 1e9:.2f} GB/s",
                    f"{our_rate / their_rate:.0%}",
                ]
            )
    print_table(("1 GiB", "Block", "Depth", "opforge", "fio", "Share"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as folder:
        main(Path(folder) / "file")
