"""Runs code that uses async_io in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def script_runner(tmp_path):
    """A function that runs the code in the folder, and returns its debug log."""
    start = f"""
import errno, os, resource, sys, pytest, torch
sys.path.append({str(Path(__file__).parent / "scripts")!r})
from forbid_syscall import *
from opforge.ops.aio.async_io_op import aio_handle
def buffer(size):
    return aio_handle().new_cpu_locked_tensor(size, torch.empty(0, dtype=torch.uint8)).random_()
def round_trip(handle):
    written, read = buffer(300_001), buffer(300_001)
    assert handle.sync_pwrite(written, "swap") == handle.sync_pread(read, "swap") == 1
    assert torch.equal(written, read)
"""

    def run(code):
        result = subprocess.run(
            [sys.executable, "-c", start + code],
            cwd=tmp_path,
            env=os.environ | {"OPFORGE_LOG": "debug"},
            capture_output=True,
            text=True,
            timeout=200,
            check=False,
        )
        assert result.returncode == 0, result.stderr[-4000:]
        return result.stderr

    return run
