"""Cells that stay in one Arrow array, so that compiled code can work on a million at once.

Arrays pass between numpy and Arrow as plain buffers. `pyarrow.array` and `to_numpy` would import
pandas, which takes as long as reading several hundred thousand rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, overload

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data.table import Column, StoredNumber

_UNPACKED_AT_ONCE = 2**14


def to_arrow(numbers: Array) -> Any:
    """A flat array of numbers, as Arrow's."""
    import pyarrow

    content = pyarrow.py_buffer(np.ascontiguousarray(numbers))
    kind = pyarrow.from_numpy_dtype(numbers.dtype)
    return pyarrow.Array.from_buffers(kind, numbers.size, [None, content])


def to_numpy(numbers: Any) -> Array:
    """An Arrow array of numbers without nulls, as numpy's. They are not copied."""
    from pyarrow.types import is_floating

    kind = numbers.type
    dtype = f"float{kind.bit_width}" if is_floating(kind) else str(kind)
    found: Array = np.frombuffer(numbers.buffers()[1] or b"", dtype, numbers.offset + len(numbers))
    return found[numbers.offset :]


def cut(data: bytes, offsets: Array) -> Any:
    """An Arrow array of the bytes from each offset to the next. They are not copied."""
    import pyarrow

    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(data)]
    return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(offsets) - 1, buffers)


def pack(cells: Iterable[str]) -> Any:
    """An Arrow array of the cells' bytes in UTF-8."""
    if isinstance(cells, PackedCells):
        return cells.array
    listed = list(cells)
    text = "".join(listed)
    data = text.encode(errors="surrogatepass")
    offsets = np.fromiter(accumulate(map(len, listed), initial=0), np.int64)
    if len(data) > len(text):  # from characters to bytes
        starts_a_character = np.frombuffer(data + b".", np.uint8) >> 6 != 0b10
        offsets = np.flatnonzero(starts_a_character)[offsets]
    return cut(data, offsets)


def matching(array: Any, pattern: str) -> Array:
    """The places in an array of cells in which a regular expression of RE2 finds a match."""
    from pyarrow import compute

    found = compute.match_substring_regex(array, pattern)
    return np.flatnonzero(to_numpy(found.cast("uint8")).view(bool))


def distinct(array: Any, *, are_numbers: bool = False) -> Column:
    """The column that has an array's cells. They are listed in the order of their first rows."""
    encoded = array.dictionary_encode()
    cells = PackedCells(encoded.dictionary, are_numbers=are_numbers)
    return Column(cells, to_numpy(encoded.indices))


def concatenated(pieces: Sequence[Column], listed: Column) -> Column:
    """The rows of all pieces. `listed` has a row for each cell of each piece, in that order."""
    positions = np.empty(sum(len(each.positions) for each in pieces), np.int32)
    row = 0
    cell = 0
    for each in pieces:
        positions[row : row + len(each.positions)] = listed.positions[cell:].take(each.positions)
        row += len(each.positions)
        cell += len(each.cells)
    return Column(listed.cells, positions)


def merged_packed(pieces: Sequence[Column], *, are_numbers: bool = False) -> Column:
    """One column with the rows of all pieces, whose cells are distinct and packed."""
    import pyarrow

    array = pyarrow.concat_arrays([pack(each.cells) for each in pieces])
    return concatenated(pieces, distinct(array, are_numbers=are_numbers))


class PackedCells(Sequence[str]):
    """The cells in an `array` such as `pack` gives. Each becomes a `str` only when it is asked for.

    If they `are_numbers`, each that is not empty becomes a `StoredNumber`.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Any, *, are_numbers: bool = False) -> None:
        self.array = array
        self.are_numbers = are_numbers

    def __len__(self) -> int:
        return len(self.array)

    @overload
    def __getitem__(self, place: int) -> str: ...

    @overload
    def __getitem__(self, place: slice) -> list[str]: ...

    def __getitem__(self, place: int | slice) -> str | list[str]:
        if isinstance(place, slice):
            return self._unpacked(self.array[place].to_pylist())
        return self._unpacked([self.array[place].as_py()])[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _UNPACKED_AT_ONCE):
            yield from self[start : start + _UNPACKED_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PackedCells) and list(self) == list(other)

    def containing(self, pattern: str) -> Iterator[str]:
        """The cells in which `matching` finds the pattern. It looks no further than is asked."""
        for start in range(0, len(self), _UNPACKED_AT_ONCE):
            part = self.array[start : start + _UNPACKED_AT_ONCE]
            yield from self._unpacked(part.take(to_arrow(matching(part, pattern))).to_pylist())

    def _unpacked(self, encoded: list[bytes]) -> list[str]:
        cells = [each.decode("utf-8", "surrogatepass") for each in encoded]
        return [cell and StoredNumber(cell) for cell in cells] if self.are_numbers else cells


def cells_at(cells: Sequence[str], places: Array) -> Sequence[str]:
    """The cells at these places."""
    if isinstance(cells, PackedCells):
        return PackedCells(cells.array.take(to_arrow(places)), are_numbers=cells.are_numbers)
    return [cells[place] for place in places.tolist()]


def any_longer(cells: Sequence[str], characters: int) -> bool:
    """Whether a cell has more than this many characters."""
    if isinstance(cells, PackedCells):
        from pyarrow import compute

        sizes = to_numpy(compute.binary_length(cells.array))
        cells = cells_at(cells, np.flatnonzero(sizes > characters))
    return max(map(len, cells), default=0) > characters
