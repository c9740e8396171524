"""Reading and writing tensors' bytes in the background."""

from opforge.ops.op_builder import AsyncIOBuilder

__all__ = ["AsyncIOBuilder"]
