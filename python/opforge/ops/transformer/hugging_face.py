"""Puts the fused layer into a Hugging Face BERT, and takes its weights out again."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from opforge.ops.transformer.config import DeepSpeedTransformerConfig
from opforge.ops.transformer.layer import _ADOPTED, DeepSpeedTransformerLayer

__all__ = ["fuse_bert_layers", "hugging_face_state_dict"]

Model = TypeVar("Model", bound=torch.nn.Module)

_QKV = ("attention.self.query", "attention.self.key", "attention.self.value")
# In the order of the layer's own.
_OTHERS = (
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_IS_EXACT = {"gelu": True, "gelu_new": False, "gelu_pytorch_tanh": False, "gelu_fast": False}


def _config_for(bert: Any, overrides: dict[str, Any]) -> DeepSpeedTransformerConfig:
    if getattr(bert, "is_decoder", False):
        raise ValueError("the model is a decoder, and the fused layer keeps no cache of keys")
    if getattr(bert, "position_embedding_type", "absolute") != "absolute":
        raise ValueError(
            f"position_embedding_type is {bert.position_embedding_type!r}, not 'absolute'"
        )
    if bert.hidden_act not in _IS_EXACT:
        raise ValueError(f"hidden_act is {bert.hidden_act!r}, and must be one of {list(_IS_EXACT)}")
    fields = {
        "hidden_size": bert.hidden_size,
        "intermediate_size": bert.intermediate_size,
        "heads": bert.num_attention_heads,
        "attn_dropout_ratio": bert.attention_probs_dropout_prob,
        "hidden_dropout_ratio": bert.hidden_dropout_prob,
        "layer_norm_eps": bert.layer_norm_eps,
        "pre_layer_norm": False,
        "exact_gelu": _IS_EXACT[bert.hidden_act],
        "max_seq_length": bert.max_position_embeddings,
    }
    return DeepSpeedTransformerConfig(**(fields | overrides))


def _fused(layer: torch.nn.Module, config: DeepSpeedTransformerConfig) -> DeepSpeedTransformerLayer:
    weights, biases = (
        [layer.get_parameter(f"{part}.{kind}") for part in (*_QKV, *_OTHERS)]
        for kind in ("weight", "bias")
    )
    fused = DeepSpeedTransformerLayer(config, weights, biases)
    fused.get_parameter("attn_qkvw").requires_grad_(any(each.requires_grad for each in weights[:3]))
    bias = torch.cat([each.detach() for each in biases[:3]])
    fused.attn_qkvb = torch.nn.Parameter(bias, any(each.requires_grad for each in biases[:3]))
    return fused.train(layer.training)


def fuse_bert_layers(model: Model, **config_fields: Any) -> Model:
    """Swap each BertLayer in the model for the fused layer, with its weights, and return the model.

    The keywords are fields of DeepSpeedTransformerConfig. Make the optimizer afterwards.
    """
    from opforge.ops.transformer._bert_layer import BertLayer, FusedBertLayer

    layers = [module for module in model.modules() if type(module) is BertLayer]
    if not layers:
        raise ValueError(f"a {type(model).__name__} has no BertLayer to swap")
    config = _config_for(getattr(model, "config", None), config_fields)
    replacements = [_fused(layer, config) for layer in layers]
    for layer, fused in zip(layers, replacements, strict=True):
        FusedBertLayer.take_over(layer, fused)
    return model


def hugging_face_state_dict(model: torch.nn.Module) -> dict[str, Tensor]:
    """Return the state of a model with swapped layers, as the model had it before the swap."""
    state = model.state_dict()
    for path, module in model.named_modules(remove_duplicate=False):
        if not (isinstance(module, DeepSpeedTransformerLayer) and path.endswith(".fused")):
            continue
        layer = path.removesuffix("fused")
        for kind, name in (("weight", "attn_qkvw"), ("bias", "attn_qkvb")):
            for part, third in zip(_QKV, state.pop(f"{path}.{name}").chunk(3), strict=True):
                state[f"{layer}{part}.{kind}"] = third.clone()
        for part, (weight, bias) in zip(_OTHERS, _ADOPTED, strict=True):
            state[f"{layer}{part}.weight"] = state.pop(f"{path}.{weight}")
            state[f"{layer}{part}.bias"] = state.pop(f"{path}.{bias}")
    return state
