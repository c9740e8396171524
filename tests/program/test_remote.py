"""The cache that nodes share through Redis."""

import json
import os
import signal
import socket
import socketserver
import threading
import time

import pytest
from redis_server import SECRET, read_until
from sandbox import (
    ADAM_VARIANTS,
    KERNEL,
    SLOW_KERNEL,
    USE_OP,
    children_of,
    contents_of,
    wait_until,
    warnings_in,
)

DEBUG = {"OPFORGE_LOG": "debug"}


def build(cluster, op, **env):
    """On a new node: how many variants it compiled and fetched, and its warnings."""
    process = cluster.start_build(op, cluster.node(**env))
    result = cluster.box.finish(process)
    counts = json.loads(result.stdout)
    return counts["compiled"], counts["fetched"], warnings_in(result)


def start_holder(cluster, op, **env):
    holder = cluster.start_build(op, cluster.node(**DEBUG, **env))
    read_until(holder, "compiling pair")
    return holder


def start_waiters(cluster, op, count, **env):
    waiters = [cluster.start_build(op, cluster.node(**DEBUG, **env)) for _ in range(count)]
    for waiter in waiters:
        read_until(waiter, "waiting for the node")
    return waiters


def test_many_nodes_make_one_compile_of_each_variant_and_get_the_same_bytes(box, cluster):
    nodes = [
        cluster.start_build(
            "fused_adam", cluster.node(), "--arch", "8.0", "--output", f"out{index}"
        )
        for index in range(8)
    ]
    assert sum(cluster.result_of(node)["compiled"] for node in nodes) == ADAM_VARIANTS
    bundles = [contents_of(box.folder / f"out{index}") for index in range(8)]
    assert bundles == 8 * bundles[:1]
    stats = cluster.stats()
    assert (stats["stores"], stats["hits"]) == (ADAM_VARIANTS, 7 * ADAM_VARIANTS)
    assert not cluster.keys("lease")


def test_a_hit_is_copied_into_the_local_cache(box, cluster):
    box.fake_gpus("80")
    assert box.execute(USE_OP, "adam", **cluster.node()).stdout == "compiled 1\n"
    assert box.execute(USE_OP, "adam").stdout == "compiled 0\n"
    cluster.kill_server()
    result = box.execute(USE_OP, "adam")
    assert (result.stdout, result.stderr) == ("compiled 0\n", "")
    stats = box.json("cache", "stats")
    assert (stats["entries"], stats["compiles"], stats["fetched"]) == (1, 0, 1)


@pytest.mark.parametrize("env", [{"OPFORGE_NVRTC": "none"}, {"OPFORGE_JIT": 0}], ids=str)
def test_a_node_that_cannot_compile_takes_what_another_left(box, cluster, env):
    box.fake_gpus("80")
    box.execute(USE_OP, "adam", **cluster.node())
    box.fake_gpus("86")
    for remote in (cluster.url, None):
        assert box.execute(USE_OP, "adam", OPFORGE_REMOTE=remote, **env).stderr == ""
    assert box.driver_log("launch") == ["sm_80 on 0"] * 3


def test_another_nvrtc_is_a_miss_and_an_old_driver_gets_its_form(box, cluster, nvrtc12):
    op = box.op()
    assert build(cluster, op) == (1, 0, [])
    box.fake_gpus("80", driver=12040)
    run = (USE_OP, "pair", op, "0", "0")
    old = cluster.bare_node(OPFORGE_REMOTE_READ_ONLY=1)
    assert "does not hold it" in box.execute(*run, status=1, **old).stderr
    assert build(cluster, op, OPFORGE_NVRTC=nvrtc12) == (1, 0, [])
    box.execute(*run, **old)
    assert box.json("cache", "list", **old)["entries"][0]["compiler"].startswith("NVRTC 12.0")


def test_a_prebuild_shares_what_its_cache_had(box, cluster):
    assert box.compiles(box.op(), OPFORGE_REMOTE=None) == 1
    assert box.compiles("op") == 0
    assert build(cluster, "op") == (0, 1, [])


def test_those_who_waited_get_the_error_which_is_not_kept(box, cluster):
    op = box.op(SLOW_KERNEL + "oops\n")
    holder = start_holder(cluster, op, OPFORGE_TEST_LEASE="5m")
    holder.send_signal(signal.SIGSTOP)
    waiters = start_waiters(cluster, op, 3)
    holder.send_signal(signal.SIGCONT)
    errors = cluster.result_of(holder, status=1)["errors"]
    assert "oops" in errors[0]
    for waiter in waiters:
        result = box.finish(waiter, status=1)
        assert json.loads(result.stdout)["errors"] == errors
        assert "compiling" not in result.stderr
    start_holder(cluster, op)


