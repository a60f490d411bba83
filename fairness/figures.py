"""What an evaluation publishes. A figure is None where it is withheld or cannot be estimated."""

from dataclasses import dataclass

from fairness.settings import Settings

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Axis:
    """An attribute or the label, with the names of its values."""

    name: str
    values: tuple[str, ...]


class GroupFigures(Settings):
    """`tail_share` is the part of the worst tail that this group makes up."""

    group: dict[str, str]
    count: int | None = None
    risk: float | None = None
    accuracy: float | None = None
    selection_rate: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate: float | None = None
    auc: float | None = None
    calibration_error: float | None = None
    tail_share: float | None = None


class Gaps(Settings):
    """Between the published rows of one attribute, merged as they are, without `unknown`."""

    attribute: str
    parity_gap: float | None = None
    odds_gap: float | None = None
    subgroup_accuracy_gap: float | None = None
    balanced_accuracy: float | None = None


class Figures(Settings):
    """`cvar` is the mean loss of the worst `tail` of the records."""

    tail: float
    cvar: float | None
    overall: GroupFigures
    gaps: list[Gaps]
    training_groups: list[GroupFigures]
    groups: list[GroupFigures]
