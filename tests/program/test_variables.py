"""Variables and arch lists as they come out of files that no shell reads."""

import pwd
import subprocess
import sys
from pathlib import Path

import pytest
from redis_server import SECRET
from sandbox import ROOT, USE_OP, warnings_in


@pytest.mark.parametrize(
    "written",
    [
        '"{home}/my cache"',
        "'{home}/my cache' ",
        " {home}/my cache\r",
        "\u201c{home}/my cache\u201d",
        "$HOME/my cache",
        '"${{HOME}}/$NAME"',
        '"$HOME"/my cache',
        "'~/my cache'",
    ],
)
def test_a_path_is_understood(box, written):
    home = box.env["HOME"]
    stats = box.json("cache", "stats", OPFORGE_CACHE_DIR=written.format(home=home), NAME="my cache")
    assert stats["folders"] == [f"{home}/my cache"]


def test_another_users_home_is_understood(box):
    user = pwd.getpwuid(0)
    stats = box.json("cache", "stats", OPFORGE_CACHE_DIR=f"~{user.pw_name}/no such folder")
    assert stats["folders"] == [str(Path(user.pw_dir) / "no such folder")]


@pytest.mark.parametrize("start", ["$SCRATCH", "${SCRATCH:-/tmp}", "$(pwd)", "~nobody-at-all"])
def test_a_path_that_starts_with_no_value_is_named_and_ignored(box, start):
    result = box.run("cache", "stats", OPFORGE_CACHE_DIR=f"{start}/cache")
    (warning,) = warnings_in(result)
    assert f"OPFORGE_CACHE_DIR has '{start}" in warning
    assert f"{box.env['HOME']}/.cache/opforge" in result.stdout


def test_a_folder_that_exists_as_written_is_taken_so(box):
    folder = box.folder / "$HOME $UNSET"
    folder.mkdir()
    result = box.run("cache", "stats", OPFORGE_CACHE_DIR=folder)
    assert (str(folder) in result.stdout, result.stderr) == (True, "")


@pytest.mark.parametrize("written", ['"$HOME/a:~/b"', '"$HOME/a":"~/b"', "~/a : ${HOME}/b"])
def test_a_list_of_paths_is_understood(box, written):
    bundles = [box.env["HOME"] / name for name in "ab"]
    for bundle in bundles:
        bundle.mkdir()
        (bundle / "opforge-bundle").write_text("format 1\n")
    report = box.json("report", "--hide_operator_status", OPFORGE_PREBUILT=written)
    assert report["bundles"] == list(map(str, bundles))


def test_words_and_numbers_may_have_quotes(box):
    report = box.json(
        "report", "--hide_operator_status", OPFORGE_NVRTC='"none"', OPFORGE_NUM_THREADS=" '3' "
    )
    assert any("switched off" in warning for warning in report["warnings"])
    assert report["cpu"]["op_threads"] == 3
    assert box.compiles(box.op(), MAX_JOBS='"2"', OPFORGE_RECORD='""') == 1


@pytest.mark.parametrize("off", ['"0"', " N ", "'False'"])
def test_a_flag_is_understood(box, off):
    box.fake_gpus("80")
    assert "OPFORGE_JIT=0 forbids" in box.execute(USE_OP, "adam", status=1, OPFORGE_JIT=off).stderr


def test_the_log_takes_a_flag_and_names_any_other_word(box):
    def errors(level):
        return box.run("build", box.op(), "--arch", "8.0", f"-DX={len(level)}", OPFORGE_LOG=level)

    for level in ("1", '"DEBUG"'):
        assert "opforge: debug: compiling" in errors(level).stderr
    assert errors("off").stderr == ""
    assert (
        errors("info").stderr
        == "opforge: warning: ignoring OPFORGE_LOG='info': use debug, 1 or 0.\n"
    )


def test_a_remote_may_have_quotes_and_a_secret_keeps_its_own(box, cluster):
    box.env |= {"OPFORGE_REMOTE": f'"{cluster.url}"', "OPFORGE_REMOTE_TTL": "'7D'"}
    assert box.run("build", box.op(), "--arch", "8.0").stderr == ""
    assert cluster.stats()["stores"] == 1
    for secret in (f'"{SECRET}"', f"$({SECRET})"):
        (warning,) = warnings_in(box.run("cache", "stats", OPFORGE_REMOTE_SECRET=secret))
        assert "OPFORGE_REMOTE_SECRET begins with" in warning
        assert SECRET not in warning


@pytest.mark.parametrize(
    ("value", "answer"), [('"1"', "ON"), (" yes ", "ON"), ("'0'", "OFF"), ("", "OFF"), ("si", None)]
)
def test_an_install_reads_its_switches_likewise(box, value, answer):
    script = box.folder / "switch.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.25)\ninclude("{ROOT}/cmake/switch.cmake")\n'
        'opforge_switch(DS_BUILD_OPS on)\nmessage("${on}")\n'
    )
    said = subprocess.check_output(
        ["env", f"DS_BUILD_OPS={value}", "cmake", "-P", script], stderr=subprocess.STDOUT, text=True
    )
    assert said == f"{answer}\n" if answer else "Ignoring DS_BUILD_OPS='si'" in said


def test_a_set_of_architectures_is_of_the_nvrtc_at_hand(box, nvrtc12):
    def targets(word, **env):
        result = box.json("build", box.op(), "--arch", word, **env)
        assert result["skipped"] == []
        return " ".join(result["targets"])

    assert targets("all-major") == "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120 compute_120"
    assert targets("all-major", OPFORGE_NVRTC=nvrtc12) == "sm_50 sm_60 sm_70 sm_80 sm_90 compute_90"


def test_a_set_of_architectures_is_of_the_workers_too(box, cluster):
    cluster.start_worker()
    report = box.json("report", "--hide_operator_status", "--arch", "Common", OPFORGE_NVRTC="none")
    names = [target["name"] for target in report["targets"]]
    assert names == ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]


def test_pythons_report_takes_what_yaml_makes_of_an_arch_list(box):
    script = """if True:
        import opforge
        for arch in (9, 8.6, [8, "9.0a"]):
            print(*(target["name"] for target in opforge.report(arch)["targets"]))"""
    result = box.execute(sys.executable, "-c", script, OPFORGE_NVRTC="none")
    assert result.stdout == "sm_90\nsm_86\nsm_80 sm_90a\n"
