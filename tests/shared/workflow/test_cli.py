import pickle
import subprocess
import sys

import pytest

from evaluate.report.stage import Report
from evaluate.stage import Evaluate
from shared.errors import UserError
from shared.run.folder import RunFolder
from shared.settings import flatten
from shared.workflow.building import build
from shared.workflow.composing import compose
from shared.workflow.steps import commands
from tests.helpers import ROOT, run, run_here, summary_of
from tests.offline_wandb import offline_run

CHAIN = """
description: Two steps.
overrides: [tasks=smoke, policy=endpoint, policy.model=m, logger=none, agent.max_steps=5]
steps:
  first: {stage: evaluate, label: 'A "b", c=[d]', overrides: [tasks.limit=1, agent.max_steps=6]}
  second:
    stage: evaluate
    overrides: [tasks.limit=1]
    inputs: {model.path: chain/first/model}
"""


@pytest.fixture
def own_configs(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/chain.yaml").write_text(CHAIN)
    return f"--config-dir={tmp_path}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Set tasks.path"),
        (["+experiment=smok"], "Did you mean smoke?"),
        (["tasks=smoke", "agent.max_step=3"], "Did you mean agent.max_steps?"),
        (["tasks=smoke", "agent.max_steps=0"], "agent.max_steps: Input should be greater than 0"),
        (["tasks=smoke", "compaction.keep_turns=few"], "In compaction: keep_turns"),
        (["tasks=smoke", "compaction=sometimes"], "Available options"),
        (["tasks=math", "tasks.path=absent.jsonl"], "There is no file absent.jsonl"),
        (["tasks=smoke", "sandbox=unsandboxed"], "Set model.path"),
        (["+experiment=smoke"], "Make it with: python -m rl +experiment=smoke step=rl"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_message(tmp_path, arguments, cause):
    assert cause in run("evaluate", *arguments, f"runs_dir={tmp_path}/runs", status=2).stderr
    assert not (tmp_path / "runs").exists()


def test_the_command_line_wins_over_the_step_and_the_step_over_the_experiment(own_configs):
    def steps(*arguments):
        return compose("evaluate", [own_configs, "+experiment=chain", *arguments]).agent.max_steps

    assert (steps("step=second"), steps("step=first"), steps("step=first", "agent.max_steps=7")) == (5, 6, 7)
    with pytest.raises(UserError, match="step=NAME: first, second"):
        steps()


@pytest.mark.slow
def test_an_experiment_runs_in_order_and_skips_what_is_finished(own_configs, endpoint, sandbox_choice, tmp_path):
    endpoint.answer = lambda _: "Done."
    arguments = "chain", own_configs, f"policy.base_url={endpoint.url}", sandbox_choice, f"runs_dir={tmp_path}/runs"
    run("shared.workflow", *arguments)
    assert summary_of(tmp_path / "runs/chain/second")["graded"] == 1
    assert RunFolder(tmp_path / "runs/chain/second").config()["model"]["path"] == f"{tmp_path}/runs/chain/first/model"
    assert RunFolder(tmp_path / "runs/chain/first").config()["label"] == 'A "b", c=[d]'
    assert run("shared.workflow", *arguments).stderr.count("already finished") == 2 and len(endpoint.requests) == 2


def test_an_override_goes_to_the_steps_that_have_it_and_never_replaces_an_input():
    overrides = ["train.lr=1", "algorithm=compactionrl", "model.path=mine", "seed=2"]
    train, evaluate = commands(["smoke"], overrides)
    assert (train.arguments[2:], evaluate.arguments[2:]) == (overrides, ["seed=2"])
    with pytest.raises(UserError, match=r"No step of smoke takes trian.lr=1. Did you mean train.lr\?"):
        commands(["smoke"], ["trian.lr=1"])


@pytest.mark.slow
def test_steps_that_share_a_section_get_only_their_own_keys_of_it():
    judge, added = ["judge.model=big", "judge=endpoint"], "+verl.trainer.balance_batch=false"
    steps = commands(["custom"], [*judge, "train.steps=3", "train.epochs=1", added])
    assert [step.arguments[2:] for step in steps] == [judge, ["train.epochs=1", added], ["train.steps=3"], []]


@pytest.mark.slow
def test_a_dry_run_lists_what_is_missing_and_touches_nothing(tmp_path):
    said = run("shared.workflow", "autocompact_qwen30b", "dry_run=true", f"runs_dir={tmp_path}/runs").stdout
    assert "8 NVIDIA GPUs" in said and "$OPENAI_API_KEY" in said
    said = run("rl", "+experiment=autocompact_qwen30b", "dry_run=true", f"runs_dir={tmp_path}/runs").stdout
    assert "Make it with: python -m sft +experiment=autocompact_qwen30b step=sft" in said
    assert not (tmp_path / "runs").exists()


def test_what_leaves_hydra_is_plain_and_resolved():
    stage, plain = build(compose("evaluate", ["tasks=smoke", "model=smoke"]), Evaluate)
    assert stage.run_name.startswith("evaluate/20") and not any("${" in str(value) for value in flatten(plain).values())
    assert b"omegaconf" not in pickle.dumps((stage, plain))


def test_a_folder_has_one_owner_and_is_never_someone_elses(tmp_path):
    folder = RunFolder(tmp_path / "run")
    with (
        folder.claim({"stage": "rl"}),
        pytest.raises(UserError, match="Another process"),
        folder.claim({"stage": "rl"}),
    ):
        pass
    (tmp_path / "model/weights").mkdir(parents=True)
    with pytest.raises(UserError, match="not a run folder"), RunFolder(tmp_path).claim({"stage": "rl"}):
        pass


@pytest.mark.parametrize(("cause", "status"), [("signal.raise_signal(signal.SIGTERM)", 130), ("pass", 1)])
def test_a_termination_that_a_library_turns_into_another_error_is_still_a_termination(cause, status):
    script = f"""
import signal
from shared.workflow.exits import exit_statuses
with exit_statuses():
    try:
        {cause}
    except KeyboardInterrupt:
        pass
    raise TypeError
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.returncode, "Traceback" in result.stderr) == (status, status == 1)


@pytest.mark.slow
def test_a_sweep_over_compaction_and_seeds_is_one_group_and_one_table(tmp_path, sandbox_choice):
    sweep = "--multirun", "compaction=none,fixed", "seed=0,1", "model=smoke", "repeats=1", "tasks.limit=8"
    run("evaluate", "+experiment=smoke", *sweep, sandbox_choice, f"runs_dir={tmp_path}")
    jobs = sorted(tmp_path.glob("smoke/evaluate/*"))
    assert [RunFolder(job).config()["compaction"].get("threshold") for job in jobs] == [8, 8, None, None]
    assert {offline_run(job).group for job in jobs} == {"smoke/evaluate"}
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/smoke]")
    table = (tmp_path / "report/tables/smoke-across-seeds.md").read_text()
    for choice, pair in (("fixed", jobs[:2]), ("none", jobs[2:])):
        (row,) = (line for line in table.splitlines() if line.startswith(f"| smoke/evaluate/compaction-{choice} |"))
        assert row.endswith("| {:.1f}, {:.1f} |".format(*(100 * summary_of(job)["pass_rate"] for job in pair)))


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_a_path_that_exists_is_one_path_whatever_commas_it_holds(form, tmp_path):
    folder = tmp_path / "Ann's runs, old"
    folder.mkdir()
    assert list(compose("evaluate.report", [f"runs={form.format(folder)}"]).runs) == [str(folder)]
    assert list(compose("evaluate.logs", [f"logs={form.format(folder)}"]).logs) == [str(folder)]
