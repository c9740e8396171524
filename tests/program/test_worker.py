"""`opforge worker`, and the nodes that it compiles for."""

import hmac
import os
import signal
import struct
import time

import pytest
from redis_server import SECRET, read_until
from sandbox import (
    ADAM_VARIANTS,
    KERNEL,
    SLOW_KERNEL,
    SLOWISH_KERNEL,
    USE_OP,
    children_of,
    contents_of,
    wait_until,
    warnings_in,
)

QUICK = {"OPFORGE_TEST_LEASE": "1s"}
BLOATED_KERNEL = "__device__ char big[400 << 20] = {1};\n" + KERNEL.replace("*b;", "big[int(*b)];")
HALF_KERNEL = "#include <cuda_fp16.h>\n" + KERNEL.replace("*b;", "__half2float(__float2half(*b));")


def packed(*fields):
    return b"".join(struct.pack("<Q", len(field)) + field for field in fields)


def helper_of(worker):
    """The process of the compile that it has in hand."""
    return wait_until(lambda: children_of(worker))[0]


def test_nodes_with_no_nvrtc_get_one_compile_from_a_worker(box, cluster):
    worker = cluster.start_worker()
    box.fake_gpus("86")
    nodes = [box.start(USE_OP, "adam", **cluster.bare_node()) for _ in range(8)]
    assert [box.finish(node).stderr for node in nodes] == [""] * 8
    assert box.driver_log("launch") == ["sm_86 on 0"] * 8
    assert worker.log().count(" compiled fused_adam update<fp32> for sm_86 with NVRTC 13.0") == 1
    stats = cluster.stats()
    assert (stats["stores"], stats["waiting"], stats["running"]) == (1, 0, 0)
    assert [(each["slots"], each["nvrtc"]) for each in stats["workers"]] == [(1, ["13.0"])]


def test_users_files_strings_and_folders_come_from_a_worker(box, cluster):
    cluster.start_worker()
    box.fake_gpus("80")
    file = box.file(HALF_KERNEL + "int main() { pair<<<1, 1>>>(0, 0); }\n")
    for source in (("pair", file), ("text", HALF_KERNEL), ("pair", box.op(HALF_KERNEL))):
        assert box.execute(USE_OP, *source, "0", "0", OPFORGE_NVRTC="none").stdout == "compiled 0\n"


@pytest.mark.parametrize(
    ("gpu_sm", "driver", "code", "nvrtc"),
    [
        ("80", 13000, "sm_80", "13.0"),
        ("80", 12040, "sm_80", "12.0"),
        ("61", 13000, "sm_61", "12.0"),
        ("100", 12080, "compute_90", "12.0"),
    ],
)
def test_a_node_gets_a_form_that_its_driver_loads(
    box, cluster, nvrtc12, gpu_sm, driver, code, nvrtc
):
    cluster.start_worker()
    cluster.start_worker(OPFORGE_NVRTC=nvrtc12)
    box.fake_gpus(gpu_sm, driver)
    box.execute(USE_OP, "pair", box.op(), "0", "0", OPFORGE_NVRTC="none")
    assert box.driver_log("launch") == [f"{code} on 0"]
    assert box.json("cache", "list")["entries"][0]["compiler"].startswith(f"NVRTC {nvrtc}")


def test_a_shared_folder_serves_a_new_driver_and_then_an_old_one(box, cluster, nvrtc12):
    cluster.start_worker()
    cluster.start_worker(OPFORGE_NVRTC=nvrtc12)
    for driver in (13000, 12040):
        box.fake_gpus("80", driver)
        box.execute(USE_OP, "pair", box.op(), "0", "0", OPFORGE_NVRTC="none")
    assert box.json("cache", "list")["entries"][0]["compiler"].startswith("NVRTC 12.0")


