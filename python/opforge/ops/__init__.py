"""The ops, under DeepSpeed's names. Each part imports torch when it is first used."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from opforge.ops import (
        adagrad,
        adam,
        aio,
        lamb,
        op_builder,
        quantizer,
        sparse_attention,
        transformer,
    )

__all__ = [
    "adagrad",
    "adam",
    "aio",
    "lamb",
    "op_builder",
    "quantizer",
    "sparse_attention",
    "transformer",
]


def __getattr__(name: str) -> _typing.Any:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    if name == "__compatible_ops__":
        builders = _importlib.import_module(f"{__name__}.op_builder")._BUILDERS
        return {op: builder().is_compatible() for op, builder in builders.items()}
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
