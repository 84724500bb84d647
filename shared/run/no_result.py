"""Why a run is no result for its method: the method never acted, in this run or in one that made its model.

Such a run has figures like any other, and they are those of a run without the method. A stage that knows a further
cause gives it in its summary, as `no_result: {cause: sentence}`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shared.errors import UserError
from shared.ownership import run_config
from shared.run.folder import RunFolder
from shared.run.habits import Habit
from shared.settings import named_paths
from shared.trajectory.own_files import own_files
from shared.trajectory.reading import read_trajectory

Causes = dict[str, str]  # a cause, and a sentence that names the run at fault
Config = Mapping[str, Any]
Rows = Sequence[Mapping[str, Any]]

_EVALUATIONS = ("evaluate", "evaluate.summhay", "evaluate.harbor", "evaluate.automationbench")
_MODELS = ("model.path", "compaction.memory.path", "network.path")

# What some rollout must have done: the columns that show it, of which one is enough, and the words for it.
_ASKED = ("proactive",), "asked to compact"
_SUMMARISED = ("compactions",), "was summarised"
_EDITED = ("edits",), "had its context edited"
_NEEDS: dict[str, list[tuple[tuple[str, ...], str]]] = {
    "none": [],
    "fixed": [_SUMMARISED],
    "auto": [_ASKED, _SUMMARISED],
    "ignored": [_ASKED],
    "selfcompact": [_ASKED, _SUMMARISED],
    "masking": [_EDITED],
    "clearing": [_EDITED],
    "hybrid": [_EDITED, _SUMMARISED],
    "custom": [(("compactions", "edits"), "was summarised or had its context edited")],
}


def no_result(folder: RunFolder) -> list[str]:
    """A sentence for each reason why the run is no result. There is none for a run that has not come to its end."""
    return list(_causes(folder).values())


def find_causes(folder: RunFolder, descendants: Sequence[Path] = ()) -> Causes:
    """The causes that a run's rows show, and those of its models. Moved folders may lead back to `descendants`."""
    config = folder.config()
    inherited = _of_its_models(config, [*descendants, folder.path.resolve()])
    return _that_count(inherited | _own(folder, config), config)


def undone_compression(config: Config) -> str | None:
    """A sentence if the run's model comes from a curriculum that took back every step under the length reward.

    That is still a result. The method acted and failed, and to leave such seeds out would flatter it.
    """
    for model in _trained_models(config):
        source = RunFolder(model.parent)
        phase = (source.summary() or {}).get("curriculum", {}).get("compression")
        if phase and phase["from"] == phase["to"] and model.name in ("model", "after_compression", "after_recovery"):
            return f"The compression phase of {_name(source)} kept none of its steps, and handed on its first model."
    return None


def _causes(folder: RunFolder, descendants: Sequence[Path] = ()) -> Causes:
    """The stored causes. Format version 1 stored none, so they are worked out."""
    summary = folder.summary()
    if summary is None:
        return {}
    if "no_result" not in summary:
        return find_causes(folder, descendants)
    return _that_count(summary["no_result"], folder.config())  # must_compact may have been set since


def _that_count(causes: Causes, config: Config) -> Causes:
    """A run that is not about compaction is a result, whether or not it or its model's training compacted."""
    is_off = "compaction" in config and Habit.of("compaction", config["compaction"]).kind == "none"
    if is_off or not config.get("must_compact", True):
        return {cause: sentence for cause, sentence in causes.items() if cause != "compaction"}
    return causes


def _trained_models(config: Config) -> list[Path]:
    """Its model and its memory network, where they lie in the folder of a run."""
    models = [Path(path).expanduser().resolve() for key, path in named_paths(config).items() if key in _MODELS]
    return [model for model in models if model.is_dir() and run_config(model.parent)]


def _of_its_models(config: Config, descendants: Sequence[Path]) -> Causes:
    """The causes of the runs that made its models."""
    found: Causes = {}
    for model in _trained_models(config):
        if model.parent in descendants:
            continue
        found |= _causes(RunFolder(model.parent), descendants)
        if model.name == "after_accuracy":  # it is from before the length reward was on
            found.pop("length_reward", None)
    return found


def _own(folder: RunFolder, config: Config) -> Causes:
    if config["stage"] == "rl":
        steps = folder.read_rows("metrics.jsonl")
        return _idle_compaction(folder, config, steps) | _idle_training(_name(folder), config, steps)
    is_anothers_work = config.get("job_dir") or config.get("policy", {}).get("_target_", "").endswith(".Patches")
    if config["stage"] in _EVALUATIONS and not is_anothers_work:
        return _idle_compaction(folder, config, folder.read_rows("results.jsonl"))
    return {}


def _name(folder: RunFolder) -> str:
    """EXPERIMENT/STEP, for a step. The default `run_name` is only a time, and changes when the run resumes."""
    return "/".join(folder.path.resolve().parts[-2:])


def _ever(rows: Rows, *columns: str) -> bool:
    return any(row.get(column) for row in rows for column in columns)


def _idle_compaction(folder: RunFolder, config: Config, rows: Rows) -> Causes:
    """`rows` are rollouts or steps, whose columns have the same names. A memory is written with every summary."""
    for columns, did in _NEEDS[Habit.of("compaction", config["compaction"]).kind]:
        if rows and not _ever(rows, *columns) and _could_compact(folder, config, rows):
            mend = "For a baseline that need not compact, set must_compact=false."
            return {"compaction": f"No rollout of {_name(folder)} {did}. {mend}"}
    return {}


def _could_compact(folder: RunFolder, config: Config, rows: Rows) -> bool:
    """False for questions. They have one turn and no tools, so that a compaction is set only by default."""
    if config["compaction"].get("memory") or _ever(rows, "failed_summaries"):
        return True
    if any((row.get("steps") or row.get("rounds") or 0) > 1 for row in rows):
        return True
    for file in own_files(folder.path / "trajectories"):
        with suppress(UserError):  # a report goes on without a damaged one
            return bool(read_trajectory(file).opening.tools)
    return False


def _idle_training(name: str, config: Config, steps: Rows) -> Causes:
    found = {}
    # A model that always passes has nothing to learn. To leave it out would drop a rival for being too good.
    if not _ever(steps, "grad_norm") and any(step.get("pass_rate") != 1 for step in steps):
        found["gradient"] = f"No step of {name} had a gradient, so its model has learned nothing."
    module, _, reward = config["length_reward"]["_target_"].rpartition(".")
    if module != "rl.length_reward" or reward == "LengthReward":  # a user's own may add up to 0 in every step
        return found
    penalised = [step for step in steps if step.get("phase", "compression") == "compression"]
    if not penalised or _ever(penalised, "status/output_limit" if reward == "Truncation" else "length_reward"):
        return found
    if reward == "Mastery" and not _ever(penalised, "gate_open"):
        return found | {"length_reward": f"The gate of {name} never opened: no group of rollouts was all right."}
    return found | {"length_reward": f"The length penalty of {name} never applied to a rollout."}
