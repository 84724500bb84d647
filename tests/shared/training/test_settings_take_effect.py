import math
import os
import subprocess

import pytest

from rl.stage import Rl
from sft.stage import Sft
from shared.errors import UserError
from shared.hardware import Hardware, gpu_sizes_gb
from shared.policy.model import Model
from shared.run.folder import RunFolder
from shared.run.logger import MetricsLog
from shared.training.progress import Progress, Validation
from shared.training.verl_config import compose_verl
from shared.verl_keys import KEYS
from shared.workflow.steps import commands
from tests.helpers import ROOT, typed


@pytest.mark.parametrize(
    ("kind", "override"),
    [
        (Rl, "verl.algorithm.adv_estimator=rloo"),
        (Rl, "verl.algorithm.rollout_correction.rollout_is=token"),
        (Rl, "verl.actor_rollout_ref.rollout.top_k=20"),
        (Rl, "verl.trainer.balance_batch=false"),
        (Rl, "verl.critic.optim.betas=[0.9,0.95]"),
        (Rl, "verl.actor_rollout_ref.actor.kl_loss_coef=0.1"),
        (Sft, "verl.trainer.save_freq=5"),
        (Sft, "verl.data.max_length=64"),
    ],
)
def test_a_verl_key_that_would_be_ignored_is_refused_by_name_in_a_dry_run(kind, override):
    with pytest.raises(UserError, match=override.partition("=")[0]):
        typed(kind, f"+{override}", "dry_run=true")


@pytest.mark.slow
def test_a_verl_key_goes_to_the_steps_that_read_it():
    of_sft, of_rl = "+verl.engine.forward_prefetch=true", "+verl.actor_rollout_ref.rollout.max_num_seqs=7"
    assert [step.arguments[2:] for step in commands(["custom"], [of_sft, of_rl])] == [[], [of_sft], [of_rl], []]
    with pytest.raises(UserError, match="adv_estimator"):
        commands(["smoke"], ["+verl.algorithm.adv_estimator=rloo"])


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), [("rl", "ppo_trainer"), ("sft", "sft_trainer_engine")])
def test_verl_has_every_key_that_may_be_set(stage, name, monkeypatch):
    monkeypatch.setattr("shared.training.verl_config._refuse_wrong_numbers", lambda *_: None)  # 7 suits few of them
    keys = [key.replace("*", "any") for key in KEYS[stage]]
    assert compose_verl(name, {}, dict.fromkeys(keys, 7), Model())


@pytest.mark.parametrize(
    ("visible", "sizes"),
    [("0", [10]), ("7, 2", [17, 12]), ("", []), ("-1", []), ("1,9,2", [11]), ("GPU-c3,GPU-c0", [13, 10])],
)
def test_only_the_gpus_that_the_run_may_use_are_counted(visible, sizes, tmp_path, monkeypatch):
    answers = "*uuid) seq -f GPU-c%g-ab 0 7;; *version) echo 580.65;; *) seq 10240 1024 17408;;"
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in {answers} esac\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    Hardware(device="cuda", devices_per_node=8).check(None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_sizes_gb() == sizes
    with pytest.raises(UserError, match="needs 8 NVIDIA GPUs"):
        Hardware(device="cuda", devices_per_node=8).check(None)


@pytest.mark.parametrize(
    ("value", "dry"), [("false", False), ("0", False), ("no", False), ("", False), ("1", True), ("true", True)]
)
def test_makes_dry_run_means_what_it_says(value, dry):
    make = ["make", "-n", "-o", "install", "run", "EXPERIMENT=smoke"]
    said = subprocess.run([*make, f"DRY_RUN={value}"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert ("dry_run=true" in said) == dry
    refused = subprocess.run([*make, f"DRY_RUN={value}x"], cwd=ROOT, capture_output=True, text=True)
    assert refused.returncode == 2 and "DRY_RUN is 1 or 0" in refused.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("loss", math.nan), ("grad_norm", math.inf), ("critic_grad_norm", math.nan)]
)
def test_a_step_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(name, value, tmp_path):
    folder, exported = RunFolder(tmp_path), []
    validation = Validation(every=1, share=0.1, max_tasks=1, at_start=False)

    def start():
        log = MetricsLog(folder, None)
        return Progress(folder, log, 2, 1, validation, "val/reward", max, lambda path, _: exported.append(path), [])

    progress = start()
    progress.checkpoints.of(1).mkdir(parents=True)
    progress.record_start({})
    progress.record({"step": 1, "loss": None, "val/reward": 0.1})  # as while a critic warms up
    progress.checkpoints.of(2).mkdir()
    with pytest.raises(UserError, match=f"{name} is {value} at step 2.*global_step_1"):
        progress.record({"step": 2, "loss": 0.5, name: value, "val/reward": 0.9})
    assert [row["step"] for row in start().rows] == [1]
    assert set(exported) == {progress.checkpoints.of(1)}
