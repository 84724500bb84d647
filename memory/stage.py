"""The `memory` stage, which trains a memory network in three phases.

`prepare` has the actor write summaries and responses. `reconstruct` trains the network until the actor can repeat a
passage from its memory. `continue` trains it until the actor responds to a summary and a memory as it would to the
whole history. The paper calls them stages.
"""

import gc
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from memory import estimate
from memory.ballast import ballast
from memory.cached import Cached
from memory.checkpoint import Identity, NetworkPath, read_card
from memory.examples import MemoryExample
from memory.plan import MemoryJob, Phase, PhaseTraining, Span, Timetable
from memory.prepare import Continuations, Histories, Prepared, reconstructions
from memory.progress import PhaseProgress
from memory.shape import Shape, Sizes
from memory.writers import folder_of
from shared.agent.as_written import as_written
from shared.agent.compaction import Fixed
from shared.cluster.session import engine
from shared.errors import UserError
from shared.policy.base import Policy
from shared.privacy import make_owner_only
from shared.run.folder import RunFolder, Summary
from shared.run.lineage import Lineage
from shared.run.logger import MetricsLog
from shared.run.outputs import holds_private_text
from shared.run.overlap import Overlap
from shared.sizing.activations import BF16, FP32
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Demand, Disk, Estimate
from shared.stage.agent import AgentStage
from shared.stage.base import Work
from shared.stage.policy_demand import policy_demand
from shared.stage.training import TrainingStage
from shared.tasks import problems
from shared.trajectory.record import Frame, Trajectory
from shared.trajectory.source import Source


class NetworkStart(Sizes, NetworkPath):
    """The `network` section: the sizes of a new network, or the path of a trained one."""

    path: Path | None = None  # a trained or a released network to go on from. It brings its own sizes and frame


