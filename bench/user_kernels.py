"""Measures loading and launching a user's file from Python, beside CuPy's RawKernel.

Run it as `./dev bench`. It needs a GPU and CuPy.
"""

import functools
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from run import answer, print_table

# CuPy gets only the device code, since NVRTC takes no more. opforge gets the whole file.
KERNELS = {
    "fp32": """
extern "C" __global__ void axpy(float* y, const float* x, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
""",
    "fp16, with cuda_fp16.h": """
#include <cuda_fp16.h>
extern "C" __global__ void axpy(__half* y, const __half* x, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = __hfma(__float2half(a), x[i], y[i]);
}
""",
}
HOST_CODE = """
#include <cuda_runtime.h>
#include <cstdio>
template <typename T> void launch(T* y, const T* x, float a, int n, cudaStream_t stream) {
  axpy<<<(n + 255) / 256, 256, 0, stream>>>(y, x, a, n);
  if (cudaGetLastError() != cudaSuccess) std::printf("the launch failed\\n");
}
"""
COUNT = 256


def launcher(peer: str, case: str, scratch: Path) -> tuple[Callable[[], Callable[[], None]], Any]:
    """Return what loads the kernel and gives a launch of it, and the array that it adds to."""
    dtype = "float16" if "fp16" in case else "float32"
    if peer == "cupy":
        import cupy
        import numpy

        # Copies, so that CuPy has compiled nothing before it is timed.
        y, x = (cupy.asarray(numpy.full(COUNT, value, dtype)) for value in (0, 1))
        a, n = numpy.float32(2), numpy.int32(COUNT)

        def load_theirs() -> Callable[[], None]:
            kernel = cupy.RawKernel(KERNELS[case], "axpy")
            return lambda: kernel((1,), (COUNT,), (y, x, a, n))

        return load_theirs, y

    import opforge
    import torch

    path = scratch / f"{dtype}.cu"
    path.write_text(KERNELS[case] + HOST_CODE)
    y, x = (torch.full((COUNT,), value, dtype=getattr(torch, dtype)).cuda() for value in (0, 1))

    def load_ours() -> Callable[[], None]:
        kernel = opforge.load(path).axpy
        return lambda: kernel(y, x, 2.0, COUNT, grid=1, block=COUNT)

    return load_ours, y


def first_launch(peer: str, case: str, scratch: str) -> None:
    """Runs in a process of its own. The imports and CUDA's start are not timed."""
    load, y = launcher(peer, case, Path(scratch))
    y.tolist()
    start = time.perf_counter()
    launch = load()
    launch()
    result = y.tolist()
    elapsed = time.perf_counter() - start
    if result != [2] * COUNT:
        sys.exit(f"{peer} gave a wrong result")
    print(json.dumps({"ms": 1e3 * elapsed}))


def bench_first_launch(scratch: Path) -> None:
    def once(peer: str, case: str, cache: Path) -> float:
        os.environ["CUPY_CACHE_DIR"] = str(cache / "cupy")
        return float(answer([sys.executable, __file__, peer, case, scratch], cache)["ms"])

    rows = []
    for index, case in enumerate(KERNELS):
        # The peers take turns. Each cache is empty for its first run, and warm for its second.
        turns = [
            [once(peer, case, scratch / f"{index}-{turn}") for peer in ("opforge", "cupy") * 2]
            for turn in range(5)
        ]
        cold, cold_peer, warm, warm_peer = map(statistics.median, zip(*turns, strict=True))
        for label, ours, theirs in (("empty", cold, cold_peer), ("warm", warm, warm_peer)):
            rows.append(
                (
                    f"{case}; {label} cache",
                    f"{ours:.1f} ms",
                    f"{theirs:.1f} ms",
                    f"{ours / theirs:.2f}",
                )
            )
    print_table(("Load and first launch", "opforge", "CuPy", "Ratio"), rows)


def bench_launch(scratch: Path) -> None:
    def microseconds(launch: Callable[[], None], y: Any) -> float:
        y.tolist()
        start = time.perf_counter()
        # Few enough that the driver's queue never fills, which would time the GPU.
        for _ in range(200):
            launch()
        return (time.perf_counter() - start) * 1e6 / 200

    os.environ["OPFORGE_CACHE_DIR"] = os.environ["CUPY_CACHE_DIR"] = str(scratch / "launch")
    loaded = [launcher(peer, "fp32", scratch) for peer in ("opforge", "cupy")]
    timers = [functools.partial(microseconds, load(), y) for load, y in loaded]
    rounds = [[timer() for timer in timers] for _ in range(401)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print_table(
        ("Checked launch, PyTorch tensors", "CuPy's RawKernel", "Ratio"),
        [(f"{ours:.2f} µs", f"{theirs:.2f} µs", f"{ours / theirs:.2f}")],
    )


def bench_many_strings() -> None:
    import opforge
    import torch

    def resident_mb() -> float:
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        )

    out = torch.zeros(1, device="cuda")
    rows = []
    for index in range(1, 5001):
        # Each is a module and a load of its own. The texts repeat, which spares the compiles.
        source = f"__global__ void add(float* x) {{ *x += {index % 20}; }}"
        opforge.compile(source).add(out, grid=1, block=1)
        if index in (100, 1000, 5000):
            free, total = torch.cuda.mem_get_info()
            rows.append((f"{index:,}", f"{resident_mb():.0f} MB", f"{(total - free) / 1e6:.0f} MB"))
    print_table(("Strings loaded and dropped", "Host memory", "GPU memory"), rows)


def main() -> None:
    import torch

    if not torch.cuda.is_available() or importlib.util.find_spec("cupy") is None:
        print("Users' kernels are not measured: that needs a GPU and CuPy.\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        bench_launch(Path(folder))
        bench_many_strings()
        bench_first_launch(Path(folder))


if __name__ == "__main__":
    if sys.argv[1:]:
        first_launch(*sys.argv[1:])
    else:
        main()
