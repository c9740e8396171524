"""FusedAdam's stochastic rounding and 8-bit state."""

import copy
from pathlib import Path

import pytest
import torch
from numerics import DTYPES, copies_of, flat, give_grads, random_params
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from opforge.ops.lamb import FusedLamb

SHAPES = [(96, 128), (101, 77), 20001, 50]
OPTIONS = ["stochastic_rounding", "eight_bit_state"]
any_option = pytest.mark.parametrize("option", OPTIONS)


def widened(optimizer):
    """Its parameters' state in fp32."""
    wide = FusedAdam(optimizer.param_groups[0]["params"], master_weights=True)
    wide.load_state_dict(optimizer.state_dict())
    return list(wide.state.values())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_eight_bits_follow_fp32_state(cuda, dtype):
    params = random_params(SHAPES, dtype, cuda)
    params.append(torch.randn(8193, device=cuda).to(dtype)[1:].view(64, 128).requires_grad_())
    exact, start = copies_of(params, torch.float64), flat(params)
    ours = FusedAdam(params, lr=1e-3, weight_decay=0.1, eight_bit_state=True)
    reference = torch.optim.AdamW(exact, lr=1e-3, weight_decay=0.1)
    for _ in range(100):
        give_grads(params, exact)
        ours.step()
        reference.step()
    states = widened(ours)
    masters = flat(
        state.get("master_param", param) for state, param in zip(states, params, strict=True)
    )
    # Half a code is at most 0.8% of a block's largest moment.
    assert (masters - flat(exact)).norm() < 0.04 * (flat(exact) - start).norm()
    for key in ("exp_avg", "exp_avg_sq"):
        right = flat(reference.state[each][key] for each in exact)
        assert (flat(state[key] for state in states) - right).norm() < 0.05 * right.norm()


@any_option
@pytest.mark.parametrize("sign", [1, -1])
def test_steps_far_below_a_rounding_add_up(cuda, option, sign):
    param = torch.full((512, 512), 0.75, dtype=torch.bfloat16, device=cuda, requires_grad=True)
    optimizer = FusedAdam([param], lr=1e-5, **{option: True})
    param.grad = torch.full_like(param, sign)
    for _ in range(1000):
        optimizer.step()
    (state,) = widened(optimizer)
    assert state["master_param"].mean().item() == pytest.approx(0.75 - sign * 1000 * 1e-5, abs=2e-4)
    # Noise in a fourth root raises the mean of the fourth power by about 1%.
    assert state["exp_avg_sq"].mean().item() == pytest.approx(1 - 0.999**1000, rel=0.02)


def test_eight_bits_survive_gradients_of_very_different_sizes(cuda):
    param = torch.zeros(256, 64, device=cuda, requires_grad=True)
    optimizer = FusedAdam([param], lr=1.0, eight_bit_state=True)
    sizes = 10.0 ** -torch.randint(12, param.shape, device=cuda)
    for step in range(200):
        before = param.detach().clone()
        param.grad = torch.randn_like(param) * sizes * (step % 50 < 25)
        optimizer.step()
        assert (param - before).abs().max() < 10


def test_the_state_takes_7_125_bytes_with_the_parameter_and_its_gradient(cuda):
    (param,) = params = random_params([(1024, 1024)], torch.bfloat16, cuda)
    give_grads(params)
    optimizer = FusedAdam(params, eight_bit_state=True)
    optimizer.step()
    tensors = [param, param.grad, *filter(torch.is_tensor, optimizer.state[param].values())]
    assert sum(each.nbytes for each in tensors) == 7.125 * param.numel()


@any_option
@pytest.mark.parametrize("capturable", [False, True])
def test_a_resumed_run_repeats_the_whole_one(cuda, option, capturable):
    params = random_params(SHAPES, torch.bfloat16, cuda)
    first = FusedAdam(params, **{option: True})
    give_grads(params)
    first.step()
    twins = copies_of(params)
    second = FusedAdam(twins, capturable=capturable, max_grad_norm=1e9, **{option: True})
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for _ in range(3):
        give_grads(params, twins)
        first.step()
        second.step()
    assert torch.equal(flat(params), flat(twins))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_state_converts_to_eight_bits_and_back(dtype):
    params = random_params(SHAPES, dtype, "cpu")
    saved = FusedAdam(params).state_dict()
    for key, param in enumerate(params):
        master = param.detach().float() * (1 + torch.finfo(dtype).eps / 8)
        moments = {"exp_avg": torch.randn(param.shape), "exp_avg_sq": torch.rand(param.shape)}
        saved["state"][key] = {"step": 3, "master_param": master} | moments
    lean = FusedAdam(params, eight_bit_state=True)
    lean.load_state_dict(saved)
    assert [state["exp_avg"].dtype for state in lean.state.values()] == [torch.int8] * 3 + [
        torch.float32
    ]
    assert lean.state_dict()["param_groups"][0]["opforge_format"] == 2
    for state, before in zip(widened(lean), saved["state"].values(), strict=True):
        for key in ("exp_avg", "exp_avg_sq"):
            torch.testing.assert_close(
                state[key], before[key], rtol=0, atol=0.008 * before[key].abs().max()
            )
        if dtype != torch.float32:
            precision = torch.finfo(dtype).eps / 256
            torch.testing.assert_close(
                state["master_param"], before["master_param"], rtol=precision, atol=1e-9
            )
    DeepSpeedCPUAdam(params).load_state_dict(lean.state_dict())
    with pytest.raises(ValueError, match="only Adam can load"):
        FusedLamb(params).load_state_dict(lean.state_dict())
    broken = lean.state_dict()
    broken["state"][0]["exp_avg_scale"] = torch.zeros(3, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match=r"exp_avg_scale .* has 3 elements"):
        lean.load_state_dict(broken)


def test_a_stored_state_of_format_2_keeps_its_meaning():
    stored = torch.load(
        Path(__file__).parents[1] / "data/format-2/eight-bit-adam.pt", weights_only=True
    )
    param = stored["param"].requires_grad_()
    lean = FusedAdam([param], eight_bit_state=True)
    lean.load_state_dict(stored["optimizer"])
    assert lean.state[param]["exp_avg"].dtype == torch.int8
    (state,) = widened(lean)
    first = torch.linspace(-1, 1, param.numel()).view_as(param)
    assert state["step"] == 3
    torch.testing.assert_close(state["exp_avg"], first, rtol=0, atol=0.008)
    torch.testing.assert_close(state["exp_avg_sq"], first.square() + 0.5, rtol=0, atol=0.012)
    master = param.detach().float() * (1 + 2**-10)
    torch.testing.assert_close(state["master_param"], master, rtol=2**-15, atol=1e-9)


def test_stochastic_rounding_goes_on_from_fp32_state():
    params = random_params([5], torch.bfloat16, "cpu")
    give_grads(params)
    wide, ours = DeepSpeedCPUAdam(params), FusedAdam(params, stochastic_rounding=True)
    wide.step()
    ours.load_state_dict(wide.state_dict())
    assert ours.state[params[0]]["exp_avg"].dtype == torch.bfloat16


def test_stochastic_rounding_refuses_what_it_would_not_serve():
    with pytest.raises(ValueError, match="is float16"):
        FusedAdam(random_params([4], torch.float16, "cpu"), stochastic_rounding=True)
    with pytest.raises(ValueError, match="keep more of their bits"):
        FusedAdam([torch.ones(1)], stochastic_rounding=True, master_weights=True)
