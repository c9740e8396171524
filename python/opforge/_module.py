"""Users' own kernels: ``opforge.load`` and ``opforge.compile``."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from opforge import _native
from opforge._templates import Chooser, Outlined
from opforge.ops.op_builder import _BUILDERS

_Path = str | bytes | os.PathLike[str]
_Defines = Mapping[str, object] | Iterable[str]


class Kernel(_native.Launcher):
    """A kernel's name. Call it to launch:

    ``kernel(*arguments, grid, block, shared_bytes=0, stream=None, cluster=None,
    cooperative=False, device=None, strided=False)``

    Arguments go by position or by keyword, and are checked against the kernel's parameters.
    Template arguments come from the arrays' dtypes, from keywords, or from ``kernel[...]``.
    """

    def __init__(self, chooser: Chooser) -> None:
        super().__init__(chooser.choose, chooser.template_names())
        self._chooser = chooser
        self._chosen: _native.Kernel | None = None

    def __getitem__(self, arguments: object) -> "Kernel":
        """Return the kernel with its next template arguments given: ``scale[torch.half, 4]``."""
        return self.specialize(*(arguments if isinstance(arguments, tuple) else (arguments,)))

    def __iter__(self) -> None:
        raise TypeError("a kernel is not iterable")

    def __repr__(self) -> str:
        return f"<opforge.Kernel {self._chooser.name}>"

    def specialize(self, /, *by_place: object, **by_name: object) -> "Kernel":
        """Return the kernel with some template arguments given.

        Each is a dtype, an integer, a bool, or C++ in a string.
        """
        return Kernel(self._chooser.narrowed(by_place, by_name))

    def prepare(self, device: object = None) -> dict[str, Any]:
        """Compile and load now, not at the first launch.

        Returns ``target``, ``max_threads``, ``registers``, ``spill_bytes`` and ``params``.
        """
        return self._only().prepare(device)

    def handle(self, device: object = None) -> int:
        """Return the driver's ``CUfunction``, which is valid for as long as this object lives."""
        return self._only().handle(device)

    def _only(self) -> _native.Kernel:
        if self._chosen is None:
            self._chosen = self._chooser.choose(None, {})
        return self._chosen


class Module:
    """A file, a folder or a string. Its kernels are its attributes, and its items."""

    def __init__(self, op: _native.Op) -> None:
        self._op = op
        self._outline: list[Outlined] | None = None

    def __repr__(self) -> str:
        return f"<opforge.Module {os.fsdecode(self._op.name())}>"

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__") or name in ("_op", "_outline"):
            raise AttributeError(name)
        try:
            kernel = self.kernel(name)
        except ValueError as error:
            raise AttributeError(str(error)) from None
        setattr(self, name, kernel)
        return kernel

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(each["name"].split("::")[-1] for each in self._kernels())]

    def __getitem__(self, name: str) -> Kernel:
        return self.kernel(name)

    def kernel(self, name: str) -> Kernel:
        """Return a kernel by its C++ name: ``scale``, ``ns::scale<float>``, ``add(int*, int)``."""
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name is a str, not {type(name).__name__}")
        kernels = [each for each in self._kernels() if each["name"] == name] or [
            each for each in self._kernels() if each["name"].endswith(f"::{name}")
        ]
        kernel = Kernel(Chooser(self._op, name, kernels))
        if not kernels and not self._has_variants_of(name):
            kernel._only()
        return kernel

    def variants(self) -> list[str]:
        """Return each plain kernel, and each instance of a template that the source itself has."""
        return self._op.variants()

    def write(self, variable: str, value: object, device: object = None) -> None:
        """Set a ``__constant__`` or ``__device__`` variable, for every kernel of the module.

        The value is an array on the CPU or a GPU, or anything that a parameter of that type takes.
        It waits for the work queued on the device.
        """
        self._op.write(variable, value, device)

    def read(self, variable: str, out: Any, device: object = None) -> Any:
        """Fill the array ``out`` from the start of a variable, and return it."""
        self._op.read(variable, out, device)
        return out

    def _kernels(self) -> list[Outlined]:
        if self._outline is None:
            self._outline = json.loads(self._op.outline() or "{}").get("kernels", [])
        return self._outline or []

    def _has_variants_of(self, name: str) -> bool:
        return self._op.has_manifest() and any(
            variant.startswith(f"{name}<") for variant in self.variants()
        )


def _listed(values: Any, what: str, kind: Any = str) -> list[Any]:
    if isinstance(values, str | bytes | os.PathLike):
        raise TypeError(f"{what} takes a list, as in [{values!r}]")
    listed = list(values)
    for value in listed:
        if not isinstance(value, kind):
            raise TypeError(f"{what} takes strings, and was given {value!r}")
    return listed


def _flags(
    include_folders: Iterable[_Path], defines: _Defines, options: Iterable[str]
) -> tuple[list[bytes], list[str], list[str]]:
    if isinstance(defines, Mapping):
        defines = [
            name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
            for name, value in defines.items()
        ]
    return (
        [os.fsencode(folder) for folder in _listed(include_folders, "include_folders", object)],
        _listed(defines, "defines"),
        _listed(options, "options"),
    )


def _encoded(text: str | bytes, what: str) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"{what} must be a str or bytes, not {type(text).__name__}")
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def load(
    name_or_path: _Path,
    *,
    include_folders: Iterable[_Path] = (),
    defines: _Defines = (),
    options: Iterable[str] = (),
) -> Any:
    """Return the ``Module`` of a .cu file, or of a folder that has an op.toml.

    Each kernel is compiled when it is first launched. ``defines`` is a dict, or a list of ``NAME``
    and ``NAME=VALUE``; ``options`` are NVRTC's. The name of a built-in op gives what its builder in
    ``opforge.ops.op_builder`` loads; ``builtin:NAME`` is never taken for a path.
    """
    flags = _flags(include_folders, defines, options)
    path = os.fsencode(name_or_path)
    if isinstance(name_or_path, str) and (name := _native.builtin_meant_by(path)) in _BUILDERS:
        if any(flags):
            raise ValueError(f"{name} is built in: it takes no folders, defines or options")
        return _BUILDERS[name]().load()
    return Module(_native.load(path, *flags))


def compile(
    source: str | bytes,
    name: str = "source",
    *,
    headers: Mapping[str, str | bytes] | None = None,
    include_folders: Iterable[_Path] = (),
    defines: _Defines = (),
    options: Iterable[str] = (),
) -> Module:
    """Return the ``Module`` of device code in a string, as NVRTC takes it.

    Errors call it ``name``. ``headers`` has the text of each by the name that includes it. The rest
    is as for ``load``. A kernel is unloaded once nothing refers to it.
    """
    if not isinstance(name, str) or not isinstance(headers or {}, Mapping):
        raise TypeError("name takes a str, and headers a dict of texts by name")
    texts = {header: _encoded(text, header) for header, text in (headers or {}).items()}
    flags = _flags(include_folders, defines, options)
    return Module(_native.compile(name, _encoded(source, "source"), texts, *flags))
