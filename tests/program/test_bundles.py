import re
import shutil
from pathlib import Path

import pytest
from sandbox import ADAM_VARIANTS, BUILD, KERNEL, PROGRAM, ROOT, USE_OP, Sandbox, warnings_in

DATA = ROOT / "tests/data"


def snapshot(folder):
    return {
        path.relative_to(folder): (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory, nvrtc13):
    builder = Sandbox(tmp_path_factory.mktemp("builder"), nvrtc13)
    builder.run("build", "--all", "--arch", "8.0+PTX", "--output", "made/bundle")
    return builder.folder / "made/bundle"


@pytest.fixture
def bundle(box, built):
    """An 8.0+PTX bundle, moved to a machine that has no NVRTC."""
    folder = Path(shutil.copytree(built, box.folder / "moved bundle"))
    box.env |= {"OPFORGE_PREBUILT": folder, "OPFORGE_NVRTC": "none"}
    return folder


@pytest.mark.parametrize(
    ("gpu_sm", "code"), [("80", "sm_80"), ("86", "sm_80"), ("90", "compute_80")]
)
def test_it_serves_every_gpu_that_its_code_suits(box, bundle, gpu_sm, code):
    box.fake_gpus(gpu_sm)
    before = snapshot(bundle)
    assert box.execute(USE_OP, "adam").stdout == "compiled 0\n"
    assert box.driver_log("launch") == [f"{code} on 0"]
    row = box.adam_row()
    assert (row["installed"], row["compatible"], row["targets"][0]["runs_as"]) == (True, True, code)
    assert bool(row["notes"]) == code.startswith("compute")
    assert snapshot(bundle) == before
    assert not box.cache.exists()


def test_its_files_are_read_only_and_name_no_path(built):
    for path, (data, _) in snapshot(built).items():
        assert (built / path).stat().st_mode & 0o222 == 0
        assert str(built.parents[1]).encode() not in data
        assert str(ROOT).encode() not in data


@pytest.mark.parametrize(("gpu_sm", "compiled", "code"), [("86", 0, "sm_80"), ("90", 1, "sm_90")])
@pytest.mark.usefixtures("bundle")
def test_with_nvrtc_its_cubins_are_taken_but_not_its_ptx(box, nvrtc13, gpu_sm, compiled, code):
    box.fake_gpus(gpu_sm)
    assert box.execute(USE_OP, "adam", OPFORGE_NVRTC=nvrtc13).stdout == f"compiled {compiled}\n"
    assert box.driver_log("launch") == [f"{code} on 0"]


@pytest.mark.usefixtures("bundle")
def test_it_is_not_installed_for_a_gpu_that_it_cannot_serve(box):
    row = box.adam_row("--arch", "7.5")
    assert (row["installed"], row["compatible"]) == (False, False)
    assert "for sm_80 compute_80" in row["notes"][0]
    assert box.adam_row()["installed"]


@pytest.mark.usefixtures("bundle")
def test_one_from_an_nvrtc_newer_than_the_driver_names_both(box):
    box.fake_gpus("80", driver=12020)
    assert (
        "built with NVRTC 13.0, and the driver supports only CUDA 12.2"
        in box.execute(USE_OP, "adam", status=1).stderr
    )
    row = box.adam_row()
    assert (row["installed"], row["compatible"]) == (False, False)


def test_one_with_a_damaged_variant_is_neither_installed_nor_compatible(box, bundle):
    for path in bundle.glob("blobs/*/*"):
        if b"update<bf16>" in path.read_bytes()[:200]:
            path.chmod(0o644)
            path.write_bytes(path.read_bytes()[:-1])
    row = box.adam_row("--arch", "8.0")
    assert (row["installed"], row["compatible"]) == (False, False)


def test_one_built_from_other_sources_is_stale(box):
    # Another release: the program, with one comment changed in the kernel that it embeds.
    comment = re.search(rb"//.+", (ROOT / "ops/fused_adam/adam.cuh").read_bytes())[0]
    older = box.file(PROGRAM.read_bytes().replace(comment, comment.swapcase()), "older/bin/opforge")
    older.chmod(0o755)
    (box.folder / "older/lib").symlink_to(BUILD / "lib")
    box.execute(older, "build", "fused_adam", "--arch", "8.0", "--output", "out")
    row = box.adam_row("--arch", "8.0", OPFORGE_PREBUILT="out")
    assert (row["installed"], row["compatible"]) == (False, True)
    assert "is stale" in row["notes"][0]


@pytest.mark.usefixtures("bundle")
def test_a_build_counts_what_a_bundle_holds_as_done(box):
    result = box.json("build", "fused_adam", "--arch", "8.0", OPFORGE_JIT=0)
    assert (result["cached"], result["targets"]) == (ADAM_VARIANTS, ["sm_80"])


def test_its_ptx_serves_where_nvrtc_cannot_compile_the_op(box, nvrtc12):
    op = box.op("static_assert(__CUDACC_VER_MAJOR__ == 13);\n" + KERNEL)
    box.run("build", op, "--arch", "8.0+PTX", "--output", "out")
    box.fake_gpus("90")
    box.execute(USE_OP, "pair", op, "0", "0", OPFORGE_PREBUILT="out", OPFORGE_NVRTC=nvrtc12)
    assert box.driver_log("launch") == ["compute_80 on 0"]


def test_a_second_build_adds_to_it(box, bundle, nvrtc13):
    box.compiles(box.op(), "--output", bundle, OPFORGE_NVRTC=nvrtc13)
    box.fake_gpus("80")
    box.execute(USE_OP, "pair", "op", "0", "0")
    assert box.adam_row()["installed"]


def test_unusable_folders_in_the_list_warn_and_are_passed_over(box, bundle):
    for name in ("empty", "future"):
        (box.folder / name).mkdir()
    (box.folder / "future/opforge-bundle").write_text("format 2\n")
    Path(shutil.copytree(bundle, box.folder / "open")).chmod(0o777)
    box.fake_gpus("80")
    result = box.execute(USE_OP, "adam", OPFORGE_PREBUILT=f"nowhere:empty::future:open:{bundle}")
    causes = ["there is no folder", "is not a bundle", "has format 2", "any user can write"]
    for cause, warning in zip(causes, warnings_in(result), strict=True):
        assert cause in warning


def test_a_bundle_of_format_1_still_serves_its_op(box):
    """Never regenerate this data: it stands for what users have stored."""
    Path(shutil.copytree(DATA / "format-1/bundle", box.folder / "stored")).chmod(0o755)
    box.fake_gpus("86")
    box.execute(
        USE_OP,
        "pair",
        DATA / "format-1/op",
        "0",
        "0",
        OPFORGE_PREBUILT="stored",
        OPFORGE_NVRTC="none",
    )
    assert box.driver_log("launch") == ["sm_80 on 0"]


def test_a_bundle_of_format_1_still_serves_its_cu_file(box):
    Path(shutil.copytree(DATA / "format-1/file-bundle", box.folder / "stored")).chmod(0o755)
    box.fake_gpus("80")
    box.env |= {"OPFORGE_PREBUILT": "stored", "OPFORGE_NVRTC": "none", "OPFORGE_LOG": "debug"}
    result = box.execute(USE_OP, "pair", DATA / "format-1/pair.cu", "0", "0")
    assert "inspected" not in result.stderr
    assert box.driver_log("launch") == ["sm_80 on 0"]


def test_a_cache_of_format_1_opens_and_its_users_kernel_is_prepared_anew(box):
    shutil.copytree(DATA / "format-1/cache", box.cache)
    box.env["OPFORGE_TRUST_SHARED"] = "1"
    assert [entry["op"] for entry in box.json("cache", "list")["entries"]] == ["pair"]
    assert box.json("cache", "verify")["removed"] == 0
    assert box.compiles(DATA / "format-1/op") == 1
