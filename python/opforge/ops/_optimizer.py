"""What the optimizers share: a step's lists of tensors, and loading a saved state."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from opforge import _native

Group = dict[str, Any]
State = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group]
Closure = Callable[[], Any]

# Saved in each parameter group, since wrappers such as ZeRO keep the groups and drop other keys.
FORMAT_KEY = "opforge_format"
FORMAT = 1


class Members:
    """The parameters of one group that have a gradient at this step."""

    def __init__(self, number: int, group: Group, grads: list[Any] | None = None) -> None:
        self.number = number
        self.group = group
        self.params: list[Tensor] = group["params"]
        self.grads: list[Any] = [param.grad for param in self.params] if grads is None else grads
        self.rows = [row for row, grad in enumerate(self.grads) if grad is not None]
        if len(self.rows) < len(self.params):
            self.params = [self.params[row] for row in self.rows]
            self.grads = [self.grads[row] for row in self.rows]
        self.states: list[State] = []
        self.new: dict[Any, State] = {}

    def column(self, key: str) -> list[Any]:
        return [state[key] for state in self.states]

    def next_steps(self) -> list[int]:
        return [int(state["step"]) + 1 for state in self.states]

    def describe(self, role: str, index: int) -> str:
        return describe(self.number, role, self.rows[index])


def describe(number: int, role: str, row: int) -> str:
    param = f"param_groups[{number}]['params'][{row}]"
    return param if role == "param" else f"the {role} of {param}"


def require_device(batch: _native.Batch, number: int, group: Group, *, gpu: bool) -> None:
    if all((device != _native.ON_HOST) == gpu for device in batch.devices):
        return
    strays = [(row, param) for row, param in enumerate(group["params"]) if param.is_cuda != gpu]
    row, param = next((stray for stray in strays if stray[1].grad is not None), strays[0])
    where = f"{describe(number, 'param', row)} is on {param.device}"
    if gpu:
        raise ValueError(f"{where}, and this optimizer runs on a GPU")
    # The type that DeepSpeed raises.
    raise AssertionError(f"{where}, and this optimizer runs on the CPU")


def evaluate(closure: Closure | None) -> Any:
    if closure is None:
        return None
    with torch.enable_grad():
        return closure()


def check_hyperparameters(group: Group) -> None:
    for key in ("lr", "eps", "weight_decay", "max_grad_norm"):
        value = group.get(key, 0)
        if not isinstance(value, Tensor) and not 0 <= value < float("inf"):
            raise ValueError(f"{key} is {value}, and must be finite and at least 0")
    if "betas" in group and not (
        len(group["betas"]) == 2 and all(0 <= beta < 1 for beta in group["betas"])
    ):
        raise ValueError(
            f"betas is {group['betas']}, and must be two numbers, at least 0 and below 1"
        )


class Optimizer(torch.optim.Optimizer):
    _STATE_KEYS: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")
    # Attributes that a copy or a pickle must keep. PyTorch keeps only the state and the groups.
    _SETTINGS: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in self._SETTINGS}

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            check_hyperparameters(self.defaults | param_group)
        super().add_param_group(param_group)

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        raise NotImplementedError

    def _new_state(self, param: Tensor, group: Group) -> State:
        dtype = self._state_dtype(param)
        return {"step": 0} | {key: torch.zeros_like(param, dtype=dtype) for key in self._STATE_KEYS}

    def _gather(self, number: int, group: Group, grads: list[Any] | None = None) -> Members:
        """New state joins ``self.state`` only with ``_commit``, once all is checked."""
        check_hyperparameters(group)
        members = Members(number, group, grads)
        state_of: Callable[[Tensor], Any] = self.state.get
        members.states = [state_of(param) for param in members.params]
        if not all(members.states):
            for index, param in enumerate(members.params):
                if not members.states[index]:
                    members.states[index] = members.new[param] = self._new_state(param, group)
        return members

    def _commit(self, members: Members, steps: list[int]) -> None:
        self.state.update(members.new)
        for state, step in zip(members.states, steps, strict=True):
            state["step"] = step

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        saved["state"] = {
            key: state | {"step": int(state["step"])} if "step" in state else state
            for key, state in saved["state"].items()
        }
        for group in saved["param_groups"]:
            group[FORMAT_KEY] = FORMAT
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load what this class, DeepSpeed's class or PyTorch's Adam saved. fp32 state stays fp32.

        PyTorch would cast the state to each parameter's dtype, so it is given the groups alone.
        """
        saved_groups = state_dict["param_groups"]
        sizes = [
            [len(group["params"]) for group in groups]
            for groups in (saved_groups, self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the saved groups have {sizes[0]} parameters, and these have {sizes[1]}"
            )
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        groups = []
        for number, (saved, own) in enumerate(zip(saved_groups, self.param_groups, strict=True)):
            groups.append(self._loaded_group(saved, own))
            states = [state_dict["state"].get(key) for key in saved["params"]]
            steps = self._saved_steps(saved, states, own["params"])
            for row, (param, entry) in enumerate(zip(own["params"], states, strict=True)):
                if entry:
                    name = describe(number, "param", row)
                    state[param] = self._loaded_state(param, entry | {"step": steps[row]}, name)
        super().load_state_dict(state_dict | {"state": {}, "param_groups": groups})
        self.state = state

    def _loaded_group(self, saved: Group, own: Group) -> Group:
        if saved.get(FORMAT_KEY, FORMAT) != FORMAT:
            raise ValueError(
                f"the state has format {saved[FORMAT_KEY]}, and this opforge reads format {FORMAT}"
            )
        for option in ("amsgrad", "maximize"):
            # DeepSpeed's CPU classes save an amsgrad that they ignore. Only PyTorch has both keys.
            if saved.get(option) and "maximize" in saved:
                raise ValueError(f"the state was saved with {option}=True, which is not supported")
        group = own | {key: value for key, value in saved.items() if key != FORMAT_KEY}
        check_hyperparameters(group)
        return group

    def _saved_steps(
        self, group: Group, states: list[State | None], params: list[Tensor]
    ) -> list[int]:
        return [int(state.get("step", 0)) if state else 0 for state in states]

    def _loaded_state(self, param: Tensor, saved: State, name: str) -> State:
        state = dict(saved)
        for key in self._STATE_KEYS:
            if key not in saved:
                raise ValueError(f"the saved state of {name} has no {key}")
            dtype = torch.float32 if saved[key].dtype == torch.float32 else self._state_dtype(param)
            state[key] = laid_like(param, saved[key], dtype, f"the saved {key} of {name}")
        return state


def laid_like(param: Tensor, values: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """A copy of ``values`` with the parameter's device and memory layout."""
    if values.numel() != param.numel():
        raise ValueError(
            f"{name} has {values.numel()} elements, and the parameter has {param.numel()}"
        )
    return torch.empty_like(param, dtype=dtype).copy_(values.detach().reshape(param.shape))
