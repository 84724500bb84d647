"""What the same command, or a changed one, does with a folder that holds a run."""

import json
import shutil

import pytest
import yaml

from collect.stage import Collect
from evaluate.stage import Evaluate
from rl.stage import Rl
from shared.errors import InfrastructureError, UserError
from shared.run import fingerprints
from shared.run.basis import Basis
from shared.run.folder import RunFolder
from shared.trajectory.reading import read_trajectories
from shared.workflow.building import build
from shared.workflow.composing import compose
from shared.workflow.decision import decide
from shared.workflow.experiment import Input
from tests.endpoint import completion
from tests.helpers import bash, read_lines, run_here, summary_of, write_lines

pytestmark = pytest.mark.slow

ROWS = [{"id": name, "prompt": f"Make {name}.", "check": f"test -e {name}"} for name in ("a", "b")]
DOLLAR_A_CALL = "pricing=flat", "pricing.input=0", "pricing.cached=0", "pricing.output=100000"
DOWN = 503, {}, {"error": {"message": "down"}}


def by_seed(request):
    """One command, which is right for an even seed, and then the end."""
    if len(request["messages"]) > 2:
        return "Done."
    return bash("touch a b c" if request["seed"] % 2 == 0 else "true")


@pytest.fixture
def go(tmp_path, endpoint):
    write_lines(tmp_path / "tasks.jsonl", ROWS)
    endpoint.answer = by_seed
    base = *endpoint.as_policy(), "policy.retries=0", "tasks=shell", f"tasks.path={tmp_path}/tasks.jsonl"

    def run(*more, kind=Evaluate, name="run"):
        return run_here(kind, tmp_path / name, *base, "sandbox=unsandboxed", "concurrency=1", *DOLLAR_A_CALL, *more)

    return run


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_refused(folder, command, cause):
    before = contents(folder)
    with pytest.raises(UserError, match=cause):
        command()
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ([], ["+policy.extra_body.x=1"], "policy.extra_body.x: was not set, is 1"),
        (["+policy.extra_body.seed=2"], [], "policy.extra_body.seed: was 2, is not set"),
        ([], ["+policy.extra_body.top_k=null"], "top_k: was not set, is None"),
        (["repeats=2"], [], "repeats: was 2, is 1"),
    ],
)
def test_a_key_that_is_added_or_removed_is_refused(go, tmp_path, first, second, cause):
    go(*first)
    assert_refused(tmp_path / "run", lambda: go(*second), cause)


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (Evaluate, "compaction=fixed", "compaction=remory compaction.memory.path=absent"),
        (Rl, "", "algorithm=compactionrl"),
        (Rl, "", "dynamic_sampling=mix"),
        (Rl, "", "+verl.actor_rollout_ref.rollout.max_num_seqs=4"),
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_another_method_is_refused(tmp_path, kind, first, second, backwards):
    words = ["tasks=smoke", "model=smoke", f"run_dir={tmp_path}"]
    one, other = (build(compose(kind.__name__.lower(), words + more.split()), kind) for more in (first, second))
    one, other = (other, one) if backwards else (one, other)
    with (folder := RunFolder(tmp_path)).claim(one[1]):
        folder.holds_work()
    assert decide(folder, *one, Basis()) == "resume"
    with pytest.raises(UserError, match="another config"):
        decide(folder, *other, Basis())


def test_a_key_that_a_later_release_adds_with_its_default_blocks_nothing(go, tmp_path, endpoint):
    go()
    file = tmp_path / "run/config.yaml"
    stored = yaml.safe_load(file.read_text())
    del stored["compaction"]["keep_turns"], stored["tasks"]["sample"]
    file.write_text(yaml.safe_dump(stored))
    assert_refused(tmp_path / "run", lambda: go("compaction.keep_turns=0"), "keep_turns: was 2, is 0")
    assert go()["complete"] and len(endpoint.requests) == 4


@pytest.mark.parametrize("edit", [{"check": "true"}, {"setup": "touch a"}, {"prompt": "Other."}])
def test_an_edited_task_is_refused(go, tmp_path, edit):
    go()
    write_lines(tmp_path / "tasks.jsonl", [ROWS[0] | edit, ROWS[1]])
    assert_refused(tmp_path / "run", go, "changed since .* ran them: a\\.")


