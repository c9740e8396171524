"""Ctrl-C, exits, long waits, closed streams and limits, for the program, C++ and Python.

A wait here is for something that is stopped, so one that Ctrl-C does not end never ends.
"""

import contextlib
import os
import shutil
import signal
import socket
import sqlite3
import sys
import time
from pathlib import Path

import pytest
from redis_server import read_until
from sandbox import (
    BUILD,
    KERNEL,
    SLOW_KERNEL,
    SLOWISH_KERNEL,
    USE_OP,
    children_of,
    is_running,
    wait_until,
    warnings_in,
)

PREPARE = "opforge.load('op').pair.prepare(0)"


def start_python(box, call, **env):
    """It stays after Ctrl-C, so that a test can see what it still holds."""
    script = f"""if True:
        import opforge, signal, sys
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr, flush=True)
            signal.pause()"""
    box.fake_gpus("80")
    return box.start(sys.executable, "-c", script, OPFORGE_LOG="debug", **env)


def interrupt(process):
    os.killpg(process.pid, signal.SIGINT)
    read_until(process, "interrupted")


def child_of(process, program="opforge-helper"):
    def find():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in children_of(process)}
            return next((pid for pid, name in names.items() if name.strip() == program), None)
        return None

    return wait_until(find)


def stop_compile(process, program="opforge-helper"):
    read_until(process, "compiling")
    os.kill(child := child_of(process, program), signal.SIGSTOP)
    return child


def start_stopped_holder(box, **env):
    command = (box.program, "build", box.op(SLOW_KERNEL), "--arch", "8.0")
    holder = box.start(*command, OPFORGE_LOG="debug", **env)
    return holder, stop_compile(holder)


@pytest.mark.parametrize(
    "call",
    [PREPARE, "opforge.load('op').pair(0, 0, grid=1, block=1)", "opforge.report('8.0 9.0')"],
    ids=["prepare", "launch", "threads"],
)
def test_ctrl_c_ends_a_compile_in_python_and_leaves_nothing_held(box, call):
    box.op(SLOW_KERNEL)
    python = start_python(box, call)
    helper = stop_compile(python)
    interrupt(python)
    assert not is_running(helper)
    assert children_of(python) == []
    assert list((box.cache / "v1/locks").iterdir()) == []


def test_a_kernel_compiles_after_its_first_compile_was_interrupted(box):
    box.op(SLOWISH_KERNEL)
    script = """if True:
        import opforge
        kernel = opforge.load("op").pair
        try:
            kernel.prepare(0)
        except KeyboardInterrupt:
            print("then", kernel.prepare(0)["target"])"""
    box.fake_gpus("80")
    python = box.start(sys.executable, "-c", script, OPFORGE_LOG="debug")
    stop_compile(python)
    python.send_signal(signal.SIGINT)
    assert box.finish(python).stdout == "then sm_80\n"


def test_a_handler_that_raises_nothing_runs_and_the_compile_goes_on(box):
    handler = "lambda *_: print('handled', file=sys.stderr, flush=True)"
    python = start_python(box, f"signal.signal(signal.SIGINT, {handler}); opforge.report('8.0')")
    helper = stop_compile(python)
    os.killpg(python.pid, signal.SIGINT)
    read_until(python, "handled")
    os.kill(helper, signal.SIGCONT)
    read_until(python, "compiled")


def test_a_wait_for_a_lock_names_the_holder_and_ends_at_ctrl_c(box):
    holder, _ = start_stopped_holder(box)
    holder.send_signal(signal.SIGSTOP)
    program = box.start(box.program, "build", "op", "--arch", "8.0")
    python = start_python(box, PREPARE)
    for waiter in (program, python):
        read_until(waiter, f"note: waiting for process {holder.pid} on {socket.gethostname()},")
        interrupt(waiter)
    box.finish(program, status=-signal.SIGINT)


def test_waits_for_a_lease_and_a_worker_name_them_and_end_at_ctrl_c(box, cluster):
    holder, _ = start_stopped_holder(box)
    worker = cluster.start_worker()
    waiters = {
        f"waiting for process {holder.pid} on": start_python(box, PREPARE, **cluster.node()),
        f"{socket.gethostname()}:{worker.pid}": start_python(box, PREPARE, **cluster.bare_node()),
    }
    for name, waiter in waiters.items():
        read_until(waiter, name)
        interrupt(waiter)


def test_ctrl_c_gives_up_a_lease(box, cluster):
    box.op(SLOW_KERNEL)
    python = start_python(box, PREPARE, OPFORGE_TEST_LEASE="1h")
    stop_compile(python)
    assert cluster.keys("lease")
    interrupt(python)
    wait_until(lambda: not cluster.keys("lease"))


def test_ctrl_c_does_not_wait_for_a_silent_server(box, cluster):
    box.op(SLOW_KERNEL)
    box.env["OPFORGE_REMOTE_TIMEOUT"] = "1h"
    holder = start_python(box, PREPARE)
    stop_compile(holder)
    cluster.server.send_signal(signal.SIGSTOP)
    asker = start_python(box, PREPARE, **cluster.node())
    read_until(asker, "cache miss")
    for python in (holder, asker):
        interrupt(python)


def test_ctrl_c_does_not_wait_for_the_name_of_the_server(box, cluster):
    box.op()
    box.env["OPFORGE_REMOTE"] = f"redis://localhost:{cluster.port}"
    python = start_python(box, PREPARE, **box.faults("no_names", under="localhost"))
    read_until(python, "cache miss")
    interrupt(python)


