"""A table for a two-column paper, at 8 pt. It is never shrunk: text wraps, and what is left over goes on below.

Each line of a cell is a line of the tabular, so that the size is known here and only `booktabs` is needed.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from evaluate.report.table import Table

# In points. ACL's and ICML's pages, and that of `article` with `twocolumn`, are at least so large.
_COLUMN_WIDTH = 215
_PAGE_WIDTH = 450
_PAGE_LINES = 44  # of a float, with room for its caption and rules
_PADDING = 4  # on each side of a cell
_LETTERS_ON_A_LINE = (70, 36, 24)  # of a cell: the most with which the table fits
_WIDTHS = {
    **dict.fromkeys(" .,()ijl", 2.9),
    **dict.fromkeys("frst", 3.4),
    **dict.fromkeys("+#&<>mw%@\N{MINUS SIGN}", 7.2),
}
_WIDTHS |= dict.fromkeys("MW", 8.8)
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "\N{MINUS SIGN}": "$-$",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}

Lines = list[str]


def latex(table: Table) -> str:
    """One float, or several if the table is longer than a page."""
    for letters in _LETTERS_ON_A_LINE:
        columns = [_column(table, place, letters) for place in range(len(table.headings))]
        width = sum(column.width for column in columns)
        if width <= _PAGE_WIDTH:
            break
    environment, room = ("table", _COLUMN_WIDTH) if width <= _COLUMN_WIDTH else ("table*", _PAGE_WIDTH)
    blocks = [block for group in _side_by_side(columns) for block in _tabulars(group, rule_before=len(table.rows))]
    for note in table.notes:
        blocks.append((1 + int(_width(note) / room), [rf"{{\raggedright {_escaped(_cut_words(note))}\par}}"]))
    lines = []
    for number, body in enumerate(_packed(blocks, _PAGE_LINES)):
        caption = _escaped(_cut_words(table.title) + (", continued." if number else "."))
        lines += [rf"\begin{{{environment}}}", r"\centering", rf"\caption{{{caption}}}\smallskip"]
        lines += [rf"\fontsize{{8}}{{9.5}}\selectfont\setlength{{\tabcolsep}}{{{_PADDING}pt}}", *body]
        lines.append(rf"\end{{{environment}}}")
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class _Column:
    """A column as lines of LaTeX."""

    heading: Lines
    cells: list[Lines]
    width: float
    alignment: str


def _column(table: Table, place: int, letters: int) -> _Column:
    """Text is wrapped to so many letters, and the heading to the width of the cells or of its longest word."""
    cells = [row[place] for row in table.all_rows]
    texts = [textwrap.wrap(cell.text, letters) + ([f"({cell.interval})"] if cell.interval else []) for cell in cells]
    lines = [line for text in texts for line in text]
    longest = max(map(len, [*table.headings[place].split(), *lines]), default=0)
    heading = textwrap.wrap(table.headings[place], min(max(longest, 8), letters))
    typeset = [list(map(_escaped, text)) for text in texts]
    for cell, text in zip(cells, typeset, strict=True):
        if cell.strong:
            text[0] = rf"\textbf{{{text[0]}}}"
    width = 2 * _PADDING + max(map(_width, [*heading, *lines]), default=0)
    return _Column(list(map(_escaped, heading)), typeset, width, "l" if table.is_text(place) else "r")


def _width(text: str) -> float:
    """In points, a little over that in Computer Modern, which is wider than Times."""
    return sum(_WIDTHS.get(letter, 7 if letter.isupper() else 4.7) for letter in text)


def _side_by_side(columns: Sequence[_Column]) -> list[list[_Column]]:
    """The columns, in groups that fit the page. The first column names the rows, so each group has it."""
    names, *others = columns
    groups = [[names]]
    for column in others:
        if sum(each.width for each in groups[-1]) + column.width > _PAGE_WIDTH:
            groups.append([names])
        groups[-1].append(column)
    return groups


def _tabulars(columns: Sequence[_Column], rule_before: int) -> Iterator[tuple[int, Lines]]:
    """These columns as tabulars that each fit a page, with their heights in lines."""
    tallest = max(len(column.heading) for column in columns)
    head = _row([[""] * (tallest - len(column.heading)) + column.heading for column in columns])
    rows = []
    for number, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        lines = ([r"\midrule"] if 0 < number == rule_before else []) + _row(cells)
        rows.append((len(lines), lines))
    start = [
        rf"\begin{{tabular}}{{{''.join(column.alignment for column in columns)}}}",
        r"\toprule",
        *head,
        r"\midrule",
    ]
    for body in _packed(rows, _PAGE_LINES - tallest - 2):
        yield tallest + len(body) + 2, [*start, *body, r"\bottomrule", r"\end{tabular}\par\smallskip"]


def _packed(blocks: Sequence[tuple[int, Lines]], room: int) -> list[Lines]:
    """The blocks, each given with its height, joined into as few pieces as fit the room."""
    pieces: list[Lines] = [[]]
    used = 0
    for height, lines in blocks:
        if used and used + height > room:
            pieces.append([])
            used = 0
        pieces[-1] += lines
        used += height
    return pieces


def _row(cells: Sequence[Lines]) -> Lines:
    r"""{} parts a [ or a * from the \\ before it."""
    return ["{}" + " & ".join(line) + r" \\" for line in zip_longest(*cells, fillvalue="")]


def _cut_words(text: str) -> str:
    """With a space in any word that is longer than a line, as a path may be."""
    return re.sub(r"\S{40}(?=\S)", r"\g<0> ", text)


def _escaped(text: str) -> str:
    """The text on one line, with LaTeX's marks escaped."""
    letters = " ".join(text.split())
    return "".join(_ESCAPES.get(letter, letter) for letter in letters if letter.isprintable())
