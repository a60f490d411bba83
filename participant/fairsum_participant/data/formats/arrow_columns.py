"""Turning a column of any flat Arrow type into cells."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fairsum_participant.data.packed_cells import PackedCells, matching, pack, to_arrow, to_numpy
from fairsum_participant.data.table import Column, stored_cell

# Arrow's own errors derive from these. KeyError: a time zone that this machine does not know.
UNCONVERTIBLE = (NotImplementedError, ValueError, OverflowError, KeyError)


def column_of(values: Any) -> Column:
    """The cells of a chunked array. Raises one of `UNCONVERTIBLE` if a value has no text."""
    import pyarrow

    if pyarrow.types.is_null(values.type):
        return Column([""][: len(values)], np.zeros(len(values), np.int32))
    distinct, positions = _distinct(values.combine_chunks())
    return Column(_cells(distinct), to_numpy(positions))


def lenient_column_of(values: Any) -> Column:
    """The cells of an array, in which a value that has no text becomes an empty cell."""
    import pyarrow

    with suppress(*UNCONVERTIBLE):
        return column_of(pyarrow.chunked_array([values]))
    cells = [""] * len(values)
    for row, value in enumerate(values):
        with suppress(*UNCONVERTIBLE):
            cells[row] = stored_cell(value.as_py())
    return Column(cells, np.arange(len(cells)))


def _cells(values: Any) -> Sequence[str]:
    """What `stored_cell` makes of each value. Arrow does that itself for the common types."""
    from pyarrow import types

    kind = values.type
    if types.is_string(kind) or types.is_large_string(kind) or types.is_integer(kind):
        return PackedCells(_texts(values))
    if types.is_float64(kind) or types.is_float32(kind):
        return _floats(values)
    if types.is_floating(kind):
        return list(map(stored_cell, values.to_numpy(zero_copy_only=False)))
    plain = map(_moment, values) if types.is_temporal(kind) else values.to_pylist()
    return list(map(stored_cell, plain))


def _texts(values: Any) -> Any:
    """Each value as Arrow writes it, with an empty cell for a null."""
    from pyarrow import compute

    texts = values.cast("large_string")
    texts.validate(full=True)  # that it is UTF-8
    return compute.coalesce(texts.cast("large_binary"), pack([""])[0])


def _floats(values: Any) -> PackedCells:
    """Arrow writes the same digits as `stored_cell`, but some with an exponent, and NaN as nan."""
    from pyarrow import compute

    texts = _texts(values)
    if len(places := matching(texts, "e|nan")):
        # As numpy's own floats, a float32 keeps the digits that were written.
        numbers = to_numpy(values.take(to_arrow(places)))
        mask = np.zeros(len(texts), np.uint8)
        mask[places] = 1
        rewritten = pack(map(stored_cell, numbers))
        texts = compute.replace_with_mask(texts, to_arrow(mask).cast("bool"), rewritten)
    return PackedCells(texts, are_numbers=True)


def _distinct(values: Any) -> tuple[Any, Any]:
    """The distinct values, and each row's position among them."""
    import pyarrow

    kind = values.type
    if pyarrow.types.is_dictionary(kind):  # it may list values that no row has
        used, positions = _distinct(values.indices)
        return values.dictionary.take(used), positions
    # Arrow cannot find the distinct values of these two directly.
    if isinstance(kind, pyarrow.BaseExtensionType):  # such as UUID and JSON
        stored, positions = _distinct(values.storage)
        return kind.wrap_array(stored), positions
    if pyarrow.types.is_decimal(kind) and kind.bit_width < 128:
        values = values.cast(pyarrow.decimal128(kind.precision, kind.scale))
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices


def _moment(value: Any) -> object:
    """A date or time as Python holds it, or as numpy does if it is outside the years 1 to 9999."""
    import pyarrow

    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return pyarrow.repeat(value, 1).to_numpy(zero_copy_only=False)[0]
