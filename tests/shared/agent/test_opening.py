"""A task's own chat messages: a system message and examples before the request."""

import asyncio
import json

import pytest

from shared.agent.compaction import Auto, Compaction
from shared.agent.loop import run_agent
from shared.policy.endpoint import Endpoint
from shared.trajectory.formats.atif import from_atif, to_atif
from shared.trajectory.record import Example, Trajectory
from shared.trajectory.segments import segments
from tests.helpers import COMPACT, Scripted, ScriptedIds, make_core
from tests.shared.trajectory.test_segments import trained_runs

EXAMPLES = Example(user="1 + 1?", assistant="2"), Example(user="2 + 2?", assistant="4")
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "1 + 1?"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "2 + 2?"},
    {"role": "assistant", "content": "4"},
    {"role": "user", "content": "3 + 3?"},
]


def play(policy, has_shell=False):
    core = make_core(policy)
    run = Trajectory(task_id="t", events=[core.opening("3 + 3?", has_shell, "Be brief.", EXAMPLES)])
    asyncio.run(run_agent(core, run, None))
    return run


@pytest.mark.parametrize(("api", "field"), [("chat", "messages"), ("responses", "input")])
def test_an_endpoint_gets_the_messages_as_they_are(endpoint, api, field):
    endpoint.answer = ["6"]
    run = play(Endpoint(base_url=endpoint.url, model="m", api=api))
    assert endpoint.requests[0][field] == MESSAGES
    assert [turn.text for turn in run.turns] == ["6"]


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3"])
@pytest.mark.slow
def test_a_local_model_gets_what_its_template_writes_and_only_its_own_reply_is_trained(templated, template):
    policy = ScriptedIds(model=templated(template), outputs=["6"])
    run, renderer = play(policy), policy.model.renderer
    text = renderer.tokenizer.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True)
    prompt = renderer.tokenizer.encode(text, add_special_tokens=False)
    (segment,) = segments(run, renderer)
    assert trained_runs(segment) == [(prompt, list(run.turns[0].sample.ids))]


def test_they_outlast_a_compaction_and_our_instructions_follow_the_tasks_own():
    policy = Scripted(turns=[COMPACT, "6"])
    play(policy, has_shell=True)
    system, *examples, task = (message.text for message in policy.requests[-1].context)
    assert system == "Be brief.\n\nUse bash.\n\nOr compact."
    assert examples == ["1 + 1?", "2", "2 + 2?", "4"]
    assert task == "3 + 3?\n\n# Auto Context Summary\nSUMMARY"


@pytest.mark.parametrize("system", ["", "Be brief.", "Be brief.\n\n"])
def test_other_tools_can_be_offered_with_the_same_messages(system):
    plain, auto = (make_core(Scripted(turns=[]), compaction) for compaction in (Compaction(), Auto()))
    before, after = (core.opening("T", True, system, EXAMPLES) for core in (plain, auto))
    assert auto.offering(before, Auto().tools(auto.prompts)) == after
    assert after.system.startswith(system)


def test_an_export_holds_them_and_no_reader_of_it_trains_on_them(tmp_path):
    run = play(Scripted(turns=["6"]))
    data = json.loads(json.dumps(to_atif(run)))
    assert [step["message"] for step in data["steps"]] == [*(message["content"] for message in MESSAGES), "6"]
    assert from_atif(data, tmp_path) == run
    del data["extra"]
    assert [turn.text for turn in from_atif(data, tmp_path).turns if turn.trained] == ["6"]
