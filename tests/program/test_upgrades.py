"""NVRTC and CUDA's headers are replaced under a process that is running."""

import os
import shutil
import signal
import sys

import pytest
from redis_server import read_until
from sandbox import KERNEL, SLOWISH_KERNEL, children_of, wait_until


@pytest.fixture
def cuda(box, nvrtc12):
    """An install of NVRTC 12.0 and its headers, in which a test may replace files."""
    prefix = box.folder / "cuda"
    shutil.copytree(nvrtc12.parent, prefix / "lib", copy_function=os.symlink)
    headers = box.json("report", "--hide_operator_status", OPFORGE_NVRTC=nvrtc12)["cuda_headers"]
    shutil.copytree(headers["path"], prefix / "include")
    box.env["OPFORGE_NVRTC"] = prefix
    return prefix


def build_id(box):
    return box.json("report", "--hide_operator_status")["nvrtc"]["build_id"]


def install_patch_level(box, cuda):
    """All that tells two patch levels apart from the outside is the build-id."""
    old = bytes.fromhex(build_id(box))
    library = cuda / "lib/libnvrtc.so.12"
    (cuda / "new").write_bytes(library.read_bytes().replace(old, old[::-1]))
    (cuda / "new").replace(library)
    return old[::-1].hex()


def compilers_in(box, **env):
    return [entry["compiler"] for entry in box.json("cache", "list", **env)["entries"]]


def test_a_worker_stores_under_the_key_of_the_nvrtc_that_compiled(box, cluster, cuda, nvrtc12):
    cluster.start_worker(OPFORGE_TEST_LEASE="1h")
    new = install_patch_level(box, cuda)
    bare = cluster.bare_node()
    assert box.compiles(box.op(), **bare) == 1
    assert compilers_in(box, **bare) == [f"NVRTC 12.0 ({new[:8]})"]
    assert box.compiles("op", **cluster.node()) == 0
    assert box.compiles("op", **cluster.node(OPFORGE_NVRTC=nvrtc12)) == 1


def test_a_worker_goes_on_with_another_release(box, cluster, cuda, nvrtc13):
    cluster.start_worker(OPFORGE_TEST_LEASE="1h")
    shutil.rmtree(cuda / "lib")
    (cuda / "lib").symlink_to(nvrtc13.parent)
    bare = cluster.bare_node()
    assert box.compiles(box.op(), **bare) == 1
    assert compilers_in(box, **bare)[0].startswith("NVRTC 13.0")
    assert [worker["nvrtc"] for worker in cluster.stats()["workers"]] == [["13.0"]]


def test_a_job_for_the_old_release_goes_to_a_worker_that_still_has_it(box, cluster, cuda, nvrtc12):
    box.env["OPFORGE_TEST_LEASE"] = "1h"
    other = cluster.start_worker(OPFORGE_NVRTC=nvrtc12)
    other.send_signal(signal.SIGSTOP)
    wait_until(lambda: cluster.client.info("clients")["blocked_clients"] == 0)
    upgraded = cluster.start_worker()
    shutil.rmtree(cuda / "lib")
    node = cluster.start_build(box.op(), cluster.bare_node())
    wait_until(lambda: "tries again" in upgraded.log())
    other.send_signal(signal.SIGCONT)
    assert cluster.result_of(node)["compiled"] == 1
    assert " compiled pair" in other.log()


def test_a_worker_stores_under_the_key_of_the_headers_that_it_read(box, cluster, cuda):
    cluster.start_worker()
    source = "#include <cuda_fp16.h>\n" + KERNEL
    box.compiles(box.op(source), **cluster.bare_node())
    with (cuda / "include/cuda_fp16.hpp").open("a") as header:
        header.write("// patched\n")
    assert box.compiles(box.op(source), "-DSECOND", **cluster.bare_node()) == 1
    assert box.compiles("op", "-DSECOND", **cluster.node()) == 0


def test_a_run_goes_on_with_the_new_nvrtc(box, cuda):
    script = """if True:
        import opforge, sys
        module = opforge.compile("__global__ void a() {} __global__ void b() {}")
        module.a.prepare(0)
        print("ready", file=sys.stderr, flush=True)
        open("gate").read()
        module.b.prepare(0)"""
    os.mkfifo(box.folder / "gate")
    box.fake_gpus("80")
    old = build_id(box)
    python = box.start(sys.executable, "-c", script)
    read_until(python, "ready")
    new = install_patch_level(box, cuda)
    (box.folder / "gate").write_text("")
    box.finish(python)
    assert sorted(compilers_in(box)) == sorted(f"NVRTC 12.0 ({each[:8]})" for each in (old, new))


def test_a_prebuild_keeps_nothing_from_the_midst_of_an_upgrade(box, cuda):
    command = (box.program, "build", box.op(SLOWISH_KERNEL), "--arch", "8.0")
    build = box.start(*command, OPFORGE_LOG="debug")
    read_until(build, "compiling")
    os.kill(child := wait_until(lambda: children_of(build))[0], signal.SIGSTOP)
    install_patch_level(box, cuda)
    os.kill(child, signal.SIGCONT)
    assert "changed while in use" in box.finish(build, status=1).stderr
    assert compilers_in(box) == []
