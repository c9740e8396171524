"""Makes encoder layers run the fused layer. Only this file imports transformers."""

import functools
import importlib
from collections.abc import Iterator, Set
from operator import attrgetter
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor

from opforge._attention import common
from opforge.ops.transformer._bert_state import rename_to_fused, to_hugging_face
from opforge.ops.transformer._encoders import BERT, ENCODERS, Encoder
from opforge.ops.transformer.config import DeepSpeedTransformerConfig
from opforge.ops.transformer.layer import DeepSpeedTransformerLayer

_IS_VERSION_4 = transformers.__version__.startswith("4.")
_IS_EXACT = {"gelu": True, "gelu_new": False, "gelu_pytorch_tanh": False, "gelu_fast": False}
_NEEDED = {
    "is_decoder": (False,),
    "output_attentions": (False,),
    "position_embedding_type": ("absolute",),
    "_attn_implementation": ("eager", "sdpa", None),
}


class _Swapped(torch.nn.Module):
    _encoder: ClassVar[Encoder]
    fused: torch.nn.Module

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, *_: Any, **options: Any
    ) -> Any:
        if options.get("output_attentions"):
            raise ValueError("output_attentions is set, and the fused layer keeps no weights")
        out = self.fused(hidden_states, attention_mask)
        return (out,) if _IS_VERSION_4 else out

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        rename_to_fused(state_dict, prefix, self._encoder)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _home_of(encoder: Encoder) -> str:
    return f"transformers.models.{encoder.name}.modeling_{encoder.name}"


def _is(module: Any, encoder: Encoder, name: str) -> bool:
    return (type(module).__module__, type(module).__name__) == (_home_of(encoder), name)


@functools.cache
def _class_for(encoder: Encoder) -> type:
    """Hugging Face finds layers by their class, and FSDP's policies by its name."""
    stock = getattr(importlib.import_module(_home_of(encoder)), encoder.layer)
    return type(encoder.layer, (_Swapped, stock), {"_encoder": encoder, "__module__": __name__})


def __getattr__(name: str) -> type:
    """For pickle."""
    for encoder in ENCODERS:
        if encoder.layer == name:
            return _class_for(encoder)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _layers_in(module: torch.nn.Module, config: Any = None) -> Iterator[tuple[Any, Encoder, Any]]:
    """Each with the config of the nearest module that has one."""
    for encoder in ENCODERS:
        if _is(module, encoder, encoder.layer):
            yield (
                module,
                encoder,
                getattr(module.get_submodule(encoder.attention), "config", config),
            )
    for child in module.children():
        yield from _layers_in(child, getattr(module, "config", config))


def _check(layer: Any, encoder: Encoder, config: Any) -> None:
    if config is None:
        raise ValueError(f"a {encoder.layer} has no config. Pass the model that it is part of.")
    if _IS_VERSION_4 and encoder.attention != BERT.attention:
        raise ValueError(f"swapping the layers of a {encoder.model} needs transformers 5.17")
    for name, allowed in (*_NEEDED.items(), (encoder.activation, tuple(_IS_EXACT))):
        if (value := getattr(config, name, allowed[0])) not in allowed:
            wanted = " or ".join(repr(each) for each in allowed if each is not None)
            raise ValueError(f"{name.lstrip('_')} is {value!r}, and the fused layer needs {wanted}")
    for name, part in layer.named_modules():
        if not type(part).__module__.startswith(("torch.nn.modules.", "transformers.")):
            raise ValueError(f"the fused layer would lose a {type(part).__name__} at {name}")
        hooks = (*part._forward_hooks.values(), *part._forward_pre_hooks.values()) if name else ()
        # Hugging Face leaves hooks of its own, for the attention weights.
        owners = {str(getattr(hook, "__module__", "")).split(".")[0] for hook in hooks}
        if "forward" in vars(part) or owners - {"transformers"}:
            where = name or f"a {encoder.layer}"
            raise ValueError(f"the fused layer would lose the hook on {where}")
    parameters = dict(layer.named_parameters(remove_duplicate=False))
    for kind in ("weight", "bias"):
        for part in (*encoder.projections, *encoder.others):
            if f"{part}.{kind}" not in parameters:
                raise ValueError(
                    f"the fused layer needs {part}.{kind}, which a {encoder.layer} lacks"
                )
        if len({parameters[f"{part}.{kind}"].requires_grad for part in encoder.projections}) > 1:
            raise ValueError("query, key and value become one parameter, and only some are frozen")


