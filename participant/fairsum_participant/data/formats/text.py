"""CSV, and text with other separators."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fairsum_federation.errors import InputError
from fairsum_participant.data import limits
from fairsum_participant.data.formats.data_file import DataFile
from fairsum_participant.data.formats.row_shapes import Kind, Kinds
from fairsum_participant.data.formats.tabulation import tabulate
from fairsum_participant.data.formats.text_blocks import Lines, text_blocks
from fairsum_participant.data.formats.text_encoding import UTF_8, encoding_advice, encoding_of
from fairsum_participant.data.formats.text_rows import TextRows
from fairsum_participant.data.formats.text_size import check_text_size
from fairsum_participant.data.table import HEADER_WITHIN, Table, Wanted, faults_error

_SEPARATORS = ",;\t| "
_QUOTED = re.compile(r'"[^"]*"?')
_STATED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[\r\n]*', re.IGNORECASE)  # as Excel reads it
_ROW_NAMES = (
    "Each row has one cell more than the header, so its first cell is taken as a row name, as R "
    "writes them, and is not read."
)


def read_text(file: DataFile, wanted: Wanted) -> Table:
    """Read the wanted columns of a text file, detecting its encoding, separator and header row."""
    if not file.is_pipe:
        check_text_size(file, wanted.values_per_row(len(wanted.keys)))
    encoding = encoding_of(file, wanted)
    advice = [encoding_advice(encoding, wanted)] if encoding != UTF_8 or wanted.encoding else []
    try:
        table = _read(file, encoding, wanted)
    except UnicodeError as error:
        fault = f"some of its bytes are not valid {encoding}."
        if file.is_pipe and not advice:
            fault = "a pipe must carry UTF-8 text. Give a file instead."
        raise faults_error(file.source, [fault, *advice]) from error
    except InputError as error:
        raise InputError("\n  ".join([str(error), *advice])) from error
    notes = table.notes if wanted.encoding else [*advice, *table.notes]
    return replace(table, notes=notes, advice=[*table.advice, *advice])


def _read(file: DataFile, encoding: str, wanted: Wanted) -> Table:
    with io.TextIOWrapper(file.open(), encoding, newline="") as text:
        lines = Lines(text)
        top = _top_lines(lines, file.source)
        if not top:
            raise faults_error(file.source, ["it is empty."])
        start, separator = _find_header(top, wanted)
        kind = Kinds(wanted)
        row_names = _has_row_names(top[start:], separator, kind)
        rows = TextRows(
            top[start:], lines, separator, start + 1, file.source, kind, row_names=row_names
        )
        _, header = next(rows)
        above = [line.split(separator) for line in top[:start] if separator != " "]
        in_blocks = partial(text_blocks, lines, rows)
        table = tabulate(above, header, rows, wanted, file.source, separator, in_blocks)
    advice = [_ROW_NAMES] if row_names else []
    return replace(table, notes=[*advice, *rows.notes.sentences(), *table.notes], advice=advice)


def _top_lines(lines: Iterator[str], source: str) -> list[str]:
    """Read the lines that may be the header, and check their size before the slow search for it."""
    top = []
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN), 1):
        if len(line) > limits.LONGEST_ROW:
            raise limits.long_row(source, f"row {number}")
        if len(line) >= limits.MOST_COLUMNS:
            unquoted = _QUOTED.sub("", line)
            limits.check_columns(source, max(map(unquoted.count, _SEPARATORS.strip(" "))) + 1)
        top.append(line.removeprefix("\ufeff"))
    return top


def _find_header(top: Sequence[str], wanted: Wanted) -> tuple[int, str]:
    """Return the line and the separator that give the most of the wanted column names."""

    def found(candidate: tuple[int, str]) -> tuple[int, bool, bool, int]:
        line, separator = candidate
        cells = top[line].split(separator, limits.MOST_COLUMNS)
        matches = wanted.found_in([cell.strip().strip('"') for cell in set(cells)])
        if separator == " " and matches < len(wanted.keys):
            matches = 0  # a title may well have some of the names among its words
        is_comment = matches > 0 and top[line].startswith("#")
        return matches, separator != " ", not is_comment, len(cells) if matches or line == 0 else 0

    stated = _STATED_SEPARATOR.fullmatch(top[0])
    separators: str = stated[1] + _SEPARATORS if stated else _SEPARATORS
    return max(itertools.product(range(len(top)), separators), key=found)


def _has_row_names(lines: Sequence[str], separator: str, kind: Kinds) -> bool:
    """Whether the rows below the header each start with a name that the header has no cell for.

    R's write.table writes such files. A separator within a cell of each row can look the same.
    """
    try:
        header, *rows = filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except (csv.Error, ValueError):
        return False
    if (
        {len(cells) for cells in rows} != {len(header) + 1}
        or len({cells[0] for cells in rows}) < len(rows)
        or not any(cells[-1].strip() for cells in rows)
        or not header[0].strip()
    ):
        return False
    if lines[1].startswith('"'):
        return True
    if separator == "," and (
        any(", " in line for line in lines)
        or all(_has_adjacent_numbers(cells, kind) for cells in rows)
    ):
        return False
    return all(cells[0].isdigit() for cells in rows)


def _has_adjacent_numbers(cells: Sequence[str], kind: Kinds) -> bool:
    """Whether two cells may be one number, which was split at its decimal or thousands comma."""
    return any(kind(",".join(pair)) is Kind.NUMBER for pair in itertools.pairwise(cells[1:]))
