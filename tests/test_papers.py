"""The papers' hyperparameters, as each full-scale step would get them, and verl's verdict on those steps."""

import re

import pytest

from shared.settings import flatten
from shared.training.checkpoints import Checkpoints
from shared.workflow.building import kind_of, plain
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF, load_experiment
from tests.helpers import typed

pytestmark = pytest.mark.slow

QWEN, TRIGGER = "Qwen/Qwen3-Coder-30B-A3B-Instruct", {"compaction.keep_turns": 2, "compaction.max_compactions": 3}
REMORY = {
    **{"network.block": 1024, "network.slots": 64, "network.budget": 4096, "network.taps": 5},
    **{"network.heads": 32, "network.kv_heads": 8, "network.head_dim": 128},
    **{"train.reconstruct.lr": 1e-5, "train.continue.lr": 1e-4, "train.continue.ascending": True},
    **{
        f"train.{phase}.{key}": value
        for phase in ("reconstruct", "continue")
        for key, value in {"optimizer": "adamw", "weight_decay": 0.01, "warmup_steps": 500}.items()
    },
    "passages.fields": ["question", "original_answer", "caption"],
    **{"histories.perfectblend.min_tokens": 8192, "histories.runs.min_tokens": 8192},
    "histories.perfectblend.source.dataset": "mlabonne/open-perfectblend",
}
AGENT = {"compaction.archive": True, "pricing.cache": "none"}
PAPERS = {
    "autocompact_qwen30b/collect": {
        **{"model.path": QWEN, "tasks.name": "swe_rebench", "judge.model": "gpt-5.5-codex"},
        "filters.keep_failed": True,
    },
    "swe_compressor_qwen30b/collect": {"filters.keep_failed": False},
    "base_compact_qwen30b/evaluate": {"compaction._target_": "shared.agent.compaction.Auto", "must_compact": False},
    "autocompact_ignored_qwen30b/evaluate": {"compaction.max_calls_in_a_row": None},
    "autocompact_qwen30b/sft": {"model.path": QWEN, "train.epochs": 2, "train.lr": 5e-7, "train.batch_size": 8},
    "autocompact_qwen30b/rl": {
        **{"tasks.name": "swe_gym", "repeats": 8, "train.batch_size": 64, "train.lr": 1e-6},
        **{"agent.max_steps": 50, "agent.context_window": 32_768, "critic": None},
    },
    "autocompact_qwen30b/evaluate": {
        **{"tasks.name": "swe_bench_verified", "repeats": 3, "agent.context_window": 262_144},
        **{"pricing.input": 0.45, "pricing.cached": 0.09, "pricing.output": 2.25},
        "pricing.tiers": [
            {"above": 32_000, "input": 0.75, "cached": 0.15, "output": 3.75},
            {"above": 128_000, "input": 1.2, "cached": 0.24, "output": 6.0},
        ],
    },
    "autocompact_16k_qwen30b/evaluate": {"compaction.threshold": 16_384, "compaction.fallback": True},
    "selfcompact_qwen30b/evaluate": {"compaction.first_round": 3, "compaction.every": 2},
    "compactionrl_qwen30b/rl": {
        **{"repeats": 1, "train.lr": 2e-6, "critic.lr": 3e-6, "critic.warmup_steps": 50},
        **{"train.clip_low": 0.2, "train.clip_high": 0.2, **TRIGGER},
    },
    "compactionrl_qwen30b/evaluate": TRIGGER,
    "remory_qwen27b/memory": {**REMORY, "network.layout": "dflash", "network.layers": 5, "network.mlp": 17_408},
    "remory_glm/memory": {**REMORY, "network.layout": "dflash2", "network.layers": 6, "network.mlp": 12_288},
    "automationbench_qwen27b/memory": {**AGENT, "repeats": 5, "agent.context_window": 262_144},
    "jobbench_qwen27b/summary": {**AGENT, "repeats": 5, "agent.context_window": 262_144},
    "browsecomp_glm/memory": AGENT,  # not its window of 1M, which no node holds: see docs/remory.md
    "mastery_qwen8b/rl": {"train.clip_low": 0.2, "train.clip_high": 0.28, "length_reward.min_spread": 0},
    "mastery_agent_qwen30b/rl": {"train.clip_low": 0.2, "train.clip_high": 0.28},
}
STEPS = {
    f"{file.stem}/{name}": (step.stage, [f"+experiment={file.stem}", f"step={name}"])
    for file in sorted(CONF.glob("experiment/*.yaml"))
    for name, step in load_experiment(file.stem).steps.items()
}
FULL_SCALE = [name for name, (stage, _) in STEPS.items() if stage in ("sft", "rl") and re.search("qwen|gpu", name)]
# tests/test_experiments.py holds these to another step, from which they differ only in their data or their reward.
TWINS = re.compile("dapo_|truncation|no_penalty|control_rl|swe_compressor")


@pytest.mark.parametrize("name", PAPERS)
def test_a_step_has_its_papers_values(name):
    config = compose(*STEPS[name])
    found = flatten(plain(config, resolve=True))
    assert {key: found[key] for key in PAPERS[name]} == PAPERS[name]


@pytest.mark.parametrize("name", [name for name in FULL_SCALE if not TWINS.search(name)])
def test_verl_accepts_the_step_on_its_own_hardware_and_on_several_nodes(name, tmp_path, tiny_model):
    """verl's validation of a critic reads the model's files, so a tiny one stands in."""
    from verl.utils.config import omega_conf_to_dataclass

    from rl.verl_adapter.config import verl_config as rl_config
    from sft.verl_adapter.config import verl_config as sft_config

    stage, arguments = STEPS[name]
    for hardware in ([], ["hardware=nodes"]):
        built = typed(kind_of(stage), *arguments, *hardware, f"model.path={tiny_model.folder}")
        if stage == "rl":
            config = rl_config(built, 1000, Checkpoints(tmp_path))  # which runs verl's validate_config
            parts = [config.actor_rollout_ref[part] for part in ("actor", "rollout", "model")]
            generating = config.actor_rollout_ref.rollout.nnodes * config.actor_rollout_ref.rollout.n_gpus_per_node
        else:  # its SFT trainer validates by building these
            config, generating = sft_config(built, steps=10, longest_row=32_768), 0
            parts = [config[part] for part in ("engine", "optim", "model", "checkpoint")]
        assert all(map(omega_conf_to_dataclass, parts)) and config.trainer.device == "cuda"
        assert config.trainer.nnodes * config.trainer.n_gpus_per_node + generating == built.hardware.devices
