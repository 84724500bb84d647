import asyncio
import json
import threading
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.errors import InfrastructureError
from shared.policy.base import Sampling, TooLong
from shared.policy.endpoint import Endpoint
from shared.policy.local import Local
from shared.policy.options import Unsupported
from shared.policy.teller import Teller
from shared.policy.vllm import Vllm
from shared.trajectory.reasoning import split_reasoning
from tests.endpoint import completion, response
from tests.helpers import ScriptedIds
from tests.loopback import LoopbackServer, QuietHandler
from tests.shared.policy.asking import TOOLS, Heard, finish, opened, request, turn

USAGE = {"choices": [], "usage": completion("")[2]["usage"]}


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def streamed(*events):
    return 200, {"Content-Type": "text/event-stream"}, sse(*events)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def texts(*pieces):
    return streamed(*(chunk(content=piece) for piece in pieces), chunk("stop"), USAGE)


def at(server, retries=0, **settings):
    return Endpoint(base_url=server.url, model="m", retries=retries, **settings)


PARTS = ["\n", "\n\n", " ", "Hm.", "so", "é", "<", "EN", "END", "<tool_call>", "<think>", "```", "`", "think>"]
stretches = st.lists(st.sampled_from(PARTS), max_size=5).map("".join)


@settings(max_examples=300)
@given(st.sampled_from(["", "<think>", "\n<think>\n"]), stretches, stretches, st.booleans(), st.integers(1, 9))
def test_what_is_told_is_a_start_of_the_whole_reply_however_that_is_cut(start, thought, rest, is_open, size):
    reply, heard = f"{start}{thought}</think>{rest}", Heard()
    teller = Teller(heard, is_open, ["END", "<tool_call>"])
    for place in range(0, len(reply), size):
        teller.add(reply[place : place + size])
    reasoning, text = split_reasoning(reply, is_open)
    assert reasoning.startswith(heard.of("reasoning")) and text.startswith(heard.of("text"))
    assert not any(mark in heard.of("text") for mark in ("END", "<tool_call>", "<think>", "</think>"))


@pytest.mark.slow
def test_ids_are_told_as_whole_characters_with_no_tag_call_or_stop_string(templated):
    model = templated("qwen3")
    call = '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'
    for ending in ("\nEND more", f"\n{call}", ""):
        said, heard = f"<think>\nÜber 1 < 2.\n</think>\n\n🦩 ENsure 日本{ending}", Heard()
        policy = ScriptedIds(model=model, outputs=[said, said])
        output = turn(policy, opened(TOOLS), heard, stop=["END"])
        assert (heard.of("reasoning"), heard.of("text")) == ("Über 1 < 2.", "🦩 ENsure 日本") and len(heard) > 10
        assert output == turn(policy, opened(TOOLS), stop=["END"])


def test_a_chat_stream_gives_the_output_of_the_whole_answer(endpoint):
    signed = {"id": "a", "type": "function", "extra_content": {"google": {"thought_signature": "S"}}}
    other = {"id": "b", "type": "function", "function": {"name": "get_all", "arguments": "{}"}}
    detail = {"type": "reasoning.text", "index": 0}
    calls = [signed | {"function": {"name": "get", "arguments": '{"k": 1}'}}, other]
    details = [detail | {"text": "Hm, so.", "signature": "X"}]
    endpoint.answer = [
        streamed(
            chunk(role="assistant", content="", reasoning="Hm,", reasoning_details=[detail | {"text": "Hm,"}]),
            chunk(role="assistant", reasoning=" so.", reasoning_details=[detail | {"text": " so.", "signature": "X"}]),
            chunk(content="Look", reasoning=None),
            chunk(content=" here."),
            chunk(tool_calls=[signed | {"index": 0, "function": {"name": "get", "arguments": '{"k"'}}]),
            chunk(tool_calls=[other | {"index": 1}]),
            chunk(tool_calls=[{"index": 0, "id": None, "function": {"arguments": ": 1}"}}]),
            chunk("tool_calls"),
            USAGE,
        ),
        completion("Look here.", role="assistant", reasoning="Hm, so.", reasoning_details=details, tool_calls=calls),
    ]
    assert turn(at(endpoint), opened(TOOLS), heard := Heard()) == turn(at(endpoint), opened(TOOLS))
    assert heard == [("reasoning", "Hm,"), ("reasoning", " so."), ("text", "Look"), ("text", " here.")]
    assert [body.get("stream_options") for body in endpoint.requests] == [{"include_usage": True}, None]


def test_calls_that_all_have_one_index_and_reasoning_in_parts(endpoint):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in ("get", "get_all")]
    thoughts = [[{"type": "thinking", "thinking": [{"type": "text", "text": text}]}] for text in ("Hm,", " so.")]
    pieces = [chunk(content=piece) for piece in ("", *thoughts, "Lo", "ok.")]
    endpoint.answer = [streamed(*pieces, *(chunk(tool_calls=[call]) for call in calls), chunk("tool_calls"))]
    output = turn(at(endpoint), opened(TOOLS), Heard())
    assert (output.reasoning, output.text) == ("Hm, so.", "Look.")
    assert [call.name for call in output.calls] == ["get", "get_all"]


