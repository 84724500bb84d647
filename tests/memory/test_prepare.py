import dataclasses

import pytest

from memory.cached import Cached
from memory.plan import PhaseTraining, Span
from memory.prepare import Continuations, Histories, reconstructions
from memory.sources import Passages, ShareGpt
from memory.stage import MemoryStage
from memory.writers import folder_of
from shared.agent.compaction import Fixed
from shared.errors import UserError
from shared.policy.base import Sampling
from shared.policy.local import Local
from shared.policy.model import Model
from shared.policy.scratch import Scratch
from shared.policy.vllm import Vllm
from shared.trajectory.record import Ending, Observation, Opening, Output, Trajectory
from shared.trajectory.source import Files
from tests.endpoint import ScriptedEndpoint
from tests.helpers import COMPACT, Scripted, bash, make_core, roll_out, run_here, write_lines


def long_run(turns, task_id="task"):
    events = [event for i in range(turns) for event in (Output(text=f"turn{i}"), Observation(text=f"result{i}"))]
    return Trajectory(task_id=task_id, events=[Opening(system="", task="TASK"), *events])


def prepare(model, folder, policy, runs, window=1000, **histories):
    core = make_core(Cached(model=model, folder=folder, policy=policy), context_window=window)
    core, kind = (
        dataclasses.replace(core, sampling=Sampling(max_tokens=10)),
        Histories(source=Files(path=""), **histories),
    )
    return Continuations(core, Fixed(keep_turns=0), model.renderer).prepare([(kind, run) for run in runs], 2)


def text(model, ids):
    return model.renderer.tokenizer.decode(ids[ids >= 0])


def test_summaries_and_responses_are_generated_once_and_see_nothing_later(tiny_model, tmp_path):
    policy = Scripted(turns=["OWN"], requests=[])
    first = prepare(tiny_model, tmp_path, policy, [long_run(7)], cuts=2, compactions=2).examples
    assert [len(example.chain) for example in first] == [1, 2]
    assert text(tiny_model, first[0].teacher).endswith("result2<|end|><|assistant|>")
    assert {text(tiny_model, example.response) for example in first} == {"OWN<|end|>"}
    assert "result" not in text(tiny_model, first[1].student) and "SUMMARY" in text(tiny_model, first[1].student)
    seen = [(r.purpose, "".join(message.text for message in r.context)) for r in policy.requests]
    assert not any("turn6" in context or (purpose == "turn" and "SUMMARY" in context) for purpose, context in seen)

    again = prepare(tiny_model, tmp_path, None, [long_run(7)], cuts=2, compactions=2).examples
    assert repr(again) == repr(first)
    with pytest.raises(UserError, match="Add prepare to `phases`"):
        prepare(tiny_model, tmp_path, None, [long_run(7)], cuts=3)


def test_a_runs_own_compactions_are_undone_and_recorded_turns_are_masked(tiny_model, tmp_path, sandboxes):
    run = roll_out(Scripted(turns=[bash("echo a"), COMPACT, bash("echo b"), "Done."], summary="OLD"), sandboxes)
    (example,) = prepare(tiny_model, tmp_path, Scripted(turns=[""]), [run], responses="recorded", turns=2).examples
    assert text(tiny_model, example.teacher).endswith(bash("echo a") + "<|end|><|user|>a<|end|><|assistant|>")
    assert text(tiny_model, example.response[example.mask]) == bash("echo b") + "<|end|>Done.<|end|>"
    to_the_end = prepare(tiny_model, tmp_path, Scripted(turns=[""]), [long_run(3)], responses="recorded", turns=None)
    assert [text(tiny_model, e.response[e.mask]) for e in to_the_end.examples] == [
        "turn1<|end|>turn2<|end|>",
        "turn2<|end|>",
    ]


def test_data_that_the_window_would_thin_out_is_refused(tiny_model, tmp_path):
    chats = [
        Trajectory(task_id=text, events=[Opening(system="", task=text), Output(text=text)]) for text in ("a", "b" * 40)
    ]
    assert len(reconstructions(chats, tiny_model.renderer, 100).examples) == 2
    with pytest.raises(UserError, match=r"1 passages take up to 8\d tokens.*passages.max_tokens"):
        reconstructions(chats, tiny_model.renderer, 80)
    huge = Trajectory(task_id="huge", events=[Opening(system="", task="x" * 200), *long_run(3).events[1:]])
    prepared = prepare(tiny_model, tmp_path, Scripted(turns=["OWN"]), [long_run(2), huge, huge], 100)
    with pytest.raises(UserError, match=r"Only 1 examples to continue fit the window. Dropped: 2 too_long"):
        prepared.counts("continue")


@pytest.mark.parametrize(("ascending", "steps", "reached"), [(False, 2, 6), (True, 2, 8), (True, 7, 10)])
def test_a_phase_counts_the_examples_that_it_reaches(tiny_model, ascending, steps, reached):
    chats = [Trajectory(task_id="", events=[Opening(system="", task="a"), Output(text="a")])] * 10
    train = PhaseTraining.model_construct(batch_size=4, ascending=ascending)
    examples = reconstructions(chats, tiny_model.renderer, 100).examples
    assert Span("reconstruct", range(1, steps + 1), train, examples, []).examples_reached == reached


