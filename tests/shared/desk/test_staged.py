import asyncio
import dataclasses
import random
from statistics import fmean

import pytest

from collect.stage import Collect
from sft.stage import Sft
from shared.agent.loop import run_rollout
from shared.desk.staged import StagedFiles, StagedTask, StageSizes
from shared.desk.staged_script import Script
from shared.desk.world import COMPACT, DONE, HEADING
from shared.policy.base import Policy
from shared.policy.model import Model
from shared.trajectory.record import Output, Usage
from shared.trajectory.segments import segments
from tests.helpers import Scripted, bash, typed

TEXTS = {
    "table1": "file a1=12 b1=10 next oak",
    "oak": "file um er next elm",
    "elm": "file ask b1 next table2",
    "table2": "file a2=17 b2=14 next fig",
    "fig": "file ask a2 next end",
}
TASK = StagedTask(id="task", prompt="start", files=StagedFiles(TEXTS, ("17", "10")), spare_commands=1)
READS = [bash(f"cat {name}") for name in TEXTS]
ANSWER = bash("echo 17 10 > answer")


class Faultless(Policy):
    """Follows the script, and counts with the model's tokenizer."""

    model: Model

    def count(self, trajectory, context, prefill=""):
        return len(self.model.renderer.prompt(context))

    async def reply(self, request):
        script = Script.of(request.context)
        text = script.summary() if request.purpose == "summary" else script.turn()
        size = self.count(None, request.context)
        written = len(self.model.renderer.completion(Output(text=text)))
        usage = Usage(input_tokens=size, output_tokens=written)
        return Output(text=text, usage=usage, cut_off=written > request.sampling.max_tokens)


def stage_with(*overrides):
    return typed(Collect, "+world=staged_collect", *overrides)


def play(stage, sandboxes, policy, tasks=(TASK,), reviewer=None):
    core = dataclasses.replace(stage.core(policy), reviewer=reviewer)
    return [asyncio.run(run_rollout(core, task, sandboxes)) for task in tasks]


def faultless(sandboxes, *overrides, tasks=None):
    """The judge adds the calls to compact(), where that is offered."""
    stage = stage_with(*overrides)
    return play(stage, sandboxes, Faultless(model=stage.model), tasks or stage.tasks.load(), stage.judge)


@pytest.fixture(scope="module")
def wide():
    return stage_with("agent.context_window=9999", "compaction.keep_turns=0")


@pytest.mark.parametrize(
    ("turns", "cause", "right_answer"),
    [
        ([*READS, ANSWER], "", 1),
        ([*READS, COMPACT, READS[0], COMPACT, ANSWER], "", 1),
        ([*READS, READS[0], READS[3], ANSWER], "It ran too many commands", 1),
        ([*READS, bash("echo 10 17 > answer")], "The answer is wrong", 0),
        (READS, "It wrote no answer", 0),
    ],
)
def test_a_pass_needs_the_answer_and_at_most_one_spare_command(wide, sandboxes, turns, cause, right_answer):
    (run,) = play(wide, sandboxes, Scripted(turns=[*turns, DONE]))
    assert run.reward == (not cause) and run.grade.detail.partition(":")[0] == cause
    assert run.grade.parts == {"answer": {"right_answer": right_answer}}


def test_the_judge_compacts_when_a_stage_is_over_and_mends_the_rest(wide, sandboxes):
    turns = [READS[0], COMPACT, READS[2], READS[3], READS[0], READS[4], f"found 17\n{ANSWER}", DONE]
    (run,) = play(wide, sandboxes, Scripted(turns=turns), reviewer=wide.judge)
    assert [(output.review.kind, output.text) for output in run.outputs if output.review.original] == [
        ("trigger", READS[1]),
        ("trigger", COMPACT),
        ("working_state", f"{HEADING}\nfound 10 next table2"),
        ("continuation", READS[3]),
    ]
    assert run.reward == 1


@pytest.mark.parametrize(
    "compaction",
    [
        "compaction=fixed compaction.keep_turns=0 compaction.threshold=24 compaction.max_compactions=1",
        "compaction=masking compaction.keep_results=2 compaction.batch=1 compaction.placeholder=hidden",
    ],
)
@pytest.mark.slow
def test_a_table_that_was_lost_before_its_key_is_read_again(sandboxes, compaction):
    (run,) = faultless(sandboxes, *compaction.split(), tasks=[TASK])
    said = [*READS[:3], READS[0], f"found 10\n{READS[3]}", READS[4], f"found 17\n{ANSWER}", DONE]
    assert [turn.text for turn in run.turns] == said and run.reward == 1


@pytest.mark.slow
def test_the_random_trigger_fires_at_its_rate_and_repeats(sandboxes):
    overrides = "compaction=desk_random", "compaction.chance=0.3", "agent.context_window=999", "tasks.count=12"
    runs, again = (faultless(sandboxes, *overrides, "compaction.keep_turns=0") for _ in range(2))
    chances = sum(len(run.turns) - 1 for run in runs)
    assert sum(len(run.compactions) for run in runs) / chances == pytest.approx(0.3, abs=0.1)
    assert [run.events for run in runs] == [run.events for run in again]


def test_a_table_has_one_split_whatever_its_noise():
    def drawn(split):
        rng, sizes = random.Random(split), StageSizes(stages=(1, 1))
        problems = [list(sizes.draw(rng, split, facts=1).texts.values()) for _ in range(500)]
        return {texts[0].split()[1] for texts in problems}

    train, test = drawn("train"), drawn("test")
    assert train and test and len(train | test) == len(train) + len(test) == 6 * 4


@pytest.mark.slow
def test_lessons_are_right_hold_every_kind_of_context_and_no_unknown_word():
    sizes = "data.count=150", "data.drills=12", "data.mixed_drills=12"
    base = typed(Sft, "model=desk_staged", "corpus=desk_staged", *sizes)
    lessons, renderer = base.data.trajectories(), base.model.renderer
    taught = {token for lesson in lessons for segment in segments(lesson, renderer) for token in segment.ids}
    words = set(renderer.tokenizer.convert_ids_to_tokens(list(taught)))
    assert "<|unknown|>" not in words and {"hidden", "sum up", "go on", COMPACT} <= words
    for lesson in lessons:
        seen = [word for event in lesson.events if event.event == "observation" for word in event.text.split()]
        facts = dict(word.split("=") for word in [*lesson.opening.task.split(), *seen] if "=" in word)
        values = [facts[word] for word in seen if word in facts]
        if lesson.opening.tools:
            assert lesson.turns[-2].text.endswith(bash(f"echo {' '.join(reversed(values))} > answer"))
        else:  # a drill
            answers = [turn.text for turn in lesson.turns if "cat table" not in turn.text]
            assert answers == [f"found {value}" for value in values]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("compaction", "can_pass"),
    [
        ("compaction=none", False),
        ("compaction=auto compaction.keep_turns=0", True),
        ("compaction=fixed compaction.keep_turns=0 compaction.threshold=192", True),
        ("compaction=masking compaction.keep_results=5 compaction.batch=1 compaction.placeholder=hidden", True),
    ],
)
def test_the_window_lets_each_method_pass_and_not_the_whole_history(sandboxes, compaction, can_pass):
    runs = faultless(sandboxes, *compaction.split(), "tasks.count=200", "tasks.seed=2")
    passed = fmean(run.reward for run in runs)
    usages = [output.usage for run in runs for output in run.outputs]
    tokens = sum(usage.input_tokens + usage.output_tokens for usage in usages) / len(runs)
    print(compaction, passed, tokens, fmean(len(run.compactions) for run in runs))
    assert (passed > 0.95) == can_pass