def test_ctrl_c_ends_a_wait_for_the_index(box):
    box.compiles(box.op(), "-DOTHER")
    with contextlib.closing(sqlite3.connect(box.cache / "v1/index.sqlite")) as index:
        index.execute("BEGIN EXCLUSIVE")
        python = start_python(box, PREPARE)
        read_until(python, "compiled")
        python.send_signal(signal.SIGINT)
        assert python.stderr.readline() == "interrupted\n"


def test_the_library_sets_no_signal_handler_while_it_compiles(box):
    box.fake_gpus("80")
    host = box.start(USE_OP, "adam", OPFORGE_LOG="debug")
    helper = stop_compile(host)
    caught = Path(f"/proc/{host.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    assert int(caught, 16) % 2**31 == 0  # The signals above 31 are the C library's.
    assert "libnvrtc" not in Path(f"/proc/{host.pid}/maps").read_text()
    os.kill(helper, signal.SIGCONT)
    assert box.finish(host).stdout == "compiled 1\n"


def test_without_the_helper_a_built_in_op_still_compiles(box):
    prefix = box.folder / "prefix"
    shutil.copytree(BUILD / "lib", prefix / "lib", symlinks=True, ignore=lambda *_: ["opforge"])
    (prefix / "tests").mkdir()
    box.fake_gpus("80")
    assert box.execute(shutil.copy(USE_OP, prefix / "tests"), "adam").stdout == "compiled 1\n"


def test_python_exits_while_a_daemon_thread_compiles(box):
    """The exit lingers until the compile is done, so that the thread asks for the GIL."""
    script = """if True:
        import opforge, os, sys, threading, time
        kernel = opforge.load("op").pair
        threading.Thread(target=kernel.prepare, args=(0,), daemon=True).start()
        class Lingering:
            def __del__(self, write=os.write, read=os.read, gate=os.open("gate", os.O_RDWR)):
                write(2, b"exiting\\n")
                read(gate, 1)
        sys.modules["lingering"] = Lingering()
        while not os.listdir("cache/v1/locks"):
            time.sleep(0.001)"""
    box.compiles(box.op())
    box.op(SLOWISH_KERNEL)
    box.fake_gpus("80")
    os.mkfifo(box.folder / "gate")
    python = box.start(sys.executable, "-c", script)
    read_until(python, "exiting")
    wait_until(lambda: not any((box.cache / "v1/locks").iterdir()))
    time.sleep(0.5)
    assert python.poll() is None, python.stderr.read()
    (box.folder / "gate").write_text("x")
    assert box.finish(python).stderr == ""


def test_a_thread_of_cpp_compiles_after_the_statics_are_gone(box):
    assert box.execute(USE_OP, "exit", MALLOC_PERTURB_=165).stdout == "compiled 2\n"


@pytest.mark.parametrize("closing", ["2>&-", "0<&- 1>&- 2>&-"])
def test_no_file_takes_the_place_of_a_closed_stream(box, cluster, closing):
    box.fake_gpus("80")
    command = (USE_OP, "pair", box.op(SLOW_KERNEL), "0", "0")
    host = box.start("sh", "-c", f'exec "$@" {closing}', "sh", *command, OPFORGE_LOG="debug")
    wait_until(lambda: cluster.keys("lease"))
    child_of(host)
    streams = {int(each[0]) for each in closing.split()}
    taken = [path for path in Path(f"/proc/{host.pid}/fd").iterdir() if int(path.name) in streams]
    assert not any(word in str(path.resolve()) for path in taken for word in ("cache", "socket"))


def test_a_closed_stdout_is_still_an_error(box):
    result = box.execute("sh", "-c", 'exec "$@" >&-', "sh", box.program, "cache", "stats", status=1)
    assert "cannot write to stdout" in result.stderr


def test_a_warning_to_a_closed_pipe_does_not_end_the_host(box):
    reading, writing = os.pipe()
    os.close(reading)
    box.fake_gpus("80")
    box.execute(USE_OP, "adam", stderr=writing, OPFORGE_CACHE_SIZE="lots")
    os.close(writing)


@pytest.mark.parametrize("blocks", [0, 4])
def test_a_limit_on_the_size_of_files_is_a_full_disk(box, blocks):
    limited = ("sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh")
    box.fake_gpus("80")
    result = box.execute(*limited, USE_OP, "adam", FAKE_CUDA_LOG=None)
    assert result.stdout == "compiled 1\n"
    (warning,) = warnings_in(result)
    assert "File too large" in warning or "index" in warning
    build = box.execute(*limited, box.program, "build", box.op(), "--arch", "8.0", status=1)
    assert "nothing was kept" in build.stderr


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGSEGV])
def test_the_hint_about_a_runaway_macro_is_for_a_crash_alone(box, sign):
    path = box.file("".join(f"__device__ int f{n}();\n" for n in range(50_000)) + KERNEL)
    build = box.start(box.program, "build", path, "--arch", "8.0")
    os.kill(child_of(build, "opforge-inspect"), sign)
    errors = box.finish(build, status=1).stderr
    assert f"opforge-inspect was ended by signal {sign}" in errors
    assert ("runs away" in errors) == (sign == signal.SIGSEGV)
