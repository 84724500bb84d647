"""The steps of one or more experiments as commands, each after those that it takes input from."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from shared.child import find_program
from shared.errors import UserError, nearest
from shared.settings import flatten
from shared.verl_keys import is_read
from shared.workflow.building import plain
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF, key_of, load_experiment
from shared.workflow.layer import RuleLayer

_EVERY_STAGES_KEYS = ("runs_dir", "seed", "logger")


@dataclass(frozen=True)
class ReplacedSetting:
    """One setting that a layer changed."""

    override: str
    was: Any
    why: str


@dataclass(frozen=True)
class Command:
    """One step of an experiment, as a command line."""

    name: str  # EXPERIMENT/STEP
    stage: str
    arguments: list[str]
    inputs: dict[str, str]  # config key: the name of the step that makes it
    python: str | None = None
    replaced: list[ReplacedSetting] = field(default_factory=list)

    @property
    def experiment(self) -> str:
        return self.name.partition("/")[0]

    def interpreter(self) -> str:
        """The Python that runs it."""
        if self.python is None:
            return sys.executable
        return find_program(self.python, f"{self.name} needs an environment of its own: see docs/installation.md.")

    def run(self, environment: Mapping[str, str] | None = None) -> None:
        """Run it in a process of its own. If that fails, this one exits with the same status."""
        print(f"\n$ {self.python or 'python'} -m {self.stage} {shlex.join(self.arguments)}", flush=True)
        argv = [self.interpreter(), "-m", self.stage, *self.arguments]
        with subprocess.Popen(argv, env={**os.environ, **(environment or {})}) as step:
            try:
                status = step.wait()
            finally:
                step.terminate()
                step.wait()
        if status:
            sys.exit(status)


def commands(
    experiments: Sequence[str], overrides: Sequence[str], config_dir: Path | None = None, layer: RuleLayer | None = None
) -> list[Command]:
    """The commands of these experiments' steps, in the order in which they can run.

    Each step gets the overrides that its stage has a setting for, but never one in place of its input. An override
    that is written EXPERIMENT:key=value is for that experiment alone, and wins there. All win over the layer's, unless
    it says otherwise. A layer has run folders of its own, so the steps of other experiments that give input are run
    too.
    """
    for word in overrides:
        _, override = _split_scope(word)
        if key_of(override) == "run_dir":
            raise UserError("Each step has its own run_dir. Set runs_dir to move them all.")
    bare: dict[str, Command] = {}
    for name in experiments:
        bare |= {command.name: command for command in _bare_commands(name, config_dir)}
    if layer:
        _add_sources(bare, config_dir)
    found = {}
    known_keys: set[str] = set()
    used_keys: set[str] = set()  # as the user wrote them, with any EXPERIMENT:
    for name, command in bare.items():
        offered = _offered(overrides, command)
        keys = _keys_with(command, offered)
        taken = [word for word in offered if _takes(word, keys) and not _is_unread_verl_key(word, command.stage)]
        found[name] = replace(command, arguments=[*command.arguments, *taken])
        if layer:
            found[name] = _under(layer, found[name])
        known_keys |= keys
        used_keys |= {key_of(offered[word]) for word in taken}
    if unused := [word for word in overrides if key_of(word) not in used_keys]:
        hint = nearest(key_of(unused[0]), known_keys)
        raise UserError(f"No step of {', '.join(experiments)} takes {', '.join(unused)}.{hint}")
    return list(_in_order(found))


def _bare_commands(name: str, config_dir: Path | None) -> Iterator[Command]:
    """An experiment's steps, with none of the user's overrides."""
    experiment = load_experiment(name, [config_dir] if config_dir else [])
    for step_name, step in experiment.steps.items():
        arguments = [f"+experiment={name}", f"step={step_name}"]
        if config_dir:
            arguments.append(f"--config-dir={config_dir}")
        inputs = {key: "/".join(source.split("/")[:2]) for key, source in step.sources.items()}
        yield Command(f"{name}/{step_name}", step.stage, arguments, inputs, experiment.python)


def _add_sources(found: dict[str, Command], config_dir: Path | None) -> None:
    """Add each step of another experiment that one of these takes input from, directly or not."""
    waiting = list(found.values())
    while waiting:
        for source in waiting.pop().inputs.values():
            experiment = source.partition("/")[0]
            for command in _bare_commands(experiment, config_dir):
                if command.name == source and source not in found:
                    found[source] = command
                    waiting.append(command)


def _in_order(found: Mapping[str, Command]) -> Iterator[Command]:
    """Each step after its inputs, and otherwise as listed."""
    sorter = TopologicalSorter[str]()
    for name, command in found.items():
        sources = set(command.inputs.values()) & set(found)
        sorter.add(name, *sources)
    try:
        sorter.prepare()
    except CycleError as error:
        circle = error.args[1]  # it ends with the step that it starts with
        raise UserError(f"These steps wait for each other: {', '.join(circle[1:])}.") from error
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        name = next(name for name in found if name in ready)
        ready.remove(name)
        sorter.done(name)
        yield found[name]


def _offered(overrides: Sequence[str], command: Command) -> dict[str, str]:
    """The overrides that are meant for this step's experiment, each with the word as the user wrote it."""
    by_key = {}
    for wanted in ("", command.experiment):  # the experiment's own override comes last, and wins
        for word in overrides:
            scope, override = _split_scope(word)
            if scope == wanted and not _names(override, command.inputs):
                by_key[key_of(override)] = override, word
    return dict(by_key.values())


