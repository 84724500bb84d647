"""Two runs on the same tasks: the tasks on which one did better, and where two of their rollouts part."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from evaluate.report.listing import Listed, Listing, in_turn, place_in_draw
from evaluate.report.pairing import equal_tasks
from evaluate.report.runs import ReportedRun
from evaluate.report.viewer import StoryStep
from shared.trajectory.prompt_parts import common_length
from shared.trajectory.record import Compacted, Edit, Ending, Event, Observation, Output


@dataclass(frozen=True)
class Attempts:
    """What one run made of a task."""

    rewards: list[float]
    rollouts: list[Listed]  # the graded ones that may be shown, with the worst first

    @classmethod
    def of(cls, listing: Listing, task: str) -> "Attempts":
        results = [rollout.result for rollout in listing.run.tasks[task]]
        graded = [each for each in listing.by_task.get(task, ()) if each.result.reward is not None]
        rewards = [result.reward for result in results if result.reward is not None]
        return cls(rewards, sorted(graded, key=lambda each: each.result.reward or 0))

    @property
    def mean(self) -> float:
        return fmean(self.rewards)


@dataclass(eq=False)
class Split:
    """A task on which two runs earned different rewards."""

    task: str  # by our id for it
    ours: Attempts
    theirs: Attempts
    page: str = ""  # of its rollouts side by side, if it gets one

    @property
    def gain(self) -> float:
        return self.ours.mean - self.theirs.mean

    @property
    def can_be_shown(self) -> bool:
        return bool(self.ours.rollouts and self.theirs.rollouts)

    @property
    def rollouts(self) -> tuple[Listed, Listed]:
        """Ours and theirs: the better run's best, and the other's worst."""
        if self.gain > 0:
            return self.ours.rollouts[-1], self.theirs.rollouts[0]
        return self.ours.rollouts[0], self.theirs.rollouts[-1]


class Contrast:
    """A run against another, task by task. At most `most` of the tasks that split them get a page."""

    def __init__(self, ours: Listing, theirs: Listing, most: int) -> None:
        self.ours = ours
        self.theirs = theirs
        self.page = contrast_file(theirs.run)
        tasks = [
            Split(task, Attempts.of(ours, task), Attempts.of(theirs, their_id))
            for task, their_id in equal_tasks(ours.run.contents, theirs.run.contents).items()
        ]
        self.tasks = [each for each in tasks if each.ours.rewards and each.theirs.rewards]
        widest_first = sorted(self.tasks, key=lambda each: (-abs(each.gain), place_in_draw(each.task)))
        self.won = [each for each in widest_first if each.gain > 0]
        self.lost = [each for each in widest_first if each.gain < 0]
        sides = [[each for each in side if each.can_be_shown] for side in (self.won, self.lost)]
        self.shown = in_turn(sides)[:most]
        for number, each in enumerate(self.shown, 1):
            each.page = f"vs-{theirs.run.slug}-{number}.html"

    @property
    def is_pass_or_fail(self) -> bool:
        """Whether every reward is 0 or 1."""
        return all({*each.ours.rewards, *each.theirs.rewards} <= {0, 1} for each in self.tasks)


def contrast_file(baseline: ReportedRun) -> str:
    """The name of the page, in a run's folder, that sets it against this baseline."""
    return f"vs-{baseline.slug}.html"


def steps_alike(ours: Sequence[StoryStep], theirs: Sequence[StoryStep]) -> int:
    """How many steps two rollouts begin with that have the same calls, results, summaries and ending."""
    our_deeds, their_deeds = ([_deeds(step) for step in steps] for steps in (ours, theirs))
    return common_length(our_deeds, their_deeds)


def _deeds(step: StoryStep) -> list[object]:
    return [deed for _, event in step.events if (deed := _deed(event)) is not None]


def _deed(event: Event) -> object:
    """What counts of an event. The wording around a call does not, nor the system prompt, which names the tools."""
    if isinstance(event, Output) and event.purpose == "turn":
        return [(call.name, call.given) for call in event.calls] or event.text
    if isinstance(event, Observation):
        return event.text, event.images
    if isinstance(event, Compacted):
        return event.summary, len(event.kept), event.memory and event.memory.name
    if isinstance(event, Edit):
        return [(replacement.text, len(replacement.positions)) for replacement in event.replacements]
    return event.status if isinstance(event, Ending) else None
