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

from opforge import _native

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


def _has_python_headers() -> bool:
    return Path(sysconfig.get_path("include", scheme="posix_prefix"), "Python.h").exists()


def missing_host_tools() -> str | None:
    """What PyTorch lacks here to compile any extension with no help from opforge."""
    compiler = os.environ.get("CXX", "c++")
    found = {
        "ninja": shutil.which("ninja"),
        f"a C++ compiler ({compiler})": any(map(shutil.which, compiler.split()[:1])),
        "Python's headers": _has_python_headers(),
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
    if problem := _missing_tools(builder):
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


def _missing_tools(builder: Any) -> str | None:
    import torch

    from opforge._extensions import toolkit

    theirs = importlib.import_module("deepspeed.ops.op_builder.builder")
    if builder.is_rocm_pytorch():
        return missing_host_tools()
    uses_cuda = isinstance(builder, theirs.CUDAOpBuilder)
    if uses_cuda and not torch.cuda.is_available():
        # In 0.19 the CPU's ops are built with CUDA if there is a GPU. Loading sets this flag too.
        builder.build_for_cpu = builder.name.startswith("cpu_")
        if not builder.build_for_cpu:
            return "PyTorch sees no GPU"
        uses_cuda = False
    missing = _native.missing_for_extensions(toolkit.cuda_release() if uses_cuda else 0)
    if missing and not missing_host_tools() and toolkit.may_hand_over(uses_cuda):
        return None
    if not _has_python_headers():
        missing.append("compiling it needs Python's headers")
    return " ".join(missing) or None
