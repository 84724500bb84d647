"""How the config that a folder holds differs from the one that a command gives."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shared.settings import flatten

# Keys that may change between a run and its resumption, since no stored result depends on them.
FREE_KEYS = re.compile(
    r"(run_dir|runs_dir|run_name|label|caveat|role|against|margins|dry_run|logger|prepared_dir|keep_checkpoints"
    r"|estimates|hardware\.(host_optimizer|host_memory_gb)|.*\.(billions|sized_like)"
    r"|must_compact|leave_out_unchecked|max_failure_rate|use_incomplete_inputs|until\.rounds"
    r"|concurrency|ray_address|(policy\.)?cache_gb|policy\.(replicas|window|timeout)|(policy|compaction\.memory)\.gpus"
    r"|host|port|gateway\.(name|max_request_bytes|max_connections)|api_key_env|.*\.(retries|api_key_env))(\.|$)"
)


class _NotSet:
    """The value of a key that a config lacks."""

    def __repr__(self) -> str:
        return "not set"


NOT_SET = _NotSet()


def differences(stored: Mapping[str, Any], config: Mapping[str, Any], stage: BaseModel) -> dict[str, tuple[Any, Any]]:
    """The stored and the new value of each key that differs and is not free.

    A key that only one config has is a difference, unless it holds the default that the other one gets anyway. Those
    defaults are read from `stage`, which is built from `config`.
    """
    old = flatten(stored)
    new = flatten(config)
    found = {}
    for key in dict.fromkeys([*old, *new]):
        was = old[key] if key in old else _default(key, old, stage)
        now = new[key] if key in new else _default(key, new, stage)
        if was != now and not FREE_KEYS.match(key):
            found[key] = was, now
    return found


def _default(key: str, settings: Mapping[str, Any], stage: BaseModel) -> Any:
    """What a class gives a key that `settings` lack, provided that they have its section."""
    owner = stage  # becomes the innermost object whose class has the key
    section = ""  # the start of the key, which leads to that object
    names = key.split(".")  # the rest of it
    while len(names) > 1 and isinstance(getattr(owner, names[0], None), BaseModel):
        section += f"{names[0]}."
        owner = getattr(owner, names.pop(0))
    field = type(owner).model_fields.get(names[0])
    has_section = any(other.startswith(section) for other in settings)
    if field is None or field.is_required() or not has_section:
        return NOT_SET
    default = to_jsonable_python(field.get_default(call_default_factory=True))
    return flatten({names[0]: default}).get(".".join(names), NOT_SET)
