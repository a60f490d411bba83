"""Reading the columns that a plan names from an `.npz` file: one array for each column."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from fairness.fields import Array
from federation.errors import InputError
from participant.table import Column, Table, Wanted, faults_error, stored_cell

# RuntimeError: an encrypted member, or a compression that Python lacks.
_UNREADABLE = (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def read_archive(path: Path, wanted: Wanted, shapes: Mapping[str, tuple[int, ...]]) -> Table:
    """`shapes` has the columns that hold an array for each record. Rows count from 1."""
    source, arrays = str(path), _load(path, wanted)
    rows = max(len(array) if array.ndim else 0 for array in arrays.values())
    faults = []
    for name, array in arrays.items():
        needed = (rows, *shapes.get(name, ()))
        # An axis of length 1, such as a grey image's channel, may be present or not.
        if array.shape[:1] != needed[:1] or _extents(array.shape) != _extents(needed):
            faults.append(f"{name!r} has the shape {array.shape}, and the plan needs {needed}.")
        elif array.dtype.kind not in ("biuf" if name in shapes else "biufSU"):
            faults.append(f"{name!r} holds {array.dtype}. Save it as numbers.")
    if faults:
        raise faults_error(source, faults)
    columns = {name: _column(array) for name, array in arrays.items() if name not in shapes}
    flat = {name: arrays[name].reshape(rows, np.prod(shape)) for name, shape in shapes.items()}
    return Table(source, np.arange(1, rows + 1), 0, columns, flat)


def _extents(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape[1:] if extent != 1]


def _load(path: Path, wanted: Wanted) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            places = wanted.places(archive.files, str(path), "it")
            found = [archive[archive.files[place]] for place in places.values()]
    except _UNREADABLE as error:
        # NpzFile refuses arrays of Python objects, since loading those could run code.
        raise InputError(
            f"Cannot use {path}: it is not an .npz file of plain arrays. Write it with "
            "numpy.savez, and convert arrays of objects with astype(str) first."
        ) from error
    return dict(zip(places, map(np.asarray, found), strict=True))


def _column(array: Array) -> Column:
    values, positions = np.unique(array.reshape(-1), return_inverse=True)
    return Column(list(map(stored_cell, values)), positions)
