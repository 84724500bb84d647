"""Long rollouts under each compaction, and their bills worked out from the ids of the prompts and nothing else."""

import asyncio
import dataclasses
import random
import runpy
from pathlib import Path
from typing import Any

from shared.agent.compaction import Auto, Compaction, Fixed, Ignored
from shared.agent.loop import run_agent
from shared.agent.masking import Clearing, Hybrid, Masking
from shared.agent.memory_writer import MemoryWriter
from shared.agent.self_compact import SelfCompact
from shared.policy.tokens import TokenPolicy
from shared.tools.base import Tool
from shared.trajectory.cost import Pricing
from shared.trajectory.record import NO_NAME, Memory, Trajectory
from shared.trajectory.renderer import SLOT
from tests.helpers import COMPACT, ROOT, make_core
from tests.manual import write_files

SOURCE = Path(dataclasses.__file__).read_text().splitlines()  # code and prose
PRICES = {"input": 5, "cached": 0.5, "cache_write": 6.25, "output": 25}


class Read(Tool):
    name: str = "read"
    description: str = "Print some lines of the file."

    async def run(self, episode, start: int, lines: int):
        return "\n".join(SOURCE[start : start + lines])


class Reader(TokenPolicy):
    """Reads at random, and now and then uses the compaction's tools. It keeps each prompt, its memory named."""

    seed: int = 0
    most_lines: int = 40
    sent: list = []  # noqa: RUF012

    @property
    def context_window(self):
        return None

    async def generate(self, prompt, request):
        renderer = self.model.renderer
        ids = [*renderer.tokenizer.encode(self._say(request), add_special_tokens=False), renderer.end_of_turn]
        self.sent.append(sent_as(prompt, request, renderer, len(ids)))
        return ids, [-0.5] * len(ids)

    def _say(self, request):
        draw = random.Random(f"{self.seed} {len(self.sent)}")
        if request.purpose == "summary":
            return "I have read of " + " ".join(draw.sample(" ".join(SOURCE).replace("`", "").split(), 30))
        if request.purpose == "question":
            return draw.choice(["no", "no", "yes"])
        tools, step = request.trajectory.opening.tools, len(request.trajectory.turns) % 8
        if "compact" in tools and step == 7:
            return COMPACT
        call = f"read({draw.randrange(len(SOURCE) - 99)}, {draw.randint(2, self.most_lines)})"
        if "branch" in tools:
            call = {2: 'branch("Look further.")', 6: f'finish("It is on line {draw.random()}.")'}.get(step, call)
        return f"Let me see.\n```context\n{call}\n```"


@dataclasses.dataclass
class Sent:
    ids: list[Any]
    prefill: int  # how many of the last ids start the reply
    turns: int  # that the prompt holds
    output_tokens: int


def sent_as(prompt, request, renderer, output_tokens):
    memory = next((message.memory.name for message in request.context if message.memory), None)
    prefill = len(prompt) - len(renderer.prompt(request.context))
    turns = sum(message.role == "assistant" for message in request.context)
    return Sent([memory if token == SLOT else token for token in prompt], prefill, turns, output_tokens)


class Numbered(MemoryWriter):
    """Its memories differ from each other, which is all that a bill can see of them."""

    def prepare(self, policy):
        pass

    def outline(self, trajectory, summary, kept):
        return Memory(name=NO_NAME, slots=64)

    async def write(self, policy, trajectory, summary, kept=()):
        return Memory(name=trajectory.attach(str(len(trajectory.events)).encode()), slots=64)


def compactions(folder, threshold):
    write_files(ROOT / "docs/extending.md", folder)
    return {
        "none": Compaction(),
        "fixed": Fixed(threshold=threshold, prefill_heading=True),
        "auto": Auto(),
        "ignored": Ignored(),
        "selfcompact": SelfCompact(every=3, min_tokens=0),
        "remory": Fixed(threshold=threshold, memory=Numbered()),
        "masking": Masking(keep_results=3, batch=4),
        "masking each turn": Masking(keep_results=3, batch=1),
        "clearing": Clearing(threshold=threshold),
        "hybrid": Hybrid(keep_results=2, batch=2, threshold=threshold * 3 // 5),
        "folding": runpy.run_path(folder / "folding.py")["Folding"](),
    }


def read_under(compaction, policy, steps, system="You read files. " * 20):
    core = make_core(policy, compaction, max_steps=steps, context_window=10**6)
    core = dataclasses.replace(core, config_tools=(Read(),))
    trajectory = Trajectory(task_id="t", events=[core.opening("Find the bug.", has_shell=False, system=system)])
    asyncio.run(run_agent(core, trajectory, None))
    return trajectory


def end_of_first(mark, ids):
    return next(end for end in range(len(mark), len(ids) + 1) if ids[end - len(mark) : end] == mark)


def in_common(first, second):
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(first), len(second)))


def reads_by_ids(sent, cache, user_mark):
    """What each call reads from the cache. `user_mark` is the ids with which the template opens a user's message."""
    reads = []
    for number, call in enumerate(sent):
        shared = [(in_common(call.ids, earlier.ids), earlier) for earlier in sent[:number]]
        found = [length for length, _ in shared]
        if cache == "breakpoints":
            system = end_of_first(user_mark, call.ids)
            whole = [(length, earlier) for length, earlier in shared if length >= len(earlier.ids) - earlier.prefill]
            in_reach = [length for length, earlier in whole if 2 * (call.turns - earlier.turns) < 20]
            found = in_reach or [system for length in found if length >= system]
        reads.append(max(found, default=0))
    return reads


def cost_by_ids(sent, reads):
    written = sum(len(call.ids) for call in sent) - sum(reads)
    return (0.5 * sum(reads) + 6.25 * written + 25 * sum(call.output_tokens for call in sent)) / 1e6


def as_from_an_endpoint(trajectory):
    """The same record, with only the sizes that a server reports."""
    uncounted = {"shared_tokens": None, "system_tokens": None}
    events = [
        event.model_copy(update={"usage": event.usage.model_copy(update=uncounted)})
        if event.event == "output"
        else event
        for event in trajectory.events
    ]
    return Trajectory(task_id=trajectory.task_id, events=events)


def cost_of(trajectory, cache):
    return Pricing(**PRICES, cache=cache).bill(trajectory).cost_usd
