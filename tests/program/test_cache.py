import contextlib
import json
import os
import random
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import pytest
from sandbox import KERNEL, SLOW_KERNEL, USE_OP, children_of, is_running, wait_until, warnings_in


def start_build(box, op, **env):
    return box.start(box.program, "build", op, "--arch", "8.0", "--json", **env)


def start_stopped_holder(box, op):
    """A build that has taken the lock of its one variant, and stopped."""
    box.compiles(box.op(folder="warm-up", top='defines = ["OTHER"]'))
    holder = start_build(box, op, **box.faults("stop_with_lock"))
    os.waitpid(holder.pid, os.WUNTRACED)
    return holder


def start_waiters(box, op, count):
    def has_lock_open(process):
        with contextlib.suppress(FileNotFoundError):
            return any(
                "/locks/" in str(link.readlink())
                for link in Path(f"/proc/{process.pid}/fd").iterdir()
            )
        return False

    waiters = [start_build(box, op, OPFORGE_LOG="debug") for _ in range(count)]
    wait_until(lambda: all(map(has_lock_open, waiters)))
    return waiters


def run_adam(box, **env):
    """A run that needs one kernel: how many it compiled, and its warnings."""
    box.fake_gpus("80")
    result = box.execute(USE_OP, "adam", **env)
    assert box.driver_log("launch")[-1] == "sm_80 on 0"
    return int(result.stdout.split()[1]), warnings_in(result)


def test_many_ranks_and_one_cold_key_make_one_compile(box):
    box.fake_gpus("80")
    ranks = [box.start(USE_OP, "adam") for _ in range(16)]
    results = [box.finish(rank) for rank in ranks]
    assert sorted(result.stdout for result in results) == ["compiled 0\n"] * 15 + ["compiled 1\n"]
    assert [result.stderr for result in results] == [""] * 16
    assert box.driver_log("launch") == ["sm_80 on 0"] * 16


def test_those_who_waited_get_the_error_log_which_is_not_kept(box):
    op = box.op("oops\n")
    holder = start_stopped_holder(box, op)
    waiters = start_waiters(box, op, 4)
    holder.send_signal(signal.SIGCONT)
    log = json.loads(box.finish(holder, status=1).stdout)["errors"]
    assert "pair.cu(1): error" in log[0]
    for waiter in waiters:
        result = box.finish(waiter, status=1)
        assert json.loads(result.stdout)["errors"] == log
        assert "compiling" not in result.stderr
    assert "compiling" in box.finish(start_build(box, op, OPFORGE_LOG="debug"), status=1).stderr


def test_one_waiter_takes_over_from_a_holder_killed_in_mid_compile(box):
    op = box.op(SLOW_KERNEL)
    holder = start_stopped_holder(box, op)
    waiters = start_waiters(box, op, 3)
    holder.send_signal(signal.SIGCONT)
    helpers = wait_until(lambda: children_of(holder))
    holder.kill()
    results = [json.loads(box.finish(waiter).stdout) for waiter in waiters]
    assert sorted(result["compiled"] for result in results) == [0, 0, 1]
    assert not any(map(is_running, helpers))


def test_a_kill_in_mid_write_leaves_nothing_to_load(box):
    box.compiles(box.op(top='defines = ["OTHER"]'))
    box.finish(start_build(box, box.op(), **box.faults("kill_in_write")), status=-signal.SIGKILL)
    (half,) = (box.cache / "v1/tmp").iterdir()
    assert box.json("cache", "verify")["removed"] == 0
    assert box.compiles("op") == 1
    os.utime(half, (0, 0))
    box.run("cache", "prune")
    assert not half.exists()


