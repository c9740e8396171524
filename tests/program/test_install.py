import os
import shutil
import subprocess

import pytest
from licences import assert_has_every_licence
from sandbox import BUILD, ROOT, SLOW_OPS


def cmake(*arguments, **env):
    result = subprocess.run(
        ["cmake", *arguments],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, nvrtc13):
    """An install with a bundle, whose build tree is gone, and which was then moved."""
    folder = tmp_path_factory.mktemp("install")
    # It is built beside the main build, so that ccache sees the same commands and has every object.
    build = BUILD.with_name(BUILD.name + "-install-test")
    launcher = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    try:
        cmake(
            "-S",
            ROOT,
            "-B",
            build,
            "-GNinja",
            "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
            *launcher,
            "-DOPFORGE_PREBUILD=ON",
            "-DOPFORGE_ARCH_LIST=7.5;8.0+PTX",
        )
        cmake("--build", build, OPFORGE_NVRTC=str(nvrtc13), **dict.fromkeys(SLOW_OPS, "0"))
        cmake("--install", build, "--prefix", folder / "first")
    finally:
        shutil.rmtree(build, ignore_errors=True)
    return (folder / "first").rename(folder / "moved")


def test_an_install_with_a_prebuild_needs_no_nvrtc(box, prefix):
    box.program = prefix / "bin/opforge"
    row = box.adam_row("--arch", "7.5 8.6 9.0", OPFORGE_NVRTC="none")
    assert (row["installed"], row["compatible"]) == (True, True)


def test_a_project_outside_the_checkout_uses_it_through_find_package(box, prefix):
    project = shutil.copytree(ROOT / "examples", box.folder / "project")
    cmake("-S", project, "-B", project / "out", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", project / "out")
    box.fake_gpus("86")
    # The fake driver runs no kernel, so the example's own check fails, after its launch.
    result = box.execute(project / "out/example_scale", project / "scale", status=1)
    assert "by code for sm_86" in result.stdout
    assert box.driver_log("launch") == ["sm_86 on 0"]


def test_it_has_the_licence_of_every_linked_library(prefix):
    assert_has_every_licence(prefix / "share/doc/opforge/third-party-licences")


def test_it_has_only_the_headers_that_the_public_api_includes(prefix):
    folder = prefix / "include"
    command = ["c++", "-std=c++20", "-MM", "-I.", "opforge/opforge.hpp"]
    included = subprocess.check_output(command, cwd=folder, text=True).split()
    installed = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert installed == {word for word in included if word.endswith(".hpp")}


def test_the_library_exports_only_its_api(prefix):
    table = subprocess.check_output(
        ["nm", "-DC", "--defined-only", prefix / "lib/libopforge.so"], text=True
    )
    names = [line.split(maxsplit=2)[2] for line in table.splitlines()]
    assert "opforge::Builder::Builder()" in names
    assert [
        name
        for name in names
        if name.startswith(("opforge::internal", "redis", "sqlite3", "sodium", "io_uring", "fmt"))
    ] == []
