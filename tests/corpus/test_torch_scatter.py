"""Its kernels beside its own code for the CPU."""

import pytest
import torch
import torch_scatter


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("name", ["scatter", "segment_coo", "segment_csr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_reduction_and_its_gradient(name, reduce, dtype):
    torch.manual_seed(0)
    values = torch.randn(500, 33, dtype=dtype)
    index = torch.randint(40, (500,)).sort().values
    index = torch.searchsorted(index, torch.arange(41)) if name == "segment_csr" else index
    results = []
    for device in ("cpu", "cuda"):
        given = values.to(device).clone().requires_grad_()
        more = {"dim": 0} if name == "scatter" else {}
        result = getattr(torch_scatter, name)(given, index.to(device), reduce=reduce, **more)
        result.square().sum().backward()
        results.append((result.cpu(), given.grad.cpu()))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64, torch.uint8])
def test_atomics_on_other_types(dtype):
    torch.manual_seed(0)
    values, index = torch.randint(100, (999,)).to(dtype), torch.randint(7, (999,))
    wanted = torch_scatter.scatter_max(values, index)[0]
    assert torch.equal(torch_scatter.scatter_max(values.cuda(), index.cuda())[0].cpu(), wanted)
