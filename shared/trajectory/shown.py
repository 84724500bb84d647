"""Which events are in the context, once its summaries and edits are applied."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from shared.errors import UserError
from shared.trajectory.record import Compacted, Edit, Ending, Event, Observation, Opening, Output, Replacement


class Entry(NamedTuple):
    """One part of a context: its opening, a summary, a turn, a result or a user's message."""

    position: int  # among the events. An edit names it by this
    event: Opening | Compacted | Output | Observation
    replaced: bool = False  # an edit wrote it, in place of the event at that position
    measured: bool = False  # a turn whose prompt is still all that comes before it, so its usage tells that size


# The events that `shown` last had, with its answer. One turn asks several times, and every edit is slow to apply.
_latest: tuple[list[Event], list[Entry]] = [], []


def shown(events: Sequence[Event]) -> list[Entry]:
    """What the next model call is shown, in order.

    >>> events = [Opening(system="", task="t"), Output(text="ls"), Observation(text="a.py b.py")]
    >>> events.append(Edit(replacements=[Replacement(positions=[2], text="(hidden)")]))
    >>> [(entry.position, entry.event.text) for entry in shown(events)[1:]]
    [(1, 'ls'), (2, '(hidden)')]
    """
    global _latest
    known, entries = _latest
    positions: Sequence[int]
    if known and _only_adds(events, known):
        entries, positions = list(entries), range(len(known), len(events))
    else:
        entries, positions = [], _in_reach(events)
    for position in positions:
        entries = after(entries, position, events[position])
    _latest = list(events), list(entries)
    return entries


def _only_adds(events: Sequence[Event], known: Sequence[Event]) -> bool:
    """Whether the events are those very ones, and then none that makes a context anew."""
    if len(events) < len(known) or not all(map(operator.is_, events, known)):
        return False
    added = events[len(known) :]
    return not any(type(event) is Compacted or (type(event) is Edit and event.back_to) for event in added)


def current_opening(events: Sequence[Event]) -> Opening:
    """The opening of the next model call, with the tools that are now offered."""
    opening = shown(events)[0].event if _changes_opening(events) else events[0]
    assert isinstance(opening, Opening)
    return opening


def last_reply(events: Sequence[Event]) -> Output | None:
    """The turn that a grader reads: the last one, or if the record then goes back, the last one before that point.

    A harness that ends with a side call, such as for a title, leaves such a record.
    """
    ended = next((event for event in reversed(events) if not isinstance(event, Ending)), None)
    if isinstance(ended, Edit):
        events = events[: ended.back_to]
    return next((event for event in reversed(events) if isinstance(event, Output) and event.purpose == "turn"), None)


def _changes_opening(events: Sequence[Event]) -> bool:
    if Edit not in map(type, events):  # each turn asks this of the whole record, and most have no edit
        return False
    return any(edit.opening for edit in [event for event in events if type(event) is Edit])


def acted_on(entries: list[Entry], events: Sequence[Event], position: int) -> list[Entry]:
    """The entries that the event at `position` acts on: these, which precede it, or those that it goes back to."""
    event = events[position]
    if type(event) is Edit and event.back_to is not None:
        return shown(events[: _before(event, position) + 1])
    return entries


def after(entries: list[Entry], position: int, event: Event) -> list[Entry]:
    """The entries once this event follows them. It may extend the list, and leaves `back_to` to `acted_on`."""
    if type(event) is Output:
        if event.purpose == "turn":
            entries.append(Entry(position, event, measured=True))
    elif type(event) is Observation:
        entries.append(Entry(position, event))
    elif isinstance(event, Opening):
        return [Entry(position, event), *entries[1:]]
    elif isinstance(event, Compacted):
        return [entries[0], Entry(position, event), *_kept(entries, event.kept)]
    elif isinstance(event, Edit):
        return _edited(entries, event)
    return entries


def _in_reach(events: Sequence[Event]) -> list[int]:
    """The positions of the events that bear on the context, in order.

    What an edit went back from is left out. So is all before the first turn that the latest summary keeps, but for the
    opening, which keeps a turn's cost from growing with the length of the run.
    """
    positions: list[int] = []
    start: int | None = None  # known once the latest summary is met
    position = len(events) - 1
    while position > 0:
        event = events[position]
        if start is None and type(event) is Compacted:
            start = min(event.kept, default=position)
        if start is None or position >= start:
            positions.append(position)
        elif type(event) is Edit and event.opening:
            positions.append(position)
            break
        if position == start and not _changes_opening(events):
            break
        position = _before(event, position)
    return [0, *reversed(positions)] if events else []


def _before(event: Event, position: int) -> int:
    """The position of the event that this one follows in the context's history."""
    if type(event) is not Edit or event.back_to is None:
        return position - 1
    if event.back_to > position:
        raise UserError(f"The edit at position {position} goes back to {event.back_to} events, which lie after it.")
    return event.back_to - 1


def _kept(entries: list[Entry], turns: Sequence[int]) -> list[Entry]:
    """These turns, each with all that follows it up to the next turn."""
    kept = []
    is_kept = False
    for entry in entries:
        if isinstance(entry.event, Output):
            is_kept = entry.position in turns
        if is_kept:
            kept.append(entry._replace(measured=False))
    return kept


def _edited(entries: list[Entry], edit: Edit) -> list[Entry]:
    leaving = {position for replacement in edit.replacements for position in replacement.positions}
    by_first = {replacement.positions[0]: replacement for replacement in edit.replacements}
    start = 1 if edit.opening else _first_of(entries, leaving)
    edited = [Entry(0, edit.opening, replaced=True)] if edit.opening else entries[:start]
    has_changed = edit.opening is not None
    for entry in entries[start:]:
        if entry.position in leaving:
            has_changed = True
            if entry.position in by_first:
                edited += _in_place_of(entry, by_first.pop(entry.position))
        elif has_changed and entry.measured:
            edited.append(entry._replace(measured=False))
        else:
            edited.append(entry)
    return edited


def _first_of(entries: list[Entry], positions: set[int]) -> int:
    """A place before which no entry has one of these positions. It looks from the end, near which most edits fall."""
    unmet = set(positions)
    place = len(entries)
    while place > 1 and (unmet or entries[place - 1].position in positions):
        place -= 1
        unmet.discard(entries[place].position)
    return place


def _in_place_of(first: Entry, replacement: Replacement) -> list[Entry]:
    messages = list(replacement.messages)
    if replacement.text:
        call_id = first.event.call_id if isinstance(first.event, Observation) else None
        messages.insert(0, Observation(text=replacement.text, call_id=call_id))
    return [Entry(first.position, message, replaced=True) for message in messages]
