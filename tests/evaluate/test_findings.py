"""What the first page concludes, against answers that are worked out by hand or by simulation."""

import csv
import html
import io
import json
import re

import numpy as np
import pytest
from scipy import stats

from evaluate.intervals import Measured, across_seeds, changes_across_seeds
from evaluate.measures import MeasuredRollout, metric
from evaluate.report.columns import percent
from evaluate.report.gaps import Gap
from evaluate.report.stage import Report
from evaluate.report.table import Cell, Table, counted
from shared.run.folder import RunFolder
from shared.trajectory.cost import Pricing
from shared.trajectory.record import Ending, Grade, Opening, Output, Trajectory, Usage
from shared.workflow.composing import compose
from tests.evaluate.test_report import rows_of, stored
from tests.helpers import run_here

MINUS = "\N{MINUS SIGN}"


def answer(task, passed, tokens=10, subset=""):
    events = [
        Opening(system="", task=f"Task {task}"),
        Output(text="A", usage=Usage(input_tokens=5, output_tokens=tokens)),
    ]
    grade = Grade(reward=passed)
    return Trajectory(task_id=f"t{task}", subset=subset, events=[*events, Ending(status="finished")], grade=grade)


FAILED, PASSED = ([MeasuredRollout.of(answer(0, passed), Pricing())] for passed in (0, 1))


def gap(*seeds, margin=None):
    """Each seed is our outcomes and theirs."""
    paired = [[{f"t{i}": PASSED if won else FAILED for i, won in enumerate(side)} for side in seed] for seed in seeds]
    return Gap("pass_rate", metric("pass_rate"), paired, margin)


def split(wins, losses, tasks):
    rest = [0] * (tasks - wins - losses)
    return [1] * wins + [0] * losses + rest, [0] * wins + [1] * losses + rest


@pytest.mark.parametrize(
    ("wins", "losses", "tasks", "margin", "verdict"),
    [
        (30, 5, 100, None, "better"),
        (5, 30, 100, 0.05, "worse"),
        (30, 5, 400, 0.2, "better, within the margin"),
        (10, 10, 100, None, "undecided"),
        (10, 10, 100, 0.05, "undecided"),  # 0, give or take 9 points
        (10, 10, 100, 0.15, "equal"),
        (14, 8, 100, 0.1, "not worse"),  # from -3 to 15
        (8, 14, 100, 0.1, "not better"),
        (5, 0, 100, None, "undecided"),  # a sign test gives 1/16
        (6, 0, 6, None, "better"),  # and 1/32
        (0, 0, 10, 0.05, "undecided"),
        (0, 0, 100, 0.05, "equal"),
    ],
)
def test_a_verdict(wins, losses, tasks, margin, verdict):
    assert gap(split(wins, losses, tasks), margin=margin).verdict == verdict


def test_seeds_that_agree_do_not_hide_that_the_tasks_are_few():
    found = gap(split(6, 4, 20), split(6, 4, 20), split(6, 4, 20))
    assert found.over_seeds.ends == pytest.approx((0.1, 0.1)) and found.verdict == "undecided"


def test_many_tasks_do_not_hide_that_the_seeds_disagree():
    found = gap(split(90, 0, 100), split(5, 0, 100), split(10, 0, 100))
    students = stats.ttest_1samp([0.9, 0.05, 0.1], 0).confidence_interval()
    assert found.over_tasks.excludes_zero and found.verdict == "undecided"
    assert found.effect.ends == pytest.approx((students.low, 1))


def test_a_change_across_seeds_is_that_of_the_means_and_its_interval_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        shared = rng.normal(100, 15, 5)
        ours, theirs = 0.6 * shared + rng.normal(0, 6, 5), shared + rng.normal(0, 6, 5)
        found = across_seeds(changes_across_seeds(ours, theirs))
        assert found.value == pytest.approx(ours.mean() / theirs.mean() - 1)
        covered += found.low <= -0.4 <= found.high
    assert 0.92 <= covered / 400 <= 0.98


def test_in_csv_a_formula_is_text_and_a_number_is_a_number():
    gain = percent("").cell(Measured(-0.12345, -0.2, 0.07), difference=True)
    labels = ["=1+1", " +SUM(A1)", "-2", "@x", 'a;=1,"b"']
    table = Table("T", ["=System", "Gain", "Tasks"], [[Cell(label), gain, counted(1200)] for label in labels])
    heading, *rows = csv.reader(io.StringIO(table.csv()[1:]), quoting=csv.QUOTE_NONNUMERIC)
    assert heading == ["'=System", "Gain", "Gain (low)", "Gain (high)", "Tasks"]
    assert [row[0] for row in rows] == ["'=1+1", "' +SUM(A1)", "'-2", "'@x", 'a;=1,"b"']
    assert rows[0][1:] == [-12.345, -20, 7, 1200]


