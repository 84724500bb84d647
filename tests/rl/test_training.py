"""verl's real trainer on a real Ray."""

import ipaddress
import os
import subprocess
from collections import defaultdict
from statistics import fmean

import numpy
import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from rl.stage import Rl
from shared.run.results import METRICS
from shared.trajectory.reading import read_trajectory
from shared.trajectory.segments import segments
from tests.helpers import ROOT, await_step, command, read_lines, run, summary_of, typed
from tests.offline_wandb import drawn, offline_run

pytestmark = pytest.mark.slow
FLAKY = "+experiment=smoke", "tasks._target_=tests.rl.flaky.FlakyTasks", "validation.share=0", "logger=none"
RAGGED = (  # rollouts get unequal numbers of segments
    "protocol.commands.blue='echo blue > paint; echo redredredredred'",
    "compaction.threshold=16",
    "agent.max_steps=4",
)
UNEVEN = *FLAKY, *RAGGED, "+tasks.lost=[3]", "train.max_failure_rate=0.5", "tasks.limit=6", "train.steps=1"
UNEVEN += "hardware.devices_per_node=2", "hardware.tokens_per_pass=256"
IMPORTABLE = {"PYTHONPATH": str(ROOT)}


def rollouts(folder, step):
    files = sorted(folder.glob(f"trajectories/step{step:05d}-[0-9]*.json"))
    return [(file.name.split("-")[1], read_trajectory(file)) for file in files]


def test_smoke_learns_across_an_interruption_on_loopback_alone(tmp_path, sandbox_choice):
    home, folder = tmp_path / "home", tmp_path / "smoke/rl"
    home.mkdir()
    env = {"HOME": str(home), "XDG_CACHE_HOME": f"{tmp_path}/cache", "XDG_CONFIG_HOME": f"{tmp_path}/config"}
    arguments = "+experiment=smoke", sandbox_choice, f"runs_dir={tmp_path}"
    with subprocess.Popen(command("rl", *arguments), cwd=ROOT, env=os.environ | env) as first:
        await_step(first, folder, 7)
        family = [psutil.Process(first.pid), *psutil.Process(first.pid).children(recursive=True)]
        pids = {process.pid for process in family}
        hosts = {link.laddr.ip for link in psutil.net_connections() if link.pid in pids}
        await_step(first, folder, 11)  # one past a checkpoint
        first.terminate()
        assert first.wait(120) == 130
    assert hosts and all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts), hosts
    assert not psutil.wait_procs(family, timeout=30)[1]
    before = read_lines(folder / "metrics.jsonl")

    run("shared.workflow", "smoke", *arguments[1:], env=env)
    rows = read_lines(folder / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1)) and rows[:10] == before[:10]
    assert (rows[10]["reward"], rows[10]["grad_norm"]) == (
        before[10]["reward"],
        pytest.approx(before[10]["grad_norm"], rel=1e-3),
    )
    assert max(row["logprob_gap"] for row in rows) < 1e-3
    logged = offline_run(folder)
    curve = [(row["step"], row["reward"]) for row in logged.history if "reward" in row]
    assert curve == [(row["step"], row["reward"]) for row in rows]  # the steps before the kill too, and each once
    assert logged.group == "smoke" and {*METRICS, *drawn("AutoCompact"), *drawn("Mastery gate")} - logged.metrics <= {
        "val/loss",
        "cost_usd",
        "encoder_cost_usd",
    }
    assert logged.tables and all(row["transcript"] for table in logged.tables for row in table)

    def reward_when_compacting(steps):
        return fmean(rollout.reward for step in steps for _, rollout in rollouts(folder, step) if rollout.compactions)

    assert reward_when_compacting(range(len(rows) - 2, len(rows) + 1)) - reward_when_compacting([1, 2, 3]) >= 0.3
    assert fmean(row["compacted"] for row in rows[-3:]) > 0.4  # 7 of its 12 tokens are words
    for _, rollout in rollouts(folder, 1):  # a random model's summary is cut off if it starts with a role's token
        (asked,) = (output for output in rollout.outputs if output.purpose == "summary")
        assert bool(rollout.compactions) == (not asked.cut_off and asked.text.strip() != "summary:")
    assert 0 < rows[0]["compacted"] < 1
    summary = summary_of(folder)
    trained = [rollout for row in rows for _, rollout in rollouts(folder, row["step"])]
    assert summary["trained_tokens"] == sum(len(output.sample.ids) for rollout in trained for output in rollout.outputs)
    results = read_lines(folder / "results.jsonl")
    assert sorted((row["step"], row["group"], row["repeat"]) for row in results) == sorted(
        (row["step"], int(group), rollout.repeat) for row in rows for group, rollout in rollouts(folder, row["step"])
    )
    assert summary["sampled_tasks"] == len({rollout.task_id for rollout in trained})
    assert summary["validation"]["best"] == max(row.get("val/reward", 0) for row in rows)
    assert not set(summary["held_out_tasks"]) & {r.task_id for step in (1, 2, 3, 4) for _, r in rollouts(folder, step)}
    assert summary_of(tmp_path / "smoke/evaluate")["pass_rate"] > rows[0]["reward"] + 0.3
    assert summary_of(tmp_path / "smoke/evaluate")["mean"]["compactions"] > 0.4
    assert AutoModelForCausalLM.from_pretrained(folder / "best") and list(folder.glob("wandb/offline-run-*/*.wandb"))
    assert not [path for path in home.rglob("*") if path.is_file() and "wandb" not in path.parts]


