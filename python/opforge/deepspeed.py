"""Puts opforge's ops beneath an unmodified DeepSpeed."""

import functools as _functools

__all__ = ["patch"]


@_functools.cache
def patch() -> None:
    """Make DeepSpeed take from opforge every op that opforge has.

    Call it before or after ``import deepspeed``, and before making an optimizer. It imports neither
    DeepSpeed nor torch. ``OPFORGE_PATCH=1`` calls it in every Python process.
    """
    from opforge import _import_hook
    from opforge._deepspeed import builders, classes, launcher, report, zero

    _import_hook.when_imported(
        builders.HOOKS | classes.HOOKS | launcher.HOOKS | report.HOOKS | zero.HOOKS,
        launcher.MAINS | report.MAINS,
    )
