import json

import pytest

from shared.trajectory.source import Files
from tests.collect.test_judge import KEEP, replace
from tests.endpoint import ScriptedEndpoint
from tests.helpers import COMPACT, bash, read_lines, run, summary_of, write_lines


def proposed(request):
    return request["messages"][1]["content"].rpartition('<entry kind="proposed')[2]


@pytest.mark.slow
def test_the_report_counts_before_filtering_and_sft_reads_only_what_was_kept(endpoint, sandbox_choice, tmp_path):
    rows = [{"id": name, "prompt": name, "check": "test -f made"} for name in ("passes", "fails", "confuses")]

    def answer(request):
        task = request["messages"][1]["content"]
        if request["model"] == "scripted":
            return "Done." if len(request["messages"]) > 2 else bash("early")
        if "confuses" in task:
            return "{"
        return (
            replace("continuation", bash("touch made" if "passes" in task else "true"))
            if "early" in proposed(request)
            else KEEP
        )

    endpoint.answer = answer
    tasks = "tasks=shell", f"tasks.path={write_lines(tmp_path / 't.jsonl', rows)}", sandbox_choice
    judge = *endpoint.as_policy("judge")[:2], "judge.model=judge", "judge.pricing={input:10,cached:1,output:100}"
    run("collect", *tasks, *endpoint.as_policy(), *judge, "logger=none", f"run_dir={tmp_path}/run")
    summary = summary_of(tmp_path / "run")
    assert summary["corrections"] == {"trigger": 0, "working_state": 0, "continuation": 2}
    assert (summary["unjudged"], summary["kept"], summary["yield"]) == (2, 1, pytest.approx(1 / 3))
    assert {cause: count for cause, count in summary["drops"].items() if count} == {"unjudged": 1, "failed": 1}
    assert summary["judge"]["cost_usd"] == pytest.approx((2 + 2 + 6) * (60 * 10 + 40 * 1 + 10 * 100) / 1e6)
    assert [trajectory.task_id for trajectory in Files(path=tmp_path / "run").trajectories()] == ["passes"]


@pytest.mark.slow
@pytest.mark.public_data
def test_on_real_rows_the_judge_sees_no_future_no_gold_patch_and_no_hidden_test(
    public_data, bubblewrap, endpoint, tmp_path
):
    turns = [
        bash("git log --oneline | wc -l; echo seen$((40 + 2))"),
        bash("touch REJECTED"),
        "NOTES",
        bash("ls; echo LATER"),
        "FINISHED",
    ]

    def policy(request):
        context = json.dumps(request["messages"])
        marks = ["seen42", 'compact()\\n```"}, {', "NOTES", "LATER"]
        return turns[
            max((i + 1 for i, mark in enumerate(marks) if mark in context[context.index('"user"') :]), default=0)
        ]

    endpoint.answer = policy
    rows = read_lines(public_data / "swebench/runnable.jsonl")
    with ScriptedEndpoint() as judge:
        judge.answer = lambda request: replace("trigger", COMPACT) if "REJECTED" in proposed(request) else KEEP
        options = (
            "compaction.keep_turns=0",
            "filters.keep_failed=true",
            "concurrency=3",
            "logger=none",
            f"run_dir={tmp_path}/run",
        )
        run(
            "collect",
            f"tasks.path={public_data}/swebench/runnable.jsonl",
            "preflight=false",
            *endpoint.as_policy(),
            *judge.as_policy("judge"),
            *options,
        )
    summary = summary_of(tmp_path / "run")
    assert (summary["kept"], summary["corrections"]["trigger"], summary["reviewed"]) == (10, 10, 50)
    for row in rows:
        sent = ["\n".join(message["content"] for message in request["messages"]) for request in judge.requests]
        sent = [text for text in sent if row["problem_statement"].strip() in text]
        future = ["seen42", "NOTES", "LATER", "FINISHED"]
        assert [[word in text for word in future].count(True) for text in sent] == [0, 1, 2, 3, 4]
        added = [line[1:].strip() for line in (row["patch"] + row["test_patch"]).splitlines() if line.startswith("+")]
        secrets = [
            line
            for line in added + json.loads(row["FAIL_TO_PASS"])
            if len(line) > 20 and line not in row["problem_statement"]
        ]
        assert secrets and not any(secret in text for secret in secrets for text in sent)
    for trajectory in Files(path=tmp_path / "run").trajectories():
        assert trajectory.grade.patch == "" and trajectory.turns[1].review.original.text == turns[1]
