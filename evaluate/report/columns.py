"""The columns of the report's tables: one for each measure."""

import math
from dataclasses import dataclass

from evaluate.intervals import Measured
from evaluate.report.table import Cell


@dataclass(frozen=True)
class Column:
    """The heading of a measure, and the way its numbers are written."""

    heading: str
    scale: float = 1
    digits: int | None = 1  # after the point. With none, three significant ones
    unit: str = ""
    most: float = math.inf  # that the measure can be, before it is scaled. The least is 0

    @property
    def noun(self) -> str:
        """The measure's name within a sentence."""
        name = self.heading.partition(",")[0].lower()
        return "joint score" if name == "joint" else name

    @property
    def is_percent(self) -> bool:
        return self.heading.endswith(", %")

    def limits(self, difference: bool) -> tuple[float, float]:
        """The least and the most that the measure, or a difference in it, can be."""
        least = -self.most if difference else 0
        return least, self.most

    def cell(self, estimate: Measured, difference: bool = False, strong: bool | None = None) -> Cell:
        """A difference is `strong` if its interval leaves out 0, unless the caller knows better."""
        if estimate.value is None:
            return Cell("\N{EN DASH}")
        text = self._number(estimate.value, difference) + self.unit
        if strong is None:
            strong = difference and estimate.excludes_zero
        if estimate.low is None or estimate.high is None:
            return Cell(text, strong=strong, number=Measured(self.scale * estimate.value))
        interval = f"{self._number(estimate.low, difference)} to {self._number(estimate.high, difference)}"
        scaled = (self.scale * number for number in (estimate.value, estimate.low, estimate.high))
        return Cell(text, interval, strong, number=Measured(*scaled))

    def amount(self, difference: float | None, signed: bool = False) -> str:
        """A difference with its unit, for a sentence. Without `signed`, only its size."""
        value = difference or 0
        unit = self.unit or (" points" if self.scale == 100 else "")
        return self._number(value if signed else abs(value), signed) + unit

    def _number(self, value: float, signed: bool) -> str:
        value *= self.scale
        exponent = int(f"{value:e}".partition("e")[2])
        if self.digits is None:
            digits = max(2 - exponent, 0)
        elif exponent >= 3:
            digits = 0
        else:
            digits = self.digits
        sign = "+" if signed else ""
        return f"{value:{sign}z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def percent(heading: str) -> Column:
    return Column(f"{heading}, %", scale=100, most=1)


CHANGE = Column("Change", scale=100, unit="%")
CUT_OFF = percent("Cut off")
EFFORT = {
    "length": Column("Tokens out"),
    "input_tokens": Column("Tokens in"),
    "encoder_tokens": Column("Encoder's tokens"),
    "rounds": Column("Rounds"),
    "cost_usd": Column("Cost, $", digits=None),
    "encoder_cost_usd": Column("Of that, the encoder", digits=None),
}
BEHAVIOUR = {
    "peak_context": Column("Peak context"),
    "positions": Column("Positions"),
    "compactions": Column("Compactions", digits=2),
    "edits": Column("Edits", digits=2),
    "failed_summaries": Column("Failed summaries", digits=2),
    "proactive": percent("Proactive"),
    "summary_lacks_state": percent("Summaries with no state"),
    "summary_lacks_next_action": percent("With no next action"),
    "repeated_outputs": Column("Repeated outputs", digits=2),
    "tool_errors": Column("Tool errors", digits=2),
}
# The measures that may be set against a score. Less of each is better.
COSTS = ("length", "input_tokens", "all_tokens", "cost_usd", "rounds", "peak_context", "positions")
_KNOWN = {
    "pass_rate": percent("Pass rate"),
    "reward": Column("Reward", digits=3, most=1),
    **{name: Column(name.title(), scale=100, digits=2, most=1) for name in ("coverage", "citation", "joint")},
    "cut_off": CUT_OFF,
    "all_tokens": Column("Tokens"),
    **EFFORT,
    **BEHAVIOUR,
}


def column_of(name: str) -> Column:
    """The column of a measure. One that we do not know is a task's own score, and is shown as a percentage."""
    return _KNOWN.get(name) or percent(name.replace("_", " ").capitalize())
