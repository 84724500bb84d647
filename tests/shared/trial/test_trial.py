import json
import os

import pytest
import yaml

from shared.errors import UserError
from shared.ownership import whole_folder
from shared.run.folder import RunFolder
from shared.trial.measurement import measuring, to_try
from shared.trial.restart import restart
from shared.trial.steps import trial_steps, whole_steps
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF, load_experiment
from shared.workflow.runner import RunRequest
from tests.helpers import read_lines, run, summary_of, write_lines

SMALLER = "tasks.sample", "repeats", "train.", "critic.warmup", "curriculum.steps", "dynamic_sampling.max"
SMALLER += "filters.keep_all", "passages.", "histories.", "source.limit", "arguments", "prepared_dir", "keep_check"
SMALLER += ("trained_tasks",)  # one handful may be drawn for training and for validation
SMALLER += ("until",)  # two updates pass no check
SOME = "autocompact_qwen30b", "mastery_one_gpu"
EVERY = [
    pytest.param(file.stem, marks=pytest.mark.slow if file.stem in SOME else pytest.mark.soak)
    for file in sorted(CONF.glob("experiment/*.yaml"))
]


def experiment(folder, **fields):
    (folder / "experiment").mkdir(exist_ok=True)
    (folder / "experiment/mine.yaml").write_text(yaml.safe_dump({"description": "Mine.", **fields}, sort_keys=False))
    return "mine", f"--config-dir={folder}", f"runs_dir={folder}/runs"


def forecast_of(folder):
    stored = json.loads((folder / "runs/trial/mine/forecast.json").read_text())
    return stored | {"steps": {step["step"].removeprefix("mine/"): step for step in stored["steps"]}}


@pytest.mark.parametrize("name", EVERY)
def test_a_trial_of_a_shipped_experiment_is_small_and_keeps_the_real_parts(name):
    steps = trial_steps(RunRequest([name]))
    assert {step.command.name for step in steps} <= set(whole_steps(RunRequest([name]), steps))
    for step in steps:
        stage = step.stage
        assert all(each.override.lstrip("+").startswith(SMALLER) for each in step.command.replaced)
        assert str(stage.run_dir) == f"runs/trial/{step.command.name}"
        if getattr(stage, "tasks", None):
            assert stage.tasks.sample == 8
        if stage.stage == "rl":
            assert stage.steps == stage.train.ballast_step == 2 and stage.train.batch_size <= 8
            assert not (stage.critic and stage.critic.warmup_steps)
        if stage.stage == "sft":
            assert stage.train.max_steps == stage.train.epochs == stage.train.ballast_step == 2
        if stage.stage == "evaluate.branch":
            assert stage.source.limit == 8
        if stage.stage == "memory":
            assert stage.prepared_dir == stage.run_dir / "prepared"
            assert [train.steps(examples) for train in stage.train.values() for examples in (1, 10**6)] == [2] * 4


def test_an_override_describes_the_whole_run_unless_it_is_for_the_trial_alone(tmp_path):
    experiment(tmp_path, steps={"one": {"stage": "evaluate", "overrides": ["tasks=smoke"]}})
    request = RunRequest(["mine"], ["trial:tasks.sample=12", "tasks.sample=20", "concurrency=3", "repeats=5"], tmp_path)
    (trial,) = trials = trial_steps(request)
    whole = whole_steps(request, trials)["mine/one"]
    found = [(step.stage.tasks.sample, step.stage.concurrency, step.stage.repeats) for step in (trial, whole)]
    assert found == [(12, 3, 2), (20, 3, 5)]
    with pytest.raises(UserError, match=r"takes trial:tasks.smaple=3. Did you mean tasks.sample\?"):
        trial_steps(RunRequest(["mine"], ["trial:tasks.smaple=3"], tmp_path))


def test_another_harness_keeps_its_arguments_and_gets_a_handful_of_tasks(tmp_path):
    experiment(tmp_path, steps={"one": {"stage": "evaluate.harbor", "overrides": ["arguments=[--yes]"]}})
    (step,) = trial_steps(RunRequest(["mine"], [], tmp_path))
    assert list(compose("evaluate.harbor", step.command.arguments).arguments) == ["--yes", "--n-tasks=8"]


