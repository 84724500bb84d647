"""`python benchmarks/report.py` times a report of 500 trajectories of 100 steps, and a page of 1,000 in Chromium."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from shared.trajectory.record import (
    Call,
    Compacted,
    Ending,
    Event,
    Grade,
    Observation,
    Opening,
    Output,
    Trajectory,
    Usage,
)

WORDS = Path(random.__file__).read_text().split()


def trajectory(number: int, steps: int) -> Trajectory:
    """About 400 characters a turn and 2,000 a result, with a compaction after every 25 turns."""
    rng = random.Random(number)
    events: list[Event] = [Opening(system="", task=" ".join(rng.choices(WORDS, k=300)))]
    for step in range(1, steps + 1):
        prose, command, result = (" ".join(rng.choices(WORDS, k=count)) for count in (50, 10, 300))
        call = Call(id=str(step), name="bash", command=command)
        usage = Usage(input_tokens=1000 + 700 * ((step - 1) % 25), output_tokens=100)
        events.append(Output(text=f"{prose}\n```bash\n{command}\n```", calls=(call,), usage=usage))
        events.append(Observation(text=result, call_id=call.id))
        if step % 25 == 0 and step < steps:
            events.append(Compacted(summary=result, proactive=True))
    return Trajectory(task_id=str(number), events=[*events, Ending(status="finished")], grade=Grade(reward=number % 2))


def build(folder: Path, count: int, steps: int) -> float:
    """The seconds that the command takes to write a report of so many trajectories to `folder/report`."""
    for number in range(count):
        trajectory(number, steps).save(folder / f"runs/{number}.json")
    command = [sys.executable, "-m", "evaluate.report", f"runs=[{folder}/runs]", f"run_dir={folder}/report"]
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - started


def open_page(file: Path) -> float:
    """The seconds until the page is loaded and drawn: the median of three new tabs."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            started = time.monotonic()
            page.goto(file.as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            times.append(time.monotonic() - started)
            page.close()
    return median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        many, long = Path(scratch, "many"), Path(scratch, "long")
        print(f"500 trajectories of 100 steps are built in {build(many, 500, 100):.1f} s.")
        build(long, 1, 1000)
        page = long / "report/pages/1/1.html"
        print(f"A page of 1,000 steps has {page.stat().st_size / 1e6:.1f} MB, and opens in {open_page(page):.2f} s.")


if __name__ == "__main__":
    main()
