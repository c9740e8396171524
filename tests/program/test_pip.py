"""Installs with pip, into an environment of its own. It needs a package index."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from licences import TEXTS, assert_has_every_licence
from sandbox import BUILD, ROOT

FULL = os.environ.get("OPFORGE_TEST_FULL") == "1"
LAYERS = ["api", "builder", "cache", "cli", "cmake", "include", "ops", "python", "support"]
PIP_BUILD = BUILD.with_name(BUILD.name + "-pip-test")
USES_THE_DRIVER = re.compile(r"\b(CU[a-z_]|CUDA_(ERROR|SUCCESS)|cu[A-Z]|[dD]river(\(\)|&|\.\w+\())")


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


@pytest.fixture(scope="module")
def build_requirements(tmp_path_factory):
    """A folder with the nanobind and the cuda.h that pip chooses for a build."""
    folder = tmp_path_factory.mktemp("requirements")
    project = (ROOT / "pyproject.toml").read_text()
    wanted = re.findall(r'(?m)^  "((?:nanobind|nvidia-cuda-runtime).*)",$', project)
    assert len(wanted) == 2
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, *wanted)
    return folder


def main_builds_commands():
    return json.loads((BUILD / "compile_commands.json").read_text())


def like_the_main_build(requirements):
    """The variables that give a build the main one's commands, for which ccache has the objects."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    shared = [] if FULL else ["OPFORGE_cuda_INCLUDE"]
    if (requirements / f"nanobind-{importlib.metadata.version('nanobind')}.dist-info").exists():
        shared.append("nanobind_DIR")
    settings = [re.search(rf"(?m)^{name}:.*", cache)[0] for name in shared]
    settings.append(f"CMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache') or ''}")
    settings.append("CMAKE_COMPILE_WARNING_AS_ERROR=ON")
    return {
        "CXX": main_builds_commands()[0]["command"].split()[0],
        "SKBUILD_CMAKE_ARGS": ";".join(f"-D{setting}" for setting in settings),
        "SKBUILD_BUILD_DIR": str(PIP_BUILD),
    }


@pytest.fixture(scope="module", params=["checkout", "sdist", "git"] if FULL else ["checkout"])
def prefix(request, tmp_path_factory, build_requirements):
    folder = tmp_path_factory.mktemp("pip") / "env"
    venv.create(folder, symlinks=True)
    env = {"DS_BUILD_FUSED_ADAM": "1", "TORCH_CUDA_ARCH_LIST": "3.5 8.0"}
    if request.param == "checkout":
        source = ROOT
        env |= like_the_main_build(build_requirements)
    else:
        source = (
            f"git+file://{ROOT}" if request.param == "git" else request.getfixturevalue("sdist")
        )
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    try:
        run(*pip, "install", source, **env)
    finally:
        shutil.rmtree(PIP_BUILD, ignore_errors=True)
    return folder


def code_of(source):
    return re.sub(r'"(?:\\.|[^"\n])*"|//.*', "", source.read_text())


def test_the_code_that_uses_the_driver_compiles_with_the_cuda_h_that_pip_brings(build_requirements):
    """Only a full run builds all the rest with that header too."""
    (header,) = build_requirements.glob("nvidia/*/include/cuda.h")
    checked = set()
    for entry in main_builds_commands():
        source = Path(entry["file"])
        name = source.relative_to(ROOT) if source.is_relative_to(ROOT) else source
        if name.parts[0] in LAYERS and USES_THE_DRIVER.search(code_of(source)):
            flags = shlex.split(entry["command"].partition(" -o ")[0])
            run(*flags, f"-I{header.parent}", "-fsyntax-only", source)
            checked.add(str(name))
    assert "builder/probe/driver.cpp" in checked


def test_the_sdist_has_every_source(sdist):
    with tarfile.open(sdist) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    files = [path for layer in LAYERS for path in (ROOT / layer).rglob("*") if path.is_file()]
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
        "fused_lion": False,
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
