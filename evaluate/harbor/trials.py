"""The trials of a Harbor job as trajectories, whichever agent ran them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from shared.errors import UserError, describe
from shared.trajectory.reading import read_trajectory
from shared.trajectory.record import Ending, Grade, Opening, Output, Trajectory, Usage

Stored = TypeVar("Stored", bound=BaseModel)


class _Job(BaseModel):
    n_total_trials: int


class _TrialFailure(BaseModel):
    exception_type: str
    exception_message: str


class _TrialVerdict(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    rewards: dict[str, float] | None = None


class _Tokens(BaseModel):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None  # among those
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Trial(BaseModel):
    task_name: str
    started_at: datetime
    agent_result: _Tokens | None = None
    verifier_result: _TrialVerdict | None = None
    exception_info: _TrialFailure | None = None
    reward_valid: bool
    step_results: list[object] | None = None


def _read(kind: type[Stored], file: Path) -> Stored:
    try:
        return kind.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise UserError(f"{file.parent} is not a Harbor job or trial: {error}") from error
    except ValidationError as error:
        what = "job" if kind is _Job else "trial"
        raise UserError(f"{file} is not the result of a {what} of Harbor 0.26: {describe(error)}") from error


def planned_trials(job: Path) -> int:
    """The number of trials that the job was to run. Raises a UserError if the folder is no job."""
    return _read(_Job, job / "result.json").n_total_trials


def read_trials(job: Path) -> Iterator[tuple[Path, Trajectory]]:
    """Each finished trial's folder and trajectory. A task's attempts are numbered in the order that they started."""
    trials = {file.parent: _read(_Trial, file) for file in sorted(job.glob("*/result.json"))}
    attempts = Counter[str]()
    for folder, trial in sorted(trials.items(), key=lambda pair: pair[1].started_at):
        if trial.step_results:
            raise UserError(f"{folder} is a trial of several steps, which is not read.")
        trajectory = _trajectory(folder, trial)
        trajectory.task_id = trial.task_name
        trajectory.repeat = attempts[trial.task_name]
        trajectory.grade = None
        attempts[trial.task_name] += 1
        _grade(trajectory, trial, folder)
        yield folder, trajectory


def _trajectory(folder: Path, trial: _Trial) -> Trajectory:
    """The trajectory that the agent wrote, or if it wrote none, one that has only its totals."""
    file = folder / "agent/trajectory.json"
    if file.exists():
        return read_trajectory(file)
    tokens = trial.agent_result or _Tokens()
    usage = Usage(
        input_tokens=tokens.n_input_tokens or 0,
        cached_tokens=tokens.n_cache_tokens or 0,
        output_tokens=tokens.n_output_tokens or 0,
        cost_usd=tokens.cost_usd,
        estimated=True,
    )
    events = Opening(system="", task=trial.task_name), Output(text="", usage=usage), Ending(status="finished")
    return Trajectory(task_id=trial.task_name, events=list(events))


def _grade(trajectory: Trajectory, trial: _Trial, folder: Path) -> None:
    """Give the trajectory the trial's reward, or an ending that says why it has none.

    An agent that ran out of time is graded. A failure of the environment, the verifier or the server is not.
    """
    rewards = trial.verifier_result.rewards if trial.verifier_result else None
    failure = trial.exception_info
    if trajectory.ending.status == "infrastructure_error":
        return
    if not rewards or not trial.reward_valid:
        detail = f"{failure.exception_type}: {failure.exception_message}" if failure else "The verifier gave no reward."
        trajectory.events.append(Ending(status="infrastructure_error", detail=detail[:2000]))
        return
    if "reward" not in rewards and len(rewards) > 1:
        raise UserError(f"{folder} has the rewards {', '.join(rewards)}, and none is named `reward`.")
    late = failure is not None and failure.exception_type == "AgentTimeoutError"
    if late and trajectory.ending.status != "time_limit":
        trajectory.events.append(Ending(status="time_limit"))
    reward = rewards.get("reward", next(iter(rewards.values())))
    detail = "" if reward >= 1 else f"The verifier did not pass it.\n{_verifier_output(folder)}".strip()
    trajectory.grade = Grade(reward=0 if trajectory.ending.status == "budget_limit" else reward, detail=detail)


def _verifier_output(folder: Path) -> str:
    """The end of what the verifier printed. The task's container wrote there, so a link is not followed."""
    file = folder / "verifier/test-stdout.txt"
    return file.read_text(errors="replace")[-2000:] if file.is_file() and not file.is_symlink() else ""
