"""Settings that a stage has, and that its other settings leave with nothing to do."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from shared.errors import UserError


def why_idle(key: str, settings: Mapping[str, Any]) -> str | None:
    """The reason why this key has no effect with these settings, or None if it has one."""
    if key == "model.path" and settings["stage"] == "evaluate":  # its record says which tasks it was trained on
        return None
    for patterns, why in _idle(settings):
        if any(fnmatchcase(key, pattern) for pattern in patterns):
            return why
    return None


def refuse_idle(keys: Iterable[str], settings: Mapping[str, Any]) -> None:
    """Raise a UserError if one of these keys, which the user set, has no effect."""
    for key in sorted(keys):
        if why := why_idle(key, settings):
            raise UserError(f"{key} has no effect here, since {why}. Leave it out.")


def _idle(settings: Mapping[str, Any]) -> Iterator[tuple[list[str], str]]:
    """The patterns of the keys that are idle, with the reason for each."""
    stage = settings["stage"]
    policy = settings.get("policy") or {}
    yield ["tasks.by_id", "validation.by_id"], "only a run that an earlier release began is divided by id"
    loads_none = policy.get("_target_", "").startswith("shared.policy.") and not isinstance(policy.get("model"), dict)
    if loads_none and stage != "memory":
        yield ["model", "model.*"], "this policy loads no model. An endpoint's is named by policy.model"
    if "lora" in settings and not settings["lora"]["rank"]:
        yield ["lora.alpha", "lora.target_modules"], "lora.rank is 0"
    if stage == "sft" and not settings["until"]["evaluate"]:
        yield ["until.pass_rate", "until.rounds", "until.every", "until.from_step"], "until.evaluate names no check"
    if stage == "rl" and settings["train"]["updates_per_batch"] == 1:
        yield ["train.clip_low", "train.clip_high"], "train.updates_per_batch is 1, so that every ratio is 1"
    if stage in ("collect", "sft", "rl", "memory", "evaluate.report", "evaluate.logs"):
        yield ["role", "against", "margins", "margins.*"], "a report compares only the runs that evaluate"
    if stage == "evaluate.report":
        yield ["seed", "caveat"], "a report takes that from each of its runs"
    if stage == "evaluate.logs":
        yield ["seed", "label", "caveat"], "logs are measured as they are, and get no row in a report"
    if stage == "evaluate.summhay.agreement":
        yield ["seed"], "nothing is drawn at random"
