"""The world of staged files. A stage is a table, some files of noise, and a file that asks for one of the table's keys.

start
$ cat table1    file a1=12 b1=10 c1=13 d1=10 e1=11 f1=12 next oak
$ cat oak       file um er uh ... next elm
$ cat elm       file ask c1 next table2
found 13
$ cat table2    ...
$ echo 16 13 > answer

A table is needed until its key is read, and never after. Each stage has keys and values of its own, and a fact is one
token, so that a tiny model learns the lookup in minutes.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from shared.desk.tasks import read_answer, write_files
from shared.desk.world import COMPACT, DONE, END, FILES, HEADING, NOISE, VALUES, Split, split_of, turn_of
from shared.sandbox.base import Sandboxes, Workspace
from shared.settings import Settings
from shared.tasks.base import Agent, Task, TaskSet
from shared.trajectory.record import Grade

PROMPT = "start"
HIDDEN = "hidden"  # what masking puts in a result's place
TABLES = ("table1", "table2", "table3", "table4")
FACTS = 6  # in a table
_KEYS = [[f"{letter}{stage}" for letter in "abcdef"] for stage in "1234"]
_VALUES = [VALUES[start : start + 4] for start in (0, 4, 8, 12)]

_StageCount = Annotated[int, Field(ge=1, le=len(TABLES))]
_NoiseFileCount = Annotated[int, Field(ge=0, le=len(FILES) // len(TABLES) - 1)]  # or the names would run out


def vocabulary() -> list[str]:
    """The model's tokens. A turn that reads a file is one of them, so that results outweigh turns, as in real logs."""
    words = [f" {word}" for word in (*VALUES, *NOISE)]
    for keys, values in zip(_KEYS, _VALUES, strict=True):
        words += [f" ask {key}" for key in keys]
        words += [f" {key}={value}" for key in keys for value in values]
    words += [f" next {name}" for name in (*FILES, *TABLES, END)]
    words += [turn_of(f"cat {name}") for name in (*FILES, *TABLES)]
    words += [PROMPT, HIDDEN, "file", "found", "```bash\necho", " > answer\n```", DONE, COMPACT, f"{HEADING}\n"]
    return [*words, "\n\n", "\n", "shell", "compact", "sum up", "go on", "ok", "error"]


@dataclass(frozen=True)
class StagedFiles:
    """One problem."""

    texts: dict[str, str]  # by the file's name, in the order in which they lead to each other
    values: tuple[str, ...]  # the answer: the latest first, so that a lookup always stands right after `found`


class StageSizes(Settings):
    """How large a problem is. Each pair is the fewest and the most."""

    stages: tuple[_StageCount, _StageCount] = (2, 4)
    noise_files: tuple[_NoiseFileCount, _NoiseFileCount] = (0, 3)  # in a stage
    noise: tuple[NonNegativeInt, NonNegativeInt] = (12, 28)  # words in each of those

    def draw(self, rng: random.Random, split: Split, facts: int = FACTS) -> StagedFiles:
        """A random problem of this split. Its tables decide the split."""
        stages = range(rng.randint(*self.stages))
        while True:
            tables = [_draw_table(rng, stage, facts) for stage in stages]
            if split_of(repr(tables).encode()) == split:
                break
        asked = [rng.choice(list(table)) for table in tables]
        unused_names = rng.sample(FILES, len(FILES))
        contents = {}
        for name, table, key in zip(TABLES, tables, asked, strict=False):
            contents[name] = [f"{each}={value}" for each, value in table.items()]
            for _ in range(rng.randint(*self.noise_files)):
                contents[unused_names.pop()] = rng.choices(NOISE, k=rng.randint(*self.noise))
            contents[unused_names.pop()] = ["ask", key]
        following = [*list(contents)[1:], END]
        texts = {}
        for (name, words), after in zip(contents.items(), following, strict=True):
            texts[name] = " ".join(["file", *words, "next", after])
        values = [table[key] for table, key in zip(tables, asked, strict=True)]
        return StagedFiles(texts, tuple(reversed(values)))


def _draw_table(rng: random.Random, stage: int, facts: int) -> dict[str, str]:
    return {key: rng.choice(_VALUES[stage]) for key in sorted(rng.sample(_KEYS[stage], facts))}


class StagedTask(Task):
    """A task of writing the value that each stage asks for to the file `answer`, with few commands to spare."""

    known_by = "content"  # ids and prompts repeat from seed to seed

    files: StagedFiles
    spare_commands: int

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        """Only commands count against the cap, so a compaction is as free when called for as when forced."""
        async with sandboxes.open(Workspace()) as sandbox:
            await write_files(sandbox, self.files.texts)
            trajectory = await agent(sandbox)
            answer = await read_answer(sandbox)
        wanted, written = " ".join(self.files.values), " ".join(answer.text.split())
        commands = sum(call.name == "bash" for turn in trajectory.turns for call in turn.calls)
        allowed = len(self.files.texts) + 1 + self.spare_commands  # a read of each file, the answer, and the spare
        if answer.exit_code != 0:
            fault = f"It wrote no answer: {wanted} was wanted."
        elif written != wanted:
            fault = f"The answer is wrong: it wrote {written[:200] or 'nothing'}, and {wanted} was wanted."
        elif commands > allowed:
            fault = f"It ran too many commands: {commands}, where {allowed} were allowed."
        else:
            fault = ""
        parts = {"answer": {"right_answer": float(written == wanted)}}
        return Grade(reward=float(not fault), detail=fault, parts=parts)


class StagedTasks(TaskSet):
    """A set of staged problems, drawn from a seed."""

    split: Split
    count: PositiveInt
    seed: int
    sizes: StageSizes = StageSizes()
    spare_commands: NonNegativeInt = 1  # with which to read a table again

    def all(self) -> Sequence[Task]:
        rng = random.Random(f"staged tasks {self.split} {self.seed}")
        tasks = []
        for number in range(self.count):
            files = self.sizes.draw(rng, self.split)
            name = f"{self.split}-{number}"
            tasks.append(StagedTask(id=name, prompt=PROMPT, files=files, spare_commands=self.spare_commands))
        return tasks
