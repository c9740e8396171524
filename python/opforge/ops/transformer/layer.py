"""The fused encoder layer."""

import copy
import functools
import math
import numbers
import random
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from opforge import _native
from opforge._attention import common
from opforge._attention.layout import Layout, shared_layout
from opforge._declared import draw_seed
from opforge.ops.transformer._function import run_layer
from opforge.ops.transformer.config import DeepSpeedTransformerConfig

__all__ = ["DeepSpeedTransformerLayer"]

# In the order in which DeepSpeed's initial weights and biases follow those of Q, K and V.
_ADOPTED = (
    ("attn_ow", "attn_ob"),
    ("attn_nw", "attn_nb"),
    ("inter_w", "inter_b"),
    ("output_w", "output_b"),
    ("norm_w", "norm_b"),
)
_NAMES = ("attn_qkvw", "attn_qkvb", *(name for pair in _ADOPTED for name in pair))
_LABELS = (
    "V_W",
    "V_B",
    "O_W",
    "O_B",
    "N2_W",
    "N2_B",
    "int_W",
    "int_B",
    "out_W",
    "out_B",
    "norm_W",
    "norm_B",
)


def _shapes(hidden: int, intermediate: int) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(_NAMES, (hidden,)) | {
        "attn_qkvw": (3 * hidden, hidden),
        "attn_qkvb": (3 * hidden,),
        "attn_ow": (hidden, hidden),
        "inter_w": (intermediate, hidden),
        "inter_b": (intermediate,),
        "output_w": (hidden, intermediate),
    }


def _check_config(config: DeepSpeedTransformerConfig, intermediate: int) -> None:
    sizes: dict[str, Any] = {
        "hidden_size": config.hidden_size,
        "heads": config.heads,
        "intermediate_size": intermediate,
    }
    for name, size in sizes.items():
        if not isinstance(size, numbers.Integral) or not 0 < int(size) < 2**31:
            raise ValueError(f"{name} is {size!r}, and must be a positive whole number")
    _native.check_layer_sizes(*sizes.values())
    for name in ("attn_dropout_ratio", "hidden_dropout_ratio"):
        ratio = getattr(config, name)
        if not (isinstance(ratio, numbers.Real) and (ratio == -1 or 0 <= float(ratio) < 1)):
            raise ValueError(f"{name} is {ratio!r}, and must be at least 0 and below 1")
    epsilon: Any = config.layer_norm_eps
    if not (isinstance(epsilon, numbers.Real) and 0 <= float(epsilon) < math.inf):
        raise ValueError(f"layer_norm_eps is {epsilon!r}, and must be a number from 0 up")


