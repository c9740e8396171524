"""Measures the quantizer beside a copy and DeepSpeed's, and compares their results.

Run it as `./dev bench`. It needs a GPU. DeepSpeed compiles its own op, which needs nvcc.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from opforge.ops.quantizer import quantizer_op
from optimizers import gpu_times
from run import print_table
from torch import Tensor

COUNT = 1 << 28
# DeepSpeed's kernels take no larger group, and only multiples of 8.
THEIR_LARGEST_GROUP = 16384
# Given either op's module, it returns the results.
Call = Callable[[Any], list[Tensor]]
PackedCall = Callable[[Any, list[Tensor]], list[Tensor]]


class Table:
    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs
        self.rows: list[list[str]] = []
        self.source = torch.randn(COUNT, dtype=torch.float16, device="cuda")
        self.copy = torch.empty_like(self.source)

    def add(self, work: str, size: int, read: int, call: Call) -> None:
        """Bandwidth counts each input and each result once."""
        results = call(quantizer_op)
        moved = read + sum(each.nbytes for each in results)
        # Each contender follows a copy, so both find the GPU's and the host's caches alike.
        copy = partial(self.copy.copy_, self.source)
        steps: list[Callable[[], object]] = [copy, partial(call, quantizer_op)]
        differing = ""
        if size <= THEIR_LARGEST_GROUP and size % 8 == 0:
            steps += [copy, partial(call, self.theirs)]
            unequal = results[0].flatten() != call(self.theirs)[0].flatten()
            differing = f"{100 * float(unequal.sum()) / len(unequal):.2g}%"
        times = gpu_times(steps, None)
        copy_ms, (ms, *peer) = times[0], times[1::2]
        share = moved / ms / (2 * self.source.nbytes / copy_ms)
        beside = [f"{peer[0]:.4f} ms", f"{peer[0] / ms:.3f}"] if peer else ["", ""]
        self.rows.append([work, f"{size:,}", f"{ms:.4f} ms", f"{share:.0%}", *beside, differing])

    def add_round_trip(self, size: int, bits: int, kind: str, count: int = COUNT) -> None:
        # 4 bits need an even number of elements, whatever the size.
        groups = count // size // 2 * 2 or 1
        values = self.source[: groups * size]
        name = f"{bits} bits, {kind.lower()}" + ("" if count == COUNT else f", {count:,} elements")
        self.add(
            f"Quantize, {name}",
            size,
            values.nbytes,
            lambda op: op.quantize(values, groups, bits, getattr(op, kind)),
        )
        packed = quantizer_op.quantize(values, groups, bits, getattr(quantizer_op, kind))
        self.add(
            f"Dequantize, {name}",
            size,
            sum(each.nbytes for each in packed),
            lambda op: [op.dequantize(*packed, groups, bits, getattr(op, kind))],
        )

    def add_packed(self, work: str, size: int, bits: int, call: PackedCall) -> None:
        """For work that starts from symmetric codes."""
        packed = quantizer_op.quantize(self.source, COUNT // size, bits, quantizer_op.Symmetric)
        read = sum(each.nbytes for each in packed)
        self.add(f"{work}, {bits} bits", size, read, lambda op: call(op, packed))

    def add_fp32(self, size: int, bits: int) -> None:
        self.add_packed(
            "Dequantize to fp32",
            size,
            bits,
            lambda op, packed: [op.dequantize_fp32(*packed, COUNT // size, bits, op.Symmetric)],
        )

    def add_swizzle(self, size: int) -> None:
        values, groups = self.source, COUNT // size
        self.add(
            "Swizzle for 2 nodes of 8, 4 bits",
            size,
            values.nbytes,
            lambda op: op.swizzle_quant(values, groups, 4, op.Symmetric, 1, 2, 8),
        )

    def add_reduction(self, size: int, bits: int, parts: int) -> None:
        groups = COUNT // size
        self.add_packed(
            f"Reduce {parts} parts",
            size,
            bits,
            lambda op, packed: op.quantized_reduction(
                *packed, groups, groups // parts, bits, op.Symmetric, parts
            ),
        )

    def add_fake(self, size: int) -> None:
        own = {op: self.source.clone() for op in (quantizer_op, self.theirs)}
        self.add(
            "Fake, 8 bits, symmetric",
            size,
            self.source.nbytes,
            lambda op: [op.ds_quantize_fp16(own[op], COUNT // size, 8)],
        )


def main() -> None:
    # DeepSpeed cannot read an arch list that has a suffix, and must not be given our ops.
    for variable in ("TORCH_CUDA_ARCH_LIST", "OPFORGE_PATCH"):
        os.environ.pop(variable, None)
    from deepspeed.ops.op_builder import QuantizerBuilder

    table = Table(QuantizerBuilder().load(verbose=False))
    for size in (
        8,
        32,
        64,
        128,
        512,
        2048,
        3000,
        8000,
        16384,
        1001,
        1 << 16,
        1 << 20,
        1 << 22,
        COUNT,
    ):
        table.add_round_trip(size, 8, "Symmetric")
        table.add_round_trip(size, 4, "Asymmetric")
    table.add_round_trip(2048, 8, "Symmetric", count=1 << 20)
    table.add_fp32(2048, 8)
    table.add_fp32(2048, 4)
    table.add_fake(2048)
    table.add_swizzle(4096)
    for bits, parts in ((4, 8), (8, 8), (4, 2)):
        table.add_reduction(4096, bits, parts)
    header = (
        "Work",
        "Group",
        "opforge",
        "Of a copy's",
        "DeepSpeed",
        "Ratio",
        "Results that differ",
    )
    print_table(header, table.rows)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("The quantizer's benchmark needs a GPU.")
        sys.exit()
    main()
