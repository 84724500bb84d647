"""A trajectory: an append-only list of events. Contexts, segments and costs are derived from it, never stored."""

import hashlib
import json
import operator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, PrivateAttr

from shared.errors import UserError
from shared.files import write_whole
from shared.formats import Format
from shared.privacy import lies_in_private_run
from shared.trajectory.version_1 import to_version_2

TRAJECTORY = Format([to_version_2])
NO_NAME = "0" * 32  # of a memory that only holds a place in a context

Purpose = Literal["turn", "summary", "question"]
CorrectionKind = Literal["trigger", "working_state", "continuation"]
Status = Literal[
    "finished",
    "step_limit",
    "context_limit",
    "output_limit",
    "time_limit",
    "budget_limit",
    "disk_limit",
    "compaction_loop",
    "harness_exit",
    "infrastructure_error",
]
# Only the image itself: an address would have a backend fetch whatever a client names.
ImageData = Annotated[str, Field(pattern=r"^data:image/[a-z0-9.+-]+;base64,[A-Za-z0-9+/]+={0,2}$")]
Images = Annotated[tuple[ImageData, ...], Field(exclude_if=operator.not_)]  # they follow their message's text

Caveat = Literal["output_is_lower_bound", "usage_is_run_total", "usage_is_missing", "prompt_is_partial"]


class Record(BaseModel):
    """The base of a trajectory's parts: frozen, and with no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Call(Record):
    """One call to a tool. It is native if it has `arguments`, and otherwise part of its turn's text."""

    id: str
    name: str  # of a tool of ours, a user's, or another harness's
    command: str = ""  # the one text that a built-in tool takes
    subshell: bool = False  # recorded by a harness whose directory and variables do not persist
    arguments: dict[str, Any] | None = None  # of a native call
    text_arguments: dict[str, Any] | None = None  # of a call in the text, unless `command` holds them
    block: str | None = None  # of a native call that our loop can run: the language of its fenced form

    @property
    def given(self) -> dict[str, Any]:
        """Its arguments, whichever way it was written."""
        if self.arguments is not None:
            return self.arguments
        if self.text_arguments is not None:
            return self.text_arguments
        return {"command": self.command} if self.command else {}

    @property
    def written(self) -> str:
        """A native call as text: in its fenced form if it has one, which is how a judge is told to write it."""
        if self.block is None:
            return f"{self.name}({json.dumps(self.arguments, ensure_ascii=False)})"
        if self.block == self.name:
            body = self.command or str(next(iter(self.given.values()), ""))
        elif self.command:
            body = f"{self.name}({json.dumps(self.command)})"
        else:
            arguments = ", ".join(f"{name}={value!r}" for name, value in self.given.items())
            body = f"{self.name}({arguments})"
        fence = "````" if self.block == self.name and "```" in body else "```"
        return f"{fence}{self.block}\n{body}\n{fence}"


class Usage(Record):
    """The tokens of one model call."""

    input_tokens: int = 0  # reads from the cache and writes to it included
    cached_tokens: int = 0  # read from the cache, as the server reported them
    cache_write_tokens: int = 0  # written to it, for either lifetime
    long_cache_write_tokens: int = 0  # those of them that were written for the longer lifetime
    output_tokens: int = 0
    estimated: bool = False  # the server reported no usage
    model: str | None = None  # as its server or its log names it
    cost_usd: float | None = None  # as a log recorded it
    # Counted by a policy that has the prompt's ids. Without them, the bill estimates both.
    shared_tokens: int | None = None  # the longest prefix that an earlier prompt of the rollout has too
    system_tokens: int | None = None  # the tools and the system prompt


class Sample(Record):
    """The ids that a policy drew, its stop token included."""

    tokenizer: str  # a fingerprint of the vocabulary
    ids: tuple[int, ...]
    logprobs: tuple[float, ...]


class Received(Record):
    """A turn as a server sent it. Some want it back with its reasoning, signatures and ids."""

    api: str
    model: str  # empty for a turn that a client of the gateway brought
    items: tuple[dict[str, Any], ...]

    def is_for(self, api: str, model: str) -> bool:
        return self.api == api and self.model in (model, "")


class Example(Record):
    """An exchange that a prompt holds before its last message. The policy did not write it, and it is never trained."""

    user: str
    assistant: str


class Opening(Record):
    """What every context starts with, word for word: the system prompt, any examples, and the task."""

    event: Literal["opening"] = "opening"
    system: str  # the task's own system message, and then ours about the tools
    examples: tuple[Example, ...] = ()
    task: str
    images: Images = ()  # the task's
    tools: tuple[str, ...] = ()
    definitions: tuple[dict[str, Any], ...] = ()  # of native tools, as Chat Completions takes them


