"""The log of a run's metrics, which go to metrics.jsonl and to W&B."""

import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import PositiveFloat

from shared.errors import UserError
from shared.files import parse_json, read_json, write_whole
from shared.run.folder import RunFolder
from shared.run.results import Result
from shared.settings import Settings
from shared.trajectory.cost import Pricing
from shared.trajectory.reading import read_trajectory
from shared.trajectory.record import Compacted, Edit, Observation, Output, Trajectory

Item = TypeVar("Item")
_TABLE_ROWS = 32  # trajectories in one of W&B's tables
_SHOWN = 2000  # characters of each of their events
_MEND = "Restore it, or set a new run_dir."


class MetricsLog:
    """The open log of one run. `wandb_run` is None where W&B is disabled."""

    def __init__(self, folder: RunFolder, wandb_run: Any) -> None:
        self._folder = folder
        self._wandb = wandb_run
        self._file = folder.path / "metrics.jsonl"

    def rewind(self, step: int) -> list[dict[str, Any]]:
        """Forget the steps after the checkpoint that training resumes from, and give the rows that remain."""
        rows = [row for row in _whole_rows(self._file) if row["step"] <= step]
        self._folder.write_rows(self._file.name, rows)
        if self._wandb and self._wandb.offline:  # W&B cannot resume there, so its new file gets the whole history
            for row in curve_rows(self._folder):
                self.point(row)
        return rows

    def step(self, row: Mapping[str, Any]) -> None:
        """Log a step of training."""
        valid = {key: _as_json_allows(value) for key, value in row.items()}
        with self._file.open("a") as file:
            file.write(json.dumps(valid) + "\n")
        self.point(row)

    def point(self, row: Mapping[str, Any]) -> None:
        """Log a measurement that is not a training step, to W&B alone."""
        if self._wandb:
            self._wandb.log({key: value for key, value in row.items() if value is not None})

    def rollouts(self, files: Sequence[Path], pricing: Pricing, step: int = 0) -> None:
        """Log a table of some of these trajectories, and of no private one, to W&B alone."""
        if not self._wandb:
            return
        sample = [read_trajectory(file) for file in spread(files, _TABLE_ROWS)]
        public = [trajectory for trajectory in sample if not trajectory.private]
        if not public:
            return
        import wandb

        rows = [asdict(Result.of(each, pricing)) | {"transcript": _transcript(each)} for each in public]
        table = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
        self.point({"step": step, "trajectories": table})

    def summary(self, summary: Mapping[str, Any]) -> None:
        """Give W&B the run's summary, under a name of its own, where it cannot hide a metric's last value."""
        if self._wandb:
            self._wandb.summary.update({"totals": dict(summary)})


def curve_rows(folder: RunFolder) -> list[dict[str, Any]]:
    """A run's steps so far, less a last one that is still being written. The validation before them is step 0."""
    rows = _whole_rows(folder.path / "metrics.jsonl")
    start = folder.path / "checkpoints/start.json"
    if rows and start.exists():
        rows.insert(0, {"step": 0, **read_json(start, _MEND)})
    return rows


def _whole_rows(file: Path) -> list[dict[str, Any]]:
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [parse_json(line, f"{file}, line {number},", _MEND) for number, line in enumerate(lines, 1)]


def _as_json_allows(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many of the items, evenly spaced."""
    if len(items) <= most:
        return list(items)
    return [items[place * len(items) // most] for place in range(most)]


def _transcript(trajectory: Trajectory) -> str:
    parts = [("task", trajectory.opening.task)]
    for event in trajectory.events:
        if isinstance(event, Output):
            parts.append((event.purpose, event.said))
        elif isinstance(event, Observation):
            parts.append(("result", event.text))
        elif isinstance(event, Compacted):
            parts.append(("compaction", f"turns kept: {len(event.kept)}"))
        elif isinstance(event, Edit):
            replaced = sum(len(replacement.positions) for replacement in event.replacements)
            parts.append(("edit", f"messages replaced: {replaced}"))
    return "\n\n".join(f"[{kind}]\n{_shortened(text)}" for kind, text in parts)


def _shortened(text: str) -> str:
    return f"{text[:_SHOWN]} [...]" if len(text) > _SHOWN else text


class Logger(Settings):
    """The `logger` group: whether and where W&B gets a run's metrics."""

    mode: Literal["offline", "online", "disabled"] = "offline"  # online sends the run to W&B
    project: str = "palimpsest"
    entity: str | None = None
    # Seconds to start, and to upload what is left at the end. `wandb sync` sends the rest.
    timeout: PositiveFloat = 120

    @contextmanager
    def open(self, folder: RunFolder, run_name: str) -> Iterator[MetricsLog]:
        if self.mode == "disabled":
            yield MetricsLog(folder, None)
            return
        with _staging_in(folder.path / "wandb"):
            run = self._start(folder, run_name)
            exit_code = 1
            try:
                run.define_metric("*", step_metric="step")  # W&B's own counter cannot go back to a checkpoint
                yield MetricsLog(folder, run)
                exit_code = 0
            finally:
                run.finish(exit_code)

    def _start(self, folder: RunFolder, run_name: str) -> Any:
        import wandb

        config = folder.config()
        id_file = folder.path / ".wandb-id"
        if not (id_file.exists() and id_file.read_bytes().isalnum()):
            write_whole(id_file, uuid.uuid4().hex[:16])
        waits = {"init_timeout": self.timeout, "finish_timeout": self.timeout}  # by default, finish waits for ever
        try:
            with _no_writing_by_others():
                return wandb.init(
                    mode=self.mode,
                    project=self.project,
                    entity=self.entity,
                    id=id_file.read_text(),
                    resume="allow" if self.mode == "online" else None,
                    name=run_name,
                    group=run_name.rpartition("/")[0] or run_name,  # the experiment, or the sweep
                    job_type=config["stage"],
                    config=config,
                    dir=folder.path,
                    settings=wandb.Settings(quiet=True, silent=self.mode == "offline", console="off", **waits),
                )
        except wandb.errors.Error as error:
            raise UserError(f"W&B did not start: {error}\nRun `wandb login`, or set logger.mode=offline.") from error


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """W&B copies each table to a staging folder and to a cache, which would both be in the home folder."""
    import wandb

    ours = {"WANDB_DATA_DIR": str(folder / "data"), "WANDB_CACHE_DIR": str(folder / "cache")}
    theirs = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ |= ours
    try:
        yield
    finally:
        wandb.teardown()  # its service has read the variables, and a sweep's next job has another folder
        for name in ours:
            del os.environ[name]
        os.environ |= theirs


@contextmanager
def _no_writing_by_others() -> Iterator[None]:
    """W&B's monitor listens on a socket in the temporary folder, and whoever may write to it may connect."""
    before = os.umask(0o077)
    os.umask(before | 0o022)
    try:
        yield
    finally:
        os.umask(before)
