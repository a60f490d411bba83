"""The publishing rule: no count from 1 to min_cell - 1 is shown, or can be solved for."""

from collections.abc import Sequence

import numpy as np

from fairness.fields import Array

_ROUNDING = 1e-7


def is_small(counts: Array, min_cell: int) -> Array:
    return (counts > 0) & (counts < min_cell)


def merge_small(counts: Array, min_cell: int) -> list[list[int]]:
    """Join an attribute's values until none has a small count of any label.

    `counts` has a row for each value and a column for each label. The smallest value that
    needs it joins the smallest other one, so large groups stay as they are.
    """
    parts = [[value] for value in range(len(counts))]

    def size(part: list[int]) -> int:
        return int(counts[part].sum())

    while True:
        held = sorted(filter(size, parts), key=size)
        small = [part for part in held if is_small(counts[part].sum(axis=0), min_cell).any()]
        if not small or len(held) < 2:
            return sorted(parts)
        partner = next(part for part in held if part is not small[0])
        parts.remove(small[0])
        partner.extend(small[0])
        partner.sort()


class Disclosure:
    """Decides, figure by figure, which sums of a table's cells may be published.

    Published sums are equations. A sum is admitted only if afterwards every combination of
    the equations that cancels all large cells also cancels all small ones. Any count below
    `min_cell` consists of small cells alone, so none can be solved for. The equations are kept
    in reduced row echelon form, with every pivot on a large cell.
    """

    def __init__(self, counts: Array, min_cell: int) -> None:
        flat = counts.reshape(-1)
        large, small = np.flatnonzero(flat >= min_cell), np.flatnonzero(is_small(flat, min_cell))
        self._columns = np.concatenate([large, small])
        self._large = len(large)
        self._nothing_to_hide = not len(small)
        self._pivots: list[int] = []
        self._basis = np.zeros((self._large if len(small) else 0, len(self._columns)))

    def admit(self, sums: Sequence[Array]) -> bool:
        """Admit all of `sums`, each a mask over the cells, or none of them."""
        if self._nothing_to_hide:
            return True
        fresh: list[tuple[int, Array]] = []
        for mask in sums:
            row = mask.reshape(-1)[self._columns].astype(np.float64)
            row -= self._basis[np.flatnonzero(row[self._pivots])].sum(axis=0)
            for pivot, earlier in fresh:
                row -= row[pivot] * earlier
            row[np.abs(row) < _ROUNDING] = 0.0
            if row[: self._large].any():
                pivot = int(np.abs(row[: self._large]).argmax())
                fresh.append((pivot, row / row[pivot]))
            elif row.any():
                return False
        for pivot, row in fresh:
            self._extend(pivot, row)
        return True

    def _extend(self, pivot: int, row: Array) -> None:
        rank, columns = len(self._pivots), np.flatnonzero(row)
        touched = np.flatnonzero(np.abs(self._basis[:rank, pivot]) >= _ROUNDING)
        self._basis[np.ix_(touched, columns)] -= np.outer(self._basis[touched, pivot], row[columns])
        self._basis[rank] = row
        self._pivots.append(pivot)
