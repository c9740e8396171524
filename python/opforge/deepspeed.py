"""Puts opforge's ops beneath an unmodified DeepSpeed."""

import functools as _functools
import importlib as _importlib
import logging as _logging
import os as _os
import shutil as _shutil
import sys as _sys
import types as _types
import typing as _typing

from opforge import _import_hook
from opforge.ops import op_builder as _op_builder

__all__ = ["patch"]

# Where DeepSpeed keeps its builders for CUDA and for the CPU; a source checkout has two of each.
_PACKAGES = (
    "deepspeed.ops.op_builder",
    "deepspeed.ops.op_builder.cpu",
    "op_builder",
    "op_builder.cpu",
)
_Method = _typing.Callable[[object, bool], object]


class _Module:
    """opforge's module for an op. What it lacks, such as ZenFlow's part, stays DeepSpeed's."""

    def __init__(self, ours: _types.ModuleType, load_theirs: _typing.Callable[[], object]) -> None:
        self.__dict__.update({name: getattr(ours, name) for name in ours.__all__})
        self.__name__ = ours.__name__
        self._load_theirs = load_theirs

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._load_theirs(), name)


def _supply_op(ours: type[_op_builder.OpBuilder], module: _types.ModuleType) -> None:
    theirs = getattr(module, ours.__name__, None)
    if theirs is None:
        return
    their_jit_load = theirs.jit_load
    # Without a GPU DeepSpeed runs its fused_adam on the CPU, as ours does for tensors there.
    needs_nothing = module.__name__.endswith(".cpu.fused_adam")

    def is_compatible(_self: object = None, verbose: bool = False) -> bool:
        return needs_nothing or ours().is_compatible(verbose)

    @_functools.cache
    def supplied() -> _Module:
        source = (
            _importlib.import_module(ours().absolute_name()) if needs_nothing else ours().load()
        )
        return _Module(source, _functools.cache(lambda: their_jit_load(theirs())))

    def load(_self: object, verbose: bool = False) -> _Module:
        return supplied()

    _replace(theirs, is_compatible=is_compatible, load=load, jit_load=load)
    _correct_table(ours.NAME, is_compatible)


def _replace(builder: type[_typing.Any], **methods: _Method) -> None:
    """A subclass for another op, as GDS is of async_io, keeps DeepSpeed's methods."""

    def either(ours: _Method, theirs: _Method) -> _Method:
        def method(self: object = None, verbose: bool = False) -> object:
            is_ours = getattr(self, "NAME", builder.NAME) == builder.NAME
            return (ours if is_ours else theirs)(self, verbose)

        return method

    for name, ours in methods.items():
        setattr(builder, name, either(ours, getattr(builder, name)))


def _supply_pinning(module: _types.ModuleType) -> None:
    """Its pin_memory op is a part of our async_io."""

    def load(_self: object, verbose: bool = False) -> _types.SimpleNamespace:
        pinned = _importlib.import_module("opforge.ops.aio._pinned")
        return _types.SimpleNamespace(pin_handle=pinned.PinHandle)

    builder = module.PinMemoryBuilder
    builder._load_compiled, builder.load = builder.load, load


def _keep_pinning_for_gds(module: _types.ModuleType) -> None:
    """That op links to DeepSpeed's own pin_memory."""
    their_load = module.GDSBuilder.load

    def load(self: object, verbose: bool = False) -> object:
        pinning = _importlib.import_module(".pin_memory", module.__package__)
        pinning.PinMemoryBuilder()._load_compiled(verbose)
        return their_load(self, verbose)

    module.GDSBuilder.load = load


def _correct_table(name: str, is_compatible: _typing.Callable[[], bool]) -> None:
    """If DeepSpeed is imported already, it has asked its own builder and kept the answer."""
    table = getattr(_sys.modules.get("deepspeed.git_version_info"), "compatible_ops", None)
    if table is not None:
        table[name] = is_compatible()


