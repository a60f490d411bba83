"""Reading a text file many lines at a time.

A line that is plainly a record never becomes Python objects. Every other line goes through
`TextRows` and `RowScreen`, which alone decide what is mended, left out or refused.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, TextIO

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data import limits
from fairsum_participant.data.formats.odd_rows import NumberedRow, RowScreen
from fairsum_participant.data.formats.split_lines import SplitLines
from fairsum_participant.data.formats.tabulation import Block, RowBlock, next_chunk
from fairsum_participant.data.formats.text_rows import TextRows
from fairsum_participant.data.packed_cells import distinct, pack, to_arrow
from fairsum_participant.data.table import Column

# In characters. Each column of a block costs a few calls, so a wide table gets larger blocks.
_BLOCK = 2**21
_BLOCK_PER_COLUMN = 2**11
_LARGEST_BLOCK = 2**24
# With fewer plain lines in a block, or a smaller share, it is quicker to read all one by one.
_WORTHWHILE_LINES = 128
_WORTHWHILE_SHARE = 0.6
_BLOCKS_BEFORE_ANOTHER_TRY = 4
_MOST_OTHERS = 512  # in a block, since the garbage collector scans rows that are kept for long
_PIECE = 2**12  # read at once, so that little text is lost before bytes that cannot be decoded


class Lines(Iterator[str]):
    """The lines of a text. `split_ahead` reads many at once, and `place` is the next of those."""

    def __init__(self, text: TextIO) -> None:
        self.place = 0
        self._text = text
        self._ahead: SplitLines | None = None
        self._count = 0
        self._error: UnicodeError | None = None

    def __next__(self) -> str:
        if self.place < self._count and self._ahead is not None:
            self.place += 1
            return self._ahead.line(self.place - 1)
        if line := self._rest_of_the_line():
            return line
        raise StopIteration

    @property
    def has_lines_waiting(self) -> bool:
        """Whether some of the lines that were read ahead are still to come."""
        return self.place < self._count

    def split_ahead(self, characters: int, separator: str) -> SplitLines | None:
        """Split the next lines, about this many characters. None if the text has ended."""
        if self._error:
            raise self._error
        size = min(characters, _PIECE)
        pieces: list[str] = []
        try:
            pieces.extend(islice(iter(partial(self._text.read, size), ""), characters // size))
            text = "".join([*pieces, self._rest_of_the_line()])
        except UnicodeError as error:
            # It is raised when its line is reached, so that a fault above it is reported first.
            self._error = error
            text = "".join(pieces)
            text = text[: text.rfind("\n") + 1]
            if not text:
                raise
        data = text.encode(errors="surrogatepass")
        self._ahead = SplitLines(data, separator) if data else None
        self._count = len(self._ahead or ())
        self.place = 0
        return self._ahead

    def _rest_of_the_line(self) -> str:
        if self._error:
            raise self._error
        return self._text.readline(limits.LONGEST_ROW + 1)  # one more is enough to refuse it


@dataclass(frozen=True)
class _TextBlock:
    """The records on the `taken` lines, with their row numbers, and the `others` between them."""

    lines: SplitLines
    taken: Array
    taken_numbers: Array
    others: RowBlock

    @cached_property
    def _order(self) -> Array:
        return np.argsort(np.append(self.taken_numbers, self.others.numbers), kind="stable")

    @cached_property
    def numbers(self) -> Array:
        numbers: Array = np.append(self.taken_numbers, self.others.numbers)[self._order]
        return numbers

    def column(self, places: Sequence[int]) -> Column:
        column = distinct(self._packed(places))
        # The positions are kept to the end of the file, and most fit into one byte.
        return Column(column.cells, column.positions.astype(np.min_scalar_type(len(column.cells))))

    def _packed(self, places: Sequence[int]) -> Any:
        import pyarrow

        array = self.lines.packed(np.add.outer(places, self.lines.first_cells[self.taken]))
        if not self.others.records:
            return array
        both = pyarrow.concat_arrays([array, pack(self.others.cells(places))])
        indices = np.split(np.arange(len(both)), [len(array)])
        by_place = np.hstack([each.reshape(len(places), -1) for each in indices])
        return both.take(to_arrow(by_place[:, self._order]))


def text_blocks(lines: Lines, rows: TextRows, screen: RowScreen) -> Iterator[Block]:
    """The records among the remaining `rows`, which are read from `lines`."""
    characters = min(max(_BLOCK, _BLOCK_PER_COLUMN * screen.width), _LARGEST_BLOCK)
    one_by_one = 0  # how many more rows are read that way
    while True:
        if one_by_one > 0 or rows.has_lines_waiting or lines.has_lines_waiting:
            if not (chunk := next_chunk(rows, screen.width)):
                return
            one_by_one -= len(chunk)
            yield RowBlock(screen.records(chunk))
        elif not (split := lines.split_ahead(characters, rows.separator)):
            return
        elif _is_worthwhile(is_plain := screen.plain_lines(split)):
            yield from _blocks(split, is_plain, lines, rows, screen)
        else:
            one_by_one = _BLOCKS_BEFORE_ANOTHER_TRY * len(split)


def _is_worthwhile(is_plain: Array) -> bool:
    return int(is_plain.sum()) >= max(_WORTHWHILE_LINES, _WORTHWHILE_SHARE * len(is_plain))


def _blocks(
    split: SplitLines, is_plain: Array, lines: Lines, rows: TextRows, screen: RowScreen
) -> Iterator[Block]:
    """The records that start on these lines. That is one block, unless many lines are odd."""
    count = len(split)
    odd_lines = [*np.flatnonzero(~is_plain).tolist(), count]
    numbers = np.zeros(count, np.int64)  # of the lines that are taken as they are
    while (first := lines.place) < count:
        others: list[NumberedRow] = []
        while (start := lines.place) < count and len(others) < _MOST_OTHERS:
            if not is_plain[start] or rows.has_lines_waiting or screen.has_rows_waiting:
                others += screen.records([next(rows)])
            else:
                lines.place = odd_lines[bisect_left(odd_lines, start)]
                numbers[start : lines.place] = rows.pass_over(lines.place - start)
        taken = first + np.flatnonzero(numbers[first : lines.place])
        yield _TextBlock(split, taken, numbers[taken], RowBlock(others))
