"""The page. It is one file, and safe to share: of all that a log says, only the names of tools reach it.

A conversation is known there by its line in logs.jsonl. Files, folders and models are not named.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from evaluate.logs import drawings
from evaluate.logs.contents import PARTS
from evaluate.logs.measuring import AS_LOGGED, Measurer
from evaluate.logs.totals import Counted, LogTotals
from evaluate.logs.wording import counted, described, dollars, round_dollars, short

_HERE = Path(__file__).parent
_templates = Environment(
    loader=FileSystemLoader([_HERE / "templates", _HERE.parent / "report/templates", _HERE.parent / "report/static"]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"short": short, "dollars": dollars, "round_dollars": round_dollars, "counted": counted}
_templates.filters["whole"] = "{:,.0f}".format
_templates.filters["percent"] = lambda share: f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"
_templates.globals |= {"drawings": drawings, "described": described}
_MOST_TOOLS = 12
_WORTH_SAYING = 0.02  # a smaller saving is within what the assumptions decide


@dataclass(frozen=True)
class PolicyLine:
    """A line of the table of replays."""

    name: str
    sums: Counter[str]
    amount: float  # in dollars, or else in input tokens
    change: float  # against the logs' own compactions
    overflowing: int  # conversations that would not have fitted their model's window


@dataclass(frozen=True)
class SourceLine:
    """A line of the table of what fills the context."""

    name: str
    tokens: float
    results: float | None  # none for a part that is no tool


@dataclass(frozen=True)
class LogsPage:
    """All that the page shows, worked out from the totals."""

    totals: LogTotals
    measurer: Measurer
    broken_files: int
    unknown_rows: int

    def html(self) -> str:
        return _templates.get_template("logs.html").render(page=self, totals=self.totals)

    @cached_property
    def measure(self) -> str:
        """What replays are compared by: dollars, unless that would leave out most of what the models read."""
        priced = self.totals.with_prices
        is_most = 2 * priced.recorded["input_tokens"] >= self.totals.recorded["input_tokens"]
        return "cost_usd" if is_most and priced.replayed(AS_LOGGED)["cost_usd"] else "input_tokens"

    @property
    def compared(self) -> LogTotals:
        """The conversations that have that measure."""
        return self.totals.with_prices if self.measure == "cost_usd" else self.totals.with_usage

    def shown(self, amount: float) -> str:
        return dollars(amount) if self.measure == "cost_usd" else short(amount)

    @cached_property
    def policies(self) -> list[PolicyLine]:
        """The logs' own compactions, and then ours."""
        if not self.compared:
            return []
        lines: list[PolicyLine] = []
        for name in (AS_LOGGED, *self.measurer.compactions):
            sums = self.compared.replayed(name)
            change = sums[self.measure] / lines[0].amount - 1 if lines else 0.0
            lines.append(PolicyLine(name, sums, sums[self.measure], change, self.compared.overflowing(name)))
        return lines

    @cached_property
    def best(self) -> PolicyLine | None:
        """The cheapest of ours that fits every window, if it is cheaper than what the logs did."""
        cheaper = [line for line in self.policies if line.change <= -_WORTH_SAYING and not line.overflowing]
        return min(cheaper, key=lambda line: line.amount, default=None)

    @cached_property
    def sources(self) -> list[SourceLine]:
        """What was read, the most first. The smallest tools share a line."""
        read = self.totals.sum(lambda each: each.contents.tokens_read)
        results = self.totals.sum(lambda each: each.contents.results)
        parts = [SourceLine(name, read[name], None) for name in PARTS if read[name] >= 1]
        tools = [SourceLine(name, tokens, results[name]) for name, tokens in read.most_common() if name not in PARTS]
        lines = sorted([*parts, *tools[:_MOST_TOOLS]], key=lambda line: line.tokens, reverse=True)
        if rest := tools[_MOST_TOOLS:]:
            tokens, count = sum(line.tokens for line in rest), sum(line.results or 0 for line in rest)
            lines.append(SourceLine(counted(len(rest), "other tool"), tokens, count))
        return lines

    @cached_property
    def finding(self) -> list[str]:
        """A headline, and the sentences that follow it."""
        if not self.policies:
            return [
                f"No usage is recorded in {counted(len(self.totals), 'conversation')}, so there is no cost to show."
            ]
        return [self._headline(), *filter(None, [self._saving(), self._filling(), self._misses()])]

    def _headline(self) -> str:
        is_priced = self.measure == "cost_usd"
        if not self.best:
            return f"No compaction here would have {'cost' if is_priced else 'read'} much less than these logs did."
        what = described(self.measurer.compactions[self.best.name])
        return f"The same turns {'cost' if is_priced else 'read'} {-self.best.change:.0%} less if you {what}."

    def _saving(self) -> str:
        if not self.best:
            return ""
        over = counted(len(self.compared), "conversation")
        if len(self.compared) < len(self.totals):
            over = f"the {over} with {'prices' if self.measure == 'cost_usd' else 'usage'}, of {len(self.totals):,},"
        unit = ", both with a cache that never expires" if self.measure == "cost_usd" else " input tokens"
        return (
            f"Over {over} that is {self.shown(self.best.amount)} against {self.shown(self.policies[0].amount)}{unit}. "
            "A replay gives cost and not success: the agent may have needed what was dropped."
        )

    def _filling(self) -> str:
        tools = [line for line in self.sources if line.results is not None and line.tokens]
        if not tools:
            return ""
        read = self.totals.recorded["input_tokens"]
        share = sum(line.tokens for line in tools) / read
        return (
            f"Tool results are {share:.0%} of the {short(read)} tokens that the models read, "
            f"and {tools[0].name} alone is {tools[0].tokens / read:.0%}."
        )

    def _misses(self) -> str:
        """Nothing, unless they are a large part of the cost. A recorded cost may be at other prices than ours."""
        listed = self.totals.with_prices.where(lambda each: each.figures.cost_is != "recorded")
        cost, ideal = listed.recorded["cost_usd"], listed.replayed(AS_LOGGED)["cost_usd"]
        if cost <= 1.25 * ideal:
            return ""
        return f"A cache that missed, or was not used, added {dollars(cost - ideal)} to what the logs cost."

    @cached_property
    def swept(self) -> LogTotals:
        """The calls that were replayed at every setting."""
        starts = self.compared.where(lambda each: each.figures.sweep).first(self.measurer.swept_calls)
        return starts.where(lambda each: each.figures.recorded.sums(each.calls)["input_tokens"])

    def curves(self) -> dict[tuple[str, str], dict[int, float]]:
        """For each compaction and the key that was swept: the amount at each value."""
        curves: dict[tuple[str, str], dict[int, float]] = {}
        for point in self.measurer.sweep:
            curves.setdefault((point.compaction, point.key), {})[point.value] = self.swept.swept(point)[self.measure]
        return curves

    def top_of(self, curves: dict[tuple[str, str], dict[int, float]]) -> float:
        """The top of the curves' one scale. A setting that costs many times more would flatten all the others."""
        logged = self.swept_amount(AS_LOGGED)
        highest = max(amount for amounts in curves.values() for amount in amounts.values())
        return min(max(highest, logged), 2 * logged)

    def swept_amount(self, name: str) -> float:
        return self.swept.replayed(name)[self.measure]

    @cached_property
    def by_size(self) -> list[Counted]:
        return sorted(self.totals.conversations, key=lambda each: each.whole["input_tokens"], reverse=True)

    def by_program(self) -> dict[tuple[str, bool, bool], LogTotals]:
        """Each program's conversations. Subagents are apart, and so are those with no cost: no sum is a partial one."""
        groups: dict[tuple[str, bool, bool], list[Counted]] = {}
        for each in self.by_size:
            groups.setdefault((each.figures.program or "Other", each.figures.subagent, each.has_cost), []).append(each)
        return {key: LogTotals(group) for key, group in groups.items()}

    def with_caveat(self, caveat: str) -> int:
        return sum(caveat in each.figures.caveats for each in self.totals.conversations)

    def with_cost_that_is(self, kind: str) -> int:
        return sum(each.figures.cost_is == kind for each in self.totals.with_cost.conversations)

    def without_window(self) -> int:
        return sum(each.figures.window is None for each in self.totals.conversations)

    def price_dates(self) -> list[str]:
        return sorted({each.figures.priced_on for each in self.totals.conversations if each.figures.priced_on})
