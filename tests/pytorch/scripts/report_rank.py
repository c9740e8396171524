"""Leaves a file that says whose cpu_adam this rank got. It knows nothing of opforge."""

import os
import sys
from pathlib import Path

from deepspeed.ops.op_builder import CPUAdamBuilder

(Path(sys.argv[-1]) / f"rank{os.environ['RANK']}").write_text(
    CPUAdamBuilder().load().adam_update.__module__
)
