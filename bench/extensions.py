"""Extensions built by opforge, beside torch.utils.cpp_extension with nvcc for this GPU alone.

The install is measured if `./dev corpus` has downloaded causal-conv1d.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from run import BUILD, print_table

INLINE = """
import importlib.util, json, statistics, sys, time, torch
from torch.utils.cpp_extension import load_inline
name, factor, built = sys.argv[1:]
source = '''
__global__ void NAME_kernel(float* x) { x[threadIdx.x] *= FACTOR; }
void NAME(at::Tensor x, int64_t times) {
  float* data = x.data_ptr<float>();
  while (times-- > 0) NAME_kernel<<<1, 32>>>(data);
}'''.replace("NAME", name).replace("FACTOR", factor)
x = torch.ones(32, device="cuda")
x[0].item()
start = time.perf_counter()
if built:
    spec = importlib.util.spec_from_file_location(name, built)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
else:
    module = load_inline(name, f"void {name}(at::Tensor, int64_t);", source, functions=[name])
scale = getattr(module, name)
scale(x, 1)
assert x[0].item() == float(factor)
seconds = time.perf_counter() - start
launches = []
for _ in range(51):
    torch.cuda.synchronize()
    start = time.perf_counter()
    scale(x, 200)
    launches.append((time.perf_counter() - start) / 200)
print(json.dumps([seconds, statistics.median(launches), module.__file__]))
"""

CONVOLVE = """
import json, sys, time, torch
from causal_conv1d import causal_conv1d_fn
x = torch.randn(8, 4096, 2048, device="cuda", dtype=torch.bfloat16, requires_grad=True)
weight = torch.randn(4096, 4, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
causal_conv1d_fn(x, weight, activation="silu").sum().item()
seconds = time.perf_counter() - start
with torch.profiler.profile() as profile:
    for _ in range(20):
        causal_conv1d_fn(x, weight, activation="silu").backward(x)
    torch.cuda.synchronize()
events = sorted(profile.key_averages(), key=lambda event: event.key)
kernels = [e.device_time for e in events if "conv1d_" in e.key and "<" in e.key]
print(json.dumps([seconds, *kernels]))
"""

# The project asks for every architecture that nvcc has.
ONE_TARGET = """#!{python}
import os, sys
words = [w for w in sys.argv[1:] if w != "-gencode" and not w.startswith("arch=")]
os.execv({nvcc!r}, [{nvcc!r}, "-arch=native", *words])
"""


class Contender:
    def __init__(self, folder: Path, switch: str) -> None:
        self.folder = folder
        folder.mkdir()
        self.env = os.environ | {
            "OPFORGE_EXTENSIONS": switch,
            "OPFORGE_CACHE_DIR": str(folder / "cache"),
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
            "PYTHONPATH": str(folder / "site"),
            "CAUSAL_CONV1D_FORCE_BUILD": "TRUE",
        }
        self.env.pop("TORCH_CUDA_ARCH_LIST", None)

    def python(self, *arguments: str) -> str:
        return subprocess.check_output([sys.executable, *arguments], env=self.env, text=True)

    def inline(self, name: str, factor: str, built: str = "") -> tuple[float, float, str]:
        seconds, launch, module = json.loads(self.python("-c", INLINE, name, factor, built))
        return seconds, launch, module

    def install(self, archive: Path) -> list[float]:
        """Wall and CPU seconds with the first call, then the microseconds of its two kernels."""
        source = self.folder / archive.name.removesuffix(".tar.gz")
        with tarfile.open(archive) as files:
            files.extractall(self.folder)
        wrapper = self.folder / "nvcc"
        wrapper.write_text(ONE_TARGET.format(python=sys.executable, nvcc=shutil.which("nvcc")))
        wrapper.chmod(0o755)
        self.env["PYTORCH_NVCC"] = str(wrapper)
        cpu, start = cpu_seconds(), time.perf_counter()
        alone = ("--no-deps", "--no-build-isolation", "--target", str(self.folder / "site"))
        self.python("-m", "pip", "install", "-q", *alone, str(source))
        cpu, wall = cpu_seconds() - cpu, time.perf_counter() - start
        first_call, *kernels = json.loads(self.python("-c", CONVOLVE).splitlines()[-1])
        return [wall + first_call, cpu + first_call, *kernels]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def row(title: str, ours: float, theirs: float, unit: str = "s") -> list[str]:
    return [title, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", f"{theirs / ours:.2f}"]


def inline_rows(ours: Contender, theirs: Contender) -> list[list[str]]:
    # nvcc keeps nothing from one extension to the next, so its first build serves for two rows.
    nvcc, nvcc_launch, nvcc_module = theirs.inline("first", "2")
    cold, launch, module = ours.inline("first", "2")
    warm = [
        1e3 * statistics.median(who.inline("first", "2", built)[0] for _ in range(3))
        for who, built in ((ours, ""), (ours, module), (theirs, nvcc_module))
    ]
    return [
        row("`load_inline`, from an empty cache", cold, nvcc),
        row("`load_inline`, header cached", ours.inline("second", "2")[0], nvcc),
        row("An edit of the kernel", ours.inline("first", "3")[0], theirs.inline("first", "3")[0]),
        row("A new process's `load_inline`, beside nvcc's import", warm[0], warm[2], "ms"),
        row("A new process's import", warm[1], warm[2], "ms"),
        row("Host time of a launch", 1e6 * launch, 1e6 * nvcc_launch, "µs"),
    ]


def install_rows(ours: Contender, theirs: Contender, archive: Path) -> list[list[str]]:
    # An install's flags need another header than load_inline's. Of the first, only that is kept.
    ours.install(archive)
    for path in (ours.folder / "cache").rglob("*"):
        if path.is_file() and "blobs" in path.parts:
            with path.open("rb") as blob:
                if b"header" not in blob.read(100):
                    path.unlink()
    for name in ("site", archive.name.removesuffix(".tar.gz")):
        shutil.rmtree(ours.folder / name)
    titles = [
        ("Installing causal-conv1d, to its first call", "s"),
        ("The same, in CPU time", "s"),
        ("Its backward kernel", "µs"),
        ("Its forward kernel", "µs"),
    ]
    figures = zip(titles, ours.install(archive), theirs.install(archive), strict=True)
    return [row(title, first, second, unit) for (title, unit), first, second in figures]


def main() -> None:
    if not (Path("/dev/nvidiactl").exists() and shutil.which("nvcc")):
        print("Extensions are measured only with a GPU and nvcc.")
        return
    with tempfile.TemporaryDirectory() as folder:
        pair = Contender(Path(folder, "ours"), "strict"), Contender(Path(folder, "theirs"), "0")
        header = ["", "opforge", "nvcc", "Ratio"]
        print_table(header, inline_rows(*pair))
        for archive in (BUILD / "corpus").glob("causal_conv1d-*.tar.gz"):
            print_table(header, install_rows(*pair, archive))


if __name__ == "__main__":
    main()
