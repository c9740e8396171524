"""`opforge cache why`."""

import pytest
from sandbox import KERNEL, USE_OP

SOURCE = '#include "one.h"\n#include "two.h"\n' + KERNEL
HEADERS = {"one.h": "// one\n", "two.h": "// two\n"}


def differences(box, op="pair", **env):
    found = box.json("cache", "why", op, **env)["differences"]
    return [(each["kind"], each["name"], each["held"], each["asked"]) for each in found]


@pytest.fixture
def op(box):
    path = box.op(SOURCE, headers=HEADERS)
    box.run("build", path, "--arch", "7.5 8.0")
    return path


def test_it_names_the_header_that_changed(box, op):
    (op / "two.h").write_text("// edited\n")
    box.run("build", op, "--arch", "7.5 8.0")
    for name in ("pair", op):
        assert [each[:2] for each in differences(box, name)] == [("file", str(op / "two.h"))]
    assert f"{op}/two.h has changed" in box.run("cache", "why", "pair").stdout


def test_it_names_the_options(box, op):
    box.compiles(op, "-DSIZE=1")
    assert differences(box) == [("option", "-DSIZE", None, "-DSIZE=1")]
    box.compiles(op, "-DSIZE=2")
    assert differences(box) == [("option", "-DSIZE", "-DSIZE=1", "-DSIZE=2")]


def test_it_names_the_target(box, op):
    box.compiles(op)
    box.run("build", op, "--arch", "9.0")
    assert differences(box) == [("target", "target", "sm_80", "sm_90")]


def test_it_names_the_compiler(box, op, nvrtc12):
    box.compiles(op, OPFORGE_NVRTC=nvrtc12)
    ((kind, name, held, asked),) = differences(box)
    assert (kind, name, held[:4], asked[:4]) == ("compiler", "NVRTC", "13.0", "12.0")


def test_it_explains_a_miss_of_a_bundle_that_nothing_could_compile(box, op):
    box.compiles(op, "--output", "bundle")
    (op / "one.h").write_text("// edited\n")
    box.fake_gpus("80")
    env = {"OPFORGE_PREBUILT": "bundle", "OPFORGE_JIT": 0, "OPFORGE_CACHE_DIR": "empty"}
    box.execute(USE_OP, "pair", op, "0", "0", status=1, **env)
    assert [each[:2] for each in differences(box, **env)] == [("file", str(op / "one.h"))]
    assert box.json("cache", "why", "pair", **env)["nearest"]["folder"].endswith("bundle")


def test_what_the_same_build_made_does_not_hide_an_edit(box, op):
    (op / "two.h").write_text("// edited\n")
    box.run("build", op, "--arch", "8.6 8.9", "-j1")
    assert [each[0] for each in differences(box)] == ["target", "file"]


def test_it_names_an_nvrtc_that_is_gone_or_too_new_for_the_driver(box, op):
    box.compiles(op, "--output", "bundle")
    box.fake_gpus("80", driver=12040)
    for env, asked in [
        ({}, "none"),
        ({"OPFORGE_PREBUILT": "bundle", "OPFORGE_CACHE_DIR": "empty"}, "driver"),
    ]:
        box.execute(USE_OP, "pair", op, "0", "0", status=1, OPFORGE_NVRTC="none", **env)
        ((kind, _, held, wanted),) = differences(box, **env)
        assert (kind, held[:4]) == ("compiler", "13.0")
        assert asked in wanted


def test_with_no_miss_or_no_other_entry_it_says_so(box):
    assert box.json("cache", "why", "fused_adam")["miss"] is None
    assert "is not a built-in op" in box.run("cache", "why", "fused_adan", status=2).stderr
    box.fake_gpus("80")
    box.execute(USE_OP, "adam")
    why = box.json("cache", "why", "fused_adam")
    assert (why["miss"]["variant"], why["nearest"]) == ("update<fp32>", None)
    box.run("cache", "clear")
    assert "no miss" in box.run("cache", "why", "fused_adam").stdout
