"""What a step needs from outside, read from its settings, and a check for each that downloads no model or data set."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shared.child import find_program
from shared.cluster.session import require_extras
from shared.errors import InfrastructureError, UserError
from shared.hub import HubFolder
from shared.policy.client import Client
from shared.policy.model import Model
from shared.run.folder import RunFolder
from shared.sandbox.base import Sandboxes
from shared.settings import Settings
from shared.stage.base import Stage
from shared.stage.training import TrainingStage
from shared.tasks.base import TaskSet
from shared.workflow.launch import UNSET
from shared.workflow.steps import Command


@dataclass(frozen=True)
class Need:
    """One thing that a step needs from outside, with the check that it is there."""

    kind: str  # its heading in a plan, such as "data" or "keys"
    what: str
    check: Callable[[], object] = lambda: None  # raises a UserError or an InfrastructureError
    quick: bool = False  # the check starts nothing and asks no server, so a dry run makes it too


@dataclass
class PlannedStep:
    """A step's command, and its settings as a dry run builds them."""

    command: Command
    stage: Stage
    provided: Collection[str] = ()  # the keys of files that the command makes itself, before its first step

    @property
    def name(self) -> str:
        return self.command.name

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.stage.run_dir.expanduser())

    @property
    def finished(self) -> bool:
        return self.folder.finished

    @property
    def experiment(self) -> str:
        return self.command.experiment

    @property
    def title(self) -> str:
        if self.stage.label:
            return f"{self.command.name} ({self.stage.label})"
        return self.command.name

    def needs(self) -> list[Need]:
        """What it needs from outside."""
        found = list(needs(self.stage, [*self.command.inputs, *self.provided]))
        if not self.command.python:
            return found
        find = partial(find_program, self.command.python, "It is an environment of its own: see docs/installation.md.")
        python = Need("programs", self.command.python, find, quick=True)
        others = [need for need in found if need.kind != "packages"]  # the packages are that environment's
        return [python, *others]

    def absent_inputs(self, planned: Collection[str]) -> list[str]:
        """The steps that it takes input from, which are neither planned nor finished."""
        sources = (name for name in self.command.inputs.values() if name not in planned)
        return [name for name in sources if not RunFolder((self.stage.runs_dir / name).expanduser()).finished]


def needs(stage: Stage, filled: Collection[str]) -> Iterator[Need]:
    """What a stage needs from outside. `filled` are the keys of what will be made before it starts."""
    if isinstance(stage, TrainingStage):
        for extra in stage.extras:
            yield Need("packages", extra, partial(require_extras, extra), quick=True)
    for prefix, part in _parts(stage):
        values = {}
        for name, value in part:
            key = prefix + name
            if key in filled:
                continue
            if value in (UNSET, Path(UNSET)):
                yield Need("set", key, partial(_refuse, f"Set {key}, in ARGS for make."), quick=True)
            elif name == "path" and isinstance(value, tuple):
                yield from _listed_files(key, value, filled)
            else:
                values[name] = value
        is_copy_of_model = isinstance(part, Model) and prefix != "model."
        if not is_copy_of_model:
            yield from _data(part, values)
        yield from _services(part, prefix, values)


def _parts(value: Any, prefix: str = "") -> Iterator[tuple[str, Settings]]:
    """Each section of settings in `value` that the run reads, with the prefix of its keys."""
    if isinstance(value, Settings):
        yield prefix, value
    elif not isinstance(value, dict):
        return
    unread = value.unread if isinstance(value, Stage) else set()
    for name, inner in dict(value).items():
        if name not in unread:
            yield from _parts(inner, f"{prefix}{name}.")


def _listed_files(key: str, paths: tuple[Path, ...], filled: Collection[str]) -> Iterator[Need]:
    for place, path in enumerate(paths):
        if f"{key}.{place}" not in filled:
            yield Need("data", str(path), partial(_check_path, path), quick=True)


def _data(part: Settings, values: Mapping[str, Any]) -> Iterator[Need]:
    """The model, the file or the data set that one section names."""
    path = values.get("path") or values.get("tasks_dir")
    has_file = getattr(part, "path", None)  # which wins over a data set, and is not in `values` if it is yet to be made
    dataset = None if has_file else values.get("dataset")
    if isinstance(part, Model) and path:
        yield Need("model", path, part.fetch_config, quick=not part.on_hub)
    elif isinstance(part, HubFolder) and path:
        yield Need("model" if part.on_hub else "data", str(path), partial(part.folder, "*.json"), quick=not part.on_hub)
    elif path:
        yield Need("data", str(path), partial(_check_path, path), quick=True)
    elif dataset and isinstance(part, Stage):
        yield Need("data", f"{dataset}, in Harbor's registry")
        yield Need("images", "the tasks' own, under Harbor")
    elif dataset:
        yield Need("data", dataset, partial(_check_dataset, dataset))


def _services(part: Settings, prefix: str, values: Mapping[str, Any]) -> Iterator[Need]:
    """The server, the program, the sandbox or the grader that one section uses."""
    if isinstance(part, Client) and part.base_url:
        variable = f"${part.api_key_env}" if part.sends_key else f"any key that {prefix}api_key_env names"
        what = f"{variable}, for {prefix}base_url"
        if part.base_url == UNSET:
            yield Need("keys", what)
        else:
            yield Need("keys", what, partial(_check_server, part))
    elif program := values.get("program"):
        yield Need("programs", program, partial(find_program, program, "See docs/installation.md."), quick=True)
    if isinstance(part, Sandboxes):
        kind = type(part).__name__
        if part.runs_images:
            yield Need("images", f"the tasks' own, under {kind}", partial(_check_sandboxes, part))
        else:
            yield Need("sandbox", kind, partial(_check_sandboxes, part))
    if isinstance(part, TaskSet) and type(part).prepare is not TaskSet.prepare:
        yield Need("programs", f"the grader of {part.name}", part.prepare)


def _refuse(problem: str) -> None:
    raise UserError(problem)


def _check_path(path: Path) -> None:
    if not path.expanduser().exists():
        raise UserError(f"There is no {path}.")


def _check_sandboxes(sandboxes: Sandboxes) -> None:
    asyncio.run(sandboxes.check())


def _check_dataset(name: str) -> None:
    from huggingface_hub import auth_check, constants

    if "://" in name or Path(name).expanduser().exists() or constants.HF_HUB_OFFLINE:
        return  # offline, it must be in the cache, where its step will look
    try:
        auth_check(name, repo_type="dataset")
    except Exception as error:  # the hub's client has no common base for its errors
        raise UserError(f"The hub does not give the dataset {name}: {str(error).strip().splitlines()[0]}") from error


def _check_server(client: Client) -> None:
    """Ask for its models once. A server need not list them, so only silence or a refused key is a problem."""

    async def ask(once: Client) -> None:
        try:
            await once.call("/models")
        except (UserError, InfrastructureError) as error:
            if any(sign in str(error) for sign in (" failed: ", " answered 401", " answered 403")):
                raise
        finally:
            await Client.close(once)

    asyncio.run(ask(client.model_copy(update={"retries": 0, "timeout": 30})))
