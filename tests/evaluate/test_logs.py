"""`python -m evaluate.logs` as a user runs it."""

import gzip
import json
import re
import subprocess
import sys
from importlib import metadata

import pytest

from evaluate.logs.drawings import teeth
from evaluate.logs.ledger import Ledger
from evaluate.logs.stage import Logs
from evaluate.report.stage import Report
from shared.errors import UserError
from shared.trajectory.record import (
    Call,
    Edit,
    Ending,
    Logged,
    Observation,
    Opening,
    Output,
    Replacement,
    Trajectory,
    Usage,
)
from tests.helpers import ROOT, read_lines, run, run_here, summary_of, write_lines

pytestmark = pytest.mark.slow
FIELDS = "tool_calls", "compactions", "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens"
# From the README of the logs, which counted them without this project. A fork is a subagent.
KNOWN = [
    ("claude_code_cleared", False, 114, 1, 13_232_869, 12_753_075, 470_490, 345),
    ("claude_code_long", False, 209, 2, 24_721_476, 24_145_928, 573_692, 47_196),
    ("claude_code_recent", False, 42, 0, 2_475_279, 2_267_388, 166_935, 27_922),
    ("claude_code_subagent", False, 87, 1, 8_565_239, 8_269_415, 295_736, 3_092),
    ("claude_code_subagent", True, 22, 0, 1_342 + 317_795 + 42_292, 317_795, 42_292, 19),
    ("codex_fork", True, 217, 1, 22_498_039, 20_251_648, 0, 54_441),
    ("codex_long", False, 588, 1, 60_917_016, 58_819_072, 0, 137_454),
    ("openhands_eval", False, 23, 0, 565_158, 0, 0, 2_558),
    ("openhands_eval", False, 33, 0, 410_169, 0, 0, 5_156),
    ("openhands_eval", False, 49, 0, 938_015, 0, 0, 13_341 - 2_558 - 5_156),
    ("pi_long", False, 454, 2, 56_382_684, 54_693_675, 1_685_320, 187_895),
    ("swe_agent_text", False, 12, 0, 122_612, 0, 0, 1_369),
    ("swe_agent_tools", False, 13, 0, 0, 0, 0, 0),
]
SECRET = "zq7secret"


def session(name, turns, model="claude-opus-4-5", tool="Bash"):
    """A log of Claude Code. Each call reads 1,000 tokens more than the last, from 5,000 on, and writes 20."""
    rows = [{"type": "user", "message": {"role": "user", "content": "Mend it."}}]
    for turn in range(turns):
        call = {"type": "tool_use", "id": f"{name}-t{turn}", "name": tool, "input": {"command": f"cat {turn % 15}"}}
        usage = {"input_tokens": 5000 + 1000 * turn, "output_tokens": 20}
        reply = {"id": f"{name}-m{turn}", "role": "assistant", "model": model, "content": [call], "usage": usage}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "line 1\n" * 490}
        rows.append({"type": "assistant", "message": reply | {"stop_reason": "tool_use"}})
        rows.append({"type": "user", "message": {"role": "user", "content": [result]}})
    for number, row in enumerate(rows):
        row |= {"sessionId": name, "uuid": f"{name}-{number}", "parentUuid": f"{name}-{number - 1}" if number else None}
    return rows


def tokens_of(turns):
    return sum(5000 + 1000 * turn for turn in range(turns))


def words_of(folder):
    html = (folder / "index.html").read_text().partition("<body>")[2]
    return " ".join(re.sub("<[^>]+>", " ", html).split())


