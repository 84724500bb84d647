import asyncio
import dataclasses

import pytest
import torch
from transformers import AutoModelForCausalLM

from shared.agent.compaction import Fixed
from shared.agent.native import Native
from shared.errors import InfrastructureError
from shared.policy.base import Sampling
from shared.policy.endpoint import Endpoint
from shared.policy.local import Local
from shared.policy.options import Options, Unsupported
from shared.policy.vllm import Vllm
from shared.trajectory.context import build_context
from shared.trajectory.record import Observation, Output
from shared.trajectory.segments import segments
from tests.endpoint import completion, response
from tests.helpers import Scripted, ScriptedIds, make_core
from tests.shared.policy.asking import TOOLS, Heard, opened, turn

SCHEMA = {"name": "s", "schema": {"type": "object"}, "strict": True}
FORMAT = {"type": "json_schema", "json_schema": SCHEMA}
CALL = '<tool_call>\n{"name": "get", "arguments": {"key": "a END b"}}\n</tool_call>'


@pytest.fixture(scope="module")
def qwen(templated):
    return templated("qwen3")


def at(endpoint, **settings):
    return Endpoint(base_url=endpoint.url, model="m", retries=0, **settings)


def native_turn(policy, run, **options):
    core = dataclasses.replace(make_core(policy), protocol=Native(descriptions={}))
    return asyncio.run(core.next_turn(run, options=Options(**options)))


class Stopping(Scripted):
    takes_options = frozenset({"stop"})


def test_options_and_the_listener_reach_the_turn_and_not_the_summary():
    policy, run, options = Stopping(turns=["Done."]), opened(), Options(stop=["x"], seed=7)
    run.events += [Output(text="a" * 50), Observation(text="b")]
    asyncio.run(make_core(policy, Fixed(threshold=10)).next_turn(run, options=options, listener=print))
    summary, asked = policy.requests
    assert (summary.purpose, summary.options, summary.listener) == ("summary", Options(), None) and summary.seed != 7
    assert (asked.options, asked.listener, asked.seed) == (options, print, 7)


@pytest.mark.parametrize(("options", "name"), [({"top_k": 3}, "top_k"), ({"tool": "get"}, "tool_choice")])
def test_what_a_policy_cannot_do_is_refused_by_name_before_a_summary_is_paid_for(options, name):
    policy, run = Stopping(turns=["Done."]), opened(TOOLS)
    run.events += [Output(text="a" * 50), Observation(text="b")]
    with pytest.raises(Unsupported, match=f"`{name}`"):
        asyncio.run(make_core(policy, Fixed(threshold=10)).next_turn(run, options=Options(**options)))
    assert not policy.requests
    policy.check(Options(reasoning_effort="high", seed=1, top_k=-1, presence_penalty=0))


def test_chat_completions_gets_each_option_under_its_own_name(endpoint):
    endpoint.answer = lambda _: completion("a")
    plain = {"stop": ["END"], "presence_penalty": 0.5, "frequency_penalty": -1, "logit_bias": {"7": 3}, "top_k": 4}
    plain |= {"response_format": FORMAT, "reasoning_effort": "low"}
    turn(at(endpoint), opened(TOOLS), tool="get", parallel_tool_calls=False, **plain)
    turn(at(endpoint), tool_choice="none", parallel_tool_calls=False)
    first, without_tools = endpoint.requests
    of_tools = {"tool_choice": {"type": "function", "function": {"name": "get"}}, "parallel_tool_calls": False}
    assert first == first | plain | of_tools
    assert set(without_tools) == {"model", "messages", "temperature", "max_tokens", "seed"}


