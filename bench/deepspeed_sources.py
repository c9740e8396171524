"""Builds the .cu files of DeepSpeed's transformer and quantization ops, unedited. It needs no GPU.

The argument is an arch list; the default is 9.0.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from run import PROGRAM, environment, print_table


def check(path: Path, flags: list[str], cache: Path) -> tuple[str, ...]:
    command = [str(PROGRAM), "check", str(path), *flags]
    result = json.loads(
        subprocess.run(command, env=environment(cache), capture_output=True, check=False).stdout
    )
    kernels = result.get("kernels", [])
    problems = result.get("errors") or [
        f"{Path(problem['file']).name}:{problem['line']}: {problem['message']}"
        for target in result["targets"]
        for problem in target["problems"]
    ]
    return (
        str(len(kernels)),
        str(sum(len(kernel["variants"]) for kernel in kernels)),
        " ".join(kernel["name"] for kernel in kernels if not kernel["variants"]),
        problems[0] if problems else "builds",
    )


def main() -> None:
    spec = importlib.util.find_spec("deepspeed")
    if spec is None or spec.origin is None:
        sys.exit("DeepSpeed is not installed")
    csrc = Path(spec.origin).parent / "ops/csrc"
    files = [
        path
        for folder in ("transformer", "quantization")
        for path in sorted((csrc / folder).rglob("*.cu"))
        if "__global__" in path.read_text()
    ]
    # These are the folders and the define that DeepSpeed gives nvcc.
    flags = ["-I", f"{csrc}/includes", "-I", f"{csrc}/transformer/inference/includes"]
    flags += ["-DBF16_AVAILABLE", "--arch", sys.argv[1] if sys.argv[1:] else "9.0", "--json"]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda path: check(path, flags, Path(cache)), files)
        rows = [
            (str(path.relative_to(csrc)), *row) for path, row in zip(files, results, strict=True)
        ]
    print_table(("File", "Kernels", "Variants", "Only parsed", "Result"), rows)
    print(f"{sum(row[-1] == 'builds' for row in rows)} of {len(rows)} files build")


if __name__ == "__main__":
    main()
