"""Every shipped experiment has a plan, compares like with like, and fits its own hardware.

These tests share one file, and so one process, in which each step is composed once.
"""

import re
from collections import defaultdict
from functools import cache

import pytest

from shared.agent.compaction import NearTheEnd
from shared.settings import flatten
from shared.sizing.estimate import GIB, MemoryKind, amount
from shared.sizing.machine import Machine
from shared.workflow.building import build, kind_of
from shared.workflow.composing import compose
from shared.workflow.differences import FREE_KEYS
from shared.workflow.experiment import experiment_files, load_experiment
from tests.helpers import ROOT

pytestmark = pytest.mark.slow
EXPERIMENTS = {name: load_experiment(name) for name in experiment_files()}
STEPS = {f"{name}/{step}": each for name, experiment in EXPERIMENTS.items() for step, each in experiment.steps.items()}
FULL_SCALE = [name for name in STEPS if re.search("qwen|glm|gpu", name.partition("/")[0])]
MODEL = "model.path", "policy.model.path"
# Each method's training, its rivals', and the settings in which they may differ.
RIVALS = [
    ("autocompact_qwen30b/rl", "compactionrl_grpo_qwen30b/rl", (*MODEL, "compaction.", "train.updates_per_batch")),
    (
        "compactionrl_grpo_qwen30b/rl",
        "compactionrl_qwen30b/rl",
        ("critic", "repeats", "train.batch_size", "train.steps", "train.lr", "train.clip_"),
    ),
    ("mastery_qwen8b/rl", "dapo_lite_qwen8b/rl", ("length_reward.",)),
    ("mastery_qwen8b/rl", "dapo_heavy_qwen8b/rl", ("length_reward.",)),
    ("mastery_qwen8b/rl", "truncation_qwen8b/rl", ("length_reward.",)),
    ("mastery_qwen8b/rl", "no_penalty_qwen8b/rl", ("length_reward.", "curriculum.steps.")),
    (
        "mastery_autocompact_qwen30b/rl",
        "mastery_autocompact_qwen30b/control_rl",
        ("length_reward.", "curriculum.steps."),
    ),
]
REPORTED = {24: 22.4, 80: 79.6, 140: 140.4}  # GiB, by nvidia-smi: an L4 or an A10, an H100, an H200
SOLD_AS = {reported: size for size, reported in REPORTED.items()}
ON_GPUS = [name for name in EXPERIMENTS if name.endswith(("b", "glm", "gpu"))]
TABLE = [  # of the manual: a step, and any overrides
    "mastery_one_gpu/rl",
    "mastery_qwen8b/rl",
    "autocompact_qwen30b/sft",
    "autocompact_qwen30b/rl",
    "autocompact_qwen30b/rl hardware.host_optimizer=false",
    "autocompact_qwen30b/rl hardware=nodes",
    "compactionrl_qwen30b/rl",
    "mastery_agent_qwen30b/rl",
    "remory_qwen27b/memory",
    "remory_glm/memory",
    "base_qwen8b/aime24",
    "autocompact_qwen30b/evaluate",
    "remory_qwen27b/evaluate",
    "remory_glm/evaluate",
]


@cache
def built(name, *overrides):
    experiment, step = name.split("/")
    arguments = [f"+experiment={experiment}", f"step={step}", "runs_dir=/nowhere", "dry_run=true", *overrides]
    stage, config = build(compose(STEPS[name].stage, arguments), kind_of(STEPS[name].stage))
    return stage, flatten(config)


def stage_of(name, *overrides):
    return built(name, *overrides)[0]


def differing(one, other, allowed=()):
    """The settings in which two steps differ, less those that begin with one of `allowed`."""
    ours, theirs = built(one)[1], built(other)[1]
    keys = {key for key in ours | theirs if ours.get(key) != theirs.get(key) and not FREE_KEYS.match(key)}
    return {key for key in keys if not key.startswith(allowed)}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_has_a_plan_and_its_inputs_exist(name):
    assert stage_of(name).plan()
    assert {"/".join(source.split("/")[:2]) for source in STEPS[name].sources.values()} <= set(STEPS)


