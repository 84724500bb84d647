import re
import shutil

import pytest

from evaluate.report.latex import latex
from evaluate.report.stage import Report
from evaluate.report.table import Cell, Table
from shared.errors import UserError
from shared.run.folder import RunFolder
from shared.trajectory.record import (
    Call,
    Compacted,
    Ending,
    Example,
    Grade,
    Observation,
    Opening,
    Output,
    Review,
    Trajectory,
    Usage,
)
from tests.helpers import run, run_here

pytestmark = pytest.mark.slow

MARKUP = "<script>window.ran = 1</script><img src=http://127.0.0.1:9/x onerror='window.ran = 1'></pre> {{7}} $x^$ &amp;"


def story(task_id, reward, tokens=10):
    def said(text, size, **fields):
        return Output(text=text, usage=Usage(input_tokens=size, output_tokens=tokens), **fields)

    review = Review(verdict="replace", kind="working_state", reason=MARKUP, original=Output(text="found 11 next"))
    events = [Opening(system="S", examples=[Example(user="An example?", assistant=MARKUP)], task=f"Task {task_id}")]
    events += [
        said("first", 100, calls=[Call(id="1", name=MARKUP, arguments={MARKUP: MARKUP})]),
        Observation(text="\n" + MARKUP, call_id="1"),
    ]
    events += [
        said("second", 200),
        Observation(text="kept result"),
        said("found 11 17 next", 400, purpose="summary", review=review),
    ]
    events += [Compacted(summary="found 11 17 next", kept=[3], proactive=True), said("Done.", 150)]
    ending = Ending(status="infrastructure_error", detail="no disk") if reward is None else Ending(status="finished")
    return Trajectory(task_id=task_id, events=[*events, ending], grade=None if reward is None else Grade(reward=reward))


def stored(path, label, tasks, trajectories, **more):
    folder = RunFolder(path)
    config = {"stage": "evaluate", "run_name": path.name, "label": label, "tasks": {"name": tasks}}
    with folder.claim(config | {"pricing": {"input": 1000, "cached": 1000, "output": 0}} | more):
        for trajectory in trajectories:
            trajectory.save(folder.trajectory_file(trajectory.task_id, trajectory.repeat))
        folder.write_summary({"complete": True, "no_result": {}})
    return folder


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    runs = tmp_path_factory.mktemp("my rüns (1)")
    ids = [MARKUP, *"abc"]
    stored(runs / "ours", "AutoCompact", "swe_bench_verified", map(story, ids, [1, 1, 0, None]))
    stored(runs / "base", "Base", "swe_bench_verified", map(story, ids, [0, 1, 0, 1]))
    stored(runs / "odd", MARKUP, "swe_bench_verified", map(story, ids, [0] * 4), agent={"budget_usd": 0.8})
    for label, tokens in [("Before compression", 100), ("Mastery gate", 60)]:
        stored(runs / label, label, "livecodebench", [story(name, 1, tokens) for name in "ab"])
    training = stored(runs / "rl", None, "", [story("t", 1)], stage="rl")
    training.write_rows("metrics.jsonl", [{"step": step, "reward": step / 4, "val/reward": 0.5} for step in (1, 2)])
    said = run("evaluate.report", f"runs=[{runs}]", f"run_dir={runs}/report").stdout
    assert f"{runs}/report/index.html" in said
    return runs / "report"


def rows_of(file):
    lines = [line[2:-2].split(" | ") for line in file.read_text().splitlines() if line.startswith("| ")]
    return {row[0]: dict(zip(lines[0], row, strict=True)) for row in lines[2:]}


def test_the_tables_hold_our_figures_beside_the_papers_and_show_what_was_lost(report):
    file = report / "tables/swe_bench_verified-results.md"
    rows = rows_of(file)
    ours, gain = rows["AutoCompact"], rows["AutoCompact \N{MINUS SIGN} Base"]
    assert ours["Pass rate, %"].startswith("66.7 (") and (ours["Lost"], ours["Paper (see note)"]) == ("1", "39.6")
    assert ours["Cost, \\$"] == "0.850" and gain["Pass rate, %"].startswith("+33.3 (") and gain["Tasks"] == "3"
    assert "no disk" in file.read_text() and "Paper, not measured here" in file.read_text()

    # Each rollout had spent $0.70 before its last call. The third run was capped at $0.80.
    budgets = rows_of(next(report.glob("tables/swe_bench_verified-pass-rate-within*.md")))
    assert [cell[:3] for cell in budgets["Base"].values()][1:] == ["0.0"] * 3 + ["50."] * 3
    assert [list(row.values())[4:] for name, row in budgets.items() if name.endswith("amp;")] == [
        ["0.0", *"\N{EN DASH}" * 2]
    ]

    transfer = next(report.glob("tables/transfer*.md")).read_text()
    assert "| 400.0 | 240.0 | \N{MINUS SIGN}40.0% |" in transfer and "\N{MINUS SIGN}32%" in transfer
    figures = list(report.glob("figures/*.pdf"))
    assert figures and all(figure.read_bytes().startswith(b"%PDF") for figure in figures)
    drawn = [(report / f"figures/livecodebench-budgets{suffix}").read_text() for suffix in (".svg", ".dark.svg")]
    light, dark = (set(re.findall(r"#[0-9a-f]{6}\b", drawing)) for drawing in drawn)
    assert light and not light & dark