class Review(Record):
    """A reviewer's verdict on an output, as the record keeps it."""

    verdict: Literal["keep", "replace", "unjudged"]
    reason: str = ""
    kind: CorrectionKind | None = None
    original: "Output | None" = None  # what the policy proposed, if it was replaced. It never ran
    usage: tuple[Usage, ...] = ()  # the judge's, for each attempt


class Output(Record):
    """One model call, as it stands after any review. Only turns enter later contexts."""

    event: Literal["output"] = "output"
    purpose: Purpose = "turn"
    request: str = ""  # a message that this call alone saw, after the context
    unseen_turns: int = 0  # latest turns left out of this call's context, to make room
    after_refusal: bool = False  # a summary, asked for because the server refused the turn as too long
    counted_tokens: int | None = None  # the prompt's size as the loop judged it beforehand
    window: int | None = None  # the model's or its server's, where that is less than agent.context_window
    prefill: str = ""  # the start of `text`, written for the policy and not trained
    reasoning: str = ""
    text: str
    cut_off: bool = False
    # The client's stop string before which the text ends. Like a stop token, it is still among the sampled ids.
    stopped_at: str = Field("", exclude_if=operator.not_)
    calls: tuple[Call, ...] = ()
    error: str = ""  # why a turn ran nothing, or why a summary was not used
    usage: Usage = Usage()
    sample: Sample | None = None
    received: Received | None = None
    trained: bool = True
    review: Review | None = None
    key: str | None = None  # of a call in another program's log: the same in every log that holds a copy of it

    @property
    def native_calls(self) -> tuple[Call, ...]:
        return tuple(call for call in self.calls if call.arguments is not None)

    @property
    def said(self) -> str:
        """The text and any native calls, for a reader."""
        return "\n".join(filter(None, [self.text, *(call.written for call in self.native_calls)]))


class Observation(Record):
    """A message to the policy: a call's result, the answer to a malformed turn, or a user's words."""

    event: Literal["observation"] = "observation"
    text: str
    images: Images = ()
    call_id: str | None = None  # none for a user's message or the answer to a malformed turn
    exit_code: int | None = None
    timed_out: bool = False
    from_user: bool = False  # a user's own message, which came through the gateway


class Frame(Record):
    """The text around a summary and its slots, which then takes the place of the chat template's.

    It is read as it stands, special tokens included.
    """

    before_summary: str
    after_summary: str
    before_memory: str
    after_memory: str


class Memory(Record):
    """Soft tokens that follow a summary."""

    name: str = Field(pattern=r"^[0-9a-f]{32}$")  # a hash of their file, which lies beside the trajectory's
    slots: PositiveInt
    encoder: tuple[Usage, ...] = ()  # the actor's passes that made them
    frame: Frame | None = None  # without one, the task, the summary and the slots are one user's message
    # With a frame: for each block's slots, how many times the network has compressed what they hold.
    depths: tuple[PositiveInt, ...] = Field((), exclude_if=operator.not_)

    def file_beside(self, trajectory_file: Path) -> Path:
        return trajectory_file.with_name(f"{self.name}.safetensors")


class Compacted(Record):
    """A rewrite of the context. It is now the opening, this summary, any memory, any request, and the kept turns."""

    event: Literal["compaction"] = "compaction"
    summary: str
    memory: Memory | None = None
    request: str = ""  # the user's latest message, word for word, unless a kept turn holds it
    images: Images = ()  # the request's
    kept: tuple[int, ...] = ()  # positions of the kept turns' outputs among the events
    proactive: bool  # the policy called compact()


class Replacement(Record):
    """Some of a context's messages, and what takes their place. With no text and no messages, they are just removed."""

    # Of the events that leave the context. What replaces them stands where the first stood, and takes its position.
    positions: tuple[PositiveInt, ...] = Field(min_length=1)
    text: str = ""  # a user's message, or that call's result if the first was a call's result
    messages: tuple[Output | Observation, ...] = ()  # after any text. They are context alone: never counted or trained


class Edit(Record):
    """A change to the context, for the calls that follow. The events that it names stay in the record as they were."""

    event: Literal["edit"] = "edit"
    back_to: PositiveInt | None = None  # first go back to the context that this many events left, as after a subagent
    replacements: tuple[Replacement, ...] = ()
    opening: Opening | None = None  # the opening and the tools from now on
    by: str = ""  # what made it, such as "masking" or "harness"
    counted_tokens: int | None = None  # the context's size before it, if that is what decided it. A replay needs this
    after_refusal: bool = False  # it was made because the server refused the turn as too long


class Ending(Record):
    """How a rollout ended."""

    event: Literal["ending"] = "ending"
    status: Status
    detail: str = ""


class Grade(Record):
    """What a rollout earned, and why."""

    reward: float
    detail: str = ""
    patch: str | None = None
    parts: dict[str, dict[str, float]] | None = None  # scores from 0 to 1 for each part of the task, such as an insight
    usage: tuple[Usage, ...] = ()  # a judge's


