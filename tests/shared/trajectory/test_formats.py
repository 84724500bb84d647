import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluate.export import export
from shared.errors import UserError
from shared.policy.replay import Replay
from shared.trajectory.context import build_context
from shared.trajectory.formats.atif import from_atif, to_atif
from shared.trajectory.formats.documents import parse_trajectory
from shared.trajectory.reading import read_trajectories, read_trajectory
from shared.trajectory.record import (
    Call,
    Compacted,
    Edit,
    Ending,
    Grade,
    Memory,
    Observation,
    Opening,
    Output,
    Replacement,
    Review,
    Sample,
    Trajectory,
    Usage,
)
from shared.trajectory.segments import segments
from shared.trajectory.source import Files
from tests.helpers import observations, run, wheel_of
from tests.shared.trajectory.test_segments import trained_runs

TEXT = st.text(max_size=5)
NATIVE = st.none() | st.dictionaries(TEXT, st.none() | TEXT | st.integers(), max_size=2)
CALLS = st.builds(Call, id=st.sampled_from("ab"), name=TEXT, command=TEXT, arguments=NATIVE)
PROPOSED = st.builds(
    Output,
    purpose=st.sampled_from(["turn", "summary", "question"]),
    text=TEXT,
    reasoning=TEXT,
    calls=st.lists(CALLS, max_size=2),
    trained=st.booleans(),
    usage=st.builds(Usage, input_tokens=st.integers(0, 9), estimated=st.booleans()),
    sample=st.none() | st.builds(Sample, ids=st.just([1]), logprobs=st.tuples(st.floats(-9, 0))),
)
IMAGES = st.lists(st.just("data:image/png;base64,AAAA"), max_size=1)
EVENTS = st.one_of(
    PROPOSED,
    st.builds(Output, text=TEXT, review=st.builds(Review, verdict=st.just("replace"), original=PROPOSED)),
    st.builds(Observation, call_id=st.sampled_from(["a", None]), exit_code=st.none() | st.integers(0, 2)),
    st.builds(Observation, images=IMAGES),
    st.builds(Compacted, memory=st.none() | st.just(Memory(name="0" * 32, slots=2))),
)


@given(st.builds(Opening, tools=st.lists(TEXT, max_size=2), images=IMAGES), st.lists(EVENTS, max_size=8), st.booleans())
def test_any_trajectory_of_ours_survives_a_trip_through_atif(tmp_path_factory, opening, events, graded):
    grade = Grade(reward=0.5, patch="p", parts={"x": {"joint": 1}}) if graded else None
    ours = Trajectory(task_id="t", repeat=3, events=[opening, *events, Ending(status="step_limit")], grade=grade)
    assert from_atif(json.loads(json.dumps(to_atif(ours))), tmp_path_factory.getbasetemp()) == ours


@pytest.fixture
def compacted(tmp_path):
    run = Trajectory(task_id="t", events=[Opening(system="S", task="T", tools=["bash"])])
    memory = Memory(name=run.attach(b"slots"), slots=1)
    turn = Output(text="look", calls=[Call(id="1", name="bash", command="ls")], usage=Usage(input_tokens=5))
    run.events += [
        turn,
        Observation(text="a.py", call_id="1"),
        Compacted(summary="SUM", memory=memory, proactive=False),
    ]
    run.events += [
        Output(text="Done.", sample=Sample(tokenizer="x", ids=[1], logprobs=[-1])),
        Ending(status="finished"),
    ]
    run.save(tmp_path / "ours/t.json")
    return run


@pytest.mark.slow
def test_the_export_carries_memories_and_overwrites_nothing(compacted, tmp_path):
    run("evaluate.export", tmp_path / "ours", tmp_path / "atif")
    (back,) = read_trajectories(tmp_path / "atif")
    assert back == compacted and back.attached(back.memories[0]) == b"slots"
    with pytest.raises(UserError, match="which this command would write"):
        export(tmp_path / "ours", tmp_path / "atif")


