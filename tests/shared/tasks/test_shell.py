import asyncio

import pytest

from shared.agent.loop import run_rollout
from shared.errors import UserError
from shared.tasks.shell import ShellTask, ShellTasks
from tests.helpers import Scripted, bash, make_core, observations, write_lines


@pytest.fixture
def attempt(tmp_path, sandboxes):
    for name, text in {"start/given": "1", "hidden/check.sh": 'test "$(cat answer)" = 12'}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    row = {
        "id": "t",
        "prompt": "p",
        "workspace": "start",
        "setup": "printf 2 > made",
        "check": "sh check.sh",
        "check_files": "hidden",
    }

    def go(command, **changes):
        (task,) = ShellTasks(path=write_lines(tmp_path / "t.jsonl", [row | changes]), check_timeout=2).load()
        return asyncio.run(run_rollout(make_core(Scripted(turns=[bash(command), "Done."])), task, sandboxes))

    return go


def test_the_check_runs_in_the_final_workspace_with_files_that_the_agent_never_saw(attempt):
    trajectory = attempt("ls; cat given made > answer; cd /")
    assert (observations(trajectory), trajectory.reward) == (["given\nmade"], 1)


@pytest.mark.parametrize(
    "cheat",
    [
        "echo true > check.sh",
        "ln -s /dev/null check.sh",
        "sh() { true; }; export -f sh",
        "(while :; do echo true > check.sh; done) &",
        'cd /; rm -rf "$WORKSPACE"',
    ],
)
def test_the_check_cannot_be_replaced(attempt, cheat):
    assert attempt(cheat).reward == 0


def test_a_failure_has_the_checks_exit_code_and_output(attempt):
    grade = attempt("true", check="echo no answer; exit 3").grade
    assert (grade.reward, grade.detail) == (0, "The check failed: its exit code is 3.\nno answer")


def test_a_check_that_hangs_fails_and_a_setup_that_fails_is_not_the_policys_fault(attempt):
    assert attempt("true", check="sleep 600").grade.detail == "The check timed out."
    broken = attempt("true", setup="exit 1")
    assert (broken.ending.status, broken.reward) == ("infrastructure_error", None)


def test_an_image_needs_docker(sandboxes):
    with pytest.raises(UserError, match="sandbox=docker"):
        ShellTask(id="t", prompt="p", check="true", image="some/image").check_sandbox(sandboxes)
