import pytest
import torch
from numerics import DTYPES, HYPER, Race, assert_as_close, copies_of, give_grads, random_params
from opforge.ops.lamb import FusedLamb
from opforge.ops.op_builder import FusedLambBuilder


class PlainLamb(torch.optim.Optimizer):
    def __init__(
        self, params, *, eps_inside_sqrt=False, bias_correction=True, min_coeff=0.01, max_coeff=10.0
    ):
        super().__init__(params, {})
        self.inside, self.corrected, self.bounds = (
            eps_inside_sqrt,
            bias_correction,
            (min_coeff, max_coeff),
        )
        self.ratios = []

    @torch.no_grad()
    def step(self):
        (beta1, beta2), eps = HYPER["betas"], HYPER["eps"]
        self.ratios = []
        for param in (param for param in self.param_groups[0]["params"] if param.grad is not None):
            state = self.state[param]
            step = state["step"] = state.get("step", 0) + 1
            mean = state["exp_avg"] = beta1 * state.get("exp_avg", 0) + (1 - beta1) * param.grad
            square = state["exp_avg_sq"] = (
                beta2 * state.get("exp_avg_sq", 0) + (1 - beta2) * param.grad**2
            )
            update = (
                mean / ((square + eps).sqrt() if self.inside else square.sqrt() + eps)
                + HYPER["weight_decay"] * param
            )
            norms = [tensor.double().norm().item() for tensor in (param, update)]
            self.ratios.append(
                min(max(norms[0] / norms[1], self.bounds[0]), self.bounds[1]) if all(norms) else 1.0
            )
            correction = (1 - beta2**step) ** 0.5 / (1 - beta1**step) if self.corrected else 1
            param -= HYPER["lr"] * correction * self.ratios[-1] * update


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [{}, {"eps_inside_sqrt": True, "bias_correction": False}, {"min_coeff": 2.0, "max_coeff": 2.5}],
)
def test_it_follows_the_formula(cuda, dtype, options):
    params = random_params([1, 0, 1023, 1024, 1025, 2_000_003, 0] + [50] * 130, dtype, cuda)
    params += [
        torch.zeros(10, dtype=dtype, device=cuda),
        torch.randn(9001, device=cuda).to(dtype)[3:],
    ]
    params += [torch.randn(50, 60, device=cuda).to(dtype)[:, ::2]]
    race = Race(
        params, FusedLamb(params, **HYPER, **options), lambda twins: PlainLamb(twins, **options)
    )
    race.step(1, without=[2])
    assert race.ours.get_lamb_coeffs() == pytest.approx(race.references[1].ratios, rel=1e-5)
    race.step(3)
    race.check()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("norm_given", [False, True])
def test_scaled_16_bit_gradients_are_clipped_and_get_a_copy_back(cuda, dtype, norm_given):
    params = random_params([5000, 300], torch.float32, cuda)
    twins = [copies_of(params), copies_of(params, torch.float64)]
    grads = [(64 * torch.randn_like(param)).to(dtype) for param in params]
    outputs = [torch.full_like(grad, float("nan")) for grad in grads]
    norm = torch.cat(grads).double().norm().item()
    FusedLamb(params, max_grad_norm=5.0, **HYPER).step(
        grads=[grads], output_params=outputs, scale=64.0, grad_norms=[norm] if norm_given else None
    )
    for side in twins:
        for twin, grad in zip(side, grads, strict=True):
            twin.grad = grad.to(twin.dtype) / 64
        torch.nn.utils.clip_grad_norm_(side, 5.0)
        PlainLamb(side).step()
    assert_as_close(params, *twins)
    assert all(
        torch.equal(output, param.to(dtype)) for output, param in zip(outputs, params, strict=True)
    )


def test_the_builders_function_gives_the_same_bits_as_the_class(cuda):
    params = random_params([3_000_000], torch.float32, cuda)
    (twin,) = copies_of(params)
    give_grads(params, [twin])
    ours = FusedLamb(params, **HYPER)
    ours.step()
    state = [torch.zeros_like(twin) for _ in range(2)]
    ratio = (
        FusedLambBuilder()
        .load()
        .lamb(
            twin,
            torch.tensor([]),
            *state,
            twin.grad,
            0.05,
            0.8,
            0.9,
            10.0,
            0.01,
            1e-3,
            1.0,
            1,
            1,
            1,
            0.1,
        )
    )
    assert ratio.tolist() == ours.get_lamb_coeffs()
    assert torch.equal(twin, params[0])


def test_fp32_state_of_a_16_bit_parameter_survives_a_load(cuda):
    params = random_params([100], torch.bfloat16, cuda)
    give_grads(params)
    ours, resumed = FusedLamb(params), FusedLamb(params)
    ours.step()
    resumed.load_state_dict(ours.state_dict())
    torch.testing.assert_close(resumed.state[params[0]], ours.state[params[0]], rtol=0, atol=0)


def test_bad_arguments_are_named():
    params = random_params([4], torch.float32, "cpu")
    give_grads(params)
    with pytest.raises(RuntimeError, match="amsgrad"):
        FusedLamb(params, amsgrad=True)
    with pytest.raises(ValueError, match="min_coeff is 20"):
        FusedLamb(params, min_coeff=20)
    for arguments, error, cause in [
        ({}, ValueError, r"\[0\] is on cpu"),
        ({"grads": [torch.zeros(5)]}, ValueError, "the grad of .* has 5 elements"),
        ({"grads": [[], []]}, ValueError, "grads has lists of"),
        (
            {"output_params": [torch.zeros(4).half()]},
            TypeError,
            "the output_param of .* is torch.float16",
        ),
        ({"scale": 0}, ValueError, "scale is 0"),
    ]:
        with pytest.raises(error, match=cause):
            FusedLamb(params).step(**arguments)
