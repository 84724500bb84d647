"""`make reproduce`: the order, what is skipped, and what is checked first."""

import re
import subprocess

import pytest

from shared.errors import UserError
from shared.workflow.building import build, kind_of
from shared.workflow.composing import compose
from shared.workflow.experiment import load_experiment
from shared.workflow.needs import needs
from shared.workflow.overview import skipped
from shared.workflow.runner import RunRequest, plan
from shared.workflow.steps import commands
from tests.helpers import ROOT, run, summary_of

EXPERIMENTS = {
    "late": """
steps:
  row: {stage: evaluate, label: Late, inputs: {model.path: early/row}}""",
    "early": """
steps:
  row: {stage: evaluate, label: Early}""",
    "large": """
steps:
  collect: {stage: collect, overrides: [judge=none]}
  sft: {stage: sft, overrides: [hardware=nodes], inputs: {data.path: large/collect}}
  row: {stage: evaluate, label: Large, inputs: {model.path: large/sft/model}}""",
    "circle": """
steps:
  row: {stage: evaluate, inputs: {model.path: circle/row}}""",
}


@pytest.fixture
def own(tmp_path, endpoint, sandbox_choice):
    (tmp_path / "experiment").mkdir()
    for name, steps in EXPERIMENTS.items():
        (tmp_path / f"experiment/{name}.yaml").write_text(f"description: One.{steps}")
    endpoint.answer = lambda _: "Done."
    here = f"--config-dir={tmp_path}", f"runs_dir={tmp_path}/runs", f"--report={tmp_path}/report", "logger=none"
    return *here, *endpoint.as_policy(), sandbox_choice, "tasks=smoke", "tasks.limit=2"


def chosen(target, *variables):
    """The experiments that make would pass on."""
    argv = ["make", "-n", "-o", "install", target, "DRY_RUN=1", *variables]
    said = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return re.search(r"shared.workflow --skip (.*?) --report", said)[1].split()


def test_a_study_names_a_seed_that_failed_and_reports_the_others(tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "$@"\ncase "$*" in *seed=1*) echo "error: it did not learn"; exit 2;; esac\n')
    python.chmod(0o755)
    make = ["make", "-o", "install", "study-sums", f"BIN={tmp_path}", f"RUNS={tmp_path}"]
    done = subprocess.run([*make, "SEEDS=0 1 2", "JOBS=1"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "Seed 1: error: it did not learn" in done.stderr
    assert "seed=2" in (tmp_path / "study_sums/seed-2.log").read_text()
    assert f"evaluate.report runs=[{tmp_path}/study_sums]" in done.stdout
    assert subprocess.run([*make, "SEEDS=0 2"], cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.slow
def test_steps_run_in_order_less_those_that_do_not_fit_and_end_in_a_report(own, endpoint, tmp_path):
    said = run("shared.workflow", "--skip", "late", "large", "early", *own, "late:tasks.limit=1").stdout
    assert re.findall(r"\+experiment=(\w+)", said) == ["early", "late"]
    assert [summary_of(tmp_path / f"runs/{name}/row")["graded"] for name in ("early", "late")] == [2, 1]
    assert "large/row (Large), as it needs large/sft." in said and "large/collect, as no step that uses it" in said
    assert "large/sft, as it needs 32 NVIDIA GPUs" in said and "Late" in (tmp_path / "report/index.html").read_text()
    run("shared.workflow", "--skip", "late", *own, "tasks.limit=1")  # its input is finished
    assert len(endpoint.requests) == 3


@pytest.mark.slow
def test_without_skip_a_step_that_does_not_fit_stops_the_whole_before_it_starts(own, endpoint):
    assert "32 NVIDIA GPUs" in run("shared.workflow", "early", "large", *own, status=2).stderr
    assert "Make it with: python -m evaluate +experiment=early" in run("shared.workflow", "late", *own, status=2).stderr
    assert not endpoint.requests


@pytest.mark.slow
def test_every_problem_is_named_before_anything_starts(own, endpoint, tmp_path):
    broken = "late:sandbox=docker", "late:sandbox.program=no-docker", "late:tasks.path=absent.jsonl"
    unset = "late:policy.model=???", "early:model.path=nobody/nothing", "late:policy.base_url=http://127.0.0.1:9/v1"
    hub = {"HF_ENDPOINT": endpoint.url, "HF_HUB_OFFLINE": "0"}
    said = run("shared.workflow", "--skip", "early", "late", *own, *broken, *unset, env=hub, status=2).stderr
    for cause in ("no-docker", "no absent.jsonl", "Set policy.model", "model nobody/nothing", "127.0.0.1:9/v1 failed"):
        assert cause in said
    assert not endpoint.requests and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("phases", "asked"), [("[reconstruct]", True), ("[prepare,continue]", False)])
def test_data_that_no_phase_reads_is_not_needed(phases, asked):
    stage = build(compose("memory", [f"phases={phases}", "passages.path=chats", "dry_run=true"]), kind_of("memory"))[0]
    assert ("chats" in {need.what for need in needs(stage, [])}) == asked


def test_steps_that_wait_for_each_other_are_refused(own, tmp_path):
    with pytest.raises(UserError, match="wait for each other: circle/row"):
        commands(["circle"], [], tmp_path)


@pytest.mark.parametrize("scale", ["full", "desk"])
def test_each_papers_experiments_hold_their_own_inputs_and_the_whole_has_every_published_row(scale):
    for paper in ("autocompact", "remory", "mastery"):
        names = chosen(f"reproduce-{paper}", f"SCALE={scale}")
        steps = [step for name in names for step in load_experiment(name).steps.values()]
        assert {source.partition("/")[0] for step in steps for source in step.inputs.values()} <= set(names)
    labels = {s.label for name in chosen("reproduce", f"SCALE={scale}") for s in load_experiment(name).steps.values()}
    papers = compose("evaluate.report", []).papers
    tables = [paper for paper in papers if scale == "full" or {"desk", "desk_sums"} & set(paper.beside)]
    missing = {label for paper in tables for label in paper.figures} - labels
    # `condition` labels SummHay's steps. The desk's window has no counterpart of 16K.
    assert missing == ({"Raw", "memory over summary"} if scale == "full" else {"AutoCompact at 16K"})


@pytest.mark.slow
def test_which_rows_a_machine_holds(tmp_path):
    names = "base_qwen30b", "autocompact_sft_qwen30b", "autocompact_qwen30b", "base_qwen8b", "browsecomp_glm"
    steps = plan(RunRequest(names, [f"runs_dir={tmp_path}"]))

    def held(*sizes):
        return {step.command.name for step in steps} - set(skipped(steps, sizes, nodes=1))

    assert held(24) == set() and held(79.6) == {"base_qwen8b/aime24", "base_qwen8b/aime25"}
    assert held(79.6, 79.6) - held(79.6) == {"base_qwen30b/evaluate", "base_qwen30b/polybench"}
    assert len(held(*[79.6] * 8)) == len(steps) - 2
    assert held(*[140.4] * 8) - held(*[79.6] * 8) == {"browsecomp_glm/summary"}  # its memory's experiment is not here
