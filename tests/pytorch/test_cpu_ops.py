import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numerics import DTYPES, HYPER, Race, copies_of, give_grads, random_params
from opforge.ops import op_builder
from opforge.ops.adagrad import DeepSpeedCPUAdagrad
from opforge.ops.adam import DeepSpeedCPUAdam


def python(script, **env):
    return subprocess.check_output(
        [sys.executable, "-c", script], env={**os.environ, **env}, text=True, timeout=240
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fp32_state", [False, True])
def test_adagrad_follows_pytorch_and_leaves_the_gradient(dtype, fp32_state):
    params = random_params([*range(40), 100_003], dtype, "cpu")
    ours = DeepSpeedCPUAdagrad(params, lr=0.1, eps=1e-3, fp32_optimizer_states=fp32_state)
    race = Race(params, ours, lambda twins: torch.optim.Adagrad(twins, lr=0.1, eps=1e-3))
    race.step(5)
    race.check(keys=[])
    assert all(
        torch.equal(param.grad, twin.grad)
        for param, twin in zip(params, race.twins[0], strict=True)
    )


def test_adagrads_decay_enters_the_sum_of_squares_alone():
    param = torch.tensor([4.0])
    param.grad = torch.tensor([3.0])
    ours = DeepSpeedCPUAdagrad([param], lr=1.25, eps=0, weight_decay=0.5)
    ours.step()
    assert (param.item(), ours.state[param]["exp_avg_sq"].item()) == (4 - 1.25 * 3 / 5, 25)


def test_a_sparse_gradient_touches_only_its_rows():
    table = torch.nn.Embedding(50, 7, sparse=True)
    before = table.weight.detach().clone()
    rows = [3, 9, 41]
    dense = before[rows].requires_grad_()
    table(torch.tensor([3, 41, 3, 9])).square().sum().backward()
    dense.grad = table.weight.grad.to_dense()[rows]
    for param in (table.weight, dense):
        DeepSpeedCPUAdagrad([param], weight_decay=0.1).step()
    before[rows] = dense.detach()
    assert torch.equal(table.weight, before)


def test_the_sparse_gradient_of_each_group_lives_until_its_step():
    tables = [torch.nn.Embedding(8, 100_000, sparse=True) for _ in range(4)]
    for number, table in enumerate(tables):
        (table(torch.tensor([3, 3])) * (number + 1)).sum().backward()
    ours = DeepSpeedCPUAdagrad([{"params": [table.weight]} for table in tables])
    ours.step()
    sums = [ours.state[table.weight]["exp_avg_sq"][3].unique().tolist() for table in tables]
    assert sums == [[4], [16], [36], [64]]


@pytest.mark.parametrize("adamw", [True, False])
def test_a_subgroups_step_can_be_rolled_back(adamw):
    params = random_params([1003], torch.float32, "cpu")
    ours = DeepSpeedCPUAdam(params, adamw_mode=adamw, **HYPER)
    with pytest.raises(RuntimeError, match="subgroup 7"):
        ours.rollback_subgroup(7)
    for step in range(2):
        before = copies_of(params)[0]
        state = {
            key: value.clone() for key, value in ours.state.get(7, {}).items() if key != "step"
        }
        give_grads(params)
        ours.step_subgroup(7)
        assert not torch.allclose(params[0], before)
        ours.rollback_subgroup(7)
        torch.testing.assert_close(params[0], before)
        torch.testing.assert_close({key: ours.state[7][key] for key in state}, state)
        assert ours.state[7]["step"] == step
        assert ours.state[7]["exp_avg_sq"].min() >= 0
        ours.step_subgroup(7)


def test_the_modules_functions_check_their_arguments():
    module = op_builder.CPUAdamBuilder().load()
    hyper = (1, 0.5, 0.9, 0.999, 0.0, 0.0, True)
    param, grad, exp_avg, exp_avg_sq = tensors = [
        torch.full((1024,), value).half() for value in (2.0, 8.0, 0.0, 0.0)
    ]
    with pytest.raises(ValueError, match="optimizer_id is 5"):
        module.adam_update(5, *hyper, *tensors)
    assert module.create_adam(5, 1e-3, 0.9, 0.999, 1e-8, 0, True, False) == 0
    with pytest.raises(ValueError, match="exp_avg has 1023 elements, and param has 1024"):
        module.adam_update(5, *hyper, param, grad, exp_avg[1:], exp_avg_sq)
    with pytest.raises(TypeError, match=r"grad is torch\.float32"):
        module.adam_update(5, *hyper, param, grad.float(), exp_avg, exp_avg_sq)
    with pytest.raises(ValueError, match="overlaps"):
        module.adam_update(5, *hyper, param, grad, exp_avg, exp_avg)
    assert module.adam_update(5, *hyper, *tensors) == 0
    assert module.adam_rollback(5, *hyper, *tensors) == -1
    assert param.tolist() == [1.5] * 1024
    assert module.destroy_adam(5) == 0


def test_the_builders_mirror_deepspeeds():
    builder = op_builder.CPUAdagradBuilder()
    assert (builder.name, builder.BUILD_VAR) == ("cpu_adagrad", "DS_BUILD_CPU_ADAGRAD")
    assert builder.is_compatible()
    assert (
        builder.load().__name__ == builder.absolute_name() == "opforge.ops.adagrad.cpu_adagrad_op"
    )


STEP = """
import os, torch
from opforge.ops.adam import DeepSpeedCPUAdam
torch.set_num_threads(1)
def threads_started():
    before = len(os.listdir("/proc/self/task"))
    param = torch.zeros(1 << 20)
    param.grad = torch.ones(1 << 20)
    DeepSpeedCPUAdam([param], lr=0.5).step()
    assert torch.allclose(param, torch.tensor(-0.5))
    return len(os.listdir("/proc/self/task")) - before
print(threads_started(), flush=True)
if os.fork() == 0:
    print(threads_started(), flush=True)
    os._exit(0)
os.wait()
"""


def test_it_uses_the_threads_asked_for_and_a_forked_child_starts_its_own():
    assert python(STEP, OPFORGE_NUM_THREADS="5", OMP_NUM_THREADS="1").split() == ["4", "4"]


def test_versions_rise_when_the_first_step_of_all_was_in_inference_mode():
    script = """if True:
        import torch
        from opforge.ops.adagrad.cpu_adagrad_op import adagrad_update
        param, grad, sums = (torch.ones(1) for _ in range(3))
        with torch.inference_mode():
            adagrad_update(0, 1, 0.1, 0, 0, param, grad, sums)
            assert torch.is_inference_mode_enabled()
        print(param._version, grad._version, torch.is_grad_enabled())"""
    assert python(script).split() == ["1", "0", "True"]


def test_the_adapter_for_older_pytorch_passes_the_same_tests():
    command = [
        "-q",
        "-p",
        "no:cacheprovider",
        str(Path(__file__).with_name("test_adam.py")),
        str(Path(__file__).with_name("test_optimizer_contract.py")),
        "-k",
        "not 31",
    ]
    assert " passed" in python(
        f"import pytest, sys; sys.exit(pytest.main({command}))", OPFORGE_TEST_OLD_TORCH="1"
    )
