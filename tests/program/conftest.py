import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from redis_server import Cluster
from sandbox import BUILD, PROGRAM, ROOT, Sandbox

# A background job inherits an ignored SIGINT, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """The report of the machine that the tests run on."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPFORGE_")}
    env["OPFORGE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    command = [PROGRAM, "report", "--json", "--hide_operator_status"]
    return json.loads(subprocess.check_output(command, env=env))


def nvrtc_of(machine, version):
    paths = [nvrtc["path"] for nvrtc in machine["nvrtcs"] if nvrtc["version"] == version]
    assert paths, f"the tests need NVRTC {version}; ./dev build installs it"
    return Path(paths[0])


@pytest.fixture(scope="session")
def nvrtc12(machine):
    return nvrtc_of(machine, "12.0")


@pytest.fixture(scope="session")
def nvrtc13(machine):
    return nvrtc_of(machine, "13.0")


@pytest.fixture
def box(tmp_path, nvrtc13):
    sandbox = Sandbox(tmp_path.resolve(), nvrtc13)
    yield sandbox
    sandbox.close()


@pytest.fixture
def cluster(box):
    return Cluster(box)


@pytest.fixture
def bare(box):
    """A copy of the program on a machine where a search finds no part of CUDA."""
    prefix = box.folder / "prefix"
    for name in ("bin/opforge", "lib/opforge/opforge-helper"):
        (prefix / name).parent.mkdir(parents=True)
        shutil.copy(BUILD / name, prefix / name)
    box.program = prefix / "bin/opforge"
    box.env |= {
        "PATH": None,
        "LD_LIBRARY_PATH": None,
        "OPFORGE_NVRTC": None,
        "OPFORGE_TEST_SYSROOT": box.folder / "root",
    }
    return box


@pytest.fixture
def gpu(box, machine):
    """A sandbox that sees the real GPUs, with the NVRTC that suits them."""
    if not machine["devices"]:
        reason = f"there is no GPU: {machine['warnings'][0]}"
        assert os.environ.get("OPFORGE_REQUIRE_GPU") != "1", reason
        pytest.skip(reason)
    box.env |= {
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "OPFORGE_NVRTC": machine["nvrtc"]["path"],
        "OPFORGE_REQUIRE_GPU": "1",
        "OPFORGE_TEST_ROOT": ROOT,
    }
    return box
