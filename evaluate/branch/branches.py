"""One branch of a recorded run: its start, and playing it to the end."""

import dataclasses
from typing import Literal

from shared.agent.as_written import as_written
from shared.agent.compaction import Compaction, Fixed, Ignored, calls_compact
from shared.agent.core import Core
from shared.agent.loop import attempt, observe, run_agent
from shared.errors import UserError
from shared.policy.tokens import TokenPolicy
from shared.sandbox.base import Sandboxes, Shell
from shared.tasks.base import Task
from shared.trajectory.record import Call, Compacted, Ending, Observation, Output, Trajectory

Condition = Literal["summary", "memory", "full"]


def boundaries(run: Trajectory) -> list[int]:
    """The positions of the run's compactions among its events."""
    return [position for position, event in enumerate(run.events) if isinstance(event, Compacted)]


def core_for(condition: Condition, core: Core, run: Trajectory) -> Core:
    """The core for a branch, in which the condition holds at later compactions too."""
    compaction = core.compaction
    if condition == "full":
        compaction = Ignored(fallback=False) if "compact" in run.opening.tools else Compaction()
    elif condition == "summary" and isinstance(compaction, Fixed):
        compaction = compaction.model_copy(update={"memory": None})
    return dataclasses.replace(core, compaction=compaction)


async def start(condition: Condition, core: Core, run: Trajectory, boundary: int) -> Trajectory:
    """The run up to a compaction, and that compaction as the condition has it. `full` goes on without it."""
    branch = run.prefix(boundary)
    compacted = run.events[boundary]
    assert isinstance(compacted, Compacted)
    if isinstance(core.policy, TokenPolicy):
        branch = as_written(branch, core.policy.model.renderer)
    if condition == "full":
        while isinstance(branch.events[-1], Output) and branch.events[-1].purpose != "turn":
            branch.events.pop()  # the summary was never asked for
        last = branch.events[-1]
        if isinstance(last, Output) and calls_compact(last):
            branch.events.append(Observation(text=core.prompts.compact_ignored, call_id=last.calls[0].id))
        return branch
    memory = compacted.memory if condition == "memory" else None
    if condition == "memory" and memory is None:
        if not core.compaction.writer:
            raise UserError(f"The run of {run.task_id} has no memory. Set compaction=remory to have one written.")
        memory = await core.compaction.writer.write(core.policy, branch, compacted.summary, compacted.kept)
    branch.events.append(compacted.model_copy(update={"memory": memory}))
    return branch


async def play(core: Core, branch: Trajectory, task: Task, sandboxes: Sandboxes) -> int:
    """Restore the sandbox by running the prefix's calls again, go on to the end, and grade.

    Gives how many of those calls exited otherwise than they had. Output holds times, and is not compared.
    """
    differing = 0

    async def work(sandbox: Shell | None) -> None:
        nonlocal differing
        calls: dict[str, Call] = {}  # of the latest turn, since an imported run may use an id again
        for position, event in enumerate(branch.events):
            if isinstance(event, Output) and event.purpose == "turn":
                calls = {call.id: call for call in event.calls}
            elif isinstance(event, Observation) and event.call_id in calls:
                again = await observe(core, branch.prefix(position), sandbox, calls[event.call_id])
                if again and again.exit_code != event.exit_code:
                    differing += 1
        if not isinstance(branch.events[-1], Ending):
            await run_agent(core, branch, sandbox)

    await attempt(task, sandboxes, branch, work)
    return differing
