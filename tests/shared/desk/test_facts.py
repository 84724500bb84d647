import asyncio
import random

from evaluate.stage import Evaluate
from sft.stage import Sft
from shared.agent.loop import run_rollout
from shared.desk.facts import draw_notes
from shared.desk.world import turn_of
from tests.helpers import Scripted, observations, typed


def test_only_the_asked_fact_passes_and_only_after_one_look(sandboxes):
    stage = typed(Evaluate, "+world=desk_facts", "compaction=none", "agent.max_steps=9", "agent.context_window=9999")
    task = stage.tasks.load()[0]

    def play(*turns):
        return asyncio.run(run_rollout(stage.core(Scripted(turns=list(turns))), task, sandboxes))

    notes, question = turn_of("cat notes"), turn_of("cat question")
    right = play(notes, question, f"found {task.fact}")
    text, asked = observations(right)
    facts = dict(word.split("=") for word in text.split() if "=" in word)
    key = asked.removeprefix("ask ")
    assert right.reward == 1 and task.fact == f"{key}={facts[key]}" and key != next(iter(facts))
    assert play(notes, question, "found {}={}".format(*next(iter(facts.items())))).reward == 0
    assert play(notes, question, notes, f"found {task.fact}").reward == 0


def test_no_test_history_is_trained_on_in_any_order():
    rng = random.Random(0)
    train, test = ({frozenset(draw_notes(rng, s, 2, 0).facts) for _ in range(3000)} for s in ("train", "test"))
    assert not train & test


def test_the_actors_check_has_notes_that_are_neither_taught_nor_held_out():
    def facts_in(text):
        return frozenset(word for word in text.split() if "=" in word)

    actor = typed(Sft, "+experiment=desk_remory", "step=actor")
    checked = [task.notes for task in typed(Evaluate, *actor.until.evaluate.split()).tasks.load()]
    held_out = [task.notes for task in typed(Evaluate, "+world=desk_facts").tasks.load()]
    taught = {text for lesson in actor.data.trajectories() for text in observations(lesson)}
    assert checked and taught.isdisjoint(checked) and set(map(facts_in, held_out)).isdisjoint(map(facts_in, checked))