def test_responses_gets_its_own_forms_and_is_stopped_by_us(endpoint):
    call = {"type": "function_call", "call_id": "c", "name": "get", "arguments": "{}"}
    endpoint.answer = lambda _: response("One END two", call)
    policy = at(endpoint, api="responses")
    output = turn(policy, opened(TOOLS), tool="get", response_format=FORMAT, reasoning_effort="low", stop=["END"])
    (sent,) = endpoint.requests
    assert sent["tool_choice"] == {"type": "function", "name": "get"} and "stop" not in sent
    assert (sent["text"], sent["reasoning"]) == ({"format": {"type": "json_schema", **SCHEMA}}, {"effort": "low"})
    assert (output.text, output.stopped_at, output.calls, output.received) == ("One ", "END", (), None)
    assert output.usage.output_tokens == 10  # all that was paid for
    with pytest.raises(Unsupported, match="presence_penalty"):
        turn(policy, presence_penalty=1)


@pytest.mark.parametrize(("reported", "recorded"), [("END", "END"), (151645, ""), ("</s>", "")])
def test_the_stop_string_that_a_server_names_is_recorded_if_it_is_the_clients(endpoint, reported, recorded):
    endpoint.answer = [answer := completion("One ")]
    answer[2]["choices"][0]["stop_reason"] = reported
    assert turn(at(endpoint), stop=["END"]).stopped_at == recorded


def test_a_servers_refusal_names_the_option_and_not_the_server_and_a_refused_hint_is_dropped(endpoint):
    def strict(body):
        unknown = set(body) & {"top_k", "reasoning_effort"}
        return (400, {}, {"error": f"Unrecognized request argument supplied: {min(unknown)}"}) if unknown else "Yes."

    endpoint.answer, policy = strict, at(endpoint)
    for _ in range(4):  # and no number of them makes it suspect the run's settings
        with pytest.raises(Unsupported, match="`top_k`") as refusal:
            turn(policy, top_k=5, stop=["x"], reasoning_effort="low")
    assert "127.0.0.1" not in str(refusal.value)
    assert turn(policy, reasoning_effort="low").text == "Yes."
    endpoint.answer = lambda _: (400, {}, {"error": "Roles must alternate."})
    with pytest.raises(InfrastructureError):
        turn(at(endpoint), top_k=5)


def test_a_stop_string_ends_the_ids_with_the_one_that_completes_it_and_the_next_prompt_extends_them(qwen):
    said = "<think>\nNot at END yet.\n</think>\n\nÉcho yes END and more"
    policy, run = ScriptedIds(model=qwen, outputs=[said, "Next."]), opened()
    output = native_turn(policy, run, stop=["more", "END"])
    assert (output.reasoning, output.text, output.stopped_at) == ("Not at END yet.", "Écho yes ", "END")
    decode, ids = qwen.renderer.tokenizer.decode, list(output.sample.ids)
    assert "yes END" in decode(ids) and "yes END" not in decode(ids[:-1]) and not output.cut_off
    assert len(ids) == len(output.sample.logprobs) == output.usage.output_tokens
    run.events.append(Observation(text="Go on."))
    native_turn(policy, run)
    (segment,) = segments(run, qwen.renderer)
    assert segment.ids[: len(policy.prompts[1])] == policy.prompts[1]
    assert policy.prompts[1][: len(policy.prompts[0]) + len(ids) + 1] == [*policy.prompts[0], *ids, qwen.stop_ids[0]]


def test_a_stop_string_does_not_break_a_call_and_only_one_is_made_if_so_asked(qwen):
    policy = ScriptedIds(model=qwen, outputs=[f"Now.\n{CALL}\n{CALL}"] * 3)
    both = native_turn(policy, opened(TOOLS), stop=["END"])
    one = native_turn(policy, opened(TOOLS), parallel_tool_calls=False)
    none = native_turn(policy, opened(TOOLS), tool_choice="none")
    assert [(output.text, len(output.calls)) for output in (both, one, none)] == [("Now.", 2), ("Now.", 1), ("Now.", 0)]
    assert qwen.renderer.tokenizer.decode(one.sample.ids) == f"Now.\n{CALL}"


