"""The search for the runs that the user named, and their division into tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evaluate.report.naming import name_rows
from evaluate.report.pairing import equal_tasks
from evaluate.report.runs import IMPORTED, ReportedRun
from shared.errors import UserError
from shared.ownership import run_config
from shared.run.folder import RunFolder
from shared.trajectory.cost import Pricing
from shared.trajectory.log_files import find_logs
from shared.trajectory.reading import stage_of
from shared.workflow.experiment import experiment_files, load_experiment

_PAGE_STAGES = ("evaluate.report", "evaluate.logs")  # their folders hold pages, and no trajectories


def find_runs(paths: Sequence[Path], pricing: Pricing) -> list[ReportedRun]:
    """The runs at these paths.

    A path is a run folder, a folder of them, or trajectories from elsewhere, which are billed at `pricing`.
    """
    runs: list[ReportedRun] = []
    for given in paths:
        path = given.expanduser()
        if not path.exists():
            raise UserError(f"runs: there is no {path}.")
        if path.name == "trajectories" and (path.parent / "config.yaml").is_file():
            path = path.parent  # whose rate and prices are known
        folders = sorted(_run_folders(path), key=_place)
        if not folders or _is_logs_and_their_pages(path, folders):
            runs.append(ReportedRun(path, path.resolve().name, pricing, IMPORTED))
        known = {run.path.resolve() for run in runs}
        for folder in folders:
            if folder.resolve() not in known:
                runs += _runs_in(folder, pricing)
    for number, run in enumerate(runs, 1):
        run.slug = str(number)
    _mark_seeded(runs)
    name_rows(runs)
    return runs


def _run_folders(path: Path) -> Iterator[Path]:
    if (path / "config.yaml").is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.is_symlink():
                yield from _run_folders(child)


def _is_logs_and_their_pages(path: Path, run_folders: Sequence[Path]) -> bool:
    """Whether it is a folder of logs into which only pages about them were written."""
    if not all(stage_of(folder) in _PAGE_STAGES for folder in run_folders):
        return False
    return any(not any(map(file.is_relative_to, run_folders)) for file in find_logs(path))


def _place(folder: Path) -> tuple[str, float]:
    """The steps of our experiments come in their file's order, and other runs as they finished, or else began."""
    experiment, _, rest = str((run_config(folder) or {}).get("run_name")).partition("/")
    step = rest.partition("/")[0]
    if step in _steps_of(experiment):
        return experiment, _steps_of(experiment).index(step)
    summary = folder / "summary.json"
    file = summary if summary.exists() else folder / "config.yaml"
    return "", file.stat().st_mtime


@cache
def _steps_of(experiment: str) -> list[str]:
    return list(load_experiment(experiment).steps) if experiment in experiment_files() else []


def _runs_in(path: Path, pricing: Pricing) -> list[ReportedRun]:
    """The runs in one run folder: two for the conditions of a branching, none for a report, and otherwise one."""
    config = RunFolder(path).config()
    summary = RunFolder(path).summary()
    stage = config["stage"]
    tasks = config.get("tasks") or {}
    label = (summary or {}).get("label") or config.get("label") or config["run_name"]
    pricing = Pricing(**config["pricing"]) if "pricing" in config else pricing
    if stage == "evaluate.branch":
        benchmark = f"branches: {label}"
        return [
            ReportedRun(path, name, pricing, benchmark, config, summary, f"{name}-") for name in config["conditions"]
        ]
    if stage == "memory.serve":  # it has no end
        return [ReportedRun(path, label, pricing, "gateway", config, {})]
    if stage in ("evaluate", "evaluate.summhay") or "benchmark" in config:
        benchmark = config.get("benchmark") or tasks.get("name") or _source(tasks).stem
        return [ReportedRun(path, label, pricing, benchmark, config, summary)]
    if stage in _PAGE_STAGES:
        return []
    return [ReportedRun(path, label, pricing, None, config, summary)]


def _source(tasks: dict[str, Any]) -> Path:
    return Path(tasks.get("path") or tasks.get("dataset") or "tasks")


def part_namesakes(runs: Sequence[ReportedRun]) -> None:
    """Sets that share no task, and only the name of their file, get a table each. The runs must have been read."""
    namesakes: dict[str, list[ReportedRun]] = defaultdict(list)
    for run in runs:
        if run.stage == "evaluate" and not run.task_settings.get("name"):
            namesakes[str(run.benchmark)].append(run)
    for group in namesakes.values():
        sets = _by_set(group)
        if len(sets) == 1:
            continue
        for on_one_set in sets:
            source = _source(on_one_set[0].task_settings)
            folder_and_name = Path(*source.parts[-2:]).with_suffix("")
            for run in on_one_set:
                run.benchmark = str(folder_and_name)


def _by_set(runs: Sequence[ReportedRun]) -> list[list[ReportedRun]]:
    """The runs, grouped by the set of tasks that they ran on."""
    sets: list[list[ReportedRun]] = []
    for run in runs:
        for members in sets:
            if any(_on_one_set(run, other) for other in members):
                members.append(run)
                break
        else:
            sets.append([run])
    return sets


def _on_one_set(run: ReportedRun, other: ReportedRun) -> bool:
    same_source = _source(run.task_settings) == _source(other.task_settings)
    return same_source or run.system == other.system or bool(equal_tasks(run.contents, other.contents))


def _mark_seeded(runs: Sequence[ReportedRun]) -> None:
    """Mark the runs of a benchmark on which some system ran with several seeds."""
    seeds = defaultdict(set)
    for run in runs:
        seeds[run.system].add(run.seed)
    seeded = {run.benchmark for run in runs if run.benchmark and len(seeds[run.system]) > 1}
    for run in runs:
        run.seeded = run.benchmark in seeded
