import subprocess
import sys

import pytest

from tests.helpers import COMPACT, ROOT, bash, read_lines, run, summary_of, write_lines

PRICES = "pricing=flat", "pricing.input=2", "pricing.cached=0.2", "pricing.output=12"


def solver(request):
    """Does what the task says, compacts, and finishes."""
    messages = [message["content"] for message in request["messages"]]
    if "Write that summary" in messages[-1]:
        return "It is done."
    return "Done." if "It is done." in messages[1] else COMPACT if len(messages) > 2 else bash(messages[1])


@pytest.fixture
def tasks(tmp_path, sandbox_choice):
    rows = [
        {"id": "../right", "prompt": "touch a", "check": "test -f a"},
        {"id": "wrong", "prompt": "touch b", "check": "test -f a"},
        {"id": "broken", "prompt": "true", "check": "true", "setup": "echo no disk; false"},
    ]
    return (
        "tasks=shell",
        f"tasks.path={write_lines(tmp_path / 'my tâsks (1).jsonl', rows)}",
        sandbox_choice,
        "logger=none",
        "max_failure_rate=0.5",  # one of the three is broken
    )


@pytest.mark.slow
def test_results_summary_resumption_and_replay(endpoint, tasks, tmp_path):
    endpoint.answer = solver
    arguments = [*tasks, *PRICES, "repeats=2"]
    done = run("evaluate", *arguments, *endpoint.as_policy(), f"run_dir={tmp_path}/run")
    results = read_lines(tmp_path / "run/results.jsonl")
    assert [(row["task_id"], row["status"], row["reward"]) for row in results[::2]] == [
        ("../right", "finished", 1),
        ("wrong", "finished", 0),
        ("broken", "infrastructure_error", None),
    ]
    counts = {"steps": 3, "compactions": 1, "input_tokens": 400, "cached_tokens": 160, "output_tokens": 40}
    assert {name: results[0][name] for name in counts} == counts
    assert results[0]["cost_usd"] == pytest.approx((240 * 2 + 160 * 0.2 + 40 * 12) / 1e6)
    summary = summary_of(tmp_path / "run")
    assert (summary["pass_rate"], summary["infrastructure_errors"], summary["format_version"]) == (0.5, 2, 1)
    assert "no disk" in done.stderr and len(list((tmp_path / "run/trajectories").iterdir())) == 6
    assert len({request["seed"] for request in endpoint.requests}) == 16

    next((tmp_path / "run/trajectories").glob("wrong*")).unlink()
    run("evaluate", *arguments, *endpoint.as_policy(), f"run_dir={tmp_path}/run", "concurrency=1")
    assert len(endpoint.requests) == 16 + 4 and read_lines(tmp_path / "run/results.jsonl") == results

    refused = run("evaluate", *arguments, *endpoint.as_policy(), f"run_dir={tmp_path}/run", "seed=1", status=2)
    assert "seed: was 0, is 1" in refused.stderr

    replay = [*arguments, "policy=replay", f"policy.path={tmp_path}/run", "use_incomplete_inputs=true"]
    run("evaluate", *replay, f"run_dir={tmp_path}/replay")
    assert read_lines(tmp_path / "replay/results.jsonl") == results
    assert (
        "recorded with" in run("evaluate", *replay, "compaction=ignored", f"run_dir={tmp_path}/other", status=2).stderr
    )


@pytest.mark.slow
def test_a_run_that_graded_nothing_fails_and_can_be_corrected(endpoint, tasks, tmp_path):
    arguments = [*tasks, *endpoint.as_policy(), "tasks.limit=1", f"run_dir={tmp_path}/run"]
    endpoint.answer = lambda _: (401, {}, {})
    assert "401" in run("evaluate", *arguments, status=2).stderr
    endpoint.answer = lambda _: (400, {}, {"error": "no such parameter"})
    assert "no such parameter" in run("evaluate", *arguments, status=1).stderr
    endpoint.answer = solver
    run("evaluate", *arguments, "+policy.extra_body.seed=null")
    assert summary_of(tmp_path / "run")["pass_rate"] == 1 and "seed" not in endpoint.requests[-1]


@pytest.mark.slow
def test_a_sweep_gets_a_folder_for_each_job(endpoint, tasks, tmp_path):
    endpoint.answer = solver
    sweep = "--multirun", "compaction=auto,ignored", "agent.max_steps=4", "tasks.limit=1", f"run_dir={tmp_path}/sweep"
    run("evaluate", *tasks, *endpoint.as_policy(), *sweep)
    found = {folder.name: summary_of(folder)["mean"]["compactions"] for folder in (tmp_path / "sweep").iterdir()}
    assert found == {"compaction-auto": 1, "compaction-ignored": 0}


@pytest.mark.slow
def test_an_endpoint_needs_no_torch_verl_or_ray(endpoint, tasks, tmp_path):
    endpoint.answer = solver
    script = "import runpy, sys; runpy.run_module('evaluate', run_name='__main__'); print(*sys.modules)"
    argv = [sys.executable, "-c", script, *tasks, *endpoint.as_policy(), f"run_dir={tmp_path}/run"]
    loaded = subprocess.check_output(argv, cwd=ROOT, text=True).splitlines()[-1].split()
    assert "openai" in loaded and not {"torch", "verl", "ray", "transformers"} & set(loaded)
