"""Whether a model, as it is at this call, does just what the native decoder does."""

import functools
import inspect
from typing import Any

import torch
from torch import nn

from opforge._torch_versions import hooks_of
from opforge.transformers._generation.weights import UnsupportedError
from opforge.transformers._replacement import Replacement, foreign_forward

_DROPOUTS = ("p", "dropout", "attention_dropout", "layerdrop")
# The loop calls these, and PEFT's prompt tuning replaces the first.
_STEPS = ("prepare_inputs_for_generation", "_prefill", "_update_model_kwargs_for_generation")
_HOMES = ("torch.nn.", "transformers.", "opforge.")


@functools.cache
def _is_stock(kind: type, _forward: object) -> bool:
    if issubclass(kind, Replacement) or kind is nn.ModuleList:
        return True
    return kind.__module__.startswith(_HOMES) and foreign_forward(kind) is None


def _is_own(module: nn.Module, name: str) -> bool:
    """Whether a method is its class's, perhaps within Accelerate's autocast."""
    method, own = vars(module)[name], getattr(type(module), name)
    # Accelerate's `unwrap_model` leaves the innermost function.
    while (function := getattr(method, "__func__", method)) not in (own, inspect.unwrap(own)):
        home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
        if not home.startswith(("accelerate.utils.", "torch.amp.")):
            return False
        method = getattr(function, "__wrapped__", None)
    return True


def _check_module(module: nn.Module) -> None:
    kind: Any = type(module)
    members = vars(module)
    is_replaced = "forward" in members and not _is_own(module, "forward")
    if is_replaced or not _is_stock(kind, kind.forward):
        raise UnsupportedError(f"a {kind.__name__} has a forward pass that opforge does not know")
    # Those of transformers itself record outputs, or ask for gradients.
    for hook in hooks_of(module):
        if not (getattr(hook, "__module__", None) or "").startswith("transformers."):
            raise UnsupportedError(f"a {kind.__name__} has a hook")
    if module.training and any(members.get(name) for name in _DROPOUTS):
        raise UnsupportedError("it is in training mode, and has dropout")
    if members.get("is_causal") is False:
        raise UnsupportedError("its attention is not causal")


def check_model(model: Any) -> None:
    for module in model.modules():
        _check_module(module)
    for name in _STEPS:
        if name in vars(model) and not _is_own(model, name):
            raise UnsupportedError(f"its {name} has been replaced")
    if model.config._attn_implementation not in ("opforge", "eager", "sdpa"):
        raise UnsupportedError(f"its attention is {model.config._attn_implementation!r}")
    if getattr(model.config, "is_causal", True) is False:
        raise UnsupportedError("its attention is not causal")
    _check_precision(model.get_input_embeddings().weight)


def _check_precision(weight: torch.Tensor) -> None:
    if not weight.is_cuda or weight.dtype not in (torch.float16, torch.bfloat16):
        raise UnsupportedError(f"its weights are {weight.dtype} on {weight.device}")
    if weight.dtype == torch.bfloat16 and torch.cuda.get_device_capability(weight.device) < (8, 0):
        raise UnsupportedError("cuBLASLt has no bf16 on this GPU")
    if torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") != weight.dtype:
        raise UnsupportedError("autocast asks for another dtype")
