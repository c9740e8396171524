"""Describes each family's model as an opforge::LanguageModel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers.activations import FastGELUActivation

from opforge._llm import gated
from opforge.transformers import _modules
from opforge.transformers._families import Family
from opforge.transformers._generation.weights import Members, UnsupportedError, Weights

# As in opforge::LayerOrder, Activation and NormKind.
_NORM_FIRST, _NORM_LAST, _PARALLEL = range(3)
_ACTIVATIONS = _modules.ACTIVATIONS | {nn.ReLU: 3, FastGELUActivation: gated.GELU_TANH}
_RMS, _LAYER = range(2)


def _only(what: str, values: Any) -> Any:
    found = set(values)
    if len(found) != 1:
        raise UnsupportedError(f"the layers differ in their {what}")
    return found.pop()


def _activation(modules: Any) -> int:
    kind = _only("activations", (getattr(each, "_stock", type(each)) for each in modules))
    if kind not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation is {kind.__name__}")
    return _ACTIVATIONS[kind]


class _Layout:
    """`last_position` is the greatest that the generation will reach."""

    def __init__(self, model: Any, weights: Weights, last_position: int) -> None:
        self.model, self.weights, self.last_position = model, weights, last_position
        self.config = model.config
        self.family: Family = model._family
        self.hidden: int = self.config.hidden_size
        self.heads: int = self.config.num_attention_heads
        self._epsilons: set[float] = set()
        self._rotaries: dict[str | None, Members] = {}

    def norm(self, module: Any, width: int | None = None) -> Members:
        kind = _modules.RmsNorm if self.family.norm else _modules.LayerNorm
        if not isinstance(module, kind):
            raise UnsupportedError(f"a norm is a {type(module).__name__}")
        self._epsilons.add(getattr(module, self.family.eps if self.family.norm else "eps"))
        return self.weights.norm(module, width or self.hidden)

    def rotary(self, layer_type: str | None = None) -> Members:
        if layer_type not in self._rotaries:
            self._rotaries[layer_type] = self._read_rotary(layer_type)
        return self._rotaries[layer_type]

    def _read_rotary(self, layer_type: str | None) -> Members:
        module = self.model.base_model.rotary_emb
        kind, prefix = module.rope_type, ""
        if isinstance(kind, dict):
            kind, prefix = kind[layer_type], f"{layer_type}_"
        if "dynamic" in kind and self.last_position + 1 >= module.original_max_seq_len:
            raise UnsupportedError("its rotary frequencies would change at every step")
        if "dynamic" in kind or kind == "longrope":
            # A call makes it choose the frequencies for this length.
            last = torch.full((1, 1), self.last_position, device=self.weights.device)
            module(last.float(), last, *([layer_type] if prefix else []))
        frequencies = getattr(module, f"{prefix}inv_freq")
        return {
            "frequencies": self.weights.frequencies(frequencies),
            "pairs": len(frequencies),
            "factor": getattr(module, f"{prefix}attention_scaling"),
        }

    def whole(self, embedding: Any, layers: list[Members], **members: Any) -> Members:
        width = members.get("embedding_size") or self.hidden
        return {
            "vocabulary": embedding.num_embeddings,
            "hidden": self.hidden,
            "heads": self.heads,
            "key_heads": self.heads,
            "head_size": self.hidden // self.heads,
            "norm": _RMS if self.family.norm else _LAYER,
            "epsilon": _only("norms' epsilons", self._epsilons),
            "embedding": self.weights.table(embedding, width),
            "head": self.weights.linear(self.model.lm_head, width, embedding.num_embeddings),
            "layers": layers,
        } | members


def _llama_attention(layout: _Layout, module: Any) -> Members:
    family, config, linear = layout.family, layout.config, layout.weights.linear
    if not issubclass(type(module), _modules.Attention):
        raise UnsupportedError("accelerate has left its attention alone")
    size = module.head_dim
    queries, keys = layout.heads * size, config.num_key_value_heads * size
    widths = (queries, keys, keys) if len(family.qkv) == 3 else (queries + 2 * keys,)
    found: Members = {
        role: linear(getattr(module, name), layout.hidden, width)
        for role, name, width in zip(("query", "key", "value"), family.qkv, widths, strict=False)
    }
    if family.has_qk_norms:
        found["query_norm"] = layout.norm(module.q_norm, size)["weight"]
        found["key_norm"] = layout.norm(module.k_norm, size)["weight"]
    return found | {
        "output": linear(module.o_proj, queries, layout.hidden),
        "rotary": layout.rotary(vars(module).get("layer_type")),
        "scale": module.scaling,
        "window": getattr(module if family.has_own_window else config, "sliding_window", None),
    }


def _llama_layer(layout: _Layout, layer: Any) -> Members:
    family, weights, mlp = layout.family, layout.weights, layer.mlp
    sizes = layout.hidden, layout.config.intermediate_size
    projections = [getattr(mlp, name) for name in family.gate_and_up]
    gate, up = (
        weights.halves(projections[0], *sizes)
        if len(projections) == 1
        else [weights.linear(each, *sizes) for each in projections]
    )
    found = _llama_attention(layout, layer.self_attn) | {
        "attention_norm": layout.norm(layer.input_layernorm),
        "mlp_norm": layout.norm(getattr(layer, family.second_norm)),
        "gate": gate,
        "up": up,
        "down": weights.linear(mlp.down_proj, *reversed(sizes)),
    }
    for role, names in (("attention", family.after_attention), ("mlp", family.after_mlp)):
        for module in (getattr(layer, name) for name in names):
            if not isinstance(module, nn.Dropout):
                found[f"{role}_result_norm"] = layout.norm(module)
    return found


def _llama(layout: _Layout) -> Members:
    base, family, config = layout.model.base_model, layout.family, layout.config
    window = getattr(config, "sliding_window", None)
    if family.prefix == "Llama" and window is not None and window <= layout.last_position:
        raise UnsupportedError("it has a sliding_window, which only Llama's cache obeys")
    layers = list(base.layers)[: config.num_hidden_layers]
    attentions = [layer.self_attn for layer in layers]
    factor = torch.tensor(getattr(base.embed_tokens, "scalar_embed_scale", 1.0))
    return layout.whole(
        base.embed_tokens,
        [_llama_layer(layout, layer) for layer in layers],
        final_norm=layout.norm(base.norm),
        intermediate=config.intermediate_size,
        key_heads=config.num_key_value_heads,
        head_size=attentions[0].head_dim,
        activation=_activation(getattr(layer.mlp, family.activation) for layer in layers),
        weight_offset=family.weight_offset,
        attention_softcap=(
            _only("softcaps", (each.attn_logit_softcapping for each in attentions))
            if family.has_softcap
            else None
        ),
        logit_softcap=config.final_logit_softcapping if family.caps_logits else None,
        embedding_factor=factor.to(layout.weights.dtype).item(),
    )


def _gpt2(layout: _Layout) -> Members:
    base, linear, hidden = layout.model.base_model, layout.weights.linear, layout.hidden
    inner = layout.config.n_inner or 4 * hidden
    layers = [
        {
            "attention_norm": layout.norm(layer.ln_1),
            "query": linear(layer.attn.c_attn, hidden, 3 * hidden),
            "scale": layer.attn.scaling,
            "output": linear(layer.attn.c_proj, hidden, hidden),
            "mlp_norm": layout.norm(layer.ln_2),
            "up": linear(layer.mlp.c_fc, hidden, inner),
            "down": linear(layer.mlp.c_proj, inner, hidden),
        }
        for layer in base.h
    ]
    return layout.whole(
        base.wte,
        layers,
        final_norm=layout.norm(base.ln_f),
        intermediate=inner,
        activation=_activation(layer.mlp.act for layer in base.h),
        position_embedding=layout.weights.table(base.wpe, hidden),
        positions=base.wpe.num_embeddings,
    )


def _gpt_neox(layout: _Layout) -> Members:
    base, linear, hidden = layout.model.base_model, layout.weights.linear, layout.hidden
    inner = layout.config.intermediate_size
    layers = [
        {
            "attention_norm": layout.norm(layer.input_layernorm),
            "query": linear(layer.attention.query_key_value, hidden, 3 * hidden),
            "rotary": layout.rotary(),
            "scale": layer.attention.scaling,
            "output": linear(layer.attention.dense, hidden, hidden),
            "mlp_norm": layout.norm(layer.post_attention_layernorm),
            "up": linear(layer.mlp.dense_h_to_4h, hidden, inner),
            "down": linear(layer.mlp.dense_4h_to_h, inner, hidden),
        }
        for layer in base.layers
    ]
    is_parallel = _only("orders", (layer.use_parallel_residual for layer in base.layers))
    return layout.whole(
        base.embed_in,
        layers,
        final_norm=layout.norm(base.final_layer_norm),
        intermediate=inner,
        joins_by_head=True,
        order=_PARALLEL if is_parallel else _NORM_FIRST,
        activation=_activation(layer.mlp.act for layer in base.layers),
    )


def _opt(layout: _Layout) -> Members:
    base, linear, hidden = layout.model.base_model.decoder, layout.weights.linear, layout.hidden
    inner, narrow = layout.config.ffn_dim, layout.config.word_embed_proj_dim
    layers = [
        {
            "attention_norm": layout.norm(layer.self_attn_layer_norm),
            "query": linear(layer.self_attn.q_proj, hidden, hidden),
            "key": linear(layer.self_attn.k_proj, hidden, hidden),
            "value": linear(layer.self_attn.v_proj, hidden, hidden),
            "scale": layer.self_attn.scaling,
            "output": linear(layer.self_attn.out_proj, hidden, hidden),
            "mlp_norm": layout.norm(layer.final_layer_norm),
            "up": linear(layer.fc1, hidden, inner),
            "down": linear(layer.fc2, inner, hidden),
        }
        for layer in base.layers
    ]
    projections = {}
    if base.project_in is not None:
        projections = {
            "embedding_size": narrow,
            "project_in": linear(base.project_in, narrow, hidden),
            "project_out": linear(base.project_out, hidden, narrow),
        }
    table, last_norm = base.embed_positions, base.final_layer_norm
    layout.weights.table(table, hidden)
    is_first = _only("orders", (layer.do_layer_norm_before for layer in base.layers))
    return layout.whole(
        base.embed_tokens,
        layers,
        final_norm=None if last_norm is None else layout.norm(last_norm),
        intermediate=inner,
        order=_NORM_FIRST if is_first else _NORM_LAST,
        activation=_activation(layer.activation_fn for layer in base.layers),
        position_embedding=table.weight[table.offset :].data_ptr(),
        positions=table.num_embeddings - table.offset,
        **projections,
    )


_LAYOUTS: dict[str, Callable[[_Layout], Members]] = {
    "llama": _llama,
    "gpt2": _gpt2,
    "gpt_neox": _gpt_neox,
    "opt": _opt,
}


def describe(model: Any, weights: Weights, last_position: int) -> Members:
    try:
        members = _LAYOUTS[model._family.layout](_Layout(model, weights, last_position))
    except AttributeError as error:
        raise UnsupportedError(f"it differs from the usual model: {error}") from error
    # As in opforge::DType.
    return members | {"dtype": 1 if weights.dtype == torch.float16 else 2}
