"""Reading a folder of Parquet files as one table, as Spark, Hive and pandas write it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairsum_federation.errors import InputError
from fairsum_federation.plan.columns import column_key
from fairsum_participant.data import limits
from fairsum_participant.data.formats.data_file import DataFile
from fairsum_participant.data.formats.parquet import read_footer, read_parquet
from fairsum_participant.data.row_keys import KeyTerms
from fairsum_participant.data.sources.columns import merged
from fairsum_participant.data.table import Column, Table, Wanted

# Such a table keeps the files of rows that were changed or deleted, and a log of which count.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class _Part:
    """One file of the folder. `partition` has the cells that its folders' names give each row."""

    name: str
    file: DataFile
    header: Sequence[str]
    rows: int
    partition: Mapping[str, str]


@dataclass(frozen=True)
class _FolderTable(Table):
    """A table whose rows are numbered within each of its `parts`."""

    parts: Sequence[_Part] = ()

    def place(self, index: int) -> str:
        ends = np.cumsum([part.rows for part in self.parts])
        part = self.parts[int(np.searchsorted(ends, index, side="right"))]
        return f"row {self.row_numbers[index]} of {part.name}"


def read_parquet_folder(folder: Path, wanted: Wanted) -> Table:
    """Read the wanted columns of all Parquet files in a folder, in the order of their names."""
    source = str(folder)
    parts, notes = _parts(folder)
    header = {column_key(name): name for part in parts for name in (*part.header, *part.partition)}
    names = list(wanted.places(list(header.values()), source, "it"))
    limits.check_rows(source, sum(part.rows for part in parts), wanted.values_per_row(len(names)))
    tables = [_read_part(part, wanted) for part in parts]
    notes += dict.fromkeys(note for table in tables for note in table.notes)
    by_key = [{column_key(name): each for name, each in table.columns.items()} for table in tables]
    columns = {}
    for name in names:
        found = [each.get(column_key(name)) for each in by_key]
        if not any(found):
            continue  # `others` asked for it, and a note says why it cannot be read
        if lacking := [p for p, column in zip(parts, found, strict=True) if p.rows and not column]:
            notes.append(
                f"{len(lacking):,} of its {len(parts):,} files, such as {lacking[0].name}, have no "
                f"column {name!r}. It is missing in their {sum(p.rows for p in lacking):,} rows."
            )
        columns[name] = merged(
            [column or _constant("", part.rows) for part, column in zip(parts, found, strict=True)]
        )
    keys = [table.row_keys for table in tables if table.row_keys is not None]
    return _FolderTable(
        source,
        np.concatenate([table.row_numbers for table in tables]),
        0,
        columns,
        row_keys=np.concatenate(keys) if keys else None,
        notes=notes,
        parts=parts,
    )


def _parts(folder: Path) -> tuple[list[_Part], list[str]]:
    """The folder's Parquet files, and a note on any others."""
    for pattern, program in _TABLE_LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"Cannot use {folder}: it is a {program} table, whose files may hold rows that "
                "were since changed or deleted. Export the table as plain Parquet."
            )
    parts = []
    others = []
    for path in _visible_files(folder):
        file = DataFile.at(path)
        name = path.relative_to(folder).as_posix()
        if file.suffix == ".parquet" or file.start().startswith(b"PAR1"):
            parts.append(_Part(name, file, *read_footer(file), _partition(name)))
        else:
            others.append(name)
    if not parts:
        raise InputError(
            f"Cannot use {folder}: it is a folder without Parquet files. Give the data files "
            "themselves."
        )
    note = "Files that are not Parquet are not read. There are {:,}, such as {}."
    return parts, [note.format(len(others), others[0])] if others else []


def _visible_files(folder: Path) -> Iterator[Path]:
    """Names that start with . or _ are a writer's own, such as Spark's _SUCCESS and .crc files."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) and not (path.is_dir() and "=" in path.name):
            continue
        if not path.is_dir():
            yield path
        elif folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"Cannot use {path}: it links to a folder above it. Remove the link.")
        else:
            yield from _visible_files(path)


def _partition(name: str) -> dict[str, str]:
    """The cells that a path such as year=2024/ward=042/part.parquet gives. They stay text."""
    import pyarrow
    from pyarrow import dataset

    keys = [folder.partition("=")[0] for folder in name.split("/")[:-1] if "=" in folder]
    hive = dataset.HivePartitioning(pyarrow.schema(dict.fromkeys(keys, pyarrow.string())))
    return {key: cell or "" for key, cell in dataset.get_partition_keys(hive.parse(name)).items()}


def _read_part(part: _Part, wanted: Wanted) -> Table:
    stored = set(map(column_key, part.header))
    names = [name for name in wanted.names if column_key(name) in stored]
    table = read_parquet(part.file, replace(wanted, names=names))
    added = {
        name: _constant(cell, part.rows)
        for name, cell in part.partition.items()
        if column_key(name) not in stored
    }
    keys = table.row_keys
    if keys is not None:
        for name, column in added.items():
            keys = keys + KeyTerms().of_column(name, column)
    return replace(table, columns={**table.columns, **added}, row_keys=keys)


def _constant(cell: str, rows: int) -> Column:
    return Column([cell][:rows], np.zeros(rows, np.int32))
