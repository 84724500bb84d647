"""Trails as tasks in the real sandbox."""

import random
import shlex
from collections.abc import Mapping, Sequence

from pydantic import NonNegativeInt, PositiveInt

from shared.desk.world import Split, Trail, draw_trail
from shared.errors import InfrastructureError
from shared.sandbox.base import CommandResult, Sandbox, Sandboxes, Workspace
from shared.tasks.base import Agent, Task, TaskSet
from shared.trajectory.record import Grade

_TIMEOUT = 60


async def write_files(sandbox: Sandbox, files: Mapping[str, str]) -> None:
    """Write each text to the file of its name, through the agent's own shell."""
    commands = [f"echo {shlex.quote(text)} > {name}" for name, text in files.items()]
    made = await sandbox.run(" && ".join(commands), _TIMEOUT)
    if made.exit_code != 0:
        raise InfrastructureError(f"Cannot write the task's files: {made.text}")


async def read_answer(sandbox: Sandbox) -> CommandResult:
    """The file `answer`, wherever the agent has left its shell."""
    return await sandbox.run('cat "$WORKSPACE/answer"', _TIMEOUT)


class DeskTask(Task):
    """A task of following one trail, and writing its values to the file `answer`."""

    known_by = "content"  # ids and prompts repeat from seed to seed

    trail: Trail

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        """The files come and the answer goes through the agent's own shell, which saves two starts of the sandbox."""
        async with sandboxes.open(Workspace()) as sandbox:
            await write_files(sandbox, dict(zip(self.trail.files, self.trail.texts, strict=True)))
            await agent(sandbox)
            answer = await read_answer(sandbox)
        values = tuple(answer.text.split())
        if values == self.trail.values:
            return Grade(reward=1)
        wanted = " ".join(self.trail.values)
        if answer.exit_code != 0:
            return Grade(reward=0, detail=f"It wrote no answer: {wanted} was wanted.")
        wrote = " ".join(values)[:200] or "nothing"
        return Grade(reward=0, detail=f"The answer is wrong: it wrote {wrote}, and {wanted} was wanted.")


class DeskTasks(TaskSet):
    """A set of trails, drawn from a seed."""

    split: Split
    count: PositiveInt
    seed: int
    stages: tuple[PositiveInt, PositiveInt]  # the fewest and the most files
    noise: tuple[NonNegativeInt, NonNegativeInt]  # words in a file

    def all(self) -> Sequence[Task]:
        rng = random.Random(f"tasks {self.split} {self.seed}")
        tasks = []
        for number in range(self.count):
            trail = draw_trail(rng, self.split, self.stages, self.noise)
            tasks.append(DeskTask(id=f"{self.split}-{number}", prompt=trail.prompt, trail=trail))
        return tasks
