import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.agent.compaction import Auto, Compaction, Fixed, Ignored
from shared.agent.loop import run_agent
from shared.agent.self_compact import SelfCompact
from shared.run.results import Result, summarise
from shared.sandbox.base import CommandResult
from shared.trajectory.cost import Pricing
from shared.trajectory.record import Output, Trajectory
from tests.helpers import COMPACT, PROMPTS, Scripted, bash, make_core


class Echo:
    """A command is a number, and prints that many characters after its own."""

    async def run(self, command, timeout, limit):
        return CommandResult(f"{command}:{'x' * int(command)}".encode(), 0)


def play(policy, compaction, task="THE TASK", **limits):
    core = make_core(policy, compaction, **limits)
    trajectory = Trajectory(task_id="task", events=[core.opening(task, has_shell=True)])
    asyncio.run(run_agent(core, trajectory, Echo()))
    return trajectory


def texts(request):
    return [message.text for message in request.context]


def test_compact_leaves_the_opening_one_summary_and_the_latest_turns():
    policy = Scripted(turns=[bash(1), bash(2), bash(3), COMPACT, bash(4), COMPACT, "Done."])
    trajectory = play(policy, Auto(keep_turns=2))
    head = ["Use bash.\n\nOr compact.", "THE TASK\n\n# Auto Context Summary\nSUMMARY"]
    assert texts(policy.requests[4])[-2:] == [COMPACT, "Sum up."]
    assert texts(policy.requests[5]) == [*head, bash(2), "2:xx", bash(3), "3:xxx"]
    assert texts(policy.requests[-1]) == [*head, bash(3), "3:xxx", bash(4), "4:xxxx"]
    assert [compaction.proactive for compaction in trajectory.compactions] == [True, True]


@pytest.mark.parametrize(("window", "trigger"), [(262_144, 16_384), (16_384, 12_288), (128, 96)])
def test_fixed_fires_at_16k_or_three_quarters_of_the_window(window, trigger):
    assert Fixed().trigger(window) == trigger


def test_fixed_fires_at_its_threshold_and_not_before():
    for size, compactions in ((64, 0), (65, 1)):  # the opening has 17 characters, the turn 14, its result 3 + size
        trajectory = play(Scripted(turns=[bash(size), "Done."]), Fixed(threshold=99))
        assert len(trajectory.compactions) == compactions


def test_the_fallback_saves_a_rollout_that_would_overflow():
    turns = [bash(50)] * 10 + ["Done."]
    assert play(Scripted(turns=turns), Compaction(), context_window=400).ending.status == "context_limit"
    assert play(Scripted(turns=turns), Auto(fallback=False), context_window=400).ending.status == "context_limit"
    saved = play(Scripted(turns=turns), Auto(), context_window=400)
    assert saved.ending.status == "finished" and not any(compaction.proactive for compaction in saved.compactions)


def test_a_result_that_jumps_past_the_window_is_kept_and_not_summarised():
    policy = Scripted(turns=[bash(200), bash(250), "Done."])
    assert play(policy, Auto(keep_turns=0), context_window=400).ending.status == "finished"
    assert "250:" not in "".join(texts(policy.requests[2])) and texts(policy.requests[3])[-1].startswith("250:")


def test_ignored_offers_compact_and_keeps_the_history():
    policy = Scripted(turns=[bash(1), COMPACT, "Done."])
    trajectory = play(policy, Ignored())
    assert not trajectory.compactions and len(trajectory.outputs) == 3
    assert texts(policy.requests[-1]) == [
        "Use bash.\n\nOr compact.",
        "THE TASK",
        bash(1),
        "1:x",
        COMPACT,
        PROMPTS.compact_ignored,
    ]


@pytest.mark.parametrize("summary", ["", " \n", "# Auto Context Summary\n"])
@pytest.mark.parametrize("compaction", [Auto(keep_turns=0), Fixed(threshold=20, keep_turns=0)])
def test_an_empty_summary_loses_nothing_and_is_recorded(summary, compaction):
    policy = Scripted(turns=[bash(1), COMPACT, "Done."], summary=summary)
    trajectory = play(policy, compaction)
    assert not trajectory.compactions and "1:x" in texts(policy.requests[-1])
    assert {output.error for output in trajectory.outputs if output.purpose == "summary"} == {PROMPTS.summary_failed}


