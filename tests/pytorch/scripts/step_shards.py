"""On each of two ranks: optimizers over shards must match the same ones over whole tensors."""

import functools
import os
import sys
import types
import warnings

import torch
import torch.distributed.checkpoint as checkpoints
from opforge.ops.adagrad import DeepSpeedCPUAdagrad
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from opforge.ops.lamb import FusedLamb
from opforge.ops.lion import DeepSpeedCPULion, FusedLion
from opforge.ops.muon import Muon
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

device, folder = sys.argv[1:]
distributed.init_process_group("gloo")
if device == "cuda":
    torch.cuda.set_device(0)
rank, mesh = distributed.get_rank(), DeviceMesh.from_group(distributed.group.WORLD, device)
# Uneven, empty on the second rank, replicated, and by columns.
PLACES = [((129, 64), Shard(0)), ((1, 40), Shard(0)), ((7, 5), Replicate()), ((6, 33), Shard(1))]
adam = functools.partial(FusedAdam, weight_decay=0.1)
KINDS = {
    "cpu": [DeepSpeedCPUAdam, DeepSpeedCPUAdagrad, DeepSpeedCPULion, Muon],
    "cuda": [
        functools.partial(adam, max_grad_norm=0.5, eps=1e-2, master_weights=True),
        functools.partial(adam, eight_bit_state=True),
        functools.partial(FusedLamb, max_grad_norm=0.5, eps=1e-2),
        FusedLion,
        Muon,
        functools.partial(adam, stochastic_rounding=True),
    ],
}


def spread(whole, place):
    return distribute_tensor(whole.detach().clone(), mesh, [place], src_data_rank=None)


def models_of(dtype, places):
    torch.manual_seed(0)
    whole = nn.ParameterList(torch.randn(shape, device=device).to(dtype) for shape, _ in places)
    pairs = zip(whole, places, strict=True)
    return whole, nn.ParameterList(spread(param, place) for param, (_, place) in pairs)


def step_and_compare(whole, sharded, optimizers):
    for param, shard in zip(whole, sharded, strict=True):
        param.grad = torch.randn_like(param)
        shard.grad = spread(param.grad, *shard.placements)
    for optimizer in optimizers:
        optimizer.step()
    for param, shard in zip(whole, sharded, strict=True):
        right = spread(param, *shard.placements).to_local()
        torch.testing.assert_close(shard.to_local(), right, rtol=1e-6, atol=1e-6)


def moved(source, optimizer, target, kind, path):
    """A new optimizer for the target, with the state that a checkpoint gives it."""
    checkpoints.save(get_optimizer_state_dict(source, optimizer), checkpoint_id=path)
    target.zero_grad()
    fresh = kind(target.parameters(), lr=1.0)
    state = get_optimizer_state_dict(target, fresh)
    checkpoints.load(state, checkpoint_id=path)
    set_optimizer_state_dict(target, fresh, state)
    return fresh


def check_dtensors(index, kind):
    rounds = {"stochastic_rounding", "eight_bit_state"} & getattr(kind, "keywords", {}).keys()
    # Random bits go by an element's place, which only shards of whole rows know.
    places = PLACES[:3] if rounds else PLACES
    whole, sharded = models_of(torch.bfloat16 if rounds else torch.float32, places)
    optimizers = [kind(each.parameters(), lr=0.1) for each in (whole, sharded)]
    for _ in range(2):
        step_and_compare(whole, sharded, optimizers)
    optimizers = [
        moved(sharded, optimizers[1], whole, kind, f"{folder}/{index}-sharded"),
        moved(whole, optimizers[0], sharded, kind, f"{folder}/{index}-whole"),
    ]
    assert optimizers[0].param_groups[0]["lr"] == 0.1
    step_and_compare(whole, sharded, optimizers)


def check_compiled(kind):
    whole, sharded = models_of(torch.float32, PLACES)
    eager, traced = (kind(each.parameters(), lr=0.1) for each in (whole, sharded))
    step = torch.compile(lambda: traced.step(), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        step_and_compare(whole, sharded, [eager, types.SimpleNamespace(step=step)])


def check_plain_shards(kind):
    """As FSDP1 has them: flat, and with no gradient where a rank has nothing."""
    whole, _ = models_of(torch.float32, PLACES[:2])
    cuts = [[slice(1000), slice(1000, None)][rank], [slice(None), slice(0)][rank]]
    shards = [each.detach().flatten()[cut].clone() for each, cut in zip(whole, cuts, strict=True)]
    optimizers = (
        kind(whole.parameters(), lr=0.1),
        kind(shards, lr=0.1, process_group=mesh.get_group()),
    )
    for _ in range(2):
        for param, shard, cut in zip(whole, shards, cuts, strict=True):
            param.grad = torch.randn_like(param)
            shard.grad = param.grad.flatten()[cut] if len(shard) else None
        for optimizer in optimizers:
            optimizer.step()
    for param, shard, cut in zip(whole, shards, cuts, strict=True):
        torch.testing.assert_close(shard, param.detach().flatten()[cut], rtol=1e-6, atol=1e-6)


def check_warning_of_fsdp1(kind):
    from torch.distributed.fsdp import FullyShardedDataParallel

    for keeps in (False, True):
        model = FullyShardedDataParallel(nn.Linear(8, 8), device_id=0, use_orig_params=keeps)
        model(torch.ones(8, device=device)).sum().backward()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kind(model.parameters()).step()
        assert any("process_group" in str(each.message) for each in caught)


for number, each_kind in enumerate(KINDS[device]):
    check_dtensors(number, each_kind)
check_compiled(KINDS[device][0])
if device == "cuda":
    for clipping in KINDS[device][:3:2]:
        check_plain_shards(clipping)
        check_warning_of_fsdp1(clipping)
print("matched")
distributed.barrier()
sys.stdout.flush()
# A thread of gloo's may still want Python while that shuts down, which aborts.
os._exit(0)
