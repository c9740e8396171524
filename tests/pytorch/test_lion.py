"""Lion, on the GPU and on the CPU."""

import pytest
import torch
from numerics import DTYPES, assert_as_close, copies_of, give_grads, random_params
from opforge.ops import op_builder
from opforge.ops.lion import DeepSpeedCPULion, FusedLion

# Both products of the first beta are exact, so that rounding cannot decide a sign.
HYPER = {"lr": 0.05, "betas": (0.5, 0.9), "weight_decay": 0.1}


def lion(params, device):
    if device == "cpu":
        return DeepSpeedCPULion(params, fp32_optimizer_states=False, **HYPER)
    return FusedLion(params, **HYPER)


def plain_step(param, grad, average):
    (beta1, beta2), rate = HYPER["betas"], HYPER["lr"]
    sign = (beta1 * average.double() + (1 - beta1) * grad.double()).sign().to(param.dtype)
    return param * (1 - rate * HYPER["weight_decay"]) - rate * sign, beta2 * average + (
        1 - beta2
    ) * grad


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_step_follows_the_formula(device, dtype):
    params = random_params([(300, 70), 5, 0, *[33] * 120], dtype, device)
    optimizer = lion(params, device)
    averages = [torch.zeros_like(each) for each in params]
    for _ in range(3):
        give_grads(params)
        rows = [
            (each.detach(), each.grad, average)
            for each, average in zip(params, averages, strict=True)
        ]
        plain = [plain_step(*row) for row in rows]
        exact = [plain_step(*(each.double() for each in row)) for row in rows]
        optimizer.step()
        averages = [optimizer.state[each]["exp_avg"] for each in params]
        for index, ours in enumerate((params, averages)):
            assert_as_close(ours, *([row[index] for row in side] for side in (plain, exact)))


def test_a_zero_does_not_move_and_a_nan_shows(device):
    param = torch.zeros(40, device=device, requires_grad=True)
    param.grad = torch.tensor([0, torch.nan, 1e-30, -torch.inf] * 10, device=device)
    lion([param], device).step()
    expected = torch.tensor([0, torch.nan, -0.05, 0.05] * 10, device=device)
    torch.testing.assert_close(param.detach(), expected, equal_nan=True)


def test_deepspeeds_functions_make_the_same_step(device):
    params = random_params([1000], torch.float32, device)
    (twin,) = copies_of(params)
    give_grads(params, [twin])
    lion(params, device).step()
    settings = 0.05, 0.5, 0.9
    if device == "cpu":
        op = op_builder.CPULionBuilder().load()
        assert op.create_lion(0, *settings, 0.1, False) == 0
        assert op.lion_update(0, 1, *settings, 0.1, twin.data, twin.grad, torch.zeros(1000)) == 0
    else:
        lists = [[twin.grad], [twin.data], [torch.zeros_like(twin)]]
        op_builder.FusedLionBuilder().load().multi_tensor_lion(2048, None, lists, *settings, 1, 0.1)
    assert torch.equal(twin, params[0])
