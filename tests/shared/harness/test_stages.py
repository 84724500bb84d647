"""What the other stages make of rollouts that ran behind an outside harness."""

import json
import re

import pytest

from collect.judge import transcript
from collect.stage import Collect
from evaluate.stage import Evaluate
from sft.stage import Sft
from shared.run.lineage import Lineage
from shared.trajectory.record import Edit, Observation, Opening, Output, Replacement, Trajectory
from tests.endpoint import ScriptedEndpoint
from tests.helpers import run, run_here, typed, write_lines
from tests.shared.harness.test_program import BEHIND_CLIENT


@pytest.fixture
def on_task(tmp_path, endpoint, bubblewrap):
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"id": "a", "prompt": "Make the file a.", "check": "test -f a"}])
    return "tasks=shell", f"tasks.path={tasks}", *endpoint.as_policy()


@pytest.mark.slow
def test_a_judge_corrects_a_harness_s_turns_and_sft_trains_on_what_ran(on_task, endpoint, tiny_model, tmp_path):
    endpoint.answer = ["$ touch wrong", "$ ls", "Done."]
    keep = {"verdict": "keep"}
    wrong_form, right_form = (
        {"verdict": "replace", "kind": "continuation", "replacement": text}
        for text in ("```bash\ntouch a\n```", "$ touch a")
    )
    with ScriptedEndpoint() as judge:
        judge.answer = list(map(json.dumps, [wrong_form, right_form, keep, keep]))
        summary = run_here(Collect, tmp_path / "run", *on_task, *BEHIND_CLIENT, *judge.as_policy("judge"))
    assert (summary["kept"], summary["corrections"]["continuation"]) == (1, 1)
    assert endpoint.requests[-1]["messages"][-1]["content"] == "Output: a\n"

    sft = typed(Sft, f"model.path={tiny_model.folder}", f"data.path={tmp_path}/run")
    (row,) = sft.rows.build(sft.data.trajectories(), tiny_model.renderer, None).rows
    trained = tiny_model.renderer.tokenizer.decode(row.ids[row.mask == 1], skip_special_tokens=True)
    assert trained == "$ touch a$ lsDone."


def test_the_judge_is_told_what_an_edit_hides():
    events = [Opening(system="", task="t"), Output(text="ls"), Observation(text="a.py")]
    before = transcript(Trajectory(task_id="t", events=events))
    edit = Edit(replacements=[Replacement(positions=[2], text="(hidden)")])
    added = transcript(Trajectory(task_id="t", events=[*events, edit])).removeprefix(before)
    assert re.findall(r'(?s)kind="edit: (.*?)">\n(.*?)\n</', added) == [
        ("the agent no longer sees the entries that start so", "a.py"),
        ("it sees this in their place", "(hidden)"),
    ]


def test_a_model_remembers_its_harness(tmp_path):
    behind = typed(Evaluate, "tasks=smoke", *BEHIND_CLIENT).habits
    Lineage().after("rl", {}, [], behind).write(tmp_path)
    trained_with = Lineage.in_folder(tmp_path).habits
    assert trained_with.harness == "command" and "client.py" not in (tmp_path / "palimpsest.json").read_text()
    assert trained_with.departures(behind) == []
    assert trained_with.departures(typed(Evaluate, "tasks=smoke").habits) == ["harness"]


@pytest.mark.slow
def test_the_report_says_when_it_pairs_runs_of_two_harnesses(on_task, endpoint, tmp_path):
    endpoint.answer = lambda request: "Done."
    run_here(Evaluate, tmp_path / "runs/ours", *on_task, "label=ours", "must_compact=false")
    run_here(Evaluate, tmp_path / "runs/theirs", *on_task, *BEHIND_CLIENT, "label=theirs", "must_compact=false")
    run("evaluate.report", f"runs=[{tmp_path}/runs/ours,{tmp_path}/runs/theirs]", f"run_dir={tmp_path}/report")
    assert "theirs and ours ran behind different harnesses" in (tmp_path / "report/index.html").read_text()