def test_an_experiment_gives_its_steps_their_roles(tmp_path):
    step = {"stage": "evaluate", "role": "method", "against": ["A, b"], "margins": {"pass_rate": 0.03, "length": None}}
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(json.dumps({"description": "", "steps": {"evaluate": step}}))
    config = compose("evaluate", ["+experiment=mine", f"--config-dir={tmp_path}", "dry_run=true"])
    assert {key: config[key] for key in step} == step


@pytest.fixture
def row(tmp_path):
    """Stores a run in which the first so many of 30 tasks pass. The first ten are easy."""

    def store(label, passes, seed=0, tokens=10, **config):
        answers = [answer(task, task < passes, tokens, "easy" if task < 10 else "hard") for task in range(30)]
        return stored(tmp_path / f"runs/seed-{seed}/{label}", label, "set", answers, seed=seed, pricing={}, **config)

    return store


@pytest.fixture
def said(tmp_path, monkeypatch, capsys):
    """Builds the report, and gives the text of its findings. The terminal must say the same."""
    monkeypatch.setattr("evaluate.report.charts.Chart.save", lambda chart, folder: None)

    def build():
        run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/runs]", "max_trajectories=0")
        page = (tmp_path / "report/index.html").read_text()
        found = re.findall(r'<p class="(?:finding|grounds)">([^<]*)', page)
        printed = "".join(capsys.readouterr().out.split())
        assert all("".join(html.unescape(text).split()) in printed for text in found)
        return [html.unescape(text).strip().replace(MINUS, "-") for text in found]

    return build


@pytest.mark.slow
def test_a_method_is_set_against_its_best_rival_and_not_against_a_control(row, said, tmp_path):
    for seed, (ours, strong) in enumerate([(24, 12), (25, 12), (26, 12)]):
        row("Weak", 3, seed, role="rival")
        row("Ours", ours, seed, tokens=6 + seed, role="method", margins={"pass_rate": 0.1, "length": 0.1})
        row("Strong", strong, seed, role="rival")
        row("Ceiling", 30, seed, role="control")
    headline, grounds = said()
    assert headline.startswith("Ours beats its best rival, Strong, in pass rate by 43.3 points (")
    assert headline.endswith("with 30.0% fewer tokens out (5.2 to 54.8).")  # 4.303 times 10 over the root of 3
    assert "83.3% against 40.0%, on 30 tasks with 3 seeds" in grounds
    assert "In pass rate, the gain is beyond the margin of 10.0 points." in grounds
    assert "In tokens out, the gain may or may not be beyond the margin of 10.0%." in grounds
    assert grounds.index("margin") < grounds.index("Weak")  # or the margins would seem to be about the other rows
    hard = rows_of(tmp_path / "report/tables/set-hard-ours-against-the-others.md")
    assert [hard[name]["Pass rate, %"] for name in ("Ours", "Strong", "Ceiling (control)")] == ["75.0", "10.0", "100.0"]
    assert hard["Strong"]["Difference"].startswith("**+65.0** (")


@pytest.mark.slow
def test_a_saving_over_the_best_rival_does_not_hide_one_that_is_as_cheap_and_as_good(row, said):
    row("Ours", 20, tokens=5, role="method")
    row("Long", 21, role="rival")
    row("Short", 20, tokens=5, role="rival")
    assert said()[0].endswith("with 50.0% fewer tokens out, but in neither is it clearly better than Short.")


@pytest.mark.slow
def test_a_win_over_the_best_rival_names_a_row_that_was_given_no_role(row, said):
    row("Ours", 25, role="method")
    row("Weak", 5, role="rival")
    row("Forgotten", 28)
    headline, grounds = said()
    assert headline.startswith("Ours beats Weak") and grounds.endswith("Not compared, for want of a role: Forgotten.")


@pytest.mark.slow
def test_a_cost_that_differs_on_a_few_tasks_says_why_that_is_no_clear_difference(said, tmp_path):
    for label, tokens in (("Base", 10), ("Long", 20)):
        answers = [answer(task, True, tokens + task) for task in range(3)]
        stored(tmp_path / "runs" / label, label, "set", answers, pricing={})
    headline, grounds = said()
    assert "no clear difference in tokens out" in headline and "In tokens out they differ on only 3 tasks" in grounds


@pytest.mark.slow
def test_the_best_of_many_runs_is_not_taken_for_a_winner(row, said):
    row("Base", 10)
    row("Lucky", 16)
    for number in range(11):
        row(f"Job {number}", 10)
    headline, grounds = said()
    assert headline.startswith("Lucky, the best of 12, may beat Base in pass rate by 20.0 points (")
    assert "picking the best of 12 holds 0" in grounds


