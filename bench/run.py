"""Measures opforge beside its peers, and prints the tables of docs/performance.md.

Run it as `./dev bench`. With no GPU it measures the report alone.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("OPFORGE_BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "bin/opforge"
BENCH = BUILD / "bin/opforge_bench"

Command = Sequence[str | Path]


def environment(cache: Path) -> dict[str, str]:
    # The driver's own cache of compiled PTX must not warm a run that is meant to be cold.
    return {**os.environ, "OPFORGE_CACHE_DIR": str(cache), "CUDA_CACHE_DISABLE": "1"}


def answer(command: Command, cache: Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output(command, env=environment(cache)))
    return result


def cost(command: Command, cache: Path) -> tuple[float, float]:
    """Wall time in ms, and peak memory in MB of the process or any child that it waited for."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment(cache), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return 1e3 * (time.perf_counter() - start), usage.ru_maxrss * 1024 / 1e6


def median_of(runs: int, measure: Callable[[int], float]) -> float:
    return statistics.median(measure(run) for run in range(runs))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def bench_adam(scratch: Path) -> None:
    rows = [
        (
            name,
            f"{case['step_ms']:.3f} ms",
            f"{case['gb_per_s']:,.0f} GB/s",
            f"{case['copy_gb_per_s']:,.0f} GB/s",
            f"{case['gb_per_s'] / case['copy_gb_per_s']:.1%}",
        )
        for name, case in answer([BENCH, "adam"], scratch / "adam").items()
    ]
    print_table(("Tensors", "Step", "Bandwidth", "Copy", "Share of copy"), rows)


def bench_first_launch(scratch: Path, nvrtc: str) -> None:
    def ours(cache: str, *, cold: bool) -> float:
        result = answer([BENCH, "first-launch"], scratch / cache)
        if result["compiled"] != cold or result["nvrtc_loaded"]:
            sys.exit(f"the run in {cache} was not {'cold' if cold else 'warm'}: {result}")
        return float(result["ms"])

    def bare(run: int) -> float:
        command: Command = [BENCH, "bare-first-launch", nvrtc, scratch / f"cubin{run}"]
        return float(answer(command, scratch)["ms"])

    cold = median_of(5, lambda run: ours(f"cold{run}", cold=True))
    bare_cold = median_of(5, bare)
    warm = median_of(9, lambda _: ours("cold0", cold=False))
    bare_warm = median_of(9, lambda _: bare(0))
    answer([BENCH, "fill-cache", "10000"], scratch / "cold0")
    crowded = median_of(9, lambda _: ours("cold0", cold=False))
    print_table(
        ("First launch", "opforge", "Bare NVRTC and driver"),
        [
            ("Empty cache", f"{cold:.0f} ms", f"{bare_cold:.0f} ms"),
            ("New process, warm cache", f"{warm:.2f} ms", f"{bare_warm:.2f} ms"),
            ("The same, among 10,000 entries", f"{crowded:.2f} ms", ""),
        ],
    )


def bench_launch(scratch: Path, nvrtc: str) -> None:
    result = answer([BENCH, "launch", nvrtc, ROOT / "examples/scale"], scratch / "launch")
    checked, bare = result["checked_us"], result["bare_us"]
    print_table(
        ("Checked launch", "Bare cuLaunchKernel", "Ratio"),
        [(f"{checked:.2f} µs", f"{bare:.2f} µs", f"{checked / bare:.3f}")],
    )


def bench_report(scratch: Path, *, has_gpu: bool) -> None:
    commands: dict[str, Command] = {"`opforge report`": [PROGRAM, "report"]}
    if has_gpu:
        commands["A program that only starts the driver"] = [BENCH, "start-driver"]
    else:
        commands["`opforge report --arch 9.0`"] = [PROGRAM, "report", "--arch", "9.0"]
    # The commands take turns, since the driver's start-up time drifts. The first turn warms up.
    turns = [
        [cost(command, scratch / "report") for command in commands.values()] for _ in range(16)
    ]
    rows = [
        (
            name,
            f"{statistics.median(turn[index][0] for turn in turns[1:]):.0f} ms",
            f"{max(turn[index][1] for turn in turns[1:]):.0f} MB",
        )
        for index, name in enumerate(commands)
    ]
    print_table(("Warm", "Time", "Peak memory"), rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        report = answer([PROGRAM, "report", "--json"], scratch / "probe")
        if report["nvrtc"] is None:
            sys.exit("there is no NVRTC; see `opforge report`")
        gpus = [device["name"] for device in report["devices"]]
        print(f"{gpus[0] if gpus else 'No GPU'}; {report['cpu']['name']}; ", end="")
        print(f"NVRTC {report['nvrtc']['version']}\n")
        if gpus:
            bench_adam(scratch)
            bench_first_launch(scratch, report["nvrtc"]["path"])
            bench_launch(scratch, report["nvrtc"]["path"])
        bench_report(scratch, has_gpu=bool(gpus))


if __name__ == "__main__":
    main()
