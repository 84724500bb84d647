"""The context that a list of events leaves for the next model call."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from shared.trajectory.record import Compacted, Event, Frame, Memory, Observation, Opening, Output
from shared.trajectory.shown import shown

# About the most that OpenAI's and Anthropic's models take for one. The next reported usage has the true size.
IMAGE_TOKENS = 1600


@dataclass(frozen=True)
class Message:
    """One message of a context."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    output: Output | None = None  # an assistant message's source, which may hold sampled ids
    tokens_so_far: int | None = None  # the context's size up to and including this message, where usage tells it
    memory: Memory | None = None
    memory_at: int = 0  # its place in the text
    call_id: str | None = None  # the native call that a tool's message answers
    definitions: tuple[dict[str, Any], ...] = ()  # the native tools, on the first message
    images: tuple[str, ...] = ()  # data: URLs, after the text of a user's or a tool's message

    @property
    def frame(self) -> Frame | None:
        """Its memory's frame. If it has one, its text is the summary alone."""
        return self.memory.frame if self.memory else None


Context = Sequence[Message]


def visible_turns(events: Sequence[Event]) -> list[int]:
    """Positions of the turns that are in the context."""
    return [entry.position for entry in shown(events) if isinstance(entry.event, Output)]


def request_left_out(events: Sequence[Event], kept: Sequence[int]) -> str:
    """What the user last said after the task, or "" if it follows one of the kept turns and so stays with it."""
    return "\n\n".join(message.text for message in _left_out(events, kept))


def images_left_out(events: Sequence[Event], kept: Sequence[int]) -> tuple[str, ...]:
    """The images of `request_left_out`."""
    return tuple(image for message in _left_out(events, kept) for image in message.images)


def _left_out(events: Sequence[Event], kept: Sequence[int]) -> list[Observation]:
    messages: list[Observation] = []
    follows: int | None = None  # the position of the turn or the summary that those messages follow
    latest: int | None = None  # the position of the latest turn or summary
    for entry in shown(events):
        event = entry.event
        if isinstance(event, Output | Compacted):
            latest = entry.position
        if isinstance(event, Compacted) and (event.request or event.images):
            messages, follows = [Observation(text=event.request, images=event.images)], latest
        elif isinstance(event, Observation) and event.from_user:
            if follows != latest:
                messages = []
            messages.append(event)
            follows = latest
    return [] if follows in kept else messages


def build_context(events: Sequence[Event], request: str = "", unseen_turns: int = 0) -> Context:
    """The messages of what is `shown`, less the latest `unseen_turns` with their results, and then `request`.

    Neighbouring user messages are joined, since many chat templates insist that roles alternate. A summary with a
    frame stays apart.
    """
    entries = shown(events)
    if unseen_turns:
        turns = [place for place, entry in enumerate(entries) if isinstance(entry.event, Output)]
        entries = entries[: min(turns[-unseen_turns:], default=len(entries))]
    messages: list[Message] = []
    turn: Output | None = None
    for entry in entries:
        event = entry.event
        if isinstance(event, Output):
            turn = event
            messages.append(_turn_message(event) if entry.measured else Message("assistant", event.text, event))
        elif isinstance(event, Observation):
            messages.append(_observation_message(event, turn))
        elif isinstance(event, Opening):
            messages += _opening_messages(event)
        else:
            messages += _summary_messages(event)
    if request:
        messages.append(_request_message(request, after=messages[-1]))
    return _join_users(messages)


def _turn_message(turn: Output) -> Message:
    if not turn.usage.input_tokens:
        return Message("assistant", turn.text, turn)
    was_replaced = turn.review and turn.review.original  # its usage is then that of the text that it replaced
    written = guess_tokens(turn.text) if was_replaced else turn.usage.output_tokens
    return Message("assistant", turn.text, turn, tokens_so_far=turn.usage.input_tokens + written)


def _observation_message(observation: Observation, turn: Output | None) -> Message:
    """The result of a native call is a tool's message, and anything else is a user's."""
    if turn and any(call.id == observation.call_id for call in turn.native_calls):
        return Message("tool", observation.text, call_id=observation.call_id, images=observation.images)
    return Message("user", observation.text, images=observation.images)


def _summary_messages(compacted: Compacted) -> list[Message]:
    messages = [Message("user", compacted.summary, memory=compacted.memory, memory_at=len(compacted.summary))]
    if compacted.request or compacted.images:
        messages.append(Message("user", compacted.request, images=compacted.images))
    return messages


def _request_message(request: str, after: Message) -> Message:
    """After a native call that has no result yet, such as compact(), the request is that call's result."""
    if after.output and after.output.native_calls:
        return Message("tool", request, call_id=after.output.native_calls[0].id)
    return Message("user", request)


def _opening_messages(opening: Opening) -> list[Message]:
    messages = [Message("system", opening.system)] if opening.system else []
    for example in opening.examples:
        messages += [Message("user", example.user), Message("assistant", example.assistant)]
    messages.append(Message("user", opening.task, images=opening.images))
    messages[0] = replace(messages[0], definitions=opening.definitions)
    return messages


def _join_users(messages: Context) -> Context:
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "user" and not _stay_apart(joined[-1], message):
            joined[-1] = _join(joined[-1], message)
        else:
            joined.append(message)
    return joined


def _stay_apart(first: Message, second: Message) -> bool:
    return bool(first.frame or (second.frame and first.text))


def _join(first: Message, second: Message) -> Message:
    start = first.text
    if first.text or first.memory:
        start += "\n\n"
    memory_at = len(start) + second.memory_at if second.memory else first.memory_at
    memory = first.memory or second.memory
    images = first.images + second.images
    return replace(first, text=start + second.text, memory=memory, memory_at=memory_at, images=images)


def guess_tokens(text: str) -> int:
    """The likely size of text that no tokenizer or server has counted. Code and logs run near 3.5 bytes a token."""
    return math.ceil(len(text.encode()) / 3.5)


def estimate_tokens(context: Context) -> int:
    """The last size that usage reported, plus a guess at what came after it."""
    unreported = 0
    for message in reversed(context):
        if message.tokens_so_far is not None:
            return message.tokens_so_far + unreported
        unreported += guess_tokens(message.output.said if message.output else message.text)
        unreported += IMAGE_TOKENS * len(message.images)
        if message.definitions:
            unreported += guess_tokens(json.dumps(message.definitions))
    return unreported
