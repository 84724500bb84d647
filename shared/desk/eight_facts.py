"""The world of eight facts, in which a memory's slots compete with as many more tokens of summary.

The notes hold a fact for every key, and any of them may be asked for. The request for a summary says how many to keep,
and the summary keeps those whose keys come first in the alphabet.

$ cat notes       file um elm=17 er ash=12 uh fig=20 bay=25 ...
keep-2            found ash=12 bay=25
$ cat question    ask elm
found elm=17
"""

import random
from collections.abc import Sequence

from pydantic import Field, NonNegativeInt, PositiveInt

from shared.agent.prompts import Prompts
from shared.desk import facts
from shared.desk.facts import (
    KEYS,
    PROMPT,
    FactTask,
    Notes,
    answer_of,
    draw_notes,
    question_of,
    reading_of,
    repetition_of,
    summarising_of,
)
from shared.desk.world import Split, grown_share, turn_of
from shared.tasks.base import Task, TaskSet
from shared.trajectory.record import Event, Observation, Output, Trajectory
from shared.trajectory.source import Source

_REQUESTS = {2: "keep-2", 4: "keep-4", 6: "keep-6"}  # for a summary, by how many facts it keeps


def vocabulary() -> list[str]:
    """The model's tokens: those of the world of facts, and one for each request."""
    return [*facts.vocabulary(), *_REQUESTS.values()]


class EightFactTasks(TaskSet):
    """A set of notes, drawn from a seed. Its tasks ask for each key in turn, so no summary is lucky."""

    split: Split
    count: PositiveInt
    seed: int
    noise: tuple[NonNegativeInt, NonNegativeInt]  # the fewest and the most words of it

    def all(self) -> Sequence[Task]:
        rng = random.Random(f"eight facts {self.split} {self.seed}")
        tasks = []
        for number in range(self.count):
            notes = draw_notes(rng, self.split, len(KEYS), rng.randint(*self.noise))
            rank = number % len(KEYS)
            fact = sorted(notes.facts)[rank]
            name = f"{self.split}-{number}"
            tasks.append(FactTask(id=name, prompt=PROMPT, notes=notes.text, fact=fact, subset=_subset(rank)))
        return tasks


def _subset(rank: int) -> str:
    """The pair of facts that holds the one of this rank. Each longer summary keeps one more pair.

    >>> _subset(0), _subset(3)
    ('facts 1-2', 'facts 3-4')
    """
    first = rank - rank % 2 + 1
    return f"facts {first}-{first + 1}"


class EightFactLessons(Source):
    """Scripted trajectories that summarise notes and answer questions about them, or repeat them word for word."""

    prompts: Prompts
    count: PositiveInt
    seed: int
    noise: NonNegativeInt  # words, at most
    ramp: float = Field(ge=0, le=1)  # the share of the lessons over which that grows from none
    questions: int = Field(ge=1, le=len(KEYS))  # in a lesson, one after another. A task has only the first
    repeated: float = Field(ge=0, le=1)  # the share that only repeat up to eight facts, without noise
    summarised: float = Field(ge=0, le=1)  # of the others, the share that are compacted before the questions

    def trajectories(self) -> list[Trajectory]:
        rng = random.Random(f"eight fact lessons {self.seed} {self.repeated}")
        lessons = []
        for i in range(self.count):
            if rng.random() < self.repeated:
                events = repetition_of(draw_notes(rng, "train", rng.randint(1, len(KEYS)), 0).text)
            else:
                most_noise = int(self.noise * grown_share(i, self.ramp * self.count))
                events = self._play(draw_notes(rng, "train", len(KEYS), rng.randint(0, most_noise)), rng)
            lessons.append(Trajectory(task_id=f"lesson-{i}", problem=f"lesson-{i}", events=events))
        return lessons

    def _play(self, notes: Notes, rng: random.Random) -> list[Event]:
        """The events of one lesson. It also asks for facts that its summary lacks, so the actor learns to guess."""
        events = reading_of(notes, self.prompts)
        if rng.random() < self.summarised:
            kept, request = rng.choice(list(_REQUESTS.items()))
            events += summarising_of(sorted(notes.facts)[:kept], request)
        events.append(Output(text=turn_of("cat question")))
        for fact in rng.sample(notes.facts, self.questions):
            events += [Observation(text=question_of([fact])), Output(text=answer_of([fact]))]
        return events
