from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops import _clipping, _shards
from opforge.ops._optimizer import (
    Closure,
    Group,
    Members,
    Optimizer,
    Params,
    require_device,
)
from opforge.ops.lamb._step import run, run_on_shards

__all__ = ["FusedLamb"]

_PerParameter = Iterable[Tensor | None] | Iterable[Iterable[Tensor | None]]


class FusedLamb(Optimizer):
    """LAMB on the GPU, in fp32, fp16 and bf16. Its state is always fp32.

    process_group: The ranks among which plain tensors are sharded, as by FSDP1.

    PyTorch's ``foreach`` and ``fused`` are accepted, and change nothing.
    """

    _SETTINGS = ("eps_mode", "_ratios")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        eps_inside_sqrt: bool = False,
        weight_decay: float = 0.0,
        max_grad_norm: float = 0.0,
        max_coeff: float = 10.0,
        min_coeff: float = 0.01,
        amsgrad: bool = False,
        *,
        process_group: Any = None,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedLamb has no amsgrad variant")
        self.process_group = _shards.checked_group(process_group)
        self.eps_mode = 0 if eps_inside_sqrt else 1
        self._ratios: list[tuple[list[Tensor], dict[int, Tensor]]] = []
        defaults = {
            "lr": lr,
            "bias_correction": bias_correction,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "max_grad_norm": max_grad_norm,
            "max_coeff": max_coeff,
            "min_coeff": min_coeff,
        }
        super().__init__(params, defaults)

    def step(
        self,
        closure: Closure | None = None,
        grads: _PerParameter | None = None,
        output_params: _PerParameter | None = None,
        scale: float = 1.0,
        grad_norms: Sequence[float | None] | None = None,
    ) -> Any:
        """Make one step.

        grads: A list for each group, in place of the parameters' own gradients.
        output_params: Likewise, tensors that get the new parameters in the gradients' dtype.
        scale: What the gradients are to be divided by.
        grad_norms: Each group's norm before that division, for ``max_grad_norm``. One that is not
            given is measured.
        """
        is_plain = grads is None and output_params is None and grad_norms is None and scale == 1
        if is_plain:
            return self._step(closure)
        return self._step(closure, grads, output_params, scale, grad_norms)

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        grads, output_params, scale, grad_norms = arguments or (None, None, 1.0, None)
        if not scale > 0:
            raise ValueError(f"scale is {scale}, and must be above 0")
        norms = [None] * len(self.param_groups) if grad_norms is None else grad_norms
        if len(norms) != len(self.param_groups):
            raise ValueError(
                f"grad_norms has {len(norms)} items, and there are {len(self.param_groups)} groups"
            )
        given_grads = self._by_group("grads", grads)
        outputs = self._by_group("output_params", output_params)

        work = []
        for number, group in enumerate(self.param_groups):
            grads_here = None
            if given_grads:
                pairs = zip(group["params"], given_grads[number], strict=True)
                grads_here = [param.grad if grad is None else grad for param, grad in pairs]
            members = self._gather(number, group, grads_here)
            steps = members.next_steps()
            copies = [outputs[number][row] for row in members.rows] if outputs else []
            batch = _native.LambBatch(
                members.params,
                members.grads,
                members.column("exp_avg"),
                members.column("exp_avg_sq"),
                steps,
                copies,
                members.describe,
            )
            require_device(batch, number, group, gpu=True)
            is_sharded = _shards.any_among(originals[number], self.process_group)
            wholes = originals[number] if is_sharded else None
            scales = self._scales(members, batch, wholes, scale, norms[number])
            work.append((members, steps, batch, wholes, *scales))

        self._ratios = []
        for members, steps, batch, wholes, its_scale, divisor in work:
            group = members.group
            beta1, beta2 = group["betas"]
            options = _native.LambOptions(
                group["lr"],
                beta1,
                beta2,
                group["eps"],
                group["weight_decay"],
                self.eps_mode == 0,
                bool(group["bias_correction"]),
                group["min_coeff"],
                group["max_coeff"],
                its_scale,
            )
            if wholes is None:
                ratios = run(batch, options, divisor)
            else:
                ratios = run_on_shards(batch, options, divisor, members, wholes, self.process_group)
            self._ratios.append((members.params, ratios))
            self._commit(members, steps)

    def get_lamb_coeffs(self) -> list[float]:
        """The trust ratio of each parameter that the last step updated."""
        coefficients: list[float] = []
        for params, ratios in self._ratios:
            on_device = {device: iter(values.tolist()) for device, values in ratios.items()}
            coefficients += [next(on_device[param.get_device()]) for param in params]
        return coefficients

    def _by_group(self, name: str, given: _PerParameter | None) -> list[list[Any]]:
        """With one group, DeepSpeed also takes that group's list by itself."""
        if given is None:
            return []
        items: list[Any] = list(given)
        is_flat = not items or items[0] is None or isinstance(items[0], Tensor)
        lists = [items] if is_flat else [list(item) for item in items]
        sizes = [len(group["params"]) for group in self.param_groups]
        found = [len(tensors) for tensors in lists]
        if found != sizes:
            raise ValueError(f"{name} has lists of {found}, and the groups have {sizes} parameters")
        return lists

    def _scales(
        self,
        members: Members,
        batch: _native.LambBatch,
        wholes: list[Tensor] | None,
        scale: float,
        norm: float | None,
    ) -> tuple[float, Tensor | None]:
        """What to divide the gradients by: a number, and perhaps a value on the GPU as well."""
        max_norm = members.group["max_grad_norm"]
        if max_norm and norm is None and wholes is not None:
            grads = dict(zip(members.rows, members.grads, strict=True))
            every = [grads.get(row) for row in range(len(wholes))]
            local = members.group["params"]
            return 1.0, _clipping.measure_shards(
                wholes, local, every, self.process_group, max_norm, scale
            )[1]
        if not max_norm or not members.params:
            return scale, None
        if norm is not None:
            return scale * max(1.0, (float(norm) / scale + 1e-6) / max_norm), None
        if len(batch.devices) > 1:
            raise ValueError(
                f"param_groups[{members.number}] spans GPUs, so clipping needs grad_norms"
            )
        workspace = members.params[0].new_empty(_native.CLIP_WORKSPACE_FLOATS, dtype=torch.float32)
        _native.measure_gradients(
            [batch], batch.devices[0], max_norm, workspace.new_full((), scale), workspace
        )
        return 1.0, workspace[1]

    def _options_in_force(self, group: Group) -> Group:
        return {"eps_inside_sqrt": self.eps_mode == 0, "max_grad_norm": group["max_grad_norm"]}

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32