def test_an_edited_answer_or_checking_file_and_a_deleted_row_are_refused(go, tmp_path):
    (tmp_path / "check.sh").write_text("test -e a")
    write_lines(tmp_path / "tasks.jsonl", [ROWS[0] | {"check": "sh check.sh", "check_files": ["check.sh"]}, ROWS[1]])
    go()
    (tmp_path / "check.sh").write_text("true")
    assert_refused(tmp_path / "run", go, "ran them: a\\.")
    write_lines(tmp_path / "tasks.jsonl", ROWS[1:])
    assert_refused(tmp_path / "run", go, "no longer selected: a\\.")
    write_lines(tmp_path / "tasks.jsonl", [{"problem": "1 + 1?", "answer": "2"}])
    go("tasks=math", name="math")
    write_lines(tmp_path / "tasks.jsonl", [{"problem": "1 + 1?", "answer": "3"}])
    assert_refused(tmp_path / "math", lambda: go("tasks=math", name="math"), "ran them: 1\\.")


def test_tasks_that_are_only_saved_again_or_gone_leave_a_run_finished(go, tmp_path, endpoint):
    summary = go()
    (tmp_path / "tasks.jsonl").write_text("\r\n".join(json.dumps(row, sort_keys=True) for row in reversed(ROWS)))
    assert go() == summary
    (tmp_path / "tasks.jsonl").unlink()
    assert go() == summary and len(endpoint.requests) == 4


@pytest.mark.parametrize("changed", ["model.safetensors", "chat_template.jinja", "config.json"])
def test_an_input_that_was_made_again_is_refused_and_a_copy_of_it_is_not(go, tmp_path, tiny_model, changed):
    model = shutil.copytree(tiny_model.folder, tmp_path / "model")
    summary = go(f"model.path={model}")
    shutil.rmtree(model)
    shutil.copytree(tiny_model.folder, model, copy_function=shutil.copy)
    (model / "README.md").write_text("Mine.")
    assert go(f"model.path={model}") == summary
    (model / changed).write_bytes((model / changed).read_bytes()[:-1] + b" ")
    assert_refused(tmp_path / "run", lambda: go(f"model.path={model}"), "What model.path names has changed")


def test_large_weights_differ_where_a_thousandth_of_them_does(tmp_path):
    file, weights = tmp_path / "model.safetensors", bytearray(20_000_000)
    file.write_bytes(weights)
    before = fingerprints.of_input(tmp_path, ())
    weights[7_000_000:7_020_000] = b"\1" * 20_000
    file.write_bytes(weights)
    assert fingerprints.of_input(tmp_path, ()) != before


def losing(endpoint, count):
    """The first `count` rollouts fail at their second call."""
    left = [DOWN] * count
    endpoint.answer = lambda request: left.pop() if left and len(request["messages"]) > 2 else by_seed(request)


@pytest.mark.parametrize("kind", [Evaluate, Collect])
def test_an_incomplete_run_is_no_input(go, tmp_path, endpoint, kind):
    losing(endpoint, 1)
    go("repeats=4", *(["judge=none"] if kind is Collect else []), kind=kind, name="smoke/rl")
    need = Input("model.path", "smoke", "rl", [])
    assert "Complete it with: python -m rl +experiment=smoke step=rl" in need.problem(tmp_path)
    assert need.problem(tmp_path, may_be_incomplete=True) is None
    with pytest.raises(UserError, match=r"model\.path names .* which is incomplete"):
        go(f"model.path={tmp_path}/smoke/rl")
    assert not (tmp_path / "run").exists() and go(f"model.path={tmp_path}/smoke/rl", "use_incomplete_inputs=true")


@pytest.mark.parametrize("lost", [7, 2, 1])
def test_lost_rollouts_fail_the_run_past_a_share_and_their_cost_is_kept(go, tmp_path, endpoint, capsys, lost):
    losing(endpoint, lost)
    if lost > 1:
        with pytest.raises(InfrastructureError, match=f"{lost} of 8 rollouts were lost"):
            go("repeats=4")
    else:
        go("repeats=4")
    assert f"over {8 - lost} of 8 rollouts" in " ".join(capsys.readouterr().out.split())
    assert summary_of(tmp_path / "run")["cost_usd"] == pytest.approx(16 - lost)
    resumed = go("repeats=4")
    assert (resumed["cost_usd"], resumed["graded_cost_usd"]) == pytest.approx((16 + lost, 16))
    assert len(read_trajectories(tmp_path / "run")) == 8


