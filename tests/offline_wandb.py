"""Reads back an offline W&B run."""

import json
import struct
from dataclasses import dataclass

from wandb.proto.wandb_internal_pb2 import Record

from evaluate.dashboards import CURVES

BLOCK, HEADER = 32768, 7
# They need a GPU, a critic, several updates of a batch, prices, or a check in sft.
ONLY_SOMETIMES = {"memory/peak_gb", "critic_loss", "critic_grad_norm", "outside_clip", "val/cost_usd", "val/check"}


def records(data):
    """The file is a LevelDB log after a header of its own."""
    position, pending = HEADER, b""
    while position + HEADER <= len(data):
        if BLOCK - position % BLOCK < HEADER:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(pending)
            pending = b""


@dataclass
class OfflineRun:
    group: str
    job_type: str
    history: list
    summary: dict
    tables: list

    @property
    def metrics(self):
        return {name for row in self.history for name in row}


def offline_run(folder):
    """The latest in a run folder."""
    file = max(folder.glob("wandb/offline-run-*/*.wandb"))
    found = list(records(file.read_bytes()))

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    run = next(record.run for record in found if record.HasField("run"))
    history = [values(record.history.item) for record in found if record.HasField("history")]
    summary = values(item for record in found for item in record.summary.update)
    tables = [
        json.loads((file.parent / "files" / row["trajectories.path"]).read_text())
        for row in history
        if "trajectories.path" in row
    ]
    return OfflineRun(
        run.run_group,
        run.job_type,
        history,
        summary,
        [[dict(zip(t["columns"], row, strict=True)) for row in t["data"]] for t in tables],
    )


def drawn(method):
    """The metrics that a method's dashboard draws against the step, and that any of its trainings must log."""
    return {name for plots in CURVES[method].values() for plot in plots for name in plot} - ONLY_SOMETIMES
