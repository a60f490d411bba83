"""A symmetric matrix in a sum. Only its upper triangle travels, row by row."""

import numpy as np

from fairsum_fairness.fields import Array

MOST_INPUTS = 500  # each sum holds a value for every pair of them


class Triangle:
    """Packs and unpacks the symmetric matrices with this many rows."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._upper = np.triu_indices(size)
        self.shape = (len(self._upper[0]),)

    def packed(self, matrix: Array) -> Array:
        """The values on and above the diagonal."""
        return matrix[self._upper]

    def unpacked(self, values: Array) -> Array:
        """The whole matrix."""
        matrix = np.zeros((self._size, self._size))
        matrix[self._upper] = values
        matrix.T[self._upper] = values
        return matrix
