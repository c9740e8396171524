"""One extension's build, from what PyTorch would have written for ninja."""

import dataclasses
import fcntl
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from opforge import _native
from opforge._extensions import toolkit


def _is_cuda(source: str) -> bool:
    return Path(source).suffix in (".cu", ".cuh")


def cause_of(error: Exception) -> str:
    """The one line that says most about a failed build."""
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line for line in lines if "error" in line), lines[0])


def without_folders_of(home: str, flags: Iterable[str]) -> list[str]:
    """opforge adds the real folders, so that the stand-in's path is in no key."""
    kept: list[str] = []
    for flag in flags:
        if not flag.removeprefix("-I").removeprefix("-L").startswith(f"{home}/"):
            kept.append(flag)
        elif kept and kept[-1] in ("-I", "-L", "-isystem"):
            kept.pop()
    return kept


@dataclasses.dataclass
class Recipe:
    """`given` holds the arguments of PyTorch's ``_write_ninja_file``."""

    given: dict[str, Any]
    home: str

    def words(self, *names: str) -> list[str]:
        """The flags as a compiler would get them, through ninja and a shell."""
        text = " ".join(flag for name in names for flag in self.given.get(name) or [])
        return without_folders_of(self.home, shlex.split(text.replace("$$", "$")))

    def build(
        self,
        *,
        folder: Path,
        link_flags: list[str],
        output: Path,
        verbose: bool,
        link_objects: Callable[[], None] = lambda: None,
    ) -> None:
        """`link_objects` is what must follow ninja, where opforge cannot build it."""
        try:
            self._build(folder, link_flags, output, verbose)
        except (RuntimeError, ValueError) as error:
            with_cuda = bool(self.given["with_cuda"])
            if isinstance(error, _native.JitDisabled) or not toolkit.may_hand_over(with_cuda):
                raise RuntimeError(str(error)) from None
            tool = "nvcc" if with_cuda else "the C++ compiler"
            print(f"opforge: {output.name} goes to {tool}: {cause_of(error)}", file=sys.stderr)
            self._hand_over(verbose)
            link_objects()

    def _build(self, folder: Path, link_flags: list[str], output: Path, verbose: bool) -> None:
        name = output.name.partition(".")[0]
        if self.given.get("cuda_dlink_post_cflags") or self.given.get("with_sycl"):
            raise RuntimeError(
                f"cannot build the extension {name}: opforge links no device code (dlink), and "
                "compiles no SYCL"
            )
        with_cuda = bool(self.given["with_cuda"])
        for_nvcc = self.words("cuda_cflags", "cuda_post_cflags")
        for_gcc = self.words("cflags", "post_cflags")
        sources = []
        for source in self.given["sources"]:
            is_cuda = with_cuda and _is_cuda(source)
            sources.append(
                (str(Path(source).absolute()), is_cuda, for_nvcc if is_cuda else for_gcc)
            )
        needs_cuda = with_cuda or any(self.home in flag for flag in self.given["cflags"])
        cuda = toolkit.cuda_release() if needs_cuda else 0
        _native.build_extension(name, str(folder), sources, link_flags, str(output), cuda, verbose)
        # Or else ninja would take this module for one of its own.
        if self.given["library_target"]:
            (folder / ".ninja_log").unlink(missing_ok=True)

    def _hand_over(self, verbose: bool) -> None:
        theirs = toolkit.unpatched()
        given = dict(self.given)
        for name, flags in self.given.items():
            if name.endswith("flags") and flags is not None:
                given[name] = [flag.replace(self.home, theirs.CUDA_HOME or "") for flag in flags]
        if given["with_cuda"]:
            targets = theirs._get_cuda_arch_flags(self.words("cuda_cflags", "cuda_post_cflags"))
            for name in ("cuda_cflags", "cuda_dlink_post_cflags"):
                given[name] = given[name] and given[name] + targets
        folder = Path(given["path"]).parent
        # Unlike PyTorch's lock, this one ends with its process.
        with (folder / "opforge.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            theirs._write_ninja_file(**given)
            theirs._run_ninja_build(str(folder), verbose, "Error building the extension")
