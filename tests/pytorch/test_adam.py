"""What FusedAdam and DeepSpeedCPUAdam have in common."""

import copy
import io
import os

import pytest
import torch
from numerics import DTYPES, HYPER, Race, copies_of, flat, give_grads, our_adam, random_params
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam

LENGTHS = [0, *range(1, 70), 1023, 1024, 1025, 100_003, ()]


def saved_and_read(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fp32_state", [False, True])
@pytest.mark.parametrize("reference", [torch.optim.AdamW, torch.optim.Adam])
def test_every_length_around_a_vector_follows_pytorch(device, dtype, fp32_state, reference):
    params = random_params(LENGTHS, dtype, device)
    ours = our_adam(params, device, adamw=reference is torch.optim.AdamW, fp32_state=fp32_state)
    race = Race(params, ours, lambda twins: reference(twins, **HYPER))
    race.step(5)
    race.check()
    assert ours.state[params[1]]["exp_avg"].dtype == (torch.float32 if fp32_state else dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_views_and_strided_parameters_are_updated_in_place(device, dtype):
    buffers = [
        torch.randn(shape, device=device).to(dtype)
        for shape in [(20_000,), (64, 64), (8, 6, 5, 5), (70, 30)]
    ]
    before = buffers[1].clone()
    params = [
        buffers[0][1:9000],
        buffers[0][9003:],
        buffers[1][::2, 1::3],
        buffers[2].to(memory_format=torch.channels_last),
        buffers[3].t(),
        buffers[3].clone().t(),
    ]
    ours = our_adam([param.requires_grad_() for param in params], device)

    def step_with_a_gradient_laid_out_otherwise():
        params[-1].grad = params[-1].grad.contiguous()
        ours.step()

    race = Race(params, ours)
    race.step(3, ours=step_with_a_gradient_laid_out_otherwise)
    race.check()
    assert torch.equal(buffers[1][1::2], before[1::2])


def test_each_parameter_of_a_mixed_group_has_its_own_step_count(device):
    params = [param for dtype in DTYPES for param in random_params([3000, 3000], dtype, device)]
    race = Race(params, our_adam(params, device))
    race.step(2, without=[0, 3])
    race.step(1, without=[5])
    race.step(2)
    race.check()
    assert [race.ours.state[param]["step"] for param in params] == [3, 5, 5, 3, 5, 4]


def test_an_infinite_parameter_stays_so_without_decay(device):
    param = torch.tensor([-float("inf"), 1.0], device=device)
    param.grad = torch.ones_like(param)
    ours = our_adam([param], device, weight_decay=0)
    ours.step()
    assert param[0] == -float("inf")
    assert ours.state[param]["exp_avg"].isfinite().all()


def test_groups_schedulers_and_closures_work(device):
    def groups(params):
        return [{"params": params[:1], "lr": 0.2}, {"params": params[1:], "weight_decay": 0}]

    params = random_params([5000, 5000], torch.float32, device)
    race = Race(
        params,
        our_adam(groups(params), device),
        lambda twins: torch.optim.AdamW(groups(twins), **HYPER),
    )
    schedulers = [
        torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for optimizer in (race.ours, *race.references)
    ]
    for _ in range(3):
        race.step()
        for scheduler in schedulers:
            scheduler.step()
    race.check()
    with torch.no_grad():
        assert race.ours.step(torch.is_grad_enabled) is True


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", [{}, {"fused": True}])
def test_it_continues_from_pytorchs_saved_state(device, dtype, options):
    params = random_params([3000, (40, 50)], dtype, device)
    race = Race(params, torch.optim.AdamW(params, **HYPER, **options))
    race.step(3)
    saved = saved_and_read(race.ours.state_dict())
    race.ours = our_adam(params, device, lr=1.0)
    race.ours.load_state_dict(saved)
    race.step(3)
    race.check()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("resume", ["state_dict", "deepcopy"])
def test_fp32_state_stays_fp32_and_a_resumed_run_is_identical(device, dtype, resume):
    params = random_params([3000], dtype, device)
    ours = our_adam(params, device, fp32_state=True, adamw=False)
    give_grads(params)
    ours.step()
    if resume == "deepcopy":
        resumed = copy.deepcopy(ours)
    else:
        resumed = our_adam(copies_of(params), device, fp32_state=True, adamw=False)
        resumed.load_state_dict(saved_and_read(ours.state_dict()))
    twins = resumed.param_groups[0]["params"]
    give_grads(params, twins)
    ours.step()
    resumed.step()
    assert resumed.state[twins[0]]["exp_avg_sq"].dtype == torch.float32
    torch.testing.assert_close(resumed.state[twins[0]], ours.state[params[0]], rtol=0, atol=0)
    assert torch.equal(twins[0], params[0])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda saved: saved["state"][1].update(exp_avg=torch.zeros(3)),
            r"exp_avg of param_groups\[0\]\['params'\]\[1\] has 3",
        ),
        (lambda saved: saved["state"][1].pop("exp_avg_sq"), "has no exp_avg_sq"),
        (lambda saved: saved["param_groups"][0]["params"].pop(), r"have \[1\] parameters"),
        (lambda saved: saved["param_groups"][0].update(opforge_format=3), "format 3"),
        (
            lambda saved: saved["param_groups"][0].update(amsgrad=True, maximize=False),
            "amsgrad=True",
        ),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(device, spoil, cause):
    params = random_params([10, 10], torch.float32, device)
    ours = our_adam(params, device)
    give_grads(params)
    ours.step()
    saved = saved_and_read(ours.state_dict())
    saved["param_groups"][0]["lr"] = 9.0
    saved["state"][0]["step"] = 99
    spoil(saved)
    with pytest.raises(ValueError, match=cause):
        ours.load_state_dict(saved)
    assert (ours.param_groups[0]["lr"], ours.state[params[0]]["step"]) == (HYPER["lr"], 1)


def test_a_state_of_format_1_still_loads(device):
    """Never change this literal: it stands for what users have stored."""
    state = {
        "step": 3,
        "exp_avg": torch.tensor([1.0]),
        "exp_avg_sq": torch.tensor([4.0]),
        "master_param": torch.tensor([2.001]),
    }
    group = {
        "lr": 0.5,
        "bias_correction": False,
        "betas": (0.5, 0.5),
        "eps": 0.0,
        "weight_decay": 0.0,
        "step": 0,
        "params": [0],
        "opforge_format": 1,
    }
    param = torch.tensor([2.0], dtype=torch.bfloat16, device=device)
    ours = our_adam([param], device, fp32_state=True)
    ours.load_state_dict({"state": {0: state}, "param_groups": [group]})
    param.grad = torch.full_like(param, 2)
    ours.step()
    assert (param.item(), ours.state[param]["step"]) == (2 - 0.5 * 1.5 / 2, 4)


LAST = r"param_groups\[1\]\['params'\]\[1\]"


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (
            lambda p, s: s.update(exp_avg=s["exp_avg"].half()),
            TypeError,
            f"the exp_avg of {LAST} is torch.float16",
        ),
        (
            lambda p, s: s.update(exp_avg_sq=s["exp_avg_sq"][:9]),
            ValueError,
            f"the exp_avg_sq of {LAST} has 9 elements",
        ),
        (
            lambda p, s: s.update(exp_avg=s["exp_avg"].to("meta")),
            ValueError,
            f"the exp_avg of {LAST} is on meta",
        ),
        (lambda p, s: s.update(exp_avg=[0.0] * 10), TypeError, "must be a tensor"),
        (lambda p, s: s.update(exp_avg=s["exp_avg"][:1].expand(10)), ValueError, "is expanded"),
        (lambda p, s: setattr(p, "data", p.data.double()), TypeError, f"^{LAST} is torch.float64"),
        (
            lambda p, s: setattr(p.grad, "data", p.grad.bfloat16()),
            TypeError,
            f"the grad of {LAST} is torch.bfloat16",
        ),
        (
            lambda p, s: setattr(p, "grad", p.grad.to_sparse()),
            RuntimeError,
            f"the grad of {LAST} is sparse",
        ),
    ],
)
def test_a_wrong_tensor_is_named_before_any_is_changed(device, spoil, error, cause):
    params = random_params([10, 10, 10], torch.float32, device)
    ours = our_adam([{"params": params[:1]}, {"params": params[1:]}], device)
    give_grads(params)
    ours.step()
    params[1].grad = None
    spoil(params[2], ours.state[params[2]])
    before = flat(params)
    with pytest.raises(error, match=cause):
        ours.step()
    assert torch.equal(flat(params), before)
    assert ours.state[params[0]]["step"] == 1


