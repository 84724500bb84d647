"""The steps of experiments, run side by side."""

import signal
import subprocess
import threading

import psutil
import pytest

from shared.cluster.threads import usable_cores
from tests.helpers import ROOT, command, run, summary_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(usable_cores()) < 2, reason="it needs two cores")]
EXPERIMENT = """
description: Two chains.
steps:
  first: {stage: evaluate, label: First, overrides: [policy.model=first]}
  other: {stage: evaluate, label: Other, overrides: [policy.model=other]}
  second: {stage: evaluate, label: Second, overrides: [policy.model=second], inputs: {model.path: ./first}}
"""


@pytest.fixture
def words(tmp_path, endpoint, sandbox_choice):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/two.yaml").write_text(EXPERIMENT)
    policy = [word for word in endpoint.as_policy() if not word.startswith("policy.model=")]
    here = f"--config-dir={tmp_path}", f"runs_dir={tmp_path}/runs", f"--report={tmp_path}/report"
    return "shared.workflow", "two", "--side-by-side", *here, *policy, sandbox_choice, "tasks=smoke", "tasks.limit=1"


def test_a_step_that_fails_stops_only_what_rests_on_it_and_the_same_command_resumes(words, endpoint, tmp_path):
    runs = tmp_path / "runs/two"
    (runs / "first.log").mkdir(parents=True)  # so that the step cannot start
    endpoint.answer = lambda _: "Done."
    failed = run(*words, status=2)
    assert "1 of 3 steps failed" in failed.stderr and "have no result: two/second." in failed.stderr
    assert "Other" in failed.stdout and "Second" not in failed.stdout and not (runs / "second").exists()

    (runs / "first.log").rmdir()
    assert "Second" in run(*words).stdout
    assert [request["model"] for request in endpoint.requests] == ["other", "first", "second"]
    assert all(summary_of(runs / step)["complete"] for step in ("first", "other", "second"))


@pytest.mark.parametrize("stop", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.soak)])
def test_two_steps_run_at_once_and_end_with_the_command(words, endpoint, stop):
    both_ask, ended = threading.Barrier(3), threading.Event()

    def answer(_):
        both_ask.wait(120)
        ended.wait(120)
        return "Done."

    endpoint.answer = answer
    with subprocess.Popen(command(*words), cwd=ROOT) as runner:
        try:
            both_ask.wait(120)
            started = psutil.Process(runner.pid).children(recursive=True)
            runner.send_signal(stop)
            assert runner.wait(60) == (130 if stop == signal.SIGINT else -stop)
            _, alive = psutil.wait_procs(started, timeout=20)
            assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        finally:
            ended.set()
            runner.kill()