@pytest.mark.parametrize("name", [name for name, step in STEPS.items() if step.stage == "rl"])
def test_a_step_that_sets_a_clip_makes_several_updates(name):
    train = stage_of(name).train
    assert train.updates_per_batch > 1 or (train.clip_low, train.clip_high) == (None, None)


def rollouts_for_the_policy(name):
    stage = stage_of(name)
    steps = stage.steps - (stage.critic.warmup_steps if stage.critic else 0)
    return steps * stage.train.batch_size * stage.repeats


@pytest.mark.parametrize(("method", "rival", "allowed"), RIVALS)
def test_a_rival_is_trained_on_as_many_rollouts_and_in_the_same_way(method, rival, allowed):
    assert rollouts_for_the_policy(rival) == rollouts_for_the_policy(method)
    assert differing(method, rival) and not differing(method, rival, allowed)


def test_no_full_scale_training_lacks_its_match():
    unmatched = {name for name in FULL_SCALE if STEPS[name].stage == "rl"}.difference(*(pair[:2] for pair in RIVALS))
    # The first is meant to go on too long, and the others are measured against the model that began to compress.
    assert unmatched == {"overcompression_qwen8b/rl", "mastery_agent_qwen30b/rl", "mastery_one_gpu/rl"}


def test_both_kinds_of_supervised_data_come_from_as_many_runs_and_are_trained_alike():
    ours, theirs = (stage_of(f"{name}_qwen30b/collect") for name in ("autocompact", "swe_compressor"))
    assert (ours.tasks, ours.repeats) == (theirs.tasks, theirs.repeats)
    assert differing("autocompact_qwen30b/sft", "swe_compressor_qwen30b/sft") == {"data.path"}


@cache
def tables():
    """The full-scale steps that a report would show side by side."""
    found = defaultdict(list)
    for name in FULL_SCALE:
        config = built(name)[1]
        if STEPS[name].stage.startswith("evaluate") and STEPS[name].stage != "evaluate.branch":
            found[config.get("benchmark") or config["tasks.name"]].append(name)
    return list(found.values())


def test_the_rows_of_a_table_share_their_base_model_tasks_limits_and_prices():
    for first, *others in tables():
        assert others, first
        for other in others:
            assert not differing(first, other, (*MODEL, "compaction.")), (first, other)
            assert stage_of(first).model.sized_like == stage_of(other).model.sized_like, (first, other)


def test_no_two_rows_of_a_table_are_the_same_system():
    for names in tables():
        for place, name in enumerate(names):
            assert all(differing(name, other) for other in names[:place]), name


def test_a_row_with_memory_has_a_row_that_lacks_only_that():
    with_memory = [(name, names) for names in tables() for name in names if stage_of(name).compaction.writer]
    assert len(with_memory) >= 9
    for name, names in with_memory:
        plain = [other for other in names if not stage_of(other).compaction.writer]
        assert any(not differing(name, other, ("compaction.memory",)) for other in plain), name


def test_a_length_trigger_fires_long_before_a_rollout_has_to_end():
    """Until it does, its row is the same as any other's. Most results are far shorter than their limit."""
    triggered = [name for names in tables() for name in names if hasattr(stage_of(name).compaction, "trigger")]
    assert len(triggered) > 20
    for name in triggered:
        stage = stage_of(name)
        if isinstance(stage.compaction, NearTheEnd) or stage.stage == "evaluate.summhay":  # length does not decide
            continue
        window = stage.agent.context_window
        most_read = stage.agent.max_steps * stage.agent.max_output_bytes / 3.5
        assert stage.compaction.trigger(window) <= min(window / 2, most_read / 8), name


def test_the_gate_is_measured_from_where_compression_began():
    before = [name for name in FULL_SCALE if re.search("[Bb]efore compression", STEPS[name].label or "")]
    for name in before:
        source = STEPS[name].inputs.get("model.path")
        if source:
            assert source.endswith("/rl/after_accuracy"), name
        else:
            assert stage_of(f"{name.partition('/')[0]}/rl").curriculum.steps["accuracy"] == 0, name
    assert len(before) > 10


