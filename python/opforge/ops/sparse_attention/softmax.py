"""The softmax of a block-sparse tensor."""

from torch import Tensor

from opforge._attention import blocks, common
from opforge._attention.layout import shared_layout

__all__ = ["Softmax"]


def _as_additive(name: str, mask: Tensor | None, mode: str, like: Tensor) -> Tensor | None:
    """In mode 'mul' a mask is 0 where a key is hidden; in mode 'add' it is added as it is."""
    if mode not in ("add", "mul"):
        raise ValueError(f"{name}_mode is {mode!r}, and must be 'add' or 'mul'")
    if mask is None:
        return None
    return common.additive(mask != 0, like.dtype) if mode == "mul" else mask.to(like.dtype)


class Softmax:
    """Over the kept blocks of each row of a [batch, kept blocks, block, block] tensor."""

    def __init__(self, layout: Tensor, block: int, bench: bool = False) -> None:
        self._layout = shared_layout(layout, block)
        self.layout = layout
        self.block = block
        self.bench = bench

    def __call__(
        self,
        x: Tensor,
        scale: float = 1.0,
        rpe: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        key_padding_mask_mode: str = "add",
        attn_mask_mode: str = "add",
    ) -> Tensor:
        """Return the softmax of ``scale * x + rpe + masks`` as a new tensor.

        ``rpe`` is [batch, heads, queries, keys], ``key_padding_mask`` [batch, keys] and
        ``attn_mask`` [queries, keys]. They get no gradient. A row with no key gives zeros.
        """
        named = {"rpe": rpe, "key_padding_mask": key_padding_mask, "attn_mask": attn_mask}
        given = {name: tensor for name, tensor in named.items() if tensor is not None}
        x, *cast = common.autocast(x, *given.values())
        given = dict(zip(given, cast, strict=True))
        common.check_tensors({"x": x, **given})
        layout = self._layout
        if tuple(x.shape[1:]) != (layout._kept, self.block, self.block):
            raise ValueError(
                f"x is {list(x.shape)}, and a layout of {list(layout._shape)} needs "
                f"[batch, {layout._kept}, {self.block}, {self.block}]"
            )
        heads, rows, columns = layout._shape
        scores = (x.shape[0], heads, rows * self.block, columns * self.block)
        for name, tensor in given.items():
            shape = (scores[0], scores[3]) if name == "key_padding_mask" else scores
            common.check_broadcasts(name, tensor, shape)
        terms = {name: tensor.detach() for name, tensor in given.items()}
        by_key = _as_additive(
            "key_padding_mask", terms.get("key_padding_mask"), key_padding_mask_mode, x
        )
        return blocks.sparse_softmax(
            x,
            terms.get("rpe"),
            None if by_key is None else by_key[..., None, None, :],
            _as_additive("attn_mask", terms.get("attn_mask"), attn_mask_mode, x),
            layout._key,
            float(scale),
        )
