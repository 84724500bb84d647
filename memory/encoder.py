"""The encoder, M = C(H; S), which makes a memory M of a history H and its summary S.

The actor reads H, and the network turns each block of its features into slots. Where those are over the budget, the
actor reads the slots of several blocks as if they were text, and the network turns that into one block's slots.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from memory.actor import Actor
from memory.examples import ActorHistory
from memory.hierarchy import Node, depths_of_slots
from memory.network import Block, Network
from memory.readings import ActorPass, Readings


@dataclass
class Encoded:
    """A memory, with what it cost."""

    slots: Tensor  # (slots, width)
    depths: tuple[int, ...] = ()  # of each node's slots
    passes: list[int] = field(default_factory=list)  # the positions that the actor read, in each pass


@dataclass
class _Encoding:
    """One history on its way to a memory."""

    history: ActorHistory
    earlier: Tensor | None  # the memory that it holds
    top: list[Node]  # the nodes whose slots are its memory
    features: dict[Node, Tensor]  # of each node that the actor has read so far
    old_slots: dict[Node, Tensor]  # of each node that an incremental network keeps from the earlier memory
    passes: list[int]


class _Run(NamedTuple):
    """Neighbouring nodes of one history."""

    owner: int  # which history
    nodes: Sequence[Node]


@dataclass(frozen=True)
class Encoder:
    """The actor and the network together, as a function from histories to memories."""

    actor: Actor
    network: Network
    cache_gb: float = 0

    @cached_property
    def read(self) -> Readings:
        return Readings(self.actor, self.cache_gb)

    def features_of(self, history: ActorHistory, earlier: Tensor | None = None) -> ActorPass:
        """The pass of the actor that gives a history's features."""
        return ActorPass.of(history.ids, history.start, self.network.shape.taps, earlier)

    def __call__(self, histories: Sequence[ActorHistory], earlier: Sequence[Encoded | None]) -> list[Encoded]:
        """Each history's memory. `earlier` has the one that it holds, if any. Only the last step has a gradient."""
        encodings = self._read_histories(histories, earlier)
        summaries = self._read_summaries(encodings)
        deepest = max(node.depth for encoding in encodings for node in encoding.top)
        for depth in range(1, self.actor.ranks.most(deepest) + 1):
            self._read_parents(depth, encodings, summaries)
        tops = [_Run(owner, encoding.top) for owner, encoding in enumerate(encodings)]
        memories = self._compress(tops, encodings, summaries)
        return [
            Encoded(slots, depths_of_slots(encoding.top), encoding.passes)
            for slots, encoding in zip(memories, encodings, strict=True)
        ]

    def _read_histories(self, histories: Sequence[ActorHistory], earlier: Sequence[Encoded | None]) -> list[_Encoding]:
        slots = [memory.slots if memory else None for memory in earlier]
        features = self.read(list(map(self.features_of, histories, slots)))
        return list(map(self._in_blocks, histories, earlier, features))

    def _in_blocks(self, history: ActorHistory, earlier: Encoded | None, rows: Tensor) -> _Encoding:
        """A history whose features are these rows, with each leaf's share of them."""
        shape = self.network.shape
        passes = [history.start + len(rows)]
        top = history.nodes(shape, len(earlier.slots), earlier.depths) if earlier else history.nodes(shape)
        leaves = [node for node in _all(top) if not node.children]
        old_slots = {}
        if earlier and shape.incremental:
            old_slots = dict(zip(leaves[: len(earlier.depths)], earlier.slots.split(shape.slots), strict=True))
            rows = rows[len(earlier.slots) :]
        blocks = rows.split(shape.block) if len(rows) else ()
        features = dict(zip(leaves[len(old_slots) :], blocks, strict=True))
        return _Encoding(history, earlier.slots if earlier else None, top, features, old_slots, passes)

    def _read_summaries(self, encodings: Sequence[_Encoding]) -> list[Tensor]:
        """The actor's final states over each summary. Either all the histories have one, or none has."""
        if not len(encodings[0].history.summary):
            return []
        for encoding in encodings:
            encoding.passes.append(len(encoding.history.summary))
        return self.read([ActorPass.of(each.history.summary, each.history.summary_start) for each in encodings])

    @torch.no_grad()
    def _read_parents(self, depth: int, encodings: Sequence[_Encoding], summaries: Sequence[Tensor]) -> None:
        """Find the features of the nodes at this depth: the actor reads their children's slots after the prefix."""
        parents: list[tuple[int, Node]] = []
        for owner, encoding in enumerate(encodings):
            parents += [(owner, node) for node in _all(encoding.top) if node.children and node.depth == depth]
        if not self.actor.ranks.most(len(parents)):
            return
        runs = [_Run(owner, node.children) for owner, node in parents]
        if not runs:
            runs = [_Run(0, list(encodings[0].features)[:1])]  # to keep step
        sequences = []
        for run, slots in zip(runs, self._compress(runs, encodings, summaries), strict=True):
            encoding = encodings[run.owner]
            prefix = self.actor.embed(encoding.history.ids, encoding.earlier)[: encoding.history.start]
            sequences.append(torch.cat([prefix, slots]))
        starts = [encodings[run.owner].history.start for run in runs]
        features = self.actor.read(sequences, starts, self.network.shape.taps)
        for (owner, node), sequence, rows in zip(parents, sequences, features, strict=False):
            encodings[owner].features[node] = rows
            encodings[owner].passes.append(len(sequence))

    def _compress(
        self, runs: Sequence[_Run], encodings: Sequence[_Encoding], summaries: Sequence[Tensor]
    ) -> list[Tensor]:
        """The slots of each run's nodes, end to end, from one call of the network."""
        blocks = []
        for owner, nodes in runs:
            features = encodings[owner].features
            blocks += [Block(features[node], node.depth, owner) for node in nodes if node in features]
        made = iter(self.network(blocks, summaries) if blocks else ())

        def slots_of(node: Node, encoding: _Encoding) -> Tensor:
            return encoding.old_slots[node] if node in encoding.old_slots else next(made)

        return [torch.cat([slots_of(node, encodings[owner]) for node in nodes]) for owner, nodes in runs]

    def carried(self, chains: Sequence[Sequence[ActorHistory]]) -> list[Tensor | None]:
        """The memory after each chain of compactions; none after an empty one. No gradient crosses a compaction."""
        memories: list[Encoded | None] = [None] * len(chains)
        longest = self.actor.ranks.most(max(map(len, chains)))
        for left in range(longest, 0, -1):  # the compactions still to do. All the chains end together
            rows = [row for row, chain in enumerate(chains) if len(chain) >= left]
            histories = [chains[row][-left] for row in rows]
            earlier = [memories[row] for row in rows]
            if not rows:  # to keep step
                histories = [chains[0][0]]
                earlier = [None]
            with torch.set_grad_enabled(torch.is_grad_enabled() and left == 1):
                encoded = self(histories, earlier)
            for row, result in zip(rows, encoded, strict=False):
                memories[row] = result
        return [memory.slots if memory else None for memory in memories]


def _all(nodes: Sequence[Node]) -> Iterator[Node]:
    """These nodes and all that lie under them."""
    for node in nodes:
        yield node
        yield from _all(node.children)
