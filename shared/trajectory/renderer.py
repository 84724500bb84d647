"""Turns contexts into token ids. The loop and the trainers all use this one renderer."""

import hashlib
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from shared.errors import UserError
from shared.trajectory.context import Context, Message
from shared.trajectory.record import Frame, Output

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CUT = uuid.uuid4().hex  # marks a place where text is tokenised in two parts
_REPLY = uuid.uuid4().hex  # stands for an assistant message while the template renders
_MEMORY = uuid.uuid4().hex  # stands for a memory
_FRAMED = uuid.uuid4().hex  # stands for a summary and a memory that have a frame
_NAME = uuid.uuid4().hex  # stands for the name of a tool
_ASKED = {"role": "user", "content": "a"}
SLOT = -1  # the id of a position that a soft token fills


class FramedIds(NamedTuple):
    """A summary in its frame, in the order in which it is read. The slots come before the last part."""

    before_summary: tuple[int, ...]
    summary: tuple[int, ...]
    between: tuple[int, ...]
    after_memory: tuple[int, ...]

    @property
    def before_memory(self) -> tuple[int, ...]:
        return self.before_summary + self.summary + self.between


class Renderer:
    """The maker of a context's token ids. The chat template writes only what lies between assistant messages.

        <system> S <user> task <assistant> | sampled ids | <user> result <assistant> | sampled ids | ...
        ------------- head ---------------                 -------- bridge ---------

    So a turn keeps its sampled ids and its reasoning, and each prompt extends the one before, whatever the template
    would have done to earlier turns.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", template_options: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"The tokenizer of {tokenizer.name_or_path} has no chat template. Use a chat model.")
        self.tokenizer = tokenizer
        self._options = dict(template_options or {})
        self.fingerprint = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()[:16]
        special = {i: token.content for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special_ids = frozenset(special)
        self._special = re.compile("|".join(map(re.escape, special.values())) or "(?!)")
        self._head = lru_cache(maxsize=256)(self._render_head)
        self._bridge = lru_cache(maxsize=4096)(self._render_bridge)
        self._written = lru_cache(maxsize=4096)(self._render_written)
        self.framed = lru_cache(maxsize=256)(self._render_framed)
        after_a_turn = self._bridge(("user", "a"))[0]
        self.end_of_turn: int = after_a_turn if after_a_turn in special else tokenizer.eos_token_id
        self.stop_ids = sorted({self.end_of_turn, tokenizer.eos_token_id} - {None})
        self.opens_reasoning = self._apply([("user", "a")]).rstrip().endswith("<think>")

    def prompt(self, context: Context, prefill: str = "") -> list[int]:
        """The ids after which the assistant speaks."""
        if any(message.images for message in context):
            raise UserError(
                "A message holds an image, which has no token ids. So it cannot be trained on, or go to policy=local "
                "or policy=vllm. Leave its trajectory out, or to answer it, use policy=endpoint."
            )
        turns = [(place, message.output) for place, message in enumerate(context) if message.output]
        first, *ends = [*(place for place, _ in turns), len(context)]
        ids = self._head_with_slots(context[:first], context[0].definitions)
        for (place, turn), end in zip(turns, ends, strict=True):
            ids += self._prefill(turn.prefill) + self.completion(turn)
            # With no message in it, the bridge still ends this turn and opens the next.
            bridge = self._bridge(*((message.role, message.text) for message in context[place + 1 : end]))
            turn_is_closed = ids[-1] == bridge[0] == self.end_of_turn
            ids += bridge[1:] if turn_is_closed else bridge
        return ids + self._prefill(prefill)

    def transcript(self, context: Context) -> list[int]:
        """The ids of the context's messages alone: its prompt, less what opens the assistant's turn."""
        opens_turn = len(self._encode(self._apply([("user", "a")]))) - len(self._encode(self._render([_ASKED])))
        ids = self.prompt(context)
        return ids[: len(ids) - opens_turn]

    def _head_with_slots(self, messages: Context, definitions: Sequence[Mapping[str, Any]]) -> list[int]:
        """The ids before the first turn, with a SLOT for each soft token of their memory."""
        tools = json.dumps(definitions)  # as text, to be a key of the cache
        ids = list(self._head(tools, *((message.role, _marked(message)) for message in messages)))
        for message in messages:
            if message.memory:
                slots = [SLOT] * message.memory.slots
                if message.frame:
                    framed = self.framed(message.text, message.frame)
                    slots = [*framed.before_memory, *slots, *framed.after_memory]
                place = ids.index(SLOT)
                ids[place : place + 1] = slots
        return ids

    def _render_framed(self, summary: str, frame: Frame) -> FramedIds:
        """Each part is tokenised alone. With no summary, as when a passage is repeated, only the slots are framed."""

        def ids(*texts: str) -> tuple[int, ...]:
            return tuple(self._encode(_CUT.join(texts)))

        if not summary:
            return FramedIds((), (), ids(frame.before_memory), ids(frame.after_memory))
        between = ids(frame.after_summary, frame.before_memory)
        return FramedIds(ids(frame.before_summary), ids(self._defuse(summary)), between, ids(frame.after_memory))

    def completion(self, output: Output) -> list[int]:
        """An output's ids after its prefill: those that were sampled, if this vocabulary sampled them."""
        if output.sample and output.sample.tokenizer == self.fingerprint:
            return list(output.sample.ids)
        functions = json.dumps([{"name": call.name, "arguments": call.arguments} for call in output.native_calls])
        return list(self._written(output.prefill, output.reasoning, output.text, output.cut_off, functions))

    def _render_written(self, prefill: str, reasoning: str, whole: str, cut_off: bool, calls: str) -> tuple[int, ...]:
        """An output that was not sampled with this vocabulary. `calls` is JSON, to be a key of the cache."""
        text = whole.removeprefix(prefill)
        if not prefill and (reasoning or self.opens_reasoning):
            opening = "" if self.opens_reasoning else "<think>\n"
            closing = "" if cut_off and not text else "\n</think>\n\n"
            text = opening + reasoning + closing + text
        written_calls = self._native_calls(json.loads(calls), after_text=bool(whole))
        if prefill and not whole.startswith(prefill):  # it began a call that a client required
            text, written_calls = "", written_calls.lstrip().removeprefix(prefill)
        text = self._defuse(text) + written_calls
        ids = self._encode(text)
        if not cut_off:
            ids.append(self.end_of_turn)
        return tuple(ids)

    def text(self, ids: Sequence[int]) -> str:
        """The ids as text, for a server that tokenises for itself.

        A zero-width space breaks any plain text that the server would take for a special token.
        """
        parts = []
        for special, run in groupby(ids, key=self._special_ids.__contains__):
            text = self.tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
            parts.append(text if special else self._defuse(text).replace(_CUT, "\N{ZERO WIDTH SPACE}"))
        return "".join(parts)

    def start_of_call(self, name: str = "") -> str:
        """What the template writes of a native call before its name, or if that is given, before its arguments."""
        before, _, after = self._native_calls([{"name": _NAME, "arguments": {}}], after_text=False).partition(_NAME)
        if not name:
            return before.lstrip()
        end_of_name = re.split(r"[\w <]", after)[0]
        return before.lstrip() + name + end_of_name

    def _native_calls(self, functions: list[dict[str, Any]], after_text: bool) -> str:
        """What the template adds to an assistant message for its calls."""
        if not functions:
            return ""
        functions = [function | {"arguments": self._defuse(function["arguments"])} for function in functions]
        calls = [{"type": "function", "function": function} for function in functions]
        reply = _REPLY if after_text else ""
        before, _, after = self._render([_ASKED, {"role": "assistant", "content": _REPLY}]).partition(_REPLY)
        whole = self._render([_ASKED, {"role": "assistant", "content": reply, "tool_calls": calls}])
        added = whole.removeprefix(before).removeprefix(reply).removesuffix(after)
        if not whole.startswith(before) or functions[0]["name"] not in added:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} cannot write native tool calls after a message's "
                "text. Use a model that has them, such as Qwen's."
            )
        return added

    def _prefill(self, text: str) -> list[int]:
        """The ids that start a reply with this text, after closing any reasoning that the template opens."""
        if not text:
            return []
        closing = "\n</think>\n\n" if self.opens_reasoning else ""
        return self._encode(closing + self._defuse(text))

    def _render_head(self, tools: str, *messages: tuple[str, str]) -> tuple[int, ...]:
        definitions = self._defuse(json.loads(tools)) or None
        text = self._apply(messages, tools=definitions)
        if definitions and text == self._apply(messages):
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} cannot write native tool calls or their "
                "definitions. Use a model that has them, such as Qwen's. The agent loop can also use protocol=fenced."
            )
        if _FRAMED in text:
            text = self._without_markup(text)
        before, memory, after = text.partition(_MEMORY)
        slot = [SLOT] if memory else []
        return (*self._encode(before), *slot, *self._encode(after))

    def _without_markup(self, text: str) -> str:
        """The text with a memory's mark in place of the framed message, and of all that the template put around it."""
        message = self._render([_ASKED, {"role": "user", "content": _FRAMED}]).removeprefix(self._render([_ASKED]))
        if message not in text:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} does not write each user's message alike, so a "
                "memory's frame has no place in it."
            )
        return text.replace(message, _MEMORY)

    def _render_bridge(self, *messages: tuple[str, str]) -> tuple[int, ...]:
        rendered = self._apply([("user", "a"), ("assistant", _REPLY), *messages])
        return tuple(self._encode(rendered.partition(_REPLY)[2]))

    def _apply(self, messages: Sequence[tuple[str, str]], **options: Any) -> str:
        """These (role, text) messages as the template writes them, up to where the assistant speaks."""
        chat = [{"role": role, "content": self._defuse(text)} for role, text in messages]
        return self._render(chat, add_generation_prompt=True, **options)

    def _render(self, chat: Sequence[Mapping[str, Any]], **options: Any) -> str:
        return self.tokenizer.apply_chat_template(chat, tokenize=False, **options, **self._options)

    def _defuse(self, value: Any) -> Any:
        """The value with a cut in each special token's text, so that a file that holds `<|im_end|>` ends no turn."""
        if isinstance(value, str):
            return self._special.sub(lambda token: token[0][0] + _CUT + token[0][1:], value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        return list(map(self._defuse, value)) if isinstance(value, list) else value

    def _encode(self, text: str) -> list[int]:
        parts = (self.tokenizer.encode(part, add_special_tokens=False, verbose=False) for part in text.split(_CUT))
        return [token for part in parts for token in part]


def _marked(message: Message) -> str:
    """The message's text, with a mark where its memory goes."""
    if not message.memory:
        return message.text
    if message.frame:
        return _FRAMED
    return message.text[: message.memory_at] + _MEMORY + message.text[message.memory_at :]
