"""Runs training scripts as their users would, on a machine that can compile nothing."""

import os
import shutil
import socket
import subprocess
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def only(device):
    """The variables that show a process one GPU, or none."""
    if device == "cpu":
        return {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}


def without_compilers(folder):
    """A function that runs a command in the folder, with OPFORGE_PATCH=1, and returns its output.

    Its keywords set variables. The only programs on its PATH are those in `folder/bin`.
    """
    tools = folder / "bin"
    tools.mkdir()
    for tool in filter(
        None, map(shutil.which, ["df", "uname", "lscpu", "sh", "nvidia-smi", "which"])
    ):
        (tools / Path(tool).name).symlink_to(tool)
    # Collecting garbage at the usual rate is a quarter of the time that importing DeepSpeed takes.
    (tools / "sitecustomize.py").write_text("import gc\ngc.set_threshold(50_000)\n")
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("CUDA_HOME", "CUDA_PATH", "CC", "CXX")
    }
    env |= {
        "PATH": str(tools),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tools), os.environ.get("PYTHONPATH")])),
        "OPFORGE_PATCH": "1",
        "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
    }

    def run(*command, **changes):
        result = subprocess.run(
            command,
            env=env | changes,
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
        assert not (folder / "extensions").exists()
        return result.stdout

    return run
