"""What the optimizers share: a step's lists of tensors, and loading a saved state."""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from opforge import _native
from opforge._torch_versions import CAN_TRACE_STEPS
from opforge.ops import _shards, _stand_ins, _traced_step
from opforge.ops._options import check_hyperparameters, unmet_options

Group = dict[str, Any]
State = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group]
Closure = Callable[[], Any]

# Saved in each parameter group, since wrappers such as ZeRO keep the groups and drop other keys.
FORMAT_KEY = "opforge_format"
FORMAT = 1
# That of a saved state in which some has 8 bits, which a reader of format 1 would misread.
LEAN_FORMAT = 2
# Likewise, a [key in the saved state, id] pair for each subgroup of DeepSpeedCPUAdam.
SUBGROUPS_KEY = "opforge_subgroups"
_SAVED_ONLY = (FORMAT_KEY, SUBGROUPS_KEY)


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
        """A parameter that is listed twice makes two steps."""
        latest: dict[int, int] = {}
        steps = []
        for state in self.states:
            step = latest[id(state)] = (latest.get(id(state)) or int(state["step"])) + 1
            steps.append(step)
        return steps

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


class Optimizer(torch.optim.Optimizer):
    _STATE_KEYS: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")
    # Attributes that a copy or a pickle must keep. PyTorch keeps only the state and the groups.
    _SETTINGS: ClassVar[tuple[str, ...]] = ()
    # DeepSpeed's CPU classes take amsgrad and ignore it, so ours only warn of it.
    _TOLERATES_AMSGRAD: ClassVar[bool] = False
    _has_warned_of_amsgrad = False
    # The ranks among which plain tensors are sharded. No copy or pickle can keep it.
    process_group: Any = None

    def __init__(self, params: Params, defaults: Group) -> None:
        check_hyperparameters(defaults)
        super().__init__(params, defaults)
        self._handle = _traced_step.register(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_handle" not in vars(self):
            self._handle = _traced_step.register(self)

    def _step(self, closure: Closure | None, *arguments: Any) -> Any:
        """What every class's ``step`` is. `arguments` are for ``_update``."""
        loss = evaluate(closure)
        if not torch.compiler.is_compiling():
            _stand_ins.update(self, arguments)
        elif arguments or not CAN_TRACE_STEPS:
            # This breaks the graph.
            torch.compiler.disable(_stand_ins.update)(self, arguments)  # type: ignore[no-untyped-call]
        else:
            _traced_step.trace(self._handle, self.param_groups)
        return loss

    def _update(self, originals: list[list[Tensor]], *arguments: Any) -> None:
        """Step the groups' plain tensors. Each is one of `originals`, or stands in for it."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in self._SETTINGS}

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            self._check_group(len(self.param_groups), self.defaults | param_group, may_wait=True)
        super().add_param_group(param_group)
        try:
            self._check_params()
        except ValueError:
            self.param_groups.pop()
            raise

    def _check_params(self) -> None:
        """Raise ValueError if the last group's parameters do not suit this optimizer."""

    def _options_in_force(self, group: Group) -> Group:
        """What this optimizer does for the group, of the options that are not plainly off."""
        raise NotImplementedError

    def _check_group(self, number: int, group: Group, *, may_wait: bool = False) -> None:
        check_hyperparameters(group, may_wait=may_wait)
        for option in unmet_options(group, self._options_in_force):
            if option == "amsgrad" and self._TOLERATES_AMSGRAD:
                self._warn_of_amsgrad()
                continue
            name = type(self).__name__
            is_known = option in self._options_in_force(group)
            cause = "takes only from its constructor" if is_known else "does not support"
            raise ValueError(
                f"param_groups[{number}] has {option}={group[option]!r}, which {name} {cause}"
            )

    def _warn_of_amsgrad(self) -> None:
        if not self._has_warned_of_amsgrad:
            warnings.warn(
                f"{type(self).__name__} has no amsgrad variant, and ignores amsgrad=True",
                stacklevel=1,
            )
            self._has_warned_of_amsgrad = True

    def _state_dtype(self, param: Tensor) -> torch.dtype:
        raise NotImplementedError

    def _new_state(self, param: Tensor, group: Group) -> State:
        dtype = self._state_dtype(param)
        return {"step": 0} | {key: torch.zeros_like(param, dtype=dtype) for key in self._STATE_KEYS}

    def _gather(self, number: int, group: Group, grads: list[Any] | None = None) -> Members:
        """New state joins ``self.state`` only with ``_commit``, once all is checked."""
        self._check_group(number, group)
        members = Members(number, group, grads)
        state_of: Callable[[Tensor], Any] = self.state.get
        members.states = [state_of(param) for param in members.params]
        if not all(members.states):
            for index, param in enumerate(members.params):
                if not members.states[index]:
                    if param not in members.new:
                        members.new[param] = self._new_state(param, group)
                    members.states[index] = members.new[param]
        return members

    def _commit(self, members: Members, steps: list[int]) -> None:
        self.state.update(members.new)
        for state, step in zip(members.states, steps, strict=True):
            state["step"] = step

    # Saving and loading do their own work in the innermost hooks, so that the caller's hooks see
    # what they would with any other optimizer.

    def state_dict(self) -> dict[str, Any]:
        with self.register_state_dict_post_hook(lambda _, saved: self._pack(saved), prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load what this class, DeepSpeed's class or PyTorch's Adam saved. fp32 state stays fp32.

        PyTorch would cast the state to each parameter's dtype, so it is given the groups alone.
        """
        loaded: list[Any] = []

        def take_state(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            groups, state = self._unpack(saved)
            loaded.extend((state, saved, self.param_groups))
            return saved | {"state": {}, "param_groups": groups}

        with (
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(lambda _: self._install(*loaded), prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _pack(self, saved: dict[str, Any]) -> None:
        saved["state"] = {key: packed(state) for key, state in saved["state"].items()}
        for group in saved["param_groups"]:
            group[FORMAT_KEY] = FORMAT

    def _unpack(self, state_dict: dict[str, Any]) -> tuple[list[Group], dict[Any, Any]]:
        """Return the groups and the state to be, and change nothing."""
        saved_groups = state_dict["param_groups"]
        sizes = [
            [len(group["params"]) for group in groups]
            for groups in (saved_groups, self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the saved groups have {sizes[0]} parameters, and these have {sizes[1]}"
            )
        # As in PyTorch, what belongs to no parameter keeps its key.
        keys = {key for group in saved_groups for key in group["params"]}
        state = copy.deepcopy({k: v for k, v in state_dict["state"].items() if k not in keys})
        groups = []
        for number, (saved, own) in enumerate(zip(saved_groups, self.param_groups, strict=True)):
            groups.append(self._loaded_group(saved, own))
            states = [state_dict["state"].get(key) for key in saved["params"]]
            steps = self._saved_steps(saved, states, own["params"])
            for row, (param, entry) in enumerate(zip(own["params"], states, strict=True)):
                if entry:
                    name = describe(number, "param", row)
                    state[param] = self._loaded_state(param, entry | {"step": steps[row]}, name)
        return groups, state

    def _install(
        self, state: dict[Any, Any], saved: dict[str, Any], old_groups: list[Group]
    ) -> None:
        """Finish a load, once the new groups are in place."""
        self.state.update(state)

    def _loaded_group(self, saved: Group, own: Group) -> Group:
        if saved.get(FORMAT_KEY, FORMAT) not in (FORMAT, LEAN_FORMAT):
            raise ValueError(
                f"the state has format {saved[FORMAT_KEY]}, and this opforge reads formats "
                f"{FORMAT} and {LEAN_FORMAT}"
            )
        for option in ("amsgrad", "maximize"):
            # DeepSpeed's CPU classes save an amsgrad that they ignore. Only PyTorch has both keys.
            if saved.get(option) and "maximize" in saved:
                raise ValueError(f"the state was saved with {option}=True, which is not supported")
        group = own | {key: value for key, value in saved.items() if key not in _SAVED_ONLY}
        # How this optimizer was made stands, except in what its groups hold by default.
        in_force = self._options_in_force(own | {k: group[k] for k in self.defaults.keys() & group})
        for option in unmet_options(group, lambda _: in_force):
            if option == "amsgrad" and self._TOLERATES_AMSGRAD:
                self._warn_of_amsgrad()
                continue
            if option != "decoupled_weight_decay" or group["weight_decay"]:
                warnings.warn(
                    f"the state was saved with {option}={group[option]!r}, which this "
                    f"{type(self).__name__} does not follow",
                    stacklevel=1,
                )
            del group[option]
            if option in own:
                group[option] = own[option]
        check_hyperparameters(group)
        return group

    def _saved_steps(
        self, group: Group, states: list[State | None], params: list[Tensor]
    ) -> list[int]:
        return [int(state.get("step", 0)) if state else 0 for state in states]

    def _loaded_state(self, param: Tensor, saved: State, name: str) -> State:
        state = dict(saved)
        self._check_saved(saved, name)
        if "exp_avg_scale" in saved:
            raise ValueError(f"the saved state of {name} has 8 bits, and only Adam can load that")
        for key in self._STATE_KEYS:
            dtype = torch.float32 if saved[key].dtype == torch.float32 else self._state_dtype(param)
            state[key] = laid_like(param, saved[key], dtype, f"the saved {key} of {name}")
        return state

    def _check_saved(self, saved: State, name: str) -> None:
        for key in self._STATE_KEYS:
            if key not in saved:
                raise ValueError(f"the saved state of {name} has no {key}")
            if not isinstance(saved[key], Tensor):
                raise ValueError(f"the saved {key} of {name} is not a tensor")
        if saved.get("step", 0) < 0:
            raise ValueError(f"the saved step of {name} is {saved['step']}, and must be at least 0")


def packed(state: Any) -> Any:
    """Return a state as it is saved. Its count may have been on a GPU."""
    has_step = isinstance(state, dict) and "step" in state
    return state | {"step": int(state["step"])} if has_step else state


def require_shape(param: Tensor, values: Tensor, name: str) -> None:
    if values.numel() != param.numel():
        raise ValueError(
            f"{name} has {values.numel()} elements, and the parameter has {param.numel()}"
        )
    if values.shape != param.shape:
        raise ValueError(
            f"{name} has the shape {list(values.shape)}, and the parameter has {list(param.shape)}"
        )


def laid_like(param: Tensor, values: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """A copy of ``values`` with the parameter's device and memory layout."""
    require_shape(param, values, name)
    copied = torch.empty_like(param, dtype=dtype)
    _shards.local(copied).copy_(_shards.share_of(values.detach(), param, name))
    return copied
