"""Compiles the source on stdin, and prints NVRTC's log, which has all that ptxas says.

python nvrtc_log.py LIBRARY ENTRY OPTION...
"""

import ctypes
import sys
from pathlib import Path

library, entry, *options = sys.argv[1:]
nvrtc = ctypes.CDLL(library)
major, minor = ctypes.c_int(), ctypes.c_int()
nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
ctypes.CDLL(Path(library).with_name(f"libnvrtc-builtins.so.{major.value}.{minor.value}"))
if (major.value, minor.value) >= (12, 9):
    options.append("--no-cache")

program, size = ctypes.c_void_p(), ctypes.c_size_t()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"main.cu", 0, None, None)
nvrtc.nvrtcAddNameExpression(program, entry.encode())
words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
status = nvrtc.nvrtcCompileProgram(program, len(words), words)
nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
log = ctypes.create_string_buffer(size.value)
nvrtc.nvrtcGetProgramLog(program, log)
print(log.value.decode())
sys.exit(status)
