"""Its scan beside its own reference."""

import importlib
import importlib.util
import sys

import pytest
import torch

# The package's __init__ imports models that need other compilers.
sys.modules["mamba_ssm"] = importlib.util.module_from_spec(importlib.util.find_spec("mamba_ssm"))
interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")


@pytest.mark.parametrize("length", [100, 1024])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_the_scan_and_its_gradients(length, is_complex, dtype, bound):
    torch.manual_seed(0)
    u, delta, z = torch.rand(3, 2, 8, length, device="cuda", dtype=dtype)
    b, c = torch.randn(2, 2, 4, length * (1 + is_complex), device="cuda", dtype=dtype)
    a = -torch.rand(8, 4, device="cuda", dtype=torch.complex64 if is_complex else torch.float32)
    results = []
    for scan in (interface.selective_scan_fn, interface.selective_scan_ref):
        inputs = [each.clone().requires_grad_() for each in (u, delta, a, b, c)]
        result = scan(*inputs, z=z, delta_softplus=True)
        results.append([result, *torch.autograd.grad(result.sum(), inputs)])
    for ours, wanted in zip(*results, strict=True):
        assert (ours - wanted).abs().max() <= bound * wanted.abs().max()
