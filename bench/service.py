"""Measures the remote cache, workers, kills and a parallel prebuild.

Run it as `./dev bench`. It needs redis-server, which it starts on loopback, and no GPU.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from run import BENCH, PROGRAM, ROOT, Command, print_table

PATIENCE = 120
SECRET = secrets.token_hex()
Variables = dict[str, str]


class Cluster:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.names = itertools.count()
        self.port = 0

    def folder(self) -> Path:
        return self.scratch / str(next(self.names))

    def node(self, **variables: str) -> Variables:
        """With an empty cache, and the remote if one runs."""
        own = {name: value for name, value in os.environ.items() if "OPFORGE_REMOTE" not in name}
        remote = {
            "OPFORGE_REMOTE": f"redis://127.0.0.1:{self.port}",
            "OPFORGE_REMOTE_SECRET": SECRET,
        }
        return (
            own
            | (remote if self.port else {})
            | {"OPFORGE_CACHE_DIR": str(self.folder())}
            | variables
        )

    @contextlib.contextmanager
    def serving(self, workers: int = 0) -> Iterator[None]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = ("--bind", "127.0.0.1", "--port", str(self.port), "--save", "")
        processes = [start(["redis-server", *options, "--dir", self.scratch], self.node())]
        processes += [start([PROGRAM, "worker"], self.node(), quiet=True) for _ in range(workers)]
        try:
            deadline = time.monotonic() + PATIENCE
            while not (stats := self.stats())["answers"] or len(stats["workers"]) < workers:
                if time.monotonic() > deadline:
                    sys.exit("redis-server or a worker did not start")
            yield
        finally:
            for process in reversed(processes):
                process.terminate()
                process.communicate()
            self.port = 0

    def stats(self) -> Any:
        return answer([PROGRAM, "cache", "stats", "--json"], self.node())["remote"]


def start(command: Command, node: Variables, *, quiet: bool = False) -> "subprocess.Popen[bytes]":
    errors = subprocess.DEVNULL if quiet else None
    return subprocess.Popen(command, env=node, stdout=subprocess.PIPE, stderr=errors)


def result_of(process: "subprocess.Popen[bytes]", patience: float = PATIENCE) -> Any:
    output, _ = process.communicate(timeout=patience)
    if process.returncode != 0:
        sys.exit(f"{process.args!r} failed")
    return json.loads(output)


def answer(command: Command, node: Variables) -> Any:
    return result_of(start(command, node), 10 * PATIENCE)


def building(op: str | Path, arch: str, *more: str | Path) -> Command:
    return [PROGRAM, "build", op, "--arch", arch, "--json", *more]


def contents_of(bundle: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in bundle.glob("blobs/*/*")}


def bench_crowd(cluster: Cluster) -> None:
    rows = []
    for name, workers, variables in (
        ("With NVRTC", 0, {}),
        ("With none, and 2 workers", 2, {"OPFORGE_NVRTC": "none"}),
    ):
        bundles = [cluster.folder() for _ in range(64)]
        with cluster.serving(workers):
            begin = time.perf_counter()
            nodes = [
                start(building("fused_adam", "9.0", "--output", bundle), cluster.node(**variables))
                for bundle in bundles
            ]
            compiles = sum(result_of(node)["compiled"] for node in nodes)
            seconds = time.perf_counter() - begin
            stores = cluster.stats()["stores"]
        first = contents_of(bundles[0])
        same = sum(contents_of(bundle) == first for bundle in bundles)
        rows.append(
            (name, str(len(first)), str(compiles), str(stores), str(same), f"{seconds:.1f} s")
        )
    print_table(
        ("64 nodes, one cold op", "Variants", "Compiles", "Stores", "Identical", "Time"), rows
    )


def bench_hits(cluster: Cluster) -> None:
    def milliseconds(command: Command, node: Variables, origin: str) -> float:
        result = answer(command, node)
        if result["origin"] != origin:
            sys.exit(f"{command} was not served by the {origin}: {result}")
        return float(result["ms"])

    rows = []
    for op, variant in (
        ("fused_adam", "update<fp32>"),
        ("sparse_attn", "forward<bf16, 64, extras>"),
    ):
        command: Command = [BENCH, "resolve", op, variant]
        with cluster.serving():
            size = answer(command, cluster.node())["bytes"]
            for nvrtc, variables in (("Yes", {}), ("No", {"OPFORGE_NVRTC": "none"})):
                turns = []
                for _ in range(41):
                    empty, used = cluster.node(**variables), cluster.node(**variables)
                    answer(
                        [BENCH, "resolve", "fused_lamb", ""],
                        used | {"OPFORGE_NVRTC": os.environ.get("OPFORGE_NVRTC", "")},
                    )
                    turns.append(
                        [
                            milliseconds(command, used, "remote"),
                            milliseconds(command, used, "cache"),
                            milliseconds(command, empty, "remote"),
                        ]
                    )
                remote, local, first = map(statistics.median, zip(*turns, strict=True))
                cells = (f"{ms:.2f} ms" for ms in (local, remote, first))
                rows.append((f"{op}, {size / 1e3:.0f} kB", nvrtc, *cells))
    print_table(
        ("Kernel", "NVRTC", "Local hit", "Remote hit", "The same with no cache folder yet"), rows
    )


def kill_builders(cluster: Cluster, caches: list[Variables], kills: int) -> tuple[str, ...]:
    """In each round one builder is left alone, and its bundle must be the undisturbed one."""
    draw = random.Random(1)

    def build(round_: int, node: Variables) -> tuple["subprocess.Popen[bytes]", Path]:
        bundle = cluster.folder()
        more = (f"-DROUND={round_}", "-j2", "--output", bundle)
        return start(building(ROOT / "examples/scale", "8.0 9.0", *more), node), bundle

    killed = rounds = bad = 0
    while killed < kills:
        rounds += 1
        reference, expected = build(rounds, cluster.node(OPFORGE_REMOTE=""))
        begin = time.perf_counter()
        result_of(reference)
        usual = time.perf_counter() - begin
        victims = [build(rounds, draw.choice(caches))[0] for _ in range(10)]
        survivor, bundle = build(rounds, caches[0])
        for victim in victims:
            pruner = start(
                [PROGRAM, "cache", "prune"], draw.choice(caches) | {"OPFORGE_CACHE_SIZE": "10k"}
            )
            time.sleep(draw.uniform(0, usual / 4))
            for process in (victim, pruner):
                process.kill()
                process.communicate()
            killed += victim.returncode < 0
        result_of(survivor)
        bad += contents_of(bundle) != contents_of(expected)
    damaged = sum(
        answer([PROGRAM, "cache", "verify", "--json"], each)["removed"] for each in caches
    )
    return str(killed), str(rounds), str(bad), str(damaged)


def bench_kills(cluster: Cluster) -> None:
    rows = [("One cache", *kill_builders(cluster, [cluster.node(OPFORGE_CACHE_SIZE="100k")], 500))]
    with cluster.serving():
        # With the usual lease, most of the time would go to waiting for the dead.
        caches = [
            cluster.node(OPFORGE_CACHE_SIZE="100k", OPFORGE_TEST_LEASE="0.5s") for _ in range(3)
        ]
        rows.append(("Three caches and a remote", *kill_builders(cluster, caches, 500)))
    print_table(
        ("Builders that share", "Killed", "Rounds finished", "Wrong bundles", "Damaged entries"),
        rows,
    )


def bench_prebuild(cluster: Cluster) -> None:
    cpus = len(os.sched_getaffinity(0))
    times = []
    for jobs in (cpus, 1):
        begin = time.perf_counter()
        variants = answer(building("--all", "9.0", f"-j{jobs}"), cluster.node())["compiled"]
        times.append(time.perf_counter() - begin)
    row = (str(variants), f"{times[1]:.1f} s", f"{times[0]:.1f} s", f"{times[1] / times[0]:.1f}")
    print_table(("Variants for 9.0", "-j 1", f"-j {cpus}", "Ratio"), [row])


def bench_server(cluster: Cluster) -> None:
    """What one hit costs the server, over all the built-in kernels."""

    def counters() -> list[float]:
        text = subprocess.check_output(["redis-cli", "-p", str(cluster.port), "info"], text=True)
        info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        seconds = float(info["used_cpu_sys"]) + float(info["used_cpu_user"])
        return [seconds, float(info["total_net_output_bytes"])]

    with cluster.serving():
        variants = answer(building("--all", "9.0"), cluster.node())["compiled"]
        memory = cluster.stats()["server_bytes"]
        before = counters()
        hits = sum(answer(building("--all", "9.0"), cluster.node())["fetched"] for _ in range(20))
        seconds, sent = ((now - then) / hits for now, then in zip(counters(), before, strict=True))
    row = (
        str(variants),
        f"{memory / 1e6:.1f} MB",
        f"{sent / 1e3:.0f} kB",
        f"{1e6 * seconds:.0f} µs",
    )
    print_table(("Kernels", "Server's memory", "Sent for a hit", "Server's CPU for a hit"), [row])


def main() -> None:
    parts = {
        "crowd": bench_crowd,
        "hits": bench_hits,
        "kills": bench_kills,
        "prebuild": bench_prebuild,
        "server": bench_server,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    if not shutil.which("redis-server"):
        sys.exit("there is no redis-server; ./dev bench installs it")
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(Path(scratch))
        for name in chosen:
            parts[name](cluster)


if __name__ == "__main__":
    main()
