#!/usr/bin/env python3
"""Runs a compile with a precompiled header: tools/precompiled.py COMPILER ARGUMENT...

./dev has ccache put this before each compile that misses. So the build's commands, and with them
ccache's keys, name no precompiled header, and every build tree shares its objects with the others.

A source gets only headers that it includes anyway, so a missing #include is still an error.
"""

import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

PATHS = ["fmt/core.h", "chrono", "filesystem", "optional", "vector"]
COMMON = [*PATHS, "functional", "map", "memory", "set"]
# A source gets the first of these that it includes in full.
CHOICES = [
    ["CLI/CLI.hpp"],
    ["gmock/gmock.h"],
    ["nanobind/nanobind.h", "filesystem", "map", "memory", "optional", "vector"],
    ["nanobind/nanobind.h", "vector"],
    ["nlohmann/json.hpp", *COMMON],
    ["algorithm", "atomic", "mutex", "span", "variant", *COMMON],
    COMMON,
    ["algorithm", "map", "memory", "set", *PATHS],
    PATHS,
    ["filesystem", "optional", "vector"],
    ["chrono", "optional", "vector"],
    ["algorithm", "span", "vector"],
]
# No library's header reads the project's own macros.
OWN_MACRO = re.compile(r"-D(OPFORGE_|\w+_EXPORTS$)")


def files_in(rule: str) -> list[str]:
    """The prerequisites of a rule for make, as a compiler's -M writes it."""
    return shlex.split(rule.replace("\\\n", " ").partition(": ")[2])


def choose(source: Path, included: Sequence[str]) -> dict[str, str]:
    """The name and path of each header to precompile for a source that includes these files."""
    if "#define" in source.read_text().rpartition("#include")[0]:
        return {}  # The macro may be meant for a header.
    for names in CHOICES:
        paths = {name: path for name in names for path in included if path.endswith(f"/{name}")}
        if len(paths) == len(names):
            return paths
    return {}


def write_header(headers: dict[str, str], command: Sequence[str], parent: Path) -> Path:
    """Writes a header that includes these. Commands that can share its compiled form share it."""
    flags = [word for word in command if re.match(r"-(std|[DUOfgm])", word)]
    times = [(path, Path(path).stat().st_mtime_ns) for path in [command[0], *headers.values()]]
    folder = parent / hashlib.sha256(repr((flags, times)).encode()).hexdigest()[:16]
    header = folder / "precompiled.hpp"
    if not header.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / str(os.getpid())
        draft.write_text("".join(f"#include <{name}>\n" for name in headers))
        draft.rename(header)
    return header


def precompile(header: Path, command: Sequence[str]) -> None:
    compiled = header.with_suffix(".hpp.gch")
    with header.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not compiled.exists():
            draft = header.with_suffix(".draft")
            subprocess.run([*command, "-x", "c++-header", header, "-o", draft], check=True)
            draft.rename(compiled)


def take(command: list[str], flag: str) -> list[str]:
    """Removes a flag and its value from the command, and returns them."""
    index = command.index(flag)
    return [command.pop(index), command.pop(index)]


def main(command: list[str]) -> int:
    source = Path(command[-1])
    is_ours = any(map(OWN_MACRO.match, command))
    if not (is_ours and {"-MD", "-MF", "-MT", "-o"} <= set(command) and source.suffix == ".cpp"):
        return subprocess.call(command)

    # The preprocessor writes the build's list of dependencies, which is then the same as ever.
    rule, target, output = (take(command, flag) for flag in ("-MF", "-MT", "-o"))
    command = [word for word in command[:-1] if word not in ("-MD", "-c")]
    if status := subprocess.call([*command, "-M", *rule, *target, source]):
        return status

    shared = [word for word in command if not OWN_MACRO.match(word)]
    command += [*output, "-c", str(source)]
    if headers := choose(source, files_in(Path(rule[1]).read_text())):
        header = write_header(headers, shared, Path("precompiled"))
        precompile(header, shared)
        done = subprocess.run(
            [*command, "-include", str(header), "-Winvalid-pch"], capture_output=True
        )
        # GCC inlines a little differently then, and may warn of what cannot happen.
        if b"[-W" not in done.stderr:
            sys.stderr.buffer.write(done.stderr)
            return done.returncode
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
