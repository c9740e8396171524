"""The kernels of tuning_kernels.cu in Triton, with as many candidates each."""

import itertools
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def tuned(**space: list[int]) -> Callable[[Any], Any]:
    configs = []
    for values in itertools.product(*space.values()):
        choice = dict(zip(space, values, strict=True))
        warps = choice.pop("warps")
        configs.append(triton.Config(choice, num_warps=warps))
    return lambda kernel: triton.autotune(configs, key=["rows", "width"])(triton.jit(kernel))


@tuned(tall=[16, 32, 64, 128], wide=[16, 32, 64, 128], warps=[2, 4, 8, 16])
def transpose(
    out: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    tall: tl.constexpr,
    wide: tl.constexpr,
) -> None:
    row = (tl.program_id(1) * tall + tl.arange(0, tall))[:, None]
    column = (tl.program_id(0) * wide + tl.arange(0, wide))[None, :]
    inside = (row < rows) & (column < width)
    tl.store(out + column * rows + row, tl.load(x + row * width + column, inside), inside)


@tuned(tall=[1, 2, 4, 8], piece=[256, 512, 1024, 2048], warps=[2, 4, 8, 16])
def softmax(
    out: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    tall: tl.constexpr,
    piece: tl.constexpr,
) -> None:
    row = (tl.program_id(1) * tall + tl.arange(0, tall))[:, None]
    column = tl.arange(0, piece)[None, :]
    largest = tl.full((tall, 1), -3e38, tl.float32)
    total = tl.zeros((tall, 1), tl.float32)
    for first in range(0, width, piece):
        inside = (row < rows) & (first + column < width)
        values = tl.load(x + row * width + first + column, inside, -3e38)
        raised = tl.maximum(largest, tl.max(values, 1, keep_dims=True))
        total = total * tl.exp(largest - raised) + tl.sum(
            tl.exp(values - raised), 1, keep_dims=True
        )
        largest = raised
    for first in range(0, width, piece):
        inside = (row < rows) & (first + column < width)
        values = tl.load(x + row * width + first + column, inside)
        tl.store(out + row * width + first + column, tl.exp(values - largest) / total, inside)


@tuned(tall=[1, 2, 4, 8], wide=[64, 128, 256, 512], warps=[1, 2, 4, 8])
def stencil(
    out: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    tall: tl.constexpr,
    wide: tl.constexpr,
) -> None:
    row = (tl.program_id(1) * tall + tl.arange(0, tall))[:, None]
    column = (tl.program_id(0) * wide + tl.arange(0, wide))[None, :]
    inside = (row < rows) & (column < width)
    total = tl.load(x + row * width + column, inside)
    total += tl.load(x + tl.maximum(row - 1, 0) * width + column, inside)
    total += tl.load(x + tl.minimum(row + 1, rows - 1) * width + column, inside)
    total += tl.load(x + row * width + tl.maximum(column - 1, 0), inside)
    total += tl.load(x + row * width + tl.minimum(column + 1, width - 1), inside)
    tl.store(out + row * width + column, 0.2 * total, inside)


def launch(name: str, out: Any, x: Any) -> None:
    rows, width = x.shape

    def grid(choice: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(width, choice.get("wide", width)), triton.cdiv(rows, choice["tall"])

    {"transpose": transpose, "softmax": softmax, "stencil": stencil}[name][grid](
        out, x, rows, width
    )
