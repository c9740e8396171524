"""Users' kernels that an earlier release prepared, in bundles and on a remote."""

import hmac
import shutil
import struct

import pytest
from redis_server import SECRET
from sandbox import KERNEL, ROOT, USE_OP, warnings_in

DATA = ROOT / "tests/data/format-1"
SAMPLES = [("bundle", DATA / "op"), ("file-bundle", DATA / "pair.cu")]


def stored(box, name):
    folder = shutil.copytree(DATA / name, box.folder / "stored")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    box.env["OPFORGE_PREBUILT"] = folder
    box.fake_gpus("80")
    return folder


def run(box, source, **env):
    return box.execute(USE_OP, "pair", source, "0", "0", **env)


def reported(box):
    warnings = box.json("report", "--hide_operator_status")["warnings"]
    return [warning for warning in warnings if "rebuild" in warning]


@pytest.mark.parametrize(("name", "source"), SAMPLES)
def test_an_old_bundle_loads_with_one_warning_which_the_report_repeats(box, name, source):
    folder = stored(box, name)
    result = run(box, source)
    assert result.stdout == "compiled 0\n"
    (warning,) = warnings_in(result)
    assert f"the bundle {folder} has kernels from an earlier opforge" in warning
    assert reported(box) == [warning.removeprefix("opforge: warning: ")]


@pytest.mark.parametrize(("name", "source"), SAMPLES)
def test_a_rebuild_takes_nothing_from_it_and_cures_it(box, name, source):
    folder = stored(box, name)
    result = box.run("build", source, "--arch", "8.0", "--output", folder, OPFORGE_LOG="debug")
    assert "inspected" in result.stderr
    assert "bundle hit" not in result.stderr
    assert warnings_in(result) == []
    assert run(box, source, OPFORGE_NVRTC="none").stderr == ""
    assert reported(box) == []


def test_a_rebuild_that_leaves_old_kernels_says_so(box):
    folder = stored(box, "bundle")
    (warning,) = warnings_in(box.run("build", DATA / "op", "--arch", "9.0", "--output", folder))
    assert "into a fresh folder" in warning


def test_built_in_ops_and_an_old_record_make_a_bundle_that_does_not_warn(box):
    command = ("build", "--from", DATA / "record", "--arch", "8.0")
    assert box.run(*command, "--output", "out").stderr == ""
    box.env["OPFORGE_PREBUILT"] = "out"
    box.fake_gpus("80")
    assert box.execute(USE_OP, "adam", OPFORGE_NVRTC="none").stderr == ""
    assert reported(box) == []


@pytest.fixture
def old_entry(box, cluster):
    """The remote has `op` only as the first release made it, and this node has no NVRTC."""
    box.compiles(box.op(KERNEL), **cluster.node())
    (key,) = cluster.keys("entry")
    ((form, sealed),) = cluster.client.hgetall(key).items()
    cluster.client.delete(key)
    form = form[:-8] + b"ffffffff"
    assert sealed.count(b'"preparation":') == 1
    payload = sealed[32:].replace(b'"preparation":', b'"unknown_key":')
    place = key + b":" + form
    code = hmac.digest(SECRET.encode(), struct.pack("<Q", len(place)) + place + payload, "sha256")
    cluster.client.hset(key, form, code + payload)
    box.fake_gpus("80")
    box.env |= {"OPFORGE_NVRTC": "none", "OPFORGE_TEST_LEASE": "1s"}


@pytest.mark.usefixtures("old_entry")
def test_an_old_kernel_is_borrowed_with_a_warning_until_a_worker_can_do_better(
    box, cluster, nvrtc13
):
    for remote in (cluster.url, None):
        (warning,) = warnings_in(run(box, "op", OPFORGE_REMOTE=remote))
        assert "from an earlier opforge" in warning
    box.run("build", "op", "--arch", "8.0", "--output", "out")
    assert "rebuild" in run(box, "op", OPFORGE_PREBUILT="out").stderr
    worker = cluster.start_worker(OPFORGE_NVRTC=nvrtc13, OPFORGE_TEST_LEASE=None)
    for remote in (cluster.url, None):
        assert run(box, "op", OPFORGE_REMOTE=remote).stderr == ""
    assert worker.log().count(" compiled ") == 1


@pytest.mark.usefixtures("old_entry")
def test_a_node_with_nvrtc_takes_no_old_kernel(box, cluster, nvrtc13):
    run(box, "op")
    result = run(box, "op", OPFORGE_NVRTC=nvrtc13, OPFORGE_REMOTE=None)
    assert (result.stdout, result.stderr) == ("compiled 1\n", "")
    node = cluster.node(OPFORGE_NVRTC=nvrtc13)
    assert box.compiles("op", "--remote", **node) == 1
