"""Measures autotuning beside Kernel Tuner and `triton.autotune`, and how good its choices are.

Run it as `./dev bench`. It needs a GPU and CuPy, and measures whichever of the peers is installed.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import opforge
from run import BENCH, PROGRAM, ROOT, answer, print_table

SOURCE = Path(__file__).with_name("tuning_kernels.cu")
SIZE = 4096
SAMPLES = 200


class Case(NamedTuple):
    space: dict[str, list[int]]
    block: tuple[str, ...]
    """The axes that are its extents."""
    across: tuple[str, ...]
    down: tuple[str, ...]
    """The axes whose products are the columns and the rows that one block takes."""

    def settings(self, choice: dict[str, int]) -> dict[str, tuple[int, ...]]:
        steps = [int(np.prod([choice[axis] for axis in axes])) for axes in (self.across, self.down)]
        return {
            "grid": (SIZE // steps[0], SIZE // steps[1] if self.down else 1),
            "block": tuple(choice[axis] for axis in self.block),
        }


CASES = {
    "transpose": Case(
        {
            "TILE_X": [16, 32, 64, 128],
            "TILE_Y": [32, 64],
            "THREADS_Y": [1, 2, 4, 8],
            "PADDING": [0, 1],
        },
        ("TILE_X", "THREADS_Y"),
        ("TILE_X",),
        ("TILE_Y",),
    ),
    "softmax": Case(
        {
            "THREADS": [128, 256, 512, 1024],
            "VECTOR": [1, 4],
            "UNROLL": [1, 2, 4, 8],
            "KEEPS_ROW": [0, 1],
        },
        ("THREADS",),
        (),
        (),
    ),
    "stencil": Case(
        {"BLOCK_X": [16, 32, 64, 128], "BLOCK_Y": [1, 2, 4, 8], "ROWS_EACH": [1, 2, 4, 8]},
        ("BLOCK_X", "BLOCK_Y"),
        ("BLOCK_X",),
        ("BLOCK_Y", "ROWS_EACH"),
    ),
}
SETTINGS: dict[str, dict[str, Any]] = {
    "transpose": {
        "grid": lambda rows, width, TILE_X, TILE_Y: (-(-width // TILE_X), -(-rows // TILE_Y)),
        "block": lambda TILE_X, THREADS_Y: (TILE_X, THREADS_Y),
    },
    "softmax": {"grid": lambda rows: rows, "block": lambda THREADS: THREADS},
    "stencil": {
        "grid": lambda rows, width, BLOCK_X, BLOCK_Y, ROWS_EACH: (
            -(-width // BLOCK_X),
            -(-rows // (BLOCK_Y * ROWS_EACH)),
        ),
        "block": lambda BLOCK_X, BLOCK_Y: (BLOCK_X, BLOCK_Y),
    },
}


def tuned_kernel(name: str) -> opforge.TunedKernel:
    kernel = opforge.load(SOURCE)[name]
    return opforge.autotune(
        kernel, {}, defines=CASES[name].space, key=["rows", "width"], **SETTINGS[name]
    )


def expected(name: str, x: Any) -> Any:
    if name == "transpose":
        return x.T
    if name == "softmax":
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)
    wide = np.pad(x, 1, mode="edge")
    return 0.2 * (x + wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:])


def kernel_tuners_choice(name: str, backend: str, out: Any, x: Any) -> dict[str, int]:
    """With its defaults, under which it does not check the candidates' results."""
    import kernel_tuner

    case = CASES[name]
    with contextlib.redirect_stdout(sys.stderr):
        results, _ = kernel_tuner.tune_kernel(
            name,
            SOURCE.read_text(),
            (SIZE, SIZE) if case.down else SIZE,
            [out, x, np.int32(SIZE), np.int32(SIZE)],
            case.space,
            block_size_names=list(case.block),
            grid_div_x=list(case.across) or ["1"],
            grid_div_y=list(case.down) or None,
            lang=backend,
            quiet=True,
        )
    best = min(results, key=lambda result: result["time"])
    return {axis: int(best[axis]) for axis in case.space}


def first_launch(peer: str, name: str) -> None:
    """Runs in a process of its own. The imports and CUDA's start are not timed."""
    values = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    choice = None
    if peer == "triton":
        import torch
        import tuning_triton

        x: Any = torch.from_numpy(values).cuda()
        out: Any = torch.zeros_like(x)
        wait: Callable[[], None] = torch.cuda.synchronize
    else:
        import cupy

        x, out = cupy.asarray(values), cupy.asarray(np.zeros_like(values))
        wait = cupy.cuda.runtime.deviceSynchronize
        if peer != "opforge":
            importlib.import_module("kernel_tuner")
    wait()
    start = time.perf_counter()
    if peer == "opforge":
        tuned = tuned_kernel(name)
        tuned(out, x, SIZE, SIZE)
    elif peer == "triton":
        tuning_triton.launch(name, out, x)
    else:
        choice = kernel_tuners_choice(
            name, peer, *((out, x) if peer == "cupy" else (values, values))
        )
    wait()
    seconds = time.perf_counter() - start
    if choice is None:
        result = out.cpu().numpy() if peer == "triton" else out.get()
        np.testing.assert_allclose(result, expected(name, values), rtol=1e-4)
    if peer == "opforge":
        choice = tuned.choose(out, x, SIZE, SIZE)
    print(json.dumps({"seconds": seconds, "choice": choice}))


