"""tools/precompiled.py, with the real compiler."""

import shutil
import subprocess
import sys
from pathlib import Path

TOOL = Path(__file__).parents[2] / "tools/precompiled.py"
INCLUDES = "#include <algorithm>\n#include <span>\n#include <vector>\n"


def compile_in(folder, text):
    (folder / "a.cpp").write_text(text)
    flags = ["-std=c++20", "-DOPFORGE_VERSION=1", "-Wall", "-Werror"]
    outputs = ["-MD", "-MT", "a.o", "-MF", "a.d", "-o", "a.o"]
    command = [sys.executable, TOOL, shutil.which("g++"), *flags, *outputs, "-c", "a.cpp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_precompiled_header_hides_no_dependency_warning_or_missing_include(tmp_path):
    assert compile_in(tmp_path, INCLUDES + "std::vector<int> all;\n").returncode == 0
    assert (tmp_path / "a.o").exists()
    assert len(list(tmp_path.glob("precompiled/*/*.gch"))) == 1
    rule = (tmp_path / "a.d").read_text()
    assert "/vector" in rule
    assert "precompiled.hpp" not in rule

    warned = compile_in(tmp_path, INCLUDES + "void f() { int idle; }\n")
    assert (warned.returncode, "unused variable" in warned.stderr) == (1, True)
    lacking = compile_in(tmp_path, "#include <span>\nstd::vector<int> all;\n")
    assert (lacking.returncode, "<vector>" in lacking.stderr) == (1, True)
