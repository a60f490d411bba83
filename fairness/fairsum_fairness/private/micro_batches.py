"""How a private run keeps each record's values independent of the other records, to the bit.

Matrix products round differently depending on a batch's size and a row's memory alignment. A
coordinator could choose a model that amplifies this, so that adding one record changes the values
of all the others. To prevent that, every micro-batch has the same size and aligned rows. On a
machine where that is not enough, a micro-batch holds a single record.
"""

from collections.abc import Callable, Hashable, Iterator

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.problem import Problem

ALIGNMENT = 16  # float32 values in 64 bytes
CLIP_MARGIN = 1 - 1e-6  # clip slightly below the norm, to leave room for rounding in the sum

_ROW_BLOCK = 48  # matrix kernels take 4, 6, 8 or 16 rows at once, and round the rest otherwise
_TRIALS = 16  # with few outputs, two ways of rounding often agree by chance

_place_mattered: dict[Hashable, bool] = {}  # so that the sites of a simulation share one trial


def whole_blocks(rows: int) -> int:
    """The largest size, up to `rows`, that a matrix kernel should take in equal blocks."""
    if rows >= _ROW_BLOCK:
        return rows - rows % _ROW_BLOCK
    return 1 << (rows.bit_length() - 1)  # round down to a power of two


def safe_size(rows: int, setting: Hashable, place_matters: Callable[[], bool]) -> int:
    """`rows`, or 1 if a record's values change with its place in a micro-batch.

    No library promises that they do not, so `place_matters` tries it, once for each `setting`.
    """
    if setting not in _place_mattered:
        _place_mattered[setting] = rows > 1 and place_matters()
    return 1 if _place_mattered[setting] else rows


def made_up_batches(
    problem: Problem, rows: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """The inputs and labels of micro-batches, each of which holds copies of one made-up record."""
    for trial in range(_TRIALS):
        copies = rows - trial % 2  # a last micro-batch is not full
        record = rng.random((1, problem.inputs), np.float32)
        yield record.repeat(copies, 0), problem.outcome.made_up_labels(np.full(copies, trial))
