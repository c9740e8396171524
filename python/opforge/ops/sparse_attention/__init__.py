"""DeepSpeed's block-sparse attention."""

from opforge.ops.sparse_attention.bert_sparse_self_attention import BertSparseSelfAttention
from opforge.ops.sparse_attention.matmul import MatMul
from opforge.ops.sparse_attention.softmax import Softmax
from opforge.ops.sparse_attention.sparse_attention_utils import SparseAttentionUtils
from opforge.ops.sparse_attention.sparse_self_attention import SparseSelfAttention
from opforge.ops.sparse_attention.sparsity_config import (
    BigBirdSparsityConfig,
    BSLongformerSparsityConfig,
    DenseSparsityConfig,
    FixedSparsityConfig,
    LocalSlidingWindowSparsityConfig,
    SparsityConfig,
    VariableSparsityConfig,
    config_from_json,
)

__all__ = [
    "BSLongformerSparsityConfig",
    "BertSparseSelfAttention",
    "BigBirdSparsityConfig",
    "DenseSparsityConfig",
    "FixedSparsityConfig",
    "LocalSlidingWindowSparsityConfig",
    "MatMul",
    "Softmax",
    "SparseAttentionUtils",
    "SparseSelfAttention",
    "SparsityConfig",
    "VariableSparsityConfig",
    "config_from_json",
]
