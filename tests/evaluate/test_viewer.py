"""What the pages of runs, trajectories and pairs say. tests/evaluate/test_browser.py uses them as a reader would."""

import re
import shutil
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluate.report import viewer
from evaluate.report.causes import cause_of, why_failed
from evaluate.report.finding import find_runs
from evaluate.report.pages import Pages
from evaluate.report.pairs import steps_alike
from shared.errors import UserError
from shared.trajectory.context import build_context
from shared.trajectory.cost import Pricing
from shared.trajectory.measures import deciders, is_proactive
from shared.trajectory.record import (
    Call,
    Compacted,
    Edit,
    Ending,
    Frame,
    Grade,
    Memory,
    Observation,
    Opening,
    Output,
    Review,
    Trajectory,
)
from tests.evaluate.test_report import stored
from tests.helpers import ROOT, bash


def rollout(task, reward, detail="", status="finished", repeat=0, commands=("ls",), prose=""):
    events = [Opening(system="", task=f"Task {task}", tools=["bash"])]
    for command in commands:
        events.append(Output(text=prose + bash(command), calls=[Call(id="1", name="bash", command=command)]))
        events.append(Observation(text=f"did {command}", call_id="1"))
    grade = None if reward is None else Grade(reward=reward, detail=detail)
    return Trajectory(task_id=str(task), repeat=repeat, events=[*events, Ending(status=status)], grade=grade)


def write_pages(folder, *runs, most=500, show_private=False):
    """The later runs are compared with the first."""
    found = find_runs(runs, Pricing())
    pages = Pages(most, show_private)
    pages.read(found)
    pages.write(folder / "pages", [(run, found[0]) for run in found[1:]])
    return folder / "pages"