def _under(layer: RuleLayer, command: Command) -> Command:
    """The command with the layer's overrides, and with a run folder of the layer's own."""
    settings = _settings(command.stage, command.arguments)
    users_keys = {key_of(word) for word in command.arguments}
    reasons = {}
    for word, why in layer.overrides(settings).items():
        user_wins = key_of(word) in users_keys and not layer.over_users
        if not user_wins and not _names(word, command.inputs):
            reasons[word] = why
    keys = _keys_with(command, reasons)
    taken = [word for word in reasons if _takes(word, keys)]
    replaced = [ReplacedSetting(word, settings.get(key_of(word)), reasons[word]) for word in taken]
    replaced_keys = {key_of(word) for word in taken} | {"runs_dir"}
    arguments = [word for word in command.arguments if key_of(word) not in replaced_keys]
    arguments += [f"runs_dir={settings['runs_dir']}/{layer.name}", *taken]
    python = command.python if layer.own_python else None
    return replace(command, arguments=arguments, python=python, replaced=replaced)


def _split_scope(word: str) -> tuple[str, str]:
    """EXPERIMENT:key=value as the experiment and the override. The first is empty if the word names none."""
    key = word.partition("=")[0]
    scope = key.rpartition(":")[0]
    return scope, word.removeprefix(f"{scope}:")


def _keys_with(command: Command, offered: Iterable[str]) -> set[str]:
    """The step's keys, with those that the offered choices of groups bring. It may leave out what is not offered."""
    if all(key_of(word) in _EVERY_STAGES_KEYS for word in offered):  # composing is most of the time that a plan takes
        return set(_EVERY_STAGES_KEYS)
    keys = set(_settings(command.stage, command.arguments))
    groups = [word for word in offered if (CONF / key_of(word)).is_dir() and _takes(word, keys)]
    if not groups:
        return keys
    return set(_settings(command.stage, [*command.arguments, *groups]))


def _settings(stage: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The value of each key, unresolved, and the choice of each group."""
    config = compose(stage, [*arguments, "dry_run=true"], with_hydra=True, models_defaults=False)
    settings = {**config.hydra.runtime.choices, **flatten(plain(config, resolve=False))}
    return {key: value for key, value in settings.items() if not key.startswith("hydra")}


def _names(override: str, keys: Iterable[str]) -> bool:
    """Whether the override sets one of the keys, or a section that holds one."""
    return any(f"{key}.".startswith(f"{key_of(override)}.") for key in keys)


def _is_unread_verl_key(override: str, stage: str) -> bool:
    """Whether it sets a key of verl's that this stage does not read. `sft` and `rl` each have their own."""
    section, _, key = key_of(override).partition(".")
    is_section = override.partition("=")[2].startswith("{")  # the stage checks what is in it
    return section == "verl" and not is_section and not is_read(stage, key)


def _takes(override: str, keys: Iterable[str]) -> bool:
    """Whether a step with these keys has the override's setting. One that is added with + needs only its section."""
    if override.startswith("+"):
        section = override.partition(".")[0]
        return _names(section, keys)
    return _names(override, keys)
