"""What the quantizer's in-place functions tell autograd."""

import torch
from opforge.ops.quantizer import ds_quantizer, quantizer_op


def test_fake_quantization_raises_the_version(cuda):
    for values in (torch.randn(64, device=cuda), torch.randn(128, device=cuda)[::2]):
        assert ds_quantizer(values)._version == 1
    with torch.inference_mode():
        inferred = torch.randn(64, device=cuda)
    assert len(ds_quantizer(inferred, bit_num=1).unique()) <= 2


def test_error_feedback_raises_the_version_of_the_error_alone(cuda):
    values, error = torch.randn(64, device=cuda).half(), torch.zeros(64, device=cuda).half()
    quantizer_op.loco_swizzle_quant(values, error, 0.5, 2, 4, quantizer_op.Symmetric, 1, 1, 1)
    assert (values._version, error._version) == (0, 1)


def test_a_tensor_with_the_negative_bit_is_rounded_by_its_values(cuda):
    values = torch.randn(64, device=cuda)
    lazy = torch._neg_view(-values)
    assert torch.equal(ds_quantizer(lazy, bit_num=3), ds_quantizer(values, bit_num=3))
