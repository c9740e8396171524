"""Its kernels beside its own code for the CPU."""

import pytest
import torch
import torchsort


@pytest.mark.parametrize("function", [torchsort.soft_rank, torchsort.soft_sort])
@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_a_result_and_its_gradient(function, regularization):
    values = torch.randn(8, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    results = []
    for device in ("cpu", "cuda"):
        given = values.to(device).clone().requires_grad_()
        result = function(given, regularization=regularization)
        result.square().sum().backward()
        results.append((result.cpu(), given.grad.cpu()))
    torch.testing.assert_close(*results)
