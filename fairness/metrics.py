"""The published figures of an evaluation, from its sums."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairness.fields import Array, Arrays
from fairness.settings import Settings
from fairness.small_cells import Disclosure, merge_small

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Axis:
    """An attribute or the label, with the names of its values."""

    name: str
    values: tuple[str, ...]


class GroupFigures(Settings):
    """A figure is None where it is withheld or has no denominator."""

    group: dict[str, str]
    count: int | None = None
    risk: float | None = None
    accuracy: float | None = None
    selection_rate: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate: float | None = None


class Figures(Settings):
    overall: GroupFigures
    training_groups: list[GroupFigures]
    groups: list[GroupFigures]


@dataclass
class _Row:
    """A group: for some axes, the positions that it covers."""

    names: dict[str, str]
    positions: Mapping[int, Sequence[int]]
    figures: dict[str, float] = field(default_factory=dict)

    def published(self) -> GroupFigures:
        return GroupFigures.model_validate({"group": self.names, **self.figures})


class _Tables:
    """Cuts an evaluation's cells into tables. The axes are the attributes, label, outcome."""

    def __init__(
        self, aggregate: Arrays, attributes: Sequence[Axis], label: Axis, min_cell: int
    ) -> None:
        self._axes = [*(Axis(a.name, (*a.values, UNKNOWN)) for a in attributes), label]
        self._label = len(attributes)
        shape = tuple(len(axis.values) for axis in self._axes)
        self._counts = aggregate["outcomes"].reshape(*shape, 2)
        self._loss = aggregate["loss"].reshape(shape)
        self._disclosure = Disclosure(self._counts, min_cell)
        # Below this no rate is shown at all. If 12 of 12 were, a withheld rate would be 11 of 12.
        self._fewest = 2 * min_cell - 1
        self._parts = [self._merged(axis, min_cell) for axis in range(self._label)]
        self._parts.append([[value] for value in range(len(label.values))])

    def _merged(self, axis: int, min_cell: int) -> list[list[int]]:
        others = tuple(a for a in range(self._counts.ndim) if a not in (axis, self._label))
        counts = self._counts.sum(axis=others)
        unknown = [len(counts) - 1]
        parts = merge_small(counts, min_cell)
        return [part for part in parts if part != unknown or counts[-1].any()]

    def table(self, names: Sequence[str]) -> list[GroupFigures]:
        """A row for each combination of values. An earlier table has first claim to publish."""
        axes = [[axis.name for axis in self._axes].index(name) for name in names]
        rows = [
            self._row(dict(zip(axes, parts, strict=True)))
            for parts in itertools.product(*(self._parts[axis] for axis in axes))
        ]
        sized = [(int(self._counts[self._mask(row.positions)].sum()), row) for row in rows]
        # Largest first, so that what must be withheld to cover a small group is small too.
        ordered = [row for _, row in sorted(sized, key=lambda pair: -pair[0])]
        for row in [row for row in ordered if self._publish_count(row)]:
            self._publish_rates(row)
        return [row.published() for size, row in sized if size or len(axes) < 2]

    def _row(self, positions: Mapping[int, Sequence[int]]) -> _Row:
        names = {
            self._axes[axis].name: " + ".join(self._axes[axis].values[value] for value in part)
            for axis, part in positions.items()
        }
        return _Row(names, positions)

    def _mask(self, positions: Mapping[int, Sequence[int]]) -> Array:
        mask = np.zeros(self._counts.shape, bool)
        covered = [positions.get(axis, range(mask.shape[axis])) for axis in range(mask.ndim)]
        mask[np.ix_(*map(np.array, covered))] = True
        return mask

    def _publish_count(self, row: _Row) -> bool:
        members = self._mask(row.positions)
        if not self._disclosure.admit([members]):
            return False
        count = row.figures["count"] = int(self._counts[members].sum())
        if count:
            row.figures["risk"] = float(self._loss[members[..., 0]].sum()) / count
        return True

    def _publish_rates(self, row: _Row) -> None:
        members = self._mask(row.positions)
        right = self._mask({self._label + 1: [1]})
        rates = {"accuracy": (right, members)}
        if len(self._axes[self._label].values) == 2:
            positive = self._mask({self._label: [1]})
            selected = positive == right
            rates = {
                "true_positive_rate": (selected, members & positive),
                "false_positive_rate": (selected, members & ~positive),
                "selection_rate": (selected, members),
                **rates,
            }
        for name, (event, among) in rates.items():
            denominator = int(self._counts[among].sum())
            # A rate printed in full gives away both of its counts.
            if denominator >= self._fewest and self._disclosure.admit([among, event & among]):
                row.figures[name] = int(self._counts[event & among].sum()) / denominator


def figures(
    aggregate: Arrays,
    attributes: Sequence[Axis],
    label: Axis,
    training_groups: Sequence[str],
    min_cell: int,
) -> Figures:
    """Overall, by training group, by attribute, by each pair of attributes and by all."""
    tables = _Tables(aggregate, attributes, label, min_cell)
    names = [attribute.name for attribute in attributes]
    sizes = sorted({1, 2, len(names)} - {0})
    crossings = [some for size in sizes for some in itertools.combinations(names, size)]
    return Figures(
        overall=tables.table([])[0],
        training_groups=tables.table(training_groups) if training_groups else [],
        groups=[row for crossing in crossings for row in tables.table(crossing)],
    )
