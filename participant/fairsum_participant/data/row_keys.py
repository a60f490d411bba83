"""A key for each row of a data file, made from the cells of all its named columns.

The key does not depend on the plan, on the order of rows or columns, or on any other row. It is
the sum, over the row's cells, of the hash of the cell times the hash of its column's name. So a
reader can add one column or a few rows at a time, and need not keep columns that the plan does not
use. Keys are not secret and never leave the site. `units.keyed_share` adds the secret.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_federation.plan.columns import column_key
from fairsum_participant.data import numerals
from fairsum_participant.data.packed_cells import cells_at
from fairsum_participant.data.table import Column
from fairsum_secagg.framing import digest, digester, digests

WORDS = 3  # a key is this many 64-bit words, each summed modulo 2**64
_BYTES = 8 * WORDS

_MOST_REMEMBERED = 2**16
_LONGEST_REMEMBERED = 256
_LONGEST_NUMBER = 400  # any float, written without an exponent
_NUMBER_STARTS = frozenset("0123456789+-\u2212.,")
_NO_NAME = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__")  # pandas makes up the last two
_DATE_AND_TIME = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[t ]([0-9:]+)(?:\.([0-9]*))?")
# pandas reads these spellings as missing, and treats true and 1 as one value.
_SYNONYMS = {
    **dict.fromkeys(["na", "n/a", "#n/a", "<na>", "nan", "null"], ""),
    "true": "1",
    "false": "0",
}


def plain_cell(cell: str) -> str:
    """Normalise a cell, so that the ways in which programs save one value give one text.

    Only the cell itself is looked at. If its column decided the decimal mark, then one added record
    could change the keys of all others. So 1,234 is always taken as 1.234.
    """
    text = column_key(cell)
    if text[:1] not in _NUMBER_STARTS or len(text) > _LONGEST_NUMBER:
        return _SYNONYMS.get(text, text)
    if (number := _number(text)) is not None:
        return _plain_number(number)
    if moment := _DATE_AND_TIME.fullmatch(text):
        date, time, fraction = moment.groups("")
        return f"{date} {time}.{fraction.rstrip('0')}".removesuffix(" 00:00:00.")
    return text


def _plain_number(number: float) -> str:
    number += 0.0  # turns -0 into 0
    # Programs differ in the last digits that they write.
    return f"{number:.15g}" if number.is_integer() else f"{number:.12g}"


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        with_comma = numerals.read(text, ",")
        return numerals.read(text, ".") if with_comma is None else with_comma
    return number if math.isfinite(number) else None


class _CellHashes(dict[str, bytes]):
    """The hash of any cell. It remembers a limited number of short cells, since most repeat."""

    def __init__(self) -> None:
        self._digest = digester("cell")

    def __missing__(self, cell: str) -> bytes:
        text = plain_cell(cell)
        if text:
            found = self._digest(text.encode(errors="surrogatepass"))[:_BYTES]
        else:
            found = bytes(_BYTES)  # an empty cell adds nothing to the sum
        if len(cell) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[cell] = found
        return found

    def of(self, cells: Iterable[str]) -> Array:
        return np.frombuffer(b"".join(map(self.__getitem__, cells)), "<u8").reshape(-1, WORDS)

    def of_distinct(self, cells: Sequence[str]) -> Array:
        """Like `of`. If there are too many cells to remember, their numbers are read together."""
        if len(cells) <= _MOST_REMEMBERED:
            return self.of(cells)
        numbers = numerals.read_bare(cells, ".")
        hashes = no_keys(len(cells))
        others = np.flatnonzero(np.isnan(numbers))
        hashes[others] = self.of(cells_at(cells, others))
        bare = np.flatnonzero(~np.isnan(numbers))
        for start in range(0, len(bare), _MOST_REMEMBERED):
            places = bare[start : start + _MOST_REMEMBERED]
            texts = map(str.encode, map(_plain_number, numbers[places].tolist()))
            found = np.frombuffer(b"".join(map(self._digest, texts)), "<u8")
            hashes[places] = found.reshape(len(places), -1)[:, :WORDS]
        return hashes


def is_named(name: str) -> bool:
    """Whether a column counts towards the keys. One without a name often numbers the rows."""
    return not _NO_NAME.fullmatch(column_key(name))


def no_keys(rows: int) -> Array:
    """The keys of rows to which no cell has been added yet."""
    return np.zeros((rows, WORDS), "<u8")


def _factor(name: str) -> Array:
    """What a column's cell hashes are multiplied by. It is odd, so that no bit is lost."""
    if not is_named(name):
        return np.zeros(WORDS, "<u8")
    hashed = digest("column", column_key(name).encode(errors="surrogatepass"))
    factor: Array = np.frombuffer(hashed, "<u8", WORDS) | np.uint64(1)
    return factor


class KeyTerms:
    """Computes what cells add to their rows' keys. Use one for a whole file, as it has a cache."""

    def __init__(self) -> None:
        self._hashes = _CellHashes()

    def of_column(self, name: str, column: Column) -> Array:
        """What a column adds to the key of each row."""
        terms: Array = self._hashes.of_distinct(column.cells) * _factor(name)
        return terms.take(column.positions, axis=0)

    def of_arrays(self, name: str, arrays: Array) -> Array:
        """What a column adds that holds an array for each row. Its raw bytes are hashed."""
        raw = np.ascontiguousarray(arrays).reshape(len(arrays), -1).view(np.uint8)
        terms: Array = digests("array-cell", (), raw).view("<u8")[:, :WORDS] * _factor(name)
        return terms


class RowwiseTerms:
    """Sums what some columns add to the keys, for a file that is read a few rows at a time."""

    def __init__(self, header: Sequence[str], places: Iterable[int]) -> None:
        self._places = [place for place in places if is_named(header[place])]
        self._factors = np.array([_factor(header[place]) for place in self._places], "<u8")
        self._hashes = _CellHashes()
        self._sums = bytearray()

    def add(self, rows: Sequence[Sequence[str]]) -> None:
        """Take in the next rows. Their cells are not kept."""
        cells = (cells[place] for place in self._places for cells in rows)
        self._add(len(rows), self._hashes.of(cells))

    def add_block(self, rows: int, column_at: Callable[[Sequence[int]], Column]) -> None:
        """Take in this many rows. `column_at` gives their cells at one place after another."""
        column = column_at(self._places) if self._places else Column([], np.empty(0, np.int32))
        self._add(rows, self._hashes.of(column.cells).take(column.positions, axis=0))

    def _add(self, rows: int, hashes: Array) -> None:
        by_place = hashes.reshape(len(self._places), rows, WORDS)
        sums = np.einsum("crw,cw->rw", by_place, self._factors.reshape(-1, WORDS))
        self._sums += sums.astype("<u8", copy=False).tobytes()

    def sums(self) -> Array:
        """The sum for each row that was added."""
        return np.frombuffer(self._sums, "<u8").reshape(-1, WORDS)
