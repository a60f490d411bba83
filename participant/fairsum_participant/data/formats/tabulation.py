"""Building a table from rows of cells, as text files and workbooks give them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Protocol

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data import limits
from fairsum_participant.data.formats.odd_rows import NumberedRow, RowScreen
from fairsum_participant.data.packed_cells import PackedCells, concatenated, merged_packed
from fairsum_participant.data.row_keys import KeyTerms, RowwiseTerms
from fairsum_participant.data.table import Column, Table, Wanted

# Rows are handled this many at a time, so that they stay in the CPU's cache and are freed before
# the garbage collector scans them.
_ROWS_IN_A_CHUNK = 256
_CELLS_IN_A_CHUNK = 2**20  # so that a very wide table has fewer rows in each
_LAST_ROWS_OF_EXCEL = (2**16, 2**20)  # in .xls and in .xlsx


class Block(Protocol):
    """Some records that follow each other."""

    @property
    def numbers(self) -> Array:
        """The number of each record's row."""
        ...

    def column(self, places: Sequence[int]) -> Column:
        """The records' cells at the first of these places, then those at the second, and so on."""
        ...


@dataclass(frozen=True)
class RowBlock:
    """A `Block` of records that were read one by one."""

    records: Sequence[NumberedRow]

    @cached_property
    def numbers(self) -> Array:
        """The number of each record's row."""
        return np.array([number for number, _ in self.records], np.int64)

    @cached_property
    def _rows(self) -> list[Sequence[str]]:
        return [cells for _, cells in self.records]

    def cells(self, places: Sequence[int]) -> Iterator[str]:
        """The records' cells at the first of these places, then those at the second, and so on."""
        return itertools.chain.from_iterable(map(itemgetter(p), self._rows) for p in places)

    def column(self, places: Sequence[int]) -> Column:
        """Those cells as a column."""
        return _column_of(self.cells(places))


def next_chunk(rows: Iterator[NumberedRow], width: int) -> list[NumberedRow]:
    """The next few rows of a table with this many columns."""
    return list(itertools.islice(rows, min(_ROWS_IN_A_CHUNK, _CELLS_IN_A_CHUNK // width + 1)))


def tabulate(
    above: Sequence[Sequence[str]],
    header: Sequence[str],
    rows: Iterator[NumberedRow],
    wanted: Wanted,
    source: str,
    separator: str | None = None,
    in_blocks: Callable[[RowScreen], Iterator[Block]] | None = None,
) -> Table:
    """Build a table of the wanted columns from the `rows` below `header`, and none `above` it.

    The first rows show what is usual. `in_blocks` is a quicker way to get the records after them.
    """
    places = wanted.places(header, source, "the header")
    sample = next_chunk(rows, len(header))
    screen = RowScreen(header, sample, wanted, source, separator)
    chunks = iter(lambda: next_chunk(rows, len(header)), [])
    rest = in_blocks(screen) if in_blocks else map(RowBlock, map(screen.records, chunks))
    names_read = {place: name for name, place in places.items()}
    unread = (place for place in range(screen.width) if place not in names_read)
    others = RowwiseTerms(header, unread) if wanted.row_keys else None
    pieces: dict[str, list[Column]] = {name: [] for name in places}
    row_numbers = []
    count = 0
    for block in itertools.chain([RowBlock(screen.records(sample))], rest):
        row_numbers.append(block.numbers)
        count += len(row_numbers[-1])
        limits.check_rows(source, count, wanted.values_per_row(len(places)))
        for name, place in places.items():
            pieces[name].append(block.column([place]))
        if others:
            others.add_block(len(row_numbers[-1]), block.column)
    odd_row_notes = screen.finish()
    numbers = np.concatenate(row_numbers)
    columns = {name: _joined(pieces.pop(name)) for name in places}
    keys = None
    if others:
        keys = others.sums()
        terms = KeyTerms()
        for name in names_read.values():
            keys += terms.of_column(name, columns[name])
    notes = [
        *wanted.repeated_notes(header),
        *_notes_on_ends(above, header, int(numbers[-1]) if count else 0),
        *odd_row_notes,
    ]
    return Table(
        source,
        numbers,
        screen.empty_rows,
        columns,
        separator=separator,
        row_keys=keys,
        notes=notes,
    )


def _column_of(cells: Iterable[str]) -> Column:
    # Looking up a cell for the first time gives it the next position.
    seen = defaultdict[str, int](itertools.count().__next__)
    positions = np.fromiter(map(seen.__getitem__, cells), np.int32)
    return Column(list(seen), positions)


def _joined(pieces: Sequence[Column]) -> Column:
    """One column with the rows of all pieces."""
    if any(isinstance(each.cells, PackedCells) for each in pieces):
        return merged_packed(pieces)
    return concatenated(pieces, _column_of(cell for each in pieces for cell in each.cells))


def _notes_on_ends(
    above: Sequence[Sequence[str]], header: Sequence[str], last_row: int
) -> Iterator[str]:
    """Say if records may be lost above the header, or below the last row."""
    names = _filled(header)
    if names > 1 and (full := sum(_filled(cells) >= names for cells in above)):
        yield (
            f"The header is row {len(above) + 1}. The rows above it are not read, although {full} "
            "of them have a cell for each column."
        )
    if last_row in _LAST_ROWS_OF_EXCEL:
        yield (
            f"The table ends at row {last_row:,}, where Excel cuts off a longer one. If rows are "
            "missing, export it again without Excel."
        )


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
