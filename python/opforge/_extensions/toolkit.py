"""The CUDA toolkit that a setup.py is shown, and the real one if there is one."""

import contextlib
import functools
import importlib.util
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from opforge import _native, _switches


def cuda_release() -> int:
    """PyTorch's, in CUDA's own encoding; 0 for none."""
    major, minor = (torch.version.cuda or "0.0").split(".")[:2]
    return 1000 * int(major) + 10 * int(minor)


def stand_in() -> str:
    return _native.cuda_stand_in(cuda_release())


def is_stand_in(home: str) -> bool:
    path = Path(home)
    return path.name.startswith("cuda-") and path.parent.name.startswith("opforge-")


def offer_nvcc(home: str) -> None:
    """Some projects leave out their CUDA code unless they can start ``nvcc``."""
    if shutil.which("nvcc") is None:
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), f"{home}/bin"])


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """As it is imported, PyTorch's module warns of a toolkit with no GPU."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def fresh_copy() -> Any:
    """PyTorch's module, as it is with no patch."""
    path = Path(torch.__file__).parent / "utils/cpp_extension.py"
    spec = importlib.util.spec_from_file_location("torch.utils.cpp_extension", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot read {path}")
    module = importlib.util.module_from_spec(spec)
    with quietly():
        spec.loader.exec_module(module)
    return module


@functools.cache
def unpatched() -> Any:
    """A fresh copy whose CUDA_HOME is a real toolkit, or None."""
    module = fresh_copy()
    homes = [module.CUDA_HOME]
    if module.CUDA_HOME is not None and is_stand_in(module.CUDA_HOME):
        homes = ["/usr/local/cuda"]
    real = (home for home in homes if home and Path(home, "bin/nvcc").exists())
    module.CUDA_HOME = next(real, None)
    return module


def may_hand_over(with_cuda: bool) -> bool:
    """Whether PyTorch's own tools may get what opforge cannot build."""
    if _switches.word_of(os.environ.get("OPFORGE_EXTENSIONS", "")) == "strict":
        return False
    theirs = unpatched()
    return (theirs.CUDA_HOME is not None or not with_cuda) and bool(theirs.is_ninja_available())