def test_random_kills_among_builders_leave_a_sound_cache(box):
    command = (box.program, "build", box.op(), "--arch", "7.5 8.0 8.6 8.9 9.0", "-j2")
    delays = random.Random(1)
    for attempt in range(8):
        builders = [box.start(*command, f"-DATTEMPT={attempt}") for _ in range(3)]
        for victim in builders[:2]:
            time.sleep(delays.uniform(0, 0.15))
            victim.kill()
            victim.communicate()
        assert box.finish(builders[2]).stderr == ""
    assert box.json("cache", "verify")["removed"] == 0
    assert box.json("cache", "stats")["entries"] == 40


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda _: b"",
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    ],
    ids=["truncated", "emptied", "altered"],
)
def test_a_damaged_blob_is_noticed_and_repaired(box, spoil):
    run_adam(box)
    (blob,) = box.kernel_blobs()
    blob.write_bytes(spoil(blob.read_bytes()))
    compiled, (warning,) = run_adam(box)
    assert compiled == 1
    assert f"{blob} is damaged" in warning
    assert run_adam(box) == (0, [])


def test_verify_removes_only_what_is_damaged(box):
    box.json("build", box.op(), "--arch", "7.5 8.0")
    first, second = box.kernel_blobs()
    shutil.copy(first, second)
    assert box.json("cache", "verify")["removed"] == 1
    assert box.kernel_blobs() == [first]


def drop_a_table(index):
    with contextlib.closing(sqlite3.connect(index)) as database:
        database.execute("DROP TABLE entries")


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda index: index.write_bytes(b"garbage" * 1000),
        lambda index: index.write_bytes(index.read_bytes()[:5000]),
        drop_a_table,
    ],
    ids=["missing", "garbage", "truncated", "foreign"],
)
def test_a_bad_index_is_rebuilt_from_the_blobs(box, spoil):
    box.compiles(box.op())
    index = box.cache / "v1/index.sqlite"
    spoil(index)
    assert box.compiles("op") == 0
    assert run_adam(box)[0] == 1
    with contextlib.closing(sqlite3.connect(index)) as database:
        rows = database.execute(
            "SELECT name, target FROM entries WHERE kind = 'artifact'"
        ).fetchall()
    assert sorted(rows) == [("fused_adam", "sm_80"), ("pair", "sm_80")]


def test_the_default_folder_follows_xdg_then_home(box):
    box.env["OPFORGE_CACHE_DIR"] = None
    home = box.env["HOME"]
    assert box.json("cache", "stats")["folders"] == [f"{home}/.cache/opforge"]
    assert box.json("cache", "stats", XDG_CACHE_HOME="/xdg")["folders"] == ["/xdg/opforge"]
    assert box.json("cache", "stats", OPFORGE_CACHE_DIR="~/k")["folders"] == [f"{home}/k"]
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    "home", [None, "/nonexistent", "/proc"], ids=["unset", "absent", "unwritable"]
)
def test_without_a_usable_home_a_private_folder_serves(box, home):
    box.env |= {"OPFORGE_CACHE_DIR": None, "HOME": home}
    private = box.env["TMPDIR"] / f"opforge-{os.geteuid()}"
    compiled, (warning,) = run_adam(box)
    assert compiled == 1
    assert f"Caching in {private}" in warning
    assert private.stat().st_mode & 0o777 == 0o700
    assert run_adam(box)[0] == 0
    assert box.json("cache", "stats")["entries"] == 1


def test_on_a_full_disk_a_private_folder_serves(box):
    compiled, (warning,) = run_adam(box, **box.faults("full"))
    assert compiled == 1
    assert "No space left on device" in warning
    assert run_adam(box, **box.faults("full"))[0] == 0
    assert list((box.cache / "v1/tmp").iterdir()) == []


def test_with_no_disk_at_all_a_run_goes_on_and_a_prebuild_fails(box):
    everywhere = box.faults("full", under=box.folder / "disk")
    box.env |= {"OPFORGE_CACHE_DIR": box.folder / "disk/cache", "TMPDIR": box.folder / "disk"}
    compiled, (warning,) = run_adam(box, **everywhere)
    assert compiled == 1
    assert "memory only" in warning
    assert "nothing was kept" in box.run("build", box.op(), status=1, **everywhere).stderr


def test_a_private_folder_that_others_can_enter_is_not_used(box):
    private = box.env["TMPDIR"] / f"opforge-{os.geteuid()}"
    private.mkdir()
    private.chmod(0o777)
    assert "memory only" in run_adam(box, OPFORGE_CACHE_DIR="/proc/nope")[1][0]
    assert list(private.iterdir()) == []


