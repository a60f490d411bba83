"""Turning a table's cells into numbers and codes, and collecting every fault on the way.

The faults quote cells. They are for the site's own terminal, and never enter a message.
"""

import math
import re
from collections.abc import Callable
from difflib import get_close_matches

import numpy as np

from fairness.fields import Array
from federation.columns import Categories, Columns, spelling_key
from participant.table import Table, faults_error

MISSING = -1

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_PUNCTUATED = re.compile(r"[+-]?[0-9][0-9.,'\s]*")
_HINTS = 20


class CellReader:
    """Converts each distinct cell once. Call `finish` to raise the faults that were found."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table, self._missing = table, columns.missing_keys
        self._faults: dict[tuple[int, str], str] = {}

    def numbers(self, name: str, within: tuple[float, float] = (-math.inf, math.inf)) -> Array:
        """NaN where a value is missing."""

        def number(cell: str) -> float:
            if within[0] <= (value := _number(cell)) <= within[1]:
                return value
            raise ValueError(
                f"is outside the plan's range of {within[0]:g} to {within[1]:g}. Correct it or "
                "the range, or add it to data.missing if it stands for no value."
            )

        return self._convert(name, number, math.nan)

    def codes(self, name: str, categories: Categories) -> Array:
        """MISSING where a value is missing."""

        def code(cell: str) -> float:
            key = spelling_key(cell)
            if key in categories.codes:
                return categories.codes[key]
            # Suggestions are slow, and a wrong column can hold a million distinct cells.
            known = categories.codes if len(self._faults) < _HINTS else {}
            if nearest := get_close_matches(key, known, n=1):
                meant = categories.names[categories.codes[nearest[0]]]
                raise ValueError(f"is not a value in the plan. Did you mean {meant!r}?")
            raise ValueError(
                "is not a value in the plan. Correct it, or add it to the column's values or "
                "to data.missing."
            )

        return self._convert(name, code, MISSING).astype(np.int64)

    def finish(self) -> None:
        if self._faults:
            raise faults_error(self._table.source, [self._faults[k] for k in sorted(self._faults)])

    def _convert(self, name: str, convert: Callable[[str], float], missing: float) -> Array:
        column = self._table.columns[name]
        _, firsts, counts = np.unique(column.positions, return_index=True, return_counts=True)
        values = np.full(len(column.cells), missing, np.float64)
        for position, cell in enumerate(column.cells):
            if spelling_key(cell) in self._missing:
                continue
            try:
                values[position] = convert(cell)
            except ValueError as error:
                row, others = int(self._table.row_numbers[firsts[position]]), counts[position] - 1
                also = f" (and {others:,} more)" if others else ""
                shown = cell if len(cell) <= 40 else cell[:40] + "..."
                self._faults[row, name] = f"row {row}{also}, column {name!r}: {shown!r} {error}"
        converted: Array = values[column.positions]
        return converted


def _number(cell: str) -> float:
    text = cell.strip()
    if _NUMBER.fullmatch(text) and math.isfinite(value := float(text)):
        return value
    if _PUNCTUATED.fullmatch(text):
        raise ValueError("is not a plain number. Use a decimal point, and no thousands separator.")
    raise ValueError("is not a number. Correct it, or add it to data.missing in the plan.")
