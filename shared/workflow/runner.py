"""The runner, which runs the steps of one or more experiments in order, each as its own process.

What they need is checked before the first step starts. With dry_run=true, each step is listed with its needs, and
nothing is run.
"""

import argparse
import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from shared.errors import UserError
from shared.hardware import describe_gpus, gpu_sizes_gb
from shared.run.outputs import check_folder
from shared.workflow.building import build, kind_of
from shared.workflow.composing import compose
from shared.workflow.experiment import Input, key_of
from shared.workflow.layer import RuleLayer
from shared.workflow.needs import PlannedStep
from shared.workflow.overview import count_nodes, print_plan, problems, skipped
from shared.workflow.side_by_side import failure_of, run_side_by_side
from shared.workflow.steps import Command, commands

# A context in which a step's process runs. It gives the variables to add to that process's environment.
Around = Callable[[PlannedStep], AbstractContextManager[Mapping[str, str]]]


@dataclass(frozen=True)
class RunRequest:
    """What the user asked the runner for."""

    experiments: Sequence[str]
    overrides: Sequence[str] = ()
    config_dir: Path | None = None
    dry_run: bool = False
    skip: bool = False  # leave out the steps that this machine cannot hold, where they would stop the whole
    report: Path | None = None
    side_by_side: bool = False  # steps that do not depend on each other run at once, and outlive one that fails


def request_from_command_line(prog: str, description: str | None, may_share: bool = False) -> RunRequest:
    """Parse the arguments that `make run`, `make rehearse` and `make trial` share."""
    parser = argparse.ArgumentParser(prog=prog, description=description)
    parser.add_argument("words", nargs="+", metavar="EXPERIMENT | [EXPERIMENT:]key=value")
    parser.add_argument("--config-dir", type=Path, help="a folder of your own experiments and config groups")
    parser.add_argument("--skip", action="store_true", help="leave out the steps that this machine cannot hold")
    parser.add_argument("--report", type=Path, help="end with a report, in this folder")
    if may_share:  # a trial measures each step alone
        parser.add_argument("--side-by-side", action="store_true", help="run as many steps at once as fit this machine")
    parser.set_defaults(side_by_side=False)
    arguments = parser.parse_intermixed_args()
    overrides = [word for word in arguments.words if "=" in word or word.startswith("~")]
    experiments = [word for word in arguments.words if word not in overrides]
    if not experiments:
        parser.error("name an experiment")
    dry_run = [word.partition("=")[2].lower() for word in overrides if key_of(word) == "dry_run"]
    if set(dry_run) - {"true", "false"}:
        parser.error("dry_run is true or false")
    overrides = [word for word in overrides if key_of(word) != "dry_run"]
    flags = arguments.skip, arguments.report, arguments.side_by_side
    return RunRequest(experiments, overrides, arguments.config_dir, "true" in dry_run, *flags)


def plan(request: RunRequest, layer: RuleLayer | None = None) -> list[PlannedStep]:
    """The requested steps in order, each built as in a dry run."""
    steps = []
    for command in commands(request.experiments, request.overrides, request.config_dir, layer):
        config = compose(command.stage, [*command.arguments, "dry_run=true"])
        stage, _ = build(config, kind_of(command.stage))
        steps.append(PlannedStep(command, stage))
    return steps


def _nothing_around(step: PlannedStep) -> AbstractContextManager[Mapping[str, str]]:
    return contextlib.nullcontext({})


def run_steps(request: RunRequest, steps: Sequence[PlannedStep], around: Around = _nothing_around) -> None:
    """Check what all of the steps need, and then run them. A dry run only prints their plan."""
    notes: list[str] = []
    kept = steps
    if request.skip:
        kept, notes = _those_that_fit(steps, request.dry_run)
    missing = _missing_inputs(kept, request.config_dir)
    if request.dry_run:
        with contextlib.suppress(BrokenPipeError):  # as after `| head`
            print_plan(steps)
            _print_replaced(steps)
            _print_lines(notes)
            _print_lines([f"Missing: {problem}" for problem in missing])
        return
    _print_lines(notes)
    if not kept:
        raise UserError("No step can run here. With make, SCALE=desk runs on a CPU.")
    check_folders(kept, request.report)
    unfinished = [step for step in kept if not step.finished]
    found = missing + problems(unfinished)
    if found:
        advice = "Mend these, or with make, SKIP their experiments:" if request.skip else "Mend these:"
        raise UserError("\n- ".join([f"Nothing was started. {advice}", *found]))
    if request.side_by_side:
        _share_machine(kept, request.report)
    else:
        for step in kept:
            _print_replaced([step])
            with around(step) as environment:
                step.command.run(environment)
    if request.report:
        _make_report([step.stage.run_dir.parent for step in kept], request.report)
    _print_lines(notes)


def _share_machine(steps: Sequence[PlannedStep], report: Path | None) -> None:
    """If a step fails, the report has only those that this command ran: another's folder may hold an earlier result."""
    states = run_side_by_side(steps)
    if failure := failure_of(steps, states):
        sound = [step for step in steps if step.name in states and not states[step.name].status]
        if report and any(step.stage.label for step in sound):
            _make_report([step.stage.run_dir for step in sound], report)
        raise failure


def _make_report(folders: Sequence[Path], report: Path) -> None:
    arguments = [f"runs=[{','.join(map(str, dict.fromkeys(folders)))}]", f"run_dir={report}"]
    Command("report", "evaluate.report", arguments, inputs={}).run()


def check_folders(steps: Sequence[PlannedStep], report: Path | None = None) -> None:
    """Refuse a folder that is not ours before the first step, and not days later."""
    for step in steps:
        check_folder(step.folder.path, {"stage": step.stage.stage})
    if report:
        check_folder(report.expanduser(), {"stage": "evaluate.report"})


def _those_that_fit(steps: Sequence[PlannedStep], dry_run: bool) -> tuple[list[PlannedStep], list[str]]:
    """The steps to run, and lines that say why each of the others is left out."""
    sizes = gpu_sizes_gb()
    nodes = sys.maxsize if dry_run else count_nodes(steps)  # a dry run asks no cluster
    why = skipped(steps, sizes, nodes)
    notes = [f"Skipped: {step.title}, as {why[step.name]}." for step in steps if step.name in why]
    if notes:
        notes.insert(0, f"This machine's GPUs: {describe_gpus(sizes)}.")
    return [step for step in steps if step.name not in why], notes


def _missing_inputs(steps: Sequence[PlannedStep], config_dir: Path | None) -> list[str]:
    """What to do about each input that none of these steps makes, and that no earlier run has made."""
    planned = {step.name for step in steps}
    config_dirs = [config_dir] if config_dir else []
    found = []
    for step in steps:
        for key, source in step.command.inputs.items():
            if source in planned:
                continue
            if problem := Input.of(key, source, config_dirs).problem(step.stage.runs_dir):
                found.append(problem)
    return list(dict.fromkeys(found))


def _print_replaced(steps: Sequence[PlannedStep]) -> None:
    for step in steps:
        if step.command.replaced:
            print(f"\nReplaced in {step.name}:")
        for why, replacements in groupby(step.command.replaced, key=lambda replacement: replacement.why):
            print(f"  {why}")
            for each in replacements:
                before = "" if each.was is None else f"  (was {each.was!s:.60})"
                print(f"    {each.override}{before}")


def _print_lines(lines: Sequence[str]) -> None:
    for line in lines:
        print(line, flush=True)