def test_one_waiter_takes_over_from_a_killed_holder(box, cluster):
    op = box.op(SLOW_KERNEL)
    holder = start_holder(cluster, op, OPFORGE_TEST_LEASE="2s")
    waiters = start_waiters(cluster, op, 3)
    holder.kill()
    assert sorted(cluster.result_of(waiter)["compiled"] for waiter in waiters) == [0, 0, 1]


def test_a_holder_renews_its_lease_for_as_long_as_it_compiles(box, cluster):
    holder = start_holder(cluster, box.op(SLOW_KERNEL), OPFORGE_TEST_LEASE="2s")
    helper = wait_until(lambda: children_of(holder))[0]
    os.kill(helper, signal.SIGSTOP)
    (waiter,) = start_waiters(cluster, "op", 1)
    time.sleep(3)
    os.kill(helper, signal.SIGCONT)
    assert [cluster.result_of(each)["compiled"] for each in (holder, waiter)] == [1, 0]


def test_nodes_compile_for_themselves_if_the_server_dies_in_mid_work(box, cluster):
    op = box.op(SLOW_KERNEL)
    nodes = [start_holder(cluster, op), *start_waiters(cluster, op, 1)]
    cluster.kill_server()
    for node in nodes:
        result = box.finish(node)
        assert json.loads(result.stdout)["compiled"] == 1
        assert len(warnings_in(result)) == 1
    cluster.start_server()
    assert build(cluster, box.op()) == (1, 0, [])
    assert build(cluster, "op") == (0, 1, [])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda cluster: cluster.kill_server(), "connection refused"),
        (lambda cluster: cluster.server.send_signal(signal.SIGSTOP), "not answer within 1 s"),
        (lambda cluster: cluster.client.config_set("maxmemory", 1), "OOM"),
        (lambda cluster: cluster.client.config_set("maxclients", 1), ""),
        (lambda cluster: cluster.client.config_set("requirepass", "other"), "asks for a password"),
    ],
    ids=["down", "slow", "full", "crowded", "locked"],
)
def test_a_bad_server_costs_one_warning(box, cluster, spoil, message):
    spoil(cluster)
    process = cluster.start_build(box.op(), cluster.node(), "--arch", "7.5 8.0 8.6", "-j1")
    result = box.finish(process)
    assert json.loads(result.stdout)["compiled"] == 3
    (warning,) = warnings_in(result)
    assert cluster.url in warning
    assert message in warning


