"""The examples of the two training phases, made from passages and from finished runs."""

import asyncio
import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from memory.examples import MemoryExample, example_of, without_compactions
from shared.agent.compaction import Fixed
from shared.agent.core import Core
from shared.console import progress_bar
from shared.errors import UserError
from shared.run.rollouts import concurrently
from shared.settings import Settings
from shared.trajectory.record import Compacted, Event, Frame, Observation, Opening, Output, Stop, Trajectory
from shared.trajectory.renderer import Renderer
from shared.trajectory.source import Source


@dataclass
class Prepared:
    """A phase's examples, and how many were dropped for each cause."""

    examples: list[MemoryExample] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)

    def counts(self, phase: str) -> dict[str, object]:
        """The counts for the summary. Raises a UserError if all were dropped, or if most are too long or cut off."""
        causes = ", ".join(f"{count} {cause}" for cause, count in self.dropped.items()) or "none"
        if self.dropped["cut_off_summary"] > len(self.examples):
            raise UserError(
                f"Only {len(self.examples)} examples to {phase} have a whole summary. Dropped: {causes}. "
                "Raise compaction.summary_tokens."
            )
        if not self.examples:
            setting = "min_tokens under `histories`" if self.dropped["too_short"] else "agent.context_window"
            raise UserError(f"There is no example to {phase}. Dropped: {causes}. See {setting}.")
        if self.dropped["too_long"] > len(self.examples):
            raise UserError(
                f"Only {len(self.examples)} examples to {phase} fit the window. Dropped: {causes}. "
                "Raise agent.context_window, or lower sampling.max_tokens."
            )
        if self.dropped:
            logging.getLogger(__name__).warning(f"Of the examples to {phase}, some are dropped: {causes}.")
        return {"examples": len(self.examples), "dropped": dict(self.dropped)}


def reconstructions(
    chats: Sequence[Trajectory], renderer: Renderer, window: int, frame: Frame | None = None
) -> Prepared:
    """The examples to reconstruct. The student reads a memory, with no summary, in place of a chat's first message."""
    prepared = Prepared()
    forgotten = Compacted(summary="", proactive=False)
    for chat in chats:
        run = Trajectory(task_id=chat.task_id, events=[chat.events[0], forgotten, *chat.events[1:]])
        prepared.examples.append(example_of(run, renderer, keep_task=False, frame=frame))
    if too_long := [example.size for example in prepared.examples if example.size > window]:
        raise UserError(
            f"{len(too_long)} passages take up to {max(too_long)} tokens with their repetition, and the window has "
            f"{window}. Lower passages.max_tokens, or raise agent.context_window."
        )
    return prepared


class Histories(Settings):
    """A source of runs, and where they are cut into a history and a response. Their own compactions are undone."""

    source: Source
    keep_task: bool = True  # false puts the task into the history too, for prompts that have nothing else
    min_tokens: NonNegativeInt = 0  # of a history, beyond what a compaction keeps of its opening
    cuts: PositiveInt = 4  # examples from one run, spread over the turns from there to the window's end
    compactions: PositiveInt = 1  # in one example, at most. With more, the memory of earlier cuts is carried
    responses: Literal["actor", "recorded"] = "actor"  # recorded is for runs that the actor made itself
    turns: PositiveInt | None = 1  # in a recorded response. null goes on to the run's end

    @model_validator(mode="after")
    def _has_results(self) -> Self:
        if self.turns != 1 and self.responses == "actor":
            raise ValueError("nothing runs the actor's commands, so several `turns` need responses=recorded")
        return self


class _Cut(NamedTuple):
    """What one example is made from."""

    histories: Histories
    task_id: str
    events: list[Event]  # up to the end of the recorded response
    places: list[int]  # of the compactions. The response follows the last


