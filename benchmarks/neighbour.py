"""Training and sampling beside a program that holds one core, and what that safety costs on an idle machine.

Each work runs three times, with the default number of threads: alone, beside the program, and alone with threads that
spin as long as OpenMP's would by default. A time is the sum of the steps after the second.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sides import Ratio, agree_in, answer, metrics_of, run, same, side
from shared.child import child
from shared.cluster.threads import limit_spinning

_TRAININGS = {
    "sft": ("+experiment=desk_autocompact", "step=base", "data.count=480", "until.evaluate=null"),
    "rl": ("+experiment=smoke", "train.steps=10", "validation.share=0"),
    "memory": ("+experiment=desk_remory", "model=desk_facts", "passages.count=1280", "phases=[reconstruct]"),
}
_LONG_SPIN = {"GOMP_SPINCOUNT": "300000"}


def sampling() -> dict[str, object]:
    """The work of `rollouts`, with threads as a stage's command sets them."""
    limit_spinning()
    from benchmarks.rollouts import ours

    return ours()


def _measure(work: str, **env: str) -> tuple[float, list[dict[str, float]]]:
    """Its seconds, and its results."""
    if work not in _TRAININGS:
        found = side(__name__, "sampling", **env)
        return found["seconds"], [{"token": token} for ids in found["ids"] for token in ids]
    with tempfile.TemporaryDirectory() as folder:
        run(work, *_TRAININGS[work], "logger=none", f"runs_dir={folder}", f"run_dir={folder}/run", **env)
        rows = [row for row in metrics_of(Path(folder, "run")) if "seconds/step" in row]
    return sum(row["seconds/step"] for row in rows[2:]), rows


def compare(*works: str) -> Iterator[Ratio]:
    if "OMP_NUM_THREADS" in os.environ:
        raise SystemExit("This measures the default number of threads. Unset OMP_NUM_THREADS.")
    for work in works or (*_TRAININGS, "a local policy"):
        alone, results = _measure(work)
        with child([sys.executable, "-c", "while True: pass"], {}):
            beside, results_beside = _measure(work)
        spinning, results_spinning = _measure(work, **_LONG_SPIN)
        keys = ["loss", "grad_norm"] if work in _TRAININGS else ["token"]
        same(
            f"the results of {work}", all(agree_in(keys, results, each) for each in (results_beside, results_spinning))
        )
        yield Ratio(f"{work}: beside a busy core / alone", "s", beside, alone, most=2.5)
        yield Ratio(f"{work}, alone: our short spin / OpenMP's own", "s", alone, spinning)


if __name__ == "__main__":
    answer(sampling)
