"""The start of a dry run: the steps, their totals of GPUs, disk and images, and what this machine lacks."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import zip_longest

from shared.errors import InfrastructureError, UserError
from shared.hardware import describe_gpus, gpu_sizes_gb
from shared.sizing.estimate import Estimate, MemoryKind, amount
from shared.sizing.machine import in_sequence
from shared.sizing.sampling import weight_bytes
from shared.stage.training import TrainingStage
from shared.workflow.fit import disk_shortfalls
from shared.workflow.images import IMAGE_BYTES, image_counts
from shared.workflow.needs import Need, PlannedStep

_WIDTH = 120
_ONE_COLUMN = 12  # more experiments than this are listed in two columns
Estimates = Mapping[str, Estimate | None]  # by the step's name


def first_screen(steps: Sequence[PlannedStep], estimates: Estimates, too_large: Sequence[str]) -> Iterator[str]:
    """The lines of that screen. `too_large` names the steps whose GPUs this machine lacks."""
    left = [step for step in steps if not step.finished]
    known = _known(left, estimates)
    yield f"Steps: {len(steps)}, of which {len(steps) - len(left)} are finished. They run one at a time."
    yield from _experiments(steps)
    yield from totals(left, estimates)
    missing = _missing(steps, left)
    if too_large:
        missing["GPUs"] = f"for {_counted(len(too_large), 'step')}. This machine has {describe_gpus(gpu_sizes_gb())}"
    runs = [(step.stage, known.get(step.name, Estimate())) for step in left]
    for shortfall in disk_shortfalls(runs):
        missing["disk"] = shortfall.message
    yield "\nMissing here:" if missing else "\nNothing is missing that a dry run can see."
    yield from _listed(missing)
    yield "The hub, the sandbox and each endpoint are tried when the run starts."


def totals(left: Sequence[PlannedStep], estimates: Estimates, at_once: int = 1, noun: str = "step") -> Iterator[str]:
    """The lines on what these unfinished steps need, if so many of them run at a time."""
    known = _known(left, estimates)
    yield "\nTotals for the rest. These are estimates, which no GPU has checked:"
    found = {
        "GPUs": _gpus(left, known, noun),
        "host": _host(known, at_once),
        "disk": _disk(left, known, at_once),
        "images": _images(left),
    }
    if unknown := len(left) - len(known):
        found["left out"] = f"{_counted(unknown, noun)}, since the model's config is not at hand"
    yield from _listed(found)


def _known(steps: Sequence[PlannedStep], estimates: Estimates) -> dict[str, Estimate]:
    return {step.name: estimate for step in steps if (estimate := estimates[step.name])}


def _experiments(steps: Sequence[PlannedStep]) -> Iterator[str]:
    """Each experiment, with the number of its steps of each stage."""
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        main_stage = step.command.stage.partition(".")[0]
        stages[step.experiment][main_stage] += 1
    width = max(map(len, stages))
    rows = []
    for name, counts in stages.items():
        kinds = [stage if count == 1 else f"{stage} x{count}" for stage, count in counts.items()]
        rows.append(f"  {name:<{width}}  {', '.join(kinds)}")
    if len(rows) <= _ONE_COLUMN:
        yield from rows
        return
    half = (len(rows) + 1) // 2
    column = max(map(len, rows[:half]))
    for first, second in zip_longest(rows[:half], rows[half:], fillvalue=""):
        yield f"{first:<{column}}{second}".rstrip()


def _gpus(steps: Sequence[PlannedStep], estimates: Mapping[str, Estimate], noun: str) -> str:
    training: Counter[str] = Counter()  # steps, by their hardware
    sampling = []  # each other step's largest demand on a GPU
    for step in steps:
        demands = estimates.get(step.name, Estimate()).demands
        if isinstance(step.stage, TrainingStage):
            if step.stage.hardware.device == "cuda":
                training[step.stage.hardware.describe()] += 1
        elif on_gpus := [demand for demand in demands if demand.memory is MemoryKind.GPU]:
            sampling.append(max(on_gpus, key=lambda demand: demand.peak))
    parts = [f"{hardware}, to train in {_counted(count, noun)}" for hardware, count in training.items()]
    if sampling:
        most = max(sampling, key=lambda demand: demand.peak)
        parts.append(f"up to {amount(most.peak)} of {most.place}, to sample in {_counted(len(sampling), noun)}")
    return "; ".join(parts) or "none"


def _host(estimates: Mapping[str, Estimate], at_once: int) -> str:
    peaks = {name: estimate.peak(MemoryKind.HOST) for name, estimate in estimates.items()}
    if not any(peaks.values()):
        return ""
    name = max(peaks, key=peaks.__getitem__)
    one = f"up to {amount(peaks[name])} of a node's memory, in {name}"
    if at_once == 1:
        return one
    return f"{one}; {amount(sum(nlargest(at_once, peaks.values())))} for {at_once} at a time"


def _disk(steps: Sequence[PlannedStep], estimates: Mapping[str, Estimate], at_once: int) -> str:
    disks = [estimate.disk for estimate in estimates.values()]
    disk = in_sequence(disks)
    peak = disk.peak
    if at_once > 1:
        peak = disk.kept + sum(nlargest(at_once, [each.peak - each.kept for each in disks]))
    parts = []
    if peak:
        parts.append(f"up to {amount(peak)} of checkpoints and models, of which {amount(disk.kept)} stay")
    models = [step.stage.loaded_model for step in steps]
    by_name = {model.path: model.dimensions() for model in models if model and model.on_hub}
    sizes = {name: weight_bytes(dimensions) for name, dimensions in by_name.items() if dimensions}
    if sizes:
        parts.append(f"{amount(sum(sizes.values()))} of models from the hub")
    downloads = {need.what for step in steps for need in step.needs() if need.kind == "model" and not need.quick}
    if uncounted := sorted(downloads - sizes.keys()):  # such as a released memory network
        parts.append(f"not counted: {', '.join(uncounted)}")
    return "; ".join(parts) or "no checkpoints"


def _images(steps: Sequence[PlannedStep]) -> str:
    counts = image_counts(step.stage for step in steps)
    counted = {name: count for name, count in counts.items() if count}
    parts = []
    if total := sum(counted.values()):
        sets = ", ".join(f"{name} {count:,}" for name, count in counted.items())
        parts.append(f"{total:,} ({sets}): {amount(total * IMAGE_BYTES)} if they are as small as SWE-bench's")
    if uncounted := [name for name, count in counts.items() if count is None]:
        parts.append(f"not counted: those of {', '.join(uncounted)}")
    return "; ".join(parts) or "none"


def _missing(steps: Sequence[PlannedStep], left: Sequence[PlannedStep]) -> dict[str, str]:
    """By kind, what fails the checks that need neither the network nor a sandbox."""
    planned = {step.name for step in steps}
    needs: dict[tuple[str, str], Need] = {}
    absent = []
    for step in left:
        needs |= {(need.kind, need.what): need for need in step.needs()}
        absent += step.absent_inputs(planned)
    found: dict[str, list[str]] = defaultdict(list)
    for need in needs.values():
        try:
            if need.quick:
                need.check()
        except (UserError, InfrastructureError):
            found[need.kind].append(need.what)
    if absent:
        found["steps"] = list(dict.fromkeys(absent))
    return {kind: ", ".join(names) for kind, names in found.items()}


def _listed(entries: Mapping[str, str]) -> Iterator[str]:
    for name, text in entries.items():
        first = f"  {name + ':':<10}"
        yield from textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=" " * 12, break_on_hyphens=False)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
