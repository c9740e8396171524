"""tools/unchanged.py, with the real pytest and git, on a small project."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
TEST = """
def test_it(request):
    with open(request.config.rootpath.parent / "ran", "a") as log:
        print(__name__.removeprefix("test_"), file=log)
"""
FILES = {
    ".gitignore": "/build/\n__pycache__/\n",
    "pytest.ini": "",
    "build/bin/opforge": "",
    "tests/program/pages.py": "PAGE = 'docs/page.md'\n",
    "tests/program/test_plain.py": TEST,
    "tests/program/test_page.py": "import pages\n" + TEST,
    "tests/program/test_source.py": "TOOL = 'cmake'\n" + TEST,
    "tests/program/test_python.py": "from sys import executable\n" + TEST,
}
ALL = ["page", "plain", "python", "source"]


class Project:
    def __init__(self, folder):
        self.root = folder / "project"
        self.log = folder / "ran"
        for name, text in FILES.items():
            self.append(name, text)
        subprocess.run(["git", "init", "-q", self.root], check=True)

    def append(self, name, text="\n"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("a") as file:
            file.write(text)

    def run(self, *arguments, status=0, **env):
        """Returns the tests that ran."""
        self.log.write_text("")
        env |= {"PATH": os.environ["PATH"], "PYTHONPATH": TOOLS}
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "unchanged", *arguments]
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return sorted(self.log.read_text().split())


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_an_edit_repeats_the_tests_that_can_see_it(project):
    assert project.run() == ALL
    assert project.run() == []
    for name, expected in {
        "docs/page.md": ["page"],
        "tests/program/test_plain.py": ["plain"],
        "cache/store.cpp": ["source"],
        "python/opforge/__init__.py": ["python"],
        "bench/run.py": [],
        "build/bin/opforge": ALL,
        "tests/data/notes.md": ALL,
        "something/new": ALL,
    }.items():
        project.append(name)
        assert project.run() == expected, name
    assert project.run(OPFORGE_TEST_TARGET="compute_52") == ALL


def test_workers_share_the_records_and_a_part_does_not_stand_for_the_whole(project):
    workers = ("-p", "xdist.plugin", "-n", "2")
    assert project.run(*workers, "-k", "plain") == ["plain"]
    assert project.run(*workers) == ["page", "python", "source"]
    assert project.run(*workers) == []


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("assert False", 1),
        ("request.addfinalizer(lambda: 1 / 0)", 1),
        ("__import__('pytest').skip()", 0),
    ],
)
def test_a_test_that_did_not_pass_runs_again(project, ending, status):
    project.append("tests/program/test_plain.py", f"    {ending}\n")
    assert project.run(status=status) == ALL
    assert project.run(status=status) == ["plain"]


def test_a_pass_does_not_count_if_an_input_changed_during_the_run(project):
    project.append("tests/program/test_plain.py", "    open('edited', 'w').close()\n")
    assert project.run() == ALL
    (project.root / "edited").unlink()
    assert project.run() == ALL


def test_a_pass_counts_though_a_test_adds_packages_to_the_path(project):
    """Importing setuptools does that, and DeepSpeed imports it."""
    project.append("vendor/extra-1.dist-info/METADATA")
    project.append("tests/program/test_plain.py", "import sys\nsys.path.append('vendor')\n")
    assert project.run() == ALL
    assert project.run() == []