class Logged(Record):
    """What is known of a trajectory that was read from another program's log."""

    program: str
    subagent: bool = False
    caveats: tuple[Caveat, ...] = ()
    # The program's own running total. It includes subagents and any session that this one was forked from, so never
    # add two of them.
    session_cost_usd: float | None = None


Event = Annotated[Opening | Output | Observation | Compacted | Edit | Ending, Field(discriminator="event")]


class Trajectory(BaseModel):
    """The record of one rollout: its events in order, and its grade."""

    model_config = ConfigDict(extra="forbid")

    format_version: int = TRAJECTORY.version
    private: bool = False  # its text must not be published, and its file is its owner's alone
    task_id: str
    repeat: int = 0
    subset: str = ""  # the part of its set that the task belongs to
    problem: str = ""  # a hash that the task shares with its copies. Without it, they are known by their prompt
    events: list[Event]
    grade: Grade | None = None  # absent until graded, and after an infrastructure error
    grader_revision: int = 1  # of its kind of task, when `collect` or `evaluate` graded it
    earlier_grades: list[Grade] = Field(default_factory=list)  # from graders that were mended since
    logged: Logged | None = None
    _memories: dict[str, bytes | Path] = PrivateAttr(default_factory=dict)
    _files: tuple[Path, ...] = ()

    @property
    def opening(self) -> Opening:
        """The first opening. `shown.current_opening` gives the one that edits have left."""
        return next(event for event in self.events if isinstance(event, Opening))

    @property
    def outputs(self) -> list[Output]:
        return [event for event in self.events if type(event) is Output]  # the loop asks often, and isinstance is slow

    @property
    def turns(self) -> list[Output]:
        return [output for output in self.outputs if output.purpose == "turn"]

    @property
    def compactions(self) -> list[Compacted]:
        return [event for event in self.events if isinstance(event, Compacted)]

    @property
    def edits(self) -> list[Edit]:
        return [event for event in self.events if type(event) is Edit]

    @property
    def ending(self) -> Ending:
        """The last ending: a failure in grading follows the loop's own."""
        return next(event for event in reversed(self.events) if isinstance(event, Ending))

    @property
    def reward(self) -> float | None:
        return self.grade.reward if self.grade else None

    @property
    def memories(self) -> list[Memory]:
        return [compaction.memory for compaction in self.compactions if compaction.memory]

    @property
    def uses_our_tools(self) -> bool:
        """Whether our loop could have run it. There, a turn with no call ends the rollout."""
        has_foreign_call = any(call.block is None for turn in self.turns for call in turn.native_calls)
        goes_on_by_calls = all(turn.calls or turn.error for turn in self.turns[:-1])
        return not self.logged and not has_foreign_call and goes_on_by_calls

    def attach(self, content: bytes) -> str:
        """Keep a memory's file, and give its name."""
        name = _name_of(content)
        self._memories[name] = content
        return name

    def attached(self, memory: Memory) -> bytes:
        """The bytes of a memory's file. Raises a UserError if it is missing or damaged."""
        content = self._memories[memory.name]
        if isinstance(content, bytes):
            return content
        if not content.is_file() or _name_of(stored := content.read_bytes()) != memory.name:
            raise UserError(f"{content}, a memory of {self.task_id}, is missing or damaged.")
        return stored

    def stored_at(self, *files: Path) -> None:
        """Note the files that it was read from. Its memories lie beside the first, and are read when asked for."""
        self._files = files
        self.private = self.private or lies_in_private_run(files[0])
        self._memories = {memory.name: memory.file_beside(files[0]) for memory in self.memories}

    @property
    def files(self) -> tuple[Path, ...]:
        return self._files

    def prefix(self, length: int) -> "Trajectory":
        """A new, ungraded trajectory of the first events."""
        start = Trajectory(task_id=self.task_id, repeat=self.repeat, subset=self.subset, events=self.events[:length])
        start.private = self.private
        start.logged = self.logged
        start._memories = dict(self._memories)
        return start

    def __eq__(self, other: object) -> bool:
        """Two trajectories with the same fields are equal, wherever each is stored."""
        return isinstance(other, Trajectory) and self.__dict__ == other.__dict__

    def save(self, path: Path) -> None:
        self.save_memories(path)
        write_whole(path, self.model_dump_json(exclude_none=True) + "\n", owner_only=self.private)

    def save_memories(self, beside: Path) -> None:
        """Write each memory's file beside a trajectory's, unless it was read from there."""
        for memory in self.memories:
            file = memory.file_beside(beside)
            if self._memories[memory.name] != file:
                write_whole(file, self.attached(memory), owner_only=self.private)


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Stop(Exception):
    """The exception that ends a rollout, with the status of its ending."""

    def __init__(self, status: Status, detail: str = "") -> None:
        super().__init__(status, detail)
        self.ending = Ending(status=status, detail=detail)