@dataclass(frozen=True)
class Continuations:
    """The maker of the examples to continue. It asks for summaries and responses exactly as a rollout would."""

    core: Core
    compaction: Fixed
    renderer: Renderer
    frame: Frame | None = None  # the network's

    def prepare(self, runs: Sequence[tuple[Histories, Trajectory]], concurrency: int) -> Prepared:
        prepared = Prepared()
        cuts: list[_Cut] = []
        for histories, run in runs:
            cuts += self._cuts(histories, run, prepared)
        made: dict[int, MemoryExample | str] = {}
        with progress_bar() as progress:
            bar = progress.add_task("summaries and responses", total=len(cuts), note="")

            async def work(queue: Iterator[tuple[int, _Cut]]) -> None:
                for position, cut in queue:
                    made[position] = await self._example(cut)
                    progress.advance(bar)

            asyncio.run(concurrently(work, enumerate(cuts), concurrency, self.core))
        prepared.examples += [result for _, result in sorted(made.items()) if isinstance(result, MemoryExample)]
        prepared.dropped.update(result for result in made.values() if isinstance(result, str))
        return prepared

    def _cuts(self, histories: Histories, run: Trajectory, prepared: Prepared) -> Iterator[_Cut]:
        """Where a run is cut: before turns that are spread evenly over those whose history is long enough and fits."""
        if any(edit.back_to or edit.opening for edit in run.edits):  # such as for a subagent
            prepared.dropped["several_histories"] += 1
            return
        events = _turns_and_results(run)
        ends = _ends_of_responses(events, histories.turns)
        starts = list(ends)
        if histories.keep_task:  # then there is nothing to compact before the first turn
            starts = starts[1:]
        if not starts:
            prepared.dropped["too_few_turns"] += 1
            return
        starts = self._long_enough(histories, events, starts)
        room = self.core.window - max(self.core.sampling.max_tokens, self.compaction.summary_tokens or 0)

        def size(start: int) -> int:
            return self.core.count(Trajectory(task_id="", events=events[:start]), self.core.prompts.summary_request)

        fitting = bisect_right(starts, room, key=size)
        if not fitting:
            prepared.dropped["too_long" if starts else "too_short"] += 1
        count = min(histories.cuts, fitting)
        places: list[int] = []
        for number in range(1, count + 1):
            place = starts[number * fitting // count - 1]
            places.append(place)
            yield _Cut(histories, run.task_id, events[: ends[place] + 1], places[-histories.compactions :])

    def _long_enough(self, histories: Histories, events: list[Event], starts: list[int]) -> list[int]:
        """Those of the starts whose history has `min_tokens`."""
        if not histories.min_tokens:
            return starts

        def size(shown: list[Event]) -> int:
            return self.core.count(Trajectory(task_id="", events=shown))

        kept = events[0] if histories.keep_task else events[0].model_copy(update={"task": ""})
        least = size([kept]) + histories.min_tokens
        return starts[bisect_left(starts, least, key=lambda start: size(events[:start])) :]

    async def _example(self, cut: _Cut) -> MemoryExample | str:
        """The cut's example, or the reason why there is none."""
        run = Trajectory(task_id=cut.task_id, events=[])
        history = Trajectory(task_id=cut.task_id, events=cut.events[: cut.places[-1]])
        try:
            for start, place in pairwise([0, *cut.places]):
                run.events += cut.events[start:place]
                if not await self.compaction.compact(self.core, run, proactive=False):
                    return "cut_off_summary" if run.outputs[-1].cut_off else "empty_summary"
            if cut.histories.responses == "recorded":
                run.events += cut.events[cut.places[-1] :]
            else:
                run.events.append(await self.core.ask(history, "turn"))
        except Stop as stop:
            return "too_long" if stop.ending.status == "context_limit" else stop.ending.status
        example = example_of(run, self.renderer, cut.histories.keep_task, self.frame)
        return example if example.size <= self.core.window else "too_long"


def _turns_and_results(run: Trajectory) -> list[Event]:
    """A run's opening, turns and results, with no compaction. Any turn may be a response, so each is marked trained."""
    events: list[Event] = []
    for event in without_compactions(run.events):
        if isinstance(event, Opening | Observation):
            events.append(event)
        elif isinstance(event, Output) and event.purpose == "turn":
            events.append(event.model_copy(update={"trained": True}))
    return events


def _ends_of_responses(events: Sequence[Event], length: int | None) -> dict[int, int]:
    """For each turn that starts a response of so many turns, its position and that of the response's last turn."""
    turns = [position for position, event in enumerate(events) if isinstance(event, Output)]
    if length is None:
        last = max(turns, default=0)
        return dict.fromkeys(turns, last)
    return dict(zip(turns, turns[length - 1 :], strict=False))