def plain_gradient(model, renderer, batch):
    """GRPO as the paper states it: one advantage for each graded rollout, and one mean over all sampled tokens."""
    groups = defaultdict(list)
    for group, rollout in batch:
        if rollout.reward is not None:
            groups[group].append(rollout)
    total, advantages = 0.0, []
    for group in groups.values():
        rewards = numpy.array([rollout.reward for rollout in group])
        scores = (rewards - rewards.mean()) / rewards.std(ddof=1) if numpy.ptp(rewards) else rewards * 0
        for rollout, advantage in zip(group, scores, strict=True):
            for segment in segments(rollout, renderer):
                ids = torch.tensor(segment.ids)
                logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
                total = total - advantage * logprobs[torch.tensor(segment.mask[1:]).bool()].sum()
                advantages += [advantage] * sum(segment.mask)
    (total / len(advantages)).backward()
    return -fmean(advantages), sorted(map(len, groups.values()))


def assert_is_plain_grpo(folder, lr):
    start = typed(Rl, *UNEVEN).model
    model, batch = start.load(AutoModelForCausalLM), rollouts(folder, 1)
    loss, group_sizes = plain_gradient(model, start.renderer, batch)
    graded = [rollout for _, rollout in batch if rollout.grade]
    assert group_sizes == [1, 7, 7, 7, 7, 7] and len({len(segments(r, start.renderer)) for r in graded}) > 1
    (row,) = read_lines(folder / "metrics.jsonl")
    assert (row["infrastructure_errors"], row["reward"]) == (12, pytest.approx(fmean(r.reward for r in graded)))
    assert row["length"] == pytest.approx(fmean(sum(len(o.sample.ids) for o in r.outputs) for r in graded))
    assert row["loss"] == pytest.approx(loss, abs=1e-5) and row["importance_capped"] == 0
    results = read_lines(folder / "results.jsonl")
    used, lost = ([each for each in results if each["used"] is side] for side in (True, False))
    assert [(each["reward"], each["advantage"], each["trained_tokens"]) for each in lost] == [(None, None, 0)] * 12
    weighted = sum(each["advantage"] * each["trained_tokens"] for each in used)
    assert row["loss"] == pytest.approx(-weighted / row["trained_tokens"], abs=1e-5) and len(used) == 36
    lengths = [len(segment.ids) for rollout in graded for segment in segments(rollout, start.renderer)]
    assert (row["longest_row"], row["batch_tokens"]) == (max(lengths), sum(lengths))
    assert row["longest_row"] < row["largest_pass"] <= 256
    assert row["grad_norm"] == pytest.approx(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)), rel=1e-4)
    torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.01).step()
    trained = AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    for ours, theirs in zip(model.parameters(), trained.parameters(), strict=True):
        clear = ours.grad.abs() > 1e-6  # Adam turns rounding noise into a whole step
        torch.testing.assert_close(theirs[clear], ours[clear], atol=lr / 100, rtol=0)


def test_an_update_on_two_ranks_equals_plain_grpo_whatever_the_segments_and_failures(tmp_path, sandbox_choice):
    run("rl", *UNEVEN, sandbox_choice, "train.lr=1e-2", f"run_dir={tmp_path}", env=IMPORTABLE)
    assert_is_plain_grpo(tmp_path, lr=1e-2)


@pytest.mark.soak
def test_each_job_of_a_sweep_makes_that_update_at_its_own_rate(tmp_path, sandbox_choice):
    run("rl", *UNEVEN, sandbox_choice, "--multirun", "train.lr=1e-3,1e-2", f"run_dir={tmp_path}", env=IMPORTABLE)
    assert_is_plain_grpo(tmp_path / "train.lr-0.001", lr=1e-3)
    assert_is_plain_grpo(tmp_path / "train.lr-0.01", lr=1e-2)


def test_too_many_lost_rollouts_stop_the_run_with_their_cause(tmp_path, sandbox_choice):
    done = run("rl", *FLAKY, sandbox_choice, "+tasks.lost=[0,1]", f"run_dir={tmp_path}", env=IMPORTABLE, status=1)
    assert "the disk is on fire" in done.stderr and not (tmp_path / "model").exists()


@pytest.mark.soak
def test_with_lora_the_sampler_the_trainer_and_the_export_are_one_model(tmp_path, sandbox_choice):
    arguments = "+experiment=smoke", sandbox_choice, "logger=none", "lora.rank=4", "train.steps=2", "train.lr=1e-2"
    run("rl", *arguments, "validation.at_start=false", f"run_dir={tmp_path}")
    assert max(row["logprob_gap"] for row in read_lines(tmp_path / "metrics.jsonl")) < 0.02  # verl merges to bf16
    start, trained = typed(Rl, *arguments).model, AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    for (name, old), new in zip(start.load(AutoModelForCausalLM).named_parameters(), trained.parameters(), strict=True):
        assert torch.linalg.matrix_rank(torch.atleast_2d(new - old), atol=1e-5) in (
            (1, 2, 3, 4) if "proj" in name else (0,)
        )
    for file in tmp_path.glob("trajectories/step00002-held_out-*.json"):  # sampled after the last update
        for segment in segments(read_trajectory(file), start.renderer):
            ids, sampled = torch.tensor(segment.ids), torch.tensor(segment.mask[1:]).bool()
            logprobs = trained(ids[None]).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
            torch.testing.assert_close(
                logprobs[sampled], torch.tensor(segment.logprobs[1:])[sampled], atol=0.02, rtol=0
            )
    assert (start.load(AutoModelForCausalLM)(ids[None]).logits - trained(ids[None]).logits).abs().max() > 0.2
