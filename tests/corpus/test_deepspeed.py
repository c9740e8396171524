"""The ops that DeepSpeed builds from its own sources, beside PyTorch."""

import pytest
import torch
from deepspeed.ops import op_builder
from deepspeed.ops.lion import DeepSpeedCPULion, FusedLion


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def halves(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


# On the CPU, its vector loop leaves parameters as they are, when GCC builds it too.
@pytest.mark.parametrize(
    ("lion", "device", "count"), [(FusedLion, "cuda", 10_000), (DeepSpeedCPULion, "cpu", 7)]
)
def test_lion_steps_against_the_gradients_sign(lion, device, count):
    param = torch.randn(count, device=device, requires_grad=True)
    param.grad = torch.randn_like(param)
    wanted = param.detach() - 0.5 * param.grad.sign()
    lion([param], lr=0.5).step()
    torch.testing.assert_close(param.detach(), wanted)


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
