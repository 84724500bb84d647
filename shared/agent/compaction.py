"""Compactions: the methods that decide when the context is rewritten, and to what."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import takewhile

from pydantic import NonNegativeInt, PositiveInt

from shared.agent.builtin_tools import COMPACT, Compact, SearchArchive
from shared.agent.core import Core
from shared.agent.memory_writer import MemoryWriter
from shared.agent.prompts import Prompts
from shared.policy.base import TooLong
from shared.settings import Settings
from shared.tools.base import Tool
from shared.trajectory.context import Message, build_context, images_left_out, request_left_out, visible_turns
from shared.trajectory.record import Compacted, Event, Observation, Output, Stop, Trajectory


class Compaction(Settings):
    """The base class of compactions. By itself, it never compacts."""

    def tools(self, prompts: Prompts) -> tuple[Tool, ...]:
        """The tools that it offers to the policy. `before_turn` acts on a call to one that `edits_context`."""
        return ()

    def check_names(self, tools: Collection[str]) -> None:
        """Raise a UserError if a setting names a tool that is not among these, which are all that a run has."""

    @property
    def writer(self) -> MemoryWriter | None:
        """What writes a memory after each summary, if anything does."""
        return None

    async def before_turn(self, core: Core, trajectory: Trajectory) -> None:
        """Append whatever should happen before the next turn."""

    def headroom(self, core: Core, trajectory: Trajectory) -> float:
        """By how many tokens the context can grow before `before_turn` has to run.

        The gateway asks, so as not to count a new history's whole context at each of its turns.
        """
        return 0

    def can_make_room(self, trajectory: Trajectory) -> bool:
        """Whether `make_room` may be tried, should the server refuse the next turn as too long."""
        return False

    async def make_room(self, core: Core, trajectory: Trajectory) -> None:
        """Shorten a context that the server has refused as too long."""


class Fixed(Compaction):
    """A compaction that asks for a summary whenever the context reaches a length."""

    # In tokens. By default, the less of 16K and 3/4 of the window, or for `auto`, near the window's end.
    threshold: PositiveInt | None = None
    keep_turns: NonNegativeInt = 2  # the latest turns stay in the context, after the summary
    summary_tokens: PositiveInt | None = None  # sampling.max_tokens by default. A summary that reaches it has failed
    prefill_heading: bool = False  # start the summary for the model, with prompts.summary_heading
    max_compactions: NonNegativeInt | None = None  # in one rollout
    archive: bool = False  # offers search_archive("text") over the history from before the compaction
    memory: MemoryWriter | None = None

    def tools(self, prompts: Prompts) -> tuple[Tool, ...]:
        return (SearchArchive.of(prompts),) if self.archive else ()

    @property
    def writer(self) -> MemoryWriter | None:
        return self.memory

    def trigger(self, window: int) -> int:
        """The context's size at which it compacts."""
        if self.threshold is None:
            return self._default_trigger(window)
        return within_window(self.threshold, window)

    def _default_trigger(self, window: int) -> int:
        return min(16_384, window * 3 // 4)

    def allowed(self, trajectory: Trajectory) -> bool:
        """Whether the rollout has any of its `max_compactions` left."""
        return self.max_compactions is None or len(trajectory.compactions) < self.max_compactions

    async def before_turn(self, core: Core, trajectory: Trajectory) -> None:
        if not self.can_make_room(trajectory) or self._room_below_trigger(core, trajectory, trajectory.events) > 0:
            return
        if _has_waited(trajectory.events) or core.count(trajectory) >= near_the_end(core.window):
            await self.compact(core, trajectory, proactive=False)

    def headroom(self, core: Core, trajectory: Trajectory) -> float:
        if not self._length_can_trigger(trajectory):
            return math.inf
        return self._room_below_trigger(core, trajectory, trajectory.events)

    def _length_can_trigger(self, trajectory: Trajectory) -> bool:
        """Whether length alone can still make it compact."""
        return self.allowed(trajectory)

    def can_make_room(self, trajectory: Trajectory) -> bool:
        has_turns = any(isinstance(event, Output) and event.purpose == "turn" for event in trajectory.events)
        return has_turns and self._length_can_trigger(trajectory)

    async def make_room(self, core: Core, trajectory: Trajectory) -> None:
        """Compact, and keep only the turns that the summary could not see.

        Our count has just proved too low, so it cannot say how many more would fit.
        """
        position = len(trajectory.events)
        with suppress(TooLong):  # the turn may still fit, with less room for its output
            keeping_none = self.model_copy(update={"keep_turns": 0})
            await keeping_none.compact(core, trajectory, proactive=False)
            trajectory.events[position] = trajectory.events[position].model_copy(update={"after_refusal": True})

    def _room_below_trigger(self, core: Core, trajectory: Trajectory, events: Sequence[Event]) -> int:
        """By how many tokens the context of `events` is below the trigger.

        A user's long request, which every compaction keeps, raises the trigger. Otherwise each later turn would be
        compacted away.
        """
        trigger = self.trigger(core.window)
        latest = next((event for event in reversed(events) if isinstance(event, Compacted)), None)
        if latest and (latest.request or latest.images):
            request_size = core.policy.count(trajectory, [Message("user", latest.request, images=latest.images)])
            if request_size > trigger // 2:
                trigger = max(trigger, min(trigger + request_size, near_the_end(core.window)))
        return trigger - core.policy.count(trajectory, build_context(events))

    async def compact(self, core: Core, trajectory: Trajectory, proactive: bool) -> bool:
        """Ask for a summary and rewrite the context. Gives False if the summary failed, which rewrites nothing."""
        summary, unseen = await self._summary_that_fits(core, trajectory, proactive)
        if not summary:
            return False
        rewrite = self._keeping_turns(core, trajectory, Compacted(summary=summary, proactive=proactive), unseen)
        memory = await self.memory.write(core.policy, trajectory, summary, rewrite.kept) if self.memory else None
        trajectory.events.append(rewrite.model_copy(update={"memory": memory}))
        return True

    async def _summary_that_fits(self, core: Core, trajectory: Trajectory, proactive: bool) -> tuple[str, int]:
        """The summary, and how many of the latest turns it was written without. Those are then kept whole.

        One long result can jump from below the trigger to the window's end, and a server may count more than we do.
        """
        request, prefill = core.prompts.summary_request, self._prefill(core)
        least_room = min(self._summary_limit(core), max(core.window // 16, 1))
        unseen = 0
        if not proactive and core.count(trajectory, request, prefill) + least_room > core.window:
            unseen = 1
        while True:
            try:
                summary = await self.summarise(core, trajectory, unseen)
            except TooLong:
                most = len(visible_turns(trajectory.events))
                if unseen >= most:
                    raise
                unseen = min(max(2 * unseen, 1), most)
                continue
            if summary or not trajectory.outputs[-1].cut_off:
                return summary, unseen
            enough = self._unseen_for_full_room(core, trajectory)
            if enough <= unseen:  # its own limit cut it off, and not the window's end
                return "", unseen
            unseen = enough

    def _unseen_for_full_room(self, core: Core, trajectory: Trajectory) -> int:
        """The fewest latest turns to leave out for a summary to have its whole limit, or 0 if none would be left."""
        request, prefill = core.prompts.summary_request, self._prefill(core)
        for unseen in range(len(visible_turns(trajectory.events))):
            if core.count(trajectory, request, prefill, unseen) + self._summary_limit(core) <= core.window:
                return unseen
        return 0

    def _summary_limit(self, core: Core) -> int:
        return self.summary_tokens or core.sampling.max_tokens

    async def summarise(self, core: Core, trajectory: Trajectory, unseen_turns: int) -> str:
        """Ask the policy for a summary, and give it under its heading. Gives "" if it failed."""
        output = await core.ask(
            trajectory,
            "summary",
            request=core.prompts.summary_request,
            prefill=self._prefill(core),
            max_tokens=self.summary_tokens,
            unseen_turns=unseen_turns,
            needs_room=True,
        )
        if output.error:
            return ""
        heading, text = core.prompts.summary_heading, output.text.strip()
        return text if heading in text else f"{heading}\n{text}"

    def _prefill(self, core: Core) -> str:
        return core.prompts.summary_heading + "\n" if self.prefill_heading else ""

    def _keeping_turns(self, core: Core, trajectory: Trajectory, rewrite: Compacted, unseen: int) -> Compacted:
        """Keep as many of the latest turns as leave the new context below the trigger, where it would fire again."""
        events, visible = trajectory.events, visible_turns(trajectory.events)
        turns = [position for position in visible if not calls_compact(events[position])]
        not_summarised = visible[len(visible) - unseen :]
        at_least = len(set(turns).intersection(not_summarised))
        for count in range(max(self.keep_turns, at_least), at_least - 1, -1):
            kept = tuple(turns[-count:] if count else ())
            left_out = {"request": request_left_out(events, kept), "images": images_left_out(events, kept)}
            memory = self.memory.outline(trajectory, rewrite.summary, kept) if self.memory else None
            rewrite = rewrite.model_copy(update={"kept": kept, "memory": memory, **left_out})
            if self._room_below_trigger(core, trajectory, [*events, rewrite]) > 0:
                break
        return rewrite


def _has_waited(events: Sequence[Event]) -> bool:
    """Whether to ask for a summary again. One that is cut off costs its whole limit, so each doubles the wait."""
    since = takewhile(lambda event: not isinstance(event, Compacted), reversed(events))
    outputs = [event for event in since if isinstance(event, Output)]  # the latest first
    cut_off = [place for place, output in enumerate(outputs) if output.purpose == "summary" and output.cut_off]
    if not cut_off:
        return True
    turns_since = sum(output.purpose == "turn" for output in outputs[: cut_off[0]])
    return turns_since >= 2 ** (len(cut_off) - 1)


def near_the_end(window: int) -> int:
    """The size at which a context has just room left for a turn and a summary."""
    return window - min(window // 4, 12_288)


def within_window(threshold: int, window: int) -> int:
    """The threshold, or one near the window's end if it lies beyond."""
    return threshold if threshold < window else near_the_end(window)


class NearTheEnd(Fixed):
    """A length trigger as a last resort: the base of the methods that choose their own moment."""

    def _default_trigger(self, window: int) -> int:
        return near_the_end(window)


class Auto(NearTheEnd):
    """AutoCompact: the policy is offered compact(), and chooses when to call it."""

    fallback: bool = True  # also compact when the context reaches the threshold
    max_calls_in_a_row: PositiveInt | None = 3  # one more ends the rollout

    def tools(self, prompts: Prompts) -> tuple[Tool, ...]:
        return (Compact.of(prompts), *super().tools(prompts))

    async def before_turn(self, core: Core, trajectory: Trajectory) -> None:
        last = trajectory.events[-1]
        if isinstance(last, Output) and calls_compact(last):
            in_a_row = list(takewhile(calls_compact, reversed(trajectory.turns)))
            if self.max_calls_in_a_row and len(in_a_row) > self.max_calls_in_a_row:
                raise Stop("compaction_loop", f"compact() was called over {self.max_calls_in_a_row} times in a row.")
            refusal = await self.answer_call(core, trajectory)
            if refusal is None:
                return
            trajectory.events.append(Observation(text=refusal, call_id=last.calls[0].id))
        await super().before_turn(core, trajectory)

    def _length_can_trigger(self, trajectory: Trajectory) -> bool:
        return self.fallback and self.allowed(trajectory)

    async def answer_call(self, core: Core, trajectory: Trajectory) -> str | None:
        """Compact and give None, or give the text that tells the policy why the context is unchanged."""
        if not self.allowed(trajectory):
            return core.prompts.compact_ignored
        if await self.compact(core, trajectory, proactive=True):
            return None
        return trajectory.outputs[-1].error or core.prompts.summary_failed


class Ignored(Auto):
    """The paper's control for `Auto`: compact() is offered, and a call to it does nothing."""

    # No limit: a policy that sees its context unchanged will ask again, and to end it for that would flatter `Auto`.
    max_calls_in_a_row: PositiveInt | None = None

    async def answer_call(self, core: Core, trajectory: Trajectory) -> str | None:
        return core.prompts.compact_ignored


def calls_compact(event: Event) -> bool:
    return isinstance(event, Output) and any(call.name == COMPACT for call in event.calls)
