import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluate.measures import MeasuredRollout, by_task, measure, score, where_both_score
from evaluate.summhay.agreement import Agreement
from evaluate.summhay.scoring import citations
from evaluate.summhay.stage import SummHay
from shared.errors import UserError
from shared.trajectory.reading import read_trajectories
from tests.endpoint import completion
from tests.helpers import make_core, run, run_here, summary_of, typed, write_lines

pytestmark = pytest.mark.slow

HAYSTACK = {
    "topic": "Tides",
    "documents": [
        {"document_text": "FIRST TEXT", "insights_included": ["moon"]},
        {"document_text": "SECOND TEXT", "insights_included": ["moon", "wind"]},
        {"document_text": "THIRD TEXT", "insights_included": ["sun"]},
    ],
    "subtopics": [
        {
            "subtopic_id": "why",
            "subtopic": "Causes",
            "query": "Why {tides}?",
            "insights": [{"insight_id": word, "insight": word} for word in ("moon", "wind", "sun")],
        }
    ],
}
ANSWER = "Here:\n\n- The moon [2][3].\n- Some wind [2]."


def model_and_judge(request):
    said = request["messages"][1 if request["messages"][0]["role"] == "system" else 0]["content"]
    if insight := re.search(r'kind="insight">\n(\w+)', said):
        line = re.search(rf"^(\d+): (- Some)?.*{insight[1]}", said, re.MULTILINE)
        return json.dumps(
            {"verdict": "partial" if line[2] else "full", "line": line[1]}
            if line
            else {"verdict": "none", "line": "NA"}
        )
    return "MORE NOTES" if "further notes" in said else "MY SUMMARY" if "about to be removed" in said else ANSWER


@pytest.fixture
def arguments(endpoint, tmp_path):
    endpoint.answer = model_and_judge
    return (
        f"data={write_lines(tmp_path / 'tides.json', [HAYSTACK])}",
        *endpoint.as_policy(),
        *endpoint.as_policy("judge"),
    )


@pytest.mark.parametrize(
    ("condition", "seen"),
    [("raw", {"THIRD TEXT"}), ("summary", {"MY SUMMARY"}), ("summary_plus", {"MY SUMMARY", "MORE NOTES"})],
)
def test_a_condition_decides_what_the_answer_is_written_from(endpoint, arguments, tmp_path, condition, seen):
    summary = run_here(SummHay, tmp_path / "run", *arguments, f"condition={condition}")
    # The moon is covered, with one of two citations right. The wind is half covered, and rightly cited.
    assert [summary[name] for name in ("coverage", "citation", "joint")] == pytest.approx([50, 75, 100 / 3])
    assert summary["judge"]["input_tokens"] == 300 and "pass_rate" not in summary
    *asked, answered = (request for request in endpoint.requests if len(request["messages"]) == 1)
    context = answered["messages"][0]["content"]
    assert {text for text in ("THIRD TEXT", "MY SUMMARY", "MORE NOTES") if text in context} == seen
    assert "Why {tides}?" in context and "3 bullets" in context and context.endswith("[3, 7].")
    assert [request["max_tokens"] for request in asked] == [16384, 3200][: len(asked)]
    assert all("Document 3:\nTHIRD TEXT" in request["messages"][0]["content"] for request in asked)


def test_a_cut_down_haystack_asks_only_for_what_it_holds(arguments):
    (query,) = typed(SummHay, *arguments, "tasks.documents=1").tasks.load()
    assert {key: set(insight.sources) for key, insight in query.insights.items()} == {"moon": {1}}


def test_an_empty_summary_is_not_answered_from_the_documents(endpoint, arguments, tmp_path):
    endpoint.answer = [""]
    assert run_here(SummHay, tmp_path / "run", *arguments, "condition=summary")["coverage"] == 0


def test_a_cut_off_summary_is_not_answered_from(endpoint, arguments, tmp_path):
    endpoint.answer = [completion("The moon is", "length")]
    summary = run_here(SummHay, tmp_path / "run", *arguments, "condition=summary")
    assert (summary["coverage"], summary["cut_off"], summary["statuses"]) == (0, 1, {"output_limit": 1})


def test_a_stored_answer_keeps_its_verdicts_unless_it_was_cut_off(endpoint, arguments, tmp_path):
    run_here(SummHay, tmp_path / "run", *arguments, "condition=raw")
    (query,), (trajectory,) = typed(SummHay, *arguments).tasks.load(), read_trajectories(tmp_path / "run")
    assert trajectory.grade.detail == "Some insights are not fully covered: 2 of 3.\n- wind\n- sun"
    calls = len(endpoint.requests)
    assert asyncio.run(query.grade_again(trajectory, None)).reward == pytest.approx(1 / 3)
    trajectory.events[-2] = trajectory.turns[-1].model_copy(update={"cut_off": True})
    again = asyncio.run(query.grade_again(trajectory, None))
    assert (again.reward, again.usage, len(endpoint.requests)) == (0, trajectory.grade.usage, calls)
    assert [part["coverage"] for part in again.parts.values()] == [0, 0, 0]


