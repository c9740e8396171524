"""opforge builds GPU ops at the moment they are needed.

Importing it imports no torch and starts no CUDA.
"""

import importlib as _importlib
import json as _json
import typing as _typing

from opforge import _native, cpp_extension, deepspeed, ops
from opforge._module import Kernel, Module, compile, load
from opforge._tuning import TunedKernel, autotune

if _typing.TYPE_CHECKING:
    from opforge._attention.cache import KVCache
    from opforge._attention.function import attention
    from opforge._attention.layout import Layout
    from opforge._custom.op import custom_op
    from opforge._llm.cross_entropy import linear_cross_entropy
    from opforge._llm.gated import geglu, swiglu
    from opforge._llm.norm import layer_norm, rms_norm
    from opforge._llm.rotary import rotary
    from opforge.transformers._accelerate import accelerate

__all__ = [
    "KVCache",
    "Kernel",
    "Layout",
    "Module",
    "TunedKernel",
    "__version__",
    "accelerate",
    "attention",
    "autotune",
    "compile",
    "cpp_extension",
    "custom_op",
    "deepspeed",
    "geglu",
    "layer_norm",
    "linear_cross_entropy",
    "load",
    "ops",
    "report",
    "rms_norm",
    "rotary",
    "swiglu",
]

# These need torch.
_LAZY = {
    "KVCache": "_attention.cache",
    "Layout": "_attention.layout",
    "accelerate": "transformers._accelerate",
    "attention": "_attention.function",
    "custom_op": "_custom.op",
    "geglu": "_llm.gated",
    "layer_norm": "_llm.norm",
    "linear_cross_entropy": "_llm.cross_entropy",
    "rms_norm": "_llm.norm",
    "rotary": "_llm.rotary",
    "swiglu": "_llm.gated",
}

__version__: str = _native.version()


def report(arch: str | float | list[str | float] | None = None) -> dict[str, _typing.Any]:
    """Return what ``opforge report --json`` prints, for the visible GPUs or for an arch list.

    It does not start CUDA in this process, so a later fork is safe. A malformed list raises
    ValueError; whatever is wrong with the machine is in the result.
    """
    result: dict[str, _typing.Any] = _json.loads(_native.report_json(arch or ""))
    return result


def __getattr__(name: str) -> _typing.Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    return globals()[name]
