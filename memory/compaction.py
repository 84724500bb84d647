"""Memory inside the agent loop: what `compaction.memory` names."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import NonNegativeInt, PositiveInt, PrivateAttr

from memory.checkpoint import Card, NetworkPath, load_network, read_card
from memory.estimate import writing
from memory.examples import ActorHistory, framed_history_of, history_of, only_new_turns
from memory.shape import Sizes
from shared.agent.memory_writer import MemoryWriter
from shared.errors import UserError
from shared.policy.base import Policy
from shared.policy.local import Local
from shared.policy.tokens import TokenPolicy
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Demand
from shared.trajectory.context import build_context
from shared.trajectory.reading import read_trajectories
from shared.trajectory.record import NO_NAME, Memory, Trajectory, Usage

if TYPE_CHECKING:
    from memory.encoder import Encoder


class Remory(MemoryWriter, NetworkPath):
    """The writer of a memory after each summary, with a trained network (arXiv 2610.11287).

    Its encoder reads with a local policy's own weights, and otherwise with a copy of the actor.
    """

    path: Path  # model/ of a `memory` run, or a released network: its folder, or its name on the hub
    tokens_per_pass: PositiveInt = 8192  # a longer history is read in chunks
    # For the encoder's copy of the actor: by default none with policy=local, else all that are free.
    gpus: tuple[NonNegativeInt, ...] = ()
    _card: Card = PrivateAttr()
    _encoder: "Encoder" = PrivateAttr()
    _reader: Local = PrivateAttr()

    def demand(
        self, policy: Policy, sampling: Demand | None, model: Dimensions, window: int, gpus: int
    ) -> Demand | None:
        if model.stated_parameters:
            return None
        taken = sampling.gpus if sampling else 0
        if self._shares(policy):
            gpus = taken
        elif gpus:
            gpus = len(self.gpus) or max(gpus - taken, 1)
        shape = self.shape_at_hand() or Sizes().for_decoder(model)
        return writing(model, shape, model.window(window), self.tokens_per_pass, gpus)

    def _shares(self, policy: Policy) -> bool:
        """Whether the encoder reads with the policy's own weights."""
        return isinstance(policy, Local) and not self.gpus

    def prepare(self, policy: Policy) -> None:
        from memory.actor import Actor
        from memory.encoder import Encoder
        from memory.ranks import Ranks

        assert isinstance(policy, TokenPolicy)
        folder = self.fetched()
        self._card = read_card(folder, policy.model)
        network = load_network(folder, self._card)
        if self._shares(policy):
            self._reader = cast(Local, policy)
        else:
            self._reader = Local(model=policy.model, gpus=self._own_gpus(policy))
        model = self._reader.generator.model
        device = model.get_input_embeddings().weight.device
        actor = Actor(model, Ranks(device), self.tokens_per_pass)
        self._encoder = Encoder(actor, network.to(device))

    def _own_gpus(self, policy: TokenPolicy) -> tuple[int, ...]:
        import torch

        count = torch.cuda.device_count()
        taken = set(policy.share_gpus())
        gpus = self.gpus or tuple(sorted(set(range(count)) - taken))
        if taken & set(gpus) or (count and not gpus):
            raise UserError(
                "The memory's encoder needs a GPU that vLLM does not use. Set policy.gpus and compaction.memory.gpus "
                "apart, or use policy=local, which shares its weights with the encoder."
            )
        return gpus

    def outline(self, trajectory: Trajectory, summary: str, kept: Sequence[int]) -> Memory:
        history, last = self._history(trajectory, summary, kept), self._earlier(trajectory)
        shape = self._card.shape
        nodes = history.nodes(shape, last.slots, last.depths) if last else history.nodes(shape)
        return Memory(name=NO_NAME, slots=len(nodes) * shape.slots, frame=self._card.frame)

    async def write(self, policy: Policy, trajectory: Trajectory, summary: str, kept: Sequence[int] = ()) -> Memory:
        import torch
        from safetensors.torch import load, save

        from memory.encoder import Encoded

        history, earlier = self._history(trajectory, summary, kept), None
        if last := self._earlier(trajectory):
            slots = load(trajectory.attached(last))["slots"]
            earlier = Encoded(slots.to(self._encoder.actor.table.weight), last.depths)
        encode = torch.no_grad()(self._encoder.__call__)
        (encoded,) = await self._reader.generator.use_model(encode, [history], [earlier])
        name = trajectory.attach(save({"slots": encoded.slots.contiguous()}))
        passes = tuple(Usage(input_tokens=count) for count in encoded.passes)
        depths = encoded.depths if history.carries_depths else ()
        return Memory(name=name, slots=len(encoded.slots), encoder=passes, frame=self._card.frame, depths=depths)

    def _history(self, trajectory: Trajectory, summary: str, kept: Sequence[int]) -> ActorHistory:
        renderer, frame = self._reader.model.renderer, self._card.frame
        if not frame:
            return history_of(trajectory.events, summary, renderer)
        history = framed_history_of(trajectory.events, summary, kept, renderer, frame)
        if self._card.shape.incremental:
            return only_new_turns(history, len(renderer.framed(summary, frame).after_memory))
        return history

    def _earlier(self, trajectory: Trajectory) -> Memory | None:
        """The memory that the context holds now. A branch may bring one that another network wrote."""
        last = next((message.memory for message in build_context(trajectory.events) if message.memory), None)
        if last and last.frame != self._card.frame:
            raise UserError(
                f"compaction.memory.path: {self.path} cannot go on from the memory that {trajectory.task_id} has, "
                "since that has another frame. Name the network that wrote it."
            )
        return last


class Borrowed(MemoryWriter):
    """Remory's control: a writer that gives the first memory of another task, from an earlier run."""

    path: Path  # a run with compaction=remory

    @cached_property
    def _donors(self) -> list[Trajectory]:
        runs = {run.task_id: run for run in read_trajectories(self.path.expanduser()) if run.memories}
        return [runs[task_id] for task_id in sorted(runs)]

    def prepare(self, policy: Policy) -> None:
        if len(self._donors) < 2:
            raise UserError(f"compaction.memory.path: {self.path} must hold the memories of two tasks or more.")

    def outline(self, trajectory: Trajectory, summary: str, kept: Sequence[int]) -> Memory:
        return self._donor(trajectory).memories[0]

    async def write(self, policy: Policy, trajectory: Trajectory, summary: str, kept: Sequence[int] = ()) -> Memory:
        donor = self._donor(trajectory)
        borrowed = donor.memories[0]
        trajectory.attach(donor.attached(borrowed))
        return borrowed.model_copy(update={"encoder": ()})

    def _donor(self, trajectory: Trajectory) -> Trajectory:
        following = bisect_right(self._donors, trajectory.task_id, key=lambda run: run.task_id)
        return self._donors[following % len(self._donors)]