class MemoryStage(AgentStage, TrainingStage):
    """The stage that trains a memory network for `model`, the frozen actor."""

    phases: set[Literal["prepare", Phase]] = Field(min_length=1)
    policy: Policy  # writes the summaries and responses; it must be the actor
    concurrency: PositiveInt
    compaction: Fixed  # how the summaries are asked for, and how many turns are kept
    prepared_dir: Path  # what the actor has generated, shared by every run
    passages: Source  # to reconstruct
    histories: dict[str, Histories]  # to continue
    network: NetworkStart
    # By default, hardware.precision. The network's own weights stay in float32.
    precision: Literal["float32", "bfloat16"] | None
    train: dict[Phase, PhaseTraining]
    # Of host memory on each rank, for the teacher's states and the features of examples that come again.
    cache_gb: NonNegativeFloat
    save_every: PositiveInt

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.compaction.writer:
            raise ValueError("the fixed summaries are written without memory: use compaction=fixed")
        if self.hardware.devices > 1 and any(self.train[phase].optimizer == "muon" for phase in self.trained):
            raise ValueError("optimizer=muon runs on one device only")
        if not self.validation.share and any(self.train[phase].min_gain is not None for phase in self.trained):
            raise ValueError("min_gain watches held-out examples: it needs validation.share over 0")
        return self

    @property
    def trained(self) -> list[Phase]:
        """The phases of this run that train, in their order."""
        return [phase for phase in get_args(Phase) if phase in self.phases]

    @property
    def unread(self) -> set[str]:
        readers = {"passages": {"reconstruct"}, "histories": {"prepare", "continue"}}
        return {name for name, phases in readers.items() if self.phases.isdisjoint(phases)}

    def plan(self) -> list[str]:
        lines = [f"The frozen actor is {self.model.describe()}."]
        if "prepare" in self.phases:
            lines.append(f"Prepare {', '.join(self.histories)} into {self.prepared_dir}.")
        for phase in self.trained:
            train = self.train[phase]
            lines += [f"Train to {phase}: {train.epochs} epochs in batches of {train.batch_size}, at lr {train.lr:g}."]
        lines.append(f"Hardware: {self.hardware.describe()}.")
        return lines

    def estimate(self, model: Dimensions, gpus: Sequence[float]) -> Estimate:
        window = model.window(self.agent.context_window)
        demands: list[Demand] = []
        disk = Disk()
        if "prepare" in self.phases and (sampling := policy_demand(self.policy, model, window, gpus)):
            demands.append(sampling)
        if self.trained and not model.stated_parameters:
            shape = self.network.shape_at_hand() or self.network.for_decoder(model)
            size = BF16 if self._precision == "bfloat16" else FP32
            response = self.sampling.max_tokens
            demands += estimate.training(model, shape, self.hardware, window, response, size, self.cache_gb)
            disk = estimate.disk(shape, len(self.trained), self.keep_checkpoints)
        return Estimate(tuple(demands), disk)

    @property
    def extras(self) -> list[str]:
        return ["ray"] if self._needs_ray else []

    def check_hardware(self) -> None:
        if self.trained:
            super().check_hardware()

    @property
    def _precision(self) -> str:
        return self.precision or ("bfloat16" if self.hardware.precision == "bf16" else "float32")

    @property
    def _needs_ray(self) -> bool:
        return self.hardware.devices > 1 or bool(self.ray_address)

    def prepare(self) -> Work:
        chats = [] if "passages" in self.unread else self.passages.trajectories()
        runs: list[tuple[Histories, Trajectory]] = []
        if "histories" not in self.unread:
            for kind in self.histories.values():
                runs += [(kind, run) for run in kind.source.trajectories()]
        chats = [as_written(chat, self.model.renderer) for chat in chats]
        runs = [(kind, as_written(run, self.model.renderer)) for kind, run in runs]
        start, frame = self._start()
        known: dict[Phase, problems.Problems] = {
            "reconstruct": problems.of_runs(chats),
            "continue": problems.of_runs(run for _, run in runs),
        }
        for phase in self.trained:  # it may refuse, and does so before anything is paid for
            self.divide(known[phase], Lineage.of_network(self.network))

        def work(folder: RunFolder, log: MetricsLog) -> Summary:
            cache = self._prepared(folder)
            if holds_private_text(folder.config()):
                make_owner_only(cache)
            data = self._examples(chats, runs, cache, frame)
            gc.collect()  # a local policy held a copy of the actor
            summary: Summary = {"data": {phase: prepared.counts(phase) for phase, prepared in data.items()}}
            if self.trained:
                summary |= self._train(start, data, known, folder, log)
            return summary

        return work

    def _start(self) -> tuple[Shape | Path, Frame | None]:
        """The shape of a new network or the folder of a trained one, and its frame."""
        if not self.network.path:
            return self.network.for_actor(self.model.architecture), None
        folder = self.network.fetched().resolve()
        card = read_card(folder, self.model)
        if card.shape.incremental:
            raise UserError(
                f"network.path: {self.network.path} is GLM's released encoder, which reads no summary and so cannot "
                "be trained as the paper's network is. Evaluate it, or leave network.path out to train a new one."
            )
        return folder, card.frame

    def _prepared(self, run: RunFolder) -> Path:
        """The folder of the summaries and responses that this policy has written for this actor."""
        root = self.prepared_dir.expanduser() / Identity.of(self.model).weights
        if run.begun_in < 2:  # version 1 kept no writers apart, and its runs go on with the examples they began with
            return root
        return folder_of(self.policy, root, may_ask="prepare" in self.phases)

    def _examples(
        self, chats: list[Trajectory], runs: list[tuple[Histories, Trajectory]], folder: Path, frame: Frame | None
    ) -> dict[Phase, Prepared]:
        renderer = self.model.renderer
        policy = self.policy.model_copy() if "prepare" in self.phases else None
        cached = Cached(model=self.model, folder=folder, policy=policy)
        core = replace(self.core(cached), seed=0)  # so that runs with any seed share what is prepared
        data: dict[Phase, Prepared] = {}
        if "reconstruct" in self.phases:
            data["reconstruct"] = reconstructions(chats, renderer, core.window, frame)
        if self.phases & {"prepare", "continue"}:
            data["continue"] = Continuations(core, self.compaction, renderer, frame).prepare(runs, self.concurrency)
        return data

    def _spans(
        self, data: dict[Phase, Prepared], known: dict[Phase, problems.Problems]
    ) -> tuple[list[Span], Lineage, Overlap]:
        """Each phase's steps and examples, the new network's lineage, and the validation tasks trained on before."""
        spans = []
        first = 1
        trained_on: list[str] = []
        start = Lineage.of_network(self.network)
        lineage = start
        for phase in self.trained:
            examples = data[phase].examples
            used = {example.task_id: known[phase][example.task_id] for example in examples}
            held_out, overlap = self.divide(used, start)
            lineage = lineage.after("memory", used, held_out)
            trained_on += overlap.ids
            training = [example for example in examples if example.task_id not in held_out]
            validation = [example for example in examples if example.task_id in held_out]
            steps = range(first, first + self.train[phase].steps(len(training)))
            filling = self._ballast(training) if self.train[phase].ballast_step else []
            spans.append(Span(phase, steps, self.train[phase], training, validation, filling))
            first = steps.stop
        return spans, lineage, Overlap(trained_on, self.trained_tasks)

    def _ballast(self, examples: list[MemoryExample]) -> list[MemoryExample]:
        window = min(self.agent.context_window, self.model.context_window or self.agent.context_window)
        like = max(examples, key=lambda example: len(example.chain))
        return ballast(like, window, self.sampling.max_tokens, self.hardware.tokens_per_pass, self.hardware.devices)

    def _train(
        self,
        start: Shape | Path,
        data: dict[Phase, Prepared],
        known: dict[Phase, problems.Problems],
        folder: RunFolder,
        log: MetricsLog,
    ) -> Summary:
        spans, lineage, overlap = self._spans(data, known)
        progress = PhaseProgress(Timetable(spans, self.validation, self.save_every), folder, log, lineage)
        job = MemoryJob(
            model=self.model.pinned(),
            precision=self._precision,
            hardware=self.hardware,
            start=start,
            timetable=progress.timetable,
            rows=tuple(progress.rows),
            seed=self.seed,
            checkpoints=progress.checkpoints,
            cache_gb=self.cache_gb,
        )
        if progress.checkpoints.step < progress.steps:
            self._run(job, progress, folder)
        return progress.finish() | overlap.summary()

    def _run(self, job: MemoryJob, progress: PhaseProgress, folder: RunFolder) -> None:
        """Train in this process, or with Ray in one process on each device."""
        from memory.training import train

        if not self._needs_ray:
            progress.follow(train(job, self.hardware.device))
            return
        with engine(self.hardware, self.ray_address, folder.path / "engine.log", verl=False):
            from shared.cluster.ray_train import on_every_device

            rows = on_every_device(partial(train, job), self.hardware, self.ray_address, job.checkpoints.root)
            progress.follow(rows)