@pytest.mark.slow
def test_a_step_is_tried_again_if_its_settings_or_its_input_are_newer(tmp_path):
    second = {"stage": "sft", "inputs": {"model.path": "mine/first/model"}}
    steps = {"first": {"stage": "sft"}, "second": second, "apart": {"stage": "evaluate"}}
    experiment(tmp_path, steps=steps)

    def waiting(*overrides):
        found = to_try(trial_steps(RunRequest(["mine"], [f"runs_dir={tmp_path}", *overrides], tmp_path)))
        return {step.command.name.removeprefix("mine/"): step for step in found}

    for step in waiting().values():
        with measuring(step):
            RunFolder(step.stage.run_dir).write_summary({"complete": True})
    assert list(waiting()) == [] and list(waiting("train.lr=1")) == ["first", "second"]
    os.utime(tmp_path / "trial/mine/second/trial.json", (0, 0))
    assert list(waiting()) == ["second"]


def test_a_step_with_a_run_folder_of_its_own_is_refused(tmp_path):
    experiment(tmp_path, steps={"one": {"stage": "evaluate", "overrides": ["tasks=smoke", "run_dir=precious"]}})
    with pytest.raises(UserError, match="own run folder"):
        trial_steps(RunRequest(["mine"], [], tmp_path))


@pytest.mark.slow
def test_the_dollars_are_those_of_the_whole_run_and_a_failed_trial_goes_on(endpoint, tmp_path):
    rows = [{"id": n, "question": f"{n}?", "choices": ["a", "b"], "answer": 0} for n in range(40)]
    tasks = "tasks=choice", f"tasks.path={write_lines(tmp_path / 'tasks.jsonl', rows)}"
    prices = "pricing=flat", "pricing.input=1000", "pricing.output=2000"
    judge = *endpoint.as_policy("judge"), "judge.model=judge", "judge.pricing={input:1000,output:12000}"
    steps = {
        "collect": {"stage": "collect", "overrides": [*judge, "repeats=3"]},
        "evaluate": {"stage": "evaluate", "overrides": ["policy.model=other", "policy.retries=0"]},
    }
    arguments = experiment(tmp_path, overrides=[*tasks, *prices, *endpoint.as_policy(), "logger=none"], steps=steps)
    replies = {"judge": '{"verdict": "keep"}', "scripted": "Answer: B", "other": (500, {}, {"error": "down"})}
    endpoint.answer = lambda request: replies[request["model"]]

    assert "mine/evaluate failed. Until then:\n  peak" in run("shared.trial", *arguments, status=1).stdout
    assert len(list((tmp_path / "runs/trial/mine/collect/kept").iterdir())) == 16  # though every answer is wrong
    replies["other"], asked = "Answer: A", len(endpoint.requests)
    said = run("shared.trial", *arguments).stdout
    assert len(endpoint.requests) == asked + 8 and "would keep 0 of 16 runs (16 failed)" in said
    assert not (tmp_path / "runs/mine").exists()

    # Each call has 100 tokens in and 10 out: $0.12 for the policy, and $0.22 for the judge.
    forecast = forecast_of(tmp_path)
    assert list(forecast["steps"]["collect"]["dollars"].values()) == pytest.approx([120 * 0.34] * 2)
    assert list(forecast["totals"]["dollars"].values()) == pytest.approx([120 * 0.34 + 40 * 0.12] * 2)
    assert "$45.60" in said and forecast["totals"]["gpu_hours"]["high"] == 0

    run("shared.workflow", *arguments)
    whole = [summary_of(tmp_path / "runs/mine" / step) for step in steps]
    assert sum(summary["cost_usd"] for summary in whole) + whole[0]["judge"]["cost_usd"] == pytest.approx(45.6)
    records = sum(file.stat().st_size for file in (tmp_path / "runs/mine/evaluate").glob("trajectories/*"))
    records += (tmp_path / "runs/mine/evaluate/results.jsonl").stat().st_size
    assert forecast["steps"]["evaluate"]["disk_peak"]["high"] == pytest.approx(records, rel=0.02)

    asked = len(endpoint.requests)
    run("shared.trial", *arguments, "judge.attempts=2")  # only `collect` has that setting
    assert len(endpoint.requests) == asked + 32


SMOKE = load_experiment("smoke").overrides
AGENT = [word for word in SMOKE if word != "model=smoke"]