@pytest.fixture(scope="module")
def real(public_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "out"
    logs = f"logs=[{public_data / 'agent_logs'}]"
    run("evaluate.logs", logs, f"run_dir={out}", "sweep.batches=[1,25]", "sweep.thresholds=[60000]", "sweep.calls=99")
    return out


@pytest.mark.public_data
def test_real_logs_give_their_known_answers(real):
    rows = read_lines(real / "logs.jsonl")
    names = [row["file"].rpartition("/")[2].partition(".")[0] for row in rows]
    assert [(name, row["subagent"], *map(row.get, FIELDS)) for name, row in zip(names, rows, strict=True)] == KNOWN
    costs = {name: row["cost_usd"] for name, row in zip(names, rows, strict=True)}
    assert (round(costs["pi_long"], 4), round(costs["swe_agent_text"], 5)) == (42.5959, 1.26719)
    assert (costs["swe_agent_tools"], costs["openhands_eval"]) == (0, None)

    summary = summary_of(real)
    others = sum(known[4] for known in KNOWN if not known[0].startswith("codex"))
    assert summary["input_tokens"] == others + 69_375_901  # the fork and its parent together
    assert summary["tool_calls"] == sum(known[2] for known in KNOWN) - (217 - 57)
    assert (summary["cost_usd"], summary["conversations_with_cost"], summary["broken_files"]) == (None, 10, 0)


@pytest.mark.public_data
def test_without_compaction_a_real_log_replays_as_it_was_recorded(real):
    replays = read_lines(real / "replays.jsonl")
    assert [row["compaction"] for row in replays] == ["none", "masking", "clearing", "hybrid", "fixed"] * len(KNOWN)
    for logged, none, fixed in zip(read_lines(real / "logs.jsonl"), replays[::5], replays[4::5], strict=True):
        assert (none["file"], none["subagent"], none["reruns"]) == (logged["file"], logged["subagent"], 0)
        if logged["compactions"]:
            assert none["input_tokens"] > logged["input_tokens"] > fixed["input_tokens"]
        elif logged["input_tokens"]:
            assert none["input_tokens"] == logged["input_tokens"]
        if "codex_long" in logged["file"]:
            assert (logged["window"], none["fits_window"], fixed["fits_window"]) == (258_400, False, True)


@pytest.mark.public_data
def test_the_page_fits_a_phone_and_a_desk_in_light_and_dark(real, page):
    page.goto((real / "index.html").as_uri())
    grounds = set()
    for width, scheme in ((390, "dark"), (1440, "light")):
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        too_wide = "[...document.querySelectorAll('html, .scroll')].filter(box => box.scrollWidth > box.clientWidth)"
        assert page.evaluate(f"{too_wide}.length") == 0
    assert len(grounds) == 2
    assert (page.locator("svg.teeth").count(), page.locator("svg.teeth line").count()) == (len(KNOWN), 8)
    assert page.locator("svg.curve").count() == 4 and page.locator("#largest tbody tr").count() == 10
    shares = [float(cell.rstrip("%")) for cell in page.locator("#sources td:nth-child(3)").all_inner_texts()]
    assert sum(shares) == pytest.approx(100, abs=2)
    costs = [float(cell[1:]) for cell in page.locator("#replays td:nth-child(3)").all_inner_texts()]
    assert f"cost {1 - costs[-1] / costs[0]:.0%} less if you summarise at 100K" in page.inner_text("h1")
    assert "A replay gives cost and not success" in page.inner_text("body")
    assert page.locator("#totals tbody:last-child td:last-child").inner_text() == "unknown"


def planted(value, key=""):
    """The value with a secret in every text, but for those that say what a row is, and the names of tools."""
    if isinstance(value, dict):
        return {name: planted(inner, name) for name, inner in value.items()} | {SECRET: SECRET}
    if isinstance(value, list):
        return [planted(inner, key) for inner in value]
    is_structure = key in ("type", "subtype", "role", "name", "function_name", "source", "action", "observation")
    return f"{value}{SECRET}" if isinstance(value, str) and not is_structure else value


@pytest.mark.parametrize("with_real_logs", [False, pytest.param(True, marks=pytest.mark.public_data)])
def test_no_text_of_a_log_reaches_the_page(with_real_logs, tmp_path, request):
    folder = tmp_path / SECRET
    folder.mkdir()
    rows = [*planted(session(SECRET, 30)), {"type": f"{SECRET}_row"}]
    write_lines(folder / f"{SECRET}.jsonl", rows)
    write_lines(folder / "tool.jsonl", session("b", 3, tool=f"cat /home/{SECRET} <b>"))
    (folder / f"{SECRET}-broken.jsonl").write_text(f"{json.dumps(rows[0])}\n{{{SECRET}\n{json.dumps(rows[1])}\n")
    turn = Output(text=SECRET, calls=(Call(id=SECRET, name="ls"),), usage=Usage(input_tokens=9, model=SECRET))
    events = [Opening(system=SECRET, task=SECRET), turn, Observation(text=SECRET, call_id=SECRET), turn]
    events.append(Ending(status="finished", detail=SECRET))
    Trajectory(task_id=SECRET, events=events, logged=Logged(program=SECRET)).save(folder / "ours.json")
    if with_real_logs:
        for name in ("claude_code_recent.jsonl", "codex_fork.jsonl", "pi_long.jsonl", "openhands_eval.jsonl"):
            with gzip.open(request.getfixturevalue("public_data") / f"agent_logs/{name}.gz") as lines:
                write_lines(folder / name, planted([json.loads(line) for line in lines][:300]))
        with gzip.open(request.getfixturevalue("public_data") / "agent_logs/swe_agent_tools.traj.gz") as whole:
            write_lines(folder / "run.traj", [planted(json.load(whole))])
    price = f"+pricing.models.{SECRET}={{input:1,cached:1,output:1,as_of:2026-01-01,cache:prefix}}"
    settings = f"masking.placeholder={SECRET}", "sweep.batches=[5]", "sweep.thresholds=[]", "workers=1"
    summary = run_here(Logs, tmp_path / f"{SECRET}-out", f"logs=[{folder}]", price, *settings)

    assert summary["conversations"] == (11 if with_real_logs else 4) and summary["broken_files"] == 1
    assert summary["unknown_row_types"] == [{"type": f"{SECRET}_row", "rows": 1}]
    html = (tmp_path / f"{SECRET}-out/index.html").read_text()
    assert "Bash" in html and SECRET not in html.lower() and str(tmp_path) not in html


def test_odd_files_are_named_or_counted_and_grown_logs_are_read_again(tmp_path):
    home, out = tmp_path / "home", tmp_path / "out"
    folder = home / ".claude/projects/café [1]"
    folder.mkdir(parents=True)
    write_lines(folder / "a.jsonl", [*session("a", 3), {"type": "novelty"}, {"type": "novelty"}])
    (folder / "cut.jsonl.gz").write_bytes(gzip.compress(b"{" * 5000)[:25])
    (folder / "settings.json").write_text("{}")
    unsound = [Opening(system="", task="t"), Output(text="a"), Edit(back_to=99), Output(text="b")]
    Trajectory(task_id="t", events=[*unsound, Ending(status="finished")]).save(folder / "unsound.json")
    done = run("evaluate.logs", "logs=[~/.claude/projects/café [1]]", f"run_dir={out}", env={"HOME": str(home)})
    assert "cut.jsonl.gz" in done.stderr and "settings.json" not in done.stderr and "4/4" in done.stderr
    assert "unsound.json" in done.stderr
    assert str(out / "index.html") in done.stdout
    summary = summary_of(out)
    assert (summary["input_tokens"], summary["unknown_rows"], summary["broken_files"]) == (tokens_of(3), 2, 2)
    assert "2 files could not be read" in words_of(out) and "2 rows of unknown types" in words_of(out)

    write_lines(folder / "a.jsonl", session("a", 40))
    run("evaluate.logs", f"run_dir={out}", "fixed.threshold=20000", env={"HOME": str(home)})
    assert [row["input_tokens"] for row in read_lines(out / "logs.jsonl")] == [tokens_of(40)]
    fixed = read_lines(out / "replays.jsonl")[-1]
    assert fixed["compactions"] > 0 and fixed["reruns"] > 0 and fixed["peak_tokens"] < 21_000


def test_copied_calls_count_once_and_a_partial_cost_is_not_the_whole(tmp_path):
    logs, out = tmp_path / "logs", tmp_path / "logs/out"
    logs.mkdir()
    write_lines(logs / "first.jsonl", session("a", 20))
    write_lines(logs / "resumed.jsonl", session("a", 30))
    summary = run_here(Logs, out, f"logs=[{logs},{logs / 'first.jsonl'}]")
    assert [row["input_tokens"] for row in read_lines(out / "logs.jsonl")] == [tokens_of(20), tokens_of(30)]
    cost = (5 * tokens_of(30) + 25 * 20 * 30) / 1e6
    assert (summary["input_tokens"], summary["tool_calls"], summary["copied_calls"]) == (tokens_of(30), 30, 20)
    assert summary["cost_usd"] == pytest.approx(cost)
    assert f"none never compact ${read_lines(out / 'replays.jsonl')[5]['cost_usd']:.2f}" in words_of(out)

    ideal = read_lines(out / "replays.jsonl")[5]["cost_usd"]
    assert f"was not used, added ${cost - ideal:.2f} to" in words_of(out)

    write_lines(logs / "unpriced.jsonl", session("b", 5, model="mine"))
    summary = run_here(Logs, out, f"logs={logs}")
    assert (summary["cost_usd"], summary["their_cost_usd"]) == (None, pytest.approx(cost))
    assert [row["cost_usd"] for row in read_lines(out / "replays.jsonl")[10:]] == [None] * 5
    assert f"Known cost ${cost:.2f} of only 2 of the 3" in words_of(out)


def test_a_copy_of_a_file_that_names_no_call_counts_once_and_a_guess_is_marked(tmp_path):
    logs, out = tmp_path / "logs", tmp_path / "out"
    logs.mkdir()
    turn = Output(text="a", usage=Usage(input_tokens=9, estimated=True))
    events = [Opening(system="", task="t"), turn, Ending(status="finished")]
    for name, repeat in (("first", 0), ("copy", 0), ("second", 1)):
        Trajectory(task_id="t", repeat=repeat, events=events).save(logs / f"{name}.json")
    (logs / "settings.json").write_text("{}")
    summary = run_here(Logs, out, f"logs={logs}", "sweep.files=0", "workers=1")
    assert (summary["input_tokens"], summary["copied_calls"], summary["other_files"]) == (18, 1, 1)
    assert [row["caveats"] for row in read_lines(out / "logs.jsonl")] == [["usage_is_estimated"]] * 3
    assert "Tokens in 18 partly estimated" in words_of(out)


def test_a_model_with_no_price_shows_tokens_until_it_is_given_one(tmp_path):
    log = write_lines(tmp_path / "a.jsonl", session("a", 40, model="mine"))
    run_here(Logs, tmp_path / "out", f"logs={log}")
    assert "$" not in words_of(tmp_path / "out") and "The same turns read" in words_of(tmp_path / "out")
    summary = run_here(Logs, tmp_path / "out", f"logs={log}", "pricing.input=2", "pricing.cached=1", "pricing.output=0")
    assert summary["cost_usd"] == pytest.approx(2 * tokens_of(40) / 1e6)
    assert "at other prices" in words_of(tmp_path / "out")


def test_one_small_log_with_a_price_does_not_speak_for_a_large_one_without(tmp_path):
    logs = (
        write_lines(tmp_path / "a.jsonl", session("a", 40, model="mine")),
        write_lines(tmp_path / "b.jsonl", session("b", 2)),
    )
    run_here(Logs, tmp_path / "out", f"logs=[{logs[0]},{logs[1]}]")
    assert "The same turns read" in words_of(tmp_path / "out")


@pytest.mark.parametrize(("name", "said"), [("absent", "There is no"), (".", "No conversation"), ("a.txt", "No conv")])
def test_no_logs_is_one_error(name, said, tmp_path):
    (tmp_path / "a.txt").write_text("Notes.")
    with pytest.raises(UserError, match=said):
        run_here(Logs, tmp_path / "out", f"logs=[{tmp_path / name}]")


def test_the_reports_viewer_opens_the_same_logs_and_passes_over_their_page(tmp_path):
    log = write_lines(tmp_path / "a.jsonl", session("a", 3))
    run_here(Logs, tmp_path / "runs/logs", f"logs={log}", "sweep.files=0")
    assert run_here(Report, tmp_path / "report", f"runs=[{log},{tmp_path / 'runs'}]")["runs"] == 1
    assert "cat 2" in (tmp_path / "report/pages/1/1.html").read_text()
    assert run_here(Report, tmp_path / "report", f"runs=[{tmp_path}]")["runs"] == 1  # logs, with pages among them
    assert "cat 2" in (tmp_path / "report/pages/1/1.html").read_text()


def test_the_viewer_marks_a_replaced_result_and_sets_it_beside_what_replaced_it(tmp_path):
    events = [Opening(system="", task="t")]
    for name in "abc":
        events += [Output(text="ls"), Observation(text=f"long-{name}")]
    hidden = [Replacement(positions=(2,), text="short-a"), Replacement(positions=(4,), text="short-b")]
    events += [Edit(replacements=hidden), Output(text="done"), Ending(status="finished")]
    Trajectory(task_id="t", events=events).save(tmp_path / "t.json")
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path / 't.json'}]")
    articles = (tmp_path / "report/pages/1/1.html").read_text().split("<article")[1:]
    assert [place for place, html in enumerate(articles) if 'href="#event-7">later replaced' in html] == [2, 4]
    assert re.findall(r"(?:long|short)-\w", articles[7]) == ["long-a", "short-a", "long-b", "short-b"]


def test_a_long_sawtooth_is_drawn_with_few_points_and_its_peak():
    ledger = Ledger(5000)
    ledger["input_tokens"] = [1000 if call == 1234 else 100 for call in range(5000)]
    points = teeth(ledger).outline.split()
    assert len(points) < 110 and "74,0" in points


def test_it_imports_only_what_make_logs_installs(tmp_path):
    needs = re.search(r"NEEDS_logs := (.*)", (ROOT / "Makefile").read_text())[1].split()
    for name in needs:  # the list grows, by what each requires
        needs += [re.match(r"[\w-]+", line)[0] for line in metadata.requires(name) or () if ";" not in line]
    allowed = {metadata.distribution(name).name for name in needs}
    others = [module for module, names in metadata.packages_distributions().items() if allowed.isdisjoint(names)]
    hidden = set(others) - {"shared", "evaluate", "conf", *sys.stdlib_module_names}
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden!r}))")
    log = write_lines(tmp_path / "a.jsonl", session("a", 3))
    env = {"PYTHONPATH": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", "import torch"], env=env, capture_output=True).returncode
    run("evaluate.logs", f"logs={log}", f"run_dir={tmp_path / 'out'}", env=env)
