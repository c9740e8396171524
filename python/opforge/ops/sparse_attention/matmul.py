"""Products in which one of the three matrices is block-sparse."""

from torch import Tensor

from opforge._attention import blocks, common
from opforge._attention.layout import shared_layout

__all__ = ["MatMul"]


class MatMul:
    """``op(a) @ op(b)``, with gradients. The mode's letters are for the result, a and b.

    A dense (d) tensor is [batch, heads, rows, columns]. A sparse (s) one is [batch, kept blocks,
    block, block], in the order of head, row and column; the layout describes it as it is stored.
    """

    def __init__(
        self,
        layout: Tensor,
        block: int,
        mode: str,
        trans_a: bool = False,
        trans_b: bool = False,
        bench: bool = False,
    ) -> None:
        if mode not in ("sdd", "dsd", "dds"):
            raise NotImplementedError(f"the mode is {mode!r}, and must be sdd, dsd or dds")
        self._layout = shared_layout(layout, block)
        self.layout = layout
        self.block = block
        self.mode = mode
        self.trans_a = trans_a
        self.trans_b = trans_b
        self.bench = bench

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = common.autocast(a, b)
        common.check_tensors({"a": a, "b": b})
        rank = max(a.dim(), b.dim())
        if rank > 4 or min(a.dim(), b.dim()) < 2:
            raise ValueError(
                f"a is {list(a.shape)} and b is {list(b.shape)}; each needs 2 to 4 axes"
            )
        result = self._product(a[(None,) * (4 - a.dim())], b[(None,) * (4 - b.dim())])
        # Leading axes that neither operand has are left out, as far as the result's shape allows.
        for _ in range(4 - max(rank, 3 if self.mode == "sdd" else 2)):
            result = result.squeeze(0)
        return result

    def _product(self, a: Tensor, b: Tensor) -> Tensor:
        layout = self._layout
        heads, rows, columns = layout._shape
        rows, columns = rows * self.block, columns * self.block
        left, right = (a.mT if self.trans_a else a), (b.mT if self.trans_b else b)
        batch = a.shape[0]
        if self.mode == "sdd":
            depth = left.shape[3]
            self._check(
                a, b, (left, (batch, heads, rows, depth)), (right, (batch, heads, depth, columns))
            )
            return blocks.sparse_of_product(left, right, layout._key)
        # dds is the transpose of a dsd.
        flipped = self.mode == "dds"
        sparse, dense = (b, left.mT) if flipped else (a, right)
        transposed = not self.trans_b if flipped else self.trans_a
        depth = rows if transposed else columns
        self._check(
            a,
            b,
            (sparse, (batch, layout._kept, self.block, self.block)),
            (dense, (batch, heads, depth, dense.shape[3])),
        )
        return blocks.product_with_sparse(sparse, dense, layout._key, bool(transposed), flipped)

    def _check(self, a: Tensor, b: Tensor, *wanted: tuple[Tensor, tuple[int, ...]]) -> None:
        if any(tuple(tensor.shape) != shape for tensor, shape in wanted):
            raise ValueError(
                f"a is {list(a.shape)} and b is {list(b.shape)}, which do not fit {self.mode} with "
                f"trans_a={self.trans_a} and trans_b={self.trans_b} on a layout of "
                f"{list(self._layout._shape)} with {self._layout._kept} blocks of {self.block}"
            )
