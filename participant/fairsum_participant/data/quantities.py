"""Reading the cells of one column of numbers or dates, in the way that the column writes them."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_federation.plan.columns import Attribute, Feature, Measure
from fairsum_participant.data import dates, numerals
from fairsum_participant.data.numerals import PERCENT, Mark, Span

_MARK_NAMES = {".": "point", ",": "comma"}


def code_numbers(column: Measure, missing: Sequence[str]) -> set[float]:
    """The numbers or the days that a plan's codes for "no value" stand for."""
    if column.date:
        unambiguous = (code for code in missing if code[:4].isdigit())
        return {day for code in unambiguous for day in dates.readings(code, "day first")}
    plain = (code for code in missing if not numerals.unit_of(code) and "," not in code)
    return {number for code in plain if (number := numerals.read(code, ".")) is not None}


class Quantities:
    """Gives each cell of a column its number. A fault raises `ValueError`, with a sentence's end.

    `missing` has the plan's codes for "no value". `file_mark` returns the decimal mark of the
    file's other numbers, if they show one.
    """

    def __init__(
        self,
        column: Measure,
        cells: Sequence[str],
        missing: Sequence[str],
        separator: str | None,
        file_mark: Callable[[], Mark | None],
    ) -> None:
        self._column = column
        self._cells = cells
        self._missing = missing
        self._separator = separator
        self._file_mark = file_mark
        low, high = column.range or (-math.inf, math.inf)
        self._range = low, high
        self._codes = code_numbers(column, missing)
        self._unit = ""
        self.percentages: list[str] = []
        self.spans: list[str] = []

    @cached_property
    def _mark(self) -> Mark | None:
        """The column's decimal mark, or None if it stays ambiguous.

        The evidence, in order, is the column's own cells, the other numeric columns, the file's
        separator, and which reading falls in the plan's range.
        """
        if shown := numerals.mark_of(self._cells) or self._file_mark():
            return shown
        unclear = list(filter(numerals.is_ambiguous, numerals.with_a_mark(self._cells)))
        if not unclear or (self._separator == "," and not any("," in cell for cell in unclear)):
            return "."
        low, high = self._range
        fitting = [
            mark
            for mark in numerals.MARKS
            if all(low <= (numerals.read(cell, mark) or 0) <= high for cell in unclear)
        ]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _order(self) -> dates.Order | None:
        return dates.order_of(self._cells)

    @cached_property
    def _has_only_whole_numbers(self) -> bool:
        return all((numerals.read(cell, self._mark or ".") or 0) % 1 == 0 for cell in self._cells)

    @cached_property
    def percent_is_a_share(self) -> bool:
        """Whether 13% means 0.13. The plan alone decides, so that all sites agree."""
        edges = self._column.edges if isinstance(self._column, Attribute) else None
        return max(map(abs, self._column.range or edges or ())) <= 1

    def bare_numbers(self) -> Array:
        """The number in each cell that needs no further thought, and NaN in all others.

        Nearly every cell is such a one, so this spares them the much slower `number`.
        """
        if self._column.date:
            return np.full(len(self._cells), math.nan)
        values = numerals.read_bare(self._cells, self._mark)
        readings = (numerals.read(code, mark) for code in self._missing for mark in numerals.MARKS)
        values[np.isin(values, [each for each in readings if each is not None])] = math.nan
        return values

    def number(self, cell: str) -> float:
        """The one number in a cell. It is NaN for a missing code in any format, such as 8,888."""
        value = self._written(cell)
        return math.nan if value in self._codes and PERCENT not in cell else value

    def number_or_span(self, cell: str) -> float:
        """Like `number`, but a span such as "> 89" also gets a number that stands for it."""
        try:
            return self.number(cell)
        except ValueError:
            if self._column.date or (span := numerals.span_of(cell)) is None:
                raise
        value = self._standing_for(span)
        if isinstance(self._column, Feature):
            self.spans.append(cell)
        return value

    def if_it_were_not_missing(self, cell: str) -> float:
        """The number that a missing code would otherwise stand for, or NaN if none."""
        try:
            span = numerals.span_of(cell)
            return self._standing_for(span) if span else self._written(cell)
        except ValueError:
            return math.nan

    def _written(self, cell: str) -> float:
        if self._column.date:
            return dates.read(cell, self._order, self._range)
        mark = self._mark
        if mark is None and numerals.is_ambiguous(cell):
            one, other = sorted(numerals.read(cell, each) or 0 for each in numerals.MARKS)
            raise ValueError(
                f"could be {one:g} or {other:g}. Save the file as a workbook, or with decimal "
                "points, commas between cells and no thousands separators."
            )
        value = numerals.read(cell, mark or ".")
        if value is None:
            raise ValueError(self._why_not_a_number(cell))
        unit = numerals.unit_of(cell)
        return self._in_unit(cell, value, unit) if unit else value

    def _standing_for(self, span: Span) -> float:
        ends = [self._written(end) for end in (span.low, span.high) if end]
        if isinstance(self._column, Attribute):
            return self._in_one_band(span, ends, self._column)
        return sum(ends) / len(ends)

    def _in_one_band(self, span: Span, ends: list[float], attribute: Attribute) -> float:
        low = ends[0] if span.low else -math.inf
        high = ends[-1] if span.high else math.inf
        if span.is_low_open:  # among whole numbers, over 89 is 90 or more
            is_whole = low.is_integer() and self._has_only_whole_numbers
            low = low + 1 if is_whole else math.nextafter(low, math.inf)
        if span.is_high_open:
            high = math.nextafter(high, -math.inf)
        first, last = np.digitize([low, high], attribute.edges or ())
        if first != last:
            raise ValueError(
                f"lies in more than one band, from {attribute.names[first]} to "
                f"{attribute.names[last]}. Give a number, or choose edges that keep it in one."
            )
        if span.low:
            return min(max(low, self._range[0]), high)
        return min(high, self._range[1])

    def _in_unit(self, cell: str, value: float, unit: str) -> float:
        self._unit = self._unit or unit
        if unit != self._unit:
            raise ValueError(
                f"is in {unit}, and other rows are in {self._unit}. Use one unit throughout."
            )
        if unit != PERCENT:
            return value
        self.percentages.append(cell)
        # Moving the point, unlike dividing, gives the very number that 0.13 is read as.
        return float(Decimal(repr(value)).scaleb(-2)) if self.percent_is_a_share else value

    def _why_not_a_number(self, cell: str) -> str:
        if any(numerals.read(cell, mark) is not None for mark in numerals.MARKS):
            return (
                f"does not go with the decimal {_MARK_NAMES[self._mark or '.']} of other rows. "
                "Use one decimal mark throughout the file."
            )
        if dates.readings(cell, "day first") or dates.readings(cell, "month first"):
            return (
                "is not a number, but a date. For dates, give the column date = true in the plan. "
                "A label's time is a number, such as the days since the start."
            )
        return "is not a number. Correct it, or add it to the column's missing in the plan."