def test_with_no_worker_that_suits_the_error_says_so(box, cluster):
    box.fake_gpus("80", driver=12040)
    box.env |= QUICK
    run = (USE_OP, "adam")
    assert "no `opforge worker`" in box.execute(*run, status=1, **cluster.bare_node()).stderr
    cluster.start_worker(OPFORGE_TEST_LEASE=None)
    assert "have only NVRTC 13.0" in box.execute(*run, status=1, **cluster.bare_node()).stderr
    box.fake_gpus("80")
    assert "JIT=0" in box.execute(*run, status=1, **cluster.bare_node(OPFORGE_JIT=0)).stderr
    assert not cluster.keys("job")


def test_the_report_of_a_node_with_no_nvrtc_follows_the_workers(box, cluster):
    worker = cluster.start_worker()
    node = cluster.bare_node(**QUICK)
    assert box.adam_row("--arch", "8.0", **node)["compatible"]
    worker.terminate()
    box.finish(worker)
    row = box.adam_row("--arch", "8.0", **node)
    assert not row["compatible"]
    assert "no `opforge worker`" in row["reason"]


def test_a_prebuild_is_spread_over_the_workers_and_gives_the_same_bundle(box, cluster):
    workers = [cluster.start_worker() for _ in range(2)]
    command = ("build", "fused_adam", box.file(HALF_KERNEL), "--arch", "8.0+PTX", "--output")
    result = box.json(*command, "theirs", "--remote")
    assert result["compiled"] == result["fetched"] == 2 * ADAM_VARIANTS + 2
    shares = [worker.log().count(" compiled ") for worker in workers]
    assert sum(shares) == result["compiled"]
    assert all(shares)
    box.run(*command, "ours", **cluster.node(OPFORGE_REMOTE=None))
    assert contents_of(box.folder / "theirs") == contents_of(box.folder / "ours")
    box.fake_gpus("80")
    assert box.execute(USE_OP, "adam", OPFORGE_REMOTE=None).stdout == "compiled 0\n"


def test_a_remote_prebuild_with_no_workers_compiles_here(box, cluster):
    result = box.run("build", box.op(), "--arch", "8.0 9.0", "--remote", **QUICK)
    assert result.stdout.startswith("2 compiled")
    (warning,) = warnings_in(result)
    assert "compiling here" in warning
    refusal = box.run("build", "op", "--arch", "8.0", "--remote", OPFORGE_REMOTE=None, status=2)
    assert "--remote needs OPFORGE_REMOTE" in refusal.stderr


def test_a_compile_error_comes_back_with_the_nodes_paths(box, cluster):
    worker = cluster.start_worker()
    op = box.op("oops\n")
    for _ in range(2):
        (error,) = cluster.result_of(cluster.start_build(op, cluster.bare_node()), 1)["errors"]
        assert f"{op}/pair.cu(1): error" in error
    assert worker.log().count(" failed pair pair for sm_80") == 2


def test_a_dead_workers_job_is_claimed_by_another(box, cluster):
    first = cluster.start_worker(**QUICK)
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    helper_of(first)
    assert cluster.stats()["running"] == 1
    first.kill()
    second = cluster.start_worker(**QUICK)
    assert cluster.result_of(node)["compiled"] == 1
    assert " compiled pair" in second.log()


def test_a_job_in_hand_is_not_claimed(box, cluster):
    first = cluster.start_worker(OPFORGE_TEST_LEASE="2s")
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    os.kill(helper := helper_of(first), signal.SIGSTOP)
    cluster.start_worker(OPFORGE_TEST_LEASE="2s")
    time.sleep(3)
    assert cluster.client.hget(*cluster.keys("job"), "tries") == b"1"
    os.kill(helper, signal.SIGCONT)
    assert cluster.result_of(node)["compiled"] == 1


def test_a_job_that_kills_workers_fails_after_three(box, cluster):
    worker = cluster.start_worker(**QUICK)
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    for _ in range(3):
        helper_of(worker)
        worker.kill()
        worker = cluster.start_worker(**QUICK)
    assert "3 workers died over it" in cluster.result_of(node, status=1)["errors"][0]
    assert cluster.result_of(cluster.start_build(box.op(), cluster.bare_node()))["compiled"] == 1


