"""One job of one stage: plan it, skip it, or run it in its folder."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from shared.console import console, print_summary
from shared.errors import UserError
from shared.ownership import run_config
from shared.run.basis import Basis, local_inputs
from shared.run.folder import RunFolder, Summary
from shared.run.migrations import CONFIG
from shared.run.no_result import find_causes, no_result, undone_compression
from shared.run.outputs import check_folder, holds_private_text
from shared.settings import flatten, named_paths
from shared.stage.base import Stage, Work
from shared.workflow.decision import Action, changed_settings, decide
from shared.workflow.experiment import AS_IT_IS, Input
from shared.workflow.fit import check_fit, plan_lines
from shared.workflow.provenance import Commits, commits_for, pinned, record_start
from shared.workflow.receipt import tell_folder

UNSET = "http://not-set"  # stands for a required value in a dry run; valid as a name, a path or an address
_DOING = {"begin": "writing to", "resume": "writing to", "extend": "adding to", "rescore": "scoring again in"}


def launch(stage: Stage, config: Mapping[str, Any], inputs: Sequence[Input], is_inner: bool = False) -> None:
    """Do what the stage's folder calls for. Whatever may refuse the job comes before the folder is changed.

    An inner job is part of another's work, so the command's caller is not told of its folder.
    """
    missing = _unusable_inputs(stage, config, inputs)
    if stage.dry_run:
        with contextlib.suppress(BrokenPipeError):  # as after `| head`
            _print_plan(stage, config, _missing_files(config) | missing)
        return
    folder = _folder_of(stage, config)
    if not is_inner:
        tell_folder(folder.path)
    check_folder(folder.path, config)
    decide(folder, stage, config, Basis())  # another config is refused before anything is read
    was_finished = folder.finished
    if not was_finished:
        _check_machine(stage)
    if missing:
        raise UserError("\n".join(missing.values()))
    stage, commits, basis = _pinned_basis(stage, config, folder)
    action = decide(folder, stage, config, basis)
    if was_finished and action == "extend":
        _check_machine(stage)
    work = _prepare(stage, action)

    def under_the_lock() -> None:
        """Decide again, since another process may have come between."""
        if decide(folder, stage, config, basis) != action:
            raise UserError(f"Another process has just used {folder.path}. Run the command again.")
        if action in ("extend", "rescore"):
            folder.reopen()

    owner_only = stage.owner_only or holds_private_text(config)
    with folder.claim(config, under_the_lock, owner_only):
        if work:
            basis.store(folder)
            record_start(folder, commits)
            console.print(f"{stage.stage}: {_DOING[action]} {folder.path}")
            _do(work, stage, folder)
        else:
            console.print(f"{stage.stage}: {stage.run_dir} is already finished")
        if folder.finished:
            stage.tidy(folder)
        summary = folder.summary() or {}
    with contextlib.suppress(BrokenPipeError):  # as after `| head`
        print_summary(summary)
        for sentence in no_result(folder):
            print(f"No result: {sentence}")
    stage.check_summary(summary)


def has_nothing_to_do(stage: Stage, config: Mapping[str, Any]) -> bool:
    """Whether `launch` would only report a finished run."""
    folder = _folder_of(stage, config)
    if not folder.finished:
        return False
    stage, _, basis = _pinned_basis(stage, config, folder)
    return decide(folder, stage, config, basis) == "skip"


def _check_machine(stage: Stage) -> None:
    stage.check_hardware()
    check_fit(stage)


def _prepare(stage: Stage, action: Action) -> Work | None:
    if action == "skip":
        return None
    if action == "rescore":
        return stage.prepare_rescoring()
    return stage.prepare()


def _do(work: Work, stage: Stage, folder: RunFolder) -> None:
    """Do the work, and store its summary."""
    with stage.logger.open(folder, stage.run_name) as log:
        summary: Summary = {"stage": stage.stage, "complete": True}
        summary |= stage.begin(folder)
        summary |= work(folder, log)
        summary["no_result"] = find_causes(folder) | summary.get("no_result", {})
        if undone := undone_compression(folder.config()):
            summary["undone"] = undone
        folder.write_summary(summary)
        log.summary(summary)


def _folder_of(stage: Stage, config: Mapping[str, Any]) -> RunFolder:
    """The job's folder. One that is named by a hash of its config had another name under a release with other keys."""
    folder = RunFolder(stage.run_dir.expanduser().resolve())
    if folder.has_work or not stage.is_named_by_config:
        return folder
    for path in sorted(folder.path.parent.glob("*")):
        earlier = RunFolder(path)
        if not (earlier.has_work and run_config(path)) or earlier.begun_in >= CONFIG.version:
            continue
        if all(stage.only_scores(key) for key in changed_settings(earlier, stage, config)):
            return earlier
    return folder


def _pinned_basis(stage: Stage, config: Mapping[str, Any], folder: RunFolder) -> tuple[Stage, Commits, Basis]:
    """The stage at its commits on the hub, and what it would read. A finished run may outlive its tasks' source."""
    try:
        commits = commits_for(stage, folder)
        at_commits = pinned(stage, commits)
        basis = Basis() if stage.repeats_work else Basis.of(config, at_commits.all_tasks())
    except UserError as error:
        if stage.repeats_work or not folder.finished or changed_settings(folder, stage, config):
            raise
        logging.getLogger(__name__).warning(f"This finished run cannot be compared with its tasks. {error}")
        return stage, {}, Basis.of(config, None)
    return at_commits, commits, basis


def _unusable_inputs(stage: Stage, config: Mapping[str, Any], inputs: Sequence[Input]) -> dict[str, str]:
    """For each key that names a run that is missing or incomplete: what to do about it."""
    found = {}
    for key, path in local_inputs(config).items():
        if _lacks_rollouts(path) and not stage.use_incomplete_inputs:
            found[key] = f"{key} names {path}, which is incomplete. The command that made it completes it. {AS_IT_IS}"
    for needed in inputs:
        if problem := needed.problem(stage.runs_dir, stage.use_incomplete_inputs):
            found[needed.key] = problem
    return found


def _lacks_rollouts(path: Path) -> bool:
    """Whether the path is a run of `collect` or `evaluate` that has begun and not finished."""
    stored = run_config(path) or {}
    folder = RunFolder(path)
    return stored.get("stage") in ("collect", "evaluate") and folder.has_work and not folder.finished


def _missing_files(config: Mapping[str, Any]) -> dict[str, str]:
    """For each key that is not set, or that names a file which is not there: a sentence that says so."""
    settings = flatten(config)
    missing = {key: f"{key} is not set." for key, value in settings.items() if value == UNSET}
    for key, path in named_paths(config).items():
        if key in missing or Path(path).expanduser().exists():
            continue
        is_network = key.endswith(("memory.path", "network.path"))  # it is on the hub only if it has a revision
        takes_name = key.endswith("model.path") or (is_network and settings.get(key.removesuffix("path") + "revision"))
        may_be_on_hub = takes_name and path.count("/") <= 1 and path[:1] not in "./~"
        if not may_be_on_hub:
            missing[key] = f"{key} names {path}, which does not exist."
    return missing


def _print_plan(stage: Stage, config: Mapping[str, Any], missing: Mapping[str, str]) -> None:
    shown = {key: value for key, value in config.items() if key != "prompts"}
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120))
    print(f"Plan for {stage.stage}, in {stage.run_dir}:")
    for line in (*stage.plan(), *plan_lines(stage)):
        print(f"  {line}")
    for problem in missing.values():
        print(f"  Missing: {problem}")
