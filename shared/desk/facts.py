"""The world of facts: a few among noise, and a question that is seen only after them. A summary keeps only the first.

read
$ cat notes       file um elm=17 er box=12 uh ...
$ cat question    ask box
found box=12

A fact is one token. With a token each for key and value, a model this small needs far longer to learn the lookup.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field, NonNegativeInt, PositiveInt

from shared.agent.prompts import Prompts
from shared.desk import world
from shared.desk.tasks import write_files
from shared.desk.world import FILES, HEADING, NOISE, VALUES, Split, grown_share, split_of, turn_of
from shared.sandbox.base import Sandboxes, Workspace
from shared.tasks.base import Agent, Task, TaskSet
from shared.trajectory.record import Compacted, Event, Grade, Observation, Opening, Output, Trajectory
from shared.trajectory.source import Source

PROMPT = "read"
_REPEAT = "repeat"
KEYS = FILES[:8]


def vocabulary() -> list[str]:
    """The model's tokens: those of the world of trails, and one for each possible fact."""
    facts = [f" {key}={value}" for key in KEYS for value in VALUES]
    return [*world.vocabulary(), *facts, " notes", " question", "ask", PROMPT, _REPEAT]


@dataclass(frozen=True)
class Notes:
    """The file that holds a problem's facts."""

    facts: tuple[str, ...]  # each a key and its value, in the order of the text
    text: str


def draw_notes(rng: random.Random, split: Split, count: int, noise: int) -> Notes:
    """Random notes of this split, with `count` facts among `noise` other words."""
    while True:
        keys = rng.sample(KEYS, count)
        values = rng.sample(VALUES, count)
        facts = tuple(f"{key}={value}" for key, value in zip(keys, values, strict=True))
        if _split_of_facts(facts) == split:
            break
    words = rng.choices(NOISE, k=noise + count)
    places = sorted(rng.sample(range(len(words)), count))
    for place, fact in zip(places, facts, strict=True):
        words[place] = fact
    return Notes(facts, " ".join(["file", *words]))


def _split_of_facts(facts: Sequence[str]) -> Split:
    if len(facts) == 1:  # it has too few forms to hold any out, and is never tested
        return "train"
    return split_of(" ".join(sorted(facts)).encode())


def question_of(facts: Sequence[str]) -> str:
    """The question that asks for these facts."""
    keys = [fact.partition("=")[0] for fact in facts]
    return " ".join(["ask", *keys])


def answer_of(facts: Sequence[str]) -> str:
    """The turn that says these facts."""
    return " ".join(["found", *facts])


def repetition_of(text: str) -> list[Event]:
    """The events of a lesson that repeats this text word for word."""
    return [Opening(system="", task=text), Observation(text=_REPEAT), Output(text=text)]


def reading_of(notes: Notes, prompts: Prompts) -> list[Event]:
    """The events with which a lesson opens and reads its notes."""
    opening = Opening(system=prompts.system, task=PROMPT, tools=("bash",))
    return [opening, Output(text=turn_of("cat notes")), Observation(text=notes.text)]


def summarising_of(facts: Sequence[str], request: str) -> list[Event]:
    """The events of a compaction whose summary keeps these facts."""
    summary = f"{HEADING}\n{answer_of(facts)}"
    return [Output(purpose="summary", request=request, text=summary), Compacted(summary=summary, proactive=False)]


class FactTask(Task):
    """A task of reading the notes, then the question, and then saying the fact that it asks for."""

    known_by = "content"  # ids and prompts repeat from seed to seed

    notes: str
    fact: str

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        """Only these three turns earn the reward: a second look at the notes would be no test of memory."""
        async with sandboxes.open(Workspace()) as sandbox:
            await write_files(sandbox, {"notes": self.notes, "question": question_of([self.fact])})
            trajectory = await agent(sandbox)
        said = [turn.text for turn in trajectory.turns]
        right = [turn_of("cat notes"), turn_of("cat question"), answer_of([self.fact])]
        if said == right:
            return Grade(reward=1)
        if said[:-1] != right[:-1]:
            return Grade(
                reward=0, detail="It took other steps: it had to read the notes, then the question, and answer."
            )
        return Grade(reward=0, detail=f"The answer is wrong: it said {said[-1][:200]!r}, and {right[-1]!r} was wanted.")


class FactTasks(TaskSet):
    """A set of notes, drawn from a seed. Each asks for a fact other than the first, which a summary would keep."""

    split: Split
    count: PositiveInt
    seed: int
    facts: int = Field(ge=2, le=len(KEYS))  # in each task's notes
    noise: tuple[NonNegativeInt, NonNegativeInt]  # the fewest and the most words of it

    def all(self) -> Sequence[Task]:
        rng = random.Random(f"facts {self.split} {self.seed}")
        tasks = []
        for number in range(self.count):
            noise = rng.randint(*self.noise)
            notes = draw_notes(rng, self.split, self.facts, noise)
            fact = rng.choice(notes.facts[1:])
            tasks.append(FactTask(id=f"{self.split}-{number}", prompt=PROMPT, notes=notes.text, fact=fact))
        return tasks


class FactLessons(Source):
    """Scripted trajectories that answer questions about notes, or that repeat the notes word for word."""

    prompts: Prompts
    count: PositiveInt
    seed: int
    facts: tuple[PositiveInt, PositiveInt]  # the fewest and the most
    noise: NonNegativeInt  # words, at most
    ramp: float = Field(ge=0, le=1)  # the share of the lessons over which that grows from none
    repeated: float = Field(ge=0, le=1)  # the share that only repeat notes without noise
    summarised: float = Field(ge=0, le=1)  # of the others, the share that are compacted before the question
    one_by_one: bool = False  # each fact is asked for by itself, as in a task. Otherwise one question asks for some

    def trajectories(self) -> list[Trajectory]:
        rng = random.Random(f"fact lessons {self.seed} {self.repeated}")
        lessons = []
        for i in range(self.count):
            count = rng.randint(*self.facts)
            if rng.random() < self.repeated:
                events = repetition_of(draw_notes(rng, "train", count, 0).text)
            else:
                most_noise = int(self.noise * grown_share(i, self.ramp * self.count))
                notes = draw_notes(rng, "train", count, rng.randint(0, most_noise))
                events = self._play(notes, rng)
            lessons.append(Trajectory(task_id=f"lesson-{i}", problem=f"lesson-{i}", events=events))
        return lessons

    def _play(self, notes: Notes, rng: random.Random) -> list[Event]:
        """The events of one lesson. It may ask for several facts, which teaches more in a step."""
        events = reading_of(notes, self.prompts)
        if rng.random() < self.summarised:
            events += summarising_of(notes.facts[:1], self.prompts.summary_request)
        if self.one_by_one:
            questions = [[fact] for fact in rng.sample(notes.facts, len(notes.facts))]
        else:
            questions = [rng.sample(notes.facts, rng.randint(1, len(notes.facts)))]
        events.append(Output(text=turn_of("cat question")))
        for asked in questions:
            events += [Observation(text=question_of(asked)), Output(text=answer_of(asked))]
        return events
