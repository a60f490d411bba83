"""Reading the columns that a plan names from a CSV file."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TextIO

import numpy as np

from fairness.fields import Array
from federation.columns import column_key
from federation.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_CHUNK = 20_000
_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Column:
    """Each distinct cell once, and for each row the position of its own."""

    cells: Sequence[str]
    positions: Array


@dataclass(frozen=True)
class Table:
    """`row_numbers` count as a spreadsheet does, from 1 at the top of the file."""

    source: str
    row_numbers: Array
    empty_rows: int
    columns: Mapping[str, Column]
    arrays: Mapping[str, Array] = field(default_factory=dict)  # flat, one row for each record

    def __len__(self) -> int:
        return len(self.row_numbers)


def faults_error(source: str, faults: Sequence[str]) -> InputError:
    more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
    return InputError("\n  ".join([f"Cannot use {source}:", *faults[:_FAULTS_SHOWN], *more]))


def read_table(path: Path, names: Sequence[str]) -> Table:
    """Other columns are ignored. Their order, case and outer spaces do not matter."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _read(file, str(path), list(dict.fromkeys(names)))
    except OSError as error:
        raise InputError(f"Cannot read the data file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f'Cannot use {path}: it is not UTF-8 text. Save it as "CSV UTF-8".'
        ) from error


def _find_header(top: Sequence[str], names: Sequence[str]) -> tuple[int, str]:
    """The line and the separator that give the most of the plan's column names."""
    wanted = set(map(column_key, names))

    def found(candidate: tuple[int, str]) -> tuple[int, int]:
        line, separator = candidate
        cells = [column_key(cell.strip().strip('"')) for cell in top[line].split(separator)]
        matches = len(wanted.intersection(cells))
        return matches, len(cells) if matches or line == 0 else 0

    return max(itertools.product(range(len(top)), _SEPARATORS), key=found)


def locate(header: Sequence[str], names: Sequence[str], source: str, holder: str) -> list[int]:
    """The place of each name in `header`, which the messages call `holder`."""
    keys = [column_key(cell) for cell in header]
    counts, faults = Counter(keys), []
    unused = counts.keys() - set(map(column_key, names))
    for name in names:
        if counts[column_key(name)] > 1:
            faults.append(f"{holder} has the column {name!r} more than once. Keep one.")
        elif not counts[column_key(name)]:
            nearest = get_close_matches(column_key(name), unused, n=1)
            hint = f" Is it {header[keys.index(nearest[0])]!r}? Rename that." if nearest else ""
            faults.append(f"{holder} has no column {name!r}, which the plan needs.{hint}")
    if faults:
        raise faults_error(source, faults)
    return [keys.index(column_key(name)) for name in names]


def _records(
    lines: Iterator[str], separator: str, first: int, source: str
) -> Iterator[tuple[int, list[str]]]:
    number = first - 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, first):
            yield number, cells
    except csv.Error as error:
        fault = f"row {number + 1} is not valid CSV ({error}). Check its quotation marks."
        raise faults_error(source, [fault]) from error


def _read(file: TextIO, source: str, names: Sequence[str]) -> Table:
    top = list(itertools.islice(file, _HEADER_WITHIN))
    if not top:
        raise faults_error(source, ["it is empty."])
    start, separator = _find_header(top, names)
    records = _records(itertools.chain(top[start:], file), separator, start + 1, source)
    _, header = next(records)
    places = locate(header, names, source, "the header")
    width = max(place for place, cell in enumerate(header) if cell.strip()) + 1
    faults: list[str] = []
    empty_rows = 0

    def rows() -> Iterator[tuple[int, list[str]]]:
        nonlocal empty_rows
        for number, cells in records:
            if not any(map(str.strip, cells)) and (width > 1 or not cells):
                empty_rows += 1
                continue
            # A cell too many or too few shifts the rest into the wrong columns.
            if len(cells) < width or any(map(str.strip, cells[len(header) :])):
                faults.append(
                    f"row {number} has {len(cells)} cells, but the header has {width}. "
                    f"Quote any cell that holds a {separator!r}, and remove notes."
                )
            else:
                yield number, cells

    distinct: list[dict[str, int]] = [{} for _ in names]
    positions: list[list[Array]] = [[np.empty(0, np.int32)] for _ in names]
    numbers: list[int] = []
    remaining = rows()
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        numbers.extend(number for number, _ in chunk)
        for place, seen, parts in zip(places, distinct, positions, strict=True):
            found = [seen.setdefault(cells[place], len(seen)) for _, cells in chunk]
            parts.append(np.array(found, np.int32))
    if faults:
        raise faults_error(source, faults)
    columns = {
        name: Column(list(seen), np.concatenate(parts))
        for name, seen, parts in zip(names, distinct, positions, strict=True)
    }
    return Table(source, np.array(numbers, np.int64), empty_rows, columns)
