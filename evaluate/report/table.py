"""A table, and its forms for a terminal, Markdown and CSV. LaTeX's is in latex.py, and the site's in the templates."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rich import box
from rich.table import Table as RichTable

from evaluate.intervals import Measured


@dataclass(frozen=True)
class Cell:
    """One cell of a table: plain text, which each form escapes for itself."""

    text: str = ""
    interval: str = ""
    strong: bool = False  # a difference whose interval leaves out 0
    link: str = ""
    number: Measured | None = None  # what the text says, not rounded


def counted(count: int) -> Cell:
    return Cell(f"{count:,}", number=Measured(count))


@dataclass
class Table:
    """A table of the report, with its notes."""

    title: str
    headings: list[str]
    rows: list[list[Cell]]
    differences: list[list[Cell]] = field(default_factory=list)  # further rows, under a rule
    notes: list[str] = field(default_factory=list)
    slug: str = ""

    @property
    def all_rows(self) -> list[list[Cell]]:
        return self.rows + self.differences

    def is_text(self, place: int) -> bool:
        """Whether this column holds no number."""
        return not any(row[place].number for row in self.all_rows)

    def add_column(self, heading: str, cells: Sequence[Cell]) -> None:
        """Add a last column with a cell for each row. The differences get empty ones."""
        self.headings.append(heading)
        for row, cell in zip(self.rows, cells, strict=True):
            row.append(cell)
        for row in self.differences:
            row.append(Cell())

    def markdown(self) -> str:
        lines = [[_markdown(heading) for heading in self.headings]]
        lines.append(["---" if self.is_text(place) else "---:" for place in range(len(self.headings))])
        for row in self.all_rows:
            lines.append([_markdown_cell(cell) for cell in row])
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([f"### {_markdown(self.title)}", table, *map(_markdown, self.notes)]) + "\n"

    def csv(self) -> str:
        """Text is quoted and numbers are not. An interval gets two columns of its own."""
        columns: list[list[str | float | None]] = []
        for place, heading in enumerate(self.headings):
            cells = [row[place] for row in self.all_rows]
            if self.is_text(place):
                columns.append([_no_formula(text) for text in (heading, *(cell.text for cell in cells))])
                continue
            numbers = [cell.number or Measured(None) for cell in cells]
            columns.append([_no_formula(heading), *(_tidy(number.value) for number in numbers)])
            if any(cell.interval for cell in cells):
                columns.append([_no_formula(f"{heading} (low)"), *(_tidy(number.low) for number in numbers)])
                columns.append([_no_formula(f"{heading} (high)"), *(_tidy(number.high) for number in numbers)])
        text = io.StringIO()
        text.write("\N{ZERO WIDTH NO-BREAK SPACE}")  # by which Excel knows UTF-8
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns, strict=True))
        return text.getvalue()

    def for_terminal(self) -> RichTable:
        table = RichTable(title=self.title, box=box.SIMPLE_HEAD, title_justify="left", padding=(0, 0, 0, 1))
        for place, heading in enumerate(self.headings):
            table.add_column(heading, justify="right" if place else "left", overflow="fold")
        for row in self.all_rows:
            name, headline, *others = row  # a terminal has room for one interval
            first = f"{headline.text} ({headline.interval})" if headline.interval else headline.text
            table.add_row(name.text, first, *(cell.text for cell in others))
        table.caption = "\n".join(self.notes)
        table.caption_justify = "left"
        return table


def _markdown(text: str) -> str:
    """The text on one line, with Markdown's marks escaped."""
    return re.sub(r"[\\`*_<>\[\]|&$~#!]", r"\\\g<0>", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown(cell.text)}**" if cell.strong else _markdown(cell.text)
    return f"{text} ({_markdown(cell.interval)})" if cell.interval else text


def _no_formula(text: str) -> str:
    """A spreadsheet computes a cell that begins with one of these marks, quoted or not."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _tidy(number: float | None) -> float | None:
    """Without the noise in its last binary digits."""
    return None if number is None else round(number, 12)