def test_text_stays_text_in_markdown_and_latex():
    table = Table(
        "T", ["a|b", "50%"], [[Cell("[x](y) <b>\n\\input{z} & $_#"), Cell("\N{MINUS SIGN}1", "2 to 3", strong=True)]]
    )
    assert (
        "| a\\|b | 50% |" in table.markdown()
        and "| \\[x\\](y) \\<b\\> \\\\input{z} \\& \\$\\_\\# |" in table.markdown()
    )
    first = r"{}[x](y) \textless{}b\textgreater{} \textbackslash{}input\{z\} \& \$\_\# & \textbf{$-$1} \\"
    assert f"{first}\n" + r"{} & (2 to 3) \\" in latex(table)


def test_a_report_is_built_again_and_never_over_other_files(report, tmp_path):
    base = report.parent / "base"
    for label in ("one", "two"):
        run_here(
            Report,
            tmp_path / "out",
            f"runs=[{stored(tmp_path / label, label, label, [story('a', 1)]).path}]",
            "budgets=[]",
        )
    assert {file.name.partition("-")[0] for file in (tmp_path / "out/tables").iterdir()} == {"two"}
    shutil.copytree(base, tmp_path / "run")
    for target, cause in [(tmp_path, "holds the run one"), (tmp_path / "run", "is a run of evaluate,")]:
        with pytest.raises(UserError, match=cause):
            run_here(Report, target, f"runs=[{tmp_path}/one]")


def test_runs_that_differ_only_in_their_seed_are_one_row_with_students_interval(tmp_path):
    passes = {("Base", 1): [2, 4, 6], ("Ours", 1): [5, 6, 10], ("Ours", 2): [1, 1, 1]}
    for (label, rate), counts in passes.items():
        for seed, count in reversed(list(enumerate(counts))):  # as when later seeds finish first
            root, job = tmp_path / f"runs/{seed}", f"seed-{seed}+rate-{rate}"
            settings = {"seed": seed, "rate": rate, "runs_dir": str(root), "model": {"path": f"{root}/rl/{job}/model"}}
            stored(root / label / job, label, "set", [story(f"t{i}", i < count) for i in range(10)], **settings)
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/runs]", "max_trajectories=0")
    lines = (tmp_path / "report/tables/set-across-seeds.md").read_text().replace("\N{MINUS SIGN}", "-").splitlines()
    rows = {cells[0]: (cells[1], cells[-1]) for line in lines[4:] if (cells := line.strip("| ").split(" | "))[1:]}
    assert rows == {  # t is 4.303 at two degrees of freedom
        "Base": ("40.0 (0.0 to 89.7)", "20.0, 40.0, 60.0"),
        "Ours (rate-1)": ("70.0 (4.3 to 100.0)", "50.0, 60.0, 100.0"),
        "Ours (rate-2)": ("10.0", "10.0, 10.0, 10.0"),
        "Ours (rate-1) - Base": ("**+30.0** (+5.2 to +54.8)", "+30.0, +20.0, +40.0"),
        "Ours (rate-2) - Base": ("-30.0 (-79.7 to +19.7)", "-10.0, -30.0, -50.0"),
    }
    assert len(list(tmp_path.glob("report/tables/set-seed-?-results.md"))) == 3


def test_a_difference_across_two_seeds_stays_within_100_points(tmp_path):
    for label, counts in {"Base": [1, 1], "Ours": [2, 4]}.items():
        for seed, count in enumerate(counts):
            stories = [story(f"t{i}", i < count) for i in range(4)]
            stored(tmp_path / "runs" / label / f"seed-{seed}", label, "set", stories, seed=seed)
    run_here(Report, tmp_path / "report", f"runs=[{tmp_path}/runs]", "max_trajectories=0")
    gain = rows_of(tmp_path / "report/tables/set-across-seeds.md")["Ours \N{MINUS SIGN} Base"]
    assert gain["Pass rate, %"] == "+50.0 (\N{MINUS SIGN}100.0 to +100.0)"
