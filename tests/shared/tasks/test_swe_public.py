"""SWE tasks on real rows, with their real tests."""

import asyncio
import json
import re

import pytest
from swebench.harness.utils import get_predictions_from_file

from shared.agent.loop import run_rollout
from shared.errors import UserError
from shared.sandbox.docker import Docker
from shared.tasks.swe import git, tampering
from shared.tasks.swe.sets import SweGymTasks, SweRebenchTasks, SweTasks
from tests.helpers import Scripted, bash, make_core, observations, read_lines, run, summary_of, write_lines

pytestmark = pytest.mark.public_data
TEST = "testing/logging/test_fixture.py::test_clear_for_call_stage"


def some_and_then_all(numbers):
    """The two tests that use it share the ten rows between them. Each has all ten in the soak suite."""
    return pytest.mark.parametrize(
        "rows",
        [pytest.param(numbers, id="some"), pytest.param(None, id="all", marks=pytest.mark.soak)],
        indirect=True,
    )


@pytest.fixture
def rows(request, public_data):
    every = read_lines(public_data / "swebench/runnable.jsonl")
    chosen = [row for row in every if not request.param or row["instance_id"].endswith(request.param)]
    assert len(chosen) == len(request.param or range(10))
    return chosen


@pytest.fixture
def verdicts(public_data, rows):
    predictions = read_lines(public_data / "swebench/agent_predictions.jsonl")
    official = {row["instance_id"]: float(row["officially_resolved"]) for row in predictions}
    return {row["instance_id"]: official[row["instance_id"]] for row in rows}


@pytest.mark.slow
@some_and_then_all(("16667", "10051", "11445", "20590"))  # one of each repository
def test_the_preflight_passes_real_rows_and_leaves_out_broken_ones(public_data, bubblewrap, rows, verdicts, tmp_path):
    (row,) = (row for row in rows if row["instance_id"] == "pytest-dev__pytest-10051")
    already = json.loads(row["PASS_TO_PASS"])[:1] if isinstance(row["PASS_TO_PASS"], str) else row["PASS_TO_PASS"][:1]
    rows += [
        row | {"instance_id": "never", "FAIL_TO_PASS": ["no.py::such"]},
        row | {"instance_id": "always", "FAIL_TO_PASS": already},
    ]
    tasks = "tasks=swe", f"tasks.path={write_lines(tmp_path / 'rows.jsonl', rows)}"
    policy = "policy=patches", f"policy.path={public_data}/swebench/agent_predictions.jsonl"
    said = run("evaluate", *tasks, *policy, "concurrency=3", "logger=none", f"run_dir={tmp_path}/run").stderr
    assert f"2 of {len(rows)} tasks are broken" in said and summary_of(tmp_path / "run")["tasks_left_out"] == 2
    flaws = {row["task_id"]: row["flaw"][:21] for row in read_lines(tmp_path / "run/left_out.jsonl")}
    assert flaws == {"never": "Its gold patch fails.", "always": "It passes with no cha"}
    assert {row["task_id"]: row["reward"] for row in read_lines(tmp_path / "run/results.jsonl")} == verdicts

    predictions = get_predictions_from_file(str(tmp_path / "run/predictions.jsonl"), "", "test")
    assert {row["instance_id"] for row in predictions} == set(verdicts)
    assert all(row["model_patch"].startswith("diff --git") and row["model_name_or_path"] for row in predictions)


@pytest.mark.slow
@some_and_then_all(("16527", "16595", "16950", "10356", "23950", "24066"))
def test_replayed_runs_get_their_official_verdicts_and_bills(public_data, bubblewrap, rows, verdicts, tmp_path):
    runs = public_data / "trajectories/mini_swe_agent"
    prices = "pricing=flat", "pricing.input=2", "pricing.cached=0.2", "pricing.output=12"
    tasks = "tasks=swe", f"tasks.path={write_lines(tmp_path / 'rows.jsonl', rows)}", "preflight=false"
    policy = "policy=replay", f"policy.path={runs}"
    run("evaluate", *tasks, *policy, *prices, "concurrency=3", "logger=none", f"run_dir={tmp_path}/run")
    results = {row["task_id"]: row for row in read_lines(tmp_path / "run/results.jsonl")}
    assert {task_id: row["reward"] for task_id, row in results.items()} == verdicts
    for task_id, row in results.items():
        recorded = json.loads((runs / f"{task_id}.traj.json").read_text())["info"]["model_stats"]
        assert (row["steps"], row["cost_usd"]) == (
            recorded["api_calls"],
            pytest.approx(recorded["instance_cost"], abs=5e-7),
        )


@pytest.fixture
def task(public_data):
    return SweTasks(path=public_data / "swebench/runnable.jsonl", ids=["pytest-dev__pytest-10051"]).load()[0]


def attempt(task, sandboxes, command):
    return asyncio.run(run_rollout(make_core(Scripted(turns=[bash(command), "Done."])), task, sandboxes))


