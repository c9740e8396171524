"""Measures the norms, rotary embedding, SwiGLU and the fused loss, in GPU time.

Run it as `./dev bench`. It needs a GPU, and for its peer, `pip install liger-kernel`.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import opforge
import torch
from attention import gpu_milliseconds
from llm_attention import medians, randn
from run import print_table
from torch import Tensor

Call = Callable[[], Any]
WIDTHS = (64, 128, 576, 2048, 2560, 4096, 8192, 12288, 16384)


@functools.cache
def liger() -> Any:
    try:
        return importlib.import_module("liger_kernel.transformers")
    except ImportError as error:
        print(f"Liger is left out: {error}\n")
        return None


def passes(function: Callable[..., Any], *inputs: Tensor) -> tuple[Call, Call]:
    """The forward pass, and the backward pass alone."""
    inputs = tuple(each.requires_grad_() for each in inputs)
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    given = [torch.randn_like(each) for each in outputs]
    return lambda: function(*inputs), lambda: torch.autograd.grad(outputs, inputs, given, True)


def shares(calls: tuple[Call, Call], sizes: tuple[int, int]) -> str:
    """Of the bandwidth of a copy that moves as many bytes."""
    found = []
    for call, size in zip(calls, sizes, strict=True):
        source, target = torch.empty(2, size // 2, dtype=torch.uint8, device="cuda")
        times = medians(
            {"ours": call, "copy": functools.partial(target.copy_, source)}, gpu_milliseconds
        )
        found.append(f"{size / times['ours'] / 1e9:.2f} TB/s ({times['copy'] / times['ours']:.0%})")
    return ", ".join(found)


def norm_row(width: int) -> list[str]:
    x, residual = (randn(2**27 // width, width) for _ in range(2))
    weight, bias, size = randn(width), randn(width), x.nbytes
    return [
        f"{width:,}",
        shares(passes(opforge.rms_norm, x, weight), (2 * size, 3 * size)),
        shares(
            passes(lambda x, w, r: opforge.rms_norm(x, w, residual=r), x, weight, residual),
            (4 * size, 4 * size),
        ),
        shares(passes(opforge.layer_norm, x, weight, bias), (2 * size, 3 * size)),
        shares(
            passes(
                lambda x, w, b, r: opforge.layer_norm(x, w, b, residual=r),
                x,
                weight,
                bias,
                residual,
            ),
            (4 * size, 4 * size),
        ),
    ]


def bench_norms() -> None:
    print("Forward, backward: bandwidth (share of a copy's)\n")
    header = ("Width", "RMSNorm", "With a residual", "LayerNorm", "With a residual")
    print_table(header, [norm_row(width) for width in WIDTHS])


def bench_pointwise(tokens: int = 8192) -> None:
    """At Llama-3-8B's sizes."""
    q, k = (randn(1, tokens, heads, 128).transpose(1, 2) for heads in (32, 8))
    cos, sin = randn(2, 1, tokens, 128)
    gate, up = randn(tokens, 14336), randn(tokens, 14336)
    moved = 2 * (q.nbytes + k.nbytes + cos.nbytes)
    rows = [
        (
            f"Rotary, {name}",
            shares(
                passes(
                    functools.partial(
                        opforge.rotary, cos=cos, sin=sin, interleaved=name == "interleaved"
                    ),
                    q,
                    k,
                ),
                (moved, moved),
            ),
        )
        for name in ("in halves", "interleaved")
    ]
    rows.append(
        ("SwiGLU", shares(passes(opforge.swiglu, gate, up), (3 * gate.nbytes, 5 * gate.nbytes)))
    )
    print_table(("Op", "Forward, backward"), rows)


def peak_megabytes(call: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def bench_loss(hidden: int, vocabulary: int, tokens: int = 8192) -> None:
    x = randn(tokens, hidden).requires_grad_()
    weight = (randn(vocabulary, hidden) / hidden**0.5).requires_grad_()
    labels = torch.randint(vocabulary, (tokens,), device="cuda")

    def both(loss: Callable[[], Tensor]) -> Call:
        return lambda: torch.autograd.grad(loss().sum(), (x, weight))

    # They get the gradients that the loss has, since the data decides how much power a GEMM takes.
    with torch.no_grad():
        of_logits = (x @ weight.T).softmax(1) / tokens
    ours = functools.partial(opforge.linear_cross_entropy, x, weight, labels)
    calls = {
        "Three GEMMs": torch.no_grad()(lambda: (x @ weight.T, of_logits @ weight, of_logits.T @ x)),
        "opforge, mean": both(ours),
        "opforge, per token": both(functools.partial(ours, reduction="none")),
    }
    if liger():
        calls["Liger"] = both(
            functools.partial(liger().LigerFusedLinearCrossEntropyLoss(), weight, x, labels)
        )
    times = medians(calls, gpu_milliseconds)
    rows = [
        (
            name,
            f"{times[name]:.2f} ms",
            f"{times[name] / times['Three GEMMs']:.3f}",
            f"{peak_megabytes(call):,.0f} MB",
        )
        for name, call in calls.items()
    ]
    print_table(
        (f"Hidden {hidden:,}, vocabulary {vocabulary:,}", "Both passes", "Of the GEMMs'", "Memory"),
        rows,
    )


def main() -> None:
    if not torch.cuda.is_available():
        print("The language models' ops are not measured: that needs a GPU.\n")
        return
    bench_norms()
    bench_pointwise()
    bench_loss(4096, 128_256)
    bench_loss(768, 50_257)


if __name__ == "__main__":
    main()
