"""`sft`, `rl` and `memory` under kills, and a Ray worker's death."""

import random
import signal
import time

import pytest

from tests.cluster import two_nodes
from tests.helpers import lines, read_lines, run
from tests.memory.conftest import actor, brief_actor  # noqa: F401
from tests.memory.test_training import arguments as memory  # noqa: F401
from tests.sft.test_training import arguments as sft  # noqa: F401
from tests.soak.watching import Started

pytestmark = pytest.mark.soak
SMOKE = "+experiment=smoke", "logger=none", "train.batch_size=2", "validation.repeats=1"


@pytest.fixture
def rl(sandbox_choice):
    return *SMOKE, sandbox_choice


@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        ("sft", "train.epochs=40 train.save_every=3 train.lr=1e-3 train.schedule=cosine"),
        ("rl", "train.steps=24 train.save_every=2 train.lr=1e-3 train.schedule=cosine"),
        ("memory", "train.reconstruct.epochs=8 train.continue.epochs=8 save_every=2"),
    ],
    ids=["sft", "rl", "memory"],
)
def test_a_run_that_is_killed_four_times_equals_one_that_is_not(stage, settings, request, tmp_path):
    argv, rng = (stage, *request.getfixturevalue(stage), *settings.split()), random.Random(0)
    run(*argv, f"run_dir={tmp_path}/whole")
    whole, metrics = read_lines(tmp_path / "whole/metrics.jsonl"), tmp_path / "killed/metrics.jsonl"
    for fifth in range(1, 5):
        step = len(whole) * fifth // 5 - rng.randrange(2)
        started = Started(tmp_path / "tmp", *argv, f"run_dir={metrics.parent}")
        started.until(lambda step=step: lines(metrics) >= step)
        time.sleep(rng.random() * whole[-1]["seconds/step"])
        started.signal(signal.SIGKILL).ends_with(-signal.SIGKILL)
    assert "Starting at step 0" not in run(*argv, f"run_dir={metrics.parent}").stderr
    for ours, theirs in zip(read_lines(metrics), whole, strict=True):
        compared = [name for name in ("step", "lr", "loss", "grad_norm", "reward") if name in theirs]
        assert [*map(ours.get, compared)] == pytest.approx([*map(theirs.get, compared)], rel=1e-2, abs=1e-5)


@pytest.mark.parametrize("victim", ["RolloutWorker", "Server", "WorkerDict", "SimpleStorage", "raylet"])
def test_a_dead_worker_stops_the_run_and_earns_nobody_a_zero(victim, rl, tmp_path):
    metrics = tmp_path / "run/metrics.jsonl"
    started = Started(tmp_path / "tmp", "rl", *rl, f"run_dir={metrics.parent}").until(lambda: lines(metrics))
    next(process for process in started.family() if victim[:10] in process.name()).kill()
    said = started.ends_with(1)
    assert "error: " in said and "Traceback" not in said and not (tmp_path / "run/summary.json").exists()
    assert all(row["graded"] + row["infrastructure_errors"] == 16 for row in read_lines(metrics))


@pytest.mark.parametrize("staleness", [0, 2])
def test_rl_on_two_nodes_stops_when_one_is_lost_and_resumes_with_another(staleness, rl, tmp_path):
    metrics = tmp_path / "run/metrics.jsonl"
    settings = "hardware.nodes=2", "hardware.rollout_workers=2", f"asynchrony.max_staleness={staleness}"
    with two_nodes() as cluster:
        argv = "rl", *rl, *settings, "train.save_every=2", f"ray_address={cluster.address}", f"run_dir={metrics.parent}"
        started = Started(tmp_path / "tmp", *argv, **cluster.env).until(lambda: lines(metrics) >= 3)
        cluster.tell("lose")
        assert "Traceback" not in started.ends_with(1)
        before = read_lines(metrics)
        cluster.tell("settle")  # a run can end before Ray misses the node's heartbeats
        assert "the cluster has 1 such nodes" in run(*argv, env=cluster.env, status=2).stderr
        cluster.tell("add")
        run(*argv, env=cluster.env)
    rows = read_lines(metrics)
    assert [row["step"] for row in rows] == list(range(1, 19)) and rows[:2] == before[:2]
    assert max(row["logprob_gap"] for row in rows if not row["max_staleness"]) < 1e-3
