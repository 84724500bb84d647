"""What a page shows of a trajectory beyond its events: its steps, the context's sawtooth, and what was dropped."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shared.fences import fences
from shared.trajectory.measures import Decider, deciders
from shared.trajectory.record import Call, Compacted, Edit, Event, Observation, Opening, Output, Trajectory
from shared.trajectory.shown import Entry, acted_on, after

WHOSE: Mapping[Decider, str] = {
    "policy": "by the policy",
    "judge": "by the judge",
    "insertion": "inserted",
    "trigger": "forced",
}
_WORD = re.compile(r"\w+ ?|\W")
_MOST_WORDS = 4000  # a longer text is compared line by line, since the comparison is quadratic
_CHANGE_OF_FOLDER = re.compile(r"^\s*cd \S+ && ")
_FOLDERS = re.compile(r"(?<![\w/])/?(?:[\w.@-]+/){2,}(?=[\w.@-])")
_LINE = 100  # characters. A longer line counts as several when a text is folded


@dataclass
class StoryStep:
    """A turn and all that follows it, up to the next. Step 0 is what comes before the first turn."""

    number: int
    events: list[tuple[int, Event]] = field(default_factory=list)  # with their positions

    @property
    def gist(self) -> str:
        """Its line in the outline."""
        _, first = self.events[0]
        if not isinstance(first, Output):
            return "The task"
        return one_line("; ".join(map(gist_of, first.calls)) or first.text or first.reasoning, 80) or "(nothing)"

    def call_of(self, result: Observation) -> Call | None:
        """The call that this result answers, if the turn made several."""
        _, turn = self.events[0]
        calls = turn.calls if isinstance(turn, Output) and len(turn.calls) > 1 else ()
        return next((call for call in calls if call.id == result.call_id), None)

    @property
    def has_error(self) -> bool:
        return any(
            (isinstance(event, Observation) and (event.exit_code or event.timed_out))
            or (isinstance(event, Output) and (event.error or event.cut_off))
            for _, event in self.events
        )

    @property
    def is_corrected(self) -> bool:
        return any(isinstance(event, Output) and event.review and event.review.original for _, event in self.events)


def gist_of(call: Call) -> str:
    """The start of a call, less the folders that most calls share.

    >>> gist_of(Call(id="1", name="bash", command="cd /testbed && grep -n x src/db/models.py"))
    'grep -n x …/models.py'
    """
    given = " ".join(as_text(value) for value in call.given.values() if not isinstance(value, int))
    given = _FOLDERS.sub("\N{HORIZONTAL ELLIPSIS}/", _CHANGE_OF_FOLDER.sub("", given[:400]))
    return given if call.name.lower() == "bash" else f"{call.name} {given}"


class Story:
    """A trajectory, laid out for a page. `prefix` starts its anchors, where a page holds two."""

    def __init__(self, trajectory: Trajectory, prefix: str = "") -> None:
        self.trajectory = trajectory
        self.prefix = prefix
        self.dropped = dropped(trajectory)
        self.replaced_by = replaced_by(trajectory)
        self.deciders = deciders(trajectory)
        self.steps = [StoryStep(0)]
        for position, event in enumerate(trajectory.events):
            if isinstance(event, Output) and event.purpose == "turn":
                self.steps.append(StoryStep(len(self.steps)))
            self.steps[-1].events.append((position, event))

    def anchor(self, position: int) -> str:
        return f"{self.prefix}event-{position}"

    def is_shown_below(self, position: int) -> bool:
        """Whether this output is a summary that the next event, its compaction, holds word for word."""
        output, *following = self.trajectory.events[position : position + 2]
        if not isinstance(output, Output) or output.purpose != "summary":
            return False
        return any(isinstance(event, Compacted) and output.text.strip() in event.summary for event in following)


@dataclass(frozen=True)
class Point:
    """One model call in the drawing of the context's size."""

    position: int  # of its output among the events
    x: float  # in percent of the drawing, from its left
    y: float  # and from its top
    output: Output
    after_compaction: bool  # or an edit


