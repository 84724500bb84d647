"""The mastery gate (arXiv 2601.06052): a length penalty only on problems that every rollout solves."""

from collections.abc import Sequence
from itertools import compress
from statistics import median


def length_rewards(
    correct: Sequence[bool], lengths: Sequence[float], min_spread: float = 0, always_open: bool = False
) -> list[float]:
    """One group's r_len: 0 up to the median length, falling linearly to -1 at the longest, and 0 if any is wrong.

    Standardised advantages cancel the penalty's scale, so one token too many weighs as much as a thousand. A group
    whose spread is no more than `min_spread` tokens is left alone. With `always_open`, the right rollouts of any group
    are compared among themselves.

    >>> length_rewards([True] * 5, [10, 20, 30, 40, 70])
    [0.0, 0.0, 0.0, -0.25, -1.0]
    >>> length_rewards([True, False, True], [10, 20, 30])
    [0.0, 0.0, 0.0]
    >>> length_rewards([True, False, True], [10, 20, 30], always_open=True)
    [0.0, 0.0, -1.0]
    """
    if len(correct) != len(lengths):
        raise ValueError(f"There are {len(correct)} verdicts and {len(lengths)} lengths.")
    lengths = [float(length) for length in lengths]
    of_right = list(compress(lengths, correct))
    is_open = always_open or all(correct)
    if not is_open or not of_right or spread(of_right) <= min_spread:
        return [0.0] * len(lengths)
    start = median(of_right)
    width = spread(of_right)
    pairs = zip(correct, lengths, strict=True)
    return [(start - length) / width if right and length > start else 0.0 for right, length in pairs]


def spread(lengths: Sequence[float]) -> float:
    """L_max - L_start. An even group's median is the mean of its middle two."""
    return max(lengths) - median(lengths)
