"""What a comparison found, in words. The page and the terminal say the same."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from evaluate.intervals import Measured
from evaluate.measures import Measure
from evaluate.report.columns import COSTS, column_of
from evaluate.report.contests import Contest, Duel
from evaluate.report.gaps import FEWEST_THAT_DIFFER, Gap
from evaluate.report.systems import System

_MOST_NAMED = 3
_BY_VERDICT = {
    "better, within the margin": "the gain is less than the margin of {}",
    "worse, within the margin": "the loss is less than the margin of {}",
    "equal": "they are equal to within the margin of {}",
    "not worse": "a loss of the margin, {}, is ruled out, and such a gain is not",
    "not better": "a gain of the margin, {}, is ruled out, and such a loss is not",
    "undecided": "the interval holds both 0 and the margin of {}, so it decides nothing",
}


def about_contest(contest: Contest) -> list[str]:
    """The finding in one sentence, and then what it rests on."""
    if not contest.duels:
        return _about_no_duel(contest)
    duel = contest.lead
    sentence = f"{_about_score(contest)}{_about_cost(duel.cost)}{_about_equals(contest)}."
    if any(run.no_result for system in (contest.anchor, duel.other) for run in system.runs):
        sentence = f"In the {_counted(len(duel.runs), 'seed')} with a result, {sentence}"
    going = [system.label for system in (contest.anchor, *contest.others) if not system.has_ended]
    if going:
        sentence = f"So far: {sentence}"
    rest = [*_grounds(duel), *_about_margins(duel), *_about_the_rest(contest), *about_the_absent(contest)]
    if going:
        rest.append(f"Not finished: {_listed(going)}. Short rollouts end first, so this may change.")
    return [sentence, *rest]


def about_one(system: System, measures: Mapping[str, Measure]) -> list[str]:
    """The score of a system that is compared with nothing. It is the first of the measures."""
    if not system.results:
        return [f"No result for {system.label}.", *_reasons([system])]
    name = next(iter(measures))
    column = column_of(name)
    score = column.cell(system.estimates(measures)[name])
    start = system.label if system.has_ended else f"So far: {system.label}"
    if score.number is None:
        return [f"{start} has no graded rollout."]
    unit = "%" if column.is_percent else ""
    interval = f" ({score.interval})" if score.interval else ""
    size = _size(len(system.tasks), len(system.results))
    return [f"{start} has a {column.noun} of {score.text}{unit}{interval}, {size}."]


def _reasons(systems: Iterable[System]) -> list[str]:
    """Why runs of these systems are no result."""
    return list(dict.fromkeys(reason for system in systems for run in system.runs for reason in run.no_result))


def _about_no_duel(contest: Contest) -> list[str]:
    anchor = contest.anchor
    if contest.of_a_method:
        return [*about_one(anchor, contest.measures), *(about_the_absent(contest) if anchor.results else ())]
    others = _listed(system.label for system in contest.others)
    if why := _reasons([anchor, *contest.others]):
        return [f"No result for {others} against {anchor.label}.", *why]
    return [f"{anchor.label} has no graded task in common with {others}, so nothing is compared."]


def _about_score(contest: Contest) -> str:
    gap = contest.lead.score
    ours, theirs = contest.lead.labels
    several = len(contest.contenders) > 1
    if several and not contest.of_a_method:
        ours = f"{ours}, the best of {len(contest.contenders)},"
    if contest.of_a_method and contest.lead.is_control:
        theirs = f"its {'best ' if several else ''}control, {theirs},"
    elif contest.of_a_method and several:
        theirs = f"its best rival, {theirs},"
    noun = column_of(gap.name).noun
    if not gap.sign:
        return f"{ours} cannot be told apart from {theirs} in {noun} ({_signed(gap)})"
    if contest.may_be_luck:
        verb = "may beat" if gap.sign > 0 else "may lose to"
    else:
        verb = "beats" if gap.sign > 0 else "loses to"
    return f"{ours} {verb} {theirs} in {noun} by {gap.column.amount(gap.effect.value)}{_interval_of_size(gap)}"


def _about_cost(gap: Gap) -> str:
    noun = column_of(gap.name).noun
    if not gap.values:
        return ""
    if not gap.sign:
        return f", with no clear difference in {noun} ({_signed(gap)})"
    less, more = ("lower", "higher") if gap.name in ("cost_usd", "peak_context") else ("fewer", "more")
    size = gap.column.amount(gap.effect.value)
    return f", with {size} {less if gap.sign > 0 else more} {noun}{_interval_of_size(gap)}"


def _about_equals(contest: Contest) -> str:
    """A gain over the rival with the best score is little, if a cheaper one does as well as the method."""
    if not contest.of_a_method:
        return ""
    unbeaten = [duel for duel in contest.contenders if duel.score.sign <= 0 and duel.cost.sign <= 0]
    if not unbeaten or any(duel is contest.lead for duel in unbeaten):
        return ""
    return f", but in neither is it clearly better than {_listed(duel.other.label for duel in unbeaten)}"


def _signed(gap: Gap) -> str:
    """As in: +0.5 points, -1.2 to +2.2."""
    return ", ".join(filter(None, [gap.column.amount(gap.effect.value, signed=True), gap.cell().interval]))


def _interval_of_size(gap: Gap) -> str:
    """The interval of a gap whose direction is said in words."""
    low, high = sorted(map(abs, gap.effect.ends))
    return f" ({gap.column.cell(Measured(low, low, high)).interval})" if low < high else ""


def _grounds(duel: Duel) -> Iterator[str]:
    gap = duel.score
    column = column_of(gap.name)
    ours, theirs = (column.cell(Measured(mean)).text + ("%" if column.is_percent else "") for mean in gap.means)
    seeds = len(gap.values)
    yield f"That is {ours} against {theirs}, {_size(len(gap.tasks[0]), seeds)}."
    if seeds == 1:
        yield "The intervals are 95% over tasks, and do not allow for another seed."
    else:
        ahead = sum(value > 0 for value in gap.each_seed)
        yield f"{duel.labels[0]} is ahead in {ahead} of the {seeds}."
        yield "The intervals are 95%, across seeds or over tasks, whichever is wider."
    if not gap.differing:
        yield "They score the same on every task."
    elif gap.differing < FEWEST_THAT_DIFFER:
        yield f"They differ on only {_counted(gap.differing, 'task')}, which is too few to tell."
    if duel.cost.values and 0 < duel.cost.differing < FEWEST_THAT_DIFFER:
        noun = column_of(duel.cost.name).noun
        yield f"In {noun} they differ on only {_counted(duel.cost.differing, 'task')}, which is too few to tell."


def _about_margins(duel: Duel) -> Iterator[str]:
    for gap in (duel.score, duel.cost):
        if not (gap.margin and gap.values):
            continue
        wording = _BY_VERDICT.get(gap.verdict)
        if wording is None:
            is_beyond = min(map(abs, gap.gain)) >= gap.margin
            wording = f"the {'gain' if gap.sign > 0 else 'loss'} {'is' if is_beyond else 'may or may not be'}"
            wording += " beyond the margin of {}"
        yield f"In {column_of(gap.name).noun}, {wording.format(gap.column.amount(gap.margin))}."


def _about_the_rest(contest: Contest) -> Iterator[str]:
    """The lead's being one of several, and how the other duels came out in the score."""
    if contest.may_be_luck:
        yield f"An interval that allows for picking the best of {len(contest.contenders)} holds 0."
    rest = [duel for duel in contest.duels if duel is not contest.lead]
    if not contest.of_a_method:
        yield from _outcomes(contest, rest, f"Of the others, {contest.anchor.label}")
        return
    yield from _outcomes(contest, [duel for duel in rest if not duel.is_control], "Of its other rivals, it")
    yield from _outcomes(contest, [duel for duel in rest if duel.is_control], "Of its controls, it")


