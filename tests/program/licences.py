"""Finds the libraries that the build links, and checks that an install has their licence texts."""

import re
import subprocess

from sandbox import BUILD, ROOT

TEXTS = ROOT / "third-party-licences"
SHIPPED_TARGETS = ("opforge", "opforge_cli", "opforge_helper", "_native")

# The folders of those libraries that the build knows by another name.
FOLDERS = {
    "json": ["nlohmann-json"],
    "nanobind": ["nanobind", "robin-map"],
    "sodium": ["libsodium"],
    "sqlite3": ["sqlite"],
    "toml": ["tomlplusplus"],
    "uring": ["liburing"],
    "z": ["zlib"],
}
# Our own, the C library's parts, and NVIDIA's libraries, which are opened at run time.
NEEDS_NO_TEXT = {"opforge", "dl", "m", "pthread", "rt", "cuda", "nvrtc"}


def linked_libraries():
    """The names on the link lines, and those of the dependencies whose headers CMake looked for."""
    commands = subprocess.check_output(
        ["ninja", "-C", BUILD, "-t", "commands", *SHIPPED_TARGETS], text=True
    )
    files = re.findall(r"[/ ]lib([\w+-]+)\.(?:a|so)\b", commands)
    flags = re.findall(r" -l([\w+-]+)", commands)
    headers = re.findall(r"^OPFORGE_(\w+)_INCLUDE:", (BUILD / "CMakeCache.txt").read_text(), re.M)
    # These come as several archives each, such as libclangAST.a.
    family = re.compile(r"opforge|nanobind|clang|LLVM|.*")
    return {family.match(name)[0].lower() for name in files + flags + headers} - NEEDS_NO_TEXT


def texts_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


def assert_has_every_licence(installed):
    needed = {folder for name in linked_libraries() for folder in FOLDERS.get(name, [name])}
    assert {"fmt", "sqlite", "nanobind"} <= needed, "the build's libraries were not recognised"
    texts = texts_in(installed)
    # The compiler links its own runtime, so no command names that.
    assert (needed | {"gcc"}) - {path.parent.name for path, text in texts.items() if text} == set()
    assert texts == texts_in(TEXTS)
    assert (installed / "README.md").is_file()