@pytest.mark.parametrize(
    ("template", "options", "start", "rest"),
    [
        ("qwen3", {"tool": "get"}, '<tool_call>\n{"name": "get",', ' "arguments": {}}\n</tool_call>'),
        ("qwen3", {"tool_choice": "required"}, '<tool_call>\n{"name": "', 'get", "arguments": {}}\n</tool_call>'),
        ("qwen3_6", {"tool": "get"}, "<tool_call>\n<function=get>\n", "</function>\n</tool_call>"),
    ],
)
@pytest.mark.slow
def test_a_required_call_is_begun_for_the_model_and_that_part_is_not_trained(templated, template, options, start, rest):
    model, run = templated(template), opened(TOOLS)
    policy, decode = ScriptedIds(model=model, outputs=[rest]), model.renderer.tokenizer.decode
    output = native_turn(policy, run, **options)
    assert decode(policy.prompts[0]).endswith(start) and (output.text, output.calls[0].name) == ("", "get")
    (segment,) = segments(run, model.renderer)
    assert decode([token for token, mask in zip(segment.ids, segment.mask, strict=True) if mask]) == rest + "<|im_end|>"
    run.events[1] = output.model_copy(update={"sample": None})  # as a model with another vocabulary sees it
    assert decode(segments(run, model.renderer)[0].ids) == decode(segment.ids)
    with pytest.raises(Unsupported, match="does not define"):
        native_turn(policy, opened(TOOLS), tool="absent")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"repetition_penalty": 1.7}, {"repetition_penalty": 1.7}),
        ({"logit_bias": {9: 3.0, 20: 3.1}}, {"sequence_bias": [[[9], 3.0], [[20], 3.1]]}),
    ],
)
def test_local_options_draw_what_transformers_draws(tiny_model, ours, theirs):
    policy, prompt = Local(model=tiny_model, device="cpu"), tiny_model.renderer.prompt(build_context(opened().events))
    network = tiny_model.load(AutoModelForCausalLM)
    expected = network.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False, **theirs)[0, len(prompt) :]
    assert turn(policy).sample.ids != turn(policy, **ours).sample.ids == tuple(expected.tolist())


def test_local_penalties_and_cut_offs(tiny_model):
    policy, hot = Local(model=tiny_model, device="cpu"), Sampling(temperature=2, max_tokens=16)
    greedy = turn(policy).sample.ids
    assert len(set(greedy)) < len(greedy)
    for penalty in ("presence_penalty", "frequency_penalty"):
        ids = turn(policy, **{penalty: 2}).sample.ids
        assert len(set(ids)) == len(ids)
    assert turn(policy, sampling=hot, top_k=1).sample.ids == greedy != turn(policy, sampling=hot).sample.ids
    assert turn(policy, sampling=hot, min_p=1).sample.ids == greedy
    for options in ({"response_format": FORMAT}, {"logit_bias": {10**6: 1}}):
        with pytest.raises(Unsupported, match=min(options)):
            turn(policy, **options)


@pytest.mark.slow
def test_vllm_gets_the_options_and_json_is_not_taken_for_reasoning(templated, endpoint):
    model = templated("qwen3_6")
    ids = [*model.renderer.tokenizer.encode("{}"), *model.stop_ids]

    def answer(body):
        choice = {"token_ids": ids, "logprobs": {"token_logprobs": [0] * len(ids)}, "finish_reason": "stop"}
        return 200, {}, {"choices": [choice], "usage": {"prompt_tokens": len(body["prompt"])}}

    endpoint.answer, policy = answer, Vllm(model=model, base_url=endpoint.url)
    output = turn(policy, listener=Heard(), response_format=FORMAT, presence_penalty=1)
    turn(policy, opened(TOOLS), tool_choice="none")
    first, second = endpoint.requests
    assert model.renderer.opens_reasoning and (output.reasoning, output.text.strip()) == ("", "{}")
    assert (first["response_format"], first["presence_penalty"], first["frequency_penalty"]) == (FORMAT, 1, 0)
    assert second["logit_bias"] == {str(model.renderer.tokenizer.convert_tokens_to_ids("<tool_call>")): -100}
