"""What the gateway stores, what it pays for, and what a kill or damage costs."""

import asyncio
import contextlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.agent.compaction import Auto, Fixed, MemoryWriter
from shared.errors import InfrastructureError, UserError
from shared.gateway import store as store_module
from shared.gateway.chat import Chat, history_of
from shared.gateway.inner import Inquiry, Reply
from shared.gateway.relay import Relay
from shared.gateway.resent import Reader
from shared.gateway.store import Store
from shared.policy.base import Policy
from shared.run.folder import RunFolder
from shared.trajectory.reading import read_trajectories
from shared.trajectory.record import NO_NAME, Memory, Output
from tests.helpers import COMPACT, make_core, observations
from tests.shared.gateway.serving import LET_IN, SUMMARY_REQUEST, in_process, in_thread
from tests.shared.gateway.test_gateway import FIXED, fresh_summaries, user
from tests.shared.gateway.test_long_histories import answer, assistant, talk


class Numbering(Policy):
    """No two of its outputs are alike. A token is a character."""

    requests: list = []  # noqa: RUF012
    before: object = None  # is called with each request, and may give the reply's text

    def count(self, trajectory, context, prefill=""):
        return sum(len(message.text) for message in context)

    async def reply(self, request):
        self.requests.append(request)
        text = f"{request.purpose}-{len(self.requests)}."
        await asyncio.sleep(0.001)
        return Output(text=(self.before and self.before(request)) or text)

    @property
    def summaries(self):
        return sum(request.purpose == "summary" for request in self.requests)


def core_of(policy, threshold=500, **options):
    return make_core(policy, Fixed(threshold=threshold, keep_turns=0, **options), max_steps=10**6)


@contextlib.contextmanager
def relayed(core, folder):
    """A function that sends histories to one gateway all at once, and gives the replies' texts."""
    with contextlib.closing(Store(RunFolder(folder))) as store, asyncio.Runner() as runner:
        relay, reader = Relay(core, store, 8, 4), Reader()

        async def at_once(histories):
            read = [reader.read(Chat, json.dumps({"messages": messages}).encode())[1] for messages in histories]
            return await asyncio.gather(*(relay.answer(Inquiry(history), Reply()) for history in read))

        yield lambda *histories: [reply.text for reply in runner.run(at_once(histories))]


def converse(send, turns, tries=1):
    messages = [user("T")]
    for number in range(turns):
        replies = [send(messages)[0] for _ in range(tries)]
        messages += [assistant(replies[-1]), user(f"result {number} ".ljust(100, "x"))]
    return messages


def log_in(folder):
    (file,) = folder.glob("trajectories/*.jsonl")
    return file


LONG = [user("T"), *talk(100)]


@pytest.fixture(scope="module")
def summaries_of_long(tmp_path_factory):
    with relayed(core_of(policy := Numbering()), tmp_path_factory.mktemp("alone")) as send:
        send(LONG)
    assert policy.summaries >= 19
    return policy.summaries


@pytest.mark.slow
@pytest.mark.parametrize("tries", [1, 2])
@pytest.mark.parametrize("few", [30, pytest.param(100, marks=pytest.mark.soak)])
def test_ten_times_the_turns_take_ten_times_the_bytes_and_none_is_written_twice(few, tries, tmp_path):
    def written(turns):
        folder, seen = tmp_path / str(turns), [b""]

        def watched(messages):
            replies = send(messages)
            if len(messages) % 50 == 1:
                seen.append(log_in(folder).read_bytes())
                assert seen[-1].startswith(seen[-2])
            return replies

        with relayed(core_of(Numbering(), threshold=2000), folder) as send:
            converse(watched, turns, tries)
        assert log_in(folder).read_text().count("result 7 ") == 1
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    assert written(10 * few) <= 11 * written(few)


def test_a_first_request_that_is_retried_stores_its_task_once(tmp_path):
    with relayed(core_of(Numbering()), tmp_path) as send:
        send(*[[user("THE DOCUMENT")]] * 3)
    assert log_in(tmp_path).read_text().count("THE DOCUMENT") == 1
    assert [trajectory.opening.task for trajectory in read_trajectories(tmp_path)] == ["THE DOCUMENT"] * 3