@pytest.mark.slow
def test_a_method_meets_only_the_rows_that_it_names_and_says_which_are_missing(row, said):
    row("Ours", 20, role="method", against=["Equal", "Typo"], margins={"pas_rate": 0.1})
    row("Equal", 20)
    row("Larger", 30, role="rival")
    headline, grounds = said()
    assert headline.startswith("Ours cannot be told apart from Equal in pass rate (+0.0 points)")
    assert "not here: Typo." in grounds and "margins for pas_rate are not used" in grounds


@pytest.mark.slow
def test_a_run_that_is_no_result_wins_nothing(row, said, tmp_path):
    never = {"complete": True, "no_result": {"compaction": "It never compacted."}}
    for seed in range(3):
        row("Base", 3, seed)
        row("Ours", 30 if seed == 2 else 20, seed, role="method")
    RunFolder(tmp_path / "runs/seed-2/Ours").write_summary(never)
    headline, grounds = said()
    assert headline.startswith("In the 2 seeds with a result, Ours beats Base in pass rate by 56.7 points")
    table = (tmp_path / "report/tables/set-ours-against-the-others.md").read_text()
    assert all("No result for Ours in 1 of 3 seeds" in text for text in (grounds, table))
    for seed in range(2):
        RunFolder(tmp_path / f"runs/seed-{seed}/Ours").write_summary(never)
    assert said() == ["No result for Ours.", "It never compacted."]
    assert list(rows_of(tmp_path / "report/tables/set-across-seeds.md")) == ["Base", "Ours (no result)"]


@pytest.mark.slow
def test_runs_that_are_going_are_shown_so_far_and_left_as_they_are(row, said, tmp_path):
    row("Base", 3)
    going = row("Ours", 20)
    (going.path / "summary.json").unlink()
    for task in range(15, 30):
        going.trajectory_file(f"t{task}", 0).unlink()
    begun = stored(tmp_path / "runs/begun", "Begun", "set", [])
    training = stored(tmp_path / "runs/rl", None, "", [], stage="rl")
    (training.path / "metrics.jsonl").write_text('{"step": 5, "val/reward": 0.5}\n{"step": 6, "val/rew')
    for folder in (begun, training):
        (folder.path / "summary.json").unlink()

    def files():
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "runs").rglob("*")}

    with going.claim(going.config()):  # its process holds the lock
        before = files()
        headline, grounds = said()
        assert files() == before
    assert headline.startswith("So far: Ours beats Base in pass rate by 80.0 points") and "on 15 tasks" in grounds
    result = rows_of(tmp_path / "report/tables/training-and-collection.md")["rl (so far)"]["Result"]
    assert result == "5 steps; val/reward 0.5 at step 5, not measured before training"


@pytest.mark.slow
def test_a_curves_summary_starts_before_its_training(said, tmp_path):
    folder = stored(tmp_path / "runs/memory", None, "", [], stage="memory")
    (folder.path / "checkpoints").mkdir()
    (folder.path / "checkpoints/start.json").write_text('{"val/reconstruct/kl": 9, "val/continue/kl": 8}')
    steps = [("reconstruct", 5, 7), ("reconstruct", 2, 6), ("continue", None, 3), ("continue", None, 1)]
    rows = [{"phase": phase, "val/reconstruct/kl": first, "val/continue/kl": then} for phase, first, then in steps]
    folder.write_rows("metrics.jsonl", [{"step": step, **row} for step, row in enumerate(rows, 1)])
    said()
    result = rows_of(tmp_path / "report/tables/training-and-collection.md")["memory"]["Result"]
    assert "reconstruct/kl 9 before training, 2 at step 2; val/continue/kl 6 before training, 1 at step 4" in result


@pytest.mark.slow
def test_runs_without_a_label_are_named_by_what_differs(said, tmp_path):
    fixed, auto = ({"_target_": f"shared.agent.compaction.{kind}"} for kind in ("Fixed", "Auto"))
    jobs = [(fixed, "a"), (auto | {"fallback": True}, "a"), (fixed, "b")]
    for number, (compaction, model) in enumerate(jobs):
        model = {"path": f"/models/{model}"}
        config = {"run_name": f"evaluate/2026-01-0{number}", "model": model, "policy": {"model": model}, "repeats": 1}
        stored(tmp_path / f"runs/{number}", None, "set", [answer(0, 1)], compaction=compaction, **config)
    said()
    names = [
        f"compaction={kind}, model.path={model}" for kind, model in [("Fixed", "a"), ("Auto", "a"), ("Fixed", "b")]
    ]
    assert list(rows_of(tmp_path / "report/tables/set-results.md"))[:3] == names
