"""Runs clang-tidy on those of these sources that have not yet passed as they are.

python tools/tidy.py SOURCE... [-- ARGUMENT...]

The arguments go to clang-tidy. Sources with the same flags are joined into units, so that the
libraries' headers are parsed once for all of them. A unit with a finding is halved until its
sources stand alone, and only their results count. Under OPFORGE_TEST_FULL=1 each is checked alone.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from precompiled import files_in

FULL = os.environ.get("OPFORGE_TEST_FULL") == "1"
WORK = Path("build/lint")
START = time.time()
UNIT_SIZE = 16
# readability-duplicate-include forgets the earlier includes at an #undef.
SEAM = "\n#undef OPFORGE_NEXT_SOURCE\n"


class Source(NamedTuple):
    path: Path
    text: str
    flags: str
    configs: list[str]
    # The file that lists what clang-tidy had read when this source last passed.
    record: Path


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else ""


def flags_by_source() -> dict[Path, str]:
    entries = json.loads((WORK / "compile_commands.json").read_text())
    return {Path(entry["file"]): entry["command"].partition(" -o ")[0] for entry in entries}


def read_sources(names: Iterable[str], arguments: Sequence[str]) -> list[Source]:
    tool = subprocess.check_output(["clang-tidy", "--version"]), digest_of(__file__)
    flags = flags_by_source()
    sources = []
    for path in sorted(Path(name).resolve() for name in names):
        text = path.read_text()
        configs = [each for up in path.parents if (each := digest_of(f"{up}/.clang-tidy"))]
        key = repr((tool, arguments, configs, flags.get(path), path, text))
        record = WORK / "passed" / hashlib.sha256(key.encode()).hexdigest()
        sources.append(Source(path, text, flags.get(path, ""), configs, record))
    return sources


def has_passed(source: Source) -> bool:
    if FULL or not source.record.exists():
        return False
    headers = json.loads(source.record.read_text())
    return all(digest_of(path) == digest for path, digest in headers.items())


@functools.cache
def private_names(text: str) -> set[str]:
    """What a source declares for itself. In formatted code, those lines are not indented."""
    unnamed = "".join(re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.M | re.S))
    declared = re.findall(
        r"(?m)^(?!template|static_assert|TEST)\w.*?(\w+)(?:[({;]| [={:])", unnamed
    )
    borrowed = re.findall(r"\busing [\w:]+::(\w+);", text)
    return {*declared, *borrowed, *re.findall(r"(?m)^int (main)\(", text)}


@functools.cache
def words_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![.>])\b\w+", re.sub(r'"(?:\\.|[^"\n])*"|//.*', "", text)))


def can_follow(earlier: Source, later: Source) -> bool:
    """Whether the later source means the same after the earlier one as it does alone."""
    return (
        earlier.flags == later.flags != ""
        and earlier.configs == later.configs
        and "#define" not in earlier.text + later.text
        and not private_names(earlier.text) & words_in(later.text)
    )


def join(sources: Iterable[Source]) -> list[list[Source]]:
    units: list[list[Source]] = []
    for source in sources:
        for unit in [] if FULL else units:
            if len(unit) < UNIT_SIZE and all(can_follow(each, source) for each in unit):
                unit.append(source)
                break
        else:
            units.append([source])
    return sorted(units, key=len, reverse=True)


def record_pass(unit: Sequence[Source], headers: Sequence[str]) -> None:
    digests = json.dumps({path: digest_of(path) for path in headers})
    # clang-tidy may have read another version of a header that was edited during this run.
    if all(Path(path).stat().st_mtime < START for path in headers):
        for source in unit:
            draft = source.record.with_suffix(f".{os.getpid()}")
            draft.write_text(digests)
            draft.rename(source.record)


def check(unit: Sequence[Source], arguments: Sequence[str]) -> str:
    """Returns the findings. Where there are none, records the pass."""
    first = str(unit[0].path)
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay, rule = (Path(folder, name) for name in ("joined", "overlay", "rule"))
        # The unit takes its first source's place, and so gets its flags and its .clang-tidy.
        joined.write_text(SEAM.join(source.text for source in unit))
        root = {"type": "file", "name": first, "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": [root]}))
        options = ["--quiet", f"--vfsoverlay={overlay}", f"--extra-arg=-Wp,-MD,{rule}"]
        command = ["clang-tidy", *options, first, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            if len(unit) > 1:
                half = len(unit) // 2
                return check(unit[:half], arguments) + check(unit[half:], arguments)
            return f"{done.stdout}{done.stderr}clang-tidy failed on {first}\n"
        record_pass(unit, [path for path in files_in(rule.read_text()) if path != first])
    return ""


def main(words: list[str]) -> int:
    end = words.index("--") if "--" in words else len(words)
    arguments = words[end + 1 :]
    (WORK / "passed").mkdir(parents=True, exist_ok=True)
    sources = read_sources(words[:end], arguments)
    due = [source for source in sources if not has_passed(source)]
    units = join(due)
    print(f"clang-tidy: {len(due)} of {len(sources)} sources to check, in {len(units)} runs")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda unit: check(unit, arguments), units))
    sys.stderr.write(findings)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
