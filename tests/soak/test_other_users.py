"""With `rl`, the gateway and `evaluate` running, a second user of the machine gets nothing. `-s` shows the list."""

import contextlib
import json
import os
import re
import signal
import socket
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from openai import OpenAI

from tests.helpers import lines, run
from tests.soak.clients import REQUESTS
from tests.soak.listening import as_owner, listeners, second_user
from tests.soak.watching import Started

pytestmark = pytest.mark.soak
REFUSALS = {"Permission denied", "401", "UNAUTHENTICATED", "no answer"}
RL = (
    "+experiment=smoke",
    "train.steps=1000",
    "train.batch_size=2",
    "validation.repeats=1",
    "hardware.devices_per_node=2",
)


@pytest.fixture
def open_folder():
    """The worst case: anyone may enter it, and the umask hides nothing."""
    before = os.umask(0)
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(before)


@pytest.fixture
def start(open_folder):
    def stop(started):
        started.signal(signal.SIGTERM).ends_with(130)

    def start_stage(module, *arguments, **env):
        folder = f"run_dir={open_folder / module}"
        started = Started(open_folder / f"t{len(module)}", module, *arguments, folder, **env)
        stack.callback(stop, started)
        return started

    with contextlib.ExitStack() as stack:
        yield start_stage


@pytest.fixture
def own_metrics_ports(monkeypatch):
    """Ray's are fixed by default, and it does without them while another Ray holds them."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        monkeypatch.setenv("AUTOSCALER_METRIC_PORT", str(first.getsockname()[1]))
        monkeypatch.setenv("DASHBOARD_METRIC_PORT", str(second.getsockname()[1]))


@pytest.fixture
def stalling(endpoint):
    """The endpoint, which answers until its `stall` is set."""
    endpoint.stall, done = threading.Event(), threading.Event()

    def answer(request):
        if endpoint.stall.is_set():
            done.wait()
        return "Done."

    endpoint.answer = answer
    yield endpoint
    done.set()


def survey(rl, sockets):
    """What Ray tells its owner, and the token that the run gave it."""
    raylet = next(child for child in psutil.Process(rl.process.pid).children() if child.name() == "raylet")
    env = {name: value for name, value in raylet.environ().items() if name.startswith("RAY_")}
    (gcs,) = (each.address for each in sockets if each.process == "gcs_server")
    return json.loads(run("tests.soak.ray_ports", gcs, env=env).stdout.splitlines()[-1]), env["RAY_AUTH_TOKEN"]


def kind_of(listener, kinds):
    if listener.protocol == "unix":
        return "unix"
    assert listener.protocol == "tcp" and listener.address.startswith("127.0.0.1:"), listener
    assert listener.port in kinds or listener.process == "ray::WorkerDict", f"Nothing explains {listener}"
    return kinds.get(listener.port, "gloo")


@pytest.mark.usefixtures("own_metrics_ports")
def test_a_second_user_is_served_by_no_socket_and_reads_nothing_private(open_folder, start, stalling, sandbox_choice):
    as_stranger = second_user()
    rl = start("rl", *RL, sandbox_choice, RAY_AUTH_MODE="disabled")  # as some sites set it, for their own clusters
    gateway = start("memory.serve", "port=0", *stalling.as_policy(), PALIMPSEST_API_KEY="")
    gateway.until(lambda: "/v1" in gateway.log.read_text())
    url = re.search(r"http://\S+/v1", gateway.log.read_text())[0]
    key = (open_folder / "memory.serve/api_key").read_text().strip()
    with OpenAI(base_url=url, api_key=key) as client:
        client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": "A secret."}])
    private = "tasks=smoke", "tasks.private=true", "repeats=1000", "concurrency=1", sandbox_choice
    evaluate = start("evaluate", *private, *stalling.as_policy())
    evaluate.until(lambda: any(open_folder.glob("evaluate/trajectories/*.json")))
    stalling.stall.set()
    metrics = open_folder / "rl/metrics.jsonl"
    rl.until(lambda: lines(metrics) >= 2)

    pids = [each.process.pid for each in (rl, gateway, evaluate)]
    sockets = listeners(*pids)
    ray, token = survey(rl, sockets)
    still_open = listeners(*pids)  # Ray ends a worker that is idle
    kinds = dict(ray["kinds"]) | {int(re.search(r":(\d+)/", url)[1]): "gateway"}
    named = [(kind_of(each, kinds), each) for each in sockets if each in still_open]
    gloo = [each for kind, each in named if kind == "gloo"]
    named = [(kind, each) for kind, each in named if kind != "gloo"]

    # gloo has no request: its client finds its peers in the store, and a rank pairs only with those that it awaits.
    stores = list(Path(ray["folder"]).glob("group-*"))
    conversations = list(open_folder.glob("memory.serve/trajectories/*"))
    assert gloo and stores and conversations
    of_private_run = [path for path in (open_folder / "evaluate").rglob("*") if path.is_file()]
    files = [*stores, *conversations, open_folder / "memory.serve/api_key", *of_private_run]
    targets = [(kind, each.address) for kind, each in named] + [("file", str(path)) for path in files]
    unseen = set(REQUESTS) - {kind for kind, _ in targets}
    assert unseen <= {"Ray agent, HTTP"}  # its port is fixed, and another Ray may hold it

    owners = as_owner(targets, cluster=ray["cluster"], ray=token, gateway=key, **ray["keys"])
    public, *strangers = as_stranger([("file", str(open_folder / "rl/config.yaml")), *targets], cluster=ray["cluster"])
    for (kind, each), owner, stranger in zip(named, owners, strangers, strict=False):
        print(f"{each.process:32} {kind:28} owner: {owner:8} other: {stranger:18} {each.address}")
    for each in gloo:
        print(f"{each.process:32} {'gloo':28} {each.address}")
    print(f"And {len(files)} files.")
    assert public == "served"
    assert [(target, said) for target, said in zip(targets, owners, strict=True) if said != "served"] == []
    assert [(target, said) for target, said in zip(targets, strangers, strict=True) if said not in REFUSALS] == []
    secrets = [token, key, *ray["keys"].values()]
    family = [*map(psutil.Process, pids), *rl.family(), *gateway.family(), *evaluate.family()]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert not any(secret in " ".join(process.cmdline()) for secret in secrets)
    steps = lines(metrics)
    rl.until(lambda: lines(metrics) > steps)