@pytest.mark.soak
def test_each_trainer_meets_the_window_and_ballast_changes_no_update(tmp_path, sandbox_choice):
    two_ranks = "hardware.devices_per_node=2", "hardware.tokens_per_pass=160"
    critic = "algorithm=compactionrl", "repeats=2", "validation.share=0"
    steps = {
        "collect": {"stage": "collect", "overrides": [*AGENT, "judge=none"]},
        "sft": {"stage": "sft", "overrides": [*two_ranks, "rows.max_tokens=80"]},
        "rl": {"stage": "rl", "overrides": [*AGENT, *two_ranks, *critic], "inputs": {"model.path": "mine/sft/model"}},
    }
    steps["sft"]["inputs"] = {"data.path": "mine/collect"}
    arguments = *experiment(tmp_path, overrides=["model=smoke", "logger=none"], steps=steps), sandbox_choice
    run("shared.trial", *arguments)
    run("shared.trial", *arguments[:2], sandbox_choice, f"runs_dir={tmp_path}/plain", "trial:+train.ballast_step=3")

    # On each of two ranks: 2 x 160 tokens in rows of 80. Or 2 x 128 in rows of 64, and 3 x 53 to use the whole budget.
    for step, window, added, fullest in (("sft", 80, 2 * 320, 160), ("rl", 64, 2 * (256 + 159), 159)):
        filled, plain = (read_lines(tmp_path / f"{runs}/trial/mine/{step}/metrics.jsonl") for runs in ("runs", "plain"))
        assert len(filled) == 2 and filled[0]["longest_row"] < filled[1]["longest_row"] == window
        assert filled[1]["batch_tokens"] == plain[1]["batch_tokens"] + added
        assert fullest <= filled[1]["largest_pass"] <= 160 and plain[1]["grad_norm"] > 0
        for name in {"loss", "grad_norm", "critic_loss"} & set(plain[1]):
            assert filled[1][name] == pytest.approx(plain[1][name], rel=1e-3, abs=1e-6)
        assert forecast_of(tmp_path)["steps"][step]["measured"]["longest_row"] == window


@pytest.mark.soak
def test_a_memory_meets_its_window_and_a_handful_with_no_compaction_stops_nothing(tmp_path):
    memory = "passages=desk", "histories=[desk]", "prompts=desk", "agent.context_window=200", "sampling.max_tokens=8"
    memory += "compaction.keep_turns=0", "network.layers=2", "network.block=64", "network.slots=4"
    facts = "+world=desk_facts", "compaction=remory", "compaction.keep_turns=0", "sampling.temperature=1"
    facts += ("protocol=smoke",)  # in which a turn of one word does not end the rollout
    branch = *facts, "tasks=desk_facts", "play=true", "compaction.threshold=16"
    model = "model=desk_facts", "+model.scratch.one_word_replies=true"  # or no summary would be whole
    network = {"compaction.memory.path": "mine/memory/model"}
    steps = {"memory": {"stage": "memory", "overrides": [*memory, "hardware.tokens_per_pass=400"]}}
    for name, threshold in (("short", 127), ("long", 16)):
        overrides = [*facts, f"compaction.threshold={threshold}"]
        steps[name] = {"stage": "evaluate", "overrides": overrides, "inputs": network}
        inputs = network | {"source.path": f"mine/{name}"}
        steps[f"{name}_branch"] = {"stage": "evaluate.branch", "overrides": list(branch), "inputs": inputs}
    run("shared.trial", *experiment(tmp_path, overrides=[*model, "logger=none"], steps=steps))

    forecast, rows = forecast_of(tmp_path), read_lines(tmp_path / "runs/trial/mine/memory/metrics.jsonl")
    assert [row["longest_row"] == 200 for row in rows] == [False, False, False, True]
    assert list(forecast["not_tried"]) == ["mine/short_branch"] and "long_branch" in forecast["steps"]
    parts = {part["name"]: part["how"] for part in forecast["steps"]["memory"]["parts"]}
    assert parts["updates to reconstruct"].startswith("99, each")  # 6,400 passages less 100, in batches of 64


def test_a_restart_deletes_the_models_and_loses_no_file_of_the_users(tmp_path):
    folder = RunFolder(tmp_path)

    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)

    def attempt():
        with folder.claim({"stage": "memory"}):
            folder.holds_work()
            for name in ("model", "checkpoints/global_step_2"):
                with whole_folder(tmp_path / name) as draft:
                    (draft / "weights").touch()
            write("metrics.jsonl", "prepared/reply.json")

    assert restart(folder, "memory") is None
    attempt()
    write("slurm-7.out", "model/mine.gguf", "checkpoints/global_step_2/notes.txt")
    with folder.claim({"stage": "memory"}), pytest.raises(UserError, match="Another process"):
        restart(folder, "memory")
    assert restart(folder, "memory") == tmp_path / "earlier-1"
    left = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("[!.]*") if file.is_file()}
    moved = "model/mine.gguf", "checkpoints/global_step_2/notes.txt", "metrics.jsonl", "prepared/reply.json"
    assert left == {"slurm-7.out", *(f"earlier-1/{name}" for name in moved)}
    attempt()
    assert restart(folder, "memory") == tmp_path / "earlier-2" and (tmp_path / "earlier-1/model/mine.gguf").exists()
