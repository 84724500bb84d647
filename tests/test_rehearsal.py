"""`make rehearse`: the papers' own experiment files, run on a CPU."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from shared.policy.model import Model
from shared.rehearsal import __main__ as command
from shared.run.folder import RunFolder
from shared.settings import flatten
from shared.trajectory.reading import read_trajectories
from shared.trajectory.segments import segments
from shared.workflow.building import plain
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF
from shared.workflow.runner import RunRequest
from tests.helpers import ROOT, read_lines, run, summary_of

HEADLINE = "autocompact_qwen30b"
FULL_SCALE = sorted(file.stem for file in CONF.glob("experiment/*.yaml") if re.search("qwen|glm|gpu", file.stem))
OTHER_HARNESSES = [name for name in FULL_SCALE if re.match("terminal_bench|jobbench|automationbench", name)]
SWITCHES = ("precision", "fused_kernels", "gradient_checkpointing", "offload", "host_optimizer")


def rehearse(runs, *arguments):
    variables = f"VENV={Path(sys.prefix)}", f"EXPERIMENT={HEADLINE}", f"RUNS={runs}", f"ARGS={' '.join(arguments)}"
    done = subprocess.run(["make", "-o", "install", "rehearse", *variables], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def headline(public_data, tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    return runs / "rehearsal" / HEADLINE, rehearse(runs)


def routed(model, trajectories):
    """Each (layer, expert) that plain transformers picks just before a trained token."""
    weights, found = model.weights(), set()
    for segment in (each for trajectory in trajectories for each in segments(trajectory, model.renderer)):
        routers = weights(torch.tensor([segment.ids]), output_router_logits=True).router_logits
        predicts = torch.tensor([*segment.mask[1:], 0]).bool()
        for layer, logits in enumerate(routers):
            picked = logits[predicts].topk(weights.config.num_experts_per_tok).indices
            found |= {(layer, expert) for expert in picked.flatten().tolist()}
    return found


def unchanged(trained, control):
    """The matrices that are the same in both: by name, or an expert's as (layer, expert)."""
    ours, theirs = (Model(path=str(folder)).weights().state_dict() for folder in (trained, control))
    assert {weight.dtype for weight in ours.values()} == {torch.float32}
    same = {name for name, weight in ours.items() if weight.dim() == 2 and weight.equal(theirs[name])}
    for name in (name for name in ours if ".experts." in name):
        layer = int(name.split(".")[2])
        same |= {(layer, expert) for expert, weight in enumerate(ours[name]) if weight.equal(theirs[name][expert])}
    return same


def assert_all_moved(trained, control, trajectories):
    same, used = unchanged(trained, control), routed(Model(path=str(control)), trajectories)
    assert len(used) >= 4 and not same & used and not [name for name in same if isinstance(name, str)]


@pytest.mark.slow
@pytest.mark.public_data
def test_the_headline_runs_from_collect_to_evaluate_with_the_gpus_switches(headline):
    runs, said = headline
    assert "policy=local  (was vllm)" in said and "(was Qwen/Qwen3-Coder-30B-A3B-Instruct)" in said
    for stage in ("sft", "rl"):
        real, rehearsed = plain(compose(stage, [f"+experiment={HEADLINE}"]), True), RunFolder(runs / stage).config()
        assert [rehearsed["hardware"][key] for key in SWITCHES] == [real["hardware"][key] for key in SWITCHES]
        assert rehearsed["hardware"]["devices_per_node"] == 2 and rehearsed["train"]["lr"] == real["train"]["lr"]
        assert [row["grad_norm"] > 0 for row in read_lines(runs / stage / "metrics.jsonl")] == [True, True]
    architecture = Model(path=str(runs / "rl/model")).architecture
    assert (architecture.model_type, architecture.tie_word_embeddings) == ("qwen3_moe", False)
    collected = summary_of(runs / "collect")
    assert RunFolder(runs / "collect").config()["judge"]["api"] == "responses" and all(
        collected["corrections"].values()
    )
    assert collected["kept_compactions"] == collected["kept"] > 1 and summary_of(runs / "evaluate")["graded"] == 4
    assert summary_of(runs / "rl")["logprob_gap"] < 0.2  # bf16 beside fp32


