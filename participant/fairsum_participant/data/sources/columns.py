"""Building a column whose cells are distinct, from pieces whose cells may repeat."""

from collections.abc import Iterable, Sequence

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data.packed_cells import PackedCells, merged_packed
from fairsum_participant.data.table import Column


class DistinctCells:
    """Numbers each distinct cell. A stored number differs from a text that looks the same."""

    def __init__(self) -> None:
        self._positions: dict[tuple[type, str], int] = {}

    def positions_of(self, cells: Iterable[str]) -> Array:
        """The position of each cell. New cells are added."""
        known = self._positions
        return np.array([known.setdefault((type(c), c), len(known)) for c in cells], np.int32)

    def column(self, pieces: Iterable[Array]) -> Column:
        """The column that has these positions, one piece after another."""
        cells = [cell for _, cell in self._positions]
        return Column(cells, np.concatenate([np.empty(0, np.int32), *pieces]))


def merged(pieces: Sequence[Column]) -> Column:
    """One column with the rows of all pieces."""
    packed = [each.cells for each in pieces if isinstance(each.cells, PackedCells)]
    if len(packed) == len(pieces) and len({cells.are_numbers for cells in packed}) == 1:
        return merged_packed(pieces, are_numbers=packed[0].are_numbers)
    distinct = DistinctCells()
    return distinct.column([distinct.positions_of(each.cells)[each.positions] for each in pieces])