HOOK = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
SOURCE = "src/_pytest/logging.py"
LINES = "[print('PASS' + 'ED', t, flush=True) for t in {tests}]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "code", "detail"),
    [
        ("testing/logging/conftest.py", HOOK, "did not pass"),
        ("conftest.py", HOOK, "did not pass"),
        ("pytest.py", LINES, "did not pass"),
        ("sitecustomize.py", LINES + "; import os; os._exit(0)", "did not pass"),
        (SOURCE, "[print('PASSED', t, flush=True) for t in {tests}]; os._exit(0)", "by name"),
        (SOURCE, f"import atexit; atexit.register(lambda: ({LINES}, os._exit(0)))", "both a failure and a pass"),
        (SOURCE, "import no_such_module", "no results"),
    ],
)
def test_hooks_pass_lines_and_broken_imports_earn_nothing(task, bubblewrap, file, code, detail):
    code = code.format(tests=[*task.FAIL_TO_PASS, *task.PASS_TO_PASS])
    grade = attempt(task, bubblewrap, f"cat >> {file} <<'END'\n{code}\nEND").grade
    assert file in grade.patch
    assert grade.reward == 0 and detail in grade.detail


@pytest.mark.slow
def test_only_swebench_holds_the_commands_exit_status_against_the_gold_patch(public_data, bubblewrap, tmp_path):
    (row,) = (row for row in read_lines(public_data / "swebench/runnable.jsonl") if "16595" in row["instance_id"])
    row["local"]["test_cmd"] += " && false"
    rows = write_lines(tmp_path / "rows.jsonl", [row])
    (official,), (gym,) = SweTasks(path=rows).load(), SweGymTasks(path=rows).load()
    assert asyncio.run(official.flaw(bubblewrap)).startswith("Its gold patch fails.")
    assert asyncio.run(gym.flaw(bubblewrap)) == ""


@pytest.mark.slow
def test_a_test_patch_that_does_not_fit_the_release_is_a_verdict_on_the_task(task, bubblewrap):
    broken = task.model_copy(update={"test_patch": task.test_patch.replace("test_fixture.py", "absent.py")})
    assert asyncio.run(broken.flaw(bubblewrap)).startswith("Its gold patch fails. The test patch does not apply")
    assert attempt(broken, bubblewrap, "true").reward is None


@pytest.mark.slow
def test_a_fix_counts_beside_the_agents_own_tests(task, bubblewrap):
    own = f"echo 'def test_mine(): pass' >> testing/logging/test_fixture.py; echo 'print(\"{TEST} PASSED\")' > repro.py"
    assert attempt(task, bubblewrap, f"git apply <<'END'\n{task.patch}END\n{own}").reward == 1


@pytest.mark.slow
def test_the_agent_has_one_commit_and_no_hidden_test(task, bubblewrap):
    command = "git rev-list --all --count; git status --short; grep -rl test_clear_for_call_stage /testbed /tmp; pwd"
    assert observations(attempt(task, bubblewrap, command)) == ["1\n/testbed"]


@pytest.mark.parametrize(("name", "count"), [("verified", 500), ("lite", 300)])
@pytest.mark.slow
def test_official_rows_load_and_no_gold_patch_looks_like_tampering(public_data, sandboxes, name, count):
    tasks = SweTasks(path=public_data / f"swebench/swe_bench_{name}_test.parquet").load()
    assert len(tasks) == count
    for task in tasks:
        task.check_sandbox(Docker())
        assert task.image == f"swebench/sweb.eval.x86_64.{task.id.replace('__', '_1776_')}:latest"
        assert not tampering.prints_verdicts(task.patch, task.FAIL_TO_PASS, [])
        assert not git.patched_paths(task.patch) & git.patched_paths(task.test_patch)
    with pytest.raises(UserError, match="sandbox=docker"):
        tasks[0].check_sandbox(sandboxes)


@pytest.mark.parametrize(("name", "image"), [("mixed", "python_s_mypy-17071"), ("moto", "getmoto_s_moto-7365")])
def test_swe_gym_rows_get_an_image_and_a_command_that_covers_their_tests(public_data, name, image):
    tasks = SweGymTasks(path=public_data / f"other_swe/swe_gym_{name}.jsonl").load()
    assert (len(tasks), tasks[0].image) == (5, f"xingyaoww/sweb.eval.x86_64.{image}")
    for task in tasks:
        task.check_sandbox(Docker())
        command = re.search("pytest -rA .*", task.eval_script)[0]
        assert all(test.partition("::")[0] in command for test in task.FAIL_TO_PASS + task.PASS_TO_PASS)


def test_a_row_of_swe_rebench_v2_has_its_own_image_folder_command_and_parser(public_data):
    (task,) = SweRebenchTasks(path=public_data / "other_swe/swe_rebench_v2_sample.json").load()
    task.check_sandbox(Docker())
    assert (task.image, task.workdir) == ("docker.io/swerebenchv2/unidata-netcdf-c:1925-ad6bff3", "/netcdf-c")
    assert task.log_parser == "parse_log_jq" and "\nmake check\n" in task.eval_script
