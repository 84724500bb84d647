"""The names of rows, for runs that have no label or that share one."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evaluate.report.runs import SEED_IN_NAME, ReportedRun

_MOST_KEYS = 3
_MOST_LETTERS = 40  # of a value


def name_rows(runs: Sequence[ReportedRun]) -> None:
    """Give each run a label that no other in its table has."""
    unnamed = defaultdict(list)
    for run in runs:
        if run.label == run.name and run.name.startswith(f"{run.stage}/"):  # the default name, which is a time
            unnamed[run.benchmark, run.stage].append(run)
        if run.seeded:
            run.label = without_seed(run.label)
    for group in unnamed.values():
        for run in group:
            run.label = _by_differences(run.settings, [other.settings for other in group]) or run.label
    _part_equal_labels(runs)


def _by_differences(own: Mapping[str, Any], everyone: Sequence[Mapping[str, Any]]) -> str:
    """The settings in which the runs differ, with this run's values. Choices of a class come first.

    A key that only one class has is no further difference, and nor is a copy, as policy.model.path is of model.path.
    """
    values = {key: {str(settings[key]) for settings in everyone if key in settings} for key in own}
    keys = sorted(
        (key for key in own if len(values[key]) > 1), key=lambda key: (not key.endswith("_target_"), len(key))
    )
    copies = {key for key in keys if any(key.endswith(f".{other}") and own[key] == own[other] for other in keys)}
    pairs = [f"{key.removesuffix('._target_')}={_value(key, own, values[key])}" for key in keys if key not in copies]
    return ", ".join(pairs[:_MOST_KEYS] + ["..."] * (len(pairs) > _MOST_KEYS))


def _value(key: str, own: Mapping[str, Any], values: set[str]) -> str:
    """A class by its own name, a path without what all have in common, and a long text by its start."""
    value = str(own[key])
    if key.endswith("_target_"):
        return value.rpartition(".")[2]
    folder, slash, _ = os.path.commonprefix(list(values)).rpartition("/")  # noqa: RUF071
    value = " ".join(value.removeprefix(folder + slash).split())
    return value if len(value) <= _MOST_LETTERS else f"{value[:_MOST_LETTERS]}..."


def _part_equal_labels(runs: Sequence[ReportedRun]) -> None:
    """Runs of one table that share a label, as a sweep's do, are told apart by their folders or their seeds."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.table, run.label].append(run)
    for group in (group for group in namesakes.values() if len(group) > 1):
        folders = [without_seed(run.path.name) if run.seeded else run.path.name for run in group]
        seeds = [f"seed {run.seed}" for run in group]
        paths = [without_seed(str(run.path)) if run.seeded else str(run.path) for run in group]
        marks = next((marks for marks in (folders, seeds) if len(set(marks)) == len(group)), paths)
        for run, mark in zip(group, marks, strict=True):
            run.label += f" ({mark})"


def without_seed(name: str) -> str:
    """A sweep's name for a job, without its seed and the + that joined that to the rest.

    >>> without_seed("sweep/lr-1+seed-2"), without_seed("seed-2")
    ('sweep/lr-1', 'seed-2')
    """
    rest = SEED_IN_NAME.sub("", name)
    rest = re.sub(r"(?<=/)\+|\+(?=\+)", "", rest)
    return rest.strip("+/") or name
