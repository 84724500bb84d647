"""Training until a check passes."""

import math

import pytest

from sft.stage import Sft
from shared.errors import UserError
from tests.helpers import read_lines, run, summary_of, typed, write_lines


@pytest.fixture
def check(tmp_path):
    """Every answer is 7. No lesson asks these questions."""
    questions = write_lines(tmp_path / "check.jsonl", [{"problem": f"{i}?", "answer": "7"} for i in range(50, 58)])
    return f"tasks=math tasks.path={questions} tasks.instruction= sampling.temperature=0 sampling.max_tokens=12"


@pytest.fixture
def arguments(tiny_model, tmp_path):
    chats = [[("user", f"{i}?"), ("assistant", "\\boxed{7}")] for i in range(10, 50)]
    rows = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in chats]
    data = f"data.path={write_lines(tmp_path / 'chats.jsonl', rows)}", "validation.share=0", "train.batch_size=4"
    return f"model.path={tiny_model.folder}", *data, "logger=none", f"run_dir={tmp_path}/run"


@pytest.mark.soak
def test_a_run_fails_at_its_cap_and_with_more_rounds_ends_at_the_first_pass(arguments, check, tmp_path):
    folder = tmp_path / "run"
    schedule = "train.max_steps=4", "train.lr=1e-2", "train.schedule=cosine"
    words = *arguments, *schedule, f"until.evaluate='{check}'", "until.every=3", "until.from_step=5"
    assert "did not learn: after 4 steps it passes 0.0%" in run("sft", *words, status=2).stderr
    assert not summary_of(folder)["complete"]

    run("sft", *words, "until.rounds=30")
    rows, summary = read_lines(folder / "metrics.jsonl"), summary_of(folder)
    scores = {row["step"]: row["val/check"] for row in rows if "val/check" in row}
    last = len(rows)
    assert list(scores) == [step for step in range(4, last + 1) if step % 4 == 0 or step % 3 == 0]
    assert [step for step, score in scores.items() if score >= 0.95] == [last] and 4 < last < 120
    assert summary["complete"] and summary["steps"] == last and not summary.get("no_result")
    one_round = [1e-2 * (0.55 + 0.45 * math.cos(math.pi * step / 4)) for step in (1, 2, 3, 4)]
    assert [row["lr"] for row in rows] == pytest.approx((one_round * 30)[:last])

    again = *check.split(), f"model.path={folder}/model", "logger=none", f"run_dir={tmp_path}/again"
    assert "8 of the 8 tasks were used in training" in run("evaluate", *again, status=2).stderr
    run("evaluate", *again, "trained_tasks=allow")
    assert summary_of(tmp_path / "again")["pass_rate"] == summary["until"]["reached"] == 1


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("sampling.temperatur=0", "no setting sampling.temperatur"),
        ("policy=endpoint policy.model=another policy.base_url=http://127.0.0.1:9/v1", "must load the checkpoint"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_training(arguments, check, more, cause):
    with pytest.raises(UserError, match=f"In until.evaluate: .*{cause}"):
        typed(Sft, *arguments, f"until.evaluate='{check} {more}'").prepare()


def test_a_check_on_a_lessons_question_is_refused_before_training(arguments, check, tmp_path):
    write_lines(tmp_path / "check.jsonl", [{"problem": question, "answer": "7"} for question in ("10?", "99?")])
    with pytest.raises(UserError, match="1 of the 2 tasks were used in training"):
        typed(Sft, *arguments, f"until.evaluate='{check}'").prepare()
