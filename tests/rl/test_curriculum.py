import random
import signal
import subprocess

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from rl.curriculum import Curriculum
from rl.stop_rule import StopRule, ValidationPoint
from shared.workflow.experiment import load_experiment
from tests.helpers import ROOT, await_step, command, read_lines, run, summary_of


def curve(accuracies, lengths=None, rollouts=2000):
    lengths = lengths or range(1000, 0, -1)
    return [ValidationPoint(step, *pair, rollouts) for step, pair in enumerate(zip(accuracies, lengths, strict=False))]


def compress(readings):
    (span,) = Curriculum(steps={"compression": len(readings) - 1}, stop=StopRule()).spans(readings)
    return span


def noisy(rng, accuracies, rollouts):
    return curve([sum(rng.random() < p for _ in range(rollouts)) / rollouts for p in accuracies], rollouts=rollouts)


@pytest.mark.parametrize(("accuracy", "rollouts"), [(0.6, 100), (0.9, 400)])
def test_noise_on_a_flat_curve_seldom_stops_it_and_a_collapse_always_does(accuracy, rollouts):
    rng = random.Random(0)
    assert sum(compress(noisy(rng, [accuracy] * 20, rollouts)).stopped for _ in range(100)) <= 5
    for _ in range(50):
        span = compress(noisy(rng, [accuracy] * 8 + [accuracy - 0.35] * 12, rollouts))
        assert span.stopped and span.steps[-1] <= 10 and span.best.step < 8


def test_a_dip_that_recovers_does_not_stop_it():
    span = compress(curve([0.9, 0.9, 0.5, 0.6, 0.9, 0.91, 0.3, 0.89]))
    assert (span.stopped, span.best.step) == (False, 7)


def test_a_collapse_goes_back_to_the_shortest_checkpoint_that_was_still_accurate():
    accuracies, lengths = [0.9, 0.9, 0.89, 0.9, 0.8, 0.5, 0.1, 0.9], [100, 80, 60, 65, 40, 10, 2, 1]
    span = compress(curve(accuracies, lengths))
    assert (span.stopped, span.steps[-1], span.best.step) == (True, 6, 2)


def test_a_slow_fall_and_a_fall_at_the_very_end_are_not_handed_on():
    slow = compress(curve([0.9 - 0.005 * step for step in range(40)]))
    assert (slow.stopped, slow.best.step) == (True, 4)
    late = compress(curve([0.9, 0.9, 0.9, 0.2]))
    assert (late.stopped, late.best.step) == (False, 2)


def test_each_phase_starts_from_what_the_last_handed_on():
    plan = Curriculum(steps={"recovery": 2, "accuracy": 2, "compression": 10}, stop=StopRule(patience=2))
    spans = plan.spans(curve([0.5, 0.8, 0.7, 0.8, 0.4, 0.3, 0.85, 0.1]))
    found = [(span.phase, span.steps, span.origin.step, span.best.step) for span in spans]
    assert found == [
        ("accuracy", range(1, 3), 0, 1),
        ("compression", range(3, 6), 1, 3),
        ("recovery", range(6, 8), 3, 6),
    ]


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 50)), min_size=1, max_size=20))
def test_only_the_latest_checkpoint_and_the_one_to_hand_on_are_ever_needed(points):
    plan = Curriculum(steps={"accuracy": 4, "compression": 9, "recovery": 6}, stop=StopRule(patience=2))
    readings, kept = curve(*zip(*points, strict=True)), 0
    for step in range(1, len(readings)):
        if span := next((span for span in plan.spans(readings[: step + 1]) if step in span.steps), None):
            assert span.best.step in (kept, step)
            kept = span.best.step


@pytest.mark.soak
def test_a_real_collapse_is_undone_across_a_kill(tmp_path):
    lessons = "data.kinds=[{operation:add,digits:[3,4]}]", "data.count=9600", "data.repeats=1", "validation.share=0"
    run("sft", "+experiment=desk_mastery", *lessons, "until.evaluate=null", f"runs_dir={tmp_path}", "logger=none")
    arguments = [
        word for word in load_experiment("desk_mastery").steps["rl"].overrides if "curriculum.steps" not in word
    ]
    arguments += ["tasks.subsets.easy.digits=[4,4]", "tasks.subsets.hard=null", "tasks.count=200", "validation.every=1"]
    arguments += ["curriculum.steps={accuracy:0,compression:12,recovery:1}", "train.lr=3e-2", "logger=none"]
    arguments += ["dynamic_sampling.max_refills=1", "train.batch_size=4", "sampling.max_tokens=24"]
    arguments += ["trained_tasks=allow"]  # most sums this short were among the lessons
    arguments += [f"model.path={tmp_path}/desk_mastery/base/model", f"run_dir={tmp_path}/rl"]
    with subprocess.Popen(command("rl", *arguments), cwd=ROOT) as first:
        await_step(first, tmp_path / "rl", 2)
        for process in (psutil.Process(first.pid), *psutil.Process(first.pid).children(recursive=True)):
            process.send_signal(signal.SIGKILL)
    before = read_lines(tmp_path / "rl/metrics.jsonl")

    said = run("rl", *arguments).stderr
    rows, phases = read_lines(tmp_path / "rl/metrics.jsonl"), summary_of(tmp_path / "rl")["curriculum"]
    assert "Starting at step 0" not in said and rows[0] == before[0]
    start = phases["compression"]["from"]["accuracy"]
    assert start > 0.7 and all(row["val/pass_rate"] < start - 0.3 for row in rows[:3])
    assert [row["phase"] for row in rows] == ["compression"] * 3 + ["recovery"] and phases["compression"]["stopped"]
    assert rows[0]["length_reward"] < 0 == rows[3]["length_reward"] and rows[2]["refills"] == 1
    assert rows[2]["pass_rate"] < start - 0.3 < rows[3]["pass_rate"]  # the sampler got the earlier weights back
    assert rows[3]["logprob_gap"] < 1e-3  # and so did the trainer
    base = load_file(tmp_path / "desk_mastery/base/model/model.safetensors")
    harmed = rows[3]["val/pass_rate"] < start  # a batch that is all right has no gradient
    for handed_on in ("after_compression", "model")[: 1 + harmed]:
        torch.testing.assert_close(load_file(tmp_path / "rl" / handed_on / "model.safetensors"), base, atol=0, rtol=0)
