"""Measures attention at language models' shapes beside FlashAttention 4 and cuDNN, in GPU time.

Run it as `./dev bench`. It needs a GPU, and for FlashAttention 4, `pip install --pre flash-attn-4`.
"""

import functools
import importlib
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from attention import gpu_milliseconds
from opforge.ops import flash_attn
from run import print_table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = Callable[[], Any]
#: 16,384 tokens in all.
PACKED_LENGTHS = (4096, 311, 1500, 2900, 64, 777, 3200, 1024, 130, 1900, 482)
TURNS = 3


class Shape(NamedTuple):
    name: str
    size: int
    causal: bool
    batch: int = 4
    length: int = 4096
    heads: int = 16
    key_heads: int = 16
    window: int | None = None
    is_packed: bool = False


SHAPES = (
    Shape("Dense, head 64", 64, False),
    Shape("Causal, head 64", 64, True),
    Shape("Dense, head 128", 128, False),
    Shape("Causal, head 128", 128, True),
    Shape("Causal, head 128, 32 heads on 8, 2 x 8,192", 128, True, 2, 8192, 32, 8),
    Shape("Dense, head 256, batch 2", 256, False, 2),
    Shape("Causal, head 256, batch 2", 256, True, 2),
    Shape("Packed, causal, head 128", 128, True, 1, sum(PACKED_LENGTHS), is_packed=True),
    Shape("Window of 1,024 in 2 x 8,192, head 128", 128, True, 2, 8192, window=1024),
)


def randn(*sizes: int) -> Tensor:
    return torch.randn(sizes, device="cuda", dtype=torch.bfloat16)


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=True
        ).transpose(1, 2)


@functools.cache
def flash_attention_4() -> Any:
    try:
        return importlib.import_module("flash_attn.cute")
    except ImportError as error:
        print(f"FlashAttention 4 is left out: {error}\n")
        return None


def flash(module: Any, shape: Shape, deterministic: bool) -> Callable[..., Tensor]:
    """Both opforge and FlashAttention 4 have these functions."""
    options: dict[str, Any] = {"causal": shape.causal, "deterministic": deterministic}
    if shape.window is not None:
        options["window_size"] = (shape.window - 1, 0)
    if shape.is_packed:
        starts = torch.tensor([0, *itertools.accumulate(PACKED_LENGTHS)]).int().cuda()
        options |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), starts)
        options |= dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), max(PACKED_LENGTHS))
    function = module.flash_attn_varlen_func if shape.is_packed else module.flash_attn_func

    def attend(*qkv: Tensor) -> Tensor:
        result = function(*qkv, **options)
        out: Tensor = result[0] if isinstance(result, tuple) else result
        return out

    return attend


def calls_of(shape: Shape, peers: bool = True) -> dict[tuple[str, str], Call]:
    """By contender, and by `forward`, `both` or `ordered`, which is both passes, deterministic."""
    lead = (shape.length,) if shape.is_packed else (shape.batch, shape.length)
    counts = (shape.heads, shape.key_heads, shape.key_heads)
    qkv = [randn(*lead, heads, shape.size).requires_grad_() for heads in counts]
    gradient = torch.randn_like(qkv[0])
    calls: dict[tuple[str, str], Call] = {}

    def add(
        name: str, attend: Callable[..., Tensor], ordered: Callable[..., Tensor] | None
    ) -> None:
        calls[name, "forward"] = lambda: attend(*qkv)
        calls[name, "both"] = lambda: torch.autograd.grad(attend(*qkv), qkv, gradient)
        if ordered is not None:
            calls[name, "ordered"] = lambda: torch.autograd.grad(ordered(*qkv), qkv, gradient)

    for name, module in (("opforge", flash_attn), ("FA4", peers and flash_attention_4())):
        if module:
            add(name, flash(module, shape, False), flash(module, shape, True))
    if peers and not shape.is_packed and shape.window is None:
        add("cuDNN", functools.partial(cudnn, causal=shape.causal), None)
    return calls


def agreeing(calls: dict[tuple[str, str], Call]) -> dict[tuple[str, str], Call]:
    """Leaves out what a peer refuses, and checks that the rest give opforge's results."""
    kept = {}
    for (name, work), call in calls.items():
        try:
            result = call()
        except (AssertionError, NotImplementedError) as error:
            print(f"{name} refuses ({work}): {error}")
            continue
        torch.testing.assert_close(result, calls["opforge", work](), atol=0.1, rtol=0.05)
        kept[name, work] = call
    return kept


