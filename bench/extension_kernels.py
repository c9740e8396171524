"""The GPU time of six projects' kernels, built by opforge and by nvcc for this GPU alone.

It needs the archives that `./dev corpus` downloads.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from pathlib import Path

from extensions import CORPUS, Contender, can_compare
from run import print_table

PROJECTS = ("gsplat", "mamba_ssm", "causal_conv1d", "torch_scatter", "torch_cluster", "torchsort")
TURNS = 3


def times_of(contender: Contender, *projects: str) -> dict[str, float]:
    script = "import sys, extension_workloads as w; w.print_times(sys.argv[1:])"
    times: dict[str, float] = json.loads(contender.python("-c", script, *projects).splitlines()[-1])
    return times


def compare(ours: Contender, theirs: Contender) -> None:
    turns = [[times_of(who, *PROJECTS) for who in (ours, theirs)] for _ in range(TURNS)]
    times = {
        kernel: [statistics.median(turn[who][kernel] for turn in turns) for who in range(2)]
        for kernel in turns[0][0]
    }
    rows = [
        (name, f"{a:,.1f} µs", f"{b:,.1f} µs", f"{b / a:.3f}") for name, (a, b) in times.items()
    ]
    print_table(("Kernel", "opforge", "nvcc", "Ratio"), rows)
    mean = statistics.geometric_mean(b / a for a, b in times.values())
    print(f"The geometric mean of the {len(times)} ratios is {mean:.3f}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the builds for another run")
    options = parser.parse_args()
    if not can_compare() or not all(any(CORPUS.glob(f"{name}-*.tar.gz")) for name in PROJECTS):
        print("Their kernels are measured only with a GPU and nvcc, and after `./dev corpus`.\n")
        return
    with tempfile.TemporaryDirectory() as scratch:
        pair = Contender.pair(options.folder or Path(scratch))
        for contender, project in itertools.product(pair, PROJECTS):
            if not contender.site(project).exists():
                contender.install(project)
        compare(*pair)


if __name__ == "__main__":
    main()
