"""The right move in the world of staged files, and the lessons and the judge that are made of it."""

import random
import re
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt

from shared.agent.compaction import calls_compact
from shared.agent.prompts import Prompts
from shared.agent.review import Check, Reviewer, Verdict
from shared.desk.staged import FACTS, HIDDEN, PROMPT, TABLES, StagedFiles, StageSizes
from shared.desk.world import COMPACT, DONE, END, HEADING, command_after, grown_share, turn_of
from shared.trajectory.context import Context, build_context
from shared.trajectory.record import Compacted, Edit, Event, Observation, Opening, Output, Replacement, Trajectory
from shared.trajectory.source import Source

_LOOKUPS = 12  # in a drill


@dataclass
class Script:
    """An agent that makes no mistake, and knows only what is in its context."""

    noted: list[str] = field(default_factory=list)  # the values that its turns or its summary state, the latest first
    facts: dict[str, str] = field(default_factory=dict)  # of the tables that it can see
    asked: str = ""  # a key whose value is not yet noted
    following: str = TABLES[0]  # the next file that it has not read
    files: int = 0  # that it can see
    has_answered: bool = False

    @classmethod
    def of(cls, context: Context) -> Self:
        script = cls()
        for message in context:
            script.read(message.text)
        return script

    def read(self, text: str) -> None:
        """Take in one more message."""
        self.files += text.startswith("file")
        self.has_answered |= "> answer" in text
        self.facts.update(re.findall(r" (\w+)=(\d+)", text))
        if found := re.search(r"found((?: \d+)+)", text):
            self.noted = found[1].split() + self.noted
            self.asked = ""
        if not self.asked and (pointer := re.search(r"next (\w+)", text)):  # a table that is read again points back
            self.following = pointer[1]
        if key := re.search(r"ask (\w+)", text):
            self.asked = key[1]

    @property
    def looked_up(self) -> str:
        """The value of the key that is asked for, or "" if there is none or its table is out of sight."""
        return self.facts.get(self.asked, "")

    def turn(self) -> str:
        """A value is noted in the turn that follows its key, where hiding results cannot reach it."""
        if self.has_answered:
            return DONE
        if self.looked_up:
            return f"found {self.looked_up}\n" + turn_of(command_after((self.looked_up, *self.noted), self.following))
        if self.asked:
            return turn_of(f"cat table{self.asked[-1]}")
        return turn_of(command_after(tuple(self.noted), self.following))

    def summary(self) -> str:
        """All that is still needed, but for a table."""
        words = ["found", *self.noted]
        if self.looked_up:
            words.insert(1, self.looked_up)
        elif self.asked:
            words += ["ask", self.asked]
        return f"{HEADING}\n" + " ".join([*words, "next", self.following])


class StagedJudge(Reviewer):
    """A reviewer that holds every output to the script, under any compaction.

    Where compact() is offered, it is due at the end of a stage, if another follows.
    """

    least_files: PositiveInt = 2  # and only with so many files in the context. Every stage has two

    async def judge(self, trajectory: Trajectory, proposed: Output, check: Check) -> Verdict:
        script = Script.of(build_context(trajectory.events, unseen_turns=proposed.unseen_turns))
        if proposed.purpose == "summary":
            return Verdict.replace("working_state", script.summary(), "This is what is found, and what comes next.")
        stage_is_over = script.looked_up and script.following != END
        if stage_is_over and script.files >= self.least_files and "compact" in trajectory.opening.tools:
            return Verdict.replace("trigger", COMPACT, "This stage is over, and its table is no longer needed.")
        if calls_compact(proposed):
            return Verdict.replace("trigger", script.turn(), "No compaction is due.")
        return Verdict.replace("continuation", script.turn(), "This is the next step.")