def _layout_of(config: DeepSpeedTransformerConfig) -> Layout | None:
    """Random blocks are drawn from the config's seed, so every rank and every run has the same."""
    sparsity = config.sparsity_config
    if sparsity is None:
        return None
    if not hasattr(sparsity, "make_layout"):
        raise ValueError(f"sparsity_config is a {type(sparsity).__name__}, not a SparsityConfig")
    state = random.getstate()
    try:
        random.seed(config.seed)
        blocks = sparsity.make_layout(-(-config.max_seq_length // sparsity.block) * sparsity.block)
    finally:
        random.setstate(state)
    if len(blocks) not in (1, config.heads):
        raise ValueError(f"sparsity_config has {len(blocks)} heads, and the layer {config.heads}")
    return shared_layout(blocks, sparsity.block)


def _term(mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mask.dtype == torch.bool:
        return common.additive(mask, dtype)
    return (mask.detach() if mask.requires_grad else mask).to(dtype=dtype)


def _collect(grads: list[Any], label: str, gradient: Tensor) -> None:
    grads.append([gradient.chunk(3)[2] if label.startswith("V_") else gradient, label])


class DeepSpeedTransformerLayer(torch.nn.Module):
    """A whole encoder layer, in one native call each way. Its parameters are DeepSpeed's."""

    layer_id: ClassVar[int] = 0

    def __init__(
        self,
        config: DeepSpeedTransformerConfig,
        initial_weights: Sequence[Tensor] | None = None,
        initial_biases: Sequence[Tensor | None] | None = None,
    ) -> None:
        super().__init__()
        wanted = config.intermediate_size
        intermediate = wanted if wanted > 0 else 4 * config.hidden_size
        _check_config(config, intermediate)
        self.config = config
        # As in DeepSpeed, the config may be changed for the next layer.
        self._fixed = copy.copy(config)
        self._fixed.heads = int(config.heads)
        self._shapes = _shapes(int(config.hidden_size), int(intermediate))
        self._layout = _layout_of(config)
        if initial_weights is None and initial_biases is None:
            for name, shape in self._shapes.items():
                self.register_parameter(name, torch.nn.Parameter(torch.empty(shape)))
            self.init_transformer_weights(config.adjust_init_range)
        else:
            self._adopt(initial_weights or (), initial_biases or ())
        if config.local_rank >= 0 and torch.cuda.is_available():
            torch.cuda.set_device(config.local_rank)
        vars(config)["layer_id"] = DeepSpeedTransformerLayer.layer_id
        DeepSpeedTransformerLayer.layer_id += 1

    @torch.no_grad()
    def init_transformer_weights(self, adjust_init_range: bool = False) -> None:
        """With `adjust_init_range`, each branch's last matrix is smaller in a deeper model."""
        deviation, layers = self.config.initializer_range, self.config.num_hidden_layers
        if deviation < 0:
            raise ValueError(f"initializer_range is {deviation}. Set it, or give initial_weights.")
        for name in _NAMES:
            parameter = getattr(self, name)
            if len(self._shapes[name]) == 1:
                parameter.fill_(1 if name in ("attn_nw", "norm_w") else 0)
            elif adjust_init_range and layers > 0 and name in ("attn_ow", "output_w"):
                parameter.normal_(0, deviation / math.sqrt(2 * layers))
            else:
                parameter.normal_(0, deviation)

    def _adopt(self, weights: Sequence[Tensor], biases: Sequence[Tensor | None]) -> None:
        if len(weights) != 8 or len(biases) != 8:
            raise ValueError(
                f"there are {len(weights)} initial_weights and {len(biases)} initial_biases, and "
                "there must be 8 of each"
            )
        qkv = torch.cat([weight.detach() for weight in weights[:3]])
        rest = (each for pair in zip(weights[3:], biases[3:], strict=True) for each in pair)
        for name, tensor in zip(_NAMES, (qkv, qkv.new_zeros(len(qkv)), *rest), strict=True):
            if tensor is None:
                raise ValueError(f"the initial {name} is None")
            self._check_shape(name, tensor)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            setattr(self, name, tensor if is_parameter else torch.nn.Parameter(tensor.detach()))

    def _check_shape(self, name: str, tensor: Tensor) -> None:
        if tensor.shape != self._shapes[name]:
            raise ValueError(
                f"{name} is {list(tensor.shape)}, and must be {list(self._shapes[name])}"
            )

    def _tensors(self, x: Tensor) -> list[Tensor]:
        """Return the input and the parameters, cast under autocast."""
        hidden = self._shapes["norm_w"][0]
        if x.dim() != 3 or x.shape[2] != hidden:
            raise ValueError(
                f"hidden_states is {list(x.shape)}, and must be [batch, length, {hidden}]"
            )
        if (
            self._layout is not None
            and x.shape[1] > self._layout._shape[1] * self._layout._block_size
        ):
            raise ValueError(
                f"hidden_states is {list(x.shape)}, and the sparse layout is for a max_seq_length "
                f"of {self._fixed.max_seq_length}"
            )
        # Module.__getattr__ is slow. But pruning and FSDP replace parameters with attributes.
        own: dict[str, Any] = self._parameters
        parameters = [own[name] if name in own else getattr(self, name) for name in _NAMES]
        return list(common.autocast(x, *parameters))

    def _masks(self, mask: Tensor | None, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return what to add for each key, and what for each query and key."""
        if mask is None:
            return None, None
        batch, length, _ = x.shape
        if mask.dim() != 4:
            raise ValueError(
                f"attention_mask is {list(mask.shape)}, and must have four dimensions, as in "
                f"{[batch, 1, 1, length]}"
            )
        if mask.dtype != torch.bool and not mask.is_floating_point():
            raise TypeError(f"attention_mask is {mask.dtype}, and must be bool or floating")
        _, heads, queries, _ = mask.shape
        if heads == 1 and queries == 1:
            return _term(mask, torch.float32), None
        common.check_broadcasts("attention_mask", mask, (batch, self._fixed.heads, length, length))
        if heads == 1 and mask.stride(2) == 0 and length > 0:
            return _term(mask[:, :, :1], torch.float32), None
        return None, _term(mask, x.dtype)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        head_mask: Any = None,
        layer_head_mask: Any = None,
        encoder_hidden_states: Any = None,
        encoder_attention_mask: Any = None,
        past_key_value: Any = None,
        output_attentions: bool = False,
        grads: list[Any] | None = None,
    ) -> Any:
        """The mask is added to the scores, or is true where a query attends.

        A list given as `grads` collects [gradient, label] in the backward pass. As in DeepSpeed,
        the other arguments are ignored.
        """
        config = self._fixed
        tensors = self._tensors(hidden_states)
        if grads is not None:
            tensors[1:] = (tensor.view_as(tensor) for tensor in tensors[1:])
            for tensor, label in zip(tensors[1:], _LABELS, strict=True):
                if tensor.requires_grad:
                    tensor.register_hook(functools.partial(_collect, grads, label))  # type: ignore[no-untyped-call]
        ratios = (config.attn_dropout_ratio, config.hidden_dropout_ratio)
        dropouts = [float(ratio) if self.training and ratio != -1 else 0.0 for ratio in ratios]
        flags = (
            config.pre_layer_norm,
            config.normalize_invertible,
            config.gelu_checkpoint,
            config.causal,
            config.exact_gelu,
            config.keep_attention_output,
        )
        out = run_layer(
            *tensors,
            *self._masks(attention_mask, tensors[0]),
            draw_seed(hidden_states) if dropouts[0] > 0 or dropouts[1] > 0 else None,
            None if self._layout is None else self._layout._key,
            config.heads,
            *[bool(flag) for flag in flags],
            *dropouts,
            float(config.layer_norm_eps),
        )
        return (out,) if self.config.return_tuple else out
