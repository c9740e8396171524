"""Builds the .cu files of DeepSpeed's transformer and quantization ops, unedited. It needs no GPU.

The argument is an arch list; the default is 9.0.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from run import PROGRAM, environment, print_table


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
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for path in files:
            start = time.perf_counter()
            output = subprocess.run(
                [PROGRAM, "check", path, *flags],
                env=environment(Path(cache)),
                capture_output=True,
                check=False,
            )
            result = json.loads(output.stdout)
            kernels = result.get("kernels", [])
            problems = result.get("errors") or [
                f"{Path(problem['file']).name}:{problem['line']}: {problem['message']}"
                for target in result["targets"]
                for problem in target["problems"]
            ]
            rows.append(
                (
                    str(path.relative_to(csrc)),
                    str(len(kernels)),
                    str(sum(len(kernel["variants"]) for kernel in kernels)),
                    " ".join(kernel["name"] for kernel in kernels if not kernel["variants"]),
                    f"{time.perf_counter() - start:.1f} s",
                    problems[0] if problems else "builds",
                )
            )
    print_table(("File", "Kernels", "Variants", "Only parsed", "Time", "Result"), rows)
    print(f"{sum(row[-1] == 'builds' for row in rows)} of {len(rows)} files build")


if __name__ == "__main__":
    main()