def _bind_builder(ours: type[_op_builder.OpBuilder], module: _types.ModuleType) -> None:
    """Without a GPU, DeepSpeed 0.19 binds the name to a builder that only raises."""
    name = ours.__name__
    if vars(module)[name].NAME == ours.NAME:
        return
    builders = _importlib.import_module(f"deepspeed.ops.op_builder.{ours.NAME}")
    for holder in (module, _sys.modules["deepspeed.ops.op_builder"]):
        vars(holder)[name] = getattr(builders, name)
    _correct_table(ours.NAME, lambda: True)


def _supply_sparse_attention(package: _types.ModuleType) -> None:
    """DeepSpeed's op is its classes. Its sparsity configs stay, since ours take any."""
    for part in (
        "matmul",
        "softmax",
        "sparse_self_attention",
        "bert_sparse_self_attention",
        "sparse_attention_utils",
    ):
        ours = _importlib.import_module(f"opforge.ops.sparse_attention.{part}")
        # Two of its own cannot even be imported, for they need Triton 1.
        _sys.modules[f"{package.__name__}.{part}"] = vars(package)[part] = ours
        vars(package).update({name: getattr(ours, name) for name in ours.__all__})


def _supply_transformer(module: _types.ModuleType) -> None:
    """This op is its two classes too. DeepSpeed hands them on from package to package."""
    ours = _importlib.import_module("opforge.ops.transformer")
    holders = ("deepspeed", "deepspeed.ops", "deepspeed.ops.transformer", module.__name__)
    for name in ("DeepSpeedTransformerConfig", "DeepSpeedTransformerLayer"):
        for holder in filter(None, map(_sys.modules.get, holders)):
            if name in vars(holder):
                vars(holder)[name] = getattr(ours, name)


def _spare_shared_memory_op(module: _types.ModuleType) -> None:
    """Without a GPU, init_distributed builds this op, though it works without it."""
    builder = getattr(module, "ShareMemCommBuilder", None)
    can_build = _shutil.which(_os.environ.get("CXX", "c++")) and _shutil.which("ninja")
    if builder is not None and not can_build:
        builder.is_compatible = lambda _self, verbose=False: False
        _correct_table(builder.NAME, lambda: False)


def _forward_variables(module: _types.ModuleType) -> None:
    """The launcher passes on to other nodes only the variables that start with one of these."""
    module.EXPORT_ENVS.append("OPFORGE_")
    module.logger.addFilter(_hide_secrets)


def _hide_secrets(record: _logging.LogRecord) -> bool:
    """The launcher logs the command that sets them on the other nodes."""
    message = record.getMessage()
    for name in ("OPFORGE_REMOTE", "OPFORGE_REMOTE_SECRET"):
        if value := _os.environ.get(name, "").strip():
            message = message.replace(value, "***")
    record.msg, record.args = message, None
    return True


@_functools.cache
def patch() -> None:
    """Make DeepSpeed take from opforge every op that opforge has.

    Call it before or after ``import deepspeed``, and before making an optimizer. It imports neither
    DeepSpeed nor torch. ``OPFORGE_PATCH=1`` calls it in every Python process.
    """
    hooks: dict[str, _import_hook.Hook] = {
        f"{package}.{ours.NAME}": _functools.partial(_supply_op, ours)
        for package in _PACKAGES
        for ours in _op_builder._BUILDERS.values()
    }
    hooks |= {f"{package}.comm": _spare_shared_memory_op for package in _PACKAGES}
    for package in _PACKAGES[::2]:
        hooks[f"{package}.pin_memory"] = _supply_pinning
        hooks[f"{package}.gds"] = _keep_pinning_for_gds
    for user, ours in (
        ("deepspeed.ops.adagrad.cpu_adagrad", _op_builder.CPUAdagradBuilder),
        ("deepspeed.io.fast_file_writer", _op_builder.UtilsBuilder),
    ):
        hooks[user] = _functools.partial(_bind_builder, ours)
    hooks["deepspeed.ops.sparse_attention"] = _supply_sparse_attention
    hooks["deepspeed.ops.transformer.transformer"] = _supply_transformer
    hooks["deepspeed.launcher.runner"] = _forward_variables
    _import_hook.when_imported(hooks)