def test_a_reader_that_knows_only_atif_gets_the_same_context(compacted, tmp_path):
    data = to_atif(compacted)
    del data["extra"]
    theirs = from_atif(data, tmp_path)
    assert [message.text for message in build_context(theirs.events)] == ["S", "T\n\nSUM", "Done."]
    assert (theirs.turns[0].calls[0].command, observations(theirs)) == ("ls", ["a.py"])


VALIDATE = """
import sys, pathlib, zipimport
sys.path.append(sys.argv[1])
from harbor.models.trajectories import Trajectory
print(len([Trajectory.model_validate_json(file.read_bytes()) for file in pathlib.Path(sys.argv[2]).rglob("*.json")]))
"""


@pytest.mark.slow
@pytest.mark.public_data
def test_harbors_own_models_accept_what_is_exported(compacted, public_data, tmp_path):
    masking = Edit(replacements=[Replacement(positions=[2], text="(hidden)")])
    Trajectory(task_id="edited", events=[*compacted.events[:3], masking, *compacted.events[4:]]).save(
        tmp_path / "ours/e.json"
    )
    export(tmp_path / "ours", tmp_path / "atif/ours")
    export(public_data / "trajectories", tmp_path / "atif/imported")
    argv = [sys.executable, "-c", VALIDATE, wheel_of("harbor", "0.26.0"), tmp_path / "atif"]
    assert subprocess.check_output(argv, text=True).strip() == "18"
    assert read_trajectories(tmp_path / "atif/imported") == read_trajectories(public_data / "trajectories")


@pytest.mark.public_data
def test_every_public_file_imports_and_a_continuation_is_joined_to_its_start(public_data):
    files = set((public_data / "trajectories").rglob("*.json"))
    runs = read_trajectories(public_data / "trajectories")
    assert len(files) == 17 and sorted(file for run in runs for file in run.files) == sorted(files)
    assert all(read_trajectory(file).turns for file in files)
    (handed_over,) = (run for run in runs if run.compactions)
    assert [turn.usage.input_tokens for turn in handed_over.turns] == [682, 750, 820, 1700, 850, 850, 850]
    summary = handed_over.compactions[0].summary
    assert summary.startswith("You are picking up work") and "Here are the answers" in summary
    alone = read_trajectory(handed_over.files[1])
    assert [turn.trained for turn in alone.turns] == [False, True, True, True, True]


@pytest.mark.public_data
def test_responses_items_keep_every_call_with_its_result_and_their_reward(public_data):
    for file in (public_data / "trajectories/responses_items").iterdir():
        data, run = json.loads(file.read_text()), read_trajectory(file)
        items = data["response"]["output"]
        calls = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in items if i["type"] == "function_call"]
        assert [(call.id, call.name, call.arguments) for turn in run.turns for call in turn.calls] == calls
        results = [(item["call_id"], item["output"]) for item in items if item["type"] == "function_call_output"]
        assert [(m.call_id, m.text) for m in build_context(run.events) if m.role == "tool"] == results
        assert run.reward == data["reward"] and run.task_id.partition("__")[2] in file.name
        assert all(turn.usage.estimated and "</think>" not in turn.text for turn in run.turns)
        assert any(event.exit_code for event in run.events if isinstance(event, Observation))


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("folder", "task"), [("responses_items", "getmoto__moto-7365"), ("atif", "terminus2_summarization")]
)
def test_a_run_whose_actions_would_be_skipped_is_not_replayed(public_data, folder, task):
    with pytest.raises(UserError, match="another harness's tools"):
        Replay(path=public_data / "trajectories" / folder).prepare([task])


