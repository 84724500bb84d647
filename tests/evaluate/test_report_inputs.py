"""A report's figures are those of its runs, whatever befell their folders, and only equal tasks are compared."""

import shutil

import numpy as np
import pytest

from evaluate.intervals import across_seeds
from evaluate.measures import MeasuredRollout, pass_within
from evaluate.report.stage import Report
from evaluate.stage import Evaluate
from shared.run.folder import RunFolder
from shared.trajectory.cost import Pricing
from tests.evaluate.test_report import rows_of, stored, story
from tests.helpers import ROOT, run_here, write_lines

MINUS, DASH = "\N{MINUS SIGN}", "\N{EN DASH}"
RATE = "Pass rate, %"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They take most of a small report's time."""
    monkeypatch.setattr("evaluate.report.charts.Chart.save", lambda chart, folder: None)


@pytest.fixture
def evaluate(endpoint, tmp_path):
    """Runs questions, each given as its text and its right choice. The policy always takes the first."""
    endpoint.answer = lambda request: "Answer: A"

    def go(label, file, questions, *more):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        rows = [{"question": text, "choices": ["a", "b"], "answer": answer} for text, answer in questions]
        tasks = "tasks=choice", f"tasks.path={write_lines(tmp_path / file, rows)}"
        run_here(
            Evaluate,
            tmp_path / "runs" / label,
            *tasks,
            *endpoint.as_policy(),
            f"label={label.partition('/')[0]}",
            *more,
        )
        return RunFolder(tmp_path / "runs" / label)

    return go


@pytest.fixture
def report(tmp_path):
    def build(*more, runs=tmp_path / "runs"):
        run_here(Report, tmp_path / "report", f"runs=[{runs}]", *more)
        return {file.stem: file for file in (tmp_path / "report/tables").glob("*.md")}

    return build


def questions(name, answers):
    return [(f"{name} {number}?", answer) for number, answer in enumerate(answers)]


def failing_files(folder):
    rows = folder.read_rows("results.jsonl")
    return [folder.trajectory_file(row["task_id"], row["repeat"]) for row in rows if not row["reward"]]


def as_version_1(folder):
    """Which stored no fingerprints."""
    (folder.path / "basis.json").unlink()


def test_the_rate_is_the_runs_own_when_trajectories_are_missing_damaged_or_replaced(evaluate, report, tmp_path):
    evaluate("Base", "set.jsonl", questions("q", [0, 1] * 3))
    folder = evaluate("Ours", "set.jsonl", questions("q", [0, 1] * 3), "pricing=autocompact")
    gone, damaged, replaced = failing_files(folder)
    gone.unlink()
    damaged.write_bytes(damaged.read_bytes()[:50])
    shutil.copy(min(set(gone.parent.iterdir()) - {damaged, replaced}), replaced)
    as_version_1(folder)
    table = report()["set-results"]
    rows = rows_of(table)
    assert rows["Ours"][RATE].startswith("50.0 ") and rows["Ours"]["Rollouts"] == "6"
    assert (rows[f"Ours {MINUS} Base"][RATE], rows[f"Ours {MINUS} Base"]["Tasks"]) == ("+0.0", "6")
    page = (tmp_path / "report/pages/2/index.html").read_text()
    for file in (gone, damaged, replaced):
        assert file.name in table.read_text().replace("\\", "") and file.name in page


def test_a_run_that_lost_its_rows_too_gets_no_rate(evaluate, report):
    folder = evaluate("Ours", "set.jsonl", questions("q", [0, 1] * 2))
    for file in [*failing_files(folder), folder.path / "results.jsonl"]:
        file.unlink()
    text = report()["set-results"].read_text()
    assert "100.0" not in text and "nothing is left of 2 of its rollouts" in text


@pytest.mark.parametrize("finished", [True, False])
def test_strays_beside_the_trajectories_are_passed_over(evaluate, report, finished):
    folder = evaluate("Ours", "set.jsonl", questions("q", [0, 1] * 2))
    file = min(set(folder.path.glob("trajectories/*")) - set(failing_files(folder)))
    for name in (f"{file.stem} copy.json", f"{file.stem} (1).json", f"{file.stem}-1.json"):
        shutil.copy(file, file.with_name(name))
    file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    file.with_name("notes.json").write_text("[]")
    if finished:
        story("of another run", 1).save(folder.trajectory_file("of another run", 0))
    else:
        (folder.path / "summary.json").unlink()
    row = rows_of(report(runs=file.parent)["set-results"])["Ours" if finished else "Ours (so far)"]
    assert row[RATE].startswith("50.0 ") and row["Rollouts"] == "4" and not any("@" in heading for heading in row)


@pytest.mark.parametrize("fingerprints", [True, False])
def test_files_of_one_name_with_other_tasks_are_not_paired(evaluate, report, fingerprints):
    folders = [
        evaluate("Before compression", "gsm8k/test.jsonl", questions("sum", [0] * 4)),
        evaluate("Mastery gate", "math/test.jsonl", questions("proof", [1] * 4)),
    ]
    for folder in () if fingerprints else folders:
        as_version_1(folder)
    tables = report()
    assert sorted(tables) == ["gsm8k-test-results", "math-test-results"]
    assert [len(rows_of(table)) for table in tables.values()] == [1, 1]


def test_of_one_named_set_only_the_equal_tasks_are_paired(evaluate, report):
    evaluate("Before compression", "a.jsonl", questions("q", [0, 1, 0, 0]), "tasks.name=set")
    edited = [*questions("q", [0, 1, 1]), ("Another question?", 1)]  # the third has another answer
    evaluate("Mastery gate", "b.jsonl", edited, "tasks.name=set")
    tables = report()
    gain = rows_of(tables["set-results"])[f"Mastery gate {MINUS} Before compression"]
    assert (gain[RATE], gain["Tasks"]) == ("+0.0", "2") and "2 ids name other" in tables["set-results"].read_text()
    (transfer,) = (table for name, table in tables.items() if name.startswith("transfer"))
    assert "| set | 2 | 50.0 (0.0 to 100.0) | 50.0 (0.0 to 100.0) | +0.0 |" in transfer.read_text()