def test_what_gives_no_example_is_counted(tiny_model, tmp_path):
    huge = Trajectory(task_id="huge", events=[Opening(system="", task="x" * 200), *long_run(3).events[1:]])
    prepared = prepare(tiny_model, tmp_path, Scripted(turns=["OWN"]), [long_run(30), long_run(1), huge], 100, cuts=99)
    assert prepared.dropped == {"too_long": 1, "too_few_turns": 1}
    assert len(prepared.examples) == 4 and max(example.size for example in prepared.examples) <= 100
    blank = prepare(tiny_model, tmp_path / "other", Scripted(turns=["OWN"], summary=""), [long_run(2)])
    with pytest.raises(UserError, match="1 empty_summary"):
        blank.counts("continue")


@pytest.mark.parametrize(("keep_task", "turns_seen"), [(True, [3, 4, 5]), (False, [2, 3, 4, 5])])
def test_no_history_is_cut_below_the_minimum(tiny_model, tmp_path, keep_task, turns_seen):
    """A turn and its result are 16 tokens: 12 letters and 4 marks. The task is 4 more."""
    runs, policy = [long_run(6), long_run(2)], Scripted(turns=["OWN"])
    prepared = prepare(tiny_model, tmp_path, policy, runs, cuts=9, min_tokens=2 * 16 + 1, keep_task=keep_task)
    assert [text(tiny_model, example.teacher).count("result") for example in prepared.examples] == turns_seen
    assert prepared.dropped == {"too_short": 1}
    with pytest.raises(UserError, match=r"2 too_short. See min_tokens"):
        prepare(tiny_model, tmp_path, policy, runs, min_tokens=500).counts("continue")


def test_the_papers_sources(tiny_model, tmp_path):
    rows = [{"question": "<image>\nWhy?", "caption": None, "more": [{"text": "abcdefghij"}]}, {"question": "Why?"}]
    source = {"model": tiny_model, "path": write_lines(tmp_path / "rows.jsonl", rows), "max_tokens": 4, "request": "R"}
    chats = Passages(**source, fields=["question", "more.text"]).trajectories()
    assert (
        [chat.opening.task for chat in chats]
        == [chat.turns[0].text for chat in chats]
        == ["Why?", "abcd", "efgh", "ij"]
    )
    assert len({chat.task_id for chat in chats}) == 2
    for field, cause in (("caption", "no row has text in `caption`"), ("more", "row 1: `more` must lead to text")):
        with pytest.raises(UserError, match=cause):
            Passages(**source, fields=["question", field]).trajectories()

    said = [{"from": "system", "value": "S"}, {"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]
    (chat,) = ShareGpt(path=write_lines(tmp_path / "chats.jsonl", [{"conversations": said}])).trajectories()
    (example,) = prepare(tiny_model, tmp_path, Scripted(turns=["OWN"]), [chat], keep_task=False).examples
    assert "Q" in text(tiny_model, example.chain[0].ids[example.chain[0].start :])
    assert "Q" not in text(tiny_model, example.student) + text(tiny_model, example.chain[0].summary)


def test_a_cut_off_summary_gives_no_example(tiny_model, tmp_path):
    policy = Scripted(turns=["OWN"]).model_copy(update={"summary": Output(text="The objec", cut_off=True)})
    with pytest.raises(UserError, match=r"1 cut_off_summary. Raise compaction.summary_tokens"):
        prepare(tiny_model, tmp_path, policy, [long_run(2)]).counts("continue")


@pytest.mark.slow
def test_what_one_server_wrote_is_never_taken_for_anothers(tiny_model, tmp_path, endpoint):
    run = long_run(2)
    run.events.append(Ending(status="finished"))
    run.save(tmp_path / "histories/run.json")
    common = f"model.path={tiny_model.folder}", "histories=[runs]", f"histories.runs.source.path={tmp_path}/histories"
    common += "phases=[prepare]", "sampling.max_tokens=10", f"prepared_dir={tmp_path}/prepared", "prompts=smoke"
    folders = (tmp_path / f"run{number}" for number in range(9))

    def calls(server, *settings):
        server.answer, before = lambda request: "Fine.", len(server.requests)
        run_here(MemoryStage, next(folders), *common, *server.as_policy(), *settings)
        return len(server.requests) - before

    endpoint.models = {"data": [{"id": "scripted", "root": "/models/wrong", "created": 1}]}
    assert calls(endpoint) == 2
    endpoint.models["data"][0]["created"] = 2  # it was started again
    assert calls(endpoint) == 0
    endpoint.models["data"][0]["root"] = "/models/actor"
    assert calls(endpoint) == 2
    endpoint.models = None  # it was stopped, to free its GPUs for training
    assert calls(endpoint) == 0
    assert calls(endpoint, "policy.model=another") == 2
    with ScriptedEndpoint() as other:
        assert calls(other) == 2


def test_weights_that_are_loaded_here_are_one_writer_whatever_runs_them(tiny_model, tmp_path):
    other = Model(scratch=Scratch(vocabulary=("a",), width=16, mlp=16))
    policies = Local(model=tiny_model), Vllm(model=tiny_model), Local(model=other)
    local, started, different = (folder_of(policy, tmp_path, may_ask=True) for policy in policies)
    assert local == started != different
