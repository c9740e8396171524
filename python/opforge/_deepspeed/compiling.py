"""Has opforge compile the ops that DeepSpeed builds from its own sources."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from opforge import _native
from opforge._import_hook import Hook

BUILT = "built"
_swapping = threading.RLock()


@contextlib.contextmanager
def _through_opforge() -> Iterator[None]:
    """DeepSpeed looks these up at each use. Other extensions stay PyTorch's to build."""
    from opforge._extensions import adapter

    ours = adapter.own_copy()
    theirs = vars(importlib.import_module("torch.utils.cpp_extension"))
    with _swapping:
        before = {name: theirs[name] for name in ("CUDA_HOME", "load", "verify_ninja_availability")}
        theirs.update({name: getattr(ours, name) for name in before})
        try:
            yield
        finally:
            theirs.update(before)


@contextlib.contextmanager
def _without_arch_list() -> Iterator[None]:
    """A module serves every GPU, and DeepSpeed cannot read a list that has `9.0a`."""
    listed = os.environ.pop("TORCH_CUDA_ARCH_LIST", None)
    try:
        yield
    finally:
        if listed is not None:
            os.environ["TORCH_CUDA_ARCH_LIST"] = listed


def _topic(builder: Any) -> str:
    packages = [sys.modules[name] for name in ("deepspeed", "torch", "opforge")]
    return repr([builder.name, *((each.__file__, str(each.__version__)) for each in packages)])


def last_outcome(builder: Any) -> str:
    """BUILT, or why its last build failed; empty if there was none."""
    return _native.cached_note(_topic(builder))


def _adapt(module: ModuleType) -> None:
    import torch

    from opforge._extensions.recipe import cause_of

    original = module.OpBuilder.jit_load

    @functools.wraps(original)
    def jit_load(self: Any, verbose: bool = True) -> Any:
        try:
            with _through_opforge(), _without_arch_list():
                op = original(self, verbose)
        except Exception as error:
            _native.leave_note(_topic(self), f"its last build failed: {cause_of(error)}")
            raise
        _native.leave_note(_topic(self), BUILT)
        return op

    module.OpBuilder.jit_load = jit_load
    if torch.version.cuda:
        # opforge builds with PyTorch's release, whatever toolkit there may be.
        release = tuple(map(int, torch.version.cuda.split(".")[:2]))
        vars(module)["installed_cuda_version"] = lambda name="": release


HOOKS: dict[str, Hook] = {
    "deepspeed.ops.op_builder.builder": _adapt,
    "op_builder.builder": _adapt,
}
