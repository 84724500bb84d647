"""How the config of a run that an earlier release began is read today, so that the run resumes as it was begun."""

import copy
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, TypeVar

from shared.formats import Fields, Format
from shared.verl_keys import is_read

T = TypeVar("T")

# Version 1 billed every model at these, unless it was told otherwise.
_PAPERS_MODEL = "Qwen/Qwen3-Coder-30B-A3B-Instruct"
_PAPERS_PRICES = {"input": 0.45, "cached": 0.09, "output": 2.25}


def _to_version_2(stored: Fields) -> Fields:
    """Each new key gets the value that says what version 1 did."""
    config = copy.deepcopy(stored)
    if hardware := config.get("hardware"):
        hardware.pop("ray_address", None)  # the first runs had it here
        on_gpus = hardware["device"] == "cuda"
        hardware |= {"precision": "bf16" if on_gpus else "fp32", "fused_kernels": on_gpus, "host_optimizer": False}
    tasks = config.get("tasks") or {}
    if "_target_" in tasks:
        _tasks_to_version_2(tasks)
    if config.get("run_name", "").startswith("summhay_smollm2/"):
        tasks["grade_cut_off"] = True  # its answers are short on purpose
    if "preflight" in config:
        config["leave_out_unchecked"] = False  # version 1 did leave them out: see `mends`
    if config.get("verl"):
        config["verl"] = _verl_keys_that_are_read(config["verl"], config)
    for client in (config.get("policy"), config.get("judge"), tasks.get("judge")):
        if client and "max_tokens_field" in client:
            client["api"] = "chat"
    if config["stage"] in ("evaluate", "evaluate.summhay", "evaluate.branch", "sft", "rl", "memory"):
        config["trained_tasks"] = "allow"
    if "validation" in config:
        config["validation"]["by_id"] = True
    if config["stage"] == "rl":
        config["advantage"] = {"_target_": "rl.advantages.Grpo"}
        config["loss"] = {"_target_": "rl.losses.Ppo"}
        config["train"]["updates_per_batch"] = 1
    for histories in config.get("histories", {}).values():
        histories["min_tokens"] = 0
    histories = [kind["source"] for kind in (config.get("histories") or {}).values()]
    for source in (config.get("data"), config.get("passages"), *histories):
        if isinstance(source, dict) and source.get("_target_", "").endswith(".FactLessons"):
            source["one_by_one"] = False
    if config["stage"] == "sft":
        config["until"] = {"evaluate": None, "pass_rate": 0.95, "rounds": 1, "every": None, "from_step": 1}
    if config["stage"] == "memory":
        for phase in config["train"].values():
            phase |= {"min_gain": None, "patience": 2}
    if config["stage"] == "evaluate.summhay.agreement":
        config.pop("pricing", None)  # its judge has a copy
    if pricing := config.get("pricing"):
        pricing["model"] = _PAPERS_MODEL if pricing == pricing | _PAPERS_PRICES else None
    if (config.get("sandbox") or {}).get("_target_", "").endswith(".Docker"):
        for key in ("memory", "pids"):  # now among sandbox.caps
            config["sandbox"].pop(key, None)
    return config


def _tasks_to_version_2(tasks: Fields) -> None:
    """Version 1 took a set's default split in every stage, every row of a file, and names in their own case."""
    tasks |= {"purpose": "test", "part": tasks.get("part", "all"), "sample": None}
    if tasks["part"] != "all":
        tasks["by_id"] = True
    if "id_field" in tasks:
        tasks |= {"match_case": True, "dataset_splits": {"train": "train", "test": "test"}}
        if tasks.get("path") or tasks.get("dataset_file") or tasks["_target_"].endswith(".BrowseComp"):
            tasks["split"] = "all"
    if tasks["_target_"].endswith(".MathTasks"):
        tasks["decimal_mark"] = "point"
    if tasks["_target_"].endswith(".PolyBenchTasks"):
        tasks["test_network"] = True


def _verl_keys_that_are_read(section: Fields, config: Fields, prefix: str = "") -> Fields:
    """Version 1 took any key. The command can no longer give the others, so they must not hold its run back."""
    kept = {}
    for name, value in section.items():
        if isinstance(value, dict) and (inner := _verl_keys_that_are_read(value, config, f"{prefix}{name}.")):
            kept[name] = inner
        elif is_read(config["stage"], prefix + name) and (config.get("critic") or not prefix.startswith("critic.")):
            kept[name] = value
    return kept


CONFIG = Format([_to_version_2])

