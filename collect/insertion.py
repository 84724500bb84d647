"""Offline insertion, as in SWE-Compressor (arXiv 2512.22087): calls go into a finished run, and no action changes."""

from pydantic import PositiveInt

from shared.agent.compaction import Auto
from shared.agent.core import Core
from shared.agent.self_compact import says_yes
from shared.settings import Settings
from shared.trajectory.context import visible_turns
from shared.trajectory.measures import INSERTED
from shared.trajectory.record import Observation, Output, Stop, Trajectory, Usage


class Insertion(Settings):
    """The rules for where compact() is inserted into a finished run: the config's `insertion` section.

    The paper names three kinds of point: growth, recovery and subtask. Their rules are ours, and the policy writes the
    summaries.
    """

    compaction: Auto
    growth_tokens: PositiveInt  # growth: the context has reached this size
    min_turns: PositiveInt  # the other two need this many turns since the last compaction
    failures: PositiveInt  # recovery: a command succeeds after this many failed in a row

    def start(self, core: Core, run: Trajectory) -> Trajectory:
        """The run's opening, with compact() offered."""
        opening = core.offering(run.opening, self.compaction.tools(core.prompts))
        return run.model_copy(update={"events": [opening], "grade": None})

    async def insert(self, core: Core, run: Trajectory, edited: Trajectory) -> None:
        """Carry `edited` on from its start. It gets no grade if it outgrows the window, or if a summary fails."""
        try:
            for event in run.events[1:]:
                if isinstance(event, Output):
                    if event.calls and await self._is_point(core, edited) and not await self._compact(core, edited):
                        raise Stop("output_limit", "A summary came out empty or cut off.")
                    event = event.model_copy(update={"usage": Usage()})  # it counted a context that is now gone
                edited.events.append(event)
        except Stop as stop:
            edited.events.append(stop.ending)
        else:
            edited.grade = run.grade

    async def _is_point(self, core: Core, run: Trajectory) -> bool:
        """Whether a call belongs at the end of the run so far."""
        kept = run.compactions[-1].kept if run.compactions else ()
        turns = len(visible_turns(run.events)) - len(kept)
        if turns and core.count(run) >= self.growth_tokens:
            return True
        if turns < self.min_turns:
            return False
        passed = [event.exit_code == 0 for event in run.events if isinstance(event, Observation)]
        recovery = [False] * self.failures + [True]
        if passed[-len(recovery) :] == recovery:
            return True
        answer = await core.ask(run, "question", core.prompts.compact_question)  # subtask: the policy says one is done
        run.events[-1] = answer.model_copy(update={"trained": False})
        return says_yes(answer.text)

    async def _compact(self, core: Core, run: Trajectory) -> bool:
        """Append a call to compact(), its summary and the compaction. False if the summary fails."""
        turn = core.interpret(run, Output(text=core.prompts.compact_call), adopted=True)
        calls = tuple(call.model_copy(update={"id": f"{INSERTED}{call.id}"}) for call in turn.calls)
        run.events.append(turn.model_copy(update={"calls": calls}))
        if not await self.compaction.compact(core, run, proactive=True):
            return False
        summary = run.outputs[-1]
        run.events[-2] = summary.model_copy(update={"trained": False})  # it is the call's observation
        return True


def is_made_from(edited: Trajectory, run: Trajectory) -> bool:
    """Whether `edited` has the run's own turns and results, or if its insertion failed, the first of them."""
    steps = _own_steps(edited)
    original = _own_steps(run)
    if edited.grade:
        return steps == original
    return steps == original[: len(steps)]


def _own_steps(run: Trajectory) -> list[str]:
    steps = []
    for event in run.events:
        if isinstance(event, Observation):
            steps.append(event.text)
        elif isinstance(event, Output) and event.purpose == "turn" and not _is_inserted(event):
            steps.append(event.said)
    return steps


def _is_inserted(turn: Output) -> bool:
    return any(call.id.startswith(INSERTED) for call in turn.calls)
