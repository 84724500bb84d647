"""What a training phase does at each of its steps."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from memory.examples import MemoryExample
from memory.shape import Shape
from shared.hardware import Hardware
from shared.policy.model import Model
from shared.settings import Settings
from shared.training.batches import batches
from shared.training.checkpoints import Checkpoints
from shared.training.progress import Metrics, Validation

Phase = Literal["reconstruct", "continue"]


class PhaseTraining(Settings):
    """The settings of one phase's training: `train.reconstruct` or `train.continue`."""

    epochs: PositiveInt
    max_steps: PositiveInt | None
    batch_size: PositiveInt
    ascending: bool  # the first epoch goes from the shortest context to the longest
    optimizer: Literal["adamw", "muon"]  # muon runs on one device only
    lr: PositiveFloat
    warmup_steps: NonNegativeInt  # then a cosine to a tenth
    weight_decay: NonNegativeFloat
    max_grad_norm: PositiveFloat
    # With a min_gain, the phase ends early once `patience` validations in a row have not lowered its KL by that share.
    min_gain: float | None = Field(None, ge=0, lt=1)
    patience: PositiveInt = 2
    ballast_step: PositiveInt | None = None  # of the phase. Examples at the window fill its passes, for a trial

    def steps(self, examples: int) -> int:
        steps = self.epochs * math.ceil(examples / self.batch_size)
        return min(steps, self.max_steps or steps)


@dataclass(frozen=True)
class Span:
    """One phase's part of a run: its steps, its settings and its examples."""

    phase: Phase
    steps: range  # the most that it may take, counted over the whole run from 1
    train: PhaseTraining
    training: Sequence[MemoryExample]
    validation: Sequence[MemoryExample]
    ballast: Sequence[MemoryExample] = ()
    cooling: range | None = None  # its last steps, which follow the validation at which it levelled off

    @property
    def taken(self) -> range:
        """Its steps, as far as is known."""
        return range(self.steps.start, (self.cooling or self.steps).stop)

    @property
    def score(self) -> str:
        return f"val/{self.phase}/kl"

    def levels_off_at(self, rows: Sequence[Metrics]) -> int | None:
        """The step at which its validations have levelled off, if they have. Those of the warm-up do not count."""
        if self.train.min_gain is None:
            return None
        best, idle = math.inf, 0
        for row in rows:
            if self.score not in row or row["step"] not in self.steps[self.train.warmup_steps :]:
                continue
            if row[self.score] < best * (1 - self.train.min_gain):
                best, idle = row[self.score], 0
            else:
                idle += 1
            if idle == self.train.patience:
                return int(row["step"])
        return None

    @property
    def examples_reached(self) -> int:
        """How many are in an update: fewer than all, if max_steps ends the first epoch. No seed changes that."""
        reached: set[int] = set()
        for batch in islice(self.batches(seed=0), len(self.taken)):
            reached.update(map(id, batch))
        return len(reached)

    def lr(self, step: int) -> float:
        """A linear warm-up, then a cosine to a tenth at the last step. It cools to that tenth in a straight line."""
        if self.cooling and step in self.cooling:
            left = (self.cooling[-1] - step) / len(self.cooling)
            return left * self.lr(self.cooling.start - 1) + (1 - left) * 0.1 * self.train.lr
        done = step - self.steps.start + 1
        warmup = self.train.warmup_steps
        if done <= warmup:
            return self.train.lr * done / warmup
        angle = math.pi * (done - warmup) / (len(self.steps) - warmup)
        return self.train.lr * (0.55 + 0.45 * math.cos(angle))

    def batches(self, seed: int) -> Iterator[list[MemoryExample]]:
        """The batch of each step from the phase's first, without end."""
        size = self.train.batch_size
        if self.train.ascending:  # of a sample, if max_steps ends the epoch early, so that long ones are not left out
            first = random.Random(seed).sample(self.training, min(len(self.training), len(self.steps) * size))
            first.sort(key=lambda example: len(example.teacher))
            yield from islice(batches(first, size, None), math.ceil(len(first) / size))
        yield from batches(self.training, size, seed)


@dataclass(frozen=True)
class Timetable:
    """A run's phases, and the steps after which it validates and saves.

    It is a function of the validations so far. So every rank finds the same one, and so does a resumed run.
    """

    spans: Sequence[Span]
    validation: Validation
    save_every: int

    def after(self, rows: Sequence[Metrics]) -> Self:
        """With each phase that has levelled off in these rows cut short, and the next one moved up."""
        spans: list[Span] = []
        for span in self.spans:
            first = spans[-1].taken.stop if spans else 1
            span = replace(span, steps=range(first, first + len(span.steps)), cooling=None)
            if level := span.levels_off_at(rows):
                span = replace(span, cooling=range(level + 1, min(level + 1 + self.validation.every, span.steps.stop)))
            spans.append(span)
        return replace(self, spans=spans)

    def validates(self, step: int) -> bool:
        if step == 0:
            return self.validation.at_start
        return step % self.validation.every == 0 or any(step == span.taken[-1] for span in self.spans)

    def saves(self, step: int) -> bool:
        return self.validates(step) or step % self.save_every == 0


@dataclass(frozen=True)
class MemoryJob:
    """All that a rank needs to train."""

    model: Model
    precision: str
    hardware: Hardware
    start: Shape | Path  # a new network, or a trained one
    timetable: Timetable
    rows: Sequence[Metrics]  # of the steps before the checkpoint
    seed: int
    checkpoints: Checkpoints
    cache_gb: float