@pytest.mark.parametrize(
    "summary",
    [
        "Let me run the tests.\n" + bash("pytest"),
        "The cause is the parser.\nI will fix it:\n" + bash("cat > a.md <<E\n# A\n- b\n- c\nE") + "\nThen test.",
        "# Auto Context Summary\n" + bash("ls"),
        COMPACT,
        'One more look.\n<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>',
        Output(prefill="# Auto Context Summary\n", text="# Auto Context Summary\nFirst, look.\n" + bash("ls")),
    ],
)
@pytest.mark.parametrize("compaction", [Auto(keep_turns=0), Fixed(threshold=20, keep_turns=0)])
def test_an_action_in_place_of_a_summary_loses_nothing(summary, compaction):
    policy = Scripted(turns=[bash(1), COMPACT, "Done."]).model_copy(update={"summary": summary})
    trajectory = play(policy, compaction)
    assert not trajectory.compactions and "1:x" in texts(policy.requests[-1])
    assert {output.error for output in trajectory.outputs if output.purpose == "summary"} == {PROMPTS.summary_acts}


@pytest.mark.parametrize(
    "summary",
    [
        "# Auto Context Summary\nThe fix is in. Next action:\n" + bash("pytest"),
        "Objective: mend the parser.\nVerified: it builds.\nNext action:\n" + bash("pytest"),
        "- The cache was stale.\n- This shows it:\n" + bash("pytest -k cache"),
        "I changed the parser, and then the tests of the parser. " * 10 + "\n" + bash("pytest"),
        "The fix:\n```python\nx = 1\n```",
    ],
)
def test_a_summary_that_quotes_a_command_is_good(summary):
    (compacted,) = play(Scripted(turns=[bash(1), COMPACT, "Done."], summary=summary), Auto()).compactions
    assert compacted.summary.endswith(summary)


def test_a_policy_that_only_compacts_is_stopped():
    trajectory = play(Scripted(turns=[COMPACT]), Auto(), max_steps=1000)
    assert trajectory.ending.status == "compaction_loop" and len(trajectory.outputs) <= 7


@pytest.mark.parametrize(("then", "status", "stuck"), [("Done.", "finished", False), (COMPACT, "step_limit", True)])
def test_ignored_calls_cost_steps_and_do_not_end_the_rollout(then, status, stuck):
    result = Result.of(play(Scripted(turns=[*[COMPACT] * 6, then]), Ignored(), max_steps=9), Pricing())
    assert (result.status, result.stuck_compacting) == (status, stuck)
    assert summarise([result]).get("rollouts_stuck_compacting", 0) == stuck


@pytest.mark.parametrize("task_size", range(300, 420, 20))
def test_a_task_that_nearly_fills_the_window_ends_by_name(task_size):
    trajectory = play(Scripted(turns=[bash(5)]), Auto(), "t" * task_size, context_window=400, max_steps=10)
    assert trajectory.ending.status in ("context_limit", "step_limit") and len(trajectory.outputs) < 20


def test_max_compactions():
    trajectory = play(Scripted(turns=[bash(100)]), Fixed(max_compactions=3), context_window=400, max_steps=100)
    assert (len(trajectory.compactions), trajectory.ending.status) == (3, "context_limit")


@given(
    st.lists(st.one_of(st.integers(0, 300).map(bash), st.just(COMPACT), st.just("```bash\nunclosed")), max_size=15),
    st.sampled_from([Auto, Fixed, Ignored]),
    st.integers(0, 5),
    st.integers(100, 1000),
)
def test_every_context_has_the_task_once_and_every_call_its_result(turns, kind, keep_turns, window):
    policy = Scripted(turns=[*turns, "Done."])
    play(policy, kind(keep_turns=keep_turns), context_window=window)
    for request in policy.requests:
        seen = texts(request)
        assert seen[1].startswith("THE TASK") and "".join(seen).count("THE TASK") == 1
        assert "".join(seen).count("SUMMARY") <= 1 and len("".join(seen)) < window
        assert [message.role for message in request.context[1:]] == ["user", "assistant"] * (len(seen) // 2 - 1) + [
            "user"
        ]
        for turn, result in zip(request.context[2::2], seen[3::2], strict=True):
            assert all(result.startswith(f"{call.command}:") for call in turn.output.calls if call.name == "bash")


@pytest.mark.parametrize(("answer", "compactions"), [("Finished: yes. Stuck: yes.\nNo.", 0), ("All four hold. Yes", 3)])
def test_selfcompact_asks_every_two_rounds_from_the_third_and_forgets_the_question(answer, compactions):
    policy = Scripted(turns=[bash(1)] * 8 + ["Done."], answer=answer)
    trajectory = play(policy, SelfCompact(min_tokens=0))
    purposes = "".join(output.purpose[0] for output in trajectory.outputs if output.purpose != "summary")
    assert (purposes, len(trajectory.compactions)) == ("tttqttqttqtt", compactions)
    for request in policy.requests:
        assert (PROMPTS.compact_question in "".join(texts(request))) == (request.purpose == "question")
    assert len(play(policy, SelfCompact(min_tokens=1000)).outputs) == 9
