"""Why a rollout did not pass, and the cause by which such rollouts are grouped."""

import re

from shared.trajectory.record import Status, Trajectory

ENDINGS: dict[Status, str] = {
    "finished": "It finished",
    "step_limit": "It reached the limit on steps",
    "context_limit": "Its context filled the window",
    "output_limit": "It reached the limit on output",
    "time_limit": "It ran out of time",
    "budget_limit": "It used up its budget",
    "disk_limit": "It went over the limit on disk",
    "compaction_loop": "It called compact() over and over",
    "harness_exit": "Its harness gave up",
    "infrastructure_error": "The infrastructure failed",
}
_LONGEST_CAUSE = 80  # characters. A grader of the user's may begin with anything


def why_failed(trajectory: Trajectory) -> str:
    """What stopped it, if anything did, and then what its grader said. Empty if it is not known to have failed."""
    ending, grade = trajectory.ending, trajectory.grade
    if grade and grade.reward >= 1:
        return ""
    lines = []
    if ending.status != "finished":
        lines.append(f"{ENDINGS[ending.status]}. {ending.detail}".strip())
    if grade and grade.detail.strip():
        lines.append(grade.detail.strip())
    if grade and not lines:
        return "Its grade records no reason."
    return "\n".join(lines)


def cause_of(why: str) -> str:
    """The opening words of a reason, less its numbers. Graders put the particulars after them.

    >>> cause_of("The answer is wrong: it gave 7, and 5 was wanted."), cause_of("12 required tests did not pass: a, b")
    ('The answer is wrong', 'N required tests did not pass')
    """
    opening = re.split(r"[:.](?:\s|$)|\n", why, maxsplit=1)[0]
    return re.sub(r"\d+(\.\d+)?", "N", opening)[:_LONGEST_CAUSE]
