"""The layer's settings."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

__all__ = ["DeepSpeedTransformerConfig"]


@dataclasses.dataclass(eq=False)
class DeepSpeedTransformerConfig:
    """DeepSpeed's fields in its order, and then opforge's. docs/transformer.md describes them."""

    batch_size: int = -1
    hidden_size: int = -1
    intermediate_size: int = -1
    heads: int = -1
    attn_dropout_ratio: float = -1
    hidden_dropout_ratio: float = -1
    num_hidden_layers: int = -1
    initializer_range: float = -1
    layer_norm_eps: float = 1e-12
    local_rank: int = -1
    seed: int = -1
    fp16: bool = False
    pre_layer_norm: bool = True
    normalize_invertible: bool = False
    gelu_checkpoint: bool = False
    adjust_init_range: bool = True
    attn_dropout_checkpoint: bool = False
    stochastic_mode: bool = False
    return_tuple: bool = False
    training: bool = True
    _: dataclasses.KW_ONLY
    causal: bool = False
    exact_gelu: bool = False
    keep_attention_output: bool = False
    sparsity_config: Any = None
    max_seq_length: int = 2048

    layer_id: ClassVar[int] = -1

    def __post_init__(self) -> None:
        if self.intermediate_size <= 0:
            self.intermediate_size = 4 * self.hidden_size

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "DeepSpeedTransformerConfig":
        """Every key becomes an attribute, as in DeepSpeed."""
        config = cls()
        vars(config).update(json_object)
        config.__post_init__()
        return config

    @classmethod
    def from_json_file(cls, json_file: str | os.PathLike[str]) -> "DeepSpeedTransformerConfig":
        """In UTF-8, or in the UTF-16 that DeepSpeed asks for."""
        fields = json.loads(Path(json_file).read_bytes())
        if not isinstance(fields, dict):
            raise ValueError(f"{json_file} must hold a JSON object")
        return cls.from_dict(fields)
