"""`python -m evaluate.automationbench`: AutomationBench runs its own tool loop against the gateway."""

import asyncio
import json
import os
import secrets
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from evaluate.stage import read_back
from shared.agent.core import Core
from shared.child import child, find_program
from shared.errors import InfrastructureError, describe
from shared.gateway.address import bind
from shared.gateway.chat import history_of
from shared.gateway.store import Store
from shared.run.folder import RunFolder, Summary
from shared.run.logger import MetricsLog
from shared.stage.base import Work
from shared.stage.gateway import GatewayStage
from shared.trajectory.reading import read_trajectory
from shared.trajectory.record import Ending, Grade, Output, Trajectory
from shared.workflow.cli import main

_INSTALL = "Run `make install-automationbench`, and set program=.venv-automationbench/bin/auto-bench."


class _ExportedTask(BaseModel):
    name: str
    score: float
    passed: bool
    messages: list[dict[str, Any]]


class _Totals(BaseModel):
    aborted_tasks: list[str] = []


class _Export(BaseModel):
    """What we read of the file that AutomationBench exports."""

    tasks: list[_ExportedTask]
    summary: _Totals


class AutomationBench(GatewayStage):
    """The stage that serves a policy through the gateway, and has AutomationBench run and grade its tasks there."""

    benchmark: str
    program: str
    arguments: tuple[str, ...]
    repeats: PositiveInt

    def plan(self) -> list[str]:
        return [f"Run `{self.program}` {self.repeats} times through the gateway, {self.concurrency} tasks at a time."]

    def prepare(self) -> Work:
        program = find_program(self.program, _INSTALL)
        core = self.ready_core()

        def work(folder: RunFolder, log: MetricsLog) -> Summary:
            with closing(Store(RunFolder(folder.path / "gateway"))) as store:
                asyncio.run(self._serve(program, core, store, folder))
            return read_back(folder, log, self.pricing)

        return work

    def _command(self, program: str, port: int) -> list[str]:
        return [
            program,
            f"--model={self.gateway.name}",
            f"--base-url=http://127.0.0.1:{port}/v1",
            "--api-key-var=PALIMPSEST_API_KEY",
            "--api=chat_completions",
            "--toolset=api",  # its other toolsets rewrite the history
            "--no-ensure-complete",  # its own reruns would give the model's failures a second try
            f"--max-concurrent={self.concurrency}",
            *self.arguments,
        ]

    async def _serve(self, program: str, core: Core, store: Store, folder: RunFolder) -> None:
        key = secrets.token_hex(16)
        with bind("127.0.0.1", 0) as bound:
            bound.listen()
            argv = self._command(program, port=bound.getsockname()[1])
            server = self.server(core, store, key)
            serving = asyncio.create_task(server.serve([bound]))
            try:
                for repeat in range(self.repeats):
                    await _run(argv, key, store, folder, repeat)
            finally:
                server.should_exit = True
                await serving
                await core.close()


async def _run(argv: Sequence[str], key: str, store: Store, folder: RunFolder, repeat: int) -> None:
    """Run one repeat, or only its tasks that were lost. Its export is kept once every trajectory is stored."""
    kept = folder.path / f"automationbench-{repeat}.json"
    lost = []
    if kept.exists():
        lost = [task.name for task in _read(kept).tasks if not _has_grade(folder.trajectory_file(task.name, repeat))]
        if not lost:
            return
    export = kept.with_suffix(".latest.json")
    export.unlink(missing_ok=True)
    only = [f"--tasks={','.join(lost)}", "--skip=0"] if lost else []
    withheld = dict.fromkeys(name for name in os.environ if name.startswith("OPENAI_"))  # it talks to the gateway alone
    with child([*argv, *only, f"--export-json={export}"], {**withheld, "PALIMPSEST_API_KEY": key}) as process:
        while process.poll() is None:
            await asyncio.sleep(0.1)
    if not export.exists():
        raise InfrastructureError(f"AutomationBench exited with {process.returncode}, and exported no results.")
    results = _read(export)
    for task in results.tasks:
        trajectory = _graded(task, store, aborted=task.name in results.summary.aborted_tasks)
        trajectory.task_id = task.name
        trajectory.repeat = repeat
        trajectory.subset = task.name.partition(".")[0]
        trajectory.save(folder.trajectory_file(task.name, repeat))
        if trajectory.grade:
            folder.holds_work()
    if not lost and folder.has_work:
        export.replace(kept)


def _has_grade(file: Path) -> bool:
    return file.exists() and read_trajectory(file).grade is not None


def _read(file: Path) -> _Export:
    try:
        return _Export.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise InfrastructureError(f"{file} is not an export of AutomationBench: {describe(error)}") from error


def _graded(task: _ExportedTask, store: Store, aborted: bool) -> Trajectory:
    """The gateway's record of the task's conversation. AutomationBench scores a task that broke off as 0; we do not."""
    history = history_of([_with_plain_calls(message) for message in task.messages])
    prefix = store.longest_prefix(history, any_tools=True)
    if prefix is None or any(isinstance(event, Output) for event in history.events[prefix.known :]):
        ending = Ending(status="infrastructure_error", detail="The gateway did not give all of this task's turns.")
        return Trajectory(task_id=task.name, events=[history.opening, ending])
    trajectory = prefix.stored
    if trajectory.ending.status == "finished" and aborted:
        trajectory.events.append(Ending(status="infrastructure_error", detail="AutomationBench broke the task off."))
    elif trajectory.ending.status == "finished" and trajectory.turns[-1].calls:
        trajectory.events.append(Ending(status="step_limit", detail="AutomationBench's own."))
    if trajectory.ending.status != "infrastructure_error":
        passed = task.passed and trajectory.ending.status != "budget_limit"
        detail = "" if task.passed else f"AutomationBench did not pass it: its partial credit is {task.score:.2f}."
        trajectory.grade = Grade(reward=float(passed), detail=detail, parts={"task": {"partial_credit": task.score}})
    return trajectory


def _with_plain_calls(message: dict[str, Any]) -> dict[str, Any]:
    """`verifiers` may store each call as JSON text."""
    calls = [json.loads(call) if isinstance(call, str) else call for call in message.get("tool_calls") or ()]
    return message | {"tool_calls": calls}


if __name__ == "__main__":
    main("evaluate.automationbench", AutomationBench)
