"""Supplies the two ops that are Python classes in DeepSpeed: sparse attention and the layer."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType

from opforge._import_hook import Hook
from opforge.ops import op_builder

_SPARSE_ATTENTION = "deepspeed.ops.sparse_attention"


def _supply_parts(package: ModuleType, *parts: str) -> None:
    for part in parts:
        ours = importlib.import_module(f"opforge.ops.sparse_attention.{part}")
        sys.modules[f"{package.__name__}.{part}"] = vars(package)[part] = ours
        vars(package).update({name: getattr(ours, name) for name in ours.__all__})


def _supply_sparse_attention(package: ModuleType) -> None:
    """DeepSpeed's sparsity configs stay, since our classes take any."""
    # Two of its own modules cannot even be imported, for they need Triton 1.
    _supply_parts(
        package,
        "matmul",
        "softmax",
        "sparse_self_attention",
        "bert_sparse_self_attention",
        "sparse_attention_utils",
    )


def _restore_sparse_attention(ops: ModuleType) -> None:
    """From 0.19.8 on, DeepSpeed has neither the package nor its builder."""
    if _SPARSE_ATTENTION in sys.modules:
        return
    spec = importlib.machinery.ModuleSpec(_SPARSE_ATTENTION, None, is_package=True)
    package = importlib.util.module_from_spec(spec)
    _supply_parts(package, "sparsity_config")
    _supply_sparse_attention(package)
    sys.modules[_SPARSE_ATTENTION] = vars(ops)["sparse_attention"] = package
    vars(ops.op_builder).setdefault("SparseAttnBuilder", op_builder.SparseAttnBuilder)


def _supply_transformer(module: ModuleType) -> None:
    """DeepSpeed hands the two classes on from package to package."""
    ours = importlib.import_module("opforge.ops.transformer")
    holders = ("deepspeed", "deepspeed.ops", "deepspeed.ops.transformer", module.__name__)
    for name in ("DeepSpeedTransformerConfig", "DeepSpeedTransformerLayer"):
        for holder in filter(None, map(sys.modules.get, holders)):
            if name in vars(holder):
                vars(holder)[name] = getattr(ours, name)


HOOKS: dict[str, Hook] = {
    _SPARSE_ATTENTION: _supply_sparse_attention,
    "deepspeed.ops": _restore_sparse_attention,
    "deepspeed.ops.transformer.transformer": _supply_transformer,
}
