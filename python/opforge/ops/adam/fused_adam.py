from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.ops import _clipping, _shards
from opforge.ops._optimizer import (
    FORMAT_KEY,
    LEAN_FORMAT,
    Closure,
    Group,
    Params,
    State,
    describe,
    laid_like,
)
from opforge.ops._options import number
from opforge.ops._overlap import first_overlap
from opforge.ops.adam import _lean
from opforge.ops.adam._common import Adam

__all__ = ["FusedAdam"]


class FusedAdam(Adam):
    """Adam and AdamW on the GPU, in fp32, fp16 and bf16. No step waits for the GPU.

    It takes DeepSpeed's arguments, and these:

    max_grad_norm: Clip by the norm of all groups' gradients together, as ``clip_grad_norm_``
        would. The gradients are left as they are, and ``grad_norm`` holds their norm.
    master_weights: Keep an fp32 copy of each 16-bit parameter, with fp32 state.
    capturable: Count steps on the GPU, so that ``step`` can be captured in a CUDA graph.
        A tensor as ``lr`` implies it, and is read at each replay.
    process_group: The ranks among which plain tensors are sharded, as by FSDP1, for the norm.
    stochastic_rounding: Round bf16 parameters and their state at random, which loses no small step.
    eight_bit_state: Keep 8 bits of each moment, and 8 more bits of each 16-bit parameter.

    PyTorch's ``foreach`` and ``fused`` are accepted, and change nothing.
    """

    # GradScaler then sets `grad_scale` and `found_inf` around a step, and leaves the rest to us.
    _step_supports_amp_scaling = True
    _SETTINGS = (
        "adam_w_mode",
        "set_grad_none",
        "max_grad_norm",
        "master_weights",
        "capturable",
        "stochastic_rounding",
        "eight_bit_state",
        "grad_norm",
        "_is_made",
    )
    _is_made = False
    # A pickle from a release without these lacks them.
    stochastic_rounding = False
    eight_bit_state = False

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        *,
        max_grad_norm: float | None = None,
        master_weights: bool = False,
        capturable: bool = False,
        process_group: Any = None,
        stochastic_rounding: bool = False,
        eight_bit_state: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no amsgrad variant")
        if max_grad_norm is not None and not number("max_grad_norm", max_grad_norm) >= 0:
            raise ValueError(f"max_grad_norm is {max_grad_norm}, and must be at least 0")
        if stochastic_rounding and (master_weights or eight_bit_state):
            raise ValueError(
                "stochastic_rounding is for parameters that are kept in bf16 alone, and "
                "master_weights and eight_bit_state keep more of their bits"
            )
        self.process_group = _shards.checked_group(process_group)
        self.stochastic_rounding = stochastic_rounding
        self.eight_bit_state = eight_bit_state
        self.adam_w_mode = 1 if adam_w_mode else 0
        self.set_grad_none = set_grad_none
        self.max_grad_norm = max_grad_norm
        self.master_weights = master_weights
        self.capturable = capturable or isinstance(lr, Tensor)
        self.grad_norm: Tensor | None = None
        defaults = {
            "lr": lr,
            "bias_correction": bias_correction,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "step": 0,
        }
        super().__init__(params, defaults)
        self._require_masters_apart()
        self._is_made = True

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._prepare_for_capture()

    def _check_params(self) -> None:
        # The constructor checks all of its groups at once.
        if self._is_made:
            self._require_masters_apart()
        for row, param in enumerate(self.param_groups[-1]["params"]):
            if self.stochastic_rounding and param.dtype == torch.float16:
                name = describe(len(self.param_groups) - 1, "param", row)
                raise ValueError(f"{name} is float16, and stochastic_rounding is for bfloat16")

    def _install(
        self, state: dict[Any, Any], saved: dict[str, Any], old_groups: list[Group]
    ) -> None:
        super()._install(state, saved, old_groups)
        for group, old in zip(self.param_groups, old_groups, strict=True):
            # The caller may hold a tensor rate, so it stays, and takes the saved value.
            rate, value = old["lr"], float(group["lr"])
            group["lr"] = rate.fill_(value) if isinstance(rate, Tensor) else value
        self._prepare_for_capture()

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

    def step(self, closure: Closure | None = None) -> Any:
        return self._step(closure)

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        grad_scale: Tensor | None = getattr(self, "grad_scale", None)
        found_inf: Tensor | None = getattr(self, "found_inf", None)
        # Only the GPU knows whether it skips a step, so it must do the counting.
        counts_on_gpu = self.capturable or found_inf is not None
        if _is_capturing() and not self.capturable:
            raise RuntimeError("to capture FusedAdam.step in a CUDA graph, pass capturable=True")
        batches = self._batches(
            gpu=True,
            with_masters=bool(self.master_weights or self.eight_bit_state),
            make_counter=_counter if counts_on_gpu else None,
            random_offsets=_random_offsets(originals)
            if self.stochastic_rounding or self.eight_bit_state
            else None,
        )

        if self.max_grad_norm:
            grad_scale = self._measure(batches, originals, self.max_grad_norm, grad_scale)
        for group, batch in zip(self.param_groups, batches, strict=True):
            lr = group["lr"]
            gpu_lr = lr if isinstance(lr, Tensor) and lr.is_cuda else None
            options = self._options(group, float(lr) if gpu_lr is None else 0.0)
            for device in batch.devices:
                batch.step(
                    device,
                    options,
                    _on(device, gpu_lr),
                    _on(device, grad_scale),
                    _on(device, found_inf),
                )
            batch.commit()

    def _measure(
        self,
        batches: list[_native.AdamBatch],
        originals: list[list[Tensor]],
        max_norm: float,
        grad_scale: Tensor | None,
    ) -> Tensor | None:
        """Set ``grad_norm``, and return the divisor that both unscales and clips."""
        devices = {device for batch in batches for device in batch.devices}
        if len(devices) > 1:
            raise ValueError(
                f"max_grad_norm needs all parameters on one GPU, and they are on {sorted(devices)}"
            )
        params = [param for group in originals for param in group]
        if _shards.any_among(params, self.process_group):
            local = [param for group in self.param_groups for param in group["params"]]
            self.grad_norm, divisor = _clipping.measure_shards(
                params,
                local,
                [param.grad for param in local],
                self.process_group,
                max_norm,
                grad_scale,
            )
            return divisor
        if not devices:
            return None
        (device,) = devices
        workspace = torch.empty(
            _native.CLIP_WORKSPACE_FLOATS, dtype=torch.float32, device=f"cuda:{device}"
        )
        _native.measure_gradients(batches, device, max_norm, _on(device, grad_scale), workspace)
        self.grad_norm = workspace[0]
        return workspace[1]

    def _prepare_for_capture(self) -> None:
        """Make all state now: were it made during a capture, each replay would make it anew."""
        for group in self.param_groups if self.capturable else []:
            for param in group["params"]:
                if param.requires_grad and param.is_cuda:
                    if not self.state.get(param):
                        self.state[param] = self._new_state(param, group)
                    _counter(param, self.state[param])

    def _require_masters_apart(self) -> None:
        """Each would be set from a copy of its own, and so undo the other's update."""
        places = {
            param: (index, row)
            for index, group in enumerate(self.param_groups if self.master_weights else [])
            for row, param in enumerate(group["params"])
            if self._has_master(param) and not _shards.is_dtensor(param)
        }
        if pair := first_overlap(places):
            first, second = (describe(places[each][0], "param", places[each][1]) for each in pair)
            raise ValueError(f"{first} overlaps {second}, which master_weights does not allow")

    def _options_in_force(self, group: Group) -> Group:
        return super()._options_in_force(group) | {
            "max_grad_norm": self.max_grad_norm,
            "master_weights": self.master_weights,
            "stochastic_rounding": self.stochastic_rounding,
            "eight_bit_state": self.eight_bit_state,
        }

    def _has_master(self, param: Tensor) -> bool:
        keeps_more = self.master_weights or self.eight_bit_state
        return keeps_more and param.dtype in (torch.float16, torch.bfloat16)

    def _is_lean(self, param: Tensor) -> bool:
        return self.eight_bit_state and _lean.suits(param)

    def _pack(self, saved: dict[str, Any]) -> None:
        super()._pack(saved)
        for group in saved["param_groups"] if self.eight_bit_state else []:
            group[FORMAT_KEY] = LEAN_FORMAT

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        return torch.float32 if self._has_master(param) else param.dtype

    def _new_state(self, param: Tensor, group: Group) -> State:
        if self._is_lean(param):
            return _lean.zeros(param) | {"step": group["step"]}
        state = super()._new_state(param, group) | {"step": group["step"]}
        if self._has_master(param):
            state["master_param"] = laid_like(param, param, torch.float32, "the parameter")
        return state

    def _loaded_state(self, param: Tensor, saved: State, name: str) -> State:
        if self._is_lean(param) and _lean.is_lean(saved):
            self._check_saved(saved, name)
            return _lean.copied(param, saved, name)
        state = super()._loaded_state(param, saved, name)
        master = state.pop("master_param", param)
        if self.stochastic_rounding:
            state |= {key: state[key].to(param.dtype) for key in self._STATE_KEYS}
        if self._has_master(param):
            state["master_param"] = laid_like(
                param, master, torch.float32, f"the saved master_param of {name}"
            )
        return _lean.narrowed(param, state) if self._is_lean(param) else state


def _random_offsets(groups: list[list[Tensor]]) -> list[list[int]]:
    """Each element's place among all parameters, which is the same however they are sharded."""
    offsets: list[list[int]] = []
    start = 0
    for params in groups:
        offsets.append([])
        for param in params:
            offsets[-1].append((start + _shards.first_index(param)) % 2**32)
            start += param.numel()
    return offsets


def _counter(param: Tensor, state: State) -> Tensor:
    step = state["step"]
    if not isinstance(step, Tensor) or step.dtype != torch.int64 or step.device != param.device:
        if _is_capturing():
            raise RuntimeError("each replay would make a state anew. Step once before the capture.")
        step = state["step"] = torch.full((), int(step), dtype=torch.int64, device=param.device)
    return step


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def _on(device: int, scalar: Tensor | None) -> Tensor | None:
    """The very tensor, if it is already fp32 and on that GPU."""
    return None if scalar is None else scalar.to(f"cuda:{device}", torch.float32, non_blocking=True)
