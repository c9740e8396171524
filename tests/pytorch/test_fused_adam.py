"""What FusedAdam has beyond DeepSpeed's."""

import contextlib

import pytest
import torch
from numerics import DTYPES, HYPER, Race, copies_of, give_grads, random_params
from opforge.ops.adam import FusedAdam


@contextlib.contextmanager
def no_waiting_for_the_gpu():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("max_norm", [1.0, 1e6])
def test_clipping_follows_clip_grad_norm_over_all_groups(cuda, max_norm):
    params = [
        param
        for dtype in DTYPES
        for param in random_params([0, 7, 70_001] + [300] * 150, dtype, cuda)
    ]
    ours = FusedAdam(
        [{"params": params[:200]}, {"params": params[200:]}], max_grad_norm=max_norm, **HYPER
    )
    norms = []
    race = Race(params, ours)
    race.step(
        3,
        before_reference=lambda twins: norms.append(
            torch.nn.utils.clip_grad_norm_(twins, max_norm)
        ),
    )
    race.check(keys=["exp_avg"])
    assert ours.grad_norm.item() == pytest.approx(norms[-1].item(), rel=2**-20)
    first = ours.grad_norm
    ours.step()
    assert torch.equal(ours.grad_norm, first)


@pytest.mark.parametrize("unscale_first", [False, True])
def test_grad_scaler_unscales_clips_and_skips_without_waiting(cuda, unscale_first):
    params = random_params([5000, 5000], torch.float32, cuda)
    ours = FusedAdam(params, max_grad_norm=10.0, **HYPER)
    scaler = torch.amp.GradScaler(init_scale=1024)

    def scaled_step(poison=1.0):
        with no_waiting_for_the_gpu():
            for param in params:
                param.grad = scaler.scale(param.grad * poison)
            if unscale_first:
                scaler.unscale_(ours)
            scaler.step(ours)
            scaler.update()

    race = Race(params, ours)
    for _ in range(2):
        race.step(
            2,
            ours=scaled_step,
            before_reference=lambda twins: torch.nn.utils.clip_grad_norm_(twins, 10.0),
        )
        scaled_step(poison=float("inf"))
    race.check()
    assert scaler.get_scale() == 256
    assert ours.state_dict()["state"][0]["step"] == 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_master_weights_train_as_fp32_parameters_do(cuda, dtype):
    params = random_params([5000, 33], dtype, cuda)
    twins = copies_of(params, torch.float32)
    optimizers = [FusedAdam(params, lr=1e-5, master_weights=True), FusedAdam(twins, lr=1e-5)]
    for _ in range(10):
        give_grads(params, twins)
        for optimizer in optimizers:
            optimizer.step()
    for param, twin in zip(params, twins, strict=True):
        master = optimizers[0].state[param]["master_param"]
        torch.testing.assert_close(master, twin.detach(), rtol=10 * 2**-23, atol=1e-10)
        assert torch.equal(param, master.to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_captured_step_replays_with_its_bias_correction_and_a_tensor_rate(cuda, dtype):
    params = random_params([5000, 33], dtype, cuda)
    rate = torch.tensor(0.0625, device=cuda)
    ours = FusedAdam(params, max_grad_norm=50.0, **(HYPER | {"lr": rate}))
    race = Race(params, ours)
    give_grads(params)
    captured_grads = [param.grad for param in params]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours.step()

    def replay():
        torch._foreach_copy_(captured_grads, [param.grad for param in params])
        graph.replay()

    for value in (0.0625, 0.25, 0.03125):
        rate.fill_(value)
        for reference in race.references:
            reference.param_groups[0]["lr"] = value
        race.step(
            2,
            ours=replay,
            before_reference=lambda twins: torch.nn.utils.clip_grad_norm_(twins, 50.0),
        )
    race.check()
    ours.load_state_dict(ours.state_dict())
    assert ours.state[params[0]]["step"].item() == 6
    assert ours.param_groups[0]["lr"] is rate


def test_a_capture_that_would_replay_wrongly_is_refused(cuda):
    params = random_params([10], torch.float32, cuda)
    give_grads(params)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        params[0].grad.mul_(1)
        with pytest.raises(RuntimeError, match="capturable=True"):
            FusedAdam(params).step()


def test_a_step_runs_on_the_current_stream(cuda):
    params = [torch.zeros(1 << 20, device=cuda)]
    ours = FusedAdam(params, lr=0.5)
    params[0].grad = torch.ones_like(params[0])
    ours.step()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        params[0].fill_(10)
        ours.step()
    torch.cuda.synchronize()
    torch.testing.assert_close(params[0], torch.full_like(params[0], 9.5))


def test_a_step_allocates_nothing_of_parameter_size(cuda):
    params = random_params([(64, 64, 16, 16), 1 << 20], torch.bfloat16, cuda)
    params[0] = params[0].detach().to(memory_format=torch.channels_last)
    ours = FusedAdam(params, max_grad_norm=1.0, master_weights=True)
    give_grads(params)
    ours.step()
    torch.cuda.reset_peak_memory_stats()
    ours.step()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 16384


@pytest.mark.parametrize("set_grad_none", [True, False])
def test_zero_grad_follows_set_grad_none(set_grad_none):
    params = random_params([3], torch.float32, "cpu")
    give_grads(params)
    FusedAdam(params, set_grad_none=set_grad_none).zero_grad()
    assert params[0].grad is None if set_grad_none else not params[0].grad.any()