def test_it_works_on_a_file_system_without_locks(box):
    box.env |= box.faults("no_locks")
    compiled, (warning,) = run_adam(box)
    assert compiled == 1
    assert "Function not implemented" in warning
    assert run_adam(box) == (0, [])
    assert box.json("cache", "stats")["entries"] == 1


@pytest.mark.parametrize("fault", ["invisible", "stale", "busy"])
def test_a_run_goes_on_from_the_bytes_in_hand(box, fault):
    compiled, warnings = run_adam(box, **box.faults(f"nfs {fault}"))
    assert compiled == 1
    assert len(warnings) <= 1


def test_nodes_with_their_own_indexes_share_one_folder(box):
    nodes = []
    for name in ("a", "b"):
        (box.folder / name).mkdir()
        nodes.append({**box.faults("nfs"), "TMPDIR": box.folder / name})
    first, second = nodes
    op = box.op()
    assert box.compiles(op, **first) == 1
    assert box.compiles(op, **second) == 0
    assert box.compiles(op, "-DNEW", **second) == 1
    assert box.json("cache", "stats", **first)["entries"] == 2
    assert not list(box.cache.rglob("*.sqlite"))
    assert [len(list(node["TMPDIR"].rglob("index.sqlite"))) for node in nodes] == [1, 1]
    box.run("cache", "prune", OPFORGE_CACHE_SIZE="0", **first)
    assert box.json("cache", "stats", **second)["entries"] == 0
    assert box.compiles(op, **second) == 1


def test_a_change_of_source_header_option_define_or_target_is_a_miss(box):
    def op(source="", header="", top=""):
        headers = {"a.h": '#include "../lib/b.h"', "../lib/b.h": header}
        return box.op(f'#include "a.h"\n{KERNEL}{source}', top, headers=headers)

    assert box.compiles(op()) == 1
    assert box.compiles(op(source="// edited")) == 1
    assert box.compiles(op(header="// edited")) == 1
    assert box.compiles(op(top='options = ["--use_fast_math"]')) == 1
    assert box.compiles(op(), "-DX") == 1
    assert box.compiles(op(), "--arch", "8.6") == 1
    assert box.compiles(op()) == 0


def test_the_same_text_in_another_folder_is_a_hit(box):
    for folder, compiles in (("here/op", 1), ("else where/öp", 0)):
        op = box.op('#include "../b.h"\n' + KERNEL, folder=folder, headers={"../b.h": ""})
        assert box.compiles(op) == compiles


@pytest.fixture
def own_cuda(box, nvrtc12):
    """A copy of NVRTC 12.0 and its headers that a test may change."""
    prefix = box.folder / "cuda"
    shutil.copytree(nvrtc12.parent, prefix / "lib")
    headers = box.json("report", "--hide_operator_status", OPFORGE_NVRTC=nvrtc12)["cuda_headers"]
    shutil.copytree(headers["path"], prefix / "include")
    box.env["OPFORGE_NVRTC"] = prefix
    return prefix


def test_another_patch_level_of_nvrtc_is_a_miss(box, own_cuda, nvrtc12):
    assert box.compiles(box.op(), OPFORGE_NVRTC=nvrtc12) == 1
    assert box.compiles("op") == 0
    # All that tells two patch levels apart from the outside is the build-id.
    build_id = bytes.fromhex(box.json("report")["nvrtc"]["build_id"])
    library = own_cuda / "lib" / nvrtc12.name
    library.write_bytes(library.read_bytes().replace(build_id, build_id[::-1]))
    assert box.compiles("op") == 1


def test_a_change_in_a_cuda_header_is_a_miss_only_where_it_is_read(box, own_cuda):
    ops = [box.op("#include <cuda_fp16.h>\n" + KERNEL), box.op(folder="plain")]
    assert [box.compiles(op) for op in ops] == [1, 1]
    with (own_cuda / "include/cuda_fp16.hpp").open("a") as header:
        header.write("// patched\n")
    assert [box.compiles(op) for op in ops] == [1, 0]


