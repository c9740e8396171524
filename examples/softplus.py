"""Loads an ordinary .cu file, and launches its kernel on PyTorch's tensors."""

from pathlib import Path

import opforge
import torch

module = opforge.load(Path(__file__).with_name("softplus.cu"))

x = torch.randn(100_000, dtype=torch.float16, device="cuda")
out = torch.empty_like(x)
# T is the tensors' dtype, and the launch goes to PyTorch's current stream.
module.softplus(out, x, beta=2, count=len(x), Unroll=8, grid=-(-len(x) // 2048), block=256)
torch.testing.assert_close(out, torch.nn.functional.softplus(x, beta=2))
print("it agrees with PyTorch")

try:
    module.softplus(out, x.float(), beta=2, count=len(x), grid=1, block=256)
except TypeError as error:
    print(error)
