"""Parquet. Rows count from 1."""

from pathlib import Path
from typing import Any

import numpy as np

from federation.errors import InputError
from participant.table import Column, Table, Wanted, faults_error, stored_cell


def read_parquet(path: Path, wanted: Wanted) -> Table:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            header, rows = file.schema_arrow.names, file.metadata.num_rows
            places = wanted.places(header, str(path), "it")
            nested = [
                n for n, p in places.items() if pyarrow.types.is_nested(file.schema_arrow[p].type)
            ]
            if needed := [name for name in nested if name in wanted.names]:
                raise faults_error(str(path), [f"{n!r} holds lists or records." for n in needed])
            columns = {
                name: _column(file.read([header[place]]).column(0))
                for name, place in places.items()
                if name not in nested
            }
    except pyarrow.ArrowException as error:
        raise InputError(f"Cannot use {path}: it is not Parquet, or is damaged.") from error
    return Table(str(path), np.arange(1, rows + 1), 0, columns)


def _column(values: Any) -> Column:
    import pyarrow

    if pyarrow.types.is_dictionary(values.type):  # it may list values that no row has
        values = values.cast(values.type.value_type)
    if pyarrow.types.is_null(values.type):
        return Column([""][: len(values)], np.zeros(len(values), np.int32))
    encoded = values.combine_chunks().dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    # As numpy's own floats, a float32 keeps the digits that were written.
    floating = pyarrow.types.is_floating(distinct.type)
    cells = distinct.to_numpy(zero_copy_only=False) if floating else distinct.to_pylist()
    return Column(list(map(stored_cell, cells)), encoded.indices.to_numpy())
