"""An optimizer's step inside torch.compile."""

import functools

import pytest
import torch
from numerics import copies_of, flat, give_grads, random_params
from opforge.ops.adagrad import DeepSpeedCPUAdagrad
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from opforge.ops.lamb import FusedLamb
from opforge.ops.lion import DeepSpeedCPULion, FusedLion
from opforge.ops.muon import Muon

KINDS = {
    "cpu": [DeepSpeedCPUAdam, DeepSpeedCPUAdagrad, DeepSpeedCPULion, Muon],
    "cuda": [
        functools.partial(FusedAdam, max_grad_norm=1, eight_bit_state=True),
        FusedLamb,
        FusedLion,
        Muon,
    ],
}


@pytest.mark.parametrize("index", range(4))
def test_one_graph_makes_every_step(device, index):
    torch._dynamo.reset()
    params = random_params([(64, 96), (3, 5), (2, 2)], torch.float32, device)
    twins = copies_of(params)
    ours, eager = (KINDS[device][index](each, lr=0.1) for each in (params, twins))

    def step(optimizer, first):
        optimizer.param_groups[0]["weight_decay"] = 0.5
        first.grad.mul_(2)
        optimizer.step()
        return first.detach().clone()

    compiled = torch.compile(
        step, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor"
    )
    for count in range(4):
        give_grads(params[:2], twins[:2])
        for optimizer in (ours, eager):
            optimizer.param_groups[0]["lr"] *= 0.7
        with torch._dynamo.config.patch(error_on_recompile=count > 1):
            assert torch.equal(compiled(ours, params[0]), step(eager, twins[0]))
    assert torch.equal(flat(params), flat(twins))
    torch.testing.assert_close(
        ours.state_dict()["state"], eager.state_dict()["state"], rtol=0, atol=0
    )


def test_arguments_like_lambs_reach_the_step():
    seen = []

    class Watching(DeepSpeedCPUAdam):
        def step(self, scale):
            return self._step(None, scale)

        def _update(self, _originals, *arguments):
            seen.extend(arguments)

    optimizer = Watching(random_params([3], torch.float32, "cpu"))
    give_grads(optimizer.param_groups[0]["params"])
    torch.compile(optimizer.step, backend="eager")(8.0)
    assert seen == [8.0]
