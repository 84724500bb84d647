"""An experiment: a file of named steps, and the overrides that one of its steps stands for."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import yaml
from pydantic import Field, ValidationError

import conf
from shared.errors import UserError, describe, nearest
from shared.run.folder import RunFolder
from shared.run.roles import Margins, Role
from shared.settings import Settings
from shared.workflow.prices import without_outdated_prices

CONF = Path(conf.__file__).parent
AS_IT_IS = "use_incomplete_inputs=true takes it as it is."
_OWN = "./"  # an input that starts so names a step of the same experiment
_SOURCE = re.compile(r"[\w.-]+(/[\w.-]+)+")


class Step(Settings):
    """One run of a stage, as an experiment's file describes it."""

    stage: str
    label: str | None = None  # its row in a report
    role: Role | None = None  # these three say what the report compares that row with
    against: tuple[str, ...] = ()
    margins: Margins | None = None
    overrides: tuple[str, ...] = ()  # as on the command line
    # For a config key: ./STEP of this experiment, EXPERIMENT/STEP of another, or a path within such a run.
    # A key that takes several sources may have a list of those.
    inputs: dict[str, str | list[str]] = Field(default_factory=dict)

    @property
    def sources(self) -> dict[str, str]:
        """Its inputs one by one. The entries of a list are `data.path.0`, `data.path.1`, ..."""
        return _one_by_one(self.inputs)


def _one_by_one(inputs: Mapping[str, str | list[str]]) -> dict[str, str]:
    sources = {}
    for key, value in inputs.items():
        if isinstance(value, str):
            sources[key] = value
        else:
            sources |= {f"{key}.{place}": source for place, source in enumerate(value)}
    return sources


class Experiment(Settings):
    """The contents of a file in conf/experiment: named steps, and what they share."""

    description: str
    caveat: str = ""  # printed under its tables in a report
    python: str | None = None  # the interpreter for its steps, where they cannot share this environment
    overrides: tuple[str, ...] = ()  # for every step
    steps: dict[str, Step] = Field(min_length=1)

    def step_for(self, stage: str, wanted: str | None) -> str:
        """The name of the step to run: the `wanted` one, or else the one named after the stage, or its only one."""
        names = [name for name, step in self.steps.items() if step.stage == stage]
        if not names:
            stages = ", ".join(dict.fromkeys(step.stage for step in self.steps.values()))
            raise UserError(f"This experiment has no {stage} step. Its stages are: {stages}.")
        if wanted in names:
            return wanted
        if wanted is None and stage in names:
            return stage
        if wanted is None and len(names) == 1:
            return names[0]
        raise UserError(f"Choose one of this experiment's {stage} steps with step=NAME: {', '.join(names)}.")

    def named(self, name: str) -> Self:
        """This experiment under its file's name, with each input ./STEP written as NAME/STEP."""
        steps = {}
        for step_name, step in self.steps.items():
            inputs: dict[str, str | list[str]] = {}
            for key, value in step.inputs.items():
                if isinstance(value, str):
                    inputs[key] = self._spelled_out(value, name)
                else:
                    inputs[key] = [self._spelled_out(source, name) for source in value]
            steps[step_name] = step.model_copy(update={"inputs": inputs})
        return self.model_copy(update={"steps": steps})

    def _spelled_out(self, source: str, name: str) -> str:
        if not source.startswith(_OWN):
            return source
        path = source.removeprefix(_OWN)
        step = path.partition("/")[0]
        if step not in self.steps:
            hint = nearest(step, self.steps)
            raise UserError(f"The experiment {name} has the input {source}, but no step {step}.{hint}")
        return f"{name}/{path}"


def experiment_files(config_dirs: Sequence[Path] = ()) -> dict[str, Path]:
    """Each experiment's file, by its name. A user's file replaces ours of the same name."""
    files = {}
    for root in (CONF, *config_dirs):
        for file in sorted(root.glob("experiment/*.yaml")):
            files[file.stem] = file
    return files


def load_experiment(name: str, config_dirs: Sequence[Path] = ()) -> Experiment:
    """The experiment of this name. Each of its inputs is given as EXPERIMENT/STEP, however its file writes it."""
    files = experiment_files(config_dirs)
    if name not in files:
        raise UserError(f"There is no experiment {name}.{nearest(name, files)} There are: {', '.join(files)}.")
    try:
        experiment = Experiment.model_validate(yaml.safe_load(files[name].read_bytes()))
    except ValidationError as error:
        raise UserError(f"{files[name]}: {describe(error)}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{files[name]}: {error}") from error
    return experiment.named(name)


