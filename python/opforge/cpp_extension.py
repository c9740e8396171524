"""``torch.utils.cpp_extension``, with opforge in place of nvcc, GCC and ninja.

``load``, ``load_inline``, ``CUDAExtension``, ``CppExtension`` and ``BuildExtension`` take the
arguments that they take in the installed PyTorch. Importing this module imports no torch.
"""

import functools as _functools
import os as _os
import sys as _sys
import typing as _typing

from opforge import _switches

__all__ = ["BuildExtension", "CUDAExtension", "CppExtension", "load", "load_inline", "patch"]  # noqa: F822


@_functools.cache
def patch() -> None:
    """Put opforge beneath ``torch.utils.cpp_extension``, now or when that is imported."""
    from opforge import _import_hook

    _import_hook.when_imported({"torch.utils.cpp_extension": _adapt}, {})


def _adapt(module: _typing.Any) -> None:
    from opforge._extensions import adapter

    adapter.patch(module)


def _patch_if_asked() -> None:
    """opforge_patch.pth calls it as Python starts."""
    value = _os.environ["OPFORGE_EXTENSIONS"]
    if _switches.word_of(value) in (*_switches.ON, "strict"):
        patch()
    elif _switches.word_of(value) not in _switches.OFF:
        print(
            f"opforge: OPFORGE_EXTENSIONS is {value!r}, and must be 1, strict or 0. "
            "PyTorch builds extensions its own way.",
            file=_sys.stderr,
        )


def __getattr__(name: str) -> _typing.Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from opforge._extensions import adapter

    return getattr(adapter.own_copy(), name)
