import asyncio
import hashlib
from collections import Counter

import pytest

from evaluate.stage import Evaluate
from rl.stage import Rl
from sft.stage import Sft
from shared.agent.loop import run_rollout
from shared.desk.sums import Kind, SumLessons, SumTasks
from shared.errors import UserError
from shared.workflow.experiment import load_experiment
from tests.helpers import Scripted, typed

STUDY = "+experiment=study_sums"


def lessons_of(*arguments):
    lessons = typed(Sft, *arguments, "step=base", "data.count=2000").data.trajectories()
    return [(lesson.opening.task, lesson.outputs[0].text) for lesson in lessons]


def digits_of(problem):
    return [int(word) for word in problem.split()[1:]]


def working_of(problem):
    digits = digits_of(problem)
    return "".join(f" {digit} ={sum(digits[: place + 1]) % 10}" for place, digit in enumerate(digits))


@pytest.fixture(scope="module")
def stage():
    return typed(Evaluate, STUDY, "step=before", "model.path=null")


def test_by_default_sums_and_lessons_are_those_of_the_last_release():
    kinds = [Kind(operation="add", digits=(3, 9)), Kind(operation="subtract", digits=(3, 6))]
    tasks = SumTasks(split="test", count=50, seed=0, subsets={"a": kinds[0], "b": kinds[1]}).load()
    lessons = SumLessons(count=100, seed=0, kinds=kinds, repeats=2, habit_from=0.3).trajectories()
    texts = [task.prompt + task.answer for task in tasks]
    texts += [lesson.opening.task + lesson.outputs[0].text for lesson in lessons]
    assert hashlib.sha256("\n".join(texts).encode()).hexdigest().startswith("bf8678e1a1cc")


def test_easy_and_hard_sums_have_their_lengths_and_their_answers(stage):
    tasks = stage.tasks.load()
    sizes = {(task.subset, len(digits_of(task.prompt))) for task in tasks}
    assert sizes == {("easy", 3), ("easy", 4), *(("hard", size) for size in range(10, 15))}
    assert all(int(task.answer) == sum(digits_of(task.prompt)) % 10 for task in tasks)


def test_no_test_sum_is_taught_trained_or_tuned_on(stage):
    trained = typed(Rl, STUDY, "step=gate_rl").tasks.load()
    tuned = typed(Evaluate, "+experiment=sums_tuning", "step=gate_1").tasks.load()
    seen = {problem for problem, _ in lessons_of(STUDY)} | {task.prompt for task in [*trained, *tuned]}
    assert not seen & {task.prompt for task in stage.tasks.load()}


def test_lessons_are_plain_padded_or_a_guess_that_is_right_by_chance():
    passes, lucky = Counter(), 0
    for problem, text in lessons_of(STUDY, "data.guesses=0.4", "data.habit_from=0"):
        working, _, answer = text.partition(" \\boxed")
        is_right = answer == f"{{{sum(digits_of(problem)) % 10}}}"
        if working:
            assert is_right and set(working.split(" again")) == {working_of(problem)}
            passes[working.count("again") + 1] += 1
        else:
            passes[0] += 1
            lucky += is_right
    assert passes == pytest.approx({0: 800, 1: 400, 2: 400, 3: 400}, abs=70)
    assert lucky == pytest.approx(80, abs=30)


def test_a_reply_is_graded_by_its_answer_and_a_guess_is_counted(stage, sandboxes):
    task = stage.tasks.load()[-1]
    working, right, wrong = working_of(task.prompt), task.answer, (int(task.answer) + 1) % 10

    def graded(working, answer):
        core = stage.core(Scripted(turns=[f"{working} \\boxed{{{answer}}}"]))
        grade = asyncio.run(run_rollout(core, task, sandboxes)).grade
        return grade.reward, grade.parts["reply"]["guessed"]

    assert [graded(working, right), graded(working, wrong)] == [(1, 0), (0, 0)]
    assert [graded("", right), graded("", wrong)] == [(1, 1), (0, 1)]


@pytest.mark.parametrize(("digits", "cause"), [("[3,11]", "distinct=false"), ("[5,4]", "fewest"), ("[0,4]", "least 3")])
def test_sums_that_cannot_be_drawn_are_refused(digits, cause):
    with pytest.raises(UserError, match=cause):
        typed(Evaluate, "+world=desk_sums", f"tasks.subsets.easy.digits={digits}")


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["study_sums", "sums_tuning"])
def test_every_row_may_draw_as_many_rollouts_with_its_validations(experiment):
    drawn = set()
    for name in (name for name, step in load_experiment(experiment).steps.items() if step.stage == "rl"):
        stage = typed(Rl, f"+experiment={experiment}", f"step={name}")
        assert not stage.dynamic_sampling
        every, rollouts = stage.validation.every, stage.steps * stage.train.batch_size * stage.repeats
        if stage.validation.share:
            assert all(steps % every == 0 for steps in stage.curriculum.steps.values())
            held_out = min(stage.validation.max_tasks, stage.validation.share * len(stage.tasks.load()))
            rollouts += (1 + stage.steps // every) * held_out * stage.validation.repeats
        drawn.add(rollouts)
    assert len(drawn) == 1
