"""A real redis-server on loopback, and the sandbox's processes as the nodes of its cluster."""

import contextlib
import itertools
import json
import os
import shutil
import socket

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from sandbox import wait_until

SECRET = "s3cret-of-the-cluster"


class Cluster:
    def __init__(self, box):
        self.box = box
        self.names = itertools.count()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 1), protocol=2)
        self.url = f"redis://127.0.0.1:{self.port}"
        box.env |= {"OPFORGE_REMOTE": self.url, "OPFORGE_REMOTE_SECRET": SECRET}
        self.start_server()

    def start_server(self):
        program = shutil.which(os.environ.get("OPFORGE_TEST_REDIS", "redis-server"))
        assert program, "the tests need redis-server; ./dev test installs it"
        options = (
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--logfile",
            "log",
        )
        self.server = self.box.start(
            program, *options, LD_LIBRARY_PATH=os.environ.get("LD_LIBRARY_PATH")
        )

        def answers():
            assert self.server.poll() is None, (self.box.folder / "log").read_text()
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()
            return False

        wait_until(answers)

    def kill_server(self):
        self.server.kill()
        self.server.communicate()

    def node(self, **env):
        """The variables of a machine with an empty cache of its own."""
        return {"OPFORGE_CACHE_DIR": self.box.folder / f"node{next(self.names)}", **env}

    def bare_node(self, **env):
        return self.node(OPFORGE_NVRTC="none", **env)

    def start_build(self, op, node, *arguments):
        command = (self.box.program, "build", op, "--json", *(arguments or ("--arch", "8.0")))
        return self.box.start(*command, **node)

    def result_of(self, process, status=0):
        return json.loads(self.box.finish(process, status).stdout)

    def stats(self):
        return self.box.json("cache", "stats")["remote"]

    def start_worker(self, *arguments, slots=1, **env):
        """It has a `log()`, and is ready when this returns."""
        path = self.box.folder / f"worker{next(self.names)}.log"
        with path.open("w") as log:
            command = (self.box.program, "worker", f"-j{slots}", *arguments)
            worker = self.box.start(*command, stderr=log, **self.node(**env))
        worker.log = path.read_text
        wait_until(lambda: " serves " in worker.log() or worker.poll() is not None)
        assert worker.poll() is None, worker.log()
        return worker

    def keys(self, kind):
        return sorted(self.client.keys(f"opforge:1:{kind}*"))


def read_until(process, text):
    """Waits for a line of its stderr."""
    while text not in (line := process.stderr.readline()):
        assert line, f"it never said {text!r}"
