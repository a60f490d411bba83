"""Declarations of what is summed over sites, and of what is sent to them."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Deviations = Mapping[str, float]  # the standard deviation of the noise, by field name

_ROUNDING = 1e-5  # the relative error that a bound tolerates


class Kind(Enum):
    """What a field holds, which decides how its values are encoded for the masked sum."""

    COUNT = "count"
    STATISTIC = "statistic"
    UPDATE = "update"


@dataclass(frozen=True)
class Field:
    """One array that every site computes, and whose sum the coordinator learns.

    `per_record` is the most that adding or removing one record can change it, in the L2
    norm; None where nothing bounds that. `meaning` tells a site's operator what it holds.
    In a private run, the fields of one sum divide its budget in proportion to their `share`.
    """

    name: str
    shape: tuple[int, ...]
    kind: Kind
    per_record: float | None
    meaning: str
    share: float = 1.0


@dataclass(frozen=True)
class Bounds:
    """The lowest and the highest value that an honest coordinator puts in an array."""

    low: float
    high: float

    def hold_for(self, values: Array) -> bool:
        """Whether all of `values` are finite and within the bounds, allowing for rounding."""
        if not values.size or (values.dtype == np.uint8 and self.low <= 0 and self.high >= 255):
            return True
        least = float(values.min())  # both are NaN if any value is
        most = float(values.max())
        return (
            math.isfinite(least)
            and math.isfinite(most)
            and least >= self.low - _ROUNDING * abs(self.low)
            and most <= self.high + _ROUNDING * abs(self.high)
        )

    def __str__(self) -> str:
        return "finite" if self == FINITE else f"finite and from {self.low:g} to {self.high:g}"


FINITE = Bounds(-math.inf, math.inf)
SHARE = Bounds(0, 1)
LARGEST_STATISTIC = 1e15  # larger than any summed statistic, even after dropout scaling


@dataclass(frozen=True)
class Argument:
    """One array that a query carries to the sites. A site refuses a value outside `bounds`.

    One that `grows` is flat, and may have any length up to that of its `shape`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str = "<f8"
    _: KW_ONLY
    bounds: Bounds
    grows: bool = False
