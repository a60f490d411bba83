"""Splitting lines of text into rows of cells, so that a stray quotation mark swallows no rows."""

import csv
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data import limits
from fairsum_participant.data.formats.odd_rows import NumberedRow
from fairsum_participant.data.formats.row_notes import RowNotes
from fairsum_participant.data.formats.row_shapes import Kind, Kinds
from fairsum_participant.data.table import faults_error

_STRAY = "A stray quotation mark is read as an ordinary character, in {rows}."
_ESCAPED = 'A \\" is read as a quotation mark inside a cell, in {rows}.'
_MAY_HIDE_ROWS = (
    "A quoted cell spans lines that have as many cells as a record, in {rows}. It is read as one "
    "cell. If those lines are records, remove the quotation marks."
)


class _LongRowError(Exception):
    """A row has more characters than the limit."""


class TextRows(Iterator[NumberedRow]):
    """The numbered rows of the `top` lines and then of the other `lines`.

    The first row is the header, and has the number `first`. With `row_names`, each row starts with
    a cell that the header has no name for.
    """

    def __init__(
        self,
        top: Sequence[str],
        lines: Iterator[str],
        separator: str,
        first: int,
        source: str,
        kind: Kinds,
        *,
        row_names: bool,
    ) -> None:
        self.notes = RowNotes()
        self.separator = separator
        self._lines = lines
        self._number = first  # of the next row
        self._source = source
        self._kind = kind
        self._row_names = row_names
        self._width = 0  # the header's, once it is read
        self._row: list[str] = []  # the lines of the row that is being read
        self._again = deque(top)  # later, the lines that a stray quotation mark had swallowed
        self._rows = self._read()

    def __next__(self) -> NumberedRow:
        cells = next(self._rows)
        self._number += 1
        return self._number - 1, cells

    @property
    def has_lines_waiting(self) -> bool:
        """Whether the next row starts on a line that has been taken from `lines` already."""
        return bool(self._again)

    def pass_over(self, count: int) -> Array:
        """Return the numbers of the next rows, whose lines the caller reads itself."""
        self._number += count
        return np.arange(self._number - count, self._number)

    def _read(self) -> Iterator[Sequence[str]]:
        csv.field_size_limit(limits.LONGEST_CELL)
        row = self._row
        while True:
            reader = csv.reader(
                self._measured_lines(),
                delimiter=self.separator,
                skipinitialspace=True,
                strict=True,
            )
            problem = "a quotation mark is not closed"
            try:
                for cells in reader:
                    if not self._width:
                        cells = ["", *cells] if self._row_names else cells
                        self._width = len(cells) or 1
                    elif (len(row) > 1 or len(cells) > self._width) and self._is_misread():
                        break
                    row.clear()
                    yield cells
                else:
                    return
            except csv.Error as error:
                problem = str(error)
            except _LongRowError:
                if '"' not in row[0] or len(row) == 1:
                    raise limits.long_row(self._source, f"row {self._number}") from None
                problem = f"row {self._number} has more than {limits.LONGEST_ROW:,} characters"
            yield self._first_line_alone(self._number, problem)

    def _measured_lines(self) -> Iterator[str]:
        """Yield the lines, and limit each row's length. A quoted cell can span several lines."""
        row, again, longest = self._row, self._again, limits.LONGEST_ROW
        length = 0
        for line in itertools.chain((again.popleft() for _ in range(len(again))), self._lines):
            length = length + len(line) if row else len(line)
            row.append(line)
            if length > longest:
                raise _LongRowError
            yield line

    def _is_misread(self) -> bool:
        """Whether the quotation marks of a row that parsed mean something other than CSV says."""
        first, *others = self._row
        if '\\"' in first and self._with_escapes(first):
            return True
        if "".join(others).count(self.separator) < self._width - 1:
            return False  # a quick test, which settles nearly every true note
        lines = [self._without_quoting(line) for line in others if line.strip()]
        if not any(map(self._is_whole, lines)) or self._width == 1:
            return False
        start = self._without_quoting(first)
        if all(map(self._is_whole, [start, *lines])) and self._are_alike(start, lines):
            return True
        # A note in the first column always ends on a line that has all the other cells.
        if any(map(self._is_whole, [start, *lines[:-1]])):
            self.notes.add(_MAY_HIDE_ROWS, self._number)
        return False

    def _are_alike(self, start: Sequence[str], lines: Sequence[Sequence[str]]) -> bool:
        """Whether the lines have numbers and categories where `start` has. Prose has not."""
        pairs = [
            (one, other)
            for cells in lines
            for one, other in zip(start, cells, strict=False)
            if one.strip() and other.strip() and '"' not in one + other
        ]
        alike = sum(
            one == other or self._kind(one) is self._kind(other) is not Kind.TEXT
            for one, other in pairs
        )
        return alike > 0 and 2 * alike >= len(pairs)

    def _first_line_alone(self, number: int, problem: str) -> Sequence[str]:
        """Read the row's first line as a whole row, and put its other lines back."""
        first, *others = self._row
        self._row.clear()
        self._again.extendleft(reversed(others))
        if '\\"' in first and (unescaped := self._with_escapes(first)):
            self.notes.add(_ESCAPED, number)
            return unescaped
        if '"' in first and self._is_whole(cells := self._without_quoting(first)):
            self.notes.add(_STRAY, number)
            return cells
        if self._width and first.startswith("#"):
            return [first]
        fault = (
            f"row {number} is not valid CSV ({problem}). Check its quotation marks: each cell "
            'that starts with " must end with one, and a " inside it must be written as "".'
        )
        raise faults_error(self._source, [fault])

    def _with_escapes(self, line: str) -> list[str] | None:
        """The cells of a line in which a backslash escapes a quotation mark, if they fit."""
        with suppress(csv.Error):
            (cells,) = csv.reader([line], delimiter=self.separator, escapechar="\\", strict=True)
            if self._is_whole(cells):
                return cells
        return None

    def _without_quoting(self, line: str) -> list[str]:
        cells = (cell.lstrip(" ") for cell in line.rstrip("\r\n").split(self.separator))
        return [each[1:-1] if each[1:] and each[0] == each[-1] == '"' else each for each in cells]

    def _is_whole(self, cells: Sequence[str]) -> bool:
        """Whether there is a cell for each column, with at most a trailing separator beyond."""
        return self._width > 0 and len(cells) >= self._width and cells[self._width :] in ([], [""])
