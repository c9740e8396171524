"""opforge builds GPU ops at the moment they are needed.

Importing it imports no torch and starts no CUDA.
"""

import json as _json
import typing as _typing

from opforge import _native, cpp_extension, deepspeed, ops
from opforge._module import Kernel, Module, compile, load

if _typing.TYPE_CHECKING:
    from opforge._attention.cache import KVCache
    from opforge._attention.function import attention
    from opforge._attention.layout import Layout

__all__ = [
    "KVCache",
    "Kernel",
    "Layout",
    "Module",
    "__version__",
    "attention",
    "compile",
    "cpp_extension",
    "deepspeed",
    "load",
    "ops",
    "report",
]

__version__: str = _native.version()


def report(arch: str | float | list[str | float] | None = None) -> dict[str, _typing.Any]:
    """Return what ``opforge report --json`` prints, for the visible GPUs or for an arch list.

    It does not start CUDA in this process, so a later fork is safe. A malformed list raises
    ValueError; whatever is wrong with the machine is in the result.
    """
    result: dict[str, _typing.Any] = _json.loads(_native.report_json(arch or ""))
    return result


def __getattr__(name: str) -> _typing.Any:
    if name not in ("KVCache", "Layout", "attention"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # These need torch.
    from opforge._attention import cache, function, layout

    globals().update(KVCache=cache.KVCache, Layout=layout.Layout, attention=function.attention)
    return globals()[name]
