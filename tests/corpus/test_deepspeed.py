"""The ops that DeepSpeed builds from its own sources, beside PyTorch."""

import pytest
import torch
from deepspeed.ops import op_builder
from deepspeed.ops.deepspeed4science import DS4Sci_EvoformerAttention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def halves(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def test_random_ltd_sorts_tokens():
    tokens = torch.rand(2, 3, 200, device="cuda").argsort()[..., :64].int().contiguous()
    wanted = tokens.sort().values
    assert torch.equal(op_builder.RandomLTDBuilder().load().token_sort_(tokens, 200), wanted)


def test_spatial_inference_adds_a_bias():
    image, bias = halves(2, 64, 8, 8).to(memory_format=torch.channels_last), halves(64)
    result = op_builder.SpatialInferenceBuilder().load().nhwc_bias_add(image, bias)
    assert torch.equal(result, image + bias[:, None, None])


def test_transformer_inference_normalizes():
    values, weight, bias = halves(2, 7, 512).float(), halves(512).float(), halves(512).float()
    result = op_builder.InferenceBuilder().load().layer_norm(values, weight, bias, 1e-5)
    wanted = torch.nn.functional.layer_norm(values, (512,), weight, bias)
    torch.testing.assert_close(result, wanted)


def test_inference_core_ops_normalize():
    values, weight = halves(7, 512).float(), halves(512).float()
    result = torch.empty_like(values)
    op_builder.InferenceCoreBuilder().load().rms_norm(result, values, weight, 1e-5)
    torch.testing.assert_close(result, torch.nn.functional.rms_norm(values, (512,), weight, 1e-5))


def test_evoformer_attention_and_its_gradients():
    def plainly(q, k, v, biases):
        logits = torch.einsum("bnqhd,bnkhd->bnhqk", q, k) / q.shape[-1] ** 0.5 + sum(biases)
        return torch.einsum("bnhqk,bnkhd->bnqhd", logits.softmax(-1), v)

    given = [*halves(3, 1, 4, 128, 4, 32), halves(1, 4, 1, 1, 128), halves(1, 1, 4, 128, 128)]
    gradient, results = halves(1, 4, 128, 4, 32), []
    for attend, dtype in ((DS4Sci_EvoformerAttention, torch.float16), (plainly, torch.float32)):
        inputs = [each.to(dtype, copy=True).requires_grad_() for each in given]
        result = attend(*inputs[:3], inputs[3:])
        results.append([result, *torch.autograd.grad(result, inputs, gradient.to(dtype))])
    for ours, wanted in zip(*results, strict=True):
        assert (ours - wanted).abs().max() <= 1e-2 * wanted.abs().max()
