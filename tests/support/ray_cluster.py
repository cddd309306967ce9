"""A Ray cluster of two one-core nodes, which stays on loopback. Run as a script, this file is its head."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import psutil

ON_LOOPBACK = {
    # Without this, Ray takes the interface that leads to a public DNS server, and listens on all.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "OMP_NUM_THREADS": "1",
}


@contextmanager
def running_cluster():
    """Its `address`, the `env` in which a command joins it, and its `head` process."""
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # pytest's paths are too long for a socket
        env = ON_LOOPBACK | {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, __file__], env=os.environ | env, **pipes) as process:
            head = psutil.Process(process.pid)
            try:
                address = process.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                yield SimpleNamespace(address=address, env=env, head=head)
            finally:
                started = [*head.children(recursive=True), head]
                for one in started:
                    with suppress(psutil.NoSuchProcess):
                        one.kill()


def _serve():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with no dashboard and usage stats off, the API server asks the cloud metadata addresses where it runs, and
    # reports that the stats are off. No switch stops that, and tasks do not need it. A TPU would also cause a query.
    with mock.patch.object(Node, "start_api_server"):
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(
                node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True, resources={"TPU": 0}
            )
    print(cluster.address, flush=True)
    sys.stdin.read()  # until the tests end, however they do


if __name__ == "__main__":
    _serve()
