"""Reading a data file. Its first bytes decide the format, since people rename files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fairsum_federation.errors import InputError
from fairsum_participant.data import limits
from fairsum_participant.data.formats.archive import read_archive
from fairsum_participant.data.formats.compression import ZIP, unpacked
from fairsum_participant.data.formats.data_file import DataFile
from fairsum_participant.data.formats.parquet import PARQUET, read_parquet
from fairsum_participant.data.formats.parquet_folder import read_parquet_folder
from fairsum_participant.data.formats.statistical import program_of, read_statistical
from fairsum_participant.data.formats.text import read_text
from fairsum_participant.data.formats.workbook import read_workbook
from fairsum_participant.data.packed_cells import any_longer
from fairsum_participant.data.sources.reading import read_source
from fairsum_participant.data.table import Source, Table, Wanted, unread_note

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_TAR = (b"ustar\x00", b"ustar  \x00")
_TAR_OFFSET = 257


def read_table(path: Source, wanted: Wanted, shapes: Mapping[str, tuple[int, ...]]) -> Table:
    """Read the wanted columns of a data file in any supported format, or of an in-memory table.

    `shapes` names the columns that hold an array for each record, and gives that array's shape.
    """
    table = read_source(path, wanted, shapes, _read)
    return _without_long_cells(table, wanted)


def _read(path: Source, wanted: Wanted, shapes: Mapping[str, tuple[int, ...]]) -> Table:
    try:
        if isinstance(path, Path) and path.suffix.lower() == ".npz":
            return read_archive(path, wanted, shapes)
        if shapes:
            raise InputError(f"Cannot use {path}: a feature with a shape needs an .npz file.")
        if not isinstance(path, Path):
            return path.table(wanted)
        if path.is_dir():
            return read_parquet_folder(path, wanted)
        return _read_file(unpacked(path), wanted)
    except OSError as error:
        raise InputError(f"Cannot read the data file {path}: {error.strerror or error}.") from error


def _read_file(file: DataFile, wanted: Wanted) -> Table:
    start = file.start()
    if start.startswith((ZIP, _OLD_OFFICE)):
        return read_workbook(file, wanted)
    if start.startswith(PARQUET) or file.suffix == ".parquet":
        return read_parquet(file, wanted)
    if program := program_of(start):
        return read_statistical(file, program, wanted)
    if start.startswith(_TAR, _TAR_OFFSET):
        raise InputError(f"Cannot use {file.source}: it is a tar archive. Unpack it first.")
    return read_text(file, wanted)


def _without_long_cells(table: Table, wanted: Wanted) -> Table:
    """Refuse a needed column that has too long a cell, and leave out any other such column."""
    for name, column in table.columns.items():
        if any_longer(column.cells, limits.LONGEST_CELL):
            if name in wanted.names:
                raise limits.long_cell(table.source, f"the column {name!r}")
            table = replace(
                table,
                columns={each: kept for each, kept in table.columns.items() if each != name},
                notes=[*table.notes, unread_note(name, "one of its cells is too long")],
            )
    return table
