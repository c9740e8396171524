"""A pytest plug-in that leaves out each test that has passed with the inputs that it has now.

pytest -p unchanged

inputs.py says what a test's inputs are. Only passes are recorded, in build/passed.
"""

import os
from pathlib import Path
from typing import Any

import pytest
from inputs import keys_of_test_files

# As it is before the tests' modules set variables of their own.
ENVIRONMENT = dict(os.environ)


class Filter:
    """Runs in each process that collects tests."""

    def __init__(self, passed: set[str]) -> None:
        self.passed = passed

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid not in self.passed]


class Records:
    """Runs in the main process alone. A record is named by a test file's key, and lists tests."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "build/passed"
        self.keys = keys_of_test_files(root, ENVIRONMENT)
        records = [self.folder / key for key in self.keys.values()]
        self.earlier = {
            test for path in records if path.exists() for test in path.read_text().splitlines()
        }
        self.outcomes: dict[str, list[str]] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["passed"] = self.earlier

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.outcomes.setdefault(report.nodeid, []).append(report.outcome)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.earlier and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        # A test has three phases: its set-up, its call and its tear-down.
        passed = [test for test, outcomes in self.outcomes.items() if outcomes == ["passed"] * 3]
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, key in keys_of_test_files(self.root, ENVIRONMENT).items():
            # Where the key has changed, an input was edited during the run.
            if key == self.keys.get(name):
                with (self.folder / key).open("a") as record:
                    record.writelines(
                        f"{test}\n" for test in passed if test.startswith(f"{name}::")
                    )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.earlier:
            terminalreporter.line(f"{len(self.earlier)} tests passed earlier with the same inputs")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Filter(config.workerinput.get("passed", set())))
    # Only git can tell the checkout's files from the rest.
    elif (config.rootpath / ".git").exists():
        records = Records(config.rootpath)
        config.pluginmanager.register(records)
        config.pluginmanager.register(Filter(records.earlier))
