"""The training loop. Every rank runs it, and it is the same code for one process."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from memory.actor import Actor
from memory.checkpoint import CONFIG, NETWORK, WEIGHTS, Card, Identity, load_network, read_card
from memory.encoder import Encoder
from memory.examples import MemoryExample
from memory.network import Network
from memory.objective import Objective
from memory.plan import MemoryJob, PhaseTraining, Span, Timetable
from memory.ranks import Ranks
from shared.training.muon import Muon
from shared.training.progress import Metrics

_OPTIMIZER = "optimizer.safetensors"


def train(job: MemoryJob, device: str) -> Iterator[Metrics]:
    """Train from the last checkpoint on.

    It yields a row for step 0 if the run is new, and one for each step after its checkpoint is written.
    """
    trainer = _Trainer(job, Ranks(device))
    done = job.checkpoints.step
    timetable, rows = job.timetable, list(job.rows)
    if not done:
        yield {"step": 0, **trainer.validate(timetable, 0)}
    for number in range(len(timetable.spans)):
        span = timetable.spans[number]
        is_under_way = done in span.taken[:-1]  # each phase starts with a new optimizer
        optimizer = trainer.optimizer(span.train, job.checkpoints.of(done) if is_under_way else None)
        for step, batch in enumerate(span.batches(job.seed), span.steps.start):
            if step not in span.taken:
                break
            if step <= done:
                continue
            row = trainer.update(span, step, batch, optimizer)
            if timetable.saves(step):
                trainer.save(job.checkpoints.of(step), optimizer)
            if scores := trainer.validate(timetable, step):
                rows.append({"step": step, **scores})
                timetable = timetable.after(rows)
                span = timetable.spans[number]
            yield row | scores


class _Trainer:
    """One rank's actor and network."""

    def __init__(self, job: MemoryJob, ranks: Ranks) -> None:
        self._ranks = ranks
        with ranks.in_turn(job.hardware.devices_per_node):  # a node's memory may hold only one whole actor
            model = job.model.weights(dtype=job.precision)
            if job.hardware.gradient_checkpointing:
                model.gradient_checkpointing_enable({"use_reentrant": False})
            actor = Actor(model, ranks, job.hardware.tokens_per_pass)
            actor.place()
        start = job.checkpoints.of(job.checkpoints.step) / NETWORK if job.checkpoints.step else job.start
        if isinstance(start, Path):
            self._card = read_card(start, job.model)
            self.network = load_network(start, self._card)
        else:
            torch.manual_seed(job.seed)
            self._card = Card(actor=Identity.of(job.model), shape=start, output_scale=actor.embedding_rms())
            self.network = Network(start, self._card.output_scale)
        self.network.gradient_checkpointing = actor.recomputes
        ranks.shard(self.network, self.network.layers)
        self.network.to(ranks.device)
        self.objective = Objective(Encoder(actor, self.network, job.cache_gb))

    def optimizer(self, train: PhaseTraining, checkpoint: Path | None) -> torch.optim.Optimizer:
        """A phase's optimizer, with the state that it had at the checkpoint, if one is given."""
        weights = dict(self.network.named_parameters())
        optimizer: torch.optim.Optimizer
        if train.optimizer == "muon":
            optimizer = Muon(weights.values(), train.lr, train.weight_decay)
        else:
            optimizer = torch.optim.AdamW(
                weights.values(), train.lr, betas=(0.9, 0.95), weight_decay=train.weight_decay
            )
        if checkpoint:
            for key, value in load_file(checkpoint / _OPTIMIZER).items():
                name, _, moment = key.partition("/")
                optimizer.state[weights[name]][moment] = _like(weights[name], value)
        return optimizer

    def update(
        self, span: Span, step: int, batch: Sequence[MemoryExample], optimizer: torch.optim.Optimizer
    ) -> Metrics:
        """Make one step of the optimizer, and give its metrics."""
        if step - span.steps.start + 1 == span.train.ballast_step:
            batch = [*batch, *span.ballast]
        started = time.monotonic()
        optimizer.param_groups[0]["lr"] = span.lr(step)
        loss = self.objective.backward(batch)
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), span.train.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        sizes = [example.size for example in batch]
        return {
            "step": step,
            "phase": span.phase,
            "loss": loss,
            "grad_norm": _whole(norm).item(),
            "lr": span.lr(step),
            "context": sum(len(example.teacher) for example in batch) / len(batch),
            "batch_tokens": sum(sizes),
            "longest_row": max(sizes),
            "seconds/step": time.monotonic() - started,
        }

    def validate(self, timetable: Timetable, step: int) -> Metrics:
        """The scores after this step, if any are due. Where one phase ends and the next starts, both have them."""
        if not timetable.validates(step):
            return {}
        metrics: Metrics = {}
        for span in timetable.spans:
            if span.validation and span.taken.start - 1 <= step < span.taken.stop:
                scores = self.objective.validate(span.validation)
                metrics |= {f"val/{span.phase}/{name}": score for name, score in scores.items()}
        return metrics

    def save(self, folder: Path, optimizer: torch.optim.Optimizer) -> None:
        weights = dict(self.network.named_parameters())
        moments: dict[str, Tensor | int] = {}
        for name, weight in weights.items():
            moments |= {f"{name}/{moment}": value for moment, value in optimizer.state[weight].items()}
        self._write(weights, folder / NETWORK / WEIGHTS)
        self._write(moments, folder / _OPTIMIZER)
        if self._ranks.rank == 0:
            (folder / NETWORK / CONFIG).write_text(self._card.model_dump_json(indent=2) + "\n")

    def _write(self, tensors: Mapping[str, Tensor | int], file: Path) -> None:
        """Every rank takes part in gathering them, and only the first keeps them."""
        kept = {}
        for name, value in tensors.items():
            gathered = _whole(torch.as_tensor(value).detach())
            if self._ranks.rank == 0:
                kept[name] = gathered.cpu().contiguous()
        if self._ranks.rank == 0:
            file.parent.mkdir(parents=True, exist_ok=True)
            save_file(kept, file)


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _like(weight: Tensor, stored: Tensor) -> Tensor | float:
    """A moment, sharded as its weight is. A count of steps stays whole: AdamW's is a tensor, and Muon's a number."""
    if stored.ndim == 0:
        return stored if stored.is_floating_point() else stored.item()
    if isinstance(weight, DTensor):
        return distribute_tensor(stored, weight.device_mesh, weight.placements)
    return stored.to(weight.device, copy=True)
