"""What a site's operator should hear about a column that was read without a fault.

Each function yields sentences. They quote cells, so they are shown only at the site.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_federation.plan.columns import Categories, Feature, Measure, exact_key, spelling_key

_FEWEST_ROWS = 10  # a few rows, as in a file to predict for, can be alike by chance
_CROWDED = 0.02  # of the range
_FEWEST_IN_A_PILE = 5
_MOST_SHOWN = 3
_LIKE_A_CODE = re.compile(r"0|-[1-9]|-?(?:[789]|77+|88+|9+[0-9]?)(?:\.9+)?")
_USUALLY_MISSING = {".", "?", "n/a", "#n/a", "nan", "null"}
_CUT_BY_A_SPREADSHEET = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]{2}")


@dataclass(frozen=True)
class ReadColumn:
    """A column's distinct `cells`, with the `counts` of their rows and their `values`.

    A value is a number or a category's position, or NaN if it is missing.
    """

    name: str
    cells: Sequence[str]
    counts: Array
    values: Array

    @cached_property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @cached_property
    def tally(self) -> tuple[Array, Array]:
        """The distinct values that are not missing, in rising order, and the rows of each."""
        given = ~np.isnan(self.values) & (self.counts > 0)
        values = self.values[given]
        order = np.argsort(values)
        values = values[order]
        firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
        return values[firsts], np.add.reduceat(self.counts[given][order], firsts)

    def share(self, chosen: Array) -> str:
        """Words such as "3 of 200 rows", for the chosen cells."""
        return f"{int(self.counts[chosen].sum()):,} of {self.rows:,} rows"

    def examples(self, chosen: Array) -> str:
        """The commonest few of the chosen cells, quoted."""
        places = np.arange(len(self.cells))[chosen]
        commonest = places[np.argsort(-self.counts[places], kind="stable")[:_MOST_SHOWN]]
        return ", ".join(quoted(self.cells[place]) for place in commonest)


def quoted(cell: str) -> str:
    """A cell for a message, cut if it is long."""
    return repr(str(cell) if len(cell) <= 40 else cell[:40] + "...")


def mostly_missing(read: ReadColumn) -> Iterator[str]:
    """Whether more than half of the rows have no value."""
    given = read.tally[1].sum()
    if read.rows and not given:
        yield f"{read.name!r} is missing in every row."
    elif read.rows >= _FEWEST_ROWS and given < read.rows / 2:
        yield f"{read.name!r} is missing in {read.share(np.isnan(read.values))}."


def constant(read: ReadColumn, groups: Sequence[str] | None = None) -> Iterator[str]:
    """Whether all rows that have a value have the same. `groups` names the values, if any."""
    values, counts = read.tally
    if len(values) == 1 and counts[0] >= _FEWEST_ROWS:
        value = (
            groups[int(values[0])] if groups else read.cells[int(np.nanargmax(read.values))].strip()
        )
        yield f"{read.name!r} is constant: every row that has a value has {quoted(value)}."


def outside(read: ReadColumn, column: Measure, effect: str) -> Iterator[str]:
    """Whether numbers lie outside the plan's range. `effect` says what becomes of them."""
    if not column.range:
        return
    low, high = column.range
    if (chosen := (read.values < low) | (read.values > high)).any():
        yield (
            f"{read.name!r} is outside the plan's range of {column.shown(low)} to "
            f"{column.shown(high)} in {read.share(chosen)}, as in {read.examples(chosen)}. "
            f"{effect} If such a cell means no value, add it to the column's missing."
        )


def crowded(read: ReadColumn, column: Measure) -> Iterator[str]:
    """Whether nearly all numbers lie within a small part of the plan's range."""
    values, counts = read.tally
    if not column.range or len(values) < 2 or counts.sum() < _FEWEST_ROWS:
        return
    # The commonest value is set aside, since an amount that is nearly always 0 is not crowded.
    commonest = np.argmax(counts)
    weights = np.where(np.arange(len(counts)) == commonest, 0, counts)
    first, last = np.searchsorted(weights.cumsum(), np.array([0.01, 0.99]) * weights.sum())
    ends = values[[min(first, commonest), max(last, commonest)]]
    if isinstance(column, Feature):
        share = np.ptp(column.scaled(ends))
    else:
        share = np.ptp(ends.clip(column.range[0], column.range[1])) / np.ptp(column.range)
    if 0 < share < _CROWDED:
        least, most, low, high = map(column.shown, [*ends, *column.range])
        yield (
            f"{read.name!r} is crowded into a small part of the plan's range of {low} to {high}: "
            f"nearly all its values lie from {least} to {most}. Check its unit, and narrow the "
            "range if the other sites' values are like these."
        )


def _stands_apart(number: float, others: Array) -> bool:
    """Whether `number` lies well beyond these rising values, by their spread and their spacing."""
    if number < 0 <= others[0]:
        return True
    gap = max(others[0] - number, number - others[-1])
    return bool(gap > max((others[-1] - others[0]) / 4, 3 * np.median(np.diff(others))))