TOOL = {
    "name": "bash",
    "description": "Runs it.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}
ITEMS = [
    {"role": "assistant", "content": [{"type": "output_text", "text": "Look."}]},
    {"type": "function_call", "call_id": "1", "name": "bash", "arguments": '{"command": "  ls"}'},
    {"type": "function_call", "call_id": "2", "name": "bash", "arguments": '{"command": "null"}'},
    {"type": "function_call_output", "call_id": "1", "output": "a.py"},
    {"type": "function_call_output", "call_id": "2", "output": "?"},
    {"type": "function_call", "call_id": "3", "name": "bash", "arguments": '{"command": "pwd"}'},
    {"type": "function_call_output", "call_id": "3", "output": "/"},
]


@pytest.fixture
def native(tmp_path):
    request = {"instructions": "Be brief.", "input": "Fix it.", "tools": [{"type": "function", **TOOL}]}
    (tmp_path / "run.json").write_text(json.dumps({"responses_create_params": request, "response": {"output": ITEMS}}))
    (trajectory,) = Files(path=tmp_path / "run.json").trajectories()
    return trajectory


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_coder", "qwen2_5", "qwen3_instruct_2507"])
def test_native_calls_are_trained_as_the_models_own_template_writes_them(native, templated, name):
    def said(text, *commands):
        calls = [{"function": {"name": "bash", "arguments": {"command": command}}} for command in commands]
        return {"role": "assistant", "content": text, "tool_calls": calls}

    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Fix it."},
        said("Look.", "  ls", "null"),
    ]
    chat += [{"role": "tool", "content": "a.py"}, {"role": "tool", "content": "?"}, said("", "pwd")]
    renderer = templated(name).renderer
    (segment,) = segments(native, renderer)
    expected = renderer.tokenizer.apply_chat_template(chat, [{"type": "function", "function": TOOL}], tokenize=False)
    assert renderer.tokenizer.decode(segment.ids) == expected.removesuffix("\n")
    first, second = (renderer.tokenizer.decode(ids) for _, ids in trained_runs(segment))
    assert first.startswith("Look.") and "  ls" in first and "pwd" in second and "a.py" not in first + second


def test_a_template_with_no_tool_calls_is_refused_and_does_not_drop_them(native, tiny_model):
    with pytest.raises(UserError, match="cannot write native tool calls"):
        segments(native, tiny_model.renderer)


def test_mini_swe_agent_2(tmp_path):
    usage = {"response": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}
    call = {"id": "c", "function": {"name": "bash", "arguments": '{"command": "false"}'}}
    messages = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "T"},
        {"role": "user", "content": "No tool calls found.", "extra": {"interrupt_type": "FormatError", **usage}},
        {"role": "assistant", "content": None, "tool_calls": [call], "extra": usage},
        {"role": "tool", "tool_call_id": "c", "content": "{}", "extra": {"returncode": 1}},
        {"role": "exit", "content": "LimitsExceeded"},
    ]
    data = {"trajectory_format": "mini-swe-agent-1.1", "messages": messages, "info": {"exit_status": "LimitsExceeded"}}
    found = parse_trajectory(data, tmp_path / "x.traj.json")
    assert (found.task_id, found.ending.status, found.events[-2].exit_code) == ("x", "step_limit", 1)
    assert [(turn.usage.input_tokens, turn.trained) for turn in found.turns] == [(9, False), (9, True)]
    assert found.turns[1].calls == (
        Call(id="c", name="bash", command="false", subshell=True, arguments={"command": "false"}, block="bash"),
    )


JUNK = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@given(st.data())
def test_a_damaged_file_is_read_or_named(tmp_path_factory, data):
    turn = Output(text="x", calls=[Call(id="1", name="bash")])
    ours = to_atif(Trajectory(task_id="t", events=[Opening(system="S", task="T"), turn, Ending(status="finished")]))
    whole = data.draw(st.sampled_from([ours, {**ours, "extra": {}}, {"input": "T", "output": ITEMS}]))
    place = whole = json.loads(json.dumps(whole))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key] and data.draw(st.integers(0, 3))):
            break
        place = place[key]
    place[key] = data.draw(JUNK)
    file = tmp_path_factory.getbasetemp() / "damaged.json"
    file.write_text(json.dumps(whole))
    try:
        assert read_trajectory(file).opening
    except UserError as error:
        assert "damaged.json" in str(error)
