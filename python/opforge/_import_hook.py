"""Runs a function on a module as soon as that module has been imported."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

Hook = Callable[[ModuleType], None]


class _Loader(importlib.abc.Loader):
    def __init__(self, inner: Any, hook: Hook, main: str | None) -> None:
        self._inner = inner
        self._hook = hook
        self._main = main

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        module: ModuleType | None = self._inner.create_module(spec)
        return module

    def exec_module(self, module: ModuleType) -> None:
        self._inner.exec_module(module)
        self._hook(module)

    def get_code(self, name: str) -> CodeType | None:
        """What ``python -m`` runs. The module's own code would run with no hook after it."""
        if self._main is None:
            code: CodeType | None = self._inner.get_code(name)
            return code
        return compile(f"from {name} import {self._main}; {self._main}()", f"<{name}>", "exec")


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, hooks: Mapping[str, Hook], mains: Mapping[str, str]) -> None:
        self._hooks = hooks
        self._mains = mains

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._hooks:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader, self._hooks[name], self._mains.get(name))
                return spec
        return None


def when_imported(hooks: Mapping[str, Hook], mains: Mapping[str, str]) -> None:
    """Call each hook, in order, on its module: now if it is loaded, and whenever it is imported.

    For a module that is a program too, `mains` names the function that ``python -m`` is to call.
    """
    sys.meta_path.insert(0, _Finder(hooks, mains))
    for name, hook in hooks.items():
        if sys.modules.get(name) is not None:
            hook(sys.modules[name])