@pytest.mark.parametrize("optimizer", [FusedAdam, DeepSpeedCPUAdam])
@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"eps": float("nan")}, {"betas": (0.9, 1.0)}, {"weight_decay": -1}]
)
def test_a_bad_hyperparameter_is_named(optimizer, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} is"):
        optimizer(random_params([1], torch.float32, "cpu"), **options)


def test_a_parameter_on_the_wrong_side_is_named(device):
    params = random_params([4], torch.float32, device)
    give_grads(params)
    optimizer, error = (
        (FusedAdam, ValueError) if device == "cpu" else (DeepSpeedCPUAdam, AssertionError)
    )
    ours = optimizer(params)
    with pytest.raises(error, match=rf"\['params'\]\[0\] is on {device}"):
        ours.step()
    assert not ours.state


def test_fused_adam_refuses_amsgrad():
    with pytest.raises(RuntimeError, match="amsgrad"):
        FusedAdam(random_params([1], torch.float32, "cpu"), amsgrad=True)


def test_a_tensor_of_more_than_2_to_the_31_elements_is_updated_to_its_end(device):
    count = 2**31 + 77
    if device == "cpu" and os.environ.get("OPFORGE_TEST_FULL") != "1":
        pytest.skip("it takes 18 GB of memory; ./dev test --full runs it")
    params = [
        torch.full((size,), 2.0, dtype=torch.bfloat16, device=device) for size in (count, 100)
    ]
    for param in params:
        param.grad = torch.ones_like(param)
    our_adam(params, device, lr=0.5, weight_decay=0, eps=1e-8).step()
    assert [tuple(map(float, param.aminmax())) for param in params] == [(1.5, 1.5)] * 2
