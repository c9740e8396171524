"""DeepSpeed's fused transformer layer."""

from opforge.ops.transformer.config import DeepSpeedTransformerConfig
from opforge.ops.transformer.hugging_face import fuse_bert_layers, hugging_face_state_dict
from opforge.ops.transformer.layer import DeepSpeedTransformerLayer

__all__ = [
    "DeepSpeedTransformerConfig",
    "DeepSpeedTransformerLayer",
    "fuse_bert_layers",
    "hugging_face_state_dict",
]
