"""Turns BertLayers into ones that run the fused layer. Only this file imports transformers."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.bert import modeling_bert

from opforge._attention import common
from opforge.ops.transformer._bert_state import OTHERS, QKV, rename_to_fused, to_hugging_face
from opforge.ops.transformer.config import DeepSpeedTransformerConfig
from opforge.ops.transformer.layer import DeepSpeedTransformerLayer

_IS_VERSION_4 = transformers.__version__.startswith("4.")
_IS_EXACT = {"gelu": True, "gelu_new": False, "gelu_pytorch_tanh": False, "gelu_fast": False}
_NEEDED = {
    "is_decoder": (False,),
    "output_attentions": (False,),
    "position_embedding_type": ("absolute",),
    "_attn_implementation": ("eager", "sdpa", None),
    "hidden_act": tuple(_IS_EXACT),
}


class BertLayer(modeling_bert.BertLayer):  # type: ignore[no-untyped-call]
    """Hugging Face finds layers by their class, and FSDP's policies by its name."""

    fused: torch.nn.Module

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, *_: Any, **options: Any
    ) -> Any:
        if options.get("output_attentions"):
            raise ValueError("output_attentions is set, and the fused layer keeps no weights")
        out = self.fused(hidden_states, attention_mask)
        return (out,) if _IS_VERSION_4 else out

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        rename_to_fused(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _layers_in(module: torch.nn.Module, config: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each with the config of the nearest module that has one."""
    if type(module) is modeling_bert.BertLayer:
        yield module, getattr(module.attention.self, "config", config)
    for child in module.children():
        yield from _layers_in(child, getattr(module, "config", config))


def _check(layer: Any, bert: Any) -> None:
    if bert is None:
        raise ValueError("a BertLayer has no config. Pass the model that it is part of.")
    for name, allowed in _NEEDED.items():
        if (value := getattr(bert, name, allowed[0])) not in allowed:
            wanted = " or ".join(repr(each) for each in allowed if each is not None)
            raise ValueError(f"{name.lstrip('_')} is {value!r}, and the fused layer needs {wanted}")
    for name, part in layer.named_modules():
        if not type(part).__module__.startswith(("torch.nn.modules.", "transformers.")):
            raise ValueError(f"the fused layer would lose a {type(part).__name__} at {name}")
        hooks = (*part._forward_hooks.values(), *part._forward_pre_hooks.values()) if name else ()
        # Hugging Face leaves hooks of its own, for the attention weights.
        owners = {str(getattr(hook, "__module__", "")).split(".")[0] for hook in hooks}
        if "forward" in vars(part) or owners - {"transformers"}:
            raise ValueError(f"the fused layer would lose the hook on {name or 'a BertLayer'}")
    for kind in ("weight", "bias"):
        if len({layer.get_parameter(f"{part}.{kind}").requires_grad for part in QKV}) > 1:
            raise ValueError("query, key and value become one parameter, and only some are frozen")
    if layer.attention.output.dropout.p != layer.output.dropout.p:
        raise ValueError("the fused layer has one dropout ratio for both branches' outputs")


def _fused(layer: Any, bert: Any, overrides: dict[str, Any]) -> DeepSpeedTransformerLayer:
    _check(layer, bert)
    weights, biases = (
        [layer.get_parameter(f"{part}.{kind}") for part in (*QKV, *OTHERS)]
        for kind in ("weight", "bias")
    )
    fields = {
        "hidden_size": layer.output.dense.out_features,
        "intermediate_size": layer.output.dense.in_features,
        "heads": layer.attention.self.num_attention_heads,
        "attn_dropout_ratio": layer.attention.self.dropout.p,
        "hidden_dropout_ratio": layer.output.dropout.p,
        "layer_norm_eps": layer.output.LayerNorm.eps,
        "pre_layer_norm": False,
        "exact_gelu": _IS_EXACT[bert.hidden_act],
        "max_seq_length": bert.max_position_embeddings,
    }
    config = DeepSpeedTransformerConfig(**(fields | overrides | {"return_tuple": False}))
    fused = DeepSpeedTransformerLayer(config, weights, biases)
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
    state = to_hugging_face(model.state_dict() if state_dict is None else state_dict)
    return type(model).save_pretrained(model, save_directory, is_main_process, state, **rest)


def swap_layers(model: torch.nn.Module, overrides: dict[str, Any]) -> None:
    """A layer stays the same object, so the hooks on it stay too."""
    fused = {layer: _fused(layer, bert, overrides) for layer, bert in _layers_in(model)}
    if not fused:
        raise ValueError(f"a {type(model).__name__} has no BertLayer to swap")
    for layer, replacement in fused.items():
        del layer.attention, layer.intermediate, layer.output
        layer.fused = replacement
        layer.__class__ = BertLayer
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            vars(module)["save_pretrained"] = functools.partial(_save_pretrained, module)
        is_fused = type(module) is modeling_bert.BertModel and fused.keys() >= set(
            module.encoder.layer
        )
        if is_fused and not _IS_VERSION_4:
            module.register_forward_pre_hook(_keep_mask_by_key, with_kwargs=True)
