"""Which nodes are merged to bring a history under the slot budget. Order is kept, and nothing is dropped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from memory.shape import Sizes


@dataclass(frozen=True)
class Node:
    """A stretch of a history that gets one block's slots: a block of it, or some merged nodes."""

    blocks: range  # those of the history that it stands for
    depth: int = 0  # how many times what it reads has been compressed already
    children: tuple["Node", ...] = ()


def hierarchy(tokens: int, sizes: Sizes, depths: Sequence[int] = ()) -> list[Node]:
    """The nodes whose slots are the memory. The first blocks have these `depths`, and the others 0.

    The oldest run of equal depth becomes one parent. Where there is none, we take the oldest of the shallowest runs.

    >>> nodes = hierarchy(96_872, Sizes())
    >>> len(nodes) * 64, [node.blocks for node in nodes[2:4]]
    (3200, [range(32, 48), range(48, 49)])
    """
    leaves = zip_longest(range(math.ceil(tokens / sizes.block)), depths, fillvalue=0)
    nodes = [Node(range(block, block + 1), depth) for block, depth in leaves]
    while len(nodes) * sizes.slots > sizes.budget:
        count = min(sizes.block // sizes.slots, len(nodes))  # their slots fill one block
        start = _run_to_merge(nodes, count)
        run = tuple(nodes[start : start + count])
        blocks = range(run[0].blocks.start, run[-1].blocks.stop)
        depth = max(node.depth for node in run) + 1
        nodes[start : start + count] = [Node(blocks, depth, run)]
    return nodes


def depths_of_blocks(first: int, depths: Sequence[int], sizes: Sizes) -> list[int]:
    """The depths of a history's first blocks, if it holds a memory with these `depths` from the position `first` on.

    A block takes the highest depth among the slots that it holds, and one of text alone has 0.

    >>> depths_of_blocks(5, [2, 1], Sizes(block=4, slots=2))
    [0, 2, 1]
    """
    positions = [0] * first + [depth for depth in depths for _ in range(sizes.slots)]
    return [max(positions[start : start + sizes.block]) for start in range(0, len(positions), sizes.block)]


def depths_of_slots(nodes: Sequence[Node]) -> tuple[int, ...]:
    """The depth that each node's slots carry into a later compaction."""
    return tuple(node.depth + 1 for node in nodes)


def _run_to_merge(nodes: Sequence[Node], count: int) -> int:
    """Where the next run of so many nodes to be merged starts."""
    deepest = []
    for start in range(len(nodes) - count + 1):
        depths = {node.depth for node in nodes[start : start + count]}
        if len(depths) == 1:
            return start
        deepest.append(max(depths))
    return deepest.index(min(deepest))