def test_a_query_that_the_judge_fails_on_is_in_no_score(endpoint, arguments, tmp_path):
    endpoint.answer = [ANSWER, *['{"verdict": "full", "line": 9}'] * 3, ANSWER, *['{"verdict": "full", "line": 3}'] * 3]
    summary = run_here(SummHay, tmp_path / "run", *arguments, "repeats=2", "concurrency=1", "max_failure_rate=0.5")
    assert (summary["coverage"], summary["infrastructure_errors"], summary["complete"]) == (100, 1, False)
    assert "from 1 to 3" in endpoint.requests[2]["messages"][-1]["content"]


@pytest.mark.public_data
def test_the_stored_answers_of_gpt_4o(public_data, tmp_path):
    data = f"data={public_data}/summhay"
    run("evaluate.summhay", data, "stored_system=gpt-4o", "logger=none", f"run_dir={tmp_path}/a")
    summary = summary_of(tmp_path / "a")
    assert [round(summary[name], 2) for name in ("coverage", "citation", "joint")] == [78.24, 21.36, 17.24]
    assert summary["intervals"]["joint"][0] < 17.24 < summary["intervals"]["joint"][1]
    with pytest.raises(UserError, match="Did you mean gpt-4o"):
        run_here(SummHay, tmp_path / "b", data, "stored_system=gpt4o")

    run_here(SummHay, tmp_path / "b", data, "stored_system=command-r")
    runs = [read_trajectories(tmp_path / name) for name in "ab"]
    both = [
        ours.grade.parts[key]["citation"]
        for ours, theirs in zip(*runs, strict=True)
        for key in ours.grade.parts
        if ours.grade.parts[key]["coverage"] and theirs.grade.parts[key]["coverage"]
    ]
    ours, _ = where_both_score(
        "citation", *(by_task(MeasuredRollout.of(t, make_core(None).pricing) for t in ts) for ts in runs)
    )
    assert measure(ours, {"f1": score("citation")})["f1"].value == pytest.approx(sum(both) / len(both))


@pytest.mark.public_data
def test_every_system_has_the_scores_of_the_authors_scorer(public_data):
    queries = typed(SummHay, f"data={public_data}/summhay").tasks.load()
    expected = json.loads((public_data / "summhay/expected_scores.json").read_text())
    assert len(expected) == 78
    for system, theirs in expected.items():
        parts = [part for query in queries for part in query.stored_grade(system).parts.values()]
        scores = {name: [part[name] for part in parts if name in part] for name in ("coverage", "citation", "joint")}
        ours = {name: 100 * sum(values) / len(values) for name, values in scores.items()}
        assert ours | {"insights": len(parts)} == pytest.approx(theirs, abs=0.01)


@pytest.mark.public_data
def test_a_judges_agreement_with_the_annotators_is_the_published_one(public_data, tmp_path):
    data = f"data={public_data}/summhay/eval_benchmark_data.json"
    assert round(run_here(Agreement, tmp_path, data, "stored_judge=prompted_gpt-4o")["pearson"], 3) == 0.716


def test_a_judge_of_ones_own_is_asked_as_in_the_benchmark(endpoint, tmp_path):
    labels = {"moon": "fully_covered", "wind": "partially_covered", "sun": "not_covered"}
    row = {"summary": ANSWER.split("\n"), "reference_insights": HAYSTACK["subtopics"][0]["insights"]}
    row["annotation"] = [{"insight_id": key, "coverage": label} for key, label in labels.items()]
    endpoint.answer, data = model_and_judge, write_lines(tmp_path / "labelled.json", [row])
    summary = run_here(Agreement, tmp_path / "run", f"data={data}", *endpoint.as_policy("judge"))
    assert (summary["pearson"], summary["insights"]) == (pytest.approx(1), 3)


@given(st.lists(st.sets(st.integers(0, 999), min_size=1)), st.text("[], 1٣²x"))
def test_citations_are_found_among_any_text(groups, noise):
    cited = set().union(*groups)
    assert citations("x".join(str(sorted(group)) for group in groups)) == cited
    assert citations(noise + "".join(str(sorted(group)) for group in groups) + noise) >= cited
