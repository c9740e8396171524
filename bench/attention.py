"""Measures attention beside FlexAttention and cuDNN. With --chart, it draws the GPU times.

Run it as `./dev bench`; it takes some minutes, most of them FlexAttention's tuning. It needs a GPU.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import opforge
import torch
from opforge.ops import sparse_attention as configs
from run import answer, print_table
from torch import Tensor
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

BATCH, HEADS, LENGTH = 4, 16, 4096
SIZES = (64, 128)
LAYOUTS = {
    "Dense": None,
    "Fixed / 16": configs.FixedSparsityConfig(HEADS, 16),
    "Fixed / 64": configs.FixedSparsityConfig(HEADS, 64),
    "BigBird / 64": configs.BigBirdSparsityConfig(HEADS, 64, num_random_blocks=3),
    "BigBird / 128": configs.BigBirdSparsityConfig(HEADS, 128, num_random_blocks=3),
    "Longformer / 64": configs.BSLongformerSparsityConfig(HEADS, 64),
}
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def inputs_of(*shape: int) -> list[Tensor]:
    return [
        torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        for _ in range(4)
    ]


def flex(blocks: Tensor, block: int) -> Attend:
    """With a tile as large as the block, or 64, and with whole tiles given as such."""
    tile = max(block, 64)
    kept = blocks[0].bool().cuda()
    side = LENGTH // tile
    by_tile = kept.view(side, tile // block, side, tile // block).transpose(1, 2).flatten(2)

    def listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
        order = tiles.int().argsort(dim=-1, descending=True, stable=True)
        return tiles.sum(-1).int()[None, None], order.int()[None, None]

    def is_kept(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return kept[query // block, key // block]

    whole = by_tile.all(-1)
    mask = flex_attention.BlockMask.from_kv_blocks(
        *listed(by_tile.any(-1) & ~whole),
        *listed(whole),
        BLOCK_SIZE=tile,
        # Even if no tile needs it, its code would slow the others.
        mask_mod=is_kept if block < tile else None,
    )
    compiled: Any = torch.compile(
        flex_attention.flex_attention, mode="max-autotune-no-cudagraphs", dynamic=False
    )
    return lambda q, k, v: compiled(q, k, v, block_mask=mask)


def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def contenders(name: str) -> tuple[Attend, Callable[[], Attend]]:
    config = LAYOUTS[name]
    if config is None:
        return opforge.attention, lambda: cudnn
    random.seed(0)
    blocks = config.make_layout(LENGTH)
    layout = opforge.Layout(blocks, config.block)
    return lambda q, k, v: opforge.attention(q, k, v, layout), lambda: flex(blocks, config.block)


def passes(attend: Attend, tensors: list[Tensor]) -> list[Callable[[], Any]]:
    """Forward alone, and forward and backward."""
    q, k, v, gradient = tensors
    return [
        lambda: attend(q, k, v),
        lambda: torch.autograd.grad(attend(q, k, v), (q, k, v), gradient),
    ]


def milliseconds(call: Callable[[], Any]) -> float:
    from triton.testing import do_bench

    return float(do_bench(call, return_mode="median"))


def kernel_times(call: Callable[[], Any]) -> dict[str, float]:
    """The GPU's own milliseconds, which the host cannot hold up."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(10):
            call()
        torch.cuda.synchronize()
    return {
        event.key: event.device_time_total / 1e4
        for event in profile.key_averages()
        if event.device_time_total
    }


def calls_of(name: str, size: int) -> list[Callable[[], Any]]:
    tensors = inputs_of(BATCH, HEADS, LENGTH, size)
    ours, make_peer = contenders(name)
    calls = passes(ours, tensors) + passes(make_peer(), tensors)
    torch.testing.assert_close(calls[1](), calls[3](), atol=0.1, rtol=0.05)
    return calls


def gpu_milliseconds(call: Callable[[], Any]) -> float:
    """Straight after a run of its own, at the clock that its power draw allows."""
    milliseconds(call)
    return sum(kernel_times(call).values())


