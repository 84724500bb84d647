"""A real Ray cluster on loopback, in a process of its own. Its nodes have their names in $NODE."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import ROOT, command


class TwoNodes:
    def __init__(self, process, env):
        self._process, self.env = process, env  # a run needs this environment to join
        self.address = process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def tell(self, order):
        """`lose` kills the second node's raylet, `settle` waits until Ray knows, and `add` starts a new node."""
        print(order, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n"


@contextlib.contextmanager
def two_nodes():
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo", "RAY_USAGE_STATS_ENABLED": "0"}
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask a cloud where it runs
        own = {"HOME": home, "RAY_TMPDIR": home, "RAY_enable_worker_prestart": "0"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command("tests.cluster"), cwd=ROOT, env=os.environ | env | own, **pipes) as process:
            yield TwoNodes(process, env)


def serve():
    from ray.cluster_utils import Cluster

    def add(name, **options):
        os.environ["NODE"] = name
        return cluster.add_node(num_cpus=20, num_gpus=1, object_store_memory=500 << 20, **options)

    orders, cluster = os.fdopen(os.dup(1), "w", buffering=1), Cluster()
    os.dup2(2, 1)
    try:
        add("head", include_dashboard=False)
        second = add("second")
        print(cluster.address, file=orders)
        for order in sys.stdin:
            if order == "add\n":
                second = add("second")
            elif order == "lose\n":
                cluster.remove_node(second, allow_graceful=False)
            else:
                cluster.wait_for_nodes(timeout=180)
            print("done", file=orders)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    serve()
