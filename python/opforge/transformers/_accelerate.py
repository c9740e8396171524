"""Finds the modules of a model that opforge can speed up."""

import collections
import copy
import dataclasses
import inspect
import re
import warnings
from typing import Any

from torch import nn
from transformers import PreTrainedConfig
from transformers.activations import NewGELUActivation

from opforge.transformers import _modules
from opforge.transformers._families import FAMILIES, Family
from opforge.transformers._head import Head
from opforge.transformers._replacement import Replacement, class_for

_OTHERS: dict[type, type[Replacement]] = {
    nn.LayerNorm: _modules.LayerNorm,
    NewGELUActivation: _modules.TanhGelu,
}


@dataclasses.dataclass(frozen=True)
class Account:
    """What `accelerate` did. The keys are modules' names, and the model's own is empty."""

    #: What each module now runs.
    replaced: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Why each was left alone.
    left: dict[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for verb, modules in (("Replaced", self.replaced), ("Left", self.left)):
            counts = collections.Counter(
                (re.sub(r"\.\d+\b", ".*", name) or "the model", text)
                for name, text in modules.items()
            )
            for (name, text), count in counts.items():
                lines.append(f"{verb} {name}{f' ({count})' if count > 1 else ''}: {text}")
        return "\n".join(lines)


def _family_of(kind: type) -> Family | None:
    found = re.fullmatch(r"transformers\.models\.(\w+)\.modeling_\1", kind.__module__)
    return FAMILIES.get(found[1]) if found else None


def _replacement_for(kind: type, family: Family) -> Any:
    if _family_of(kind) is not family:
        return _OTHERS.get(kind)
    roles: dict[str | None, type[Replacement]] = {
        family.head: Head,
        family.layer: _modules.Layer,
        family.attention: _modules.Attention,
        family.mlp: _modules.Mlp,
        family.norm: _modules.RmsNorm,
    }
    return roles.get(kind.__name__.removeprefix(family.prefix))


def _patch_on(module: nn.Module) -> str | None:
    if "forward" in vars(module):
        return "its forward has been replaced, as device_map and some libraries do"
    home = inspect.unwrap(type(module).forward).__code__.co_filename
    if home != inspect.getfile(type(module)):
        return f"its class's forward has been replaced by one from {home}"
    return None


def _replace(name: str, module: Any, family: Family, account: Account) -> None:
    kind: Any = type(module)
    if isinstance(module, Replacement):
        account.replaced[name] = module.summary
    elif replacement := _replacement_for(kind, family):
        if obstacle := _patch_on(module) or replacement.obstacle(module, family):
            account.left[name] = obstacle
        else:
            module.__class__ = class_for(replacement, kind, family)
            account.replaced[name] = replacement.summary
    elif any(_replacement_for(base, family) for base in kind.__mro__[1:]):
        account.left[name] = f"{kind.__name__} is a subclass, which may work differently"
    elif kind.__name__.endswith("ForConditionalGeneration"):
        account.left[name] = "opforge does not know its loss, so it holds all the logits"
    elif kind.__name__.endswith("SparseMoeBlock"):
        account.left[name] = "opforge has no kernels for experts"
    elif re.search("(Norm|MLP|Attention|DecoderLayer)$", kind.__name__) and not _family_of(kind):
        account.left[name] = f"opforge does not know {kind.__name__}"


def _visit(name: str, module: Any, family: Family | None, account: Account) -> None:
    own = next(filter(None, map(_family_of, type(module).__mro__)), None)
    if (
        own is not None
        and _family_of(type(module))
        and type(module).__name__ == own.prefix + own.backbone
    ):
        module.set_attn_implementation("opforge")
        account.replaced[name] = "attention"
    family = own or family
    if family is not None:
        _replace(name, module, family, account)
    for child_name, child in module.named_children():
        _visit(f"{name}.{child_name}" if name else child_name, child, family, account)


def _unshare_configs(model: nn.Module) -> None:
    """A config holds the choice of attention, and other models may have been made from it too."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(config := vars(module).get("config"), PreTrainedConfig):
            vars(module)["config"] = copy.deepcopy(config, copies)


def accelerate(model: nn.Module) -> Account:
    """Make a Hugging Face model run on opforge's kernels, in place, and return what was done.

    Its parameters and checkpoints stay as they are. From then on it runs only on a CUDA GPU.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    account = Account()
    if any(_family_of(type(module)) for module in model.modules()):
        _unshare_configs(model)
    _visit("", model, None, account)
    if not account.replaced:
        known = ", ".join(family.prefix for family in FAMILIES.values())
        account.left.setdefault("", f"{type(model).__name__} is of none of the families {known}")
        warnings.warn(f"opforge.accelerate changed nothing. {account}", stacklevel=2)
    return account