def measure() -> list[dict[str, Any]]:
    cases = [(name, size, calls_of(name, size)) for size in SIZES for name in LAYOUTS]
    results: list[dict[str, Any]] = [{"layout": name, "size": size} for name, size, _ in cases]
    # The profiler comes last, as it slows every later launch.
    for key, clock in (("ms", milliseconds), ("device_ms", gpu_milliseconds)):
        for result, (_, _, calls) in zip(results, cases, strict=True):
            turns = [[clock(call) for call in calls] for _ in range(3)]
            result[key] = [statistics.median(column) for column in zip(*turns, strict=True)]
    return results


def print_results(results: list[dict[str, Any]]) -> None:
    def versus(ours: float, theirs: float) -> str:
        return f"{ours:.2f} / {theirs:.2f} = {theirs / ours:.2f}"

    rows = [
        (
            each["layout"],
            str(each["size"]),
            *(versus(*each[key][first::2]) for first in (0, 1) for key in ("ms", "device_ms")),
        )
        for each in results
    ]
    print_table(("Layout", "Head size", "Forward", "GPU time", "Both passes", "GPU time"), rows)
    for size in SIZES:
        large = [r for r in results if r["size"] == size and r["layout"].endswith(("64", "128"))]
        means = [
            statistics.geometric_mean(r[key][3] / r[key][1] for r in large)
            for key in ("ms", "device_ms")
        ]
        print(
            f"Blocks of 64 and 128, size {size}: {means[0]:.2f} times; {means[1]:.2f} in GPU time"
        )
    print()


def bench_lengths() -> None:
    rows = []
    for length in (4096, 40960):
        blocks = configs.LocalSlidingWindowSparsityConfig(1, 64, 9, "bidirectional").make_layout(
            length
        )
        layout = opforge.Layout(blocks, 64)
        tensors = inputs_of(BATCH, HEADS, length, 64)
        both = passes(lambda q, k, v, layout=layout: opforge.attention(q, k, v, layout), tensors)[1]  # type: ignore[misc]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        both()
        memory = (torch.cuda.max_memory_allocated() - before) / 1e6
        rows.append(
            (
                f"{length:,}",
                f"{int(blocks.sum()):,}",
                f"{sum(kernel_times(both).values()):.2f} ms",
                f"{memory:,.0f} MB",
            )
        )
    print_table(("Length", "Blocks kept", "GPU time", "Memory, results included"), rows)


def first_call() -> None:
    """Runs in a process of its own."""
    both = passes(contenders("Fixed / 16")[0], inputs_of(BATCH, HEADS, LENGTH, 128))[1]
    torch.cuda.synchronize()
    start = time.perf_counter()
    both()
    torch.cuda.synchronize()
    print(json.dumps({"s": time.perf_counter() - start}))


def draw(results: list[dict[str, Any]], path: Path) -> None:
    """A pair of bars for each case, on one scale."""
    scale = 430 / max(each["device_ms"][3] for each in results)
    parts = ['<text x="170" y="16" fill="#0969da">opforge</text>']
    parts.append(
        '<text x="240" y="16" fill="#6e7781">FlexAttention, or cuDNN. Both passes, in ms</text>'
    )
    for row, each in enumerate(results):
        top = 30 + 32 * row
        label = f"{each['layout']}, size {each['size']}"
        parts.append(f'<text x="162" y="{top + 16}" text-anchor="end">{label}</text>')
        for y, ms, colour in (
            (top, each["device_ms"][1], "#0969da"),
            (top + 13, each["device_ms"][3], "#8c959f"),
        ):
            parts.append(
                f'<rect x="170" y="{y}" width="{ms * scale:.0f}" height="12" fill="{colour}"/>'
            )
            parts.append(f'<text x="{175 + ms * scale:.0f}" y="{y + 10}">{ms:.2f}</text>')
    size = f'width="650" height="{34 + 32 * len(results)}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    path.write_text("\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, help="where to write the chart")
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("Attention is not measured: that needs a GPU.\n")
        return
    if arguments.first_call:
        first_call()
        return
    results = measure()
    print_results(results)
    if arguments.chart:
        draw(results, arguments.chart)
    bench_lengths()
    with tempfile.TemporaryDirectory() as cache:
        cold = answer([sys.executable, __file__, "--first-call"], Path(cache))["s"]
    print(f"First forward and backward from an empty cache: {cold:.1f} s\n")


if __name__ == "__main__":
    main()
