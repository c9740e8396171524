"""Runs the real programs in an environment that each test controls."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OPFORGE_BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "bin/opforge"
USE_OP = BUILD / "tests/use_op"
SOURCES = ROOT / "tests/data/sources"
PATIENCE = 240

SLOW_OPS = [
    "DS_BUILD_CROSS_ENTROPY",
    "DS_BUILD_FUSED_LION",
    "DS_BUILD_GATED_ACTIVATION",
    "DS_BUILD_LEAN_ADAM",
    "DS_BUILD_NORM",
    "DS_BUILD_QUANTIZER",
    "DS_BUILD_ROTARY",
    "DS_BUILD_SPARSE_ATTN",
    "DS_BUILD_STOCHASTIC_TRANSFORMER",
    "DS_BUILD_TRANSFORMER",
    "DS_BUILD_TRANSFORMER_INFERENCE",
]
HOST_OPS = ["async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "utils"]
ADAM_VARIANTS = 10
KERNEL = "__global__ void pair(float* a, float* b) { *a = *b; }\n"
# It takes NVRTC seconds, which leaves a test time to act in mid-compile.
SPIN = (
    "constexpr __device__ int spin(int n) {\n"
    "  for (int i = 0; i < 20000; ++i) n = (n * 7 + i) % 9973;\n"
    "  return n;\n"
    "}\n"
)
SLOW_KERNEL = SPIN + "".join(f"static_assert(spin({n}) >= 0);\n" for n in range(400)) + KERNEL
# For a test that has to sit through the compile.
SLOWISH_KERNEL = SPIN + "".join(f"static_assert(spin({n}) >= 0);\n" for n in range(50)) + KERNEL


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def adam_in(report):
    return next(op for op in report["ops"] if op["name"] == "fused_adam")


def warnings_in(result):
    return [line for line in result.stderr.splitlines() if line.startswith("opforge: warning")]


class Sandbox:
    """A machine with its own home, cache and temporary folder, one NVRTC and no GPU."""

    def __init__(self, folder, nvrtc):
        self.folder = folder
        self.cache = folder / "cache"
        self.program = PROGRAM
        self.processes = []
        for name in ("home", "tmp"):
            (folder / name).mkdir()
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": folder / "home",
            "TMPDIR": folder / "tmp",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),
            "CUDA_VISIBLE_DEVICES": "",
            "OPFORGE_CACHE_DIR": self.cache,
            "OPFORGE_NVRTC": nvrtc,
            # Attention takes half a minute a target, so `--all` has it only where a test asks.
            **dict.fromkeys(SLOW_OPS, "0"),
        }

    def start(self, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **env):
        """A keyword sets a variable for this process alone; None unsets it."""
        variables = {k: str(v) for k, v in {**self.env, **env}.items() if v is not None}
        process = subprocess.Popen(
            command,
            env=variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    @staticmethod
    def finish(process, status=0):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def execute(self, *command, status=0, **env):
        return self.finish(self.start(*command, **env), status)

    def run(self, *arguments, status=0, **env):
        return self.execute(self.program, *arguments, status=status, **env)

    def json(self, *arguments, status=0, **env):
        return json.loads(self.run(*arguments, "--json", status=status, **env).stdout)

    def compiles(self, op, *arguments, **env):
        """How many variants a build of `op` for sm_80 has to compile."""
        return self.json("build", op, "--arch", "8.0", *arguments, **env)["compiled"]

    def adam_row(self, *arguments, **env):
        return adam_in(self.json("report", *arguments, **env))

    def op(self, source=KERNEL, top="", folder="op", headers=None):
        """Writes an op with the one kernel `pair`."""
        path = self.folder / folder
        manifest = f'name = "pair"\n{top}\n[kernels.pair]\nsource = "pair.cu"\n'
        for name, text in {"op.toml": manifest, "pair.cu": source, **(headers or {})}.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(text)
        return path

    def file(self, text=KERNEL, name="pair.cu"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def kernel_blobs(self):
        entries = self.json("cache", "list")["entries"]
        return [self.cache / "v1/blobs" / entry["key"][:2] / entry["key"] for entry in entries]

    def fake_gpus(self, gpus, driver=13000):
        self.env |= {
            "LD_LIBRARY_PATH": BUILD / "tests/fake_driver",
            "FAKE_CUDA_GPUS": gpus,
            "FAKE_CUDA_VERSION": driver,
            "FAKE_CUDA_LOG": self.folder / "driver.log",
        }

    def driver_log(self, prefix):
        log = self.folder / "driver.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.removeprefix(prefix + " ") for line in lines if line.startswith(prefix)]

    def faults(self, names, under=None):
        """The variables that give a process these faults; see tools/faults.cpp."""
        library = BUILD / "tests/libfaults.so"
        return {"LD_PRELOAD": library, "FAULTS": names, "FAULTS_UNDER": under or self.cache}

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
