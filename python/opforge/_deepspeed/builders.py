"""Makes DeepSpeed's builder classes load opforge's ops."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from opforge._deepspeed import own_ops
from opforge._deepspeed.loaded import LoadedOp
from opforge._import_hook import Hook
from opforge.ops import op_builder

# Where DeepSpeed keeps its builders for CUDA and for the CPU; a source checkout has two of each.
_CUDA_PACKAGES = ("deepspeed.ops.op_builder", "op_builder")
_CPU_PACKAGES = tuple(f"{package}.cpu" for package in _CUDA_PACKAGES)
_Method = Callable[[Any, bool], object]

# For each builder class that is patched, the op of opforge's that it needs.
_needs: dict[type, str] = {}


def supplying_op(builder: Any) -> str | None:
    """The op of opforge's whose state is this builder's, or None if DeepSpeed supplies it."""
    return builder.NAME if isinstance(builder, op_builder.OpBuilder) else _needs.get(type(builder))


def _supply_op(ours: type[op_builder.OpBuilder], module: ModuleType) -> None:
    theirs = getattr(module, ours.__name__, None)
    if theirs is None:
        return
    # Without a GPU DeepSpeed runs its fused_adam on the CPU, as ours does for tensors there.
    is_on_cpu = module.__name__.endswith(".cpu.fused_adam")
    needed = op_builder.CPUAdamBuilder if is_on_cpu else ours

    @functools.cache
    def supplied() -> LoadedOp:
        needed().load()
        return LoadedOp(importlib.import_module(ours().absolute_name()), theirs)

    _replace(theirs, needed, supplied)


def _supply_pinning(module: ModuleType) -> None:
    """Its pin_memory op is a part of our async_io."""

    def supplied() -> SimpleNamespace:
        pinned = importlib.import_module("opforge.ops.aio._pinned")
        return SimpleNamespace(pin_handle=pinned.PinHandle)

    _replace(module.PinMemoryBuilder, op_builder.AsyncIOBuilder, supplied)


def _replace(
    builder: type[Any], needed: type[op_builder.OpBuilder], supplied: Callable[[], object]
) -> None:
    """A subclass for another op keeps DeepSpeed's methods."""

    def either(ours: _Method, theirs: _Method) -> _Method:
        def method(self: object = None, verbose: bool = False) -> object:
            names = {getattr(self, key, builder.NAME) for key in ("NAME", "name")}
            if names == {builder.NAME} and not own_ops.is_unpatched():
                return ours(self, verbose)
            with own_ops.unpatched():
                return theirs(self, verbose)

        return method

    methods: dict[str, _Method] = {
        "is_compatible": lambda _self, verbose: needed().is_compatible(verbose),
        "load": lambda _self, _verbose: supplied(),
        "jit_load": lambda _self, _verbose: supplied(),
    }
    for name, ours in methods.items():
        setattr(builder, name, either(ours, getattr(builder, name)))
    _needs[builder] = needed.NAME
    _correct_table(builder)


def _leave_gds(module: ModuleType) -> None:
    """It is built from DeepSpeed's own async_io and pin_memory, and asks their builders."""
    builder = module.GDSBuilder
    for name in ("is_compatible", "load", "jit_load"):
        setattr(builder, name, own_ops.unpatched()(getattr(builder, name)))


def _spare_shared_memory_op(module: ModuleType) -> None:
    """Without a GPU, init_distributed builds this op, though it works without it."""
    builder = getattr(module, "ShareMemCommBuilder", None)
    if builder is not None and own_ops.missing_host_tools():
        builder.is_compatible = lambda _self, verbose=False: False
        _correct_table(builder)


def _table() -> dict[str, bool] | None:
    """DeepSpeed's ``__compatible_ops__``, if it has asked its builders already."""
    for module, name in (
        ("deepspeed.git_version_info", "compatible_ops"),
        ("deepspeed.ops", "__compatible_ops__"),
    ):
        if module in sys.modules and name in vars(sys.modules[module]):
            table: dict[str, bool] = vars(sys.modules[module])[name]
            return table
    return None


def _correct_table(builder: type[Any]) -> None:
    """Only the builder that serves the op on this accelerator has a say."""
    listed = getattr(sys.modules.get("deepspeed.ops.op_builder.all_ops"), "ALL_OPS", {})
    table = _table()
    if table is not None and type(listed.get(builder.NAME)) is builder:
        table[builder.NAME] = listed[builder.NAME].is_compatible()


def _bind_builder(ours: type[op_builder.OpBuilder], module: ModuleType) -> None:
    """Without a GPU, DeepSpeed may bind the name to a builder that only raises."""
    name = ours.__name__
    for holder in (module, sys.modules["deepspeed.ops.op_builder"]):
        if name in vars(holder) and getattr(vars(holder)[name], "NAME", None) != ours.NAME:
            builders = importlib.import_module(f"deepspeed.ops.op_builder.{ours.NAME}")
            vars(holder)[name] = getattr(builders, name)


def _list_missing_ops(module: ModuleType) -> None:
    """The patch supplies these even where DeepSpeed has no builder for them."""
    for ours in (
        op_builder.CPUAdagradBuilder,
        op_builder.SparseAttnBuilder,
        op_builder.UtilsBuilder,
    ):
        module.ALL_OPS.setdefault(ours.NAME, ours())
        _correct_table(ours)


HOOKS: dict[str, Hook] = {
    **{
        f"{package}.{ours.NAME}": functools.partial(_supply_op, ours)
        for package in (*_CUDA_PACKAGES, *_CPU_PACKAGES)
        for ours in op_builder._BUILDERS.values()
    },
    **{f"{package}.pin_memory": _supply_pinning for package in _CUDA_PACKAGES},
    **{f"{package}.gds": _leave_gds for package in _CUDA_PACKAGES},
    **{f"{package}.comm": _spare_shared_memory_op for package in _CPU_PACKAGES},
    "deepspeed.ops.op_builder.all_ops": _list_missing_ops,
    "deepspeed.ops.adagrad.cpu_adagrad": functools.partial(
        _bind_builder, op_builder.CPUAdagradBuilder
    ),
    "deepspeed.ops.lion.cpu_lion": functools.partial(_bind_builder, op_builder.CPULionBuilder),
    "deepspeed.io.fast_file_writer": functools.partial(_bind_builder, op_builder.UtilsBuilder),
}