def words(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def table_rows(file, table=0):
    body = re.findall(r"<tbody>(.*?)</tbody>", file.read_text(), re.DOTALL)[table]
    return [list(map(words, re.findall(r"<td.*?</td>", row, re.DOTALL))) for row in body.split("<tr>")[1:]]


def test_a_large_run_shows_its_failures_of_every_cause_and_says_what_it_left_out(tmp_path):
    rollouts = [rollout(task, 1) for task in range(60)]
    rollouts += [rollout(task, 0, f"{task} tests did not pass: a, b") for task in range(60, 97)]
    rollouts += [rollout(97, 0, "The check failed: 1", "step_limit"), rollout(98, 0)]
    rollouts += [rollout(99, None, status="infrastructure_error")]
    pages = write_pages(tmp_path, stored(tmp_path / "run", "A", "set", rollouts).path, most=10)
    assert table_rows(pages / "1/index.html") == [
        ["N tests did not pass", "37", "37.0", "5"],
        ["It reached the limit on steps", "1", "1.0", "1"],
        ["Its grade records no reason", "1", "1.0", "1"],
        ["The infrastructure failed", "1", "1.0", "1"],
    ]
    assert "to 10 of 100, failures first. Left out: 32 failures and 58 others" in words(
        (pages / "1/index.html").read_text()
    )
    assert len(list(pages.glob("1/[0-9]*.html"))) == 10


@pytest.mark.parametrize(("passes", "failures", "shown"), [(30, 3, (7, 3)), (1, 30, (1, 9)), (3, 4, (3, 4))])
def test_pages_that_one_outcome_does_not_need_go_to_the_other(passes, failures, shown, tmp_path):
    rollouts = [rollout(task, task < passes) for task in range(passes + failures)]
    pages = write_pages(tmp_path, stored(tmp_path / "run", "A", "set", rollouts).path, most=10)
    outcomes = [row[1] for row in table_rows(pages / "1/index.html", 1)]
    assert (outcomes.count("passed"), outcomes.count("failed")) == shown


def test_causes_that_are_all_different_are_not_all_listed(tmp_path):
    rollouts = [rollout(task, 0, "x" * task) for task in range(1, 41)]
    rows = table_rows(write_pages(tmp_path, stored(tmp_path / "run", "A", "set", rollouts).path) / "1/index.html")
    assert len(rows) == 13 and rows[-1][:2] == ["Other causes", "28"]


def test_a_reason_gives_the_ending_before_the_graders_words():
    why = why_failed(rollout("t", 0, "The check failed: its exit code is 1.\nno such file", "time_limit"))
    assert why == "It ran out of time.\nThe check failed: its exit code is 1.\nno such file"
    assert cause_of(why) == "It ran out of time"
    assert why_failed(rollout("t", 1, status="time_limit")) == why_failed(rollout("t", None)) == ""


@pytest.fixture
def two_runs(tmp_path):
    """Each task's rewards in two rollouts. The last is lost in both of ours."""
    rewards = {
        "base": {"both": (1, 1), "won": (0, 0), "half": (1, 0), "lost": (1, 1), "neither": (0, 0), "gone": (1, 1)},
        "ours": {"both": (1, 1), "won": (1, 1), "half": (1, 1), "lost": (1, 0), "neither": (0, 0), "gone": (None,) * 2},
    }
    for label, tasks in rewards.items():
        rollouts = [
            rollout(task, reward, f"Wrong in {label}", "infrastructure_error" if reward is None else "finished", repeat)
            for task, both in tasks.items()
            for repeat, reward in enumerate(both)
        ]
        stored(tmp_path / label, label, "set", rollouts)
    return tmp_path / "base", tmp_path / "ours"


def test_two_runs_are_set_against_each_other_task_by_task(two_runs, tmp_path):
    pages = write_pages(tmp_path, *two_runs)
    file = pages / "2/vs-1.html"
    assert table_rows(file) == [
        ["won", "2 of 2 passed passed", "0 of 2 failed failed", "Wrong in base"],
        ["half", "2 of 2 passed passed", "1 of 2 failed passed", "Wrong in base"],
    ]
    assert table_rows(file, 1) == [["lost", "1 of 2 failed passed", "2 of 2 passed passed", "Wrong in ours"]]
    assert "graded on 5 tasks of set, and did equally well on 2" in words(file.read_text())
    assert "Against ours : better on 1, worse on 2" in words((pages / "1/index.html").read_text())
    sides = [re.findall(r"<h2>(\w+) .*?>(passed|failed)<", page.read_text()) for page in sorted(pages.glob("2/vs-1-*"))]
    won, lost = [("ours", "passed"), ("base", "failed")], [("ours", "failed"), ("base", "passed")]
    assert sides == [won, lost, won]


@pytest.mark.parametrize("most", [0, 3, 500])
def test_pages_are_bounded_and_every_link_leads_to_the_same_task(most, two_runs, tmp_path):
    pages = write_pages(tmp_path, *two_runs, most=most)
    assert len(list(pages.glob("2/vs-1-*"))) == {0: 0, 3: 1, 500: 3}[most]
    (tmp_path / "index.html").touch()
    for file in pages.glob("*/*.html"):
        html = file.read_text()
        for link in re.findall(r'<a [^>]*href="([^"#]+)"', html):
            target = (file.parent / link).read_text()
            if all(re.search(r"\d\.html", name) and not name.endswith("vs-1.html") for name in (file.name, link)):
                assert re.search(r"<h1>(\w+)", target)[1] == re.search(r"<h1>(\w+)", html)[1]
        assert all(f'id="{anchor}"' in html for anchor in re.findall(r'href="#([\w-]+)"', html))
    assert most < 500 or all(
        "../2/" in file.read_text() for file in pages.glob("1/[0-9]*.html") if "gone" not in file.read_text()
    )


def test_nothing_of_a_private_task_is_on_any_page(tmp_path):
    for label, reward in (("base", 0), ("ours", 1)):
        secret = rollout("canary", reward, "The answer is wrong: canary was wanted.")
        secret.private = True
        stored(tmp_path / label, label, "set", [secret, rollout("open", reward)])
    pages = write_pages(tmp_path, tmp_path / "base", tmp_path / "ours")
    assert not [file for file in pages.glob("*/*.html") if "canary" in file.read_text()]
    said = words((pages / "2/vs-1.html").read_text())
    assert "ours did better on 2 tasks" in said and "private or missing: 1" in said
    pages = write_pages(tmp_path, tmp_path / "base", tmp_path / "ours", show_private=True)
    assert "canary was wanted" in (pages / "2/vs-1.html").read_text()


def test_a_trajectory_that_changes_between_the_two_readings_is_not_shown_as_the_first(tmp_path):
    folder = stored(tmp_path / "run", "A", "set", [rollout("t", None, status="infrastructure_error")])
    pages = Pages(1, False)
    pages.read(find_runs([folder.path], Pricing()))
    rollout("t", 1).save(folder.trajectory_file("t", 0))
    with pytest.raises(UserError, match="changed while the report was being built"):
        pages.write(tmp_path / "pages", [])


def test_a_run_that_goes_on_is_shown_as_it_was_read(tmp_path):
    folder = stored(tmp_path / "run", "A", "", [rollout("t", 0, "The first")], stage="rl")
    (folder.path / "summary.json").unlink()
    pages = Pages(1, False)
    pages.read(find_runs([folder.path], Pricing()))
    folder.trajectory_file("t", 0).unlink()
    pages.write(tmp_path / "pages", [])
    assert "The first" in (tmp_path / "pages/1/1.html").read_text()


def test_the_last_releases_runs_get_pages(tmp_path):
    pages = write_pages(tmp_path, shutil.copytree(ROOT / "tests/stored/v1/evaluate", tmp_path / "old"))
    assert len(list(pages.glob("1/[0-9]*.html"))) == len(list(tmp_path.glob("old/trajectories/*.json"))) > 0


@given(st.lists(st.sampled_from("ab"), max_size=5), st.lists(st.sampled_from("ab"), max_size=5))
def test_rollouts_part_at_the_first_other_command_whatever_its_wording(ours, theirs):
    steps = [viewer.Story(rollout("t", 1, commands=each, prose=f"{id(each)}\n")).steps for each in (ours, theirs)]
    # The ending belongs to the last step, so a rollout that stops there differs from one that goes on.
    marked = [
        [(command, place == len(each)) for place, command in enumerate(["task", *each])] for each in (ours, theirs)
    ]
    differences = [place for place, (a, b) in enumerate(zip(*marked, strict=False)) if a != b]
    assert steps_alike(*steps) == min(differences, default=len(ours) + 1)


def turn(name, call_id="1", **fields):
    return Output(text=name, calls=[Call(id=call_id, name=name)], **fields)


def corrected(name, proposed):
    return turn(name, review=Review(verdict="replace", kind="trigger", original=turn(proposed)))


@pytest.mark.parametrize(
    ("last_turn", "proactive", "decider", "policy_asked"),
    [
        (turn("compact"), True, "policy", True),
        (turn("bash"), True, "policy", True),  # it was asked, and said yes
        (corrected("compact", proposed="bash"), True, "judge", False),
        (corrected("compact", proposed="compact"), True, "policy", True),
        (turn("compact", "inserted_1"), True, "insertion", False),
        (turn("bash"), False, "trigger", False),
        (corrected("bash", proposed="compact"), False, "trigger", True),
    ],
)
def test_a_compaction_is_counted_for_whoever_chose_it(last_turn, proactive, decider, policy_asked, tmp_path):
    events = [Opening(system="", task="t"), last_turn, Output(purpose="summary", text="s")]
    events += [Compacted(summary="s", proactive=proactive), Ending(status="finished")]
    trajectory = Trajectory(task_id="t", events=events)
    assert (deciders(trajectory), is_proactive(trajectory)) == ({3: decider}, policy_asked)
    pages = write_pages(tmp_path, stored(tmp_path / "run", "A", "", [trajectory], stage="collect").path)
    for name in ("index", "1"):
        said = (pages / f"1/{name}.html").read_text()
        assert f"compactions: 1 {viewer.WHOSE[decider]}" in said and ("by the policy" in said) == (decider == "policy")


@given(st.lists(st.sampled_from(["turn", "result", "back", 0, 1, 2]), max_size=12))
def test_what_is_shown_as_dropped_is_what_left_the_context(steps):
    events = [Opening(system="", task="task")]
    for step in steps:
        text = f"<{len(events)}>"
        if isinstance(step, int):
            turns = [i for i, e in enumerate(events) if isinstance(e, Output) and e.text in str(build_context(events))]
            events.append(Compacted(summary=text, kept=turns[::-1][:step][::-1], proactive=False))
        elif step == "back":
            events.append(Edit(back_to=1 + len(events) // 2))
        else:
            events.append(Output(text=text) if step == "turn" else Observation(text=text))
    for position, gone in viewer.dropped(Trajectory(task_id="", events=events)).items():
        before, after = (str([m.text for m in build_context(events[:end])]) for end in (position, position + 1))
        left = [i for i in range(position) if f"<{i}>" in before and f"<{i}>" not in after]
        assert sorted(entry.position for entry in gone) == (left if isinstance(events[position], Compacted) else [])


def test_a_memory_is_shown_in_its_frame(tmp_path):
    trajectory = rollout("t", 1)
    frame = Frame(before_summary="<a>", after_summary="<b>", before_memory="<c>", after_memory="<d>")
    memory = Memory(name=trajectory.attach(b"slots"), slots=64, frame=frame, depths=[1])
    trajectory.events.insert(3, Compacted(summary="notes", memory=memory, proactive=False))
    pages = write_pages(tmp_path, stored(tmp_path / "run", "A", "set", [trajectory]).path)
    assert "<a> notes <b><c> a memory of 64 soft tokens <d>" in unescape(words((pages / "1/1.html").read_text()))


@given(st.text("ab \n"), st.text("ab \n"))
def test_a_diff_holds_both_texts(old, new):
    pieces = list(viewer.diff(old, new))
    assert ["".join(text for kind, text in pieces if kind != other) for other in ("added", "removed")] == [old, new]


@given(st.lists(st.sampled_from(["\n", "\r\n", "word", "x" * 150, "```", "```bash\n"]), max_size=60).map("".join))
def test_folding_and_cutting_a_turn_lose_no_text(text):
    head, middle, tail = viewer.fold(text, 8)
    assert head + middle + tail == text and len(head + tail) <= 16 * 101
    assert "".join(piece for piece, _ in viewer.pieces(turn("bash").model_copy(update={"text": text}))) == text
