"""Builds the small extensions of the tests."""

import ctypes
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import torch
from opforge import cpp_extension

SOURCES = Path(__file__).parents[1] / "data/extension"


def build(folder, *sources, **options):
    """A library of plain C functions. Each source is a file of SOURCES, or a path."""
    # PyTorch remembers names for the life of the process, so each test has its own.
    name = "m" + uuid.uuid5(uuid.NAMESPACE_OID, os.environ["PYTEST_CURRENT_TEST"]).hex
    path = cpp_extension.load(
        name,
        [str(SOURCES / source) for source in sources],
        build_directory=str(folder),
        is_python_module=False,
        **options,
    )
    # PyTorch 2.4 returns nothing.
    return path or str(max(folder.glob(f"{name}*.so")))


def build_text(folder, text, **options):
    (folder / "source.cu").write_text(text)
    return build(folder, folder / "source.cu", **options)


def call(module, function, *arguments):
    given = [
        ctypes.c_void_p(each.data_ptr()) if torch.is_tensor(each) else each for each in arguments
    ]
    return getattr(ctypes.CDLL(module), function)(*given)


def program(*arguments, **options):
    command = [sys.executable, "-m", "opforge", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def instances(module):
    listed = json.loads(program("check", module, "--json", check=True).stdout)
    return sorted(name for kernel in listed["kernels"] for name in kernel["variants"])


def built_by_clang(module):
    lines = program("check", module, check=True).stdout.splitlines()
    return [line.split()[0] for line in lines if line.endswith("built already as PTX")]
