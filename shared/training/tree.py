"""Rows as a prefix tree, in which what they share is computed once.

A position stands for a token and for its prediction of the next one. So two rows share it only if they agree on both,
and each row ends in a branch of its own. The tree is those branches, one after another:

    rows       a b c d     a b c e     a b f
    tree       a b c d     c e         b f
    depths     0 1 2 3     2 3         1 2
    ends       8 6 4 4     6 6         8 8

Position q sees position k if k <= q < ends[k].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

Rows = Sequence[np.ndarray]  # the token ids of each


def rows_of(jagged: Any) -> Rows:
    """Those of a jagged tensor."""
    return np.split(jagged.values().cpu().numpy(), jagged.offsets()[1:-1].tolist())


def shared_positions(rows: Rows) -> np.ndarray:
    """How many positions each row shares with the row before it."""
    shared = np.zeros(len(rows), np.int64)
    for number, (before, row) in enumerate(pairwise(rows), 1):
        length = min(len(before), len(row))
        differences = np.flatnonzero(before[:length] != row[:length])
        equal_tokens = differences[0] if len(differences) else length
        shared[number] = max(equal_tokens - 1, 0)
    return shared


def tree_order(rows: Rows) -> list[int]:
    """The order in which rows share the most with their neighbours."""
    return sorted(range(len(rows)), key=lambda number: rows[number].astype(">u4").tobytes())


@dataclass(frozen=True)
class Tree:
    """Rows in one sequence. Any order of them is right, and `tree_order` makes it shortest."""

    ids: np.ndarray  # for each position: its token,
    depths: np.ndarray  # its place in its rows,
    ends: np.ndarray  # and the first later position that does not see it
    branches: np.ndarray  # where each row's own positions start, and then the tree's length
    paths: np.ndarray  # the position of each token of the rows, row after row

    @classmethod
    def of(cls, rows: Rows) -> Self:
        shared = shared_positions(rows)
        own = [np.arange(first, len(row)) for row, first in zip(rows, shared, strict=True)]
        branches = np.cumsum([0, *map(len, own)])
        ends = np.zeros(branches[-1], np.int64)
        path, paths = np.zeros(0, np.int64), []
        for first, (start, stop) in zip(shared, pairwise(branches), strict=True):
            path = np.concatenate([path[:first], np.arange(start, stop)])
            ends[path] = stop
            paths.append(path)
        ids = np.concatenate([row[depths] for row, depths in zip(rows, own, strict=True)])
        return cls(ids, np.concatenate(own), ends, branches, np.concatenate(paths))

    def stems(self) -> list[tuple[int, int, int]]:
        """The stretches between forks: where each starts and stops, and where those that see it end."""
        starts = np.flatnonzero(np.diff(self.ends, prepend=0)).tolist()
        return [(start, stop, int(self.ends[start])) for start, stop in pairwise([*starts, len(self.ends)])]
