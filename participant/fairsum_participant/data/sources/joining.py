"""Joining the tables of several files into one."""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from fairsum_federation.plan.columns import column_key
from fairsum_participant.data import limits, numerals
from fairsum_participant.data.numerals import Mark
from fairsum_participant.data.row_keys import KeyTerms, no_keys
from fairsum_participant.data.sources.columns import merged
from fairsum_participant.data.table import Table, Wanted, faults_error
from fairsum_secagg.framing import digest


@dataclass(frozen=True)
class JoinedTable(Table):
    """A table that knows which of its `parts` each row came from. `starts` has their first rows."""

    parts: Sequence[Table] = ()
    starts: Sequence[int] = ()

    def place(self, index: int) -> str:
        """The file and the row in it."""
        number = bisect(self.starts, index) - 1
        part = self.parts[number]
        return f"{part.source}, {part.place(index - self.starts[number])}"


def check_size(parts: Sequence[Table], wanted: Wanted, source: str) -> None:
    """Raise if the parts that were read so far are too large together."""
    values = len(parts[0].columns) + sum(array.shape[1] for array in parts[0].arrays.values())
    limits.check_rows(source, sum(map(len, parts)), wanted.values_per_row(values))


def joined(parts: Sequence[Table], source: str) -> JoinedTable:
    """One table with the rows of all parts, and the columns that all of them have."""
    _refuse_copies(parts, source)
    _refuse_borrowed_marks(parts, source)
    by_key = [{column_key(name): each for name, each in part.columns.items()} for part in parts]
    notes = [f"{part.source}: {note}" for part in parts for note in part.notes]
    columns = {}
    for name in dict.fromkeys(parts[0].columns):
        if all(column_key(name) in each for each in by_key):
            columns[name] = merged([each[column_key(name)] for each in by_key])
    if partial := set().union(*by_key) - set(map(column_key, columns)):
        names = ", ".join(map(repr, sorted(partial)))
        notes.append(f"These columns are left out, since not every file has them: {names}.")
    separators = {part.separator for part in parts} - {None}
    keys = [part.row_keys for part in parts if part.row_keys is not None]
    return JoinedTable(
        source,
        np.concatenate([part.row_numbers for part in parts]),
        sum(part.empty_rows for part in parts),
        columns,
        {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays},
        separator=separators.pop() if len(separators) == 1 else None,
        row_keys=np.concatenate(keys) if keys else None,
        notes=notes,
        advice=[f"{part.source}: {line}" for part in parts for line in part.advice],
        parts=[replace(part, columns={}, arrays={}, row_keys=None) for part in parts],
        starts=list(accumulate(map(len, parts[:-1]), initial=0)),
    )


def _refuse_copies(parts: Sequence[Table], source: str) -> None:
    """A copy under another name would count twice, also if it is sorted or in another format."""
    lengths = Counter(map(len, parts))
    seen: dict[bytes, Table] = {}
    for part in parts:
        if len(part) and lengths[len(part)] > 1:
            first = seen.setdefault(_hash_of_rows(part), part)
            if first is not part:
                fault = (
                    f"{first.source} and {part.source} hold the same rows, which would count "
                    "twice. List only one. If they are different people, join them into one file."
                )
                raise faults_error(source, [fault])


def _hash_of_rows(table: Table) -> bytes:
    """A hash of the columns that were read, whatever the order of the rows."""
    terms = KeyTerms()
    keys = no_keys(len(table))
    for name, column in table.columns.items():
        keys += terms.of_column(name, column)
    for name, arrays in table.arrays.items():
        keys += terms.of_arrays(name, arrays)
    return digest("rows-of-a-file", keys[np.lexsort(keys.T)].tobytes())


def _refuse_borrowed_marks(parts: Sequence[Table], source: str) -> None:
    """Raise if a number such as 1,500 would take its decimal mark from a file of another kind."""
    if len({part.separator for part in parts}) == 1:
        return
    marks = [_mark_shown(part) for part in parts]
    for part, own in zip(parts, marks, strict=True):
        others = [
            other
            for other, mark in zip(parts, marks, strict=True)
            if mark not in (None, own) and other.separator != part.separator
        ]
        for name, column in part.columns.items() if others else ():
            if cell := next(filter(numerals.is_ambiguous, column.cells), None):
                fault = (
                    f"{part.source} has {cell!r} in the column {name!r}, and may not write numbers "
                    f'as {others[0].source} does. Set decimal = "." or ",", or give each kind of '
                    "file a source file of its own."
                )
                raise faults_error(source, [fault])


def _mark_shown(table: Table) -> Mark | None:
    cells = (cell for column in table.columns.values() for cell in column.cells)
    return numerals.mark_of(cells) or ("." if table.separator == "," else None)
