"""Muon beside PyTorch's."""

import pytest
import torch
from numerics import copies_of, give_grads, random_params
from opforge.ops.muon import Muon

SHAPES = [(48, 48), (24, 160), (160, 24), (24, 160), (1, 9)]


def exact_direction(matrix, steps):
    """The iteration acts on each singular value alone."""
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("steps", [0, 5, 9])
@pytest.mark.parametrize("decay", [0, 0.2])
def test_the_direction_is_as_close_to_float64_as_pytorchs(device, decay, steps):
    """Real gradients have a few large singular values, which is the hard case."""
    for height, width in SHAPES if device == "cpu" else [*SHAPES, (2048, 512), (1024, 4096)]:
        left, _, right = torch.linalg.svd(
            torch.randn(height, width, device=device), full_matrices=False
        )
        grad = left * (torch.arange(len(right), device=device) * -decay).exp() @ right
        exact = exact_direction(grad, steps) * max(1, height / width) ** 0.5
        errors = []
        for kind in (Muon, torch.optim.Muon):
            param = torch.zeros_like(grad, requires_grad=True)
            param.grad = grad
            kind([param], lr=1, ns_steps=steps).step()
            errors.append((param + exact).norm())
        assert errors[0] <= errors[1], (height, width)


@pytest.mark.parametrize(
    "options",
    [{}, {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw"}],
    ids=str,
)
def test_it_follows_pytorchs_and_goes_on_from_its_state(device, options):
    theirs = random_params(SHAPES, torch.float32, device)
    reference = torch.optim.Muon(theirs, lr=0.1, **options)
    give_grads(theirs)
    reference.step()
    params, start = copies_of(theirs), copies_of(theirs)
    ours = Muon(params)
    ours.load_state_dict(reference.state_dict())
    for _ in range(3):
        give_grads(params, theirs)
        ours.step()
        reference.step()
    for param, twin, first in zip(params, theirs, start, strict=True):
        assert (param - twin).norm() < 0.05 * (twin - first).norm()
        torch.testing.assert_close(
            ours.state[param]["momentum_buffer"], reference.state[twin]["momentum_buffer"]
        )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (4, {}, "only 2D"),
        ((4, 4), {"momentum": -1}, "momentum is -1"),
        ((4, 4), {"ns_steps": 100}, "ns_steps is 100"),
        ((4, 4), {"ns_coefficients": (1, 2)}, "three numbers"),
        ((4, 4), {"adjust_lr_fn": "rms"}, "adjust_lr_fn is 'rms'"),
    ],
)
def test_bad_arguments_are_refused_by_name(shape, options, message):
    with pytest.raises(ValueError, match=message):
        Muon(random_params([shape], torch.float32, "cpu"), **options)
