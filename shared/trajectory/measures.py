"""What one trajectory shows about how its agent worked. The papers name these measures; the definitions are ours."""

import re
from typing import Literal

from shared.trajectory.record import Call, Compacted, Observation, Output, Trajectory

Decider = Literal["policy", "judge", "insertion", "trigger"]
INSERTED = "inserted_"  # starts the id of a call to compact() that was put into a finished run

# A keyword, and then something other than the next line's heading.
_THEN = r")[^\w\n]*(?:\w|\n\W*(?![A-Z][\w ]{0,40}:)\w)"
_STATE = re.compile(
    r"\b(?i:conclusions?|conclude[ds]?|found|findings?|cause[ds]?|modified files and relevant code|modified(?! files)"
    r"|changed|edited|fixed|verified|state|progress)\b(?:" + _THEN
)
_NEXT_ACTION = re.compile(r"\b(?i:next actions?|next steps?|next(?! action| step)|remaining|to.?do|plan)\b(?:" + _THEN)
_DISTINCTIVE = 80  # characters. Unrelated commands often agree on less, such as on no output at all


def states_progress(summary: str) -> bool:
    """The paper's keyword screen for a working state.

    >>> states_progress("Conclusions: the cache is stale."), states_progress("Conclusions:\\nNext action: look.")
    (True, False)
    """
    return bool(_STATE.search(summary))


def names_next_action(summary: str) -> bool:
    """The paper's keyword screen for a next action.

    >>> names_next_action("## Next steps\\n- Run the tests."), names_next_action("Verified: it builds.\\nNext action:")
    (True, False)
    """
    return bool(_NEXT_ACTION.search(summary))


def peak_context(trajectory: Trajectory) -> int:
    """The largest prompt with its output."""
    return max((output.usage.input_tokens + output.usage.output_tokens for output in trajectory.outputs), default=0)


def _asker(turn: Output) -> Decider | None:
    """Who wanted compact() called in this turn, if anyone. The policy did if it proposed a call that was replaced."""
    proposed = (turn.review and turn.review.original) or turn
    for call in proposed.calls:
        if call.name == "compact":
            return "insertion" if call.id.startswith(INSERTED) else "policy"
    return "judge" if any(call.name == "compact" for call in turn.calls) else None


def deciders(trajectory: Trajectory) -> dict[int, Decider]:
    """For the position of each compaction, who chose that moment."""
    found: dict[int, Decider] = {}
    asker = None
    for position, event in enumerate(trajectory.events):
        if type(event) is Output and event.purpose == "turn":
            asker = _asker(event)
        elif type(event) is Compacted:
            found[position] = (asker or "policy") if event.proactive else "trigger"
    return found


def is_proactive(trajectory: Trajectory) -> bool:
    """Whether the policy itself asked to compact, whatever came of it."""
    return "policy" in map(_asker, trajectory.turns) or "policy" in deciders(trajectory).values()


def tool_results(trajectory: Trajectory) -> list[tuple[str, Observation]]:
    """Each call that was answered, other than compact(), as text and with its result."""
    calls: dict[str, Call] = {}  # the latest with each id, since another program may use an id again
    results = []
    for event in trajectory.events:
        if isinstance(event, Output):
            calls |= {call.id: call for call in event.calls if call.name != "compact"}
        elif isinstance(event, Observation) and event.call_id in calls:
            call = calls[event.call_id]
            results.append((f"{call.name} {call.command.strip() or call.given}", event))
    return results


def repeated_outputs(trajectory: Trajectory) -> int:
    """How many results the agent had been given before: a long one by any call, a short one by the same call."""
    keys = []
    for call, result in tool_results(trajectory):
        is_distinctive = len(result.text) >= _DISTINCTIVE
        keys.append(("" if is_distinctive else call, result.text))
    return len(keys) - len(set(keys))


def tool_errors(trajectory: Trajectory) -> int:
    """How many calls failed or timed out, plus how many turns were malformed."""
    failed = sum(bool(result.exit_code or result.timed_out) for _, result in tool_results(trajectory))
    return failed + sum(bool(turn.error) for turn in trajectory.turns)