def codes_among_numbers(read: ReadColumn, column: Measure) -> Iterator[str]:
    """Whether the highest or lowest numbers seem to be codes for "no value", such as 8888."""
    values, counts = read.tally
    if column.range:  # the others have a notice already
        within = (column.range[0] <= values) & (values <= column.range[1])
        values = values[within]
        counts = counts[within]

    def is_suspect(place: int, others: Array) -> bool:
        gap = max(others[0] - values[place], values[place] - others[-1])
        matters = counts[place] >= _FEWEST_IN_A_PILE or not column.range
        if matters and gap > 2 * (others[-1] - others[0]):
            return True
        is_code = _LIKE_A_CODE.fullmatch(column.shown(values[place]))
        return bool(is_code) and _stands_apart(values[place], others)

    suspects = []
    for end in range(1, min(_MOST_SHOWN, len(values) - 3) + 1):
        if all(is_suspect(place, values[:-end]) for place in range(-end, 0)):
            suspects += list(values[-end:])
        if all(is_suspect(place, values[end:]) for place in range(end)):
            suspects += list(values[:end])
    if suspects:
        chosen = np.isin(read.values, suspects)
        yield (
            f"{read.name!r} has {read.examples(chosen)} in {read.share(chosen)}, far from its "
            "other values. If that is a code for no value, add it to the column's missing."
        )


def numbers_taken_as_missing(read: ReadColumn, column: Measure, numbers: Array) -> Iterator[str]:
    """Whether `data.missing` removed what may be true values, such as the age 99.

    `numbers` has the number in each cell that only `data.missing` removed, and NaN for the rest.
    """
    values = read.tally[0]
    low, high = column.range or (-np.inf, np.inf)
    chosen = (low <= numbers) & (numbers <= high)
    for place in np.flatnonzero(chosen):
        chosen[place] = len(values) > 1 and not _stands_apart(numbers[place], values)
    yield from taken_as_missing(read, chosen)


def taken_as_missing(read: ReadColumn, chosen: Array) -> Iterator[str]:
    """The notice for cells that `data.missing` removed, although they look like true values."""
    if chosen.any():
        yield (
            f"{read.name!r} has {read.examples(chosen)} in {read.share(chosen)}. It looks like "
            "the column's other values, but counts as missing, since data.missing covers every "
            "column. If it is a true value here, list it only in the missing of the other columns."
        )


def shape_of(text: str) -> str:
    """The pattern of a code, in which NA is like DE, and 99 is like 42."""
    return "".join("9" if c.isdigit() else "A" if c.isupper() else "a" for c in text.strip())


def missing_as_a_group(read: ReadColumn, column: Categories) -> Iterator[str]:
    """Whether a class or a group of the plan has a name that usually means "no value"."""
    for position, name in enumerate(column.values or ()):
        if name.casefold() in _USUALLY_MISSING and (chosen := read.values == position).any():
            yield (
                f"{read.name!r} has {name!r} in {read.share(chosen)}, which the plan takes as a "
                "value. If it means no value, move it to the column's missing."
            )


def unlisted(read: ReadColumn, column: Categories) -> Iterator[str]:
    """How many rows fell to the category for unlisted values."""
    if column.other and (chosen := read.values == len(column.names) - 1).any():
        yield (
            f"{read.name!r} has a value that the plan does not list in {read.share(chosen)}, as "
            f"in {read.examples(chosen)}. These count as {column.names[-1]!r}."
        )


def merged_codes(read: ReadColumn, column: Categories) -> Iterator[str]:
    """Whether codes that differ in their zeros, such as 042 and 0042, were taken as one."""
    listed = [each for spellings in (column.values or {}).values() for each in spellings]
    as_listed = {each.casefold() for each in map(exact_key, listed)}
    meant = {spelling_key(each): each for each in listed}
    forms: dict[str, set[str]] = {}
    for place in np.flatnonzero(read.values < len(column.values or ())).tolist():
        cell = read.cells[place]
        forms.setdefault(spelling_key(cell), set()).add(exact_key(cell).casefold())
    merged = [
        (cell, meant[key])
        for key, cells in forms.items()
        for cell in sorted(cells - as_listed)
        # Programs write whole numbers as 1.0, but then they do so in every row.
        if key in meant and (len(cells) > 1 or cell != f"{meant[key]}.0")
    ]
    if merged:
        pairs = ", ".join(f"{quoted(cell)} as {quoted(as_)}" for cell, as_ in merged[:_MOST_SHOWN])
        yield (
            f"{read.name!r} reads {pairs}, since they are the same number. If they are different "
            "codes, give the column exact = true and list both."
        )


def shortened_ids(read: ReadColumn) -> Iterator[str]:
    """Whether long ids were saved as 1.23457E+15, which makes many people one."""
    chosen = np.array([bool(_CUT_BY_A_SPREADSHEET.fullmatch(cell)) for cell in read.cells], bool)
    if chosen.any():
        yield (
            f"{read.name!r} has ids such as {read.examples(chosen)} in {read.share(chosen)}. A "
            "spreadsheet has cut their digits, so different people may share one. Export as text."
        )
