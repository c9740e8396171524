"""Judges an optimizer by float64, allowing twice the error of plain PyTorch in its dtype."""

import torch
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# The rate is large, so that a wrong update cannot hide in bf16's rounding. The betas and eps keep
# plain PyTorch's fp16 from underflowing, which would make it no yardstick.
HYPER = {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}


def our_adam(params, device, *, adamw=True, fp32_state=False, **options):
    if device == "cpu":
        return DeepSpeedCPUAdam(
            params, adamw_mode=adamw, fp32_optimizer_states=fp32_state, **(HYPER | options)
        )
    return FusedAdam(params, adam_w_mode=adamw, master_weights=fp32_state, **(HYPER | options))


def random_params(shapes, dtype, device):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def copies_of(params, dtype=None):
    return [param.detach().to(dtype or param.dtype, copy=True).requires_grad_() for param in params]


def give_grads(params, *others):
    """The same random gradients to each list of parameters."""
    for param, *twins in zip(params, *others, strict=True):
        param.grad = torch.randn_like(param)
        for twin in twins:
            twin.grad = param.grad.to(twin.dtype, copy=True)


def flat(tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])


def assert_as_close(ours, plain, exact):
    """Tensors of one dtype are pooled, so a tiny one is not judged by a few lucky roundings."""
    for dtype in {tensor.dtype for tensor in plain}:
        rows = [row for row, tensor in enumerate(plain) if tensor.dtype == dtype]
        ours_flat, plain_flat, exact_flat = (
            flat([side[row] for row in rows]) for side in (ours, plain, exact)
        )
        allowed = 2 * (plain_flat - exact_flat).abs().max()
        assert allowed.isfinite()
        assert (ours_flat - exact_flat).abs().max() <= allowed


class Race:
    """Our optimizer beside a reference, which runs in the same dtypes and in float64."""

    def __init__(self, params, ours, make_reference=None):
        make_reference = make_reference or (lambda twins: torch.optim.AdamW(twins, **HYPER))
        self.params, self.ours = params, ours
        self.twins = [copies_of(params), copies_of(params, torch.float64)]
        self.references = [make_reference(twins) for twins in self.twins]

    def step(self, count=1, *, without=(), ours=None, before_reference=None):
        for _ in range(count):
            give_grads(self.params, *self.twins)
            for row in without:
                for side in (self.params, *self.twins):
                    side[row].grad = None
            for twins, reference in zip(self.twins, self.references, strict=True):
                if before_reference:
                    before_reference(twins)
                reference.step()
            (ours or self.ours.step)()

    def check(self, keys=("exp_avg", "exp_avg_sq")):
        assert_as_close(self.params, *self.twins)
        sides = list(zip((self.ours, *self.references), (self.params, *self.twins), strict=True))
        for key in keys:
            assert_as_close(
                *([optimizer.state[param][key] for param in side] for optimizer, side in sides)
            )
