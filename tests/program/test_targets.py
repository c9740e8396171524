"""Compiles the built-in kernels for each target: a variant a code path, or in a full run all."""

import hashlib
import json
import os
import re
import shutil

import pytest
from sandbox import ADAM_VARIANTS, BUILD, HOST_OPS, ROOT, contents_of

FULL = os.environ.get("OPFORGE_TEST_FULL") == "1"
TARGETS = [("nvrtc12", arch) for arch in ["5.2", "6.1", "7.0"]] + [
    ("nvrtc13", arch) for arch in ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]
]
MORE_TARGETS = [
    ("nvrtc12", arch) for arch in ["5.0", "5.3", "6.0", "6.2", "7.2", "7.5", "8.0", "9.0a"]
] + [("nvrtc13", arch) for arch in ["8.7", "8.8", "9.0a", "10.0f", "10.3", "11.0", "12.0a", "12.1"]]


@pytest.fixture(scope="module")
def kept_cache():
    """A cache that lasts until the code that compiles changes. Its keys cover the rest."""
    code = [f"{layer}/libopforge_{layer}.a" for layer in ("support", "cache", "builder")]
    code.append("lib/opforge/opforge-helper")
    digest = hashlib.sha256(b"".join((BUILD / name).read_bytes() for name in code))
    folder = BUILD / "kernels" / digest.hexdigest()[:16]
    for other in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)
    return folder


@pytest.fixture
def box(box, kept_cache):
    if not FULL:
        box.env["OPFORGE_CACHE_DIR"] = kept_cache
    return box


@pytest.fixture(params=TARGETS + (MORE_TARGETS if FULL else []), ids="-".join)
def arch(request, box):
    nvrtc, arch = request.param
    box.env["OPFORGE_NVRTC"] = request.getfixturevalue(nvrtc)
    return arch


def build(box, *arguments):
    """Builds the bundle `out`, and returns the facts that it holds about each variant."""
    shutil.rmtree(box.folder / "out", ignore_errors=True)
    result = box.json("build", *arguments, "--output", "out")
    # A blob's first 80 bytes are mostly hashes, which can look like the start of JSON.
    texts = [blob[80:].decode("latin-1") for blob in contents_of(box.folder / "out/blobs").values()]
    facts = [json.JSONDecoder().raw_decode(text, text.index('{"'))[0] for text in texts]
    assert len(facts) == result["compiled"] + result["cached"]
    return facts


def build_part(box, name, arch, narrow):
    """Builds a copy of an op, whose manifest has gone through `narrow`."""
    op = shutil.copytree(ROOT / "ops" / name, box.folder / name, dirs_exist_ok=True)
    (op / "op.toml").write_text(narrow((op / "op.toml").read_text()))
    return build(box, op, "-I", ROOT, "--arch", arch)


def test_every_builtin_variant_compiles_with_no_local_memory(box, arch):
    variants = build(box, "--all", "--arch", arch)
    assert len(variants) >= ADAM_VARIANTS
    for variant in variants:
        assert variant["target"] == f"sm_{arch.replace('.', '')}"
        assert variant["registers"] > 0
        assert (variant["stack_bytes"], variant["spill_bytes"]) == (0, 0)


def test_attention_compiles(box, arch):
    """Short of a full run: tensor cores with no extras, and fp32 with them, at one width."""

    def choose(manifest, dtype, kind):
        for axis, label in [("type", dtype), ("kind", kind)]:
            pattern = rf"(?m)^{axis} = .*\b({label} = [^ ,]+).*"
            manifest = re.sub(pattern, rf"{axis} = {{ \1 }}", manifest)
        manifest = re.sub(r'(?m)^(short_type = { )fp16 = "[^"]*", ', r"\1", manifest)
        return re.sub(r"(?m)^(\w*width) = .*", r"\1 = [64]", manifest)

    def plain(manifest):
        return re.sub(r"\[kernels\.wide_.*\n(.+\n)+", "", choose(manifest, "bf16", "plain"))

    def extras(manifest):
        unused = r"\[kernels\..*\n.*\n.*{short_type}.*\n|(?m:^(short_type|fused_width) = .*)"
        return re.sub(unused, "", choose(manifest, "fp32", "extras"))

    if FULL:
        assert len(build(box, "sparse_attn", "--arch", arch)) == 110
        return
    variants = build_part(box, "sparse_attn", arch, plain)
    assert len(variants) == 15
    if arch == "9.0":
        assert {variant["spill_bytes"] for variant in variants} == {0}
    assert len(build_part(box, "sparse_attn", arch, extras)) == 13


def test_the_layer_compiles(box, arch):
    """Short of a full run: fp16, with loads ahead and without."""

    def narrow(manifest):
        return re.sub(r", bf16 = .* }", " }", manifest).replace("[1, 2, 4]", "[1, 4]")

    assert len(build_part(box, "transformer", arch, str if FULL else narrow)) == (30 if FULL else 8)


def test_the_quantizer_compiles(box, arch):
    """Short of a full run: each kernel and each kind of job, in bf16."""

    def narrow(manifest):
        return re.sub(r'(?m)^\w*fp(16|32) = .*\n|fp16 = "[^"]*", |, fp32 = "float"', "", manifest)

    assert len(build_part(box, "quantizer", arch, str if FULL else narrow)) == (24 if FULL else 10)


@pytest.mark.parametrize(
    "op", ["cross_entropy", "fused_lion", "gated_activation", "lean_adam", "norm", "rotary"]
)
def test_the_language_models_ops_compile(box, arch, op):
    """They have no path of their own for any target, so short of a full run: bf16, on two."""

    def narrow(manifest):
        return re.sub(
            r'(?m)^\w*fp(16|32) = .*\n|fp(16|32) = "[^"]*", |, fp32 = "float"', "", manifest
        )

    if not FULL and arch not in ("5.2", "9.0"):
        pytest.skip("it is part of ./dev test --full")
    assert all(each["registers"] > 0 for each in build_part(box, op, arch, str if FULL else narrow))


def test_the_decoder_compiles(box, arch):
    """Short of a full run: one step with int4, which has the other formats' paths too."""

    def narrow(manifest):
        manifest = re.sub(r'(?m), bf16 = "[^"]*"|^(plain|int8) = .*\n', "", manifest)
        return manifest.replace("[64, 128, 256]", "[64]")

    variants = build_part(box, "transformer_inference", arch, str if FULL else narrow)
    assert len(variants) == (25 if FULL else 5)


def test_the_layers_bundle_has_attention_too_and_serves_both_names(box):
    assert len(build(box, "stochastic_transformer", "transformer", "--arch", "9.0")) == 30 + 110
    alone = {"OPFORGE_PREBUILT": "out", "OPFORGE_NVRTC": "none", "OPFORGE_CACHE_DIR": box.cache}
    ops = box.json("report", "--arch", "9.0", **alone)["ops"]
    installed = {op["name"] for op in ops if op["installed"] and op["name"] not in HOST_OPS}
    assert installed == {"sparse_attn", "stochastic_transformer", "transformer"}
