"""An op stays in its own folder and its own Python package."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ("api", "builder", "cache", "cli", "cmake", "include", "ops", "python", "support")
# The decoder builds on the quantizer, as the layer does on attention, and has quantized weights.
DECODER = ("ops/transformer_inference/", "python/opforge/transformers/")


@pytest.mark.parametrize(
    ("word", "homes"),
    [
        ("quantiz", ("ops/quantizer/", "python/opforge/ops/quantizer/", *DECODER)),
        ("async_io", ("ops/async_io/", "python/opforge/ops/aio/")),
        ("fused_lamb", ("ops/fused_lamb/", "python/opforge/ops/lamb/")),
    ],
)
def test_at_most_four_other_sources_name_it(word, homes):
    sources = (path for layer in LAYERS for path in (ROOT / layer).rglob("*") if path.is_file())
    naming = [
        path.relative_to(ROOT).as_posix()
        for path in sources
        if path.suffix != ".pyc" and word in path.read_text().lower()
    ]
    elsewhere = [name for name in naming if not name.startswith(homes)]
    assert len(elsewhere) < len(naming)
    assert len(elsewhere) <= 4, elsewhere
