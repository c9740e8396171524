"""The recipes of docs/recipes.md that need no PyTorch. tests/pytorch has the others."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from recipes import SECTIONS, blocks_in, save_files
from sandbox import PROGRAM, adam_in

REPORT = "Reading a NO in the report"


@pytest.fixture
def reader(box):
    """A sandbox with the page's files, whose shell finds `opforge` and `python`."""
    save_files(box.folder)
    box.env["PATH"] = f"{PROGRAM.parent}:{Path(sys.executable).parent}:{box.env['PATH']}"
    return box


def build_image(box, nvrtc):
    """Follows the Dockerfile with a folder for each stage, and returns the last one's variables.

    The build tree stands in for what pip installs. A stage has NVRTC only if pip is asked for it.
    """
    stages = {}

    def in_stage(text):
        return re.sub(r"(?<=[ =])/", f"{root}/", text)

    for number, line in enumerate((box.folder / "Dockerfile").read_text().splitlines()):
        match line.split():
            case [] | ["#", *_] | ["COPY", "opforge-*.whl", _]:
                pass
            case ["FROM", *_, name]:
                root = stages[name] = box.folder / f"stage{number}"
                env = {"OPFORGE_CACHE_DIR": root / "cache", "OPFORGE_NVRTC": "none"}
            case ["RUN", "pip", "install", *packages]:
                if "nvidia-cuda-nvrtc-cu12" in packages:
                    env["OPFORGE_NVRTC"] = nvrtc
            case ["RUN", *_]:
                box.execute("sh", "-c", in_stage(line.removeprefix("RUN")), **env)
            case ["COPY", stage, source, destination]:
                origin = stages[stage.removeprefix("--from=")]
                shutil.copytree(f"{origin}{source}", f"{root}{destination}")
            case ["COPY", source, _]:
                assert (box.folder / source).is_file()
            case ["ENV", *_]:
                env |= dict(each.split("=") for each in in_stage(line).split()[1:])
            case _:
                pytest.fail(f"this test cannot follow the line: {line}")
    return env


def test_the_image_has_adam_for_both_gpus_and_compiles_nothing(reader, nvrtc12):
    image = build_image(reader, nvrtc12) | {"OPFORGE_NVRTC": nvrtc12}
    reader.fake_gpus("80 90", driver=12000)
    row = reader.adam_row(**image)
    assert (row["installed"], row["compatible"]) == (True, True)
    reader.execute("sh", "-c", "python check_ops.py fused_adam", **image)
    lacking = reader.execute("sh", "-c", "python check_ops.py fused_lamb", status=1, **image)
    assert "OPFORGE_JIT=0 forbids compiling it" in lacking.stderr


def test_the_report_prints_the_lines_that_the_page_shows(reader):
    commands = "".join(blocks_in(REPORT, "sh"))
    printed = reader.execute("sh", "-ec", commands).stdout.splitlines()
    (shown,) = blocks_in(REPORT, "text")
    assert [line for line in shown.splitlines() if line not in printed] == []


def test_the_report_gives_each_cause_in_the_words_that_the_page_lists(bare, nvrtc13, machine):
    def reason(*arguments, **env):
        return adam_in(bare.json("report", *arguments, **env))["reason"]

    # A machine that has a driver cannot be made to lack one.
    reasons = ["no NVIDIA driver was found" if machine["driver"] else reason()]
    reasons.append(reason("--arch", "9.0"))
    reasons.append(reason("--arch", "6.1", OPFORGE_NVRTC=nvrtc13))
    reasons.append(reason("--arch", "9.0", OPFORGE_JIT=0))
    ops = bare.json("report", "--arch", "9.0", OPFORGE_NVRTC=nvrtc13)["ops"]
    reasons += [op["reason"] for op in ops if op["name"] == "transformer"]
    for gpus in ("", "90"):
        bare.fake_gpus(gpus, driver=12000)
        reasons.append(reason(OPFORGE_NVRTC=nvrtc13))
    causes = re.findall(r"^\| `([^`]+)` \|", SECTIONS[REPORT], re.M)
    assert len(causes) == len(reasons)
    assert [cause for cause in causes if not any(cause in each for each in reasons)] == []
