"""opforge builds GPU ops at the moment they are needed.

Importing it imports no torch and starts no CUDA.
"""

import json as _json
import typing as _typing

from opforge import _native, deepspeed, ops
from opforge._module import Kernel, Module, compile, load

__all__ = ["Kernel", "Module", "__version__", "compile", "deepspeed", "load", "ops", "report"]

__version__: str = _native.version()


def report(arch: str | None = None) -> dict[str, _typing.Any]:
    """Return what ``opforge report --json`` prints, for the visible GPUs or for an arch list.

    It does not start CUDA in this process, so a later fork is safe. A malformed list raises
    ValueError; whatever is wrong with the machine is in the result.
    """
    result: dict[str, _typing.Any] = _json.loads(_native.report_json(arch or ""))
    return result
