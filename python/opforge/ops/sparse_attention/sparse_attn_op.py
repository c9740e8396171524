"""What ``SparseAttnBuilder`` loads. DeepSpeed's op is its classes, and it calls nothing of this."""

from opforge._attention.function import attention
from opforge._attention.layout import Layout

__all__ = ["Layout", "attention"]
