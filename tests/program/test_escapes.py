"""No text of a source, a name or a remote gets to command a terminal."""

import json
import os
import pty
import sys

import pytest
from sandbox import KERNEL, USE_OP

CODES = "\x1b[2J\x07\x9b1m"
SPELLED = r"\x1b[2J\x07\u009b1m"
BROKEN = f"oops // {CODES}\n{KERNEL}"


def assert_spelled_out(text):
    assert SPELLED in text
    assert not set(text) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("command", "source", "status"),
    [
        ("build", BROKEN, 1),
        ("build", f'#warning "{CODES}"\n{KERNEL}', 0),
        ("check", f'#error "{CODES}"\n{KERNEL}', 1),
    ],
    ids=["error", "warning", "check"],
)
def test_those_of_a_source_are_spelled_out(box, command, source, status):
    result = box.run(command, box.op(source), "--arch", "8.0", status=status)
    assert_spelled_out(result.stdout + result.stderr)


def test_those_of_a_name_or_an_argument_are_spelled_out(box):
    path = box.file(KERNEL.replace("*b;", "c;"), f"{CODES}/pair.cu")
    assert_spelled_out(box.run("check", path, "--arch", "8.0", status=1).stdout)
    assert_spelled_out(box.run("cache", "stats", OPFORGE_CACHE_DIR=path.parent).stdout)
    assert_spelled_out(box.run("report", f"--{CODES}", status=2).stderr)


def test_json_keeps_them_as_data(box):
    folder = box.folder / f"{CODES}\x7f"
    text = box.run("cache", "stats", "--json", OPFORGE_CACHE_DIR=folder).stdout
    assert text.isascii()
    assert json.loads(text)["folders"] == [str(folder)]


def test_exceptions_have_none(box):
    box.fake_gpus("80")
    assert_spelled_out(box.execute(USE_OP, "text", BROKEN, "0", "0", status=1).stderr)
    script = f"import opforge; opforge.compile({BROKEN!r}).pair.prepare(0)"
    assert_spelled_out(box.execute(sys.executable, "-c", script, status=1).stderr)


def test_a_workers_log_and_its_answer_have_none(box, cluster):
    worker = cluster.start_worker()
    result = box.run("build", box.op(BROKEN), "--arch", "8.0", OPFORGE_NVRTC="none", status=1)
    assert_spelled_out(result.stderr)
    assert "\x1b" not in worker.log()


def test_our_own_colours_still_reach_a_terminal(box):
    ours, theirs = pty.openpty()
    box.execute(box.program, "check", box.op(), "--arch", "8.0", stdout=theirs)
    os.close(theirs)
    assert "sm_80: \x1b[32mbuilds\x1b[0m" in os.read(ours, 4096).decode()
    os.close(ours)