class StagedLessons(Source):
    """The script's trajectories, in equal shares with a whole history, summaries, calls to compact() and masking.

    The context is rewritten at random moments, so the lessons prefer no moment to another.
    """

    prompts: Prompts
    drills: NonNegativeInt  # of the lookup alone. They come first, with tables that grow from one fact
    mixed_drills: NonNegativeInt  # they come next. In half of them, each key comes before its table
    count: PositiveInt  # of the other lessons
    seed: int
    sizes: StageSizes = StageSizes()
    ramp: float = Field(gt=0, le=1)  # the share of those over which the noise grows from none
    drilled: float = Field(ge=0, le=1)  # the chance of another drill after one
    summarised: float = Field(ge=0, le=1)  # after each file, the chance that a summary is asked for
    called: float = Field(ge=0, le=1)  # the same for a call to compact(), where it is offered. Half are ignored
    masked: float = Field(ge=0, le=1)  # the same for hiding old results
    keep_results: tuple[PositiveInt, PositiveInt]  # the fewest and the most that then stay

    def trajectories(self) -> list[Trajectory]:
        rng = random.Random(f"staged lessons {self.seed}")
        lessons = [_drill(1 + FACTS * i // self.drills, rng) for i in range(self.drills)]
        lessons += [_either_drill(rng) for _ in range(self.mixed_drills)]
        for i in range(self.count):
            grown = grown_share(i, self.ramp * self.count)
            noise = tuple(int(words * grown) for words in self.sizes.noise)
            files = self.sizes.model_copy(update={"noise": noise}).draw(rng, "train")
            lessons.append(self._play(files, rng.choice(["whole", "summaries", "calls", "masking"]), rng))
            if rng.random() < self.drilled:
                lessons.append(_either_drill(rng))
        return [Trajectory(task_id=f"lesson-{i}", problem=f"lesson-{i}", events=each) for i, each in enumerate(lessons)]

    def _play(self, files: StagedFiles, kind: str, rng: random.Random) -> list[Event]:
        """The events of one lesson."""
        parts = {"bash": self.prompts.system}
        if kind == "calls":
            parts["compact"] = self.prompts.system_compact
        events: list[Event] = [Opening(system="\n\n".join(parts.values()), task=PROMPT, tools=tuple(parts))]
        whole: list[int] = []  # the positions of the results that are not hidden
        keep = rng.randint(*self.keep_results)
        script = Script()
        while read := re.search(r"cat (\w+)", turn := script.turn()):
            result = files.texts[read[1]]
            events += [Output(text=turn), Observation(text=result)]
            script.read(turn)
            script.read(result)
            whole.append(len(events) - 1)
            if kind == "masking" and len(whole) > keep and rng.random() < self.masked:
                hidden = [Replacement(positions=(old,), text=HIDDEN) for old in whole[:-keep]]
                events.append(Edit(replacements=tuple(hidden)))
                whole = whole[-keep:]
            elif kind == "calls" and rng.random() < self.called:
                events.append(Output(text=COMPACT))
                if rng.random() < 0.5:
                    events += self._summary(script, proactive=True)
                else:
                    events.append(Observation(text=self.prompts.compact_ignored))
            elif kind in ("summaries", "calls") and rng.random() < self.summarised:
                events += self._summary(script, proactive=False)
            if not isinstance(events[-1], Observation):  # the context was rewritten
                script = Script.of(build_context(events))
        return [*events, Output(text=turn), Observation(text=self.prompts.no_output), Output(text=DONE)]

    def _summary(self, script: Script, proactive: bool) -> list[Event]:
        written = Output(purpose="summary", request=self.prompts.summary_request, text=script.summary())
        return [written, Compacted(summary=written.text, proactive=proactive)]


def _drill(facts: int, rng: random.Random) -> list[Event]:
    """Two of a problem's tables, and one key after another. Tasks alone hold too few lookups to learn from."""
    files = StageSizes(stages=(len(TABLES), len(TABLES)), noise_files=(0, 0)).draw(rng, "train", facts)
    tables = "\n".join(files.texts[name] for name in rng.sample(TABLES, 2))  # or the last stage's is seldom met
    script = Script()
    script.read(tables)
    events: list[Event] = [Opening(system="", task=tables)]
    for key in rng.choices(list(script.facts), k=_LOOKUPS):
        events += [Observation(text=f"file ask {key} next {END}"), Output(text=f"found {script.facts[key]}")]
    return events


def _drill_key_first(rng: random.Random) -> list[Event]:
    """Keys whose tables must be read again. Without these, half the seeds find a key only if it was just asked for."""
    files = StageSizes(stages=(len(TABLES), len(TABLES)), noise_files=(0, 0)).draw(rng, "train")
    events: list[Event] = [Opening(system="", task=PROMPT)]
    for name in rng.sample(TABLES, len(TABLES)):
        script = Script()
        script.read(files.texts[name])
        key = rng.choice(list(script.facts))
        events += [Observation(text=f"file ask {key} next {END}"), Output(text=turn_of(f"cat {name}"))]
        events += [Observation(text=files.texts[name]), Output(text=f"found {script.facts[key]}")]
    return events


def _either_drill(rng: random.Random) -> list[Event]:
    return _drill(FACTS, rng) if rng.random() < 0.5 else _drill_key_first(rng)
