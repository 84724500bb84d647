"""The `sft` stage: next-token training on the outputs in stored trajectories."""

import logging
import math
from collections.abc import Collection, Sequence
from functools import partial

from sft.habits import habits_of
from sft.room import check_room
from sft.rows import Rows, SftRow, rows_reached
from sft.settings import SftSettings
from sft.until import SCORE, Check, RoundsProgress
from shared.cluster.session import engine
from shared.errors import UserError
from shared.run.folder import RunFolder, Summary
from shared.run.lineage import Export, Lineage
from shared.run.logger import MetricsLog
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Estimate
from shared.sizing.training import TrainerSize
from shared.stage.base import Work
from shared.tasks import problems
from shared.training.packing import has_flash_attention
from shared.trajectory.record import Trajectory
from shared.trajectory.source import Contribution, Files
from shared.workflow.fit import machine_for


class Sft(SftSettings):
    """The stage that trains a model on the outputs in stored trajectories."""

    def plan(self) -> list[str]:
        length = f"of up to {self.rows.max_tokens} tokens" if self.rows.max_tokens else "as long as the data has them"
        return [
            f"Train {self.model.describe()} ({self.lora.describe()}) for {self.train.epochs} epochs.",
            f"Batches of {self.train.batch_size} rows {length}, lr {self.train.lr:g}.",
            *self.until.plan(self),
            f"Hardware: {self.hardware.describe()}.",
        ]

    def size(self, model: Dimensions) -> TrainerSize:
        hardware = self.hardware.model_copy(update={"offload": False})  # there are no rollouts to make room for
        masked = bool(self.train.packing) and not has_flash_attention(hardware)
        longest = model.window(self.planned_tokens)
        return TrainerSize(model, hardware, longest, "rows.max_tokens", self.lora.rank, masked)

    def estimate(self, model: Dimensions, gpus: Sequence[float]) -> Estimate:
        size = self.size(model)
        return Estimate(size.demands(), size.disk(self.keep_checkpoints))

    def prepare(self) -> Work:
        contributions, trajectories = self._read()
        built = self._build_rows(trajectories)
        tasks_with_rows = {row.task_id for row in built.rows}
        known = problems.of_runs(run for run in trajectories if run.task_id in tasks_with_rows)
        start = Lineage.of(self.model)
        held_out, overlap = self.divide(known, start)
        training = [row for row in built.rows if row.task_id not in held_out]
        validation = [row for row in built.rows if row.task_id in held_out]
        counts: Summary = {
            "trajectories": len(trajectories),
            "rows": {"training": len(training), "validation": len(validation)},
            "too_long": {"rows": built.too_long, "shortened": built.shortened, "lost_tokens": built.lost_tokens},
            "held_out_tasks": sorted(held_out),
            **overlap.summary(),
        }
        if len(contributions) > 1:
            counts["sources"] = _counts_by_source(contributions, built, held_out)
        lineage = start.after("sft", known, held_out, habits_of(contributions))
        export, check = self._export_and_check(lineage)
        return lambda folder, log: self._train(training, validation, export, check, folder, log) | counts

    def _export_and_check(self, lineage: Lineage) -> tuple[Export, Check]:
        """A check is a validation: it may use tasks that were validated on, and its own are no test of the export."""
        export = partial(self.lora.export, self.model)
        in_checks = lineage.model_copy(update={"validated": frozenset()})
        checked = lineage.model_copy(update={"validated": lineage.validated | self.until.marks(self, in_checks)})
        return checked.stamping(export), partial(self.until.score, self, in_checks.stamping(export))

    def check_summary(self, summary: Summary) -> None:
        if not summary["complete"]:
            raise UserError(f"{summary['no_result']['check']} With a higher until.rounds, the same command goes on.")

    def _read(self) -> tuple[list[Contribution], list[Trajectory]]:
        """What each path adds, and all the trajectories. Generated lessons come from no path."""
        if not isinstance(self.data, Files):
            return [], self.data.trajectories()
        contributions = self.data.contributions()
        return contributions, [run for contribution in contributions for run in contribution.trajectories]

    def _build_rows(self, trajectories: Sequence[Trajectory]) -> Rows:
        built = self.rows.build(trajectories, self.model.renderer, self.model.context_window)
        if self.estimates == "enforce" and (dimensions := self.model.dimensions()):
            check_room(built.rows, self.size(dimensions), machine_for(self))
        if built.too_long:
            logging.getLogger(__name__).warning(
                f"With rows.too_long={self.rows.too_long}, {built.shortened} rows keep their leading turns and "
                f"{built.too_long - built.shortened} are dropped, which loses {built.lost_tokens} tokens of training."
            )
        return built

    def _train(
        self,
        training: list[SftRow],
        validation: list[SftRow],
        export: Export,
        check: Check,
        folder: RunFolder,
        log: MetricsLog,
    ) -> Summary:
        steps = self.train.epochs * math.ceil(len(training) / self.train.batch_size)
        steps = min(steps, self.train.max_steps or steps)
        progress = RoundsProgress(
            self.until,
            folder,
            log,
            steps,
            self.train.save_every,
            self.validation,
            "val/loss",
            min,
            export,
            ["loss", SCORE],
        )
        if progress.checkpoints.step < progress.steps:
            with engine(self.hardware, self.ray_address, folder.path / "engine.log"):
                from sft.verl_adapter.trainer import Trainer

                Trainer(self, training, validation, progress, check).fit()
        return {
            **progress.finish(),
            "loss": {"first": progress.rows[0]["loss"], "last": progress.rows[-1]["loss"]},
            "trained_rows": rows_reached(len(training), self.train.batch_size, len(progress.rows)),
            "trained_tokens": sum(row["tokens"] for row in progress.rows),
        }


def _counts_by_source(contributions: Sequence[Contribution], built: Rows, held_out: Collection[str]) -> Summary:
    """For each path: its trajectories, those that an earlier path had too, and its rows on each side."""
    counts = {}
    row_counts = iter(built.per_trajectory)
    for contribution in contributions:
        rows = {"training": 0, "validation": 0}
        for trajectory in contribution.trajectories:
            side = "validation" if trajectory.task_id in held_out else "training"
            rows[side] += next(row_counts)
        counts[str(contribution.path)] = {
            "trajectories": len(contribution.trajectories),
            "repeated": contribution.repeated,
            "rows": rows,
        }
    return counts
