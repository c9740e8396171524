"""Installs with pip, into an environment of its own. It needs a package index."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import venv

import pytest
from licences import TEXTS, assert_has_every_licence
from sandbox import BUILD, ROOT

FULL = os.environ.get("OPFORGE_TEST_FULL") == "1"


def run(*command, status=0, **env):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPFORGE_", "PYTHON"))
    }
    result = subprocess.run(
        command, env=inherited | env, capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    (archive,) = folder.glob("*.tar.gz")
    return archive


@pytest.fixture(scope="module", params=["checkout", "sdist", "git"] if FULL else ["checkout"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip") / "env"
    venv.create(folder, symlinks=True)
    env = {"DS_BUILD_FUSED_ADAM": "1", "TORCH_CUDA_ARCH_LIST": "3.5 8.0"}
    if request.param == "checkout":
        source = ROOT
        # With the main build's compiler, paths and flags, ccache has most objects.
        commands = json.loads((BUILD / "compile_commands.json").read_text())
        env["CXX"] = commands[0]["command"].split()[0]
        launcher = shutil.which("ccache") or ""
        env["CMAKE_ARGS"] = (
            f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher} -DCMAKE_COMPILE_WARNING_AS_ERROR=ON"
        )
    else:
        source = (
            f"git+file://{ROOT}" if request.param == "git" else request.getfixturevalue("sdist")
        )
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", source, **env)
    return folder


def test_the_sdist_has_every_source(sdist):
    with tarfile.open(sdist) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    layers = ["api", "builder", "cache", "cli", "cmake", "include", "ops", "python", "support"]
    files = [path for layer in layers for path in (ROOT / layer).rglob("*") if path.is_file()]
    needed = {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}
    assert (needed | {"CMakeLists.txt", "toolchain.cmake", "pyproject.toml"}) - packed == set()


def test_the_sdist_has_the_licence_of_every_linked_library(sdist, tmp_path):
    shutil.unpack_archive(sdist, tmp_path)
    assert_has_every_licence(next(tmp_path.glob(f"*/{TEXTS.name}")))


def test_the_wheel_has_the_licence_of_every_linked_library(prefix):
    (metadata,) = prefix.glob("lib/python*/site-packages/opforge-*.dist-info")
    assert_has_every_licence(metadata / "licenses" / TEXTS.name)


def test_the_command_works_and_has_what_ds_build_asked_for(box, prefix):
    box.program = prefix / "bin/opforge"
    ops = box.json("report", "--arch", "8.6", OPFORGE_NVRTC="none")["ops"]
    assert {op["name"]: op["installed"] for op in ops if op["name"].startswith("fused")} == {
        "fused_adam": True,
        "fused_lamb": False,
    }
    box.run("frobnicate", status=2)


def test_the_package_is_typed_imports_no_torch_and_finds_the_nvrtc_beside_it(box, prefix, nvrtc13):
    (site,) = prefix.glob("lib/python*/site-packages")
    (site / "nvidia").symlink_to(nvrtc13.parents[2])
    script = "import opforge; print(opforge.report('9.0')['nvrtc']['path'])"
    assert box.execute(prefix / "bin/python", "-c", script, OPFORGE_NVRTC=None).stdout.startswith(
        f"{site}/nvidia/"
    )
    assert (site / "opforge/py.typed").exists()


@pytest.mark.parametrize(
    ("value", "patches", "warns"),
    [("1", True, False), (' "True" ', True, False), ("'0'", False, False), ("all", False, True)],
)
def test_the_variable_patches_every_python(box, prefix, value, patches, warns):
    script = "import sys; print('opforge._deepspeed' in sys.modules)"
    result = box.execute(prefix / "bin/python", "-c", script, OPFORGE_PATCH=value)
    assert result.stdout == f"{patches}\n"
    assert result.stderr.count("OPFORGE_PATCH is") == warns


def test_a_source_build_names_all_missing_packages_at_once(tmp_path):
    output = run(
        shutil.which("cmake"),
        "-S",
        ROOT,
        "-B",
        tmp_path,
        "-GNinja",
        f"-DCMAKE_FIND_ROOT_PATH={tmp_path}",
        "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY",
        status=1,
    )
    for package in (
        "libfmt-dev",
        "libcli11-dev",
        "libsqlite3-dev",
        "libhiredis-dev",
        "libsodium-dev",
        "liburing-dev",
        "nvidia-cuda-nvrtc",
    ):
        assert package in output
