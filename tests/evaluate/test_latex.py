"""Every kind of table compiles in a two-column paper, within the page and at 8 pt or more."""

import random
import re
import shutil
import subprocess

import pytest

from evaluate.report.stage import Report
from shared.trajectory.record import Grade
from tests.evaluate.test_report import MARKUP, stored, story
from tests.helpers import run_here

pytestmark = pytest.mark.peers

LABELS = ["Base", "Before compression", "Mastery gate", "AutoCompact", MARKUP, "W" * 70, "[Ünï] *a_b^c\n\\end{table}\a"]
LABELS += [f"Fixed Compaction at {number}K, with the MEMORY of another" for number in range(14)]
# ACL's text block, which is narrower than those of ICML, CVPR and the class itself.
PAGE = r"\setlength{\textwidth}{455pt}\setlength{\columnsep}{17pt}\setlength{\textheight}{550pt}"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    runs, rng = tmp_path_factory.mktemp("runs"), random.Random(0)

    def stories(**grade):
        made = [story(f"t{task}", rng.random() < 0.5, rng.randint(1, 90000)) for task in range(8)]
        for task, each in enumerate(made):
            each.subset = f"a subset, number {task % 2}"
            each.grade = Grade(reward=each.reward, **grade)
        return made

    for number, label in enumerate(LABELS):
        role = {"role": "method", "margins": {"pass_rate": 0.05}} if label == "AutoCompact" else {"role": "rival"}
        for seed in range(5 if number < 4 else 2):
            caveat = "A long caveat. " * 30 + "/a/long/path" * 20
            stored(
                runs / f"{number}/seed-{seed}", label, "swe_bench_verified", stories(), seed=seed, caveat=caveat, **role
            )
    for label in ("Summary", "Summary + memory"):
        parts = {"insight": {"coverage": 0.5, "citation": rng.random(), "joint": 0.25}}
        stored(runs / label, label, "summhay", stories(parts=parts))
    branch = stored(runs / "branch", "B", "", [], stage="evaluate.branch", conditions=["summary", "memory"])
    judged = {"second_preferred": 0.7, "intervals": {"second_preferred": [0.6, 0.8]}}
    branch.write_summary(branch.summary() | {"first": "summary", "second": "memory", **judged})
    stored(runs / "rl", None, "", [], stage="rl").write_rows("metrics.jsonl", [{"step": 1, "val/reward": 0.5}])
    run_here(Report, runs / "report", f"runs=[{runs}]", "max_trajectories=0")
    return sorted((runs / "report/tables").glob("*.tex"))


@pytest.mark.parametrize("font", ["", r"\renewcommand{\rmdefault}{ptm}"])
def test_every_kind_of_table_fits_a_two_column_page_at_8_pt(tables, font, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    kinds = (
        "results across-seeds against-the-others by-seed by-subset budget behaviour citation transfer first training"
    )
    assert all(any(kind in table.name for table in tables) for kind in kinds.split())
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs}" + PAGE + font
    shown = r"\showboxdepth=99\showboxbreadth=9999\tracingoutput=1"  # the log then names the font of every letter
    body = "".join(f"\\noindent Text.\n{table.read_text()}\\clearpage\n" for table in tables)
    (tmp_path / "paper.tex").write_text(f"{start}{shown}\\begin{{document}}\n{body}\\end{{document}}\n")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], cwd=tmp_path, input=b"", capture_output=True
    )
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|Float too large.*|pdfsetmatrix", log)
    assert min(float(size) for size in re.findall(r"^\.+\\\w+/\w+/\w+/\w+/([\d.]+) ", log, re.MULTILINE)) == 8
