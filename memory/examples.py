"""What the encoder, the teacher and the student read, as token ids. Training and the agent loop both build it here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

import numpy as np

from memory.hierarchy import Node, depths_of_blocks, hierarchy
from memory.shape import Shape
from shared.agent.compaction import calls_compact
from shared.trajectory.context import build_context, visible_turns
from shared.trajectory.prompt_parts import common_length
from shared.trajectory.record import (
    NO_NAME,
    Compacted,
    Edit,
    Event,
    Frame,
    Memory,
    Observation,
    Opening,
    Output,
    Trajectory,
)
from shared.trajectory.renderer import SLOT, Renderer
from shared.trajectory.segments import segments
from shared.trajectory.shown import current_opening

_PLACE = Memory(name=NO_NAME, slots=1)  # stands for a memory of any length, and is rendered as one SLOT


@dataclass(frozen=True)
class ActorHistory:
    """What one compaction encodes, as the actor reads it: the history H and the summary S, each after a prefix."""

    ids: np.ndarray  # the prefix and H, with one SLOT where H holds an earlier memory
    start: int  # of H
    summary: np.ndarray  # the prefix and S; empty if there is no summary
    summary_start: int
    carries_depths: bool = False  # as in the release. Otherwise every block of H has the depth 0

    def nodes(self, shape: Shape, slots: int = 0, depths: Sequence[int] = ()) -> list[Node]:
        """The nodes whose slots are its memory, if the earlier memory that it holds has these `slots` and `depths`."""
        places = np.flatnonzero(self.ids[self.start :] == SLOT)
        tokens = len(self.ids) - self.start - len(places)
        if shape.incremental:  # each earlier node stays, and takes the place of a block
            return hierarchy(len(depths) * shape.block + tokens, shape, [depth - 1 for depth in depths])
        if self.carries_depths and depths:
            return hierarchy(tokens + slots, shape, depths_of_blocks(int(places[0]), depths, shape))
        return hierarchy(tokens + slots, shape)


@dataclass(frozen=True)
class MemoryExample:
    """A response, with the two prompts under which the actor should find it equally likely."""

    task_id: str
    chain: tuple[ActorHistory, ...]  # each compaction so far
    teacher: np.ndarray  # its prompt, with no compaction
    student: np.ndarray  # its prompt, with one SLOT
    response: np.ndarray  # follows either prompt. No history in the chain holds any of it
    mask: np.ndarray  # over the response: false on the results between its turns

    @property
    def size(self) -> int:
        return len(self.teacher) + len(self.response)


def history_of(events: Sequence[Event], summary: str, renderer: Renderer, keep_task: bool = True) -> ActorHistory:
    """What a compaction after `events` encodes. The prefix is what the context shares with its opening alone.

    A call to compact() that led to it is left out, since no history that the network is trained on ends with one.
    """
    turns = visible_turns(events)
    if turns and calls_compact(events[turns[-1]]):
        events = events[: turns[-1]]

    def rendered(*shown: Event) -> list[int]:
        return renderer.prompt(build_context(shown))

    opening = _kept(events[0], keep_task)
    prefix = rendered(opening)
    was_compacted = any(isinstance(event, Compacted) for event in events)
    history = rendered(opening if was_compacted else events[0], *_with_places(events[1:]))
    after = rendered(opening, Compacted(summary=summary, memory=_PLACE, proactive=False))
    up_to_memory = after[: after.index(SLOT)] if summary else []
    return ActorHistory(
        ids=np.array(history, np.int32),
        start=_departs(history, prefix),
        summary=np.array(up_to_memory, np.int32),
        summary_start=_departs(up_to_memory, prefix),
    )


def framed_history_of(
    events: Sequence[Event], summary: str, kept: Sequence[int], renderer: Renderer, frame: Frame, keep_task: bool = True
) -> ActorHistory:
    """What that compaction encodes in the authors' release, where the prefix is all that comes before the frame.

    H is the messages that leave the context, and so not the kept turns. S is the summary's own tokens.
    """
    opening = _kept(current_opening(events), keep_task)
    framed = renderer.framed(summary, frame)
    alone = _with_places([opening, Compacted(summary=summary, proactive=False)], frame)
    after = renderer.prompt(build_context(alone))
    prefix = after[: after.index(SLOT) - len(framed.before_memory)]
    if not keep_task and any(isinstance(event, Compacted) for event in events):
        events = [opening, *events[1:]]
    history = _leaving(events, kept, renderer)
    if len(history) <= len(prefix):  # every turn is kept, which the release refuses
        history = _leaving(events, (), renderer)
    up_to_summary = [*prefix, *framed.before_summary]
    return ActorHistory(
        ids=np.array(history, np.int32),
        start=_departs(history, prefix),
        summary=np.array([*up_to_summary, *framed.summary] if summary else [], np.int32),
        summary_start=len(up_to_summary),
        carries_depths=True,
    )


def _leaving(events: Sequence[Event], kept: Sequence[int], renderer: Renderer) -> list[int]:
    """The context's ids before the kept turns, or before a last call to compact(). One SLOT stands for its memory."""
    turns = visible_turns(events)
    staying = {*kept, *(last for last in turns[-1:] if calls_compact(events[last]))}
    leaving = list(takewhile(lambda turn: turn not in staying, turns))
    ids = renderer.transcript(build_context(events, unseen_turns=len(turns) - len(leaving)))
    return [token for before, token in pairwise([0, *ids]) if not before == token == SLOT]