def sawtooth(trajectory: Trajectory) -> tuple[list[Point], int]:
    """A point for the size of each call's prompt, and the largest of those sizes."""
    events = trajectory.events
    calls = [(position, event) for position, event in enumerate(events) if isinstance(event, Output)]
    top = max((output.usage.input_tokens for _, output in calls), default=0)
    if not top:
        return [], 0
    points = []
    last = 0
    for place, (position, output) in enumerate(calls):
        compacted = any(isinstance(event, Compacted | Edit) for event in events[last:position])
        x = 100 * (place + 0.5) / len(calls)
        y = 100 * (1 - output.usage.input_tokens / top)
        points.append(Point(position, round(x, 2), round(y, 2), output, compacted))
        last = position
    return points, top


def dropped(trajectory: Trajectory) -> dict[int, list[Entry]]:
    """For the position of each compaction and each edit, what it took out of the context, as that then stood."""
    found: dict[int, list[Entry]] = {}
    entries: list[Entry] = []
    for position, event in enumerate(trajectory.events):
        before = acted_on(entries, trajectory.events, position)
        entries = after(before, position, event)
        if isinstance(event, Compacted):
            left = {entry.position for entry in entries}
            found[position] = [entry for entry in before if entry.position not in left]
        elif isinstance(event, Edit):
            named = {place for replacement in event.replacements for place in replacement.positions}
            found[position] = [entry for entry in before if entry.position in named]
    return found


def replaced_by(trajectory: Trajectory) -> dict[int, int]:
    """For the position of each event that an edit replaced, the position of the first such edit."""
    found: dict[int, int] = {}
    for position, event in enumerate(trajectory.events):
        for replacement in event.replacements if isinstance(event, Edit) else ():
            for place in replacement.positions:
                found.setdefault(place, position)
    return found


def text_of(event: Opening | Output | Observation | Compacted) -> str:
    if isinstance(event, Output):
        return event.said
    if isinstance(event, Observation):
        return event.text
    return event.summary if isinstance(event, Compacted) else event.task


def as_text(argument: Any) -> str:
    return argument if isinstance(argument, str) else json.dumps(argument, ensure_ascii=False)


def one_line(text: str, most: int) -> str:
    """The start of a text, in at most so many characters.

    >>> one_line("cat a\\n  cat b", 20), one_line("cat a\\n  cat b", 8)
    ('cat a cat b', 'cat a c…')
    """
    line = " ".join(text.split(maxsplit=most)[:most])
    return line if len(line) <= most else line[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def fold(text: str, first: int, last: int = 4) -> tuple[str, str, str]:
    """A text's first lines, the middle that is folded away, and its last lines. A short one is left whole.

    >>> fold("a\\n" * 9 + "z", first=1, last=2)
    ('a\\n', 'a\\na\\na\\na\\na\\na\\na\\n', 'a\\nz')
    """
    lines = re.findall(rf"[^\n]{{1,{_LINE}}}\n?|\n", text)
    if len(lines) <= first + last + 4:
        return text, "", ""
    return "".join(lines[:first]), "".join(lines[first:-last]), "".join(lines[-last:])


def pieces(turn: Output) -> Iterator[tuple[str, bool]]:
    """A turn's text, cut around the blocks that hold its calls, and whether each piece is such a block.

    Each is folded by itself, so no length of prose hides a command.
    """
    start = 0
    commands = [call.command.strip() for call in turn.calls if call.arguments is None]
    for fence in fences(turn.text) if commands else ():
        if any(command in fence.body for command in commands):
            yield turn.text[start : fence.start], False
            yield turn.text[fence.start : fence.end], True
            start = fence.end
    yield turn.text[start:], False


def diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Pieces of text, each `same`, `removed` or `added`.

    >>> list(diff("found 11 next", "found 11 17 next"))
    [('same', 'found 11 '), ('added', '17 '), ('same', 'next')]
    """
    before = _WORD.findall(old)
    now = _WORD.findall(new)
    if max(len(before), len(now)) > _MOST_WORDS:
        before = old.splitlines(keepends=True)
        now = new.splitlines(keepends=True)
    matcher = difflib.SequenceMatcher(None, before, now, autojunk=False)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_piece = "".join(before[old_start:old_end])
        new_piece = "".join(now[new_start:new_end])
        if change == "equal":
            yield "same", old_piece
            continue
        if old_piece:
            yield "removed", old_piece
        if new_piece:
            yield "added", new_piece
