"""DeepSpeed's own optimizer classes on top of opforge's ops, patched after DeepSpeed's import."""

import copy
import importlib

import deepspeed
import deepspeed.ops.quantizer
import opforge
import pytest
import torch
from numerics import DTYPES, HYPER, Race, copies_of, give_grads, our_adam, random_params

opforge.deepspeed.patch()


@pytest.fixture
def their_device():
    """Where DeepSpeed runs its FusedAdam here."""
    return deepspeed.get_accelerator().device_name()


@pytest.mark.parametrize("dtype", DTYPES)
def test_cpu_adam_follows_pytorch_and_its_state_loads_into_ours(dtype):
    params = random_params([22, 1024, 100_003], dtype, "cpu")
    race = Race(params, deepspeed.ops.adam.DeepSpeedCPUAdam(params, **HYPER))
    assert race.ours.ds_opt_adam.adam_update.__module__.startswith("opforge.")
    race.step(3)
    saved = race.ours.state_dict()
    race.ours = our_adam(params, "cpu")
    race.ours.load_state_dict(saved)
    race.step(2)
    race.check()
    assert race.ours.state[params[0]]["exp_avg"].dtype == torch.float32


@pytest.mark.parametrize("dtype", DTYPES)
def test_fused_adam_follows_pytorch_and_its_state_loads_into_ours(their_device, dtype):
    params = random_params([3000, 1024, 50], dtype, their_device)
    race = Race(params, deepspeed.ops.adam.FusedAdam(params, **HYPER))
    race.step(4)
    saved = race.ours.state_dict()
    race.ours = our_adam(params, their_device)
    race.ours.load_state_dict(saved)
    assert [race.ours.state[param]["step"] for param in params] == [4, 4, 4]
    race.step(2)
    race.check()


def test_the_step_count_of_a_mixed_group_is_mended_on_loading(their_device):
    params = [param for dtype in DTYPES for param in random_params([10], dtype, their_device)]
    theirs = deepspeed.ops.adam.FusedAdam(params)
    for _ in range(4):
        give_grads(params)
        theirs.step()
    ours = our_adam(params, their_device)
    ours.load_state_dict(theirs.state_dict())
    assert [ours.state[param]["step"] for param in params] == [4, 4, 4]


@pytest.mark.parametrize("name", ["DeepSpeedCPUAdam", "DeepSpeedCPUAdagrad", "FusedAdam"])
def test_autograd_notices_a_step_of_deepspeeds_class(their_device, name):
    param, idle = random_params([4, 4], torch.float32, "cpu" if "CPU" in name else their_device)
    package = deepspeed.ops.adagrad if "Adagrad" in name else deepspeed.ops.adam
    give_grads([param])
    loss = param.square().sum()
    getattr(package, name)([param, idle]).step()
    assert idle._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def assert_one_run(theirs, make_ours):
    """Ours takes over after two steps, and must then stay bit for bit with theirs."""
    params = theirs.param_groups[0]["params"]
    for _ in range(2):
        give_grads(params)
        theirs.step()
    twins = copies_of(params)
    ours = make_ours(twins)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    before = params[0].clone()
    give_grads(params, twins)
    theirs.step()
    ours.step()
    assert not torch.equal(params[0], before)
    assert all(map(torch.equal, params, twins))


@pytest.mark.parametrize("dtype", DTYPES)
def test_cpu_adagrad_is_ours(dtype):
    theirs = deepspeed.ops.adagrad.DeepSpeedCPUAdagrad(
        random_params([64, 1003], dtype, "cpu"), lr=0.1, weight_decay=0.1
    )
    assert_one_run(theirs, opforge.ops.adagrad.DeepSpeedCPUAdagrad)


def test_fused_lamb_is_ours(cuda):
    theirs = deepspeed.ops.lamb.FusedLamb(
        random_params([64, 100_003], torch.float32, cuda), **HYPER
    )
    assert_one_run(theirs, opforge.ops.lamb.FusedLamb)
    assert len(theirs.get_lamb_coeffs()) == 2


def test_lion_is_ours(device):
    name = "DeepSpeedCPULion" if device == "cpu" else "FusedLion"
    kind = getattr(importlib.import_module("deepspeed.ops.lion"), name)
    theirs = kind(random_params([64, 1003], torch.float32, device), lr=0.1, weight_decay=0.1)
    assert_one_run(theirs, getattr(opforge.ops.lion, name))


def test_deepspeeds_table_lists_them_as_compatible():
    names = ("async_io", "cpu_adam", "cpu_adagrad", "fused_adam", "utils")
    assert all(deepspeed.ops.__compatible_ops__[name] for name in names)


@pytest.mark.parametrize("double_buffer", [False, True])
def test_the_fast_file_writer_saves_what_torch_loads(tmp_path, their_device, double_buffer):
    from deepspeed.io import FastFileWriter, FastFileWriterConfig

    handle = deepspeed.ops.op_builder.AsyncIOBuilder().load().aio_handle(block_size=8192)
    buffer = handle.new_cpu_locked_tensor(1 << 16, torch.empty(0, dtype=torch.uint8))
    state = {"weight": torch.randn(100_003, device=their_device), "step": 7}
    writer = FastFileWriter(
        str(tmp_path / "state"), FastFileWriterConfig(handle, buffer, double_buffer)
    )
    torch.save(state, writer, _use_new_zipfile_serialization=False)
    writer.close()
    loaded = torch.load(tmp_path / "state", weights_only=False)
    assert torch.equal(loaded["weight"], state["weight"])
    assert loaded["step"] == 7


def test_the_fast_file_writers_zip_path_needs_no_op_of_deepspeeds(tmp_path, monkeypatch):
    pytest.importorskip("deepspeed.io.zip_plan", reason="DeepSpeed has this from 0.20.4 on")
    from deepspeed.io import FastFileWriter, FastFileWriterConfig

    wanted = []
    op = deepspeed.ops.op_builder.AsyncIOBuilder().load()
    monkeypatch.setattr(type(op), "_load_theirs", lambda _self, name: wanted.append(name))
    handle = op.aio_handle()
    buffer = handle.new_cpu_locked_tensor(1 << 16, torch.empty(0, dtype=torch.uint8))
    weight = torch.randn(100_003)
    writer = FastFileWriter(str(tmp_path / "state"), FastFileWriterConfig(handle, buffer))
    writer.save(weight)
    writer.close()
    assert torch.equal(torch.load(tmp_path / "state"), weight)
    assert not wanted


def test_zero_plus_plus_quantizes_weights_with_our_op(cuda):
    quantizer = deepspeed.runtime.zero.partition_parameters.CUDAQuantizer()
    assert quantizer.quantizer_cuda_module.__name__.startswith("opforge.")
    weights = torch.randn(96_000, device=cuda).half()
    restored = quantizer.dequantize(*quantizer.quantize(weights))
    assert 0 < (restored - weights).abs().max() <= weights.abs().max() / 120
    faked = deepspeed.ops.quantizer.ds_quantizer(weights.bfloat16(), 1, 2)
    assert len(faked.unique()) == 4
