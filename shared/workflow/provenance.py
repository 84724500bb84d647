"""What each start of a run was made of: the commits on the hub, this project's own, and the main packages.

A branch on the hub moves. So it is resolved once, and the stage is given that commit in place of the branch. The
stored config keeps the branch, and a resumed run takes its commits from this record.
"""

import json
import logging
import platform
import subprocess
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from shared.errors import UserError
from shared.files import write_whole
from shared.formats import Format
from shared.hub import HubFolder, hub_commit, is_hub_name
from shared.policy.model import Model
from shared.run.folder import RunFolder
from shared.settings import Settings
from shared.stage.agent import ModelStage
from shared.stage.base import Stage

FILE = "provenance.json"
PROVENANCE = Format()
ROOT = Path(__file__).resolve().parents[2]
PACKAGES = (
    "torch",
    "transformers",
    "tokenizers",
    "peft",
    "verl",
    "ray",
    "vllm",
    "flash-attn",
    "flash-linear-attention",
    "datasets",
    "huggingface-hub",
    "swebench",
    "math-verify",
    "openai",
    "harbor",
)
AnyStage = TypeVar("AnyStage", bound=Stage)


class Repository(NamedTuple):
    """A model or a data set on the hub, as a config names it."""

    kind: Literal["model", "dataset"]
    name: str
    revision: str | None


Commits = dict[Repository, str | None]


class HubRead(BaseModel):
    """A repository that a run read, and the commit at which it did."""

    kind: Literal["model", "dataset"]
    name: str
    revision: str | None
    commit: str | None  # none if neither the hub nor its cache could tell


class Project(BaseModel):
    """The state of Palimpsest's own code."""

    version: str | None
    commit: str | None  # none for a wheel
    changed: bool | None  # the checkout had changes or new files that were not committed


class Start(BaseModel):
    """The record of one start of a run: its first, or a resumption."""

    time: datetime
    palimpsest: Project
    python: str
    packages: dict[str, str]
    hub: list[HubRead]


def read_starts(folder: RunFolder) -> list[Start]:
    """The folder's starts, the earliest first."""
    file = folder.path / FILE
    if not file.exists():
        return []
    try:
        stored = PROVENANCE.upgraded(json.loads(file.read_bytes()), file)
        return [Start.model_validate(start) for start in stored["starts"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is damaged. Without it, the run would read the hub's latest commits.") from error


def recorded_commits(folder: RunFolder) -> Commits:
    """Each repository's commit, as of the latest start that knew it."""
    commits: Commits = {}
    for start in read_starts(folder):
        for read in start.hub:
            if read.commit:
                commits[Repository(read.kind, read.name, read.revision)] = read.commit
    return commits


def commits_for(stage: Stage, folder: RunFolder) -> Commits:
    """The commit of all that the stage reads from the hub. A run that holds work keeps those that it began with."""
    recorded = recorded_commits(folder) if folder.has_work else {}
    repositories = dict.fromkeys(_repositories(stage))
    return {repository: recorded.get(repository) or hub_commit(*repository) for repository in repositories}


def pinned(stage: AnyStage, commits: Commits) -> AnyStage:
    """The stage with these commits as its revisions. They go wherever its parts do, to other nodes too."""

    def pin(part: Settings) -> Settings:
        repository = _repository(part)
        if repository is None or not commits.get(repository):
            return part
        fields = _fields(part) | {"revision": commits[repository]}
        return type(part)(**fields)  # built anew, since a copy would keep what it has loaded

    return _mapped(stage, pin) if commits else stage


def record_start(folder: RunFolder, commits: Commits) -> None:
    """Add this start to the folder's record."""
    reads = []
    for repository, known in commits.items():
        commit = known or hub_commit(*repository)  # what has been loaded since may have left it in the cache
        if commit is None:
            logging.getLogger(__name__).warning(
                f"The hub gave no commit for {repository.name}, so a resumed run may read another. Set its `revision`."
            )
        reads.append(HubRead(**repository._asdict(), commit=commit))
    versions = {name: _version(name) for name in PACKAGES}
    start = Start(
        time=datetime.now(UTC).replace(microsecond=0),
        palimpsest=project(ROOT),
        python=platform.python_version(),
        packages={name: version for name, version in versions.items() if version},
        hub=reads,
    )
    starts = [each.model_dump(mode="json") for each in (*read_starts(folder), start)]
    write_whole(folder.path / FILE, json.dumps(PROVENANCE.stamped({"starts": starts}), indent=2) + "\n")


def project(root: Path) -> Project:
    """The state of the code in `root`, the folder that holds our packages."""
    # Only its own .git counts: an installed wheel may lie inside somebody else's checkout.
    commit = _git(root, "rev-parse", "HEAD") if (root / ".git").exists() else None
    changes = _git(root, "status", "--porcelain") if commit else None
    return Project(version=_version("palimpsest"), commit=commit, changed=None if changes is None else bool(changes))


def _git(root: Path, *arguments: str) -> str | None:
    """What a git command prints, or None where git is absent or refuses, as in many containers."""
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _repository(part: Settings) -> Repository | None:
    """What this part would read from the hub: a model's or a network's `path`, or a `dataset` with no `path`."""
    fields = _fields(part)
    if isinstance(part, HubFolder):
        return Repository("model", str(part.path), part.revision) if part.on_hub else None
    if isinstance(part, Model):
        return Repository("model", part.path, part.revision) if part.path and is_hub_name(part.path) else None
    if "revision" in fields and not fields.get("path") and is_hub_name(fields.get("dataset") or ""):
        return Repository("dataset", fields["dataset"], fields["revision"])
    return None


def _repositories(value: Any) -> Iterator[Repository]:
    """Those that `value` and its parts read."""
    if isinstance(value, Settings) and (repository := _repository(value)):
        yield repository
    unread = value.unread if isinstance(value, Stage) else set()
    if isinstance(value, ModelStage):
        unread = unread | {"model"}  # a policy that loads it has its own copy
    for name, inner in _fields(value).items():
        if name not in unread:
            yield from _repositories(inner)


def _mapped(value: Any, change: Callable[[Settings], Settings]) -> Any:
    """`value` with `change` applied to every part of it, the innermost first."""
    if isinstance(value, dict):
        return {name: _mapped(inner, change) for name, inner in value.items()}
    if isinstance(value, Settings):
        fields = _mapped(_fields(value), change)
        return change(value.model_copy(update=fields))
    return value


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Settings):
        return {name: getattr(value, name) for name in type(value).model_fields}
    return value if isinstance(value, dict) else {}