def test_a_node_stops_waiting_when_the_last_worker_is_gone(box, cluster):
    worker = cluster.start_worker(**QUICK)
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node(**QUICK))
    helper_of(worker)
    worker.kill()
    assert "its workers are gone" in cluster.result_of(node, status=1)["errors"][0]


def test_a_job_and_its_worker_outlast_a_restart_of_the_server(box, cluster):
    worker = cluster.start_worker()
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    os.kill(helper := helper_of(worker), signal.SIGSTOP)
    cluster.kill_server()
    wait_until(lambda: "Trying again" in worker.log())
    cluster.start_server()
    os.kill(helper, signal.SIGCONT)
    assert cluster.result_of(node)["fetched"] == 1
    assert worker.log().count(" compiled ") == 1


def test_a_node_with_no_nvrtc_sits_out_a_pause_of_the_server(box, cluster):
    worker = cluster.start_worker()
    node = cluster.start_build("fused_adam", cluster.bare_node(), "--arch", "8.0", "-j1")
    wait_until(lambda: " compiled " in worker.log())
    for _ in range(2):
        cluster.server.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        cluster.server.send_signal(signal.SIGCONT)
        time.sleep(0.05)
    assert cluster.result_of(node)["fetched"] == ADAM_VARIANTS


def test_a_full_server_is_named_as_the_cause(box, cluster):
    cluster.start_worker()
    cluster.client.config_set("maxmemory", 1)
    errors = cluster.result_of(cluster.start_build(box.op(), cluster.bare_node()), 1)["errors"]
    assert "OOM" in errors[0]
    assert "with 1 worker; full" in box.run("cache", "stats").stdout


def test_a_workers_own_limit_does_not_fail_a_node_that_waits_for_its_lease(box, cluster):
    worker = cluster.start_worker("--time-limit=1")
    bare = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    helper_of(worker)
    node = cluster.start_build("op", cluster.node())
    assert "time limit" in cluster.result_of(bare, status=1)["errors"][0]
    assert cluster.result_of(node)["compiled"] == 1


def test_an_nvrtc_that_the_user_names_bounds_what_is_borrowed(box, cluster, nvrtc12):
    cluster.start_worker()
    assert box.json("build", box.op(), "--arch", "8.0", "--remote")["fetched"] == 1
    box.fake_gpus("80")
    assert (
        box.execute(USE_OP, "pair", "op", "0", "0", OPFORGE_NVRTC=nvrtc12).stdout == "compiled 1\n"
    )
    assert (
        box.json("build", "op", "--arch", "9.0", "--remote", OPFORGE_NVRTC=nvrtc12)["fetched"] == 0
    )


def test_a_file_is_read_as_the_workers_release_would(box, cluster):
    cluster.start_worker()
    box.fake_gpus("80")
    file = box.file(f"#if __CUDACC_VER_MAJOR__ >= 13\n{KERNEL}#endif\n")
    box.execute(USE_OP, "pair", file, "0", "0", OPFORGE_NVRTC="none")


def test_sigterm_lets_a_worker_finish_the_job_in_hand(box, cluster):
    worker = cluster.start_worker()
    node = cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    helper_of(worker)
    os.killpg(worker.pid, signal.SIGTERM)
    box.finish(worker)
    assert cluster.result_of(node)["compiled"] == 1
    assert cluster.stats()["workers"] == []


def test_a_second_signal_ends_a_worker_at_once(box, cluster):
    worker = cluster.start_worker()
    cluster.start_build(box.op(SLOW_KERNEL), cluster.bare_node())
    helper_of(worker)
    worker.send_signal(signal.SIGINT)
    wait_until(lambda: "stopping" in worker.log())
    worker.send_signal(signal.SIGINT)
    box.finish(worker, status=-signal.SIGINT)


def test_a_worker_tries_again_when_its_helper_is_killed(box, cluster):
    worker = cluster.start_worker()
    node = cluster.start_build(box.op(SLOWISH_KERNEL), cluster.bare_node())
    os.kill(helper_of(worker), signal.SIGKILL)
    assert cluster.result_of(node)["compiled"] == 1
    assert "tries again" in worker.log()


