"""Turning a table's cells into numbers and codes, and collecting every fault on the way.

The faults and the notes quote cells, so they are shown only at the site and never sent to the
coordinator.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.methods.evaluate import Score
from fairsum_fairness.vocabulary import Vocabulary
from fairsum_federation.errors import InputError
from fairsum_federation.plan.columns import (
    Attribute,
    Categories,
    Columns,
    Feature,
    Label,
    Measure,
    Weight,
    spelling_key,
)
from fairsum_participant.data import numerals, oddities
from fairsum_participant.data.numerals import Mark
from fairsum_participant.data.oddities import ReadColumn, quoted
from fairsum_participant.data.packed_cells import cells_at
from fairsum_participant.data.quantities import Quantities
from fairsum_participant.data.table import FAULTS_SHOWN, Column, StoredBytes, Table, faults_error

MISSING = -1

_WHOLE_WITH_A_COMMA = re.compile(r"([+-]?[0-9]+),0{1,2}")
_WORD = re.compile(r"(?=.*[a-z])[^0-9]{4,}")  # as opposed to a code, such as -1, E11 or DE


def _as_whole(key: str) -> str:
    """Remove a zero fraction from a code that was saved with a decimal comma: 1,0 becomes 1."""
    match = _WHOLE_WITH_A_COMMA.fullmatch(key) if "," in key else None
    return spelling_key(match[1]) if match else key


class CellReader:
    """Converts a table's columns to numbers and category codes.

    Each distinct cell is converted only once. Call `finish` to raise the faults that were found.
    `notes` gathers what the operator should know besides.
    """

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table = table
        self._columns = columns
        self._faults: dict[tuple[int, str], str] = {}
        self.notes: list[str] = [*table.notes]

    def cell_codes(self, name: str, feature: Feature) -> Array:
        """For each distinct cell of a feature, its scaled number or its category's position.

        They are float32, with NaN where the value is missing.
        """
        if feature.range:
            return feature.scaled(self._feature(name, feature).values).astype(np.float32)
        return self._categories(name, feature).values.astype(np.float32)

    def feature(self, name: str, feature: Feature) -> Array:
        """Return a numeric feature as floats, with NaN where it is missing."""
        return self._by_row(name, self._feature(name, feature).values)

    def _feature(self, name: str, feature: Feature) -> ReadColumn:
        read = self._numbers(name, feature)
        self.notes += oddities.outside(read, feature, "The nearest end is used.")
        self.notes += oddities.crowded(read, feature)
        self.notes += oddities.mostly_missing(read)
        self.notes += oddities.constant(read)
        return read

    def score(self, score: Score) -> Array:
        """Return a score as floats, with NaN where it is missing. It must lie within its range."""
        column = Measure(range=[score.low, score.high])
        read = self._numbers(score.column, column, is_score=True)
        self.notes += oddities.crowded(read, column)
        self.notes += oddities.constant(read)
        return self._by_row(score.column, read.values)

    def label_numbers(self, name: str, label: Label) -> Array:
        """Return a label that is a number, in its own unit, with NaN where it is missing."""
        return self.feature(name, label.as_feature)

    def times(self, name: str) -> Array:
        """Return the times of follow-up, with NaN where one is missing."""
        read = self._numbers(name, Measure())
        self._refuse(read, read.values < 0, "is negative, and a time of follow-up cannot be.")
        self.notes += oddities.constant(read)
        return self._by_row(name, read.values)

    def weights(self, name: str, weight: Weight) -> Array:
        """Return each row's weight, as a share of the highest that the plan allows."""
        low, high = weight.range or []
        read = self._numbers(name, weight)
        outside = f"is outside the plan's range of {low:g} to {high:g}."
        self._refuse(read, (read.values < low) | (read.values > high), outside)
        self._refuse(read, np.isnan(read.values), "is no weight. Give 0 to leave the row out.")
        self.notes += oddities.crowded(read, weight)
        return self._by_row(name, np.nan_to_num(read.values) / high)

    def _refuse(self, read: ReadColumn, chosen: Array, fault: str) -> None:
        """Add one fault for all rows that have one of the chosen cells."""
        positions = self._table.columns[read.name].positions
        rows = np.flatnonzero(chosen[positions])
        if len(rows) and (int(rows[0]), read.name) not in self._faults:
            cell = quoted(read.cells[positions[rows[0]]])
            self._add_fault(read.name, rows[0], len(rows), f"{cell} {fault}")

    def attribute(self, name: str, attribute: Attribute) -> Array:
        """Return the position of each row's group in the plan, or `MISSING` if it has none."""
        if attribute.edges is None:
            return self.codes(name, attribute)
        read = self._numbers(name, attribute)
        self.notes += oddities.outside(read, attribute, "Their group is unknown.")
        self.notes += oddities.crowded(read, attribute)
        read = replace(read, values=attribute.bands(read.values))
        self._note_lack_of_variety(read, attribute)
        return self._positions(read)

    def codes(self, name: str, categories: Categories) -> Array:
        """Return the position of each row's category in the plan, or `MISSING` if it has none."""
        return self._positions(self._categories(name, categories))

    def _categories(self, name: str, categories: Categories) -> ReadColumn:
        known = categories.codes
        last = len(categories.names) - 1

        def code(cell: str) -> float:
            key = categories.key(cell)
            if key in known:
                return known[key]
            if not categories.exact and (whole := _as_whole(key)) in known:
                return known[whole]
            if categories.other:
                return last
            raise ValueError(f"is not a value in the plan. {self._advice(cell, categories)}")

        read = self._convert(name, categories, code)
        self.notes += oddities.unlisted(read, categories)
        if not isinstance(categories, Feature):  # a model makes the same of both
            self.notes += oddities.missing_as_a_group(read, categories)
        if not categories.exact:
            self.notes += oddities.merged_codes(read, categories)
        if categories.other:
            shapes = set(map(oddities.shape_of, categories.values or ()))
            chosen = self._missing_by_the_shared_list(read)
            for place in np.flatnonzero(chosen).tolist():
                cell = read.cells[place]
                chosen[place] = cell.strip().isalnum() and oddities.shape_of(cell) in shapes
            self.notes += oddities.taken_as_missing(read, chosen)
        self._note_lack_of_variety(read, categories)
        return read

    def ids(self, name: str) -> Column:
        """Return the column of person ids. A row without an id is a fault."""
        column = self._table.columns[name]
        counts = np.bincount(column.positions, minlength=len(column.cells))
        nameless = np.array([self._is_missing_id(cell) for cell in column.cells], bool)
        # The id 99 is a person like any other, although data.missing has 99 for other columns.
        as_frequent_as_an_id = counts <= counts[~nameless].max(initial=0)
        for place in np.flatnonzero(nameless & as_frequent_as_an_id).tolist():
            nameless[place] = not column.cells[place].strip().lstrip("0").isdigit()
        if len(rows := np.flatnonzero(nameless[column.positions])):
            self._add_fault(name, rows[0], len(rows), "the person's id is missing. Fill it in.")
        self.notes += oddities.shortened_ids(ReadColumn(name, column.cells, counts, counts))
        return column

    def finish(self) -> None:
        """Raise one error that lists the faults found so far in row order, if there are any."""
        if self._faults:
            error = faults_error(
                self._table.source, [self._faults[k] for k in sorted(self._faults)]
            )
            raise InputError("\n".join([str(error), *self._table.advice]))

    @cached_property
    def _file_mark(self) -> Mark | None:
        """The decimal mark that the numeric features use, or None unless they agree on one.

        Other columns are ignored, since a code such as 3.1 says nothing about the mark.
        """
        columns = self._table.columns
        marks = {
            numerals.mark_of(columns[name].cells)
            for name, feature in self._columns.features.items()
            if feature.range and not feature.date and name in columns
        } - {None}
        return marks.pop() if len(marks) == 1 else None

    def _numbers(self, name: str, column: Measure, *, is_score: bool = False) -> ReadColumn:
        cells = self._table.columns[name].cells
        missing = self._columns.missing_spellings(name, column)
        separator = self._table.separator
        quantities = Quantities(column, cells, missing, separator, lambda: self._file_mark)

        def in_range(cell: str) -> float:
            low, high = column.range or []
            if (value := quantities.number(cell)) < low or value > high:
                raise ValueError(
                    f"is outside the plan's range of {low:g} to {high:g}. Correct it or the range, "
                    "or add it to data.missing if it stands for no value."
                )
            return value

        bare = quantities.bare_numbers()
        if is_score:
            low, high = column.range or []
            bare[(bare < low) | (bare > high)] = math.nan
        convert = in_range if is_score else quantities.number_or_span
        read = self._convert(name, column, convert, bare)
        self.notes += _ways_of_reading(read, quantities)
        removed = np.full(len(cells), math.nan)
        for place in np.flatnonzero(self._missing_by_the_shared_list(read)).tolist():
            removed[place] = quantities.if_it_were_not_missing(cells[place])
        self.notes += oddities.numbers_taken_as_missing(read, column, removed)
        self.notes += oddities.codes_among_numbers(read, column)
        return read

    def _missing_by_the_shared_list(self, read: ReadColumn) -> Array:
        """A mask of the cells that are missing only because of `data.missing`."""
        own = set(map(spelling_key, ["", *self._columns.own_missing(read.name)]))
        shared = self._columns.missing_keys - own
        chosen: Array = np.isnan(read.values)
        for place in np.flatnonzero(chosen).tolist():
            chosen[place] = _as_whole(spelling_key(read.cells[place])) in shared
        return chosen

    def _note_lack_of_variety(self, read: ReadColumn, categories: Categories) -> None:
        if not isinstance(categories, Label):  # rows without one get a notice of their own
            self.notes += oddities.mostly_missing(read)
        self.notes += oddities.constant(read, categories.names)

    def _positions(self, read: ReadColumn) -> Array:
        return self._by_row(read.name, np.nan_to_num(read.values, nan=MISSING).astype(np.int64))

    def _by_row(self, name: str, values: Array) -> Array:
        by_row: Array = values.take(self._table.columns[name].positions)
        return by_row

    def _is_missing_id(self, cell: str) -> bool:
        """Whether an id is missing. A binary id is not trimmed: its bytes may look like spaces."""
        if isinstance(cell, StoredBytes):
            return cell == "" or cell in self._columns.missing
        return spelling_key(cell) in self._columns.missing_keys

    def _advice(self, cell: str, categories: Categories) -> str:
        """What to do about an unlisted value. A code is never taken for a misspelt one."""
        # Suggestions are slow, and a wrong column can hold a million distinct cells.
        if _WORD.fullmatch(cell.strip().casefold()) and len(self._faults) < FAULTS_SHOWN:
            words = {key.casefold(): at for key, at in categories.codes.items()}
            listed = Vocabulary(filter(_WORD.fullmatch, words))
            if not categories.exact and (nearest := listed.nearest(spelling_key(cell))):
                return f"Did you mean {categories.names[words[nearest]]!r}?"
        how = "This column's values match exactly as written. " if categories.exact else ""
        return f"{how}Correct it, add it to the column's values or missing, or set other = true."

    def _convert(
        self,
        name: str,
        use: Categories,
        convert: Callable[[str], float],
        known: Array | None = None,
    ) -> ReadColumn:
        """Convert each distinct cell, unless it has a value other than NaN in `known`."""
        column = self._table.columns[name]
        missing = set(map(use.key, self._columns.missing_spellings(name, use)))
        counts = np.bincount(column.positions, minlength=len(column.cells))
        values = np.full(len(column.cells), math.nan) if known is None else known
        firsts = None
        key_of = use.key
        unknown = np.flatnonzero(np.isnan(values))
        for position, cell in zip(unknown.tolist(), cells_at(column.cells, unknown), strict=True):
            if (key := key_of(cell)) in missing or _as_whole(key) in missing:
                continue
            try:
                values[position] = convert(cell)
            except ValueError as error:
                if firsts is None:
                    firsts = np.unique(column.positions, return_index=True)[1]
                fault = f"{quoted(cell)} {error}"
                self._add_fault(name, firsts[position], counts[position], fault)
        return ReadColumn(name, column.cells, counts, values)

    def _add_fault(self, name: str, first: int, rows: int, fault: str) -> None:
        also = f" (and {rows - 1:,} more)" if rows > 1 else ""
        place = self._table.place(int(first))
        self._faults[int(first), name] = f"{place}{also}, column {name!r}: {fault}"


def _ways_of_reading(read: ReadColumn, quantities: Quantities) -> Iterator[str]:
    """Say how the percentages and the spans in a column were read."""

    def among(cells: list[str]) -> Array:
        distinct = set(cells)
        return np.array([cell in distinct for cell in read.cells], bool)

    if quantities.percentages:
        chosen = among(quantities.percentages)
        meaning = "0.13" if quantities.percent_is_a_share else "13"
        is_mixed = (~chosen & (np.nan_to_num(read.values) != 0)).any()
        advice = " Check that the other rows are on that scale." if is_mixed else ""
        yield (
            f"{read.name!r} has a % sign in {read.share(chosen)}. To suit the plan's numbers, 13% "
            f"is read as {meaning}.{advice}"
        )
    if quantities.spans:
        chosen = among(quantities.spans)
        yield (
            f"{read.name!r} has no single number in {read.share(chosen)}, as in "
            f"{read.examples(chosen)}. Such a cell is read as its limit, or the middle of its two."
        )
