"""A rehearsal of full-scale experiments from their own files on a CPU, with stand-ins for model, rows and judge."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shared.console import console, quiet_libraries
from shared.rehearsal.judge import serving
from shared.rehearsal.outcome import print_outcome
from shared.rehearsal.rows import Rows, public_swe_rows, write_rows
from shared.rehearsal.script import successors
from shared.stage.agent import AgentStage
from shared.workflow.exits import exit_statuses
from shared.workflow.experiment import key_of
from shared.workflow.layer import RuleLayer
from shared.workflow.needs import PlannedStep
from shared.workflow.runner import RunRequest, check_folders, plan, request_from_command_line, run_steps


def rehearse(request: RunRequest) -> None:
    """Make the stand-ins, run the steps with them, and say what each did."""
    swe = public_swe_rows()
    rows = "public" if swe else "generated"
    folder = (_runs_dir(request) / "rehearsal" / f"{rows}_stand_ins").expanduser().resolve()
    # The judge's address is part of a run's config, so the same folder must get the same port to resume.
    port = 20_000 + zlib.crc32(bytes(folder)) % 10_000
    os.environ |= {"STAND_INS": str(folder), "STAND_IN_JUDGE": f"http://127.0.0.1:{port}"}
    layer = RuleLayer.load("rehearsal", rows=rows)
    steps = [_with_stand_ins_provided(step) for step in plan(request, layer)]
    if request.dry_run:
        run_steps(request, steps)
        return
    check_folders(steps)
    write_rows(folder, swe)
    _make_models(folder, steps, swe)
    _make_networks(folder, steps)
    with serving(port):
        run_steps(request, steps)
    print_outcome(steps)


def _runs_dir(request: RunRequest) -> Path:
    given = [word.partition("=")[2] for word in request.overrides if key_of(word) == "runs_dir"]
    return Path(given[-1] if given else "runs")


def _with_stand_ins_provided(step: PlannedStep) -> PlannedStep:
    """The step, less its need of the files that the rehearsal makes itself."""
    overrides = [replacement.override for replacement in step.command.replaced]
    return replace(step, provided=[key_of(word) for word in overrides if "${oc.env:STAND_INS}" in word])


def _make_models(folder: Path, steps: Sequence[PlannedStep], swe: Rows) -> None:
    """Make each stand-in model that a step starts from, and that the folder lacks."""
    paths = {Path(str(step.stage.model.path)) for step in steps if hasattr(step.stage, "model")}
    for path in sorted(paths):
        if path.parent != folder or path.exists():
            continue
        from shared.rehearsal.model import write_model  # it loads torch

        console.print(f"Teaching a tiny {path.name} its script.")
        patches = [row["patch"] for row in swe]
        write_model(path, successors(patches))


def _make_networks(folder: Path, steps: Sequence[PlannedStep]) -> None:
    """Make each stand-in for a released network that a step names, and that the folder lacks."""
    for step in steps:
        if not isinstance(step.stage, AgentStage):
            continue
        path = getattr(step.stage.compaction.writer, "path", None)
        if path and path.parent == folder and not path.exists():
            from shared.rehearsal.release import config_for, write_release  # it loads torch

            write_release(path, config_for(path.name.removeprefix("released_"), step.stage.model))


def main() -> None:
    request = request_from_command_line("python -m shared.rehearsal", __doc__)
    quiet_libraries()
    with exit_statuses():
        rehearse(request)


if __name__ == "__main__":
    main()