# For each version, the keys to which it gave another value in our own files, by the names of the runs that have them.
# Names and keys are patterns.
_CHANGED_IN = {
    2: {
        "*": [
            "tasks.purpose",
            "tasks.split",
            "tasks.part",
            "tasks.by_id",
            "tasks.match_case",
            "tasks.decimal_mark",
            "tasks.dataset_splits.*",
            "trained_tasks",
            "validation.by_id",
            "validation.share",
            "pricing.model",
            "pricing.input",
            "pricing.cached",
            "pricing.output",
            "pricing.tiers",
            "*judge.pricing.*",
            "judge.instructions",
            "prompts.summary_request",
            "rows.max_tokens",
            "rows.too_long",
            "sampling.max_tokens",
            "length_reward.cap",
            "train.clip_*",
            "train.updates_per_batch",
            "compaction.max_calls_in_a_row",
        ],
        "autocompact_qwen30b/collect*": [
            "tasks.limit",
            "tasks.sample",
            "agent.context_window",
            "filters.keep_failed",
            "judge.base_url",
            "judge.api",
            "judge.max_tokens_field",
            "judge.extra_body",
        ],
        "desk_autocompact/base*": ["until.*"],
        "desk_mastery/base*": ["until.*"],
        "desk_remory/actor*": ["until.*", "data.*"],
        "desk_remory/memory*": ["passages.*", "histories.*", "train.*", "validation.*"],
        "swe_compressor_qwen30b/collect*": ["tasks.limit", "tasks.sample"],
        "compactionrl_qwen30b/rl*": ["train.batch_size"],
        "*_qwen8b/rl*": ["curriculum", "train.steps", "asynchrony.max_staleness"],
        "*_qwen*/*_before*": ["model.path"],
        "*_agent_qwen30b/*": ["tasks.name"],
        "transfer_qwen8b/swe*": ["tasks.name", "compaction._target_"],
        "*_qwen27b/*": ["compaction.threshold"],
        "remory_*/collect*": ["tasks.limit", "tasks.sample"],
        "remory_*/memory*": ["histories.*.min_tokens", "histories.runs.cuts"],
        "*summhay*/*": ["compaction.summary_tokens"],
        "remory_smollm2/*": ["compaction.summary_tokens", "compaction.prefill_heading"],
        "gsm8k_smollm2/rl*": ["agent.context_window", "hardware.tokens_per_pass"],
        "swe_smollm2/*": ["compaction.summary_tokens", "compaction.prefill_heading"],
        "swe_smollm2/rl*": ["hardware.gradient_checkpointing"],
        "*_glm/*": [
            "agent.context_window",
            "compaction.threshold",
            "compaction.memory.tokens_per_pass",
            "policy.batch_tokens",
            "hardware.nodes",
            "hardware.tokens_per_pass",
            "hardware.offload",
            "hardware.rollout_memory_share",
            "hardware.rollout_workers",
        ],
    },
}

# For each version, the keys that it added for what no earlier one did. An older run takes whatever value they have now.
_ADDED_IN = {
    2: [
        "prompts.summary_acts",
        "prompts.summary_cut_off",
        "prompts.no_action",
        "prompts.unclosed_quote",
        "sandbox.caps.*",
        "model.scratch.one_word_replies",
        "model.scratch.rope_theta",
        "tasks.subsets.*.distinct",
    ],
}


def _later(by_version: Mapping[int, T], version: int) -> list[T]:
    return [entry for number, entry in by_version.items() if number > version]


def added_since(version: int, key: str) -> bool:
    """Whether a later version added this key. Other sections hold copies of some, as in `data.prompts.no_action`."""
    patterns = chain.from_iterable(_later(_ADDED_IN, version))
    return any(fnmatchcase(f".{key}", f"*.{pattern}") for pattern in patterns)


def changed_since(version: int, run_name: str, key: str) -> bool:
    """Whether the very command that began this run under that version may now give this key another value."""
    for changes in _later(_CHANGED_IN, version):
        for runs, patterns in changes.items():
            if fnmatchcase(run_name, runs) and any(fnmatchcase(key, pattern) for pattern in patterns):
                return True
    return False


def ignored_in(version: int, config: Mapping[str, Any]) -> set[str]:
    """The keys that had no effect on this run, so that the command which began it may name any value for them."""
    took_every_row = (config.get("tasks") or {}).get("split") == "all"
    return {"tasks.split"} if version < 2 and took_every_row else set()


def mends(version: int, config: Mapping[str, Any]) -> Iterator[str]:
    """What was unsafe in a run of that version, and is done otherwise from now on. No setting brings it back."""
    if version >= 2:
        return
    if config["stage"] in ("collect", "evaluate") and config["preflight"]:
        yield "A task that was left out for a passing failure, such as a refused pull, is now checked again and run."
    if config["stage"] in ("collect", "evaluate", "rl"):
        yield "A turn with reasoning alone, or with a command in a form that cannot run, no longer ends its rollout."
    if "compaction" in config:
        yield "A summary that is cut off no longer replaces the history."
        if (config.get("pricing") or {}).get("cache") == "prefix":
            yield "A question, or a summary that left turns out, is now billed by the prefix that it really shares."
    if "base_url" in (config.get("policy") or {}):
        yield "The server's window now holds where it is less than agent.context_window."
    if (config.get("tasks") or {}).get("test_network"):
        yield "A patch is now graded with no network, unless its task's gold patch needs one."
    if config["stage"] == "collect" and config.get("judge"):
        yield "A run on which the judge gave no verdict is now judged again."
    if config.get("length_reward", {}).get("_target_", "").endswith(".Dapo"):
        yield "DAPO's penalty now stops at -factor."
    if config["stage"] == "memory":
        yield "From here on an example weighs in its batch by its response's tokens, as in the authors' release."
    if config["stage"] == "rl":
        yield (
            "From here on each token is weighted for the gap between the sampler's and the trainer's probabilities, "
            "up to asynchrony.importance_cap. Synchronous RL left that out."
        )
