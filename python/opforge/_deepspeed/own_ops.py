"""DeepSpeed's own ops: reaching them past the patch, and what they need in order to load."""

import contextlib
import contextvars
import importlib
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_is_unpatched = contextvars.ContextVar("is_unpatched", default=False)


@contextlib.contextmanager
def unpatched() -> Iterator[None]:
    """Within it every builder is DeepSpeed's own, since its ops link to one another."""
    token = _is_unpatched.set(True)
    try:
        yield
    finally:
        _is_unpatched.reset(token)


def is_unpatched() -> bool:
    return _is_unpatched.get()


def missing_host_tools() -> str | None:
    """What PyTorch lacks here to compile any extension."""
    compiler = os.environ.get("CXX", "c++")
    headers = Path(sysconfig.get_path("include", scheme="posix_prefix"))
    found = {
        "ninja": shutil.which("ninja"),
        f"a C++ compiler ({compiler})": any(map(shutil.which, compiler.split()[:1])),
        "Python's headers": (headers / "Python.h").exists(),
    }
    missing = [name for name, is_there in found.items() if not is_there]
    return f"compiling it needs {' and '.join(missing)}" if missing else None


def is_prebuilt(builder: Any) -> bool:
    installed = importlib.import_module("deepspeed.git_version_info")
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    is_listed = installed.installed_ops.get(builder.name, False)
    return bool(is_listed and installed.accelerator_name == accelerator._name)


def obstacle(builder: Any, verbose: bool = False) -> str | None:
    """Why DeepSpeed could not load this op of its own, as far as that shows with no compile."""
    try:
        with unpatched():
            return _obstacle(builder, verbose)
    # Builders raise all kinds, from assertions to classes of their own.
    except Exception as error:
        return str(error) or type(error).__name__


def _obstacle(builder: Any, verbose: bool) -> str | None:
    if is_prebuilt(builder):
        builder.load(False)
        return None
    sources = builder.sources()
    if not sources:
        # There is nothing to compile, so loading is quick. A placeholder's load raises.
        builder.load(False)
        return None
    if problem := missing_host_tools() or _missing_cuda(builder):
        return problem
    if not builder.is_compatible(verbose):
        return builder.error_log or "DeepSpeed's own check of it fails"
    # These raise for a library that is not there, such as oneCCL.
    builder.include_paths()
    builder.extra_ldflags()
    for source in sources:
        if not Path(builder.deepspeed_src_path(source)).exists():
            return f"DeepSpeed was installed without {source}"
    return None


def _missing_cuda(builder: Any) -> str | None:
    import torch

    theirs = importlib.import_module("deepspeed.ops.op_builder.builder")
    if not isinstance(builder, theirs.CUDAOpBuilder) or builder.is_rocm_pytorch():
        return None
    if not torch.cuda.is_available():
        # In 0.19 the CPU's ops are built with CUDA if there is a GPU. Loading sets this flag too.
        builder.build_for_cpu = builder.name.startswith("cpu_")
        return None if builder.build_for_cpu else "PyTorch sees no GPU"
    # It raises if there is no nvcc, or if nvcc's version does not suit PyTorch's.
    theirs.assert_no_cuda_mismatch()
    return None
