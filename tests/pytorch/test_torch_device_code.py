"""Runs the stand-ins for PyTorch's device code, and compares them with PyTorch."""

import math
import struct
from pathlib import Path

import opforge
import pytest
import torch

SOURCES = Path(__file__).resolve().parents[1] / "data/sources"
ONE = {"grid": 1, "block": 1}


@pytest.fixture
def module(cuda):
    return opforge.load(SOURCES / "torch_device.cu")


def accessor(tensor):
    return {"data_": tensor, "sizes_": tuple(tensor.shape), "strides_": tensor.stride()}


def test_accessors_follow_sizes_and_strides(module):
    source = torch.randn(5, 70, device="cuda").half()
    target = torch.full((70, 5), math.nan, device="cuda").half()
    module["transpose<at::Half>"](accessor(source), accessor(target), grid=5, block=32)
    assert torch.equal(target, source.T)


def test_tensor_info_finds_the_elements_of_a_view(module):
    whole = torch.randn(3, 4, 5, device="cuda")
    view, unused = whole.permute(2, 0, 1), (0,) * 22
    info = {
        "data": whole,
        "sizes": (*view.shape, *unused),
        "strides": (*view.stride(), *unused),
        "dims": 3,
    }
    flat = torch.full((60,), math.nan, device="cuda")
    module.flatten(info, flat, grid=1, block=60)
    assert torch.equal(flat, view.flatten())


def test_complex_numbers_agree_with_float64(module):
    pairs = torch.randn(256, 2, dtype=torch.complex64, device="cuda")
    results = torch.full((256, 5, 2), math.nan, device="cuda")
    module.complex_algebra(torch.view_as_real(pairs), results, grid=1, block=256)
    z, w = pairs.to(torch.complex128).T
    exact = torch.stack([z * w + 2, z / w, 1 - z.conj() * w.abs(), z.exp(), w.sqrt()], dim=1)
    torch.testing.assert_close(torch.view_as_complex(results), exact.to(torch.complex64))


def narrowed(name, major, minor):
    """Floats, their 8-bit codes under that PyTorch, and every code as a float."""
    release = {"TORCH_VERSION_MAJOR": major, "TORCH_VERSION_MINOR": minor}
    module = opforge.load(SOURCES / "torch_device.cu", defines=release)
    # Every bf16 has each tie, zero, infinity and NaN. Its neighbours fall on either side of them.
    high = torch.arange(-(2**15), 2**15, dtype=torch.int32) * 2**16
    values = torch.cat([high, high + 1, high + 0xFFFF]).view(torch.float32)
    bits = torch.zeros(len(values), dtype=torch.uint8, device="cuda")
    back = torch.zeros(len(values), device="cuda")
    module[f"narrow<c10::Float8_{name}>"](
        values.cuda(), bits, back, grid=len(values) // 256, block=256
    )
    return values, bits.cpu(), back[:256].cpu()


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_8_bit_floats_convert_as_pytorchs_do(cuda, name):
    dtype = getattr(torch, f"float8_{name}")
    values, bits, back = narrowed(name, *torch.__version__.split(".")[:2])
    assert torch.equal(bits, values.to(dtype).view(torch.uint8))
    every = torch.arange(256).to(torch.uint8).view(dtype).float()
    torch.testing.assert_close(back, every, rtol=0, atol=0, equal_nan=True)


def test_e4m3fn_saturates_from_pytorch_2_12(cuda):
    values, bits, _ = narrowed("e4m3fn", 2, 12)
    within = torch.where(values.isnan(), values, values.clamp(-448, 448))
    assert torch.equal(bits, within.to(torch.float8_e4m3fn).view(torch.uint8))


def test_a_philox_state_unpacks_in_and_out_of_a_capture(module):
    out = torch.zeros(2, dtype=torch.int64, device="cuda")
    module.seeds(struct.pack("QQQ?7x", 7, 40, 2, False), out, **ONE)
    assert out.tolist() == [7, 40]
    held = torch.tensor([9, 100], device="cuda")
    module.seeds(struct.pack("QQQ?7x", held.data_ptr(), held.data_ptr() + 8, 2, True), out, **ONE)
    assert out.tolist() == [9, 102]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("int8_t", torch.int8),
        ("int64_t", torch.int64),
        ("double", torch.float64),
        ("at::Half", torch.float16),
        ("at::BFloat16", torch.bfloat16),
    ],
)
def test_atomics_lose_no_update_and_spare_their_neighbours(module, name, dtype):
    # Every partial sum is exact in each of the types.
    values = torch.tensor([3, -2, 1, -1] * 16, dtype=dtype, device="cuda")
    totals = torch.tensor([0, 1, -9, 9, 1, 2, 5, 5], dtype=dtype, device="cuda")
    module[f"gather<{name}>"](values, totals, grid=1, block=64)
    assert totals.tolist() == [16, 17, 3, -2, 8, 18, 5, 5]


def test_warp_and_block_helpers_reduce(module):
    values = torch.arange(1, 129, device="cuda").half()
    out = torch.full((3,), math.nan, device="cuda")
    module.reduce(values, out, grid=1, block=128)
    assert out.tolist() == [128 * 129 / 2, 2, 26]
