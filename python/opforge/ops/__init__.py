"""The ops, under DeepSpeed's and flash-attn's names. Each imports torch on first use."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from opforge.ops import (
        adagrad,
        adam,
        aio,
        flash_attn,
        lamb,
        lion,
        muon,
        op_builder,
        quantizer,
        sparse_attention,
        transformer,
    )

__all__ = [
    "adagrad",
    "adam",
    "aio",
    "flash_attn",
    "lamb",
    "lion",
    "muon",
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
