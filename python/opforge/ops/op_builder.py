"""DeepSpeed's builder classes. Each loads a module with the functions that DeepSpeed calls."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

from opforge import _native

__all__ = [
    "AsyncIOBuilder",
    "CPUAdagradBuilder",
    "CPUAdamBuilder",
    "CPULionBuilder",
    "FusedAdamBuilder",
    "FusedLambBuilder",
    "FusedLionBuilder",
    "OpBuilder",
    "QuantizerBuilder",
    "SparseAttnBuilder",
    "StochasticTransformerBuilder",
    "TransformerBuilder",
    "UtilsBuilder",
]


class OpBuilder:
    NAME: _typing.ClassVar[str]
    BUILD_VAR: _typing.ClassVar[str]
    _PACKAGE: _typing.ClassVar[str]

    def __init__(self) -> None:
        self.name = self.NAME

    def absolute_name(self) -> str:
        return f"opforge.ops.{self._PACKAGE}.{self.NAME}_op"

    def is_compatible(self, verbose: bool = False) -> bool:
        """Whether what the op needs is here. It compiles nothing, and does not start CUDA.

        ``opforge.report()`` goes further: it compiles the op for each GPU.
        """
        obstacle = _native.obstacle(f"builtin:{self.NAME}")
        if obstacle is not None and verbose:
            print(f" [WARNING]  {self.NAME}: {obstacle}", file=_sys.stderr)
        return obstacle is None

    def load(self, verbose: bool = False) -> _types.ModuleType:
        """The op's module. Each kernel is found or compiled when it is first called."""
        if (obstacle := _native.obstacle(f"builtin:{self.NAME}")) is not None:
            raise RuntimeError(f"cannot load {self.NAME}: {obstacle}")
        return _importlib.import_module(self.absolute_name())

    def jit_load(self, verbose: bool = True) -> _types.ModuleType:
        return self.load(verbose)


class AsyncIOBuilder(OpBuilder):
    NAME = "async_io"
    BUILD_VAR = "DS_BUILD_AIO"
    _PACKAGE = "aio"


class CPUAdagradBuilder(OpBuilder):
    NAME = "cpu_adagrad"
    BUILD_VAR = "DS_BUILD_CPU_ADAGRAD"
    _PACKAGE = "adagrad"


class CPUAdamBuilder(OpBuilder):
    NAME = "cpu_adam"
    BUILD_VAR = "DS_BUILD_CPU_ADAM"
    _PACKAGE = "adam"


class CPULionBuilder(OpBuilder):
    NAME = "cpu_lion"
    BUILD_VAR = "DS_BUILD_CPU_LION"
    _PACKAGE = "lion"


class FusedAdamBuilder(OpBuilder):
    NAME = "fused_adam"
    BUILD_VAR = "DS_BUILD_FUSED_ADAM"
    _PACKAGE = "adam"


class FusedLambBuilder(OpBuilder):
    NAME = "fused_lamb"
    BUILD_VAR = "DS_BUILD_FUSED_LAMB"
    _PACKAGE = "lamb"


class FusedLionBuilder(OpBuilder):
    NAME = "fused_lion"
    BUILD_VAR = "DS_BUILD_FUSED_LION"
    _PACKAGE = "lion"


class QuantizerBuilder(OpBuilder):
    NAME = "quantizer"
    BUILD_VAR = "DS_BUILD_QUANTIZER"
    _PACKAGE = "quantizer"


class SparseAttnBuilder(OpBuilder):
    NAME = "sparse_attn"
    BUILD_VAR = "DS_BUILD_SPARSE_ATTN"
    _PACKAGE = "sparse_attention"


class StochasticTransformerBuilder(OpBuilder):
    NAME = "stochastic_transformer"
    BUILD_VAR = "DS_BUILD_STOCHASTIC_TRANSFORMER"
    _PACKAGE = "transformer"


class TransformerBuilder(OpBuilder):
    NAME = "transformer"
    BUILD_VAR = "DS_BUILD_TRANSFORMER"
    _PACKAGE = "transformer"


class UtilsBuilder(OpBuilder):
    NAME = "utils"
    BUILD_VAR = "DS_BUILD_UTILS"

    def absolute_name(self) -> str:
        return "opforge.ops.utils_op"


_BUILDERS: dict[str, type[OpBuilder]] = {
    builder.NAME: builder for builder in OpBuilder.__subclasses__()
}
