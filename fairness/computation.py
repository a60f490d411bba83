"""The one abstraction: a secure sum, seen from the learning side."""

from typing import Protocol

from fairness.fields import Argument, Arrays, Field
from fairness.site_data import SiteData


class Computation(Protocol):
    """Given `arguments`, each site computes `fields`; the coordinator learns their sums."""

    @property
    def arguments(self) -> tuple[Argument, ...]: ...

    @property
    def fields(self) -> tuple[Field, ...]: ...

    def site_step(self, data: SiteData, arguments: Arrays, round_number: int) -> Arrays: ...
