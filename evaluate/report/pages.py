"""The pages behind the report's first: one for each run, trajectory, two runs that are compared, and pair of rollouts.

All runs are read before a page is written, since pages link across runs. A trajectory that gets a page is then read
again, so that no more than two are ever in memory.
"""

import json
import pickle
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from evaluate.report import causes, site, viewer
from evaluate.report.listing import Listed, Listing
from evaluate.report.pairing import equal_tasks
from evaluate.report.pairs import Contrast, contrast_file, steps_alike
from evaluate.report.recorded import outcome
from evaluate.report.runs import ReportedRun
from shared.console import progress_bar
from shared.errors import UserError
from shared.ownership import record, record_of, whole_folder
from shared.run.results import Result
from shared.trajectory.reading import read_trajectory
from shared.trajectory.record import Trajectory

_MOST_OTHER_RUNS = 60  # that a trajectory's page links to


def run_page(run: ReportedRun) -> str:
    """The address of a run's page, from the first page."""
    return f"pages/{run.slug}/index.html"


def pair_page(run: ReportedRun, baseline: ReportedRun) -> str:
    """The address of the page that lists the tasks which one of these solved and the other did not."""
    return f"pages/{run.slug}/{contrast_file(baseline)}"


class Pages:
    """The reader of a report's runs, and the writer of their pages."""

    def __init__(self, most_shown: int, show_private: bool) -> None:
        self._most_shown = most_shown
        self._show_private = show_private
        self._listings: dict[ReportedRun, Listing] = {}
        # For trajectories that share a file, or whose run may yet replace them. It has no name, so it is never left.
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def read(self, runs: Sequence[ReportedRun]) -> None:
        """Measure the runs."""
        with progress_bar() as progress:
            for run in progress.track(runs, task_id=progress.add_task("runs", note="")):
                rollouts = [
                    Listed.of(trajectory, result, self._loader(run, trajectory, result))
                    for trajectory, result in run.read(self._most_shown, self._show_private)
                ]
                self._listings[run] = Listing(run, rollouts, self._most_shown)

    def _loader(self, run: ReportedRun, trajectory: Trajectory, result: Result) -> Callable[[], Trajectory]:
        if run.has_a_file_for_each and run.has_ended:
            return partial(_read_again, trajectory.files[0], result)
        start = self._spool.tell()
        pickle.dump(trajectory, self._spool)
        return partial(self._unspool, start)

    def _unspool(self, start: int) -> Trajectory:
        self._spool.seek(start)
        trajectory: Trajectory = pickle.load(self._spool)
        return trajectory

    def write(self, folder: Path, pairs: Sequence[tuple[ReportedRun, ReportedRun]]) -> None:
        """Replace the pages in `folder`. Each of `pairs` is a run, and one that it is compared with."""
        listings = list(self._listings.values())
        side_by_side = -(-self._most_shown // 10)  # a tenth, rounded up
        contrasts = [Contrast(self._listings[run], self._listings[base], side_by_side) for run, base in pairs]
        if not record_of(folder).exists():  # an earlier release kept no record of its pages
            record(folder, ["[0-9]*/index.html", "[0-9]*/[0-9]*.html"])
        with self._spool, whole_folder(folder) as draft, progress_bar() as progress:
            site.copy_static(draft)
            for listing in progress.track(listings, task_id=progress.add_task("pages", note="")):
                own = draft / listing.run.slug
                own.mkdir()
                its_contrasts = [each for each in contrasts if listing in (each.ours, each.theirs)]
                _write_run(own, listing, its_contrasts)
                _write_trajectories(own, listing, _other_runs(listing, listings, its_contrasts))
                for contrast in its_contrasts:
                    if contrast.ours is listing:
                        _write_contrast(own, contrast)


def _read_again(file: Path, result: Result) -> Trajectory:
    trajectory = read_trajectory(file) if file.exists() else None
    if trajectory is None or outcome(trajectory) != outcome(result):
        raise UserError(f"{file} changed while the report was being built. Run the command again.")
    return trajectory


@dataclass(frozen=True)
class OtherRun:
    """Another run on the same set of tasks, as a trajectory's page links to it."""

    listing: Listing
    ids: dict[str, str]  # its id for each of our tasks that it has
    side_by_side: dict[str, str]  # by our id: the address of the page that shows a rollout of each


def _other_runs(ours: Listing, listings: Sequence[Listing], contrasts: Sequence[Contrast]) -> list[OtherRun]:
    """Those that it is compared with come first, and then those of its seed."""
    run = ours.run
    compared = {each.theirs if each.ours is ours else each.ours: each for each in contrasts}
    others = [each for each in listings if each is not ours and run.benchmark and each.run.benchmark == run.benchmark]
    others.sort(key=lambda each: (each not in compared, each.run.seed != run.seed))
    found = []
    for other in others[:_MOST_OTHER_RUNS]:
        side_by_side = {}
        if contrast := compared.get(other):
            for split in contrast.shown:
                our_rollout = split.rollouts[0 if contrast.ours is ours else 1]
                side_by_side[our_rollout.result.task_id] = f"../{contrast.ours.run.slug}/{split.page}"
        found.append(OtherRun(other, equal_tasks(run.contents, other.run.contents), side_by_side))
    return found


def _write(file: Path, template: str, **values: Any) -> None:
    file.write_bytes(site.page(template, viewer=viewer, causes=causes, **values))


def _write_run(folder: Path, listing: Listing, contrasts: Sequence[Contrast]) -> None:
    run = listing.run
    config = yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True) if run.config else ""
    summary = json.dumps(run.summary, indent=2, ensure_ascii=False) if run.summary else ""
    _write(folder / "index.html", "run.html", listing=listing, contrasts=contrasts, config=config, summary=summary)


def _write_trajectories(folder: Path, listing: Listing, others: Sequence[OtherRun]) -> None:
    for item in listing.shown:
        story = viewer.Story(item.load())
        having = [other for other in others if other.ids.get(item.result.task_id) in other.listing.by_task]
        _write(folder / item.page, "trajectory.html", listing=listing, item=item, story=story, others=having)


def _write_contrast(folder: Path, contrast: Contrast) -> None:
    _write(folder / contrast.page, "contrast.html", contrast=contrast)
    for split in contrast.shown:
        items = split.rollouts
        stories = [viewer.Story(items[0].load(), "a-"), viewer.Story(items[1].load(), "b-")]
        sides = list(zip((contrast.ours, contrast.theirs), items, stories, strict=True))
        alike = steps_alike(stories[0].steps, stories[1].steps)
        _write(folder / split.page, "pair.html", contrast=contrast, task=split.task, sides=sides, alike=alike)
