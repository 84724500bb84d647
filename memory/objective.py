"""The loss of a batch of examples, and its validation. Teacher and student are the same frozen actor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from memory.actor import ReadStarts
from memory.encoder import Encoder
from memory.examples import MemoryExample
from memory.loss import position_weights, reverse_kl
from memory.readings import ActorPass
from shared.trajectory.renderer import SLOT


class _Comparison(NamedTuple):
    """What one example's loss compares: the final states before each trained token of its response."""

    student: Tensor  # (tokens, width)
    teacher: Tensor  # (tokens, width)
    weights: Tensor  # (tokens,)


@dataclass(frozen=True)
class Objective:
    """The loss of a batch, however it is spread over passes and ranks.

    As in the authors' release, it is sum_i n_i L_i / sum_i n_i, for examples with n_i trained tokens and the loss L_i.
    """

    encoder: Encoder

    def backward(self, batch: Sequence[MemoryExample]) -> float:
        """Add the batch's gradient to the network's, and give its loss."""
        ranks = self.encoder.actor.ranks
        head = self.encoder.actor.head.weight
        tokens = [int(example.mask.sum()) for example in batch]
        loss = torch.zeros(())
        for rows in self._passes(batch):
            comparisons = list(self._compare(batch, rows))
            student = torch.cat([each.student for each in comparisons])
            teacher = torch.cat([each.teacher for each in comparisons])
            weights = torch.cat([each.weights / each.weights.mean() for each in comparisons])
            share = sum(tokens[row] for row in rows) / sum(tokens)
            part = reverse_kl(student, teacher, head, weights) * share
            (part * ranks.count).backward()  # FSDP2 averages over ranks
            loss += part.item()
        return ranks.total(loss).item()

    @torch.no_grad()
    def losses(self, examples: Sequence[MemoryExample]) -> Tensor:
        """The loss of each example."""
        head = self.encoder.actor.head.weight
        losses = torch.zeros(len(examples))
        for rows in self._passes(examples):
            comparisons = list(self._compare(examples, rows))  # a list, since an empty pass must run too
            for row, each in zip(rows, comparisons, strict=False):
                losses[row] = reverse_kl(each.student, each.teacher, head, each.weights).item()
        return self.encoder.actor.ranks.total(losses).cpu()

    def validate(self, examples: Sequence[MemoryExample]) -> dict[str, float]:
        """The mean loss with each example's own memory, with none, and with that of an example from another task."""
        own = self.losses(examples)
        without = self.losses([replace(example, chain=()) for example in examples])
        scores = {"kl": own.mean(), "kl_no_memory": without.mean()}
        if len({example.task_id for example in examples}) > 1:
            shuffled = self.losses([replace(example, chain=_donor(example, examples).chain) for example in examples])
            scores |= {"kl_shuffled": shuffled.mean(), "beats_shuffled": (own < shuffled).float().mean()}
        return {name: score.item() for name, score in scores.items()}

    def _passes(self, examples: Sequence[MemoryExample]) -> list[list[int]]:
        """This rank's rows in each of its passes, longest first. An empty pass is one made only to keep step."""
        actor = self.encoder.actor
        longest_first = sorted(range(len(examples)), key=lambda row: -examples[row].size)

        def has_room(rows: list[int]) -> bool:
            padded_length = examples[rows[0]].size
            return (len(rows) + 1) * padded_length <= actor.tokens_per_pass

        passes: list[list[int]] = []
        for row in longest_first[actor.ranks.rank :: actor.ranks.count]:
            if passes and has_room(passes[-1]):
                passes[-1].append(row)
            else:
                passes.append([row])
        lacking = actor.ranks.most(len(passes)) - len(passes)
        return passes + [[] for _ in range(lacking)]

    def _compare(self, batch: Sequence[MemoryExample], rows: Sequence[int]) -> Iterator[_Comparison]:
        """Run teacher and student on these rows of the batch, or with no rows on its first, to keep step."""
        examples = [batch[row] for row in rows] or [batch[0]]
        encoder = self.encoder
        whole = [ActorPass.of(_with_response(each.teacher, each), len(each.teacher) - 1) for each in examples]
        # The teacher reads through the first history, so one pass serves the encoder too.
        first_histories = [encoder.features_of(example.chain[0]) for example in examples if example.chain]
        teachers = encoder.read(whole, ahead=first_histories)
        begun = self._begin(examples)
        done = [len(states) for states in begun.states] if begun else [0] * len(examples)
        memories = encoder.carried([example.chain for example in examples])
        compacted = [
            encoder.actor.embed(_with_response(example.student[start:], example), memory)
            for example, start, memory in zip(examples, done, memories, strict=True)
        ]
        students = encoder.actor.states(compacted, begun)
        for example, sequence, student, teacher in zip(examples, compacted, students, teachers, strict=True):
            trained = torch.as_tensor(np.flatnonzero(example.mask), device=teacher.device)
            start = len(sequence) - len(teacher)  # the student's last position before the response
            yield _Comparison(student[start + trained], teacher[trained], position_weights(len(trained)))

    def _begin(self, examples: Sequence[MemoryExample]) -> ReadStarts | None:
        """Read the student's prompts up to their memories. That needs no gradient, and gives the summaries' states."""
        actor = self.encoder.actor
        if not (actor.can_go_on and examples[0].chain and len(examples[0].chain[-1].summary)):
            return None
        prompts = [example.student[: example.student.tolist().index(SLOT)] for example in examples]
        begun = actor.begin([actor.embed(prompt) for prompt in prompts])
        for example, prompt, states in zip(examples, prompts, begun.states, strict=True):
            start = example.chain[-1].summary_start
            self.encoder.read.offer(ActorPass.of(prompt, start), states[start:])
        return begun


def _with_response(prompt: np.ndarray, example: MemoryExample) -> np.ndarray:
    """A prompt and the example's response, less its last token, after which nothing is predicted."""
    return np.concatenate([prompt, example.response[:-1]])


def _donor(example: MemoryExample, examples: Sequence[MemoryExample]) -> MemoryExample:
    """The example of another task that is nearest to it in length."""
    others = (other for other in examples if other.task_id != example.task_id)
    return min(others, key=lambda other: abs(len(other.teacher) - len(example.teacher)))