def medians(calls: dict[Any, Call], clock: Callable[[Call], float]) -> dict[Any, float]:
    turns = [[clock(call) for call in calls.values()] for _ in range(TURNS)]
    return dict(zip(calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


def bench_training() -> None:
    results = [medians(agreeing(calls_of(shape)), gpu_milliseconds) for shape in SHAPES]

    def lead(times: dict[Any, float], work: str) -> float:
        return float(times.get(("FA4", work), math.nan) / times["opforge", work])

    def cell(times: dict[Any, float], work: str) -> str:
        names = ("opforge", "FA4") if work == "ordered" else ("opforge", "FA4", "cuDNN")
        figures = (f"{times[name, work]:.3f}" if (name, work) in times else "-" for name in names)
        return " / ".join(figures) + (
            f" ({lead(times, work):.2f})" if ("FA4", work) in times else ""
        )

    works = ("forward", "both", "ordered")
    print("In ms: opforge / FlashAttention 4 / cuDNN (opforge's speed over FlashAttention 4's)\n")
    print_table(
        ("Shape", "Forward", "Both passes", "Both passes, deterministic"),
        [
            (shape.name, *(cell(times, work) for work in works))
            for shape, times in zip(SHAPES, results, strict=True)
        ],
    )
    for count in (7, 5) if flash_attention_4() else ():
        means = (
            math.prod(lead(times, work) for times in results[:count]) ** (1 / count)
            for work in works
        )
        print(f"Geometric means of the first {count}:", ", ".join(f"{mean:.3f}" for mean in means))
    print()


def in_graph(calls: Sequence[Call]) -> Callable[[], float]:
    """Returns a clock for the microseconds of one call, when they run in turn."""
    for call in calls:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()

    def clock() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        for replay in range(25):
            if replay == 5:
                start.record()
            graph.replay()
        end.record()
        end.synchronize()
        return float(1e3 * start.elapsed_time(end) / 20 / len(calls))

    return clock


def decoders(batch: int, keys: int) -> dict[str, Callable[..., Any]]:
    lengths = torch.full((batch,), keys, dtype=torch.int32, device="cuda")

    def paged(size: int) -> Callable[..., Any]:
        table = torch.randperm(batch * keys // size, device="cuda").int().view(batch, -1)
        return lambda q, k, v: flash_attn.flash_attn_with_kvcache(
            q,
            k.view(-1, size, 8, 128),
            v.view(-1, size, 8, 128),
            cache_seqlens=lengths,
            block_table=table,
        )

    found: dict[str, Callable[..., Any]] = {
        "opforge": functools.partial(flash_attn.flash_attn_with_kvcache, cache_seqlens=lengths),
        "Pages of 256": paged(256),
        "Pages of 16": paged(16),
        "cuDNN": cudnn,
        "Copy": lambda _q, k, v: v.copy_(k),
    }
    if flash_attention_4():
        found["FA4"] = flash_attention_4().flash_attn_func
    return found


def bench_decoding(keys: int = 8192) -> None:
    """The calls go round enough caches that none is still in the L2 cache. A copy moves as much."""
    rows = []
    for batch in (1, 32):
        q = randn(batch, 1, 32, 128)
        caches = [[randn(batch, keys, 8, 128) for _ in "kv"] for _ in range(max(32 // batch, 2))]
        contenders = decoders(batch, keys)
        clocks = {
            name: in_graph([functools.partial(decode, q, *kv) for kv in caches])
            for name, decode in contenders.items()
        }
        size = 2 * caches[0][0].nbytes
        times = medians(clocks, lambda clock: float(clock())).values()
        rows.append((str(batch), *(f"{us:.1f} µs, {size / us / 1e3:,.0f} GB/s" for us in times)))
    print_table(("Batch", *contenders), rows)


def main() -> None:
    if not torch.cuda.is_available():
        print("Attention for language models is not measured: that needs a GPU.\n")
        return
    bench_decoding()
    bench_training()


if __name__ == "__main__":
    main()
