"""What ptxas says of the built-in kernels for Hopper: it may slow one down and only log that."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from sandbox import ROOT

FULL = os.environ.get("OPFORGE_TEST_FULL") == "1"
RELEASES = ["12.6", "12.8", "newest"]

# The most bytes that a variant may spill with each of those. One that is not here may spill none.
SPILLS = {
    "norm forward<fp16, layer, general>": (8, 8, 8),
    "norm forward<bf16, layer, general>": (8, 8, 8),
    "norm forward<fp32, layer, general>": (8, 8, 8),
    "norm backward<fp16, rms, whole>": (16, 16, 16),
    "norm backward<fp16, rms, general>": (252, 252, 240),
    "norm backward<fp16, layer, whole>": (228, 228, 228),
    "norm backward<fp16, layer, general>": (484, 484, 456),
    "norm backward<bf16, rms, general>": (228, 228, 240),
    "norm backward<bf16, layer, whole>": (32, 32, 32),
    "norm backward<bf16, layer, general>": (488, 488, 472),
    "norm backward<fp32, rms, whole>": (0, 0, 12),
    "norm backward<fp32, rms, general>": (192, 192, 192),
    "norm backward<fp32, layer, whole>": (168, 168, 156),
    "norm backward<fp32, layer, general>": (464, 464, 464),
    "sparse_attn forward<fp16, 128, extras>": (8, 4, 4),
    "sparse_attn forward<bf16, 128, extras>": (8, 8, 8),
    "sparse_attn forward<fp32, 256, plain>": (12, 12, 12),
    "sparse_attn forward<fp32, 256, extras>": (4, 4, 4),
    "sparse_attn backward_queries<fp16, 64, extras>": (12, 12, 4),
    "sparse_attn backward_queries<fp16, 256, extras>": (80, 80, 80),
    "sparse_attn backward_queries<bf16, 64, extras>": (8, 16, 12),
    "sparse_attn backward_queries<bf16, 256, extras>": (80, 80, 80),
    "sparse_attn backward_queries<fp32, 256, plain>": (48, 48, 48),
    "sparse_attn backward_queries<fp32, 256, extras>": (84, 84, 84),
    "sparse_attn backward_keys<fp32, 128, plain>": (52, 32, 32),
    "sparse_attn backward_keys<fp32, 128, extras>": (16, 28, 28),
    "sparse_attn backward_keys<fp32, 256, plain>": (44, 32, 32),
    "sparse_attn backward_keys<fp32, 256, extras>": (8, 20, 20),
    "sparse_attn decode<fp16, 256, extras>": (8, 8, 8),
    "sparse_attn decode<bf16, 256, extras>": (8, 8, 8),
    "sparse_attn wide_forward<fp16>": (8, 8, 8),
    "sparse_attn wide_backward_queries<fp16>": (8, 8, 8),
    "sparse_attn wide_backward_keys<fp16>": (200, 220, 220),
    "sparse_attn wide_backward_keys<bf16>": (16, 16, 16),
    "sparse_attn wide_backward_keys<fp32>": (32, 40, 40),
    "sparse_attn softmax<fp32>": (8, 8, 8),
    "transformer_inference step<fp16, 64, plain>": (0, 12, 8),
    "transformer_inference step<fp16, 64, int8>": (12, 20, 8),
    "transformer_inference step<fp16, 64, int4>": (12, 20, 28),
    "transformer_inference step<fp16, 128, plain>": (0, 12, 20),
    "transformer_inference step<fp16, 128, int8>": (0, 12, 20),
    "transformer_inference step<fp16, 128, int4>": (12, 12, 20),
    "transformer_inference step<fp16, 256, plain>": (356, 364, 304),
    "transformer_inference step<fp16, 256, int8>": (340, 340, 320),
    "transformer_inference step<fp16, 256, int4>": (396, 364, 320),
    "transformer_inference step<bf16, 64, plain>": (0, 12, 8),
    "transformer_inference step<bf16, 64, int8>": (12, 20, 8),
    "transformer_inference step<bf16, 64, int4>": (12, 20, 28),
    "transformer_inference step<bf16, 128, plain>": (0, 12, 20),
    "transformer_inference step<bf16, 128, int8>": (0, 12, 20),
    "transformer_inference step<bf16, 128, int4>": (12, 12, 20),
    "transformer_inference step<bf16, 256, plain>": (356, 364, 304),
    "transformer_inference step<bf16, 256, int8>": (340, 340, 320),
    "transformer_inference step<bf16, 256, int4>": (396, 364, 320),
    "transformer_inference sample": (4, 4, 0),
}

# It reads its sum before it waits for it.
HASTY_KERNEL = """
__global__ void hasty(float* out, unsigned long long operand) {
  float sum[4] = {out[0], out[1], out[2], out[3]};
  asm volatile("wgmma.fence.sync.aligned;");
  for (int turn = 0; turn < 2; ++turn) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, "
                 "1, 1, 1, 0, 0;"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "l"(operand));
    sum[0] *= sum[1];
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  out[0] = sum[0];
}
"""


class Variant(NamedTuple):
    name: str
    source: str
    entry: str
    options: list[str]


def variants_of(box, op):
    manifest = (ROOT / "ops" / op / "op.toml").read_text()
    options = json.loads(re.search(r"(?m)^options = (.*)", manifest)[1])
    sources = box.run("source", op, "--arch", "9.0").stdout.replace('"op/', f'"ops/{op}/')
    # A kernel from outside the op's folder goes by its file's name.
    for path in re.findall(r'(?m)^source = "(ops/.*)"', manifest):
        sources = sources.replace(f'"include/{Path(path).name}"', f'"{path}"')
    return [
        Variant(each[1], each[0], each[3], [*options, f"--gpu-architecture={each[2]}"])
        for each in re.finditer(r"(?s)// (.*?) for (\w+)\n.*?decltype\(&(.*?)\);\n", sources)
    ]


def log_of(nvrtc, variant):
    # It only saves time, and NVRTC 12.0 does not know it.
    options = [option for option in variant.options if option != "--minimal"]
    options += ["--std=c++20", "--ptxas-options=-v", f"--include-path={ROOT}"]
    script = Path(__file__).with_name("nvrtc_log.py")
    command = [sys.executable, "-S", script, nvrtc, variant.entry, *options]
    done = subprocess.run(command, input=variant.source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def is_serialised(log):
    return "serialized" in log


def spills_of(nvrtc, variants):
    """By name, of those that spill. Fails if the products of any run one at a time."""
    hasty = Variant("hasty", HASTY_KERNEL, "hasty", ["--gpu-architecture=sm_90a"])
    assert is_serialised(log_of(nvrtc, hasty)), "this ptxas has other words for it"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        logs = dict(pool.map(lambda each: (each.name, log_of(nvrtc, each)), variants))
    assert {name: log for name, log in logs.items() if is_serialised(log)} == {}
    spills = {
        name: max(map(int, re.findall(r"(\d+) bytes spill stores", log)))
        for name, log in logs.items()
    }
    return {name: count for name, count in spills.items() if count}


def is_plain_16_bit(name):
    return re.search("fp16|bf16", name) and not re.search(
        "extras|wide_|general|norm backward|step<", name
    )


@pytest.mark.parametrize("nvrtc", ["nvrtc12", "nvrtc13"])
def test_attentions_forward_pass_overlaps_its_products_and_does_not_spill(box, request, nvrtc):
    name = "sparse_attn forward<bf16, 128, plain>"
    (variant,) = [each for each in variants_of(box, "sparse_attn") if each.name == name]
    assert spills_of(request.getfixturevalue(nvrtc), [variant]) == {}


@pytest.mark.skipif(not FULL, reason="it is part of ./dev test --full")
@pytest.mark.parametrize("release", RELEASES)
def test_no_variant_is_serialised_and_none_spills_more_than_it_did(box, release):
    folder = ROOT / f"build-versions/nvrtc-{release}"
    libraries = list(folder.glob("nvidia/*/lib/libnvrtc.so.*"))
    assert libraries, f"{folder} has no NVRTC; ./dev test --full installs it"
    ops = sorted(manifest.parent.name for manifest in ROOT.glob("ops/*/op.toml"))
    variants = [variant for op in ops for variant in variants_of(box, op)]
    assert len(variants) >= 150
    assert SPILLS.keys() <= {variant.name for variant in variants}

    spills = spills_of(libraries[0], variants)
    assert [name for name in spills if is_plain_16_bit(name)] == []
    allowed = {name: most[RELEASES.index(release)] for name, most in SPILLS.items()}
    assert {name: count for name, count in spills.items() if count > allowed.get(name, 0)} == {}
