"""Finds the modules of a model that opforge can speed up."""

import collections
import copy
import dataclasses
import re
import warnings
from typing import Any, Literal

import torch
from torch import nn
from transformers import PreTrainedConfig
from transformers.activations import NewGELUActivation

from opforge.transformers import _modules, _quantized
from opforge.transformers._families import FAMILIES, Family, decoder_family_of, family_of
from opforge.transformers._head import GeneratingHead, Head
from opforge.transformers._replacement import Replacement, class_for, foreign_forward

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


def _replacement_for(kind: type, family: Family) -> Any:
    if family_of(kind) is not family:
        return _OTHERS.get(kind)
    roles: dict[str | None, type[Replacement]] = {
        family.head: GeneratingHead if family.layout else Head,
        family.layer: _modules.Layer,
        family.attention: _modules.Attention,
        family.mlp: _modules.Mlp,
        family.norm: _modules.RmsNorm,
    }
    return roles.get(kind.__name__.removeprefix(family.prefix))


def _patch_on(module: nn.Module) -> str | None:
    if "forward" in vars(module):
        return "its forward has been replaced, as device_map and some libraries do"
    if home := foreign_forward(type(module)):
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
    elif re.search("(Norm|MLP|Attention|DecoderLayer)$", kind.__name__) and not family_of(kind):
        account.left[name] = f"opforge does not know {kind.__name__}"


def _visit(name: str, module: Any, family: Family | None, account: Account) -> None:
    own = next(filter(None, map(family_of, type(module).__mro__)), None)
    if (
        own is not None
        and family_of(type(module))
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


def _check_quantizing(model: nn.Module, weights: str) -> None:
    if not isinstance(weights, str) or weights not in _quantized.BITS:
        raise ValueError(f'weights is {weights!r}, and must be None, "int8" or "int4"')
    family = decoder_family_of(model)
    if family is None:
        known = ", ".join(each.prefix for each in FAMILIES.values() if each.layout)
        raise ValueError(
            f"weights={weights!r} needs a causal language model of {known}, and this is a "
            f"{type(model).__name__}. Merge an adapter into its model first."
        )
    if not isinstance(model, Replacement) and (
        obstacle := _patch_on(model) or GeneratingHead.obstacle(model, family)
    ):
        raise ValueError(f"this model cannot be quantized: {obstacle}")
    if others := _quantized.bits_of(model) - {_quantized.BITS[weights]}:
        raise ValueError(f"weights is {weights!r}, and the model has int{others.pop()} already")
    if not torch.cuda.is_available():
        raise RuntimeError(f"weights={weights!r} needs a CUDA GPU, and PyTorch sees none")


def accelerate(model: nn.Module, weights: Literal["int8", "int4"] | None = None) -> Account:
    """Make a Hugging Face model run on opforge's kernels, in place, and return what was done.

    From then on it runs only on a CUDA GPU. Its parameters and checkpoints stay as they are, unless
    `weights` asks to quantize them. That frees the originals, and the model is then for inference.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if weights is not None:
        _check_quantizing(model, weights)
    account = Account()
    if any(family_of(type(module)) for module in model.modules()):
        _unshare_configs(model)
    _visit("", model, None, account)
    if weights is not None:
        replaced, left = _quantized.quantize_projections(model.eval(), _quantized.BITS[weights])
        account.replaced.update(replaced)
        account.left.update(left)
    if not account.replaced:
        known = ", ".join(family.prefix for family in FAMILIES.values())
        account.left.setdefault("", f"{type(model).__name__} is of none of the families {known}")
        warnings.warn(f"opforge.accelerate changed nothing. {account}", stacklevel=2)
    return account
