"""Puts opforge's ops beneath an unmodified DeepSpeed."""

import functools as _functools
import os as _os
import sys as _sys

from opforge import _switches

__all__ = ["patch"]


@_functools.cache
def patch() -> None:
    """Make DeepSpeed take from opforge every op that opforge has.

    Call it before or after ``import deepspeed``, and before making an optimizer. It imports neither
    DeepSpeed nor torch. ``OPFORGE_PATCH=1`` calls it in every Python process.
    """
    from opforge import _import_hook
    from opforge._deepspeed import (
        builders,
        classes,
        compiling,
        inference,
        launcher,
        report,
        steps,
        zero,
    )

    _import_hook.when_imported(
        compiling.HOOKS
        | builders.HOOKS
        | classes.HOOKS
        | inference.HOOKS
        | launcher.HOOKS
        | report.HOOKS
        | steps.HOOKS
        | zero.HOOKS,
        launcher.MAINS | report.MAINS,
    )


@_functools.cache
def _patch_if_asked() -> None:
    """opforge_patch.pth calls it as Python starts."""
    value = _os.environ["OPFORGE_PATCH"]
    if _switches.word_of(value) in _switches.ON:
        patch()
    elif _switches.word_of(value) not in _switches.OFF:
        print(
            f"opforge: OPFORGE_PATCH is {value!r}, and must be 1 or 0. DeepSpeed is not patched.",
            file=_sys.stderr,
        )
