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

CORPUS = BUILD / "corpus"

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
import time, torch
from causal_conv1d import causal_conv1d_fn
x = torch.randn(8, 4096, 2048, device="cuda", dtype=torch.bfloat16)
weight = torch.randn(4096, 4, device="cuda")
x.sum().item()
start = time.perf_counter()
causal_conv1d_fn(x, weight, activation="silu").sum().item()
print(time.perf_counter() - start)
"""

# Some projects ask for every architecture that nvcc has.
ONE_TARGET = """#!{python}
import os, sys
words = [w for w in sys.argv[1:] if not w.startswith(("-gencode", "arch="))]
os.execv({nvcc!r}, [{nvcc!r}, "-arch=native", *words])
"""


class Contender:
    def __init__(self, folder: Path, switch: str) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        wrapper = folder / "nvcc"
        wrapper.write_text(ONE_TARGET.format(python=sys.executable, nvcc=shutil.which("nvcc")))
        wrapper.chmod(0o755)
        self.env = os.environ | {
            "OPFORGE_EXTENSIONS": switch,
            "OPFORGE_CACHE_DIR": str(folder / "cache"),
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
            "CAUSAL_CONV1D_FORCE_BUILD": "TRUE",
            "MAMBA_FORCE_BUILD": "TRUE",
            "FORCE_ONLY_CUDA": "1",
        }
        self.env.pop("TORCH_CUDA_ARCH_LIST", None)

    @classmethod
    def pair(cls, folder: Path) -> tuple["Contender", "Contender"]:
        return cls(folder / "ours", "strict"), cls(folder / "theirs", "0")

    def site(self, project: str) -> Path:
        return self.folder / "site" / project

    def python(self, *arguments: str | Path, **more: str) -> str:
        path = [*self.folder.glob("site/*"), CORPUS / "helpers", Path(__file__).parent]
        env = self.env | more | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        return subprocess.check_output([sys.executable, *arguments], env=env, text=True)

    def inline(self, name: str, factor: str, built: str = "") -> tuple[float, float, str]:
        seconds, launch, module = json.loads(self.python("-c", INLINE, name, factor, built))
        return seconds, launch, module

    def install(self, project: str) -> None:
        archive = next(CORPUS.glob(f"{project}-*.tar.gz"))
        source = self.folder / archive.name.removesuffix(".tar.gz")
        for stale in (source, self.site(project)):
            shutil.rmtree(stale, ignore_errors=True)
        with tarfile.open(archive) as files:
            files.extractall(self.folder)
        alone = ("--no-deps", "--no-build-isolation", "--target", self.site(project))
        nvcc = str(self.folder / "nvcc")
        self.python("-m", "pip", "install", "-q", *alone, source, PYTORCH_NVCC=nvcc)

    def install_and_convolve(self) -> tuple[float, float]:
        """Wall and CPU seconds."""
        cpu, start = cpu_seconds(), time.perf_counter()
        self.install("causal_conv1d")
        cpu, wall = cpu_seconds() - cpu, time.perf_counter() - start
        first_call = float(self.python("-c", CONVOLVE).splitlines()[-1])
        return wall + first_call, cpu + first_call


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


def install_rows(ours: Contender, theirs: Contender) -> list[list[str]]:
    # An install's flags need another header than load_inline's. Of the first, only that is kept.
    ours.install("causal_conv1d")
    for path in (ours.folder / "cache").rglob("*"):
        if path.is_file() and "blobs" in path.parts:
            with path.open("rb") as blob:
                if b"header" not in blob.read(100):
                    path.unlink()
    titles = "Installing causal-conv1d, to its first call", "The same, in CPU time"
    figures = zip(titles, ours.install_and_convolve(), theirs.install_and_convolve(), strict=True)
    return [row(*each) for each in figures]


def can_compare() -> bool:
    return Path("/dev/nvidiactl").exists() and shutil.which("nvcc") is not None


def main() -> None:
    if not can_compare():
        print("Extensions are measured only with a GPU and nvcc.\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        pair = Contender.pair(Path(folder))
        header = ["", "opforge", "nvcc", "Ratio"]
        print_table(header, inline_rows(*pair))
        if any(CORPUS.glob("causal_conv1d-*.tar.gz")):
            print_table(header, install_rows(*pair))


if __name__ == "__main__":
    main()
