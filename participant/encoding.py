"""From a table to arrays, by the plan alone, so that every site encodes alike.

The inputs are the numeric features scaled from their ranges to [0, 1], then a column for
each value of each categorical feature, then a missing flag for each feature.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairness.fields import Array
from fairness.problem import NO_GROUP, Rows
from federation.columns import Attribute, Columns
from federation.errors import InputError
from federation.observer import Observer
from federation.plan import Plan
from participant.cells import MISSING, CellReader
from participant.table import Table, read_table


@dataclass(frozen=True)
class Encoded:
    """The labelled rows of a table. `kept` says which those are."""

    rows: Rows
    kept: Array


def plan_columns(plan: Plan) -> list[str]:
    return [*plan.data.label, *plan.data.attributes, *plan.data.features]


def read_rows(path: Path, plan: Plan, observer: Observer) -> Rows:
    return encode_table(read_table(path, plan_columns(plan)), plan, observer).rows


def read_inputs(path: Path, plan: Plan, observer: Observer) -> Array:
    """For prediction: every row, from the feature columns alone."""
    table = read_table(path, list(plan.data.features))
    reader = CellReader(table, plan.data)
    inputs, notes = _inputs(reader, plan.data, len(table))
    if table.empty_rows:
        notes.append(f"Rows that are empty get no prediction. There are {table.empty_rows:,}.")
    _finish(reader, table, notes, observer)
    return inputs


def encode_table(table: Table, plan: Plan, observer: Observer) -> Encoded:
    data, reader = plan.data, CellReader(table, plan.data)
    inputs, notes = _inputs(reader, data, len(table))
    codes = {name: _attribute(reader, name, each) for name, each in data.attributes.items()}
    ((label, classes),) = data.label.items()
    codes[label] = reader.codes(label, classes)
    kept = codes[label] != MISSING
    if unlabelled := np.count_nonzero(~kept):
        notes.append(f"{unlabelled:,} of {len(table):,} rows have no {label!r} and are left out.")
    _finish(reader, table, notes, observer)
    if not kept.any():
        raise InputError(f"Cannot use {table.source}: it has no row with a value of {label!r}.")

    cells = np.zeros(len(table), np.int64)
    for axis in data.attribute_axes:
        width = len(axis.values) + 1
        cells = cells * width + codes[axis.name] % width  # MISSING takes the last place
    groups = np.zeros(len(table), np.int64)
    for name in plan.method.groups:
        groups = groups * len(plan.axes[name].values) + codes[name]
    for name in plan.method.groups:
        groups[codes[name] == MISSING] = NO_GROUP
    rows = Rows(inputs, codes[label], groups, cells)
    return Encoded(rows if kept.all() else rows.take(kept), kept)


def _finish(reader: CellReader, table: Table, notes: list[str], observer: Observer) -> None:
    reader.finish()
    for note in notes:
        observer.notice(f"{table.source}: {note}")


def _attribute(reader: CellReader, name: str, attribute: Attribute) -> Array:
    if attribute.edges is None:
        return reader.codes(name, attribute)
    numbers = reader.numbers(name)
    return np.where(np.isnan(numbers), MISSING, np.digitize(numbers, attribute.edges))


def _inputs(reader: CellReader, data: Columns, count: int) -> tuple[Array, list[str]]:
    inputs, notes = np.zeros((count, data.input_width), np.float32), []
    flags = inputs[:, -len(data.features) :]
    next_number, next_category = 0, len(data.numeric_features)
    for place, (name, feature) in enumerate(data.features.items()):
        if feature.range:
            (low, high), numbers = feature.range, reader.numbers(name)
            if outside := np.count_nonzero((numbers < low) | (numbers > high)):
                notes.append(
                    f"{name!r} is outside the plan's range of {low:g} to {high:g} in "
                    f"{outside:,} of {count:,} rows. The nearest end is used."
                )
            numbers = numbers.clip(low, high)
            if feature.transform == "log1p":
                numbers, low, high = np.log1p(numbers), np.log1p(low), np.log1p(high)
            inputs[:, next_number] = (numbers - low) / (high - low)
            flags[:, place] = np.isnan(numbers)
            next_number += 1
        else:
            codes = reader.codes(name, feature)
            given = np.flatnonzero(codes != MISSING)
            inputs[given, next_category + codes[given]] = 1.0
            flags[:, place] = codes == MISSING
            next_category += len(feature.names)
        if count and flags[:, place].all():
            notes.append(f"{name!r} is missing in every row.")
    return inputs, notes