def test_a_folder_that_anyone_can_write_to_is_trusted_only_when_asked(box):
    run_adam(box)
    box.cache.chmod(0o1777)
    assert run_adam(box, OPFORGE_TRUST_SHARED=1) == (0, [])
    compiled, (warning,) = run_adam(box)
    assert compiled == 1
    assert "any user can write" in warning
    assert "OPFORGE_TRUST_SHARED=1" in warning
    assert "left alone" in box.run("cache", "clear", status=1).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_is_not_trusted(box):
    run_adam(box)
    os.chown(box.cache, 12345, 12345)
    assert "belongs to another user" in run_adam(box)[1][0]


def test_what_it_creates_is_never_writable_by_everyone(box):
    previous = os.umask(0)
    try:
        run_adam(box)
    finally:
        os.umask(previous)
    assert [
        path for path in [box.cache, *box.cache.rglob("*")] if path.stat().st_mode & 0o002
    ] == []


@pytest.fixture
def groups_cache(box):
    box.cache.mkdir()
    box.cache.chmod(0o2775)
    previous = os.umask(0o002)
    box.compiles(box.op())
    yield box.cache
    os.umask(previous)


def test_a_group_can_write_all_of_its_cache_even_an_index_of_the_first_release(box, groups_cache):
    def private_files():
        return [path for path in groups_cache.rglob("*") if not path.stat().st_mode & 0o020]

    assert private_files() == []
    (groups_cache / "v1/index.sqlite").chmod(0o644)
    box.run("cache", "prune")
    assert private_files() == []


def test_another_member_takes_over_such_an_index_with_its_counts(box, groups_cache):
    index = groups_cache / "v1/index.sqlite"
    index.chmod(0o644)
    assert box.run("cache", "prune", OPFORGE_CACHE_SIZE="0", **box.faults("not_mine")).stderr == ""
    assert index.stat().st_mode & 0o777 == 0o664
    stats = box.json("cache", "stats")
    assert (stats["entries"], stats["compiles"], stats["evictions"]) == (0, 1, 1)


def test_stats_list_prune_and_clear_agree_with_the_files(box):
    box.json("build", box.op(), "--arch", "7.5 8.0 8.6")
    blobs = box.kernel_blobs()
    sizes = [blob.stat().st_size for blob in blobs]
    for age, blob in enumerate(blobs):
        os.utime(blob, (1000 - age, 1000 - age))
    assert box.json("build", "op", "--arch", "8.6")["cached"] == 1
    stats = box.json("cache", "stats")
    assert (stats["entries"], stats["bytes"], stats["compiles"], stats["hits"]) == (
        3,
        sum(sizes),
        3,
        1,
    )
    assert "sm_86" in box.run("cache", "list").stdout

    pruned = box.json("cache", "prune", OPFORGE_CACHE_SIZE=f"{(sum(sizes) - 1) / 1024} KiB")
    assert (pruned["removed"], pruned["bytes_freed"]) == (1, sizes[1])
    assert box.kernel_blobs() == [blobs[0], blobs[2]]

    (box.cache / "mine.txt").write_text("not opforge's")
    box.run("cache", "clear")
    assert box.json("cache", "stats")["bytes"] == 0
    assert (box.cache / "mine.txt").exists()


def test_the_cap_holds_during_a_build(box):
    result = box.run("build", box.op(), "--arch", "7.5 8.0 8.6 8.9 9.0", OPFORGE_CACHE_SIZE="10K")
    assert "OPFORGE_CACHE_SIZE keeps only" in result.stderr
    assert 0 < box.json("cache", "stats")["bytes"] <= 10_000


def test_a_malformed_cap_warns_in_a_run_and_stops_a_prune(box):
    box.env["OPFORGE_CACHE_SIZE"] = "lots"
    assert "'lots' is not a size" in run_adam(box)[1][0]
    assert "'lots' is not a size" in box.run("cache", "prune", status=2).stderr
    assert box.json("cache", "stats")["entries"] == 1
