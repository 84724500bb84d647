import asyncio
from collections import Counter

import pytest

from evaluate.stage import Evaluate
from memory.examples import history_of
from memory.stage import MemoryStage
from sft.stage import Sft
from shared.agent.loop import run_rollout
from shared.desk.world import HEADING, split_of, turn_of
from shared.trajectory.context import build_context
from shared.trajectory.record import Compacted, Memory, Observation, Opening, Output
from tests.helpers import Scripted, observations, typed

READING = turn_of("cat notes"), turn_of("cat question")


def step(kind, name, *arguments):
    return typed(kind, "+experiment=study_facts", f"step={name}", "model.path=null", *arguments)


def facts_in(text):
    return sorted(word for word in text.split() if "=" in word)


def side_of(text):
    return split_of(" ".join(facts_in(text)).encode())


@pytest.fixture(scope="module")
def full():
    return step(Evaluate, "full", "agent.context_window=9999")


@pytest.fixture(scope="module")
def lessons():
    return step(Sft, "actor", "data.count=300").data.trajectories()


def test_an_agent_that_looks_the_key_up_passes_and_no_other_fact_does(full, sandboxes):
    task = full.tasks.load()[5]

    def play(fact):
        return asyncio.run(run_rollout(full.core(Scripted(turns=[*READING, f"found {fact}"])), task, sandboxes))

    notes, question = observations(play("nothing"))
    passing = [fact for fact in facts_in(notes) if play(fact).reward]
    assert [f"ask {fact.partition('=')[0]}" for fact in passing] == [question]


def test_a_summary_holds_the_asked_fact_in_exactly_its_share_of_the_tasks(full):
    tasks = full.tasks.load()
    for kept, subsets in {
        2: ["1-2"],
        4: ["1-2", "3-4"],
        6: ["1-2", "3-4", "5-6"],
        8: ["1-2", "3-4", "5-6", "7-8"],
    }.items():
        held = Counter(task.subset for task in tasks if task.fact in facts_in(task.notes)[:kept])
        assert held == {f"facts {subset}": len(tasks) / 4 for subset in subsets}


def test_lessons_keep_as_many_facts_as_they_are_asked_to_and_answer_rightly(lessons):
    requests = set()
    for lesson in (lesson for lesson in lessons if lesson.opening.system):
        notes, *questions = observations(lesson)
        by_key = {fact.partition("=")[0]: fact for fact in facts_in(notes)}
        answers = [f"found {by_key[question.removeprefix('ask ')]}" for question in questions]
        assert len(by_key) == 8 and [turn.text for turn in lesson.turns] == [*READING, *answers]
        for summary in (output for output in lesson.outputs if output.purpose == "summary"):
            assert facts_in(summary.text) == facts_in(notes)[: int(summary.request[-1])]
            requests.add(summary.request)
    assert requests == {step(Evaluate, name).prompts.summary_request for name in ("summary", "text_2", "text_4")}


def test_nothing_is_trained_on_the_facts_of_a_held_out_task(full, lessons):
    memory = step(MemoryStage, "memory_2", "passages.count=300", "histories.desk_eight_facts.source.count=300")
    runs = [*lessons, *memory.passages.trajectories(), *memory.histories["desk_eight_facts"].source.trajectories()]
    texts = [observations(run)[0] if run.opening.system else run.opening.task for run in runs]
    assert {side_of(text) for text in texts if len(facts_in(text)) == 8} == {"train"}
    assert {side_of(task.notes) for task in full.tasks.load()} == {"test"}


@pytest.mark.slow
@pytest.mark.parametrize("slots", [2, 4])
def test_a_memory_takes_as_many_positions_as_its_rival(full, slots):
    network = step(MemoryStage, f"memory_{slots}").network
    renderer = full.model.renderer
    notes = max((task.notes for task in full.tasks.load()), key=lambda text: len(text.split()))
    events = [Opening(system="shell", task="read"), Output(text=READING[0]), Observation(text=notes)]

    def summary(row):
        kept = int(step(Evaluate, row).prompts.summary_request[-1])
        return f"{HEADING}\nfound {' '.join(facts_in(notes)[:kept])}"

    def positions(row, memory=None):
        compacted = Compacted(summary=summary(row), memory=memory, proactive=False)
        return len(renderer.prompt(build_context([*events, compacted])))

    history = history_of(events, summary(f"slots_{slots}"), renderer)
    assert len(history.ids) - history.start <= network.block  # a second block would double the slots
    memory = Memory(name="0" * 32, slots=network.slots)
    assert positions(f"slots_{slots}", memory) == positions(f"text_{slots}") == positions("summary") + slots