def test_a_worker_outlasts_the_reader_of_its_log(box, cluster):
    worker = box.start(box.program, "worker", "-j1", **cluster.node())
    read_until(worker, " serves ")
    worker.stderr.close()
    worker.send_signal(signal.SIGPIPE)
    assert box.compiles(box.op(), **cluster.bare_node()) == 1
    worker.terminate()
    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("limit", "source", "message"),
    [
        ("--time-limit=0.3", SLOW_KERNEL, "time limit of 0.3 s"),
        ("--memory-limit=256MiB", BLOATED_KERNEL, "where a compile has 256"),
    ],
    ids=["time", "memory"],
)
def test_a_compile_past_a_limit_fails_and_the_worker_goes_on(box, cluster, limit, source, message):
    worker = cluster.start_worker(limit)
    node = cluster.start_build(box.op(source), cluster.bare_node())
    assert message in cluster.result_of(node, status=1)["errors"][0]
    assert worker.poll() is None


def test_a_compile_cannot_read_the_workers_files(box, cluster):
    header = box.folder / "only_on_the_worker.h"
    op = box.op(f'#include "{header}"\n{HALF_KERNEL}')
    worker = cluster.start_worker()
    if "without Landlock" in worker.log():
        pytest.skip("this kernel has no Landlock")
    worker.send_signal(signal.SIGSTOP)
    node = cluster.start_build(op, cluster.bare_node(OPFORGE_LOG="debug"))
    read_until(node, "waiting for a worker")
    header.write_text("#error it was read\n")
    worker.send_signal(signal.SIGCONT)
    (error,) = cluster.result_of(node, status=1)["errors"]
    assert "open source file" in error
    assert "it was read" not in error


@pytest.mark.parametrize("secret", [SECRET, "another"])
def test_a_job_with_an_option_that_is_not_listed_is_refused(box, cluster, secret):
    """With the wrong secret it is dropped unread, and the node queues its own again."""
    worker = cluster.start_worker(OPFORGE_TEST_LEASE="5m")
    worker.send_signal(signal.SIGSTOP)
    op = box.op(top='options = ["--use_fast_math"]')
    node = cluster.start_build(op, cluster.bare_node())
    (job,) = wait_until(lambda: cluster.keys("job"))
    request = cluster.client.hget(job, "request")[32:]
    request = request.replace(b"--use_fast_math", b"--pre-include=x")
    code = hmac.digest(secret.encode(), packed(job) + request, "sha256")
    cluster.client.hset(job, "request", code + request)
    worker.send_signal(signal.SIGCONT)
    if secret == SECRET:
        (error,) = cluster.result_of(node, status=1)["errors"]
        assert '--pre-include=x" is not an option' in error.replace("'", '"')
    else:
        assert cluster.result_of(node)["compiled"] == 1
        assert "warning: ignoring" in worker.log()


def test_junk_in_the_queue_is_dropped(box, cluster):
    worker = cluster.start_worker()
    (stream,) = wait_until(lambda: cluster.keys("queue:"))
    cluster.client.xadd(stream, {"source": "junk"})
    wait_until(lambda: "dropped the job" in worker.log())
    assert cluster.client.xlen(stream) == 0


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        ((), {"OPFORGE_REMOTE": None}, 2, "needs OPFORGE_REMOTE"),
        ((), {"OPFORGE_REMOTE_READ_ONLY": 1}, 2, "READ_ONLY rules out a worker"),
        ((), {"OPFORGE_JIT": 0}, 2, "JIT=0 rules out a worker"),
        ((), {"OPFORGE_NVRTC": "none"}, 1, "a worker needs NVRTC"),
        (("--memory-limit", "lots"), {}, 2, "--memory-limit"),
        (("--time-limit", "0"), {}, 2, "--time-limit"),
    ],
)
def test_a_worker_that_cannot_work_says_why(box, cluster, arguments, env, status, message):
    assert message in box.run("worker", *arguments, status=status, **env).stderr
    assert not cluster.keys("")
