"""tools/tidy.py, with the real clang-tidy, on a small project."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TIDY = Path(__file__).parents[2] / "tools/tidy.py"
CHECKS = "Checks: -*,modernize-use-nullptr,misc-unused-using-decls\n"
STRICT = "WarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.write(".clang-tidy", CHECKS + STRICT)
        self.write("shared.hpp", "#pragma once\nnamespace shared {\nint count();\n}\n")
        for name in "abc":
            self.write(f"{name}.cpp", f'#include "shared.hpp"\nint* {name} = nullptr;\n')
        self.set_flags("")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("a") as file:
            file.write(text)

    def set_flags(self, flags):
        entries = [
            {"directory": "/", "file": str(path), "command": f"c++ {flags} -o out -c {path}"}
            for path in self.folder.glob("*.cpp")
        ]
        (self.folder / "build/lint").mkdir(parents=True, exist_ok=True)
        (self.folder / "build/lint/compile_commands.json").write_text(json.dumps(entries))

    def lint(self, status=0, full="0"):
        done = subprocess.run(
            [sys.executable, TIDY, "a.cpp", "b.cpp", "c.cpp", "--", "-p", "build/lint"],
            cwd=self.folder,
            env=os.environ | {"PATH": str(Path(sys.executable).parent), "OPFORGE_TEST_FULL": full},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_only_an_edited_source_is_checked_again(project):
    assert "3 of 3 sources to check, in 1 runs" in project.lint()
    assert "0 of 3" in project.lint()
    project.write("b.cpp", "int more = 0;\n")
    assert "1 of 3" in project.lint()
    assert "3 of 3 sources to check, in 3 runs" in project.lint(full="1")


def test_a_finding_has_its_own_file_and_line_and_is_never_taken_for_a_pass(project):
    project.write("c.cpp", "int* wrong = 0;\n")
    assert "c.cpp:3:14: error: use nullptr" in project.lint(status=1)
    assert "1 of 3" in project.lint(status=1)


def test_an_edited_header_is_checked(project):
    project.lint()
    project.write("shared.hpp", "inline int* wrong() { return 0; }\n")
    assert "shared.hpp:5:30: error: use nullptr" in project.lint(status=1)


def test_new_flags_and_new_checks_are_applied(project):
    project.write("a.cpp", "#ifdef WRONG\nint* wrong = 0;\n#endif\ntypedef int Old;\n")
    project.lint()
    project.set_flags("-DWRONG")
    assert "use nullptr" in project.lint(status=1)
    project.set_flags("")
    (project.folder / ".clang-tidy").write_text("Checks: -*,modernize-use-using\n" + STRICT)
    assert "use 'using'" in project.lint(status=1)


def test_one_source_does_not_hide_anothers_unused_declaration(project):
    project.write("a.cpp", "using shared::count;\n")
    project.write("b.cpp", "using shared::count;\nint total = count();\n")
    assert "a.cpp:3:15: error: using decl 'count' is unused" in project.lint(status=1)


def test_sources_that_clash_only_when_joined_pass(project):
    for name in ("a.cpp", "c.cpp"):
        project.write(name, "static int twice = 0;\n")
    assert "in 1 runs" in project.lint()
    assert "0 of 3" in project.lint()
