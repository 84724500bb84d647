"""The metrics, checkpoints and exports of a run with two training phases."""

import math
from collections.abc import Iterable
from functools import partial

from memory.checkpoint import NETWORK
from memory.plan import Timetable
from shared.errors import UserError
from shared.run.folder import RunFolder, Summary
from shared.run.lineage import Lineage
from shared.run.logger import MetricsLog
from shared.training.checkpoints import export_model
from shared.training.progress import Metrics, Progress


class PhaseProgress(Progress):
    """The record of a training in phases. The best network is the one that validates best in the last phase."""

    def __init__(self, timetable: Timetable, folder: RunFolder, log: MetricsLog, lineage: Lineage) -> None:
        self.timetable = timetable
        scores = [span.score for span in timetable.spans]
        super().__init__(
            folder,
            log,
            steps=timetable.spans[-1].steps[-1],
            save_every=timetable.save_every,
            validation=timetable.validation,
            score=scores[-1],
            best=min,
            export=lineage.stamping(partial(export_model, part=NETWORK)),
            shown=["loss", *scores[:-1]],
        )

    def _replay(self) -> None:
        self.timetable = self.timetable.after(self.rows)
        self._ends = {span.taken[-1]: span for span in self.timetable.spans}  # each phase, by its last step
        self.steps = max(self._ends)

    def validates(self, step: int) -> bool:
        return self.timetable.validates(step)

    def follow(self, rows: Iterable[Metrics]) -> None:
        """Record each row that the training gives. That of step 0 is the validation before it starts."""
        for row in rows:
            if row["step"] == 0:
                self.record_start({name: score for name, score in row.items() if name != "step"})
            elif math.isfinite(row["loss"] + row["grad_norm"]):
                self.record(row)
            else:
                raise UserError(f"Step {row['step']} is not finite. Lower train.{row['phase']}.lr.")

    def _after_commit(self) -> None:
        super()._after_commit()
        if span := self._ends.get(self.checkpoints.step):
            self._export(self.checkpoints.of(self.checkpoints.step), self._folder.path / f"after_{span.phase}")

    def finish(self) -> Summary:
        summary = super().finish()
        del summary["validation"]["start"]  # each phase has its own
        by_step = [self.start, *self.rows]
        for last, span in self._ends.items():
            summary[span.phase] = {
                "steps": len(span.taken),
                "trained_examples": span.examples_reached,
                "held_out": len(span.validation),
                "from": _scores_of(span.phase, by_step[span.steps.start - 1]),
                "to": _scores_of(span.phase, by_step[last]),
            }
            if span.train.min_gain is not None:
                summary[span.phase]["levelled_off"] = span.cooling is not None
        return summary


def _scores_of(phase: str, row: Metrics) -> Metrics:
    prefix = f"val/{phase}/"
    return {name.removeprefix(prefix): score for name, score in row.items() if name.startswith(prefix)}
