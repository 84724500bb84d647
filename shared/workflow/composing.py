"""A stage's config, composed from the files in conf/ and the overrides."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from shared.errors import UserError, nearest
from shared.run.folder import RunFolder
from shared.settings import flatten
from shared.tasks.base import TaskSet
from shared.workflow.arguments import Arguments
from shared.workflow.building import kind_of, plain
from shared.workflow.carried import take_models_defaults
from shared.workflow.class_defaults import class_defaults, fields_of, imported, settings_class
from shared.workflow.experiment import CONF, Expanded
from shared.workflow.resume import keep_stored_settings

_RENAMED = {
    "sandbox.memory": "It is now sandbox.caps.memory_gb, in GB.",
    "sandbox.pids": "It is now sandbox.caps.processes.",
}


def _digest(*values: Any) -> str:
    resolved = [plain(value, resolve=True) if isinstance(value, DictConfig) else value for value in values]
    return hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()[:12]


OmegaConf.register_new_resolver("conf_dir", lambda: str(CONF), replace=True)
OmegaConf.register_new_resolver("digest", _digest, replace=True)


def compose(name: str, arguments: Sequence[str], with_hydra: bool = False, models_defaults: bool = True) -> DictConfig:
    """The config that these arguments give the stage `name`, without running anything.

    Without `models_defaults`, it is the same before and after the step that makes its model has run.
    """
    given = Arguments.parse(arguments)
    (step,) = given.steps(name)
    overrides = [_search_path(given.config_dirs), *step.overrides]
    with config_errors(name), class_defaults(kind_of(name)), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose(name, overrides, return_hydra_config=with_hydra)
        set_if_known(config, step)
        settle(config, name, overrides, step, models_defaults)
    return config


@contextmanager
def outer_hydra_aside() -> Iterator[None]:
    """Inside it, `compose` works even within a job that Hydra is running."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = outer


def launcher_settings(overrides: Sequence[str], config_dirs: Sequence[Path]) -> DictConfig:
    """The section `hydra.launcher` that these overrides give."""
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose(overrides=[_search_path(config_dirs), *overrides], return_hydra_config=True)
    return cast(DictConfig, config.hydra.launcher)


def _search_path(config_dirs: Sequence[Path]) -> str:
    folders = ",".join(repr(f"file://{path}") for path in config_dirs)
    return f"hydra.searchpath=[{folders}]"


def stored(run_dir: Path) -> DictConfig:
    """The config that a run folder holds."""
    return OmegaConf.create(RunFolder(run_dir).config())


def settle(
    config: DictConfig, name: str, overrides: Sequence[str], step: Expanded, models_defaults: bool = True
) -> None:
    """Add the settings that depend on what Hydra composed: the model's own, and a resumed run's."""
    if models_defaults and "prompts" in config:
        take_models_defaults(config, name, overrides)
        set_if_known(config, step)
    keep_stored_settings(config, step.chosen)


def set_if_known(config: DictConfig, step: Expanded) -> None:
    """Set an experiment's keys in a group that the command line has chosen anew, where that choice has them."""
    for override in OverridesParser.create().parse_overrides(step.if_known):
        section, _, name = override.key_or_group.rpartition(".")
        known = set(OmegaConf.select(config, section) or ())
        if section == "tasks" and known:
            known |= set(TaskSet.model_fields)  # every set has these, though it may not list them
        if name in known:
            OmegaConf.update(config, override.key_or_group, override.value(), force_add=True)


@contextmanager
def config_errors(stage: str) -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into one message for the user."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path:")[0].strip()
        if unknown := re.match(r"Could not override '([^']+)'", message):
            message = f"There is no setting {unknown[1]}.{_hint(unknown[1], stage)}"
        raise UserError(message or repr(error)) from error


def _hint(key: str, stage: str) -> str:
    """What the user may have meant by a key that the stage lacks."""
    if key in _RENAMED:
        return f" {_RENAMED[key]}"
    known = [path.name for path in CONF.iterdir() if path.is_dir()]
    known += flatten(plain(compose(stage, []), resolve=False))
    for file in CONF.glob("*/*.yaml"):
        known += [f"{file.parent.name}.{name}" for name in _keys_of_choice(file, stage)]
    if key in known:
        return f" It belongs to another choice of {key.partition('.')[0]}, or to another stage."
    return nearest(key, known)


def _keys_of_choice(file: Path, stage: str) -> list[str]:
    """Those in the file, and the fields of its class."""
    group = file.parent.name
    written = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file)))
    kind = None
    if "_target_" in written:
        kind = settings_class(imported(written["_target_"], f"{group}."))
    elif field := fields_of(kind_of(stage)).get(group):
        kind = settings_class(field.annotation)
    return [*written, *fields_of(kind)] if kind else list(written)
