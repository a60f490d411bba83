"""Choosing a share of a site's rows by a keyed hash, so that adding a record moves no other.

A unit is what falls on one side as a whole: a person if the plan has an id column, or else a row.
It is 32 bytes, and has no meaning beyond being equal to another or not.
"""

from collections.abc import Sequence

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.problem import Rows
from fairsum_participant.data.people import record_arrays, record_digests
from fairsum_secagg.framing import digests

_VALUES_AT_ONCE = 2**18


def keyed_share(units: Array, share: float, key: bytes) -> Array:
    """Return a mask that is true for about `share` of the units.

    Each unit is drawn on its own. Another `key` gives an independent draw.
    """
    return drawn(share, key, units, np.zeros(len(units), np.int64))


def drawn(share: float, key: bytes, values: Array, numbers: Array) -> Array:
    """Return a mask that is true for about `share` of the pairs of a value and a number."""
    if share in (0, 1):
        return np.full(len(values), bool(share))
    draws: Array = digests("hold-out", [key], values, numbers).view(">u8")[:, 0] >> 16
    return draws / 2**48 < share


def occurrences(records: Array) -> Array:
    """Number the copies of each row of a matrix: 1 for the first, 2 for the second, and so on."""
    return _copy_numbers(_as_strings(records))


def _copy_numbers(keys: Array) -> Array:
    order = np.argsort(keys, kind="stable")
    places = np.arange(len(keys))
    ordered = keys[order]
    firsts = np.where(np.append(True, ordered[1:] != ordered[:-1]), places, 0)
    numbers = np.empty_like(places)
    numbers[order] = places - np.maximum.accumulate(firsts) + 1
    return numbers


def row_units(row_keys: Array, rows: Rows) -> Array:
    """Return each row's unit, which is its key and its number among the rows that equal it.

    Without the number, all copies would fall on the same side, and a table with few categories
    would lose whole combinations of values from training. Rows count as equal only if their encoded
    records are equal too. Otherwise a new row could take the number of one that only looks like it,
    and so move a different record.
    """
    _, kinds, counts = np.unique(row_keys[:, 0], return_inverse=True, return_counts=True)
    alike = np.flatnonzero(counts[kinds] > 1)
    # Hashing a record is slow. So each row that may have a copy is compared with one example of
    # its kind, and only the few that differ from that are hashed.
    examples = np.empty(len(counts), np.intp)
    examples[kinds[alike]] = alike
    arrays = [row_keys, *record_arrays(rows)]
    step = _VALUES_AT_ONCE // rows.inputs[0].size + 1
    blocks = [alike[at : at + step] for at in range(0, len(alike), step)]
    unequal = [block[~_are_equal(arrays, block, examples[kinds[block]])] for block in blocks]
    if unequal := [block for block in unequal if len(block)]:
        records = np.concatenate([record_digests(rows.take(block)) for block in unequal])
        others = np.concatenate(unequal)
        wholes = _as_strings(np.hstack([row_keys[others].view(np.uint8), records]))
        kinds[others] = len(counts) + np.unique(wholes, return_inverse=True)[1]
    numbers = np.ones(len(rows), "<u8")
    numbers[alike] = _copy_numbers(kinds[alike])
    return _as_strings(np.column_stack([row_keys, numbers]))


def _are_equal(arrays: Sequence[Array], these: Array, those: Array) -> Array:
    """Whether each of these rows has the same bytes in all arrays as the one of those."""
    equal = np.ones(len(these), bool)
    for array in arrays:
        one, other = (array.take(each, axis=0).view(np.uint8) for each in (these, those))
        if (differs := one != other).any():
            equal &= ~differs.reshape(len(these), -1).any(axis=1)
    return equal


def _as_strings(matrix: Array) -> Array:
    return matrix.view(f"S{matrix.shape[1] * matrix.itemsize}").ravel()
