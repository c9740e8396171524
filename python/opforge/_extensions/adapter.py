"""Replaces the parts of ``torch.utils.cpp_extension`` that need nvcc, GCC or ninja."""

import functools
import os
import threading
import uuid
from pathlib import Path
from typing import Any

import torch
from torch.torch_version import TorchVersion

from opforge._extensions import toolkit
from opforge._extensions.recipe import Recipe, without_folders_of

# The recipe that this thread's build has written, and not yet built.
_pending = threading.local()


class _NoBaton:
    """PyTorch's lock is a file, which a killed build leaves behind. The cache has its own."""

    def __init__(self, *_arguments: Any, **_options: Any) -> None:
        pass

    def try_acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _nothing(*_arguments: Any, **_options: Any) -> None:
    pass


def _write_whole(filename: str, new_content: str) -> None:
    """Other ranks may be reading it."""
    path = Path(filename)
    if not path.exists() or path.read_bytes() != new_content.encode():
        staged = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        staged.write_bytes(new_content.encode())
        staged.replace(path)


def _run_recipe(build_directory: str, verbose: bool, error_prefix: str) -> None:
    recipe: Recipe = _pending.recipe
    # Under setuptools there is no target, and `_link` follows.
    if target := recipe.given["library_target"]:
        folder = Path(build_directory).absolute()
        flags = recipe.words("ldflags")
        recipe.build(folder=folder, link_flags=flags, output=folder / target, verbose=verbose)


def _link(compiler: Any, original: Any, objects: list[str], output: str, **given: Any) -> None:
    """In place of setuptools' ``link_shared_object``."""
    recipe: Recipe = _pending.recipe

    def listed(name: str) -> list[str]:
        return [*(given.get(name) or []), *getattr(compiler, name)]

    flags = [
        *compiler.linker_so[next(i for i, w in enumerate(compiler.linker_so) if w[0] == "-") :],
        *(each for each in objects if each not in recipe.given["objects"]),
        *compiler.objects,
        *(f"-L{folder}" for folder in listed("library_dirs")),
        *(f"-Wl,-rpath,{folder}" for folder in listed("runtime_library_dirs")),
        *(f"-l{library}" for library in listed("libraries")),
        *(given.get("extra_postargs") or []),
    ]

    def link_objects() -> None:
        real = toolkit.unpatched().CUDA_HOME or ""
        folders = [each.replace(recipe.home, real) for each in given.get("library_dirs") or []]
        original(objects, output, **given | {"library_dirs": folders})

    # Relative paths among the linker's flags start at the project.
    recipe.build(
        folder=Path.cwd(),
        link_flags=without_folders_of(recipe.home, flags),
        output=Path(output).absolute(),
        verbose=False,
        link_objects=link_objects,
    )


def _adapt_command(command: Any) -> None:
    original = command.build_extensions

    @functools.wraps(original)
    def build_extensions(self: Any) -> None:
        self.use_ninja = self.force = True
        compiler = self.compiler
        # Python's own flags have -g, which doubles the time for what few would use.
        if "-g" not in os.environ.get("CFLAGS", "").split():
            compiler.compiler_so = [flag for flag in compiler.compiler_so if flag != "-g"]
        compiler.link_shared_object = functools.partial(
            _link, compiler, compiler.link_shared_object
        )
        original(self)

    command.build_extensions = build_extensions


def adapt(module: Any) -> None:
    # Its extensions are for another maker's GPUs.
    if torch.version.hip or module._run_ninja_build is _run_recipe:
        return
    home = toolkit.stand_in() if torch.version.cuda else "/no CUDA"

    def write_recipe(**given: Any) -> None:
        _pending.recipe = Recipe(given, home)

    if torch.version.cuda:
        vars(module).update(CUDA_HOME=home, _find_cuda_home=lambda: home)
    vars(module).update(
        FileBaton=_NoBaton,
        _maybe_write=_write_whole,
        _write_ninja_file=write_recipe,
        _run_ninja_build=_run_recipe,
        _get_cuda_arch_flags=lambda cflags=None: [],
        _check_cuda_version=_nothing,
        _check_and_build_extension_h_precompiler_headers=_nothing,
        remove_extension_h_precompiler_headers=_nothing,
        get_compiler_abi_compatibility_and_version=lambda _compiler: (True, TorchVersion("0.0.0")),
        is_ninja_available=lambda: True,
        verify_ninja_availability=_nothing,
    )
    # Where the class is made on demand, asking for it by name would import Cython.
    _adapt_command(vars(module).get("_BUILD_EXTENSION_CLASS") or module.BuildExtension)


def patch(module: Any) -> None:
    """For PyTorch's own, whose users may also look for nvcc themselves."""
    adapt(module)
    if torch.version.cuda:
        toolkit.offer_nvcc(module.CUDA_HOME)


@functools.cache
def own_copy() -> Any:
    """An adapted copy, which leaves PyTorch's own as it is."""
    with toolkit.quietly():
        from torch.utils import cpp_extension

    module = toolkit.fresh_copy()
    # A name can be loaded only once, whichever of the two loads it.
    module.JIT_EXTENSION_VERSIONER = cpp_extension.JIT_EXTENSION_VERSIONER
    adapt(module)
    return module