@settings(max_examples=25, deadline=None)
@given(steps=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 400), st.booleans()), min_size=1, max_size=12))
def test_each_trajectory_reads_back_as_the_model_saw_it_whatever_is_retried_or_edited(steps, tmp_path_factory):
    """A step goes on from one of the latest replies, perhaps after a restart."""
    folder, seen = tmp_path_factory.mktemp("tree"), {}

    def note(request):
        seen[request.trajectory.repeat] = list(request.trajectory.events)

    core, answered = core_of(Numbering(before=note)), []
    with contextlib.ExitStack() as stack:
        send = stack.enter_context(relayed(core, folder))
        answered.append([user("T"), assistant(*send([user("T")]))])
        for back, size, restart in steps:
            if restart:
                send = stack.enter_context(relayed(core, folder))
            messages = [*answered[-1 - min(back, len(answered) - 1)], user("x" * (size // 200 * 300 + 1))]
            answered.append([*messages, assistant(*send(messages))])
    stored = read_trajectories(folder)
    assert {trajectory.repeat: trajectory.events[:-2] for trajectory in stored} == seen
    leaves = [one for one in answered if not any(other[: len(one)] == one != other for other in answered)]
    assert sorted([turn.text for turn in trajectory.turns] for trajectory in stored) == sorted(
        [message["content"] for message in leaf[1::2]] for leaf in leaves
    )


@pytest.mark.slow
def test_a_kill_while_a_history_is_taken_up_loses_only_the_summary_under_way(endpoint, tmp_path):
    body = {"messages": [user("T"), *[assistant("Go on."), user("x" * 6000)] * 19]}
    twelfth, killed = threading.Event(), threading.Event()

    def stall(request):
        if len(endpoint.requests) == 12:
            twelfth.set()
            killed.wait(60)
        return fresh_summaries(request)

    def send(url):
        return httpx.post(f"{url}/chat/completions", json=body, headers=LET_IN, timeout=60)

    endpoint.answer, arguments = stall, (*endpoint.as_policy(), *FIXED)
    with ThreadPoolExecutor() as pool, in_process(*arguments, f"run_dir={tmp_path}") as (url, _):
        pool.submit(send, url)
        assert twelfth.wait(60)
    killed.set()
    assert len(read_trajectories(tmp_path)[0].compactions) == 11
    with in_thread(tmp_path, *arguments) as url:
        send(url).raise_for_status()
    (trajectory,) = read_trajectories(tmp_path)
    asked = sum(SUMMARY_REQUEST in json.dumps(request) for request in endpoint.requests)
    assert (len(trajectory.compactions), asked) == (19, 20)


def test_a_summary_is_on_disk_before_the_turn_that_follows_it_is_asked_for(tmp_path):
    def kill(request):
        if request.purpose == "turn" and request.trajectory.compactions:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    with relayed(core_of(Numbering(before=kill)), tmp_path / "run") as send:
        messages = [*converse(send, 1), assistant("A"), user("x" * 600)]
        send(messages)
    with relayed(core_of(policy := Numbering()), tmp_path / "killed") as send:
        send(messages)
    assert policy.summaries == 0 and "summary-2." in policy.requests[0].context[-1].text


@pytest.mark.parametrize(
    "others", [[LONG], [LONG] * 5, [LONG[:101]], [[*LONG, assistant("A"), user("B")]]], ids=lambda each: str(len(each))
)
def test_requests_that_come_at_once_pay_once_for_the_summaries_that_they_share(others, summaries_of_long, tmp_path):
    with relayed(core_of(policy := Numbering()), tmp_path) as send:
        replies = send(LONG, *others)
    assert policy.summaries == summaries_of_long and len(set(replies)) == 1 + len(others)
    last_turns = {trajectory.turns[-1].text for trajectory in read_trajectories(tmp_path)}
    assert last_turns >= set(replies)


def test_a_summary_that_the_model_calls_for_in_two_requests_at_once_is_paid_for_once(tmp_path):
    def compact_once(request):
        due = request.purpose == "turn" and request.trajectory.turns and not request.trajectory.compactions
        return COMPACT if due else None

    with relayed(make_core(policy := Numbering(before=compact_once), Auto()), tmp_path) as send:
        messages = converse(send, 1)
        replies = send(messages, messages)
    stored = read_trajectories(tmp_path)
    assert policy.summaries == 1 and len(set(replies)) == 2
    assert {trajectory.turns[-1].text for trajectory in stored} == {*replies, COMPACT}  # every call is on record


def test_a_request_that_waited_for_one_that_failed_writes_the_summary_itself(summaries_of_long, tmp_path):
    def fail_once(request):
        if len(policy.requests) == 5:
            raise InfrastructureError("down")

    core = core_of(policy := Numbering(before=fail_once))

    async def both():
        relay = Relay(core, Store(RunFolder(tmp_path)), 2, 1)
        requests = (relay.answer(Inquiry(history_of(LONG)), Reply()) for _ in range(2))
        return await asyncio.gather(*requests, return_exceptions=True)

    assert {type(result) for result in asyncio.run(both())} == {InfrastructureError, Output}
    assert policy.summaries == summaries_of_long + 1


@pytest.mark.parametrize("lost", [1, 40, 300])
def test_a_torn_last_write_loses_nothing_else(lost, tmp_path):
    with relayed(core_of(policy := Numbering()), tmp_path) as send:
        messages, paid = converse(send, 8), policy.summaries
        whole = log_in(tmp_path).read_bytes()
        log_in(tmp_path).write_bytes(whole[:-lost])
        assert len(read_trajectories(tmp_path)[0].turns) == 7
        send(messages)
    (trajectory,) = read_trajectories(tmp_path)
    assert len(trajectory.turns) == 9 and policy.summaries == paid == len(trajectory.compactions) > 0
    assert observations(trajectory) == [message["content"] for message in messages[2::2]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [lines[0], b"\0\xff\n", *lines[2:]],
        lambda lines: lines[1:],
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: [*lines, b"[]\n"],
    ],
    ids=["garbled", "no_first_line", "a_line_gone", "not_a_line"],
)
def test_a_damaged_conversation_is_set_aside_and_taken_up_afresh(damage, tmp_path):
    with relayed(core_of(Numbering()), tmp_path) as send:
        messages = converse(send, 8)
        damaged = b"".join(damage(log_in(tmp_path).read_bytes().splitlines(keepends=True)))
        log_in(tmp_path).write_bytes(damaged)
        with pytest.raises(UserError, match=r"jsonl, line \d+ is damaged"):
            read_trajectories(tmp_path)
        send(messages)
    assert [file.read_bytes() for file in tmp_path.glob("damaged/*")] == [damaged]
    assert [len(trajectory.turns) for trajectory in read_trajectories(tmp_path)] == [9]


class Noting(MemoryWriter):
    def prepare(self, policy):
        pass

    def outline(self, trajectory, summary, kept):
        return Memory(name=NO_NAME, slots=1)

    async def write(self, policy, trajectory, summary, kept):
        return Memory(name=trajectory.attach(summary.encode()), slots=1)


def test_a_conversation_that_has_lost_its_memory_is_taken_up_afresh(tmp_path):
    def read_memory(request):
        if request.memory:
            assert request.trajectory.attached(request.memory)

    with relayed(core_of(Numbering(before=read_memory), memory=Noting()), tmp_path) as send:
        messages = converse(send, 8)
        (memory,) = tmp_path.glob("trajectories/*.safetensors")
        memory.unlink()
        send(messages)
    (trajectory,) = read_trajectories(tmp_path)
    assert trajectory.attached(trajectory.memories[0]).decode() == trajectory.compactions[0].summary


def test_a_conversation_that_is_deleted_during_a_request_is_stored_whole(tmp_path):
    def delete(request):
        if len(request.trajectory.turns) == 3:
            shutil.rmtree(tmp_path / "trajectories")

    with relayed(core_of(Numbering(before=delete)), tmp_path) as send:
        converse(send, 8)
    assert [len(trajectory.turns) for trajectory in read_trajectories(tmp_path)] == [8]


def test_a_conversation_that_has_left_memory_is_found_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "IN_MEMORY", 1)
    with relayed(core_of(policy := Numbering()), tmp_path) as send:
        send(LONG)
        paid = policy.summaries
        for task in "ABC":
            send([user(task)])
        send(LONG)
    assert policy.summaries == paid


def test_a_history_with_other_tools_gets_a_trajectory_of_its_own(tmp_path):
    core = core_of(Numbering())
    for name in ("one", "two"):
        answer(core, tmp_path, LONG[:5], [{"type": "function", "function": {"name": name}}])
    assert [trajectory.opening.tools for trajectory in read_trajectories(tmp_path)] == [("one",), ("two",)]