def test_a_server_that_is_silent_is_asked_only_once(box, cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        assert box.compiles("fused_adam", "-j1", OPFORGE_REMOTE=url) == ADAM_VARIANTS
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_server_that_is_slow_in_every_answer_is_soon_left_alone(box, cluster):
    class Slow(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(1 << 20))
            time.sleep(0.6)
            self.request.sendall(b"$-1\r\n")

    asked = []
    with socketserver.TCPServer(("127.0.0.1", 0), Slow) as slow:
        threading.Thread(target=slow.serve_forever, daemon=True).start()
        env = {
            "OPFORGE_REMOTE": f"redis://127.0.0.1:{slow.server_address[1]}",
            "OPFORGE_REMOTE_READ_ONLY": 1,
        }
        result = box.run("build", "fused_adam", "--arch", "8.0", "-j1", **env)
        slow.shutdown()
    assert len(warnings_in(result)) == 1
    assert len(asked) <= 5


def test_a_prebuild_replaces_what_an_old_secret_sealed(box, cluster):
    box.compiles(box.op(), OPFORGE_REMOTE_SECRET="old")
    assert box.compiles("op") == 0
    assert build(cluster, "op") == (0, 1, [])


def test_a_key_of_the_wrong_type_is_replaced(box, cluster):
    build(cluster, box.op())
    cluster.client.set(*cluster.keys("entry"), "junk")
    assert build(cluster, "op")[:2] == (1, 0)
    assert build(cluster, "op") == (0, 1, [])


def test_a_user_who_may_only_read_gets_hits_and_a_true_report(box, cluster):
    build(cluster, box.op())
    cluster.client.execute_command("ACL", "SETUSER", "reader", ">word", "on", "~*", "+@read")
    box.env |= {
        "OPFORGE_REMOTE": f"redis://reader:word@127.0.0.1:{cluster.port}",
        "OPFORGE_REMOTE_READ_ONLY": 1,
    }
    assert build(cluster, "op") == (0, 1, [])
    assert cluster.stats()["answers"]


def test_a_full_server_still_serves_what_it_has(box, cluster):
    build(cluster, box.op())
    cluster.client.config_set("maxmemory", 1)
    assert build(cluster, "op") == (0, 1, [])


def test_a_read_only_node_writes_nothing(box, cluster):
    build(cluster, box.op())
    before = cluster.client.info("persistence")["rdb_changes_since_last_save"]
    assert build(cluster, "op", OPFORGE_REMOTE_READ_ONLY=1) == (0, 1, [])
    assert build(cluster, box.op(KERNEL + "\n"), OPFORGE_REMOTE_READ_ONLY=1) == (1, 0, [])
    assert cluster.client.info("persistence")["rdb_changes_since_last_save"] == before


def test_every_key_expires(box, cluster):
    cluster.start_worker(OPFORGE_REMOTE_TTL="2h")
    build(cluster, box.op(), OPFORGE_NVRTC="none")
    (entry,) = cluster.keys("entry")
    assert 3600 < cluster.client.ttl(entry) <= 7200
    assert -1 not in [cluster.client.ttl(key) for key in cluster.keys("")]


@pytest.mark.parametrize("how", ["altered", "emptied", "moved", "foreign"])
def test_an_entry_that_is_not_genuine_is_ignored_and_replaced(box, cluster, how):
    build(cluster, box.op(), OPFORGE_REMOTE_SECRET="another" if how == "foreign" else SECRET)
    (key,) = cluster.keys("entry")
    ((form, value),) = cluster.client.hgetall(key).items()
    build(cluster, box.op(KERNEL + "\n", folder="other"))
    (other,) = set(cluster.keys("entry")) - {key}
    spoilt = {
        "altered": value[:-9] + bytes([value[-9] ^ 1]) + value[-8:],
        "emptied": b"",
        "moved": cluster.client.hget(other, form),
        "foreign": value,
    }
    cluster.client.hset(key, form, spoilt[how])
    compiled, fetched, (warning,) = build(cluster, "op")
    assert (compiled, fetched) == (1, 0)
    assert "not made with this OPFORGE_REMOTE_SECRET" in warning
    assert build(cluster, "op") == (0, 1, [])


def test_a_lease_that_is_not_genuine_holds_nobody_up(box, cluster):
    build(cluster, box.op())
    (key,) = cluster.keys("entry")
    (form,) = cluster.client.hkeys(key)
    cluster.client.delete(key)
    cluster.client.set(key.replace(b"entry", b"lease") + b":" + form, "mine for ever")
    compiled, _, warnings = build(cluster, "op")
    assert (compiled, len(warnings)) == (1, 1)


@pytest.mark.parametrize("user", ["", "builder"])
def test_a_password_and_a_database_are_taken_from_the_url(box, cluster, user):
    rights = (">p@ss/w0rd", "on", "resetkeys", "~opforge:*", "+@all")
    cluster.client.execute_command("ACL", "SETUSER", user or "default", *rights)
    box.env["OPFORGE_REMOTE"] = f"redis://{user}:p%40ss%2Fw0rd@localhost:{cluster.port}/3"
    assert build(cluster, box.op()) == (1, 0, [])
    assert build(cluster, "op") == (0, 1, [])
    assert list(cluster.client.info("keyspace")) == ["db3"]


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("redis://:hunter2@127.0.0.1:{}", SECRET, "refuses the password"),
        ("redis://:hunter2@127.0.0.1:{}", None, "needs OPFORGE_REMOTE_SECRET"),
        ("redis://127.0.0.1:{}/hunter2", SECRET, "database is not a number"),
        ("rediss://:hunter2@127.0.0.1:{}", SECRET, "TLS"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(box, cluster, url, secret, message):
    box.env |= {
        "OPFORGE_REMOTE": url.format(cluster.port),
        "OPFORGE_REMOTE_SECRET": secret,
        **DEBUG,
    }
    for command, status in [
        (("build", box.op(), "--arch", "8.0"), 0),
        (("report",), 0),
        (("report", "--json"), 0),
        (("cache", "stats"), 0),
        (("worker",), 1 if "password" in message else 2),
    ]:
        result = box.run(*command, status=status)
        output = result.stdout + result.stderr
        assert message in output
        assert "hunter2" not in output
        assert SECRET not in output


def test_the_report_says_whether_it_answers(box, cluster):
    assert box.json("report", OPFORGE_REMOTE=None)["remote"] is None
    assert box.json("report")["remote"]["answers"]
    assert f"{cluster.url} answers, with 0 workers" in box.run("report").stdout
    cluster.kill_server()
    report = box.json("report")
    assert (report["remote"]["answers"], report["remote"]["hits"]) == (False, None)
    assert any("connection refused" in warning for warning in report["warnings"])
