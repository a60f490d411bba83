"""The published figures of an evaluation, from its sums."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairness import histograms
from fairness.fields import Array, Arrays
from fairness.figures import UNKNOWN, Axis, Figures, GroupFigures
from fairness.gaps import gaps
from fairness.small_cells import Disclosure, merge_small

_DIGITS = 4  # of figures from histograms, which are estimates
_ROUNDING = 1e-9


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
        self._label, self._min_cell, self._sums = len(attributes), min_cell, aggregate
        shape = tuple(len(axis.values) for axis in self._axes)
        self._counts = aggregate["outcomes"].reshape(*shape, 2)
        self._loss = aggregate["loss"].reshape(shape)
        self._disclosure = Disclosure(self._counts, min_cell)
        # Below this no rate is shown at all. If 12 of 12 were, a withheld rate would be 11 of 12.
        self._fewest = 2 * min_cell - 1
        self._parts = [self._merged(axis) for axis in range(self._label)]
        self._parts.append([[value] for value in range(len(label.values))])
        self._counted: list[_Row] = []
        self._published: list[Array] = []

    def _merged(self, axis: int) -> list[list[int]]:
        others = tuple(a for a in range(self._counts.ndim) if a not in (axis, self._label))
        counts = self._counts.sum(axis=others)
        unknown = [len(counts) - 1]
        parts = merge_small(counts, self._min_cell)
        return [part for part in parts if part != unknown or counts[-1].any()]

    def table(self, names: Sequence[str]) -> list[_Row]:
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
            self._publish_scores(row)
        return [row for size, row in sized if size or len(axes) < 2]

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
            self._counted.append(row)
            self._published.append(members)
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
                self._published += [among, event & among]

    def _publish_scores(self, row: _Row) -> None:
        """These rest on the group's count of each label, so they need both error rates shown."""
        if {"true_positive_rate", "false_positive_rate"} <= row.figures.keys():
            cells = self._mask(row.positions)[..., 0, 0].reshape(-1)
            counts = self._sums["score_counts"][cells].sum(axis=0)
            totals = self._sums["score_totals"][cells].sum(axis=0)
            row.figures["auc"] = round(histograms.auc(*counts), _DIGITS)
            error = histograms.calibration_error(counts, totals)
            row.figures["calibration_error"] = round(error, _DIGITS)

    def publish_tail(self, share: float) -> float | None:
        """Give the rows so far their part of the worst tail, and return the tail's mean loss."""
        by_cell = self._sums["loss_counts"].reshape(*self._loss.shape, -1)
        pooled = by_cell.reshape(-1, by_cell.shape[-1]).sum(axis=0)
        if share * pooled.sum() < self._fewest:
            return None
        in_tail = by_cell @ histograms.tail_fractions(pooled, share)
        # The same rule, on a table that also splits each outcome by the tail. Errors and the tail
        # are both the highest losses, so one lies within the other.
        tail, wrong = np.ceil(in_tail - _ROUNDING).astype(np.int64), self._counts[..., 0]
        inside = np.stack([np.minimum(tail, wrong), np.maximum(tail - wrong, 0)], axis=-1)
        rule = Disclosure(np.stack([self._counts - inside, inside], axis=-1), self._min_cell)
        for known in self._published:
            rule.admit([np.stack([known, known], axis=-1)])  # it is out already, admitted or not
        for row in self._counted:
            members = self._mask(row.positions)
            if rule.admit([np.stack([np.zeros_like(members), members], axis=-1)]):
                part = in_tail[members[..., 0]].sum() / in_tail.sum()
                row.figures["tail_share"] = round(float(part), _DIGITS - 1)
        return round(histograms.cvar(pooled, self._sums["loss_totals"], share), _DIGITS)


def _published(rows: Sequence[_Row]) -> list[GroupFigures]:
    return [row.published() for row in rows]


def figures(
    aggregate: Arrays,
    attributes: Sequence[Axis],
    label: Axis,
    training_groups: Sequence[str],
    min_cell: int,
    tail: float,
) -> Figures:
    """Overall, by training group, by attribute, by each pair of attributes and by all."""
    tables = _Tables(aggregate, attributes, label, min_cell)
    names = [attribute.name for attribute in attributes]
    overall = tables.table([])
    trained = tables.table(training_groups) if training_groups else []
    single = {name: tables.table([name]) for name in names}
    sizes = sorted({2, len(names)} - {0, 1})
    crossed = [tables.table(some) for size in sizes for some in itertools.combinations(names, size)]
    cvar = tables.publish_tail(tail)
    by_label = {name: _published(tables.table([name, label.name])) for name in names}
    return Figures(
        tail=tail,
        cvar=cvar,
        overall=overall[0].published(),
        gaps=[gaps(name, _published(single[name]), by_label[name]) for name in names],
        training_groups=_published(trained),
        groups=_published([row for table in (*single.values(), *crossed) for row in table]),
    )