def test_a_responses_stream_gives_the_output_of_the_whole_answer_and_no_stop_string(endpoint):
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]}
    whole = response(thought, "One.", "Two END three")
    pieces = [(1, "One."), (2, "Two E"), (2, "ND three")]
    events = [{"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "Hm."}]
    events += [{"type": "response.output_text.delta", "output_index": item, "delta": text} for item, text in pieces]
    endpoint.answer = [streamed(*events, {"type": "response.completed", "response": whole[2]}), whole]
    policy, heard = at(endpoint, api="responses"), Heard()
    assert turn(policy, listener=heard, stop=["END"]) == turn(policy, stop=["END"])
    assert (heard.of("reasoning"), heard.of("text")) == ("Hm.", "One.\n\nTwo")
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
    endpoint.answer = lambda body: (
        streamed({"type": "response.failed", "response": {"error": error}}) if body.get("stream") else "OK"
    )
    with pytest.raises(TooLong):
        turn(policy, listener=Heard())


def test_once_a_server_has_shown_that_it_opens_the_reasoning_that_is_not_told_as_text(endpoint):
    endpoint.answer, policy = lambda _: texts("Hm.", "\n</think>\n\n", "Yes."), at(endpoint)
    second = Heard()
    outputs = [turn(policy, listener=heard) for heard in (Heard(), second)]
    assert {(output.reasoning, output.text) for output in outputs} == {("Hm.", "Yes.")}
    assert second == [("reasoning", "Hm."), ("text", "Yes.")]


def test_a_broken_stream_is_tried_again_only_if_nothing_was_told(endpoint):
    endpoint.answer = [streamed(chunk(content="<thi"), {"error": {"message": "Overloaded"}}), texts("Yes.")]
    assert turn(at(endpoint, retries=1), listener=(heard := Heard())).text == heard.of("text") == "Yes."
    endpoint.answer = [streamed(chunk(content="Half")), texts("Yes.")]
    with pytest.raises(InfrastructureError, match="broke off"):
        turn(at(endpoint, retries=1), listener=Heard())
    assert len(endpoint.requests) == 3


def test_a_refusal_inside_a_stream_is_not_tried_again(endpoint):
    endpoint.answer = [streamed({"error": {"message": "Grammar error: Invalid type", "code": 400}})]
    with pytest.raises(Unsupported, match="response_format"):
        turn(at(endpoint, retries=1), listener=Heard(), response_format={"type": "json_object"})


@contextmanager
def endless(events):
    """A server that sends `events(request)` and then nothing. Gives it, and an event for when its client hangs up."""
    hung_up = threading.Event()

    class Handler(QuietHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(sse(*events(body)))
            self.rfile.read()
            hung_up.set()

    with LoopbackServer(Handler, "/v1") as server:
        yield server, hung_up


async def leave_at_the_first_piece(policy, **asked):
    work = asyncio.create_task(policy.reply(request(listener=lambda *piece: work.cancel(), **asked)))
    await asyncio.wait([work])
    assert work.cancelled()


def test_an_endpoint_is_hung_up_on_when_the_listener_leaves_or_the_time_is_over():
    with endless(lambda _: [chunk(content="Hi")]) as (server, hung_up):

        async def go(policy):
            await leave_at_the_first_piece(policy)
            assert await asyncio.to_thread(hung_up.wait, 60)  # while the client is still open

        finish(policy := at(server), go(policy))
        with pytest.raises(InfrastructureError, match=r"0\.2 s|timed out"):
            turn(at(server, timeout=0.2), listener=Heard())


def test_vllm_is_hung_up_on_at_a_stop_string(tiny_model):
    ids = tiny_model.renderer.tokenizer.encode("ab.cd", add_special_tokens=False)

    def events(body):
        for part in (ids[:1], ids[1:]):
            choice = {"token_ids": part, "logprobs": {"token_logprobs": [-1.0] * len(part)}, "finish_reason": None}
            yield {"choices": [choice], "usage": {"prompt_tokens": len(body["prompt"])}}

    with endless(events) as (server, hung_up):
        output = turn(Vllm(model=tiny_model, base_url=server.url), listener=(heard := Heard()), stop=["."])
        assert hung_up.wait(60)
    assert (output.text, heard.of("text"), output.sample.ids) == ("ab", "ab", tuple(ids[:3]))


def test_a_local_model_streams_what_it_would_have_said_and_stops_when_nobody_listens(tiny_model):
    policy, heard, warm = Local(model=tiny_model, device="cpu", cache_gb=0), Heard(), Sampling(max_tokens=16)
    whole = turn(policy, sampling=warm)
    assert turn(policy, listener=heard, sampling=warm) == whole and len(heard) > 3
    assert whole.text.startswith(heard.of("text"))
    stopped = turn(policy, sampling=warm, stop=[stop := whole.text[5:7]])
    assert stopped.text == whole.text.partition(stop)[0] and 0 < len(stopped.sample.ids) < len(whole.sample.ids)
    assert stopped.sample.logprobs == whole.sample.logprobs[: len(stopped.sample.ids)]
    passes = []
    policy.generator.model.register_forward_hook(lambda *_: passes.append(1))

    async def go():
        never_ends = dict.fromkeys(tiny_model.stop_ids, -100)
        await leave_at_the_first_piece(policy, sampling=Sampling(max_tokens=5000), logit_bias=never_ends)
        await policy.generator.use_model(lambda: None)

    asyncio.run(go())
    assert len(passes) < 5000
