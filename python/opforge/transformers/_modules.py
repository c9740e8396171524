"""The forward passes that `accelerate` gives to a decoder's modules."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from opforge._llm import gated, linear, norm, rotary
from opforge.transformers._families import Family
from opforge.transformers._replacement import Replacement, is_watched


class RmsNorm(Replacement):
    summary = "RMSNorm"

    def forward(self: Any, hidden_states: Tensor, residual: Tensor | None = None) -> Any:
        eps, offset = getattr(self, self._family.eps), self._family.weight_offset
        return norm.normalize(hidden_states, self.weight, None, residual, False, eps, offset)


class LayerNorm(Replacement):
    summary = "LayerNorm"

    @classmethod
    def obstacle(cls, module: Any, family: Family) -> str | None:
        return "it normalizes several axes" if len(module.normalized_shape) != 1 else None

    def forward(self: Any, input: Tensor) -> Any:
        return norm.normalize(input, self.weight, self.bias, None, True, self.eps, 0.0)


class TanhGelu(Replacement):
    summary = "GELU in one kernel"

    def forward(self, input: Tensor) -> Tensor:
        return torch.nn.functional.gelu(input, approximate="tanh")


ACTIVATIONS: dict[type, int] = {
    nn.SiLU: gated.SILU,
    activations.SiLUActivation: gated.SILU,
    activations.GELUActivation: gated.GELU,
    activations.GELUTanh: gated.GELU_TANH,
    activations.NewGELUActivation: gated.GELU_TANH,
}


class Mlp(Replacement):
    summary = "gated activation"

    @classmethod
    def children_in(cls, family: Family) -> set[str]:
        return {*family.gate_and_up, family.activation, "down_proj"}

    @classmethod
    def obstacle(cls, module: Any, family: Family) -> str | None:
        kind = type(getattr(module, family.activation, None))
        unknown = None if kind in ACTIVATIONS else f"its activation is {kind.__name__}"
        return super().obstacle(module, family) or unknown

    def forward(self: Any, *arguments: Tensor, **keywords: Tensor) -> Any:
        (x,) = (*arguments, *keywords.values())
        function = getattr(self, self._family.activation)
        if type(function) not in ACTIVATIONS or is_watched(function):
            return self._stock.forward(self, x)
        gate, *up = linear.project(x, [getattr(self, name) for name in self._family.gate_and_up])
        activation = ACTIVATIONS[type(function)]
        return linear.project_gated(gate, up[0] if up else None, activation, self.down_proj)


class Attention(Replacement):
    summary = "rotary embedding"

    @classmethod
    def children_in(cls, family: Family) -> set[str]:
        return {*family.qkv, "o_proj", *(("q_norm", "k_norm") if family.has_qk_norms else ())}

    @classmethod
    def obstacle(cls, module: Any, family: Family) -> str | None:
        modeling = sys.modules[type(module).__module__]
        if getattr(modeling.apply_rotary_pos_emb, "__module__", None) != modeling.__name__:
            return "apply_rotary_pos_emb has been replaced"
        return super().obstacle(module, family)

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if arguments or self.config._attn_implementation != "opforge":
            return self._stock.forward(self, *arguments, **keywords)
        x, mask = keywords.pop("hidden_states"), keywords.pop("attention_mask", None)
        tables = keywords.pop("position_embeddings")
        # Older releases of transformers have the first name.
        old, cache = keywords.pop("past_key_values", None), keywords.pop("cache", None)
        cache = old if cache is None else cache

        q, k, v = self._heads_of(x)
        q, k = (each.transpose(1, 2) for each in rotary.rotate(q, k, *tables))
        v = v.transpose(1, 2)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx, kwargs=keywords)
        has_window = self if self._family.has_own_window else self.config
        out, weights = ALL_ATTENTION_FUNCTIONS["opforge"](
            self,
            q,
            k,
            v,
            mask,
            dropout=self.attention_dropout if self.training else 0.0,
            scaling=self.scaling,
            sliding_window=getattr(has_window, "sliding_window", None),
            softcap=self.attn_logit_softcapping if self._family.has_softcap else None,
            **keywords,
        )
        return self.o_proj(out.flatten(2)), weights

    def _heads_of(self: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts: Any = linear.project(x, [getattr(self, name) for name in self._family.qkv])
        if len(parts) == 1:
            keys = self.num_key_value_heads * self.head_dim
            parts = parts[0].split([parts[0].shape[-1] - 2 * keys, keys, keys], -1)
        q, k, v = (each.unflatten(-1, (-1, self.head_dim)) for each in parts)
        return (self.q_norm(q), self.k_norm(k), v) if self._family.has_qk_norms else (q, k, v)


class Layer(Replacement):
    summary = "residual sum within the norm"

    @classmethod
    def children_in(cls, family: Family) -> set[str]:
        between = (*family.after_attention, family.second_norm, *family.after_mlp)
        return {"input_layernorm", "self_attn", "mlp", *between}

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        second_norm = getattr(self, self._family.second_norm)
        is_ours = isinstance(second_norm, RmsNorm) and "forward" not in vars(second_norm)
        if len(arguments) != 1 or not is_ours or is_watched(second_norm):
            return self._stock.forward(self, *arguments, **keywords)
        branch, _ = self.self_attn(hidden_states=self.input_layernorm(arguments[0]), **keywords)
        for name in self._family.after_attention:
            branch = getattr(self, name)(branch)
        normal, residual = second_norm(branch, arguments[0])
        branch = self.mlp(normal)
        for name in self._family.after_mlp:
            branch = getattr(self, name)(branch)
        return residual + branch