def test_over_compression_differs_from_the_method_only_in_never_stopping():
    method, left_on = "mastery_qwen8b/rl", "overcompression_qwen8b/rl"
    assert not differing(method, left_on, (*MODEL, "curriculum", "train.steps"))
    assert stage_of(left_on).curriculum is None
    assert stage_of(left_on).steps > stage_of(method).curriculum.steps["compression"]


def test_every_row_has_a_role_and_every_table_a_method_and_a_rival():
    for names in tables():
        roles = {STEPS[name].role for name in names}
        assert {"method", "rival"} <= roles and None not in roles, names


@pytest.mark.parametrize("method", ["desk_autocompact/evaluate", "desk_mastery/evaluate", "desk_remory/evaluate"])
def test_a_desk_method_meets_every_row_that_ran_under_its_conditions(method):
    def conditions(name):
        config = built(name)[1]
        return [config[key] for key in ("tasks.name", "sampling.temperature", "agent.context_window")]

    rows = [name for name, step in STEPS.items() if name.startswith("desk_") and step.stage == "evaluate"]
    alike = [name for name in rows if conditions(name) == conditions(method)]
    assert len(alike) > 1 and not [name for name in alike if not STEPS[name].role]


def own_machine(experiment, stage):
    """A step that only samples runs on the node that its experiment trains on."""
    trainer = stage
    if not hasattr(stage, "hardware"):
        like = {"glm": "remory_glm/memory", "gpu": "mastery_one_gpu/rl"}
        trainer = stage_of(like.get(experiment.rpartition("_")[2], "autocompact_qwen30b/sft"))
    hardware = trainer.hardware
    return Machine([REPORTED[hardware.gpu_memory_gb]] * hardware.devices_per_node, hardware.host_memory_gb * GIB)


def test_the_list_has_every_experiment_with_a_large_model():
    large = ("qwen3_", "qwen38_", "glm53_")
    files = experiment_files().values()
    assert set(ON_GPUS) == {file.stem for file in files if any(f"model={name}" in file.read_text() for name in large)}


@pytest.mark.parametrize("experiment", ON_GPUS)
def test_each_step_fits_its_own_hardware_with_a_tenth_to_spare(experiment):
    judged = 0
    for step in EXPERIMENTS[experiment].steps:
        stage = stage_of(f"{experiment}/{step}")
        if stage.loaded_model:
            machine = own_machine(experiment, stage)
            for demand in stage.estimate(stage.loaded_model.dimensions(), machine.gpus).demands:
                assert demand.peak <= 0.9 * machine.room_for(demand), f"{step}, {demand.activity}: {demand.parts()}"
                judged += demand.memory is MemoryKind.GPU
    assert judged


@pytest.mark.parametrize("experiment", [name for name in EXPERIMENTS if name.endswith("_smollm2")])
def test_a_real_model_on_the_cpu_fits_a_laptop_of_16_gb(experiment):
    for step in EXPERIMENTS[experiment].steps:
        stage = stage_of(f"{experiment}/{step}")
        assert 0 < stage.estimate(stage.loaded_model.dimensions(), []).peak(MemoryKind.HOST) <= 0.9 * 16 * GIB, step


def row(words):
    step, *overrides = words.split()
    stage = stage_of(step, *overrides)
    machine = own_machine(step.partition("/")[0], stage)
    estimate = stage.estimate(stage.loaded_model.dimensions(), machine.gpus)
    most = max(
        (demand for demand in estimate.demands if demand.memory is MemoryKind.GPU), key=lambda demand: demand.peak
    )
    if hasattr(stage, "hardware"):
        most = next(demand for demand in estimate.demands if demand.activity == "training")
    name = ", ".join(f"`{word}`" for word in (step, *overrides))
    sizes = (most.peak, most.least, estimate.peak(MemoryKind.HOST), estimate.disk.peak, estimate.disk.kept)
    cells = [name, f"{most.gpus} of {SOLD_AS[machine.gpus[0]]} GB", *(amount(s) if s else "-" for s in sizes)]
    return f"| {' | '.join(cells)} |"


def test_the_manuals_table_is_what_the_estimates_give():
    table = "\n".join(map(row, TABLE))
    assert f" --- |\n{table}\n\n" in (ROOT / "docs/cluster.md").read_text(), f"docs/cluster.md should have:\n{table}"
