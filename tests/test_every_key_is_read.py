"""Each key in conf/ is changed in turn, and the change must reach a field that the product reads.

Reads are found in the source, by type, so those behind a GPU, a cluster or a daemon count too. So a key passes if any
path reads it, or if shared/workflow/idle.py refuses it.
"""

import re
import shutil
from typing import get_args

import pytest
from omegaconf import OmegaConf
from pydantic import BaseModel

from memory.shape import Shape, Sizes
from shared.agent.protocol import Problem
from shared.settings import flatten
from shared.workflow.building import build, kind_of, plain
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF
from shared.workflow.idle import why_idle
from tests.field_reads import field_reads
from tests.helpers import ROOT, run

pytestmark = pytest.mark.slow
PACKAGES = "shared", "collect", "sft", "rl", "memory", "evaluate"
STAGES = [file.stem for file in sorted(CONF.glob("*.yaml")) if "\nstage: " in file.read_text()]
# A stage that has the group, and what its choices need. Experiments, worlds and layers only set the keys of these.
HOSTS = {
    "evaluate": ("model", "policy", "compaction", "protocol", "prompts", "pricing", "tasks", "sandbox", "logger"),
    "rl": ("hardware", "algorithm", "advantage", "loss", "length_reward", "dynamic_sampling"),
    "rl length_reward=mastery": ("curriculum",),
    "sft": ("corpus",),
    "collect": ("judge", "insertion", "tools", "harness"),
    "memory": ("passages", "histories"),
    "evaluate.summhay": ("condition",),
}
SPECIAL = {
    "harness=command": "collect harness.command=[agent]",
    "tasks=summhay": "evaluate.summhay",
    "tasks=none": "evaluate.branch judge=endpoint",
    "insertion=swe_compressor": "collect judge=none compaction=none",
}
JUDGED = ("evaluate.branch", "evaluate.summhay", "evaluate.summhay.agreement")
NUMBERS = {"pricing=flat": "pricing.input=1 pricing.output=1", "length_reward=truncation": "length_reward.cap=1"}
# Fields that are read by their name, each with the file and the words that do it.
BY_NAME = {
    "caveat": ("evaluate/report/comparison.py", 'config.get("caveat")'),
    **{name: ("evaluate/report/systems.py", f'config.get("{name}")') for name in ("role", "against", "margins")},
    "benchmark": ("evaluate/report/runs.py", 'config.get("benchmark")'),
    "must_compact": ("shared/run/no_result.py", 'config.get("must_compact"'),
    "private": ("shared/privacy.py", '.get("private")'),
    **dict.fromkeys(get_args(Problem), ("shared/agent/core.py", "getattr(self.prompts, malformed.problem)")),
}


def command_lines():

    yield from (f"{stage} judge=endpoint" if stage in JUDGED else stage for stage in STAGES)
    for host, groups in HOSTS.items():
        for file in (file for group in groups for file in sorted(CONF.glob(f"{group}/*.yaml"))):
            choice = f"{file.parent.name}={file.stem}"
            yield f"{SPECIAL.get(choice, host)} {choice} {NUMBERS.get(choice, '')}"


def fields_on_the_way(value, key):
    """The models that a dotted key passes through, each with the name of its field."""
    for name in key.split("."):
        if isinstance(value, BaseModel):
            name = next((own for own, field in type(value).model_fields.items() if field.alias == name), name)
            yield type(value), name
            value = getattr(value, name)
        elif isinstance(value, dict):
            value = value.get(name)


def is_read(stage, key, reads):
    return all(is_field_read(model, name, reads) for model, name in fields_on_the_way(stage, key))


def is_field_read(model, name, reads):
    if name in BY_NAME:
        file, words = BY_NAME[name]
        return words in (ROOT / file).read_text()
    owners = [*model.__mro__, Shape] if issubclass(model, Sizes) else model.__mro__  # sizes are copied into a shape
    return any((f"{owner.__module__}.{owner.__qualname__}", name) in reads for owner in owners)


def changed_by(config, key):
    """The key, and those that take their value from it. A run's name is made from many, and is no use of them."""
    yield key
    before, changed = flatten(plain(config, resolve=True)), config.copy()
    OmegaConf.update(changed, key, "another value", merge=False)
    after = flatten(plain(changed, resolve=True))
    yield from (other for other in before if before[other] != after.get(other) and not other.startswith("run_"))


def dead_keys(line, reads, kind=None):
    name, *arguments = line.split()
    config = compose(name, [*arguments, "dry_run=true"])
    stage, settings = build(config, kind or kind_of(name))
    keys = [key for key in flatten(settings) if not key.endswith("_target_") and not why_idle(key, settings)]
    return {key for key in keys if not any(is_read(stage, other, reads) for other in changed_by(config, key))}


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    planted = shutil.copy(ROOT / "tests/planted_keys.py", tmp_path_factory.mktemp("planted"))
    found = field_reads([*(ROOT / package for package in PACKAGES), planted])
    return {(re.sub("^planted_keys", "tests.planted_keys", owner), name) for owner, name in found}


def test_every_group_has_a_host():
    groups = {file.parent.name for file in CONF.glob("*/*.yaml")}
    assert groups - {"experiment", "world", "layer"} == {group for each in HOSTS.values() for group in each}


def test_a_change_of_any_key_reaches_a_field_that_is_read(reads):
    dead = {key: line for line in command_lines() for key in dead_keys(line, reads)}
    assert dead == {}


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("collect policy=endpoint model.path=mine", "model.path"),
        ("evaluate policy=replay model=qwen3_8b", "model"),
        ("sft lora.alpha=8", "lora.alpha"),
    ],
)
def test_a_key_that_a_choice_leaves_idle_is_refused_by_name(line, key):
    assert f"{key} has no effect" in run(*line.split(), "dry_run=true", status=2).stderr


def test_an_experiment_takes_another_policy_and_keeps_its_model():
    said = run("evaluate", "+experiment=smoke", "policy=endpoint", "model.revision=main", "dry_run=true").stdout
    assert "Plan for evaluate" in said


def test_a_planted_key_is_found_though_it_is_validated_dumped_and_shown(reads):
    from tests.planted_keys import Planted

    added = "+used=1 +unused=1 +validated=1 +shown=1 +max_steps=1"
    assert dead_keys(f"evaluate {added}", reads, Planted) == {"unused", "validated", "shown", "max_steps"}
