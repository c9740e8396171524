"""Importing this lets Hugging Face's models take ``attn_implementation="opforge"``."""

import transformers as _transformers

from opforge.transformers import _attention, _masks

_OLDEST = (5, 17)

if tuple(map(int, _transformers.__version__.split(".")[:2])) < _OLDEST:
    raise ImportError(
        f"opforge.transformers needs transformers 5.17 or later, not {_transformers.__version__}"
    )

_transformers.AttentionInterface.register("opforge", _attention.attend)
_transformers.AttentionMaskInterface.register("opforge", _masks.describe)