def only_new_turns(history: ActorHistory, after_memory: int) -> ActorHistory:
    """The history as an incremental network reads it: no summary, old or new, and no frame around its earlier slots.

    `after_memory` is the length of the frame's last part.
    """
    ids = history.ids
    for place in np.flatnonzero(ids == SLOT):
        ids = np.concatenate([ids[: history.start], ids[place : place + 1], ids[place + 1 + after_memory :]])
    return replace(history, ids=ids, summary=history.summary[:0])


def _departs(ids: Sequence[int], prefix: Sequence[int]) -> int:
    """Where `ids` leaves the prefix, and at its last position at the latest."""
    return common_length(ids[:-1], prefix)


def example_of(run: Trajectory, renderer: Renderer, keep_task: bool, frame: Frame | None = None) -> MemoryExample:
    """The example whose response is every turn after the run's last compaction. `frame` is the network's."""
    cuts = [position for position, event in enumerate(run.events) if isinstance(event, Compacted)]
    chain = tuple(
        framed_history_of(_with_places(run.events[:cut], frame), each.summary, each.kept, renderer, frame, keep_task)
        if frame
        else history_of(run.events[:cut], each.summary, renderer, keep_task)
        for cut, each in zip(cuts, run.compactions, strict=True)
    )
    past = [_untrained(event) for event in run.events[: cuts[-1] + 1]]
    future = run.events[cuts[-1] + 1 :]
    whole_past = without_compactions(past)
    compacted_past = [_kept(past[0], keep_task), *_with_places(past[1:], frame)]
    (teacher,) = segments(Trajectory(task_id="", events=whole_past + future), renderer)
    (student,) = segments(Trajectory(task_id="", events=compacted_past + future), renderer)
    length = len(student.ids) - student.mask.index(1)  # of the response
    return MemoryExample(
        task_id=run.task_id,
        chain=chain,
        teacher=np.array(teacher.ids[:-length], np.int32),
        student=np.array(student.ids[:-length], np.int32),
        response=np.array(student.ids[-length:], np.int32),
        mask=np.array(student.mask[-length:], bool),
    )


def without_compactions(events: Sequence[Event]) -> list[Event]:
    """The history as it would stand if compact() had never been called, and no edit made."""
    calls = {event.calls[0].id for event in events if isinstance(event, Output) and calls_compact(event)}
    return [
        event
        for event in events
        if not (isinstance(event, Compacted | Edit) or calls_compact(event))
        and not (isinstance(event, Observation) and event.call_id in calls)
    ]


def _untrained(event: Event) -> Event:
    return event.model_copy(update={"trained": False}) if isinstance(event, Output) else event


def _kept(opening: Event, keep_task: bool) -> Event:
    """The opening as it stands after a compaction."""
    assert isinstance(opening, Opening)
    return opening if keep_task else opening.model_copy(update={"task": ""})


def _with_places(events: Sequence[Event], frame: Frame | None = None) -> list[Event]:
    """The events, with a place for a memory after each summary."""
    place = _PLACE.model_copy(update={"frame": frame})
    return [event.model_copy(update={"memory": place}) if isinstance(event, Compacted) else event for event in events]
