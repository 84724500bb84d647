"""A run whose method never acted says so, and so does every run of its model."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from evaluate.report.stage import Report
from evaluate.stage import Evaluate
from shared.run.folder import RunFolder
from shared.run.no_result import find_causes, no_result
from tests.helpers import COMPACT, ROOT, bash, run_here, write_lines

pytestmark = pytest.mark.slow
LOOK = bash("seq 40")
SHORT = "compaction.keep_results=0", "compaction.batch=1"
STEP = {"rounds": 1, "grad_norm": 1.0, "gate_open": 0.0, "length_reward": 0.0}


@pytest.fixture
def evaluate(tmp_path, endpoint, sandbox_choice):
    """Runs one shell task, on which the model says these turns. It gives the causes in the summary."""
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"id": "one", "prompt": "Look.", "check": "true"}])

    def evaluated(turns, *arguments):
        said = iter(turns)
        endpoint.answer = lambda asked: "So far." if "Write that summary" in str(asked["messages"][-1]) else next(said)
        common = "tasks=shell", f"tasks.path={tasks}", sandbox_choice, *endpoint.as_policy()
        return run_here(Evaluate, tmp_path / "run", *common, *arguments)["no_result"]

    return evaluated


@pytest.mark.parametrize(
    ("turns", "arguments", "lacking"),
    [
        (["Done."], ["compaction=none"], None),
        (["Done."], ["compaction=auto"], "asked to compact"),
        ([LOOK, "Done."], ["compaction=auto", "compaction.threshold=5"], "asked to compact"),  # only the fallback
        ([LOOK, COMPACT, "Done."], ["compaction=auto"], None),
        ([LOOK, COMPACT, "Done."], ["compaction=auto", "compaction.max_compactions=0"], "was summarised"),
        ([LOOK, COMPACT, "Done."], ["compaction=ignored"], None),
        ([LOOK, "Done."], ["compaction=fixed"], "was summarised"),
        ([LOOK, "Done."], ["compaction=fixed", "compaction.threshold=5"], None),
        ([LOOK, LOOK, "Done."], ["compaction=masking"], "had its context edited"),
        ([LOOK, LOOK, "Done."], ["compaction=masking", *SHORT], None),
        ([LOOK, LOOK, "Done."], ["compaction=hybrid", *SHORT], "was summarised"),  # it is masking's row again
    ],
)
def test_each_compaction_must_have_done_its_own_work(evaluate, capsys, tmp_path, turns, arguments, lacking):
    causes = evaluate(turns, *arguments)
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert list(causes) == (["compaction"] if lacking else [])
    assert last_line.startswith(f"No result: No rollout of {tmp_path.name}/run {lacking}." if lacking else " ")


def test_a_finished_baseline_becomes_a_result_with_no_new_rollout(evaluate, endpoint, tmp_path):
    evaluate(["Done."])
    assert no_result(RunFolder(tmp_path / "run"))
    evaluate([], "must_compact=false")
    assert not no_result(RunFolder(tmp_path / "run")) and len(endpoint.requests) == 1


def test_a_question_has_nothing_to_compact(endpoint, tmp_path):
    endpoint.answer = lambda _: r"\boxed{B}"
    rows = write_lines(tmp_path / "rows.jsonl", [{"question": "Which?", "choices": ["a", "b"], "answer": 1}])
    summary = run_here(Evaluate, tmp_path / "run", "tasks=choice", f"tasks.path={rows}", *endpoint.as_policy())
    assert (summary["graded"], summary["no_result"]) == (1, {})


def trained(folder, reward, steps, **more):
    """A finished RL run of format version 1, with these rows of metrics."""
    stored = ROOT / "tests/stored/v1_interrupted/folders/autocompact_qwen30b/rl/config.yaml"
    config = yaml.safe_load(stored.read_text()) | {"length_reward": {"_target_": reward}}
    for name in ("model", "after_accuracy"):
        (folder / name).mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config | more))
    (folder / "summary.json").write_text(json.dumps({"format_version": 1, "complete": True}))
    write_lines(folder / "metrics.jsonl", [STEP | step for step in steps])
    return RunFolder(folder)


@pytest.mark.parametrize(
    ("reward", "steps", "said"),
    [
        ("LengthReward", [{}], None),
        ("LengthReward", [{"grad_norm": None}, {"grad_norm": 0.0}], "No step of my/rl had a gradient"),
        ("LengthReward", [{"grad_norm": 0.0, "pass_rate": 1.0}] * 2, None),  # it had nothing left to learn
        ("LengthReward", [{"grad_norm": 0.0, "pass_rate": rate} for rate in (1.0, 0.0)], "No step of my/rl had a"),
        ("Mastery", [{}, {}], "The gate of my/rl never opened"),
        ("Mastery", [{"phase": "accuracy", "gate_open": 0.5}, {"phase": "compression"}], "The gate of my/rl never"),
        ("Mastery", [{"phase": "accuracy"}], None),
        ("Mastery", [{"gate_open": 0.5}], "The length penalty of my/rl never applied"),  # all were equally long
        ("Mastery", [{}, {"gate_open": 0.5, "length_reward": -0.1}], None),
        ("Dapo", [{"gate_open": 0.5}], "The length penalty of my/rl never applied"),
        ("Truncation", [{}], "The length penalty of my/rl never applied"),
        ("Truncation", [{"status/output_limit": 0.5}], None),  # a question that is cut off has no reward to lose
    ],
)
def test_a_length_reward_must_have_applied_and_a_step_had_a_gradient(tmp_path, reward, steps, said):
    sentences = no_result(trained(tmp_path / "my/rl", f"rl.length_reward.{reward}", steps))
    assert [sentence[: len(said or "")] for sentence in sentences] == ([said] if said else [])


def test_a_report_names_the_seed_whose_training_is_no_result(tmp_path):
    for seed, norm in enumerate([1.0, 0.0]):
        steps = [{"step": 1, "grad_norm": norm}]
        trained(tmp_path / f"runs/seed-{seed}/my/rl", "rl.length_reward.LengthReward", steps, seed=seed)
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/runs]")
    page = (tmp_path / "report/index.html").read_text()
    assert "Seed 1: No step of my/rl had a gradient" in page and "Seed 0:" not in page


def test_a_model_hands_its_causes_on(evaluate, tmp_path):
    trained(tmp_path / "first", "rl.length_reward.Mastery", [{"rounds": 3}])
    for start, causes in (("model", ["length_reward"]), ("after_accuracy", [])):
        model = {"path": str(tmp_path / "first" / start)}
        second = trained(tmp_path / start, "rl.length_reward.LengthReward", [{}], model=model)
        assert set(find_causes(second)) == {"compaction", *causes}
    found = evaluate(["Done."], "compaction=none", f"model.path={tmp_path}/model/model")
    assert found == {
        "length_reward": f"The gate of {tmp_path.name}/first never opened: no group of rollouts was all right."
    }


@pytest.mark.parametrize(
    ("export", "kept_step", "is_said"), [("model", 4, True), ("model", 8, False), ("after_accuracy", 4, False)]
)
def test_a_compression_that_was_undone_is_a_result_that_says_so(evaluate, tmp_path, export, kept_step, is_said):
    rl = trained(tmp_path / "my/rl", "rl.length_reward.Mastery", [{"gate_open": 1.0, "length_reward": -0.1}])
    rl.write_summary(rl.summary() | {"curriculum": {"compression": {"from": {"step": 4}, "to": {"step": kept_step}}}})
    assert evaluate(["Done."], "compaction=none", f"model.path={rl.path / export}") == {}
    shutil.rmtree(rl.path)
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/run]")
    assert ("phase of my/rl kept none of its steps" in (tmp_path / "report/index.html").read_text()) == is_said


def test_a_run_that_was_moved_to_where_its_model_lay_is_read(tmp_path):
    moved = trained(tmp_path / "rl", "rl.length_reward.Mastery", [{}], model={"path": f"{tmp_path}/rl/model"})
    assert len(no_result(moved)) == 1


def test_the_last_releases_evaluation_is_judged_by_its_rows(tmp_path):
    folder = RunFolder(Path(shutil.copytree(ROOT / "tests/stored/v1/evaluate", tmp_path / "evaluate")))
    assert not no_result(folder)
    folder.write_rows("results.jsonl", [row | {"compactions": 0} for row in folder.read_rows("results.jsonl")])
    assert "was summarised" in no_result(folder)[0]
