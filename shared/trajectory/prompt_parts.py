"""The prompts of a record's model calls, as the messages that a provider's cache tells apart."""

import json
import operator
from collections.abc import Sequence
from itertools import compress, count

from shared.trajectory.context import IMAGE_TOKENS, guess_tokens
from shared.trajectory.provider_cache import Part
from shared.trajectory.record import Compacted, Event, Observation, Opening, Output
from shared.trajectory.shown import Entry, acted_on, after

_FRAME = 4  # about the tokens that a chat template puts around a message


class PromptParts:
    """A context as events change it. It gives each call's prompt as a change to the one before."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._unchanged = 0  # how many of the first entries the last prompt had too
        self._model: str | None = None

    def take(self, events: Sequence[Event], position: int) -> None:
        before = self._entries
        self._entries = after(acted_on(before, events, position), position, events[position])
        if self._entries is not before:
            self._unchanged = min(self._unchanged, common_length(before, self._entries))

    def prompt_of(self, call: Output) -> tuple[int, list[Part]]:
        """How many parts of the last prompt this call's begins with, and the rest. Ask before the call is taken."""
        entries = self._entries
        if call.unseen_turns:
            turns = [place for place, entry in enumerate(entries) if isinstance(entry.event, Output)]
            entries = entries[: min(turns[-call.unseen_turns :], default=len(entries))]
        unchanged = min(self._unchanged, len(entries)) if call.usage.model == self._model else 0
        self._unchanged, self._model = len(entries), call.usage.model
        part = _guessed_part if call.usage.estimated else _framed_part
        parts = [part(entry.event) for entry in entries[unchanged:]]
        if call.request:
            parts.append(part(Observation(text=call.request)))
        if unchanged:
            return unchanged + 1, parts
        opening = entries[0].event
        assert isinstance(opening, Opening)
        return 0, [_system_part(opening, call, parts), *parts]


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items two sequences begin with that are equal."""
    differences = compress(count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


def _system_part(opening: Opening, call: Output, others: Sequence[Part]) -> Part:
    """The tools and the system prompt, which take whatever the rest cannot account for: a log may lack them.

    Each model has a cache of its own, so its name is in the key.
    """
    text = opening.system + "".join(map(json.dumps, opening.definitions))
    unaccounted = call.usage.input_tokens - sum(size for _, size, _ in others)
    return (call.usage.model, text), max(guess_tokens(text), unaccounted), False


def _framed_part(event: Opening | Compacted | Output | Observation) -> Part:
    """The event's message, with the size that a server would likely count for it."""
    key, size, is_turn = _guessed_part(event)
    if type(event) is Output and not (event.review and event.review.original):
        # Some logs have only the count from the start of a stream, which is far too low.
        size = event.usage.output_tokens if 2 * event.usage.output_tokens >= size else size
    return key, size + _FRAME, is_turn


def _guessed_part(event: Opening | Compacted | Output | Observation) -> Part:
    """The event's message, with a size from its text alone, as an estimated usage has it.

    An opening's message is all that follows the system prompt.
    """
    if type(event) is Observation:
        return (event.text, event.images), _size(event.text, event.images), False
    if isinstance(event, Output):
        native = [(call.id, call.name, repr(call.arguments)) for call in event.calls if call.arguments is not None]
        written = "".join([event.reasoning, event.text, *(name + arguments for _, name, arguments in native)])
        return (event.reasoning, event.text, *native, "turn"), _size(written, ()), True
    if isinstance(event, Opening):
        text = "".join(example.user + example.assistant for example in event.examples) + event.task
        return (text, event.images), _size(text, event.images), False
    assert isinstance(event, Compacted)
    text = event.summary + event.request
    if event.memory:
        return (text, event.images, event.memory.name), _size(text, event.images) + event.memory.slots, False
    return (text, event.images), _size(text, event.images), False


def _size(text: str, images: Sequence[str]) -> int:
    return guess_tokens(text) + IMAGE_TOKENS * len(images)