def careful_microseconds(name: str) -> dict[tuple[int, ...], float]:
    """Each candidate's median, from plain launches that take turns, with a cold L2 cache."""
    import torch

    case = CASES[name]
    x = torch.rand(SIZE, SIZE, device="cuda")
    out, evicting = torch.empty_like(x), torch.zeros(64 << 20, device="cuda")
    launches = {}
    for values in itertools.product(*case.space.values()):
        choice = dict(zip(case.space, values, strict=True))
        launches[values] = opforge.load(SOURCE, defines=choice)[name], case.settings(choice)
    event: Any = torch.cuda.Event
    events: dict[tuple[int, ...], list[Any]] = {values: [] for values in launches}
    for _ in range(1 + SAMPLES):
        for values, (kernel, settings) in launches.items():
            start, end = event(enable_timing=True), event(enable_timing=True)
            evicting.sum()
            start.record()
            kernel(out, x, SIZE, SIZE, **settings)
            end.record()
            events[values].append((start, end))
    torch.cuda.synchronize()
    return {
        values: statistics.median(1e3 * start.elapsed_time(end) for start, end in pairs[1:])
        for values, pairs in events.items()
    }


def bench_tuning(name: str, peers: list[str], scratch: Path) -> tuple[list[str], list[str]]:
    def once(peer: str, cache: Path) -> dict[str, Any]:
        os.environ["CUPY_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = str(cache / peer)
        return answer([sys.executable, __file__, peer, name], cache)

    caches = [scratch / f"{name}{turn}" for turn in range(3)]
    ours = [once("opforge", cache) for cache in caches]
    theirs = {peer: once(peer, scratch / f"{name}-peers") for peer in peers}
    stored = answer([PROGRAM, "tuned", "--json"], caches[0])
    warm = statistics.median(once("opforge", caches[0])["seconds"] for _ in range(3))
    if answer([PROGRAM, "tuned", "--json"], caches[0]) != stored:
        sys.exit("a process with a stored result tuned again")
    cold = statistics.median(run["seconds"] for run in ours)
    speed = [name, f"{cold:.2f} s"]
    speed += [f"{run['seconds']:.1f} s ({run['seconds'] / cold:.1f}x)" for run in theirs.values()]

    os.environ["OPFORGE_CACHE_DIR"] = str(caches[0])
    times = careful_microseconds(name)
    best = min(times.values())

    def excess(run: dict[str, Any]) -> str:
        return f"{times[tuple(run['choice'].values())] / best - 1:+.1%}"

    quality = [name, f"{best:.1f} µs", f"{statistics.median(times.values()):.1f} µs"]
    quality += [
        ", ".join(excess(run) for run in runs if run["choice"]) for runs in (ours, theirs.values())
    ]
    return [*speed, f"{1e3 * warm:.1f} ms"], quality


def bench_launch(scratch: Path) -> None:
    import torch
    from host_time import host_microseconds

    size = 64
    x, out = torch.rand(2, size, size, device="cuda")
    tuned = tuned_kernel("transpose")
    choice = tuned.choose(out, x, size, size)
    plain = opforge.load(SOURCE, defines=choice).transpose
    settings = SETTINGS["transpose"]
    grid = settings["grid"](size, size, choice["TILE_X"], choice["TILE_Y"])
    block = choice["TILE_X"], choice["THREADS_Y"]
    ours, theirs = host_microseconds(
        lambda: tuned(out, x, size, size), lambda: plain(out, x, size, size, grid=grid, block=block)
    )
    in_cpp = answer([BENCH, "tuned-launch", ROOT / "examples/scale"], scratch / "launch")
    cases = (("Python", ours, theirs), ("C++", in_cpp["tuned_us"], in_cpp["plain_us"]))
    print_table(
        ("Host time of a launch", "Tuned", "Plain", "Difference"),
        [(name, f"{a:.2f} µs", f"{b:.2f} µs", f"{a - b:+.2f} µs") for name, a, b in cases],
    )


def main() -> None:
    import torch

    if not torch.cuda.is_available() or importlib.util.find_spec("cupy") is None:
        print("Autotuning is not measured: that needs a GPU and CuPy.\n")
        return
    peers: dict[str, str] = {}
    if importlib.util.find_spec("kernel_tuner"):
        peers |= {"cupy": "Kernel Tuner, on CuPy", "nvcuda": "Kernel Tuner, on cuda-python"}
    if importlib.util.find_spec("triton"):
        peers["triton"] = "`triton.autotune`"
    with tempfile.TemporaryDirectory() as folder:
        speed, quality = zip(
            *[bench_tuning(name, list(peers), Path(folder)) for name in CASES], strict=True
        )
        print_table(("64 candidates", "opforge", *peers.values(), "opforge, stored"), speed)
        print_table(("Kernel", "Best", "Median", "opforge's choices", "Kernel Tuner's"), quality)
        bench_launch(Path(folder))


if __name__ == "__main__":
    if sys.argv[1:]:
        first_launch(*sys.argv[1:])
    else:
        main()