def test_the_judges_work_on_a_lost_rollout_is_billed(go, endpoint):
    left = [DOWN]

    def answer(request):
        if request["model"] == "judge":
            return '{"verdict": "keep"}'
        return left.pop() if left and len(request["messages"]) > 2 else by_seed(request)

    endpoint.answer = answer
    judged = f"judge.base_url={endpoint.url}", "judge.model=judge", "repeats=4"
    judged += "judge.pricing.input=0", "judge.pricing.output=100000"
    go(*judged, kind=Collect)
    assert go(*judged, kind=Collect)["judge"]["cost_usd"] == pytest.approx(17)


@pytest.mark.parametrize("kind", [Evaluate, Collect])
def test_a_run_grown_from_4_to_8_repeats_equals_one_begun_with_8_for_half_the_calls(go, tmp_path, endpoint, kind):
    more = ["judge=none"] if kind is Collect else ["must_compact=false"]  # or each summary would name its own folder
    whole = go("repeats=8", *more, kind=kind, name="whole")
    calls = len(endpoint.requests)
    go("repeats=4", *more, kind=kind)
    endpoint.requests.clear()
    assert go("repeats=8", *more, kind=kind) == whole and len(endpoint.requests) == calls / 2
    assert read_lines(tmp_path / "run/results.jsonl") == read_lines(tmp_path / "whole/results.jsonl")
    assert 0 < whole["pass_rate"] < 1


def test_only_added_rows_are_run_and_growth_that_breaks_off_is_not_finished(go, tmp_path, endpoint):
    go()
    write_lines(tmp_path / "tasks.jsonl", [{"id": "c", "prompt": "Make c.", "check": "test -e c"}, *ROWS])
    endpoint.answer = lambda _: (401, {}, {"error": {"message": "no key"}})
    with pytest.raises(UserError, match="401"):
        go()
    assert not RunFolder(tmp_path / "run").finished
    endpoint.answer, endpoint.requests = by_seed, []
    assert go("must_compact=false") == go("must_compact=false", name="whole") and len(endpoint.requests) == 2 + 6


def test_other_filters_choose_again_with_no_call(go, tmp_path, endpoint):
    def choose(*filters):
        summary = go("repeats=4", "judge=none", *filters, kind=Collect)
        rows = read_lines(tmp_path / "run/results.jsonl")
        assert summary["kept"] == sum(row["kept"] for row in rows) == len(list((tmp_path / "run/kept").iterdir()))
        return {(row["reward"], row["kept"], row["dropped_for"]) for row in rows}

    assert choose() == {(1, True, None), (0, False, "failed")}
    assert choose("filters.keep_failed=true") == {(1, True, None), (0, True, None)}
    assert choose() == {(1, True, None), (0, False, "failed")} and len(endpoint.requests) == 16


def test_replies_that_an_older_grader_scored_are_graded_again_with_no_call(go, tmp_path, endpoint):
    replies = {
        "35": ("So \\boxed{35\\%} remain.", 0, 1),
        "9": ("It is \\boxed{9}, or", 1, 0),
        "2": ("\\boxed{2}", 1, 1),
    }
    write_lines(tmp_path / "tasks.jsonl", [{"id": answer, "problem": answer, "answer": answer} for answer in replies])
    endpoint.answer = [completion(text, "length" if text.endswith("or") else "stop") for text, _, _ in replies.values()]
    go("tasks=math")
    (tmp_path / "run/basis.json").unlink()  # and the verdicts as format version 1 stored them
    for run in read_trajectories(tmp_path / "run"):
        stored = run.model_dump(mode="json", exclude={"grader_revision", "earlier_grades"})
        stored |= {"format_version": 1, "grade": {"reward": replies[run.task_id][1]}}
        run.files[0].write_text(json.dumps(stored))
    assert go("tasks=math")["passed"] == 2 and go("tasks=math")["complete"] and len(endpoint.requests) == 3
    for run in read_trajectories(tmp_path / "run"):
        assert ([grade.reward for grade in run.earlier_grades], run.reward) == (
            [replies[run.task_id][1]],
            replies[run.task_id][2],
        )
