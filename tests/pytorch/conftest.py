import os
import tempfile

import pytest
import torch

_cache = tempfile.TemporaryDirectory()
os.environ["OPFORGE_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        assert os.environ.get("OPFORGE_REQUIRE_GPU") != "1", "PyTorch sees no GPU"
        pytest.skip("PyTorch sees no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
