"""Finding the cells of many lines of text at once, by array operations on their bytes.

Arrow's CSV reader is not used, since it neither skips the spaces before a quotation mark nor says
where it has mended one. Checking for those would take as long as finding the cells does.
"""

from typing import Any

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data import limits
from fairsum_participant.data.packed_cells import cut, to_arrow

_LINE_FEED, _RETURN, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'


class SplitLines:
    """Whole lines in UTF-8, and where their cells are. Cells are numbered through all lines.

    A line `is_regular` if it is valid CSV by itself, has quotation marks only around cells and
    doubled within those, and is within the limits. Its cells are then exactly those that `TextRows`
    gives. Those of any other line mean nothing.

    `first_cells` and `lengths` have each line's first cell and its number of cells.
    """

    def __init__(self, data: bytes, separator: str) -> None:
        self._data = data
        self._codes = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
        self._has_doubled_quotes = False
        is_break = self._breaks()
        breaks = np.flatnonzero(is_break)
        self._line_starts = np.append(0, breaks + 1)
        self.is_regular = np.diff(self._line_starts) <= min(limits.LONGEST_CELL, limits.LONGEST_ROW)
        self.is_regular &= separator.isascii()
        is_end = self._separators(separator, is_break)
        if b'"' in data:
            is_quote, is_inside = self._quoting(breaks)
            is_end &= ~is_inside
        is_end |= is_break
        self._find_cells(np.flatnonzero(is_end), breaks)
        if b" " in data:
            self._skip_initial_spaces()
        if b'"' in data:
            self._remove_quotes(is_quote, is_inside, is_end)

    def _find_cells(self, ends: Array, breaks: Array) -> None:
        """Set the bounds of the cells, from the places of all separators and line breaks."""
        last_cells = np.searchsorted(ends, breaks)
        self.lengths = np.diff(last_cells, prepend=-1)
        self.first_cells = last_cells - self.lengths + 1
        # With each cell's start and end in turn, Arrow can use the bytes where they are.
        self._offsets = np.empty(2 * len(ends), np.int64)
        self._starts = self._offsets[0::2]
        self._ends = self._offsets[1::2]
        self._starts[0] = 0
        np.add(ends[:-1], 1, out=self._starts[1:])
        self._ends[:] = ends
        if b"\r" in self._data:
            is_pair = (self._codes[breaks] == _LINE_FEED) & (self._codes[breaks - 1] == _RETURN)
            self._ends[last_cells] -= is_pair

    def __len__(self) -> int:
        return len(self.lengths)

    def line(self, number: int) -> str:
        """One line as it is written, with its line break. The first has the number 0."""
        data = self._data[self._line_starts.item(number) : self._line_starts.item(number + 1)]
        return data.decode("utf-8", "surrogatepass")

    def are_filled(self) -> Array:
        """A mask of the cells that are not empty."""
        filled: Array = self._starts != self._ends
        return filled

    def initials(self, cells: Array) -> Array:
        """The first byte of each of these cells."""
        initials: Array = self._codes[self._starts[cells]]
        return initials

    def packed(self, cells: Array) -> Any:
        """An Arrow array of these cells."""
        from pyarrow import compute

        array = cut(self._data, self._offsets).take(to_arrow(2 * cells))
        return compute.replace_substring(array, '""', '"') if self._has_doubled_quotes else array

    def _breaks(self) -> Array:
        """A mask of the last byte of each line."""
        is_break: Array = self._codes == _LINE_FEED
        if b"\r" in self._data:
            is_break[:-1] |= (self._codes[:-1] == _RETURN) & ~is_break[1:]
        return is_break

    def _separators(self, separator: str, is_break: Array) -> Array:
        is_separator: Array = self._codes == ord(separator)
        if separator == " ":  # only the first space after a cell separates it from the next
            is_separator &= ~np.roll(is_separator | is_break, 1)
        return is_separator

    def _quoting(self, breaks: Array) -> tuple[Array, Array]:
        """Masks of the quotation marks, and of the bytes from an opening mark up to its closing.

        The marks of a line that has an odd number of them are left out.
        """
        is_quote = self._codes == _QUOTE
        is_inside = _after_an_odd_number(is_quote)
        if (is_odd := np.diff(is_inside[breaks], prepend=False)).any():
            self.is_regular &= ~is_odd
            is_quote &= np.repeat(~is_odd, np.diff(self._line_starts))
            is_inside = _after_an_odd_number(is_quote)
        return is_quote, is_inside

    def _skip_initial_spaces(self) -> None:
        starts = self._starts
        is_space = self._codes == _SPACE
        starts += is_space[starts]  # one space is usual, and needs no search
        if len(spaced := np.flatnonzero(is_space[starts])):
            after_spaces = np.flatnonzero(is_space[:-1] & ~is_space[1:]) + 1
            starts[spaced] = after_spaces[np.searchsorted(after_spaces, starts[spaced])]

    def _remove_quotes(self, is_quote: Array, is_inside: Array, is_end: Array) -> None:
        """Move the bounds of quoted cells inwards. A mark in any other place is irregular.

        The three masks are overwritten, since fresh memory is what takes most time here.
        """
        if b"\\" in self._data:
            self._set_irregular((self._codes[:-1] == _BACKSLASH) & is_quote[1:])
        opens = np.logical_and(is_inside, is_quote, out=is_inside)
        closes = np.logical_xor(is_quote, opens, out=is_quote)
        self._has_doubled_quotes = bool((closes[:-1] & opens[1:]).any())
        may_follow_a_close = np.logical_or(is_end, opens, out=is_end)
        may_follow_a_close |= self._codes == _RETURN
        self._set_irregular(closes[:-1] > may_follow_a_close[1:])
        is_quoted = opens[self._starts]
        opens[self._starts] = False
        self._set_irregular(opens[1:] > closes[:-1])
        self._starts += is_quoted
        self._ends -= is_quoted

    def _set_irregular(self, bytes_at_fault: Array) -> None:
        """Mark the lines that have a byte of this mask."""
        places = np.flatnonzero(bytes_at_fault)
        self.is_regular[np.searchsorted(self._line_starts, places, side="right") - 1] = False


def _after_an_odd_number(marks: Array) -> Array:
    """`np.logical_xor.accumulate(marks)`, many times as fast, since it takes 64 at a time."""
    bits = np.packbits(marks, bitorder="little")
    words = np.pad(bits, (0, -len(bits) % 8)).view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> 63)  # all ones, after an odd number
    return np.unpackbits(words.view(np.uint8), count=len(marks), bitorder="little").view(bool)