@pytest.mark.parametrize("change", ["shuffled", "instruction", "version 1"])
def test_equal_tasks_are_paired_by_their_content(evaluate, report, change):
    asked = questions("q", [0, 0, 0, 1, 1, 1])
    base = evaluate("Base", "a/test.jsonl", asked)
    more = ["tasks.instruction=Choose."] if change == "instruction" else []
    evaluate("Ours", "b/test.jsonl", asked[::-1] if change == "shuffled" else asked, *more)
    if change == "version 1":
        as_version_1(base)
    gain = rows_of(report()["test-results"])[f"Ours {MINUS} Base"]
    assert (gain[RATE], gain["Tasks"]) == ("+0.0", "6")  # paired by row, the shuffled one would have an interval


@pytest.mark.parametrize(("benchmark", "rows"), [("terminal_bench", 3), ("harbor", 2)])
def test_another_agents_job_is_paired_by_name_only_on_a_named_benchmark(report, tmp_path, benchmark, rows):
    theirs, settings = story("t", 0), {"stage": "evaluate.harbor", "benchmark": benchmark}
    theirs.events[0] = theirs.opening.model_copy(update={"task": "In that agent's words."})
    stored(tmp_path / "runs/theirs", "Base", "", [theirs], job_dir="job", **settings)
    stored(tmp_path / "runs/ours", "Ours", "", [story("t", 1)], **settings)
    assert len(rows_of(report()[f"{benchmark}-results"])) == rows


def test_seeds_give_no_difference_between_systems_on_other_tasks(evaluate, report):
    for seed in (0, 1):
        for label, answers in (("Base", [0, 0, seed]), ("Ours", [1, 1, seed])):
            settings = "tasks.name=set", f"seed={seed}"
            evaluate(f"{label}/seed-{seed}", f"{label}.jsonl", questions(label, answers), *settings)
    table = report()["set-across-seeds"]
    assert list(rows_of(table)) == ["Base", "Ours"] and "Not compared" in table.read_text()
    assert "The seeds of Base were not all measured on the same tasks." in table.read_text()


def test_runs_of_format_version_1_are_paired_and_keep_their_recorded_cost(report, tmp_path):
    for name in "ab":
        shutil.copytree(ROOT / "tests/stored/v1/evaluate", tmp_path / "runs" / name)
    first, _, gain = rows_of(report()["tasks-results"]).values()
    assert float(first["Cost, \\$"]) == pytest.approx(9.135e-05, rel=1e-3) and gain["Tasks"] == "2"


def test_a_private_trajectory_is_measured_and_none_of_its_text_is_shown(report, tmp_path):
    secret, lost = (
        story(name, reward).model_copy(update={"private": True}) for name, reward in (("s", 1), ("l", None))
    )
    stored(tmp_path / "runs/mixed", "Mixed", "set", [secret, lost, story("open", 0)])

    def text():
        return "".join(file.read_text() for file in (tmp_path / "report").rglob("*.*") if file.is_file())

    assert rows_of(report()["set-results"])["Mixed"][RATE].startswith("50.0")
    assert "Task open" in text() and "Task s<" not in text() and "no disk" not in text()
    report("show_private=true")
    assert "Task s<" in text() and "no disk" in text()


def test_a_rate_stands_beside_its_cut_off_share_and_what_the_model_was_trained_with(report, tmp_path):
    stories = [story(name, 1).model_copy(update={"subset": name[0]}) for name in ("a1", "a2", "b1", "b2")]
    stories[0].events[1] = stories[0].events[1].model_copy(update={"cut_off": True})
    folder = stored(tmp_path / "runs/run", "Ours", "set", stories)
    folder.write_summary(folder.summary() | {"trained_on": ["a1", "a2"], "departures": ["prompts.system"]})
    tables = report()
    results = tables["set-results"].read_text()
    assert f"| {RATE} | Cut off, % |" in results and "| Ours | 100.0 | 25.0 (" in results
    assert "trained on: Ours 2." in results and "trained with, in prompts.system." in results
    assert "| a | 100.0 | 50.0 (" in tables["set-by-subset-pass-rate"].read_text()


def test_a_budget_in_tokens_needs_no_prices_and_counts_what_came_before_the_last_call():
    rollouts = [MeasuredRollout.of(story("t", 1), Pricing())]  # 700 in and 30 out, and then its last call
    assert [pass_within(budget, in_tokens=True)(rollouts) for budget in (730, 731)] == [(0, 1), (1, 1)]
    assert pass_within(1000)(rollouts) == (0, 0)


@pytest.mark.parametrize(("seeds", "shape"), [(2, (18, 2)), (3, (2, 18)), (3, (10, 10))])
def test_an_interval_across_seeds_stays_on_its_scale_and_covers_as_often_as_students(seeds, shape):
    rng, truth, covered = np.random.default_rng(0), shape[0] / sum(shape), 0
    for values in rng.beta(*shape, (500, seeds)).tolist():
        bounded, students = across_seeds(values, 0, 1), across_seeds(values)
        assert 0 <= bounded.low <= bounded.value <= bounded.high <= 1
        assert (bounded.low <= truth <= bounded.high) == (students.low <= truth <= students.high)
        covered += bounded.low <= truth <= bounded.high
    assert 0.91 <= covered / 500 <= 0.98
