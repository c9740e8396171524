"""What a patched builder's ``load`` returns."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opforge._deepspeed import own_ops

# The functions that make and end an optimizer, whose first argument is its id.
_LIFETIMES = {f"create_{name}": f"destroy_{name}" for name in ("adam", "adagrad", "lion")}
# DeepSpeed 0.20 asks. Told no, it uses zlib; not told, it would compile its own async_io.
_ANSWERS = {"async_io": {"has_fast_crc32": lambda: False}}


class LoadedOp:
    """opforge's module for an op. What it lacks stays DeepSpeed's.

    DeepSpeed's functions look an optimizer up by its id, and crash on one that they do not know.
    So its module, once it is loaded, is given every optimizer that ours has.
    """

    def __init__(self, ours: ModuleType, their_builder: Any) -> None:
        vars(self).update(_ANSWERS.get(their_builder.NAME, {}))
        vars(self).update({name: getattr(ours, name) for name in ours.__all__})
        self.__name__ = ours.__name__
        self._their_builder = their_builder
        self._theirs: Any = None
        self._optimizers: dict[int, tuple[str, tuple[Any, ...]]] = {}
        for create in _LIFETIMES.keys() & vars(self).keys():
            destroy = _LIFETIMES[create]
            vars(self)[create] = functools.partial(self._create, getattr(ours, create), create)
            vars(self)[destroy] = functools.partial(self._destroy, getattr(ours, destroy), destroy)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._theirs is None:
            self._load_theirs(name)
        return getattr(self._theirs, name)

    def _create(self, ours: Callable[..., int], name: str, number: int, *settings: Any) -> int:
        status = ours(number, *settings)
        self._optimizers[number] = name, settings
        if self._theirs is not None:
            getattr(self._theirs, name)(number, *settings)
        return status

    def _destroy(self, ours: Callable[..., int], name: str, number: int) -> int:
        if self._optimizers.pop(number, None) and self._theirs is not None:
            getattr(self._theirs, name)(number)
        return ours(number)

    def _load_theirs(self, wanted: str) -> None:
        builder = self._their_builder()
        if problem := own_ops.obstacle(builder):
            raise RuntimeError(
                f"opforge's {builder.name} has no {wanted}, and DeepSpeed's own {builder.name} "
                f"cannot be loaded for it: {problem}"
            )
        with own_ops.unpatched():
            theirs = builder.load(False)
        for number, (create, settings) in list(self._optimizers.items()):
            getattr(theirs, create)(number, *settings)
        self._theirs = theirs
