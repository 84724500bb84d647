import asyncio
import json
import shlex
import subprocess
import uuid

import pytest

from evaluate.harbor.shell import ExecShell
from evaluate.harbor.stage import HarborRun
from evaluate.report.finding import find_runs
from shared.errors import UserError
from shared.sandbox.base import Workspace
from shared.trajectory.reading import read_trajectories
from tests.helpers import COMPACT, ROOT, bash, read_lines, run, run_here, summary_of
from tests.peers import install
from tests.shared.sandbox.engines import stand_in, with_image


@pytest.fixture(scope="module")
def docker(bubblewrap_problem, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docker")
    with with_image(stand_in(folder), folder) as docker:
        yield docker


@pytest.mark.slow
def test_a_shell_made_of_single_scripts_answers_as_the_long_lived_one(docker):
    commands = ["mkdir 'a b'; cd 'a b'; A=$'1\\n2'; export B=2; f() { echo f; }", 'echo "${PWD##*/}" "$A" $B; f', ""]
    commands += ["echo out; printf err >&2; (exit 7)", "cat", "exit 3", "set -e; false", "echo $A; false; echo on"]
    commands += [r"printf '\xff'; yes | head -c 50000; printf END", f"echo {'é' * 70_000} | wc -c", "a\0b"]
    commands += ["sleep 600 & job=$!", "kill -0 $job && echo alive", "echo before; sleep 600", "echo $B"]

    async def play(shell):
        results = [await shell.run(command, 1 if "before" in command else 60, 100) for command in commands]
        return [(result.text, result.exit_code, result.omitted) for result in results]

    async def both():
        async with docker.open(Workspace()) as sandbox:
            expected = await play(sandbox)
        async with docker.open(Workspace()) as sandbox:

            async def execute(script, seconds):
                process = await sandbox.spawn(["bash", "-c", script])
                said = await process.read_until(uuid.uuid4().hex.encode(), seconds, 1 << 20)
                await process.kill()
                return said.data.decode(errors="replace").strip()

            assert await play(ExecShell(execute)) == expected

    asyncio.run(both())


def trial(job, name, task, rewards, failure=None, **more):
    fields = {"task_name": task, "started_at": f"2026-01-01T00:00:0{name}", "verifier_result": {"rewards": rewards}}
    fields |= {"exception_info": failure and {"exception_type": failure, "exception_message": "m"}}
    (job / str(9 - name)).mkdir(parents=True)
    fields |= {"agent_result": {"n_input_tokens": 100, "n_output_tokens": 5}}
    fields |= {"reward_valid": bool(rewards) and failure in (None, "AgentTimeoutError"), **more}
    (job / str(9 - name) / "result.json").write_text(json.dumps(fields))
    (job / "result.json").write_text('{"n_total_trials": 6}')


def test_a_job_is_read_back_and_no_failure_of_the_infrastructure_scores(tmp_path):
    job = tmp_path / "job"
    trial(job, 0, "a", {"reward": 1, "other": 0})
    trial(job, 1, "a", {"score": 0.5}, "AgentTimeoutError")
    trial(job, 2, "b", {"reward": 0}, "ApiError", reward_valid=False)
    trial(job, 3, "b", {"reward": 0}, "RuntimeError")
    trial(job, 4, "c", None)
    (job / "8/verifier").mkdir()
    (job / "8/verifier/test-stdout.txt").write_text("." * 5000 + "1 failed")
    summary = run_here(HarborRun, tmp_path / "run", f"job_dir={job}", "benchmark=jobbench")
    rows = [
        (row["task_id"], row["repeat"], row["status"], row["reward"])
        for row in read_lines(tmp_path / "run/results.jsonl")
    ]
    assert (
        rows[:2] == [("a", 0, "finished", 1), ("a", 1, "time_limit", 0.5)]
        and [row[3] for row in rows[2:]] == [None] * 3
    )
    found = [summary[key] for key in ("pass_rate", "reward", "infrastructure_errors", "unfinished", "complete")]
    assert found == [0.5, 0.75, 3, 1, False] and summary["rollouts_with_estimated_usage"] == 5
    passed, failed = (each.grade.detail for each in read_trajectories(tmp_path / "run") if each.grade)
    assert (passed, failed) == ("", "The verifier did not pass it.\n" + "." * 1992 + "1 failed")
    assert [each.benchmark for each in find_runs([tmp_path / "run"], None)] == ["jobbench"]
    trial(job, 5, "c", {"x": 1, "y": 0})
    with pytest.raises(UserError, match="none is named `reward`"):
        run_here(HarborRun, tmp_path / "run", f"job_dir={job}", "benchmark=jobbench")
    trial(tmp_path / "older", 0, "a", {"reward": 1}, reward_valid=None)
    with pytest.raises(UserError, match=r"trial of Harbor 0\.26: reward_valid"):
        run_here(HarborRun, tmp_path / "of_older", f"job_dir={tmp_path}/older")
    with pytest.raises(UserError, match="not a Harbor job"):
        run_here(HarborRun, tmp_path / "other", f"job_dir={tmp_path}")


def make_task(folder, image, check, seconds=120):
    for name in ("environment", "tests"):
        (folder / name).mkdir(parents=True)
    (folder / "instruction.md").write_text(f"TASK-{folder.name}")
    (folder / "task.toml").write_text(f'[agent]\ntimeout_sec = {seconds}\n[environment]\ndocker_image = "{image}"\n')
    (folder / "tests/test.sh").write_text(
        f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
    )


@pytest.mark.peers
def test_harbor_runs_our_loop_and_a_lost_trial_runs_again(docker, endpoint, tmp_path):
    make_task(tmp_path / "tasks/serve", docker.image, "kill -0 $(cat /app/sub/pid)")
    make_task(tmp_path / "tasks/slow", docker.image, "[ -e /app/done ]", seconds=8)
    make_task(tmp_path / "tasks/wrong", docker.image, "false")
    turns = {
        "serve": [bash("mkdir sub; cd sub; sleep 600 & job=$!"), COMPACT, "NOTES", bash("echo $job > pid"), "Done."],
        "slow": [bash("touch done; sleep 100")],
        "wrong": [(500, {}, {}), "Done."],
    }
    endpoint.answer = lambda request: turns[request["messages"][1]["content"].split()[0].removeprefix("TASK-")].pop(0)
    ours = "--env=tests.peers.harbor_environment:Ours", f"--ek=program={docker.program}"
    program, policy = install.harbor(), [*endpoint.as_policy(), "policy.retries=0"]
    arguments = (
        f"program={program}",
        f"tasks_dir={tmp_path}/tasks",
        f"arguments={list(ours)}",
        f"run_dir={tmp_path}/run",
    )

    def outcomes():
        run("evaluate.harbor", *arguments, *policy, "logger=none", env={"HOME": str(tmp_path)})
        return {row["task_id"]: (row["status"], row["reward"]) for row in read_lines(tmp_path / "run/results.jsonl")}

    graded = {"serve": ("finished", 1), "slow": ("time_limit", 1)}
    assert outcomes() == graded | {"wrong": ("infrastructure_error", None)}
    assert outcomes() == graded | {"wrong": ("finished", 0)} and summary_of(tmp_path / "run")["complete"]
    assert len(read_trajectories(tmp_path / "run")[0].compactions) == 1 and not any(turns.values())
    (result,) = (json.loads(file.read_text()) for file in tmp_path.glob("run/harbor/serve*/result.json"))
    assert result["agent_result"]["n_input_tokens"] == 500

    turns["wrong"] = ["Done."]
    alone = program, "run", f"--path={tmp_path}/tasks/wrong", "--agent=evaluate.harbor.agent:Palimpsest", *ours
    env = {"HARBOR_TELEMETRY": "0", "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    for overrides, status in ((policy, 0), (["polcy=endpoint"], 1)):
        argv = *alone, f"--ak=overrides={shlex.join(overrides)}", f"--jobs-dir={tmp_path}/jobs"
        done = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
    assert "Did you mean" in " ".join((done.stdout + done.stderr).split()) and not turns["wrong"]