@dataclass(frozen=True)
class Input:
    """Another step's output, which a config key names."""

    key: str
    experiment: str
    step: str
    config_dirs: Sequence[Path]

    @classmethod
    def of(cls, key: str, source: str, config_dirs: Sequence[Path]) -> Self:
        """`source` is EXPERIMENT/STEP, or a path within that run."""
        experiment, _, path = source.partition("/")
        return cls(key, experiment, path.partition("/")[0], config_dirs)

    def problem(self, runs_dir: Path, may_be_incomplete: bool = False) -> str | None:
        """If the step has not finished: what is missing, and the command that makes it."""
        folder = runs_dir / self.experiment / self.step
        summary = RunFolder(folder.expanduser()).summary()
        if not summary:
            return f"{self.key} needs {folder}. Make it with: {self._command(runs_dir)}"
        if summary.get("complete") or may_be_incomplete:
            return None
        command = self._command(runs_dir)
        return f"{self.key} needs {folder}, which is incomplete. {AS_IT_IS} Complete it with: {command}"

    def _command(self, runs_dir: Path) -> str:
        steps = load_experiment(self.experiment, self.config_dirs).steps
        if self.step not in steps:
            raise UserError(f"The input {self.key} names the step {self.step}, which {self.experiment} lacks.")
        words = ["python", "-m", steps[self.step].stage, f"+experiment={self.experiment}", f"step={self.step}"]
        if runs_dir != Path("runs"):
            words.append(f"runs_dir={runs_dir}")
        words += [f"--config-dir={path}" for path in self.config_dirs]
        return shlex.join(words)


def key_of(override: str) -> str:
    """The key or the group that an override sets."""
    return override.lstrip("+~").partition("=")[0]


@dataclass(frozen=True)
class Expanded:
    """A command line in which +experiment=NAME has been replaced by the overrides that it stands for."""

    overrides: list[str]
    chosen: set[str]  # the keys that the user set, on the command line or in an experiment of their own
    inputs: list[Input] = field(default_factory=list)
    # The file's settings for a group that the command line chooses anew. Each holds if that choice has its key.
    if_known: list[str] = field(default_factory=list)
    experiment: str | None = None


def expand(
    name: str, stage: str, step_name: str | None, given: Sequence[str], config_dirs: Sequence[Path] = ()
) -> Expanded:
    """A step's overrides, less those that the command line makes itself, and then the command line's."""
    experiment = load_experiment(name, config_dirs)
    step_name = experiment.step_for(stage, step_name)
    step = experiment.steps[step_name]
    given_by_key = _by_key(given)
    inputs = _inputs_left(name, step, given_by_key)

    overrides = [*_for_the_report(experiment, step), f"run_name={name}/{step_name}"]
    overrides += [*experiment.overrides, *step.overrides]
    overrides += [f"{key}={_in_runs_dir(value)}" for key, value in inputs.items()]
    own_by_key = without_outdated_prices(_by_key(overrides), given_by_key)

    from_file = []
    if_known = []
    for key, override in own_by_key.items():
        if key in given_by_key:
            continue
        group = override.partition(".")[0]
        if group in given_by_key:
            if_known.append(override)
        else:
            from_file.append(override)

    chosen = set(given_by_key)
    if any((root / "experiment" / f"{name}.yaml").exists() for root in config_dirs):
        chosen.update(own_by_key)
    needed = [Input.of(key, source, config_dirs) for key, source in _one_by_one(inputs).items()]
    return Expanded([*from_file, *given], chosen, needed, if_known, name)


def _by_key(overrides: Sequence[str]) -> dict[str, str]:
    """The last override of each key."""
    return {key_of(override): override for override in overrides}


def _inputs_left(name: str, step: Step, given: Mapping[str, str]) -> dict[str, str | list[str]]:
    """The step's inputs, less those whose key or group the command line sets."""
    inputs = {}
    for key, value in step.inputs.items():
        group = key.partition(".")[0]
        if key not in given and group not in given:
            inputs[key] = value
    for source in _one_by_one(inputs).values():
        if not _SOURCE.fullmatch(source):
            forms = "./STEP[/PATH], or as EXPERIMENT/STEP[/PATH]"
            raise UserError(f"The experiment {name} has the input {source}. Write it as {forms}.")
    return inputs


def _in_runs_dir(value: str | list[str]) -> str:
    """An input as the value of an override."""
    if isinstance(value, str):
        return "${runs_dir}/" + value
    return "[" + ",".join(_in_runs_dir(source) for source in value) + "]"


def _for_the_report(experiment: Experiment, step: Step) -> list[str]:
    """The overrides that say how a report shows the run."""
    texts = {"label": step.label, "caveat": experiment.caveat, "role": step.role}
    overrides = [f"{key}={json.dumps(text.strip(), ensure_ascii=False)}" for key, text in texts.items() if text]
    if step.against:
        overrides.append(f"against={json.dumps(step.against, ensure_ascii=False)}")
    if step.margins:
        entries = ",".join(f"{name}:{json.dumps(margin)}" for name, margin in step.margins.items())
        overrides.append(f"margins={{{entries}}}")
    return overrides
