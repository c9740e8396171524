"""The ``opforge`` command, and ``python -m opforge``: both hand over to the native program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "opforge"
    # So that it finds the NVRTC and the PyTorch that this Python would import.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["opforge", *sys.argv[1:]])


if __name__ == "__main__":
    main()