def _outcomes(contest: Contest, duels: Sequence[Duel], start: str) -> Iterator[str]:
    """As the anchor sees them."""
    side = 1 if contest.of_a_method else -1
    parts = []
    for sign, verb in ((1, "beats"), (0, "cannot be told apart from"), (-1, "loses to")):
        if labels := [duel.other.label for duel in duels if side * duel.score.sign == sign]:
            parts.append(f"{verb} {_listed(labels)}")
    if parts:
        yield f"{start} {', and '.join(parts)}."


def about_the_absent(contest: Contest) -> Iterator[str]:
    """What should have been compared and was not, since leaving it out may flatter a method."""
    anchor = contest.anchor
    for system in (anchor, *contest.others):
        if lost := len(system.runs) - len(system.results):
            where = f" in {lost} of {len(system.runs)} seeds" if system.results else ""
            yield f"No result for {system.label}{where}, which is left out."
    yield from _reasons([anchor, *contest.others])
    met = [duel.other for duel in contest.duels]
    if unmet := [system.label for system in contest.others if system.results and system not in met]:
        yield f"Not compared, for want of graded tasks under the same seed: {_listed(unmet)}."
    if contest.bystanders:
        yield f"Not compared, for want of a role: {_listed(system.label for system in contest.bystanders)}."
    labels = [system.runs[0].config.get("label") for system in contest.others]
    if missing := [label for label in anchor.against if label not in labels]:
        yield f"{anchor.label} is meant to be compared with rows that are not here: {_listed(missing)}."
    if unused := [name for name in anchor.margins if name not in contest.measures]:
        known = f"the score {next(iter(contest.measures))}, and one of {', '.join(COSTS)}"
        yield f"The margins for {', '.join(unused)} are not used. They may name {known}."


def _size(tasks: int, seeds: int) -> str:
    return f"on {_counted(tasks, 'task')} with {_counted(seeds, 'seed')}"


def _counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


def _listed(labels: Iterable[str]) -> str:
    """Labels hold commas, so semicolons part more than two."""
    labels = list(labels)
    if len(labels) > _MOST_NAMED + 1:
        labels[_MOST_NAMED:] = [f"{len(labels) - _MOST_NAMED} more"]
    return " and ".join(filter(None, ["; ".join(labels[:-1]), *labels[-1:]]))