@pytest.mark.slow
@pytest.mark.public_data
def test_the_rewards_are_the_swebench_graders_verdicts_on_the_models_patches(headline):
    rollouts = read_trajectories(headline[0] / "rl")
    fixed = [any("git apply" in turn.text for turn in rollout.turns) for rollout in rollouts]
    assert [rollout.reward for rollout in rollouts] == fixed and 0 < sum(fixed) < len(fixed)
    assert all("required tests did not pass" in each.grade.detail for each in rollouts if not each.reward)
    assert any(rollout.compactions for rollout in rollouts)


@pytest.mark.slow
@pytest.mark.public_data
def test_each_stage_moves_every_matrix_and_each_expert_that_got_a_token(headline):
    runs = headline[0]
    start = runs.parent / "public_stand_ins/qwen3_moe"
    held_out = summary_of(runs / "sft")["held_out_tasks"]
    lessons = [each for each in read_trajectories(runs / "collect/kept") if each.task_id not in held_out]
    assert_all_moved(runs / "sft/model", start, lessons)
    assert_all_moved(runs / "rl/model", runs / "sft/model", read_trajectories(runs / "rl"))


@pytest.mark.soak
@pytest.mark.public_data
def test_a_control_at_a_rate_of_zero_exports_the_model_that_it_started_from(headline, tmp_path):
    runs = headline[0]
    shutil.copytree(runs.parent, tmp_path / "rehearsal", ignore=shutil.ignore_patterns(HEADLINE))  # the stand-ins
    rehearse(tmp_path, "train.lr=0")
    control = tmp_path / "rehearsal" / HEADLINE / "rl/model"
    start = Model(path=str(runs.parent / "public_stand_ins/qwen3_moe")).weights().state_dict()
    assert all(weight.equal(start[name]) for name, weight in Model(path=str(control)).weights().state_dict().items())
    assert_all_moved(runs / "rl/model", control, read_trajectories(runs / "rl"))


@pytest.fixture(scope="module")
def shared_runs(tmp_path_factory):
    """So that a step which several experiments take as input runs once."""
    return tmp_path_factory.mktemp("runs")


@pytest.mark.soak
@pytest.mark.parametrize("name", [name for name in FULL_SCALE if name not in OTHER_HARNESSES])
def test_every_full_scale_experiment_rehearses_on_generated_rows(name, shared_runs, bubblewrap):
    run("shared.rehearsal", name, f"runs_dir={shared_runs}", env={"PALIMPSEST_DATA": "none"}, timeout=3600)
    steps = list((shared_runs / "rehearsal" / name).iterdir())
    assert steps and all(RunFolder(step).finished for step in steps)
    for step in steps:
        config = flatten(RunFolder(step).config())
        assert config["model.path"].startswith(str(shared_runs))
        if config["stage"] in ("sft", "rl", "memory"):
            assert read_lines(step / "metrics.jsonl")[-1]["grad_norm"] > 0


@pytest.mark.slow
def test_an_experiment_in_another_projects_harness_says_why_it_cannot(tmp_path):
    assert "own harness" in run("shared.rehearsal", "jobbench_qwen27b", f"runs_dir={tmp_path}", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.fixture
def in_process(monkeypatch):
    """For a rehearsal in this process, on generated rows. The variables that it sets are removed again."""
    for name in ("PALIMPSEST_DATA", "STAND_INS", "STAND_IN_JUDGE"):
        monkeypatch.setenv(name, "none")


@pytest.mark.slow
def test_a_dry_run_misses_a_file_of_the_users_and_no_stand_in(tmp_path, in_process, capsys):
    overrides = [f"runs_dir={tmp_path}", "tasks.path=absent.jsonl"]
    command.rehearse(RunRequest(["base_qwen8b"], overrides, dry_run=True))
    missing = capsys.readouterr().out.partition("Missing here:")[2].partition("The hub")[0]
    assert missing.split() == ["data:", "absent.jsonl"] and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_data_set_that_has_a_stand_in_is_not_asked_of_the_hub(tmp_path, in_process, monkeypatch):
    planned = []
    monkeypatch.setattr(command, "run_steps", lambda request, steps: planned.extend(steps))
    command.rehearse(RunRequest(["remory_qwen27b"], [f"runs_dir={tmp_path}"], dry_run=True))
    assert planned and not [need.what for step in planned for need in step.needs() if need.kind == "data"]
