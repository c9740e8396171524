"""Says what each test file depends on, as a key that changes whenever one of those inputs does.

A test file depends on the machine, the environment, every file of the checkout and every product of
the build. The only exceptions are those in `NARROW`, so a new kind of file is an input of them all.
"""

import functools
import hashlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

PYTEST = r'"pytest"|pytest\.main|(from|import) test_'
PYTHON = r"executable|torch|(from|import) opforge"

# Paths, and the words of which a test must have one to read them. Its helpers' words count too.
# The first row that matches a path decides.
NARROW = [
    (r"tests/data/.*|tools/(inputs|unchanged)\.py", ""),
    (r".*\.md", r"\.md\b"),
    (r"tests/\w+/test_\w+\.py", PYTEST),
    (r"tests/(unit|gpu|support|tools)/.*\.[ch]pp", "OPFORGE_DEVELOPER"),
    (r"(bench/|build/bin/opforge_bench).*", r"bench\b|OPFORGE_DEVELOPER"),
    # Other tests see host code only through the build's products.
    (r".*\.[ch]pp", "cmake"),
    (r"tools/precompiled\.py", r'cmake|"tools'),
    (r"tools/.*|(.*/)?\.clang-(format|tidy)", r'"tools|\.clang-'),
    (r"(python|build/python|tests/pytorch)/.*", PYTHON),
    (r"build/tests/(unit|gpu)_tests", r"\b(unit|gpu)_tests"),
]
PRODUCTS = ["bin/*", "lib/**/*", "python/**/*", "tests/*", "tests/fake_driver/*", "CMakeCache.txt"]
# These differ between two runs, or two terminals, and no test's outcome follows from them.
PASSING_VARIABLES = re.compile(
    r"_|OLDPWD|SHLVL|OPFORGE_CACHE_DIR|WINDOWID|(SSH|TMUX|XDG_SESSION).*"
)


def digest_of(path: Path) -> str:
    """Of a file's mode and content."""
    return f"{path.stat().st_mode:o} {hashlib.sha256(path.read_bytes()).hexdigest()}"


@functools.cache
def machine() -> str:
    """The system, its packages, its GPUs and Python's packages, before tests extend sys.path."""
    facts = [Path("/var/lib/dpkg/status"), *Path("/proc/driver/nvidia").glob("version")]
    packages = [
        (path, path.stat().st_mtime_ns)
        for folder in sys.path
        for path in sorted(Path(folder).glob("*.dist-info"))
    ]
    devices = sorted(Path("/dev").glob("nvidia*"))
    digests = [digest_of(path) for path in facts if path.exists()]
    return repr((platform.uname()[:5], os.getuid(), sys.version, digests, packages, devices))


def files_of(root: Path) -> Iterator[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=root, text=True).split("\0"):
        yield root / name
    for pattern in PRODUCTS:
        yield from (path for path in (root / "build").glob(pattern) if path.suffix != ".pyc")


def words_of(test: Path, root: Path) -> str:
    """The text of a test file, its conftest.py files and the helpers that any of these import."""
    modules = list(root.glob("tests/*/*.py"))
    found = [test, *test.parent.glob("conftest.py"), *root.glob("tests/conftest.py")]
    for path in found:
        names = re.findall(r"(?m)^\s*(?:from|import) (\w+)", path.read_text())
        found += [each for each in modules if each.stem in names and each not in found]
    return "".join(path.read_text() for path in found)


def word_needed_for(name: str) -> str:
    return next((word for paths, word in NARROW if re.fullmatch(paths, name)), "")


def keys_of_test_files(root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """By path from the root."""
    digests = {
        str(path.relative_to(root)): digest_of(path)
        for path in sorted(files_of(root))
        if path.is_file()
    }
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, digest in digests.items():
        groups.setdefault(word_needed_for(name), []).append((name, digest))
    variables = [each for each in environment.items() if not PASSING_VARIABLES.fullmatch(each[0])]
    shared = machine(), sorted(variables)

    keys = {}
    for test in root.glob("tests/*/test_*.py"):
        words = words_of(test, root)
        read = [files for word, files in groups.items() if re.search(word, words)]
        key = hashlib.sha256(repr((test, words, shared, read)).encode())
        keys[str(test.relative_to(root))] = key.hexdigest()
    return keys
