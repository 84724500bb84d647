"""Every command in the docs has a dry run, every link and name leads somewhere, and the page on extending trains."""

import pkgutil
import re
import subprocess
import sys
from statistics import fmean, median

import pytest

from shared.trajectory.reading import read_trajectories
from tests.dry_runs import failures
from tests.helpers import ROOT, lines, read_lines
from tests.manual import commands_of, defines, files_of, prose_of, write_files

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXTENDING = ROOT / "docs/extending.md"
STORED_EXTENDING = ROOT / "tests/stored/v1_manual/extending.md"
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
PATH = re.compile(r"`((?:shared|collect|sft|rl|memory|evaluate|conf|tests|scripts|benchmarks)/[\w/.]*):?([\w.]*)`")
DOTTED_NAME = re.compile(r"`((?:shared|palimpsest|rl|memory|evaluate)(?:\.\w+)+)[`(]")
# A metric and some stored files, which look like a path and like names.
LOOKALIKES = ("memory/peak_gb", "memory.json", "memory.safetensors", "palimpsest.json")


@pytest.fixture
def own_folder(tmp_path):
    """A folder outside the repository, with the files that the page on extending shows."""
    write_files(EXTENDING, tmp_path)
    return tmp_path


@pytest.mark.slow
def test_every_command_has_a_dry_run(own_folder):
    write_files(ROOT / "docs/tutorial.md", own_folder)
    found = sorted({words for page in PAGES for words in commands_of(page)})
    failed = failures(found, own_folder)
    assert len(found) > 40
    assert not failed, "\n".join(failed)


@pytest.mark.slow
def test_a_wrong_command_fails_its_dry_run(tmp_path):
    wrong = [("make", "tset"), ("python", "-m", "rl", "+experiment=smoke", "train.rl=1")]
    by_make, by_python = failures(wrong, tmp_path)
    assert "make tset" in by_make
    assert "There is no setting train.rl" in by_python


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_files_and_functions_exist(page):
    text = prose_of(page)
    for name, anchor in LINK.findall(text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
    for path, name in PATH.findall(text):
        assert path in LOOKALIKES or (ROOT / path).exists(), path
        assert not name or defines(path, name), f"{path}:{name}"
    for name in DOTTED_NAME.findall(text):
        if name not in LOOKALIKES:
            pkgutil.resolve_name(name)


def command_for(run_dir, page):
    (words,) = (words for words in commands_of(page) if f"run_dir={run_dir}" in words)
    return words


def train_as_shown(run_dir, folder, *more, page=EXTENDING):
    words = command_for(run_dir, page)
    subprocess.run([sys.executable, *words[1:], "logger=none", *more], cwd=folder, check=True)


def pages_with_a_painting_example():
    """Today's page, and release ff18c84's if its example differs. While they agree, one run serves both."""
    same_files = files_of(STORED_EXTENDING).items() <= files_of(EXTENDING).items()
    same_command = command_for("runs/painting", STORED_EXTENDING) == command_for("runs/painting", EXTENDING)
    return [EXTENDING] if same_files and same_command else [EXTENDING, STORED_EXTENDING]


@pytest.mark.soak
@pytest.mark.parametrize("page", pages_with_a_painting_example(), ids=lambda page: page.parent.name)
def test_a_task_a_compaction_and_a_reward_from_outside_are_trained_with(page, tmp_path, bubblewrap):
    write_files(page, tmp_path)
    train_as_shown("runs/painting", tmp_path, page=page)
    rows = read_lines(tmp_path / "runs/painting/metrics.jsonl")
    runs = read_trajectories(tmp_path / "runs/painting")
    assert {run.task_id for run in runs} == {"red", "green", "blue"} and rows[-1]["reward"] > rows[0]["reward"] + 0.1
    assert fmean(len(run.compactions) for run in runs) > 0.5
    assert max(row["peak_context"] for row in rows) < 60  # so it was not the length trigger that asked
    for row in rows:  # a random model's one word is often a special token, and that summary is empty
        assert row["compactions"] > 0 and row["compactions"] + row["failed_summaries"] == pytest.approx(1)
    assert all(row["length_reward"] == pytest.approx(-0.001 * row["input_tokens"]) for row in rows)


@pytest.mark.soak
def test_an_estimator_and_a_loss_from_outside_are_trained_with(own_folder, bubblewrap):
    for name, config in (("middling.py", "advantage/over_median.yaml"), ("stern.py", "loss/stern.yaml")):
        assert lines(own_folder / name) + lines(own_folder / "configs" / config) < 40
    train_as_shown("runs/stern", own_folder, "dynamic_sampling=mix")  # so that some rollouts are not chosen
    steps, results = (read_lines(own_folder / "runs/stern" / name) for name in ("metrics.jsonl", "results.jsonl"))
    assert fmean(step["reward"] for step in steps[-3:]) > fmean(step["reward"] for step in steps[:3]) + 0.2
    for step in steps:
        sampled = [row for row in results if row["step"] == step["step"]]
        used = [row for row in sampled if row["used"]]
        assert (len(sampled), len(used)) == (48 * (1 + step["refills"]), 48)
        for row in used:
            baseline = median(other["reward"] for other in used if other["group"] == row["group"])
            assert row["advantage"] == row["reward"] - baseline
        gain = sum(min(row["advantage"], row["advantage"] / 2) * row["trained_tokens"] for row in used)
        assert step["loss"] == pytest.approx(-gain / sum(row["trained_tokens"] for row in used), abs=1e-5)
    assert {(row["advantage"], row["trained_tokens"]) for row in results if not row["used"]} == {(None, 0)}
