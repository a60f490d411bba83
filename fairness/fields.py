"""Declarations of what is summed over sites, and of what is sent to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Deviations = Mapping[str, float]  # of the noise on each value of a summed field


class Kind(Enum):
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
class Argument:
    """One array that a query carries to the sites."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "<f8"