def _fused(
    layer: Any, encoder: Encoder, config: Any, overrides: dict[str, Any]
) -> DeepSpeedTransformerLayer:
    _check(layer, encoder, config)
    weights, biases = (
        [layer.get_parameter(f"{part}.{kind}") for part in (*encoder.projections, *encoder.others)]
        for kind in ("weight", "bias")
    )
    of_weights, of_attention, of_output = (
        attrgetter(path)(layer) if path else 0 for path in encoder.dropouts
    )
    if of_attention not in (0, of_output):
        raise ValueError("the fused layer has one dropout ratio for both branches' outputs")
    last_projection, last_norm = map(layer.get_submodule, encoder.others[-2:])
    fields = {
        "hidden_size": last_projection.out_features,
        "intermediate_size": last_projection.in_features,
        "heads": attrgetter(encoder.heads)(layer),
        "attn_dropout_ratio": of_weights,
        "hidden_dropout_ratio": of_output,
        "keep_attention_output": encoder.dropouts[1] is None or of_attention != of_output,
        "layer_norm_eps": last_norm.eps,
        "pre_layer_norm": encoder.is_pre_norm,
        "exact_gelu": _IS_EXACT[getattr(config, encoder.activation)],
        "max_seq_length": getattr(
            config, "max_position_embeddings", DeepSpeedTransformerConfig.max_seq_length
        ),
    }
    settings = DeepSpeedTransformerConfig(**(fields | overrides | {"return_tuple": False}))
    fused = DeepSpeedTransformerLayer(settings, weights, biases)
    fused.get_parameter("attn_qkvw").requires_grad_(weights[0].requires_grad)
    bias = torch.cat([each.detach() for each in biases[:3]])
    fused.attn_qkvb = torch.nn.Parameter(bias, biases[0].requires_grad)
    return fused.train(layer.training)


def _by_key(mask: Any) -> Any:
    is_padding = isinstance(mask, Tensor) and mask.dim() == 2
    return common.additive(mask[:, None, None] != 0, torch.float32) if is_padding else mask


def _keep_mask_by_key(_model: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A model passes on a mask of four dimensions as it is, and would make this one square."""
    if "attention_mask" in options:
        return arguments, options | {"attention_mask": _by_key(options["attention_mask"])}
    return (*arguments[:1], *map(_by_key, arguments[1:2]), *arguments[2:]), options


def _save_pretrained(
    model: Any,
    save_directory: Any,
    is_main_process: bool = True,
    state_dict: Any = None,
    **rest: Any,
) -> Any:
    """Under the fused layer's names, the layers would be loaded with random weights."""
    state = to_hugging_face(model.state_dict() if state_dict is None else state_dict, model)
    return type(model).save_pretrained(model, save_directory, is_main_process, state, **rest)


def swap_layers(model: torch.nn.Module, overrides: dict[str, Any]) -> None:
    """A layer stays the same object, so the hooks on it stay too."""
    found = list(_layers_in(model))
    # Beside a BERT the others stay, so that such a model's saved optimizer state still fits it.
    found = [each for each in found if each[1] is BERT] or found
    fused = {
        layer: (encoder, _fused(layer, encoder, config, overrides))
        for layer, encoder, config in found
    }
    if not fused:
        known = ", ".join(encoder.layer for encoder in ENCODERS[1:])
        raise ValueError(f"a {type(model).__name__} has no BertLayer to swap, nor any of {known}")
    for layer, (encoder, replacement) in fused.items():
        for name, _ in list(layer.named_children()):
            delattr(layer, name)
        layer.fused = replacement
        layer.__class__ = _class_for(encoder)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            vars(module)["save_pretrained"] = functools.partial(_save_pretrained, module)
        if _takes_padding(module, fused.keys()) and not _IS_VERSION_4:
            module.register_forward_pre_hook(_keep_mask_by_key, with_kwargs=True)


def _takes_padding(module: Any, swapped: Set[Any]) -> bool:
    """Whether it is a model of text whose layers are all swapped."""
    for encoder in ENCODERS:
        if _is(module, encoder, encoder.model) and encoder.layers is not None:
            return swapped >= set(module.get_submodule(encoder.layers))
    return False
