"""Encoding a table as arrays. Only the plan decides how, so every site does it the same way.

Numbers are scaled from their ranges to [0, 1], and `fairsum_fairness.features` has the layout of a
record. An array feature is scaled the same way, and is the whole input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.methods.evaluate import Score
from fairsum_fairness.outcomes.event_times import EventTime
from fairsum_fairness.outcomes.numbers import Number
from fairsum_fairness.problem import NO_GROUP, Problem, Rows
from fairsum_fairness.site_data import Lack
from fairsum_federation.errors import InputError
from fairsum_federation.observer import Observer
from fairsum_federation.plan.columns import Categories, Columns, Label
from fairsum_federation.plan.plan import Plan
from fairsum_participant.data.cells import MISSING, CellReader
from fairsum_participant.data.formats import read_table
from fairsum_participant.data.people import Ids, one_row_each
from fairsum_participant.data.table import Source, Table, Wanted, faults_error
from fairsum_participant.data.units import row_units

# Inputs are made for a few rows at a time, which stay in the CPU's cache from feature to feature.
_INPUTS_AT_ONCE = 2**20
_FEWEST_ROWS_AT_ONCE = 2**10


@dataclass(frozen=True)
class Encoded:
    """The usable rows of a table, encoded.

    `kept` is a mask over the table's rows that is true for those in `rows`. `ids` says which person
    each belongs to, if the plan has an id column. `row_keys` are there if it has none, and units
    were asked for. `unusable` has any rows without a label or a score, with their `Lack` as label.
    """

    rows: Rows
    kept: Array
    ids: Ids | None
    row_keys: Array | None = None
    unusable: "Encoded | None" = None

    @classmethod
    def joined(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """The rows of several tables, as if they were one."""
        ids = None
        if named := [part.ids for part in parts if part.ids]:
            ids = Ids(
                np.concatenate([each.exact for each in named]),
                np.concatenate([each.loose for each in named]),
            )
        rows = Rows.joined([part.rows for part in parts])
        kept = np.concatenate([part.kept for part in parts])
        keys = [part.row_keys for part in parts if part.row_keys is not None]
        others = [part.unusable for part in parts if part.unusable]
        unusable = cls.joined(others) if others else None
        return cls(rows, kept, ids, np.concatenate(keys) if keys else None, unusable)

    @cached_property
    def units(self) -> Array | None:
        """Each row's unit for `keyed_share`: its person, or else its cells and its copy number.

        None if the plan has no id column and the file was read without `units`.
        """
        if self.ids:
            return self.ids.loose
        return None if self.row_keys is None else row_units(self.row_keys, self.rows)


def plan_columns(plan: Plan) -> list[str]:
    """The names of the columns that a data file must have for this plan."""
    inputs = [plan.score.column] if plan.score else plan.data.features
    data = plan.data
    return [*data.label, *data.time_and_weight, *data.attributes, *inputs, *filter(None, [data.id])]


def read_columns(source: Source, plan: Plan, names: Sequence[str], *, units: bool = False) -> Table:
    """Read the named columns of a data file, without encoding them.

    With `units`, the table also gets what `Encoded.units` needs.
    """
    row_keys = units and not plan.data.id
    inputs = max(each.problem.inputs for each in plan.candidates)
    bands = plan.score.bands if plan.score and plan.score.holds_names else ()
    # A plan that says what to do with unknown groups expects sites that never recorded them.
    may_lack = plan.data.attributes.keys() - plan.data.features.keys() if plan.unknown else set()
    optional = [name for name in plan.group_columns if name in may_lack and name in names]
    needed = [name for name in names if name not in optional]
    words = [*plan.data.spellings, *bands]
    wanted = Wanted(needed, words, inputs=inputs, row_keys=row_keys, optional=optional)
    return read_table(source, wanted, plan.data.array_shapes).with_empty(optional)


def read_records(
    sources: Source | Sequence[Source],
    plan: Plan,
    observer: Observer,
    *,
    exact_ids: bool = True,
    units: bool = False,
) -> Encoded:
    """Read and encode one file, or several as if they were one.

    `exact_ids` is passed to `Ids.of` as `exact`. Pass `units` to get `Encoded.units` for a plan
    without an id column. All named columns are then read, which takes longer.
    """
    distinct = _without_repeats(sources if isinstance(sources, Sequence) else [sources], observer)
    parts = [
        _encode(
            read_columns(each, plan, plan_columns(plan), units=units), plan, observer, exact_ids
        )
        for each in distinct
    ]
    _refuse_copies(distinct, parts)
    whole = Encoded.joined(parts)
    return _one_row_per_person(whole, " and ".join(map(str, distinct)), plan, observer)


def _without_repeats(sources: Sequence[Source], observer: Observer) -> list[Source]:
    """Drop repeated files, with a notice.

    A record that was read twice would count twice, which would also weaken its privacy guarantee.
    """
    distinct: dict[object, Source] = {}
    for source in sources:
        key = source.resolve() if isinstance(source, Path) else id(source)
        if key in distinct:
            observer.notice(f"{source} is given twice, and is read once.")
        distinct.setdefault(key, source)
    return list(distinct.values())


def _refuse_copies(sources: Sequence[Source], parts: Sequence[Encoded]) -> None:
    """A copy under another name would count twice too. Other ids make other people."""
    for (first, ours), (second, theirs) in combinations(zip(sources, parts, strict=True), 2):
        arrays = [*zip(ours.rows.arrays, theirs.rows.arrays, strict=True)]
        if ours.ids and theirs.ids:
            arrays.append((ours.ids.exact, theirs.ids.exact))
        if len(ours.rows) == len(theirs.rows) and all(
            one.tobytes() == other.tobytes() for one, other in arrays
        ):
            raise InputError(
                f"{first} and {second} hold the same rows, which would count twice. Give only one "
                "of them. If they are different people, join the two into one file."
            )


def read_rows(sources: Source | Sequence[Source], plan: Plan, observer: Observer) -> Rows:
    """Like `read_records`, but return only the encoded rows."""
    return read_records(sources, plan, observer).rows


def read_inputs(
    source: Source, plan: Plan, observer: Observer, attributes: Sequence[str] = ()
) -> tuple[Array, dict[str, Array]]:
    """Read the model inputs of every row, for prediction, and the values of these attributes.

    A value is its position in the attribute's list. A missing one comes after the last.
    """
    data = plan.data
    table = read_columns(source, plan, [*data.features, *attributes])
    reader = CellReader(table, data)
    inputs = _inputs(reader, data, table, plan.problem)
    values = {}
    for name in attributes:
        attribute = data.attributes[name]
        values[name] = reader.attribute(name, attribute) % (len(attribute.names) + 1)
    if table.empty_rows:
        note = f"Rows that are empty get no prediction. There are {table.empty_rows:,}."
        reader.notes.append(note)
    _report_faults_and_notes(reader, table, observer)
    return inputs, values


def encode_table(table: Table, plan: Plan, observer: Observer) -> Encoded:
    """Encode a table that has been read already. A private plan keeps one row of each person."""
    return _one_row_per_person(
        _encode(table, plan, observer, exact_ids=True), table.source, plan, observer
    )


def _encode(table: Table, plan: Plan, observer: Observer, exact_ids: bool) -> Encoded:
    data = plan.data
    reader = CellReader(table, plan.data)
    inputs = (
        _scores(reader, plan.score)
        if plan.score
        else _inputs(reader, data, table, plan.rows_problem)
    )
    codes = {name: reader.attribute(name, each) for name, each in data.attributes.items()}
    labels = np.zeros(len(table), np.int64)
    lacks_label = np.zeros(len(table), bool)
    for name, label in data.label.items():
        labels = codes[name] = _labels(reader, name, label, plan.problem)
        lacks_label = labels == MISSING if plan.problem.predicts_classes else np.isnan(labels)
        if not plan.only_describes:
            of = " of every figure that needs it" if plan.counts_unlabelled else ""
            columns = f"{name!r} or no {label.time!r}," if label.time else repr(name)
            reader.notes += _left_out(columns, lacks_label, of)
    weights = _weights(reader, data)
    counts = np.ones(len(table), bool) if weights is None else weights > 0
    ids = Ids.of(reader.ids(data.id), exact=exact_ids) if data.id else None
    has_no_score = np.isnan(inputs[:, 0]) if plan.score else np.zeros(len(table), bool)
    is_lacking = counts & (has_no_score | (lacks_label & (not plan.only_describes)))
    kept = counts & ~is_lacking
    _report_faults_and_notes(reader, table, observer)
    if not kept.any():
        needed = " and of ".join(
            map(
                repr,
                [*data.label, *data.time_and_weight, *([plan.score.column] if plan.score else [])],
            )
        )
        raise InputError(f"Cannot use {table.source}: it has no row with a value of {needed}.")

    cells = np.zeros(len(table), np.int64)
    for axis in data.attribute_axes:
        width = len(axis.values) + 1
        cells = cells * width + codes[axis.name] % width  # MISSING takes the last place
    groups = np.zeros(len(table), np.int64)
    for name in plan.group_columns:
        groups = groups * len(plan.axes[name].values) + codes[name]
    for name in plan.group_columns:
        groups[codes[name] == MISSING] = NO_GROUP
    rows = Rows(inputs, labels, groups, cells, weights)
    keys = None if table.row_keys is None else table.row_keys[kept]
    if kept.all():
        return Encoded(rows, kept, ids, keys)
    by_lack = replace(rows, labels=np.where(has_no_score, Lack.SCORE, Lack.LABEL))
    unusable = Encoded(by_lack.take(is_lacking), is_lacking, ids.take(is_lacking) if ids else None)
    return Encoded(rows.take(kept), kept, ids.take(kept) if ids else None, keys, unusable)


def _labels(reader: CellReader, name: str, label: Label, problem: Problem) -> Array:
    """Each row's class or `MISSING`, or else its label as the outcome has it or NaN."""
    outcome = problem.outcome
    if isinstance(outcome, Number):
        return outcome.of_own_unit(reader.label_numbers(name, label))
    classes = reader.codes(name, label)
    if not (isinstance(outcome, EventTime) and label.time):
        return classes
    times = np.where(classes == MISSING, np.nan, reader.times(label.time))
    if len(times) and not (times >= outcome.edges[-1]).any():
        reader.notes.append(
            f"No {label.time!r} reaches the last edge, {outcome.edges[-1]:g}. Check its unit."
        )
    return outcome.labels_of(times, classes == 1)


def _weights(reader: CellReader, data: Columns) -> Array | None:
    for name, weight in (data.weight or {}).items():
        weights = reader.weights(name, weight)
        reader.notes += _left_out(f"{name!r} above 0,", weights <= 0)
        return weights
    return None


def _one_row_per_person(encoded: Encoded, source: str, plan: Plan, observer: Observer) -> Encoded:
    """In a private run, keep one row of each person that the plan's id names."""
    ids = encoded.ids
    if ids is None or plan.privacy is None:
        return encoded
    if alike := ids.look_alikes:
        observer.notice(
            f"{source}: {alike:,} values of {plan.data.id!r} differ from another only in case or "
            "zeros. Each counts as a person of its own. If two are one person, spell them alike."
        )
    chosen = one_row_each(encoded.rows, ids)
    if extra := np.count_nonzero(~chosen):
        note = f"A private run keeps one row of each person, so {extra:,} rows are left out."
        observer.notice(f"{source}: {note}")
    kept = encoded.kept.copy()
    kept[encoded.kept] = chosen
    return Encoded(encoded.rows.take(chosen), kept, ids.take(chosen), unusable=encoded.unusable)


def _report_faults_and_notes(reader: CellReader, table: Table, observer: Observer) -> None:
    reader.finish()
    for note in dict.fromkeys(reader.notes):  # a column can be both an attribute and a feature
        observer.notice(f"{table.source}: {note}")


def _left_out(name: str, is_missing: Array, of: str = "") -> list[str]:
    count = np.count_nonzero(is_missing)
    note = f"{count:,} of {len(is_missing):,} rows have no {name} and are left out{of}."
    return [note] if count else []


def _scores(reader: CellReader, score: Score) -> Array:
    """Encode an existing score as inputs: the score scaled to [0, 1], its decision, and any band.

    The threshold and the bands apply to the number as written, before scaling can round it. A
    median is not known yet, so it flags nothing here.
    """
    if score.holds_names:
        places = reader.codes(score.column, Categories.model_validate({"values": [*score.bands]}))
        numbers = np.where(places == MISSING, np.nan, places)
    else:
        numbers = reader.score(score)
    reader.notes += _left_out(repr(score.column), np.isnan(numbers))
    scaled = (numbers - score.low) / (score.high - score.low)
    columns = [scaled, numbers >= (np.inf if score.threshold is None else score.threshold)]
    if score.bands:
        columns.append(np.digitize(numbers, list(score.bands.values())) - 1)
    return np.stack(columns, axis=1, dtype=np.float32)


def _array_inputs(table: Table, notes: list[str], name: str, low: float, high: float) -> Array:
    values = table.arrays[name]
    if bad := np.flatnonzero(~np.isfinite(values).all(axis=1)).tolist():
        faults = [f"{table.place(row)}, {name!r}: a value is not finite." for row in bad]
        raise faults_error(table.source, faults)
    if values.size:
        least = float(values.min())
        most = float(values.max())
        if least < low or most > high or most - least < (high - low) / 100:
            notes.append(
                f"{name!r} runs from {least:g} to {most:g}, and the plan's range from {low:g} "
                f"to {high:g}. Check that they are on the same scale."
            )
    with np.errstate(over="ignore"):  # what overflows is clipped next
        inputs = values.astype(np.float32)
    inputs.clip(low, high, out=inputs)
    inputs -= low
    inputs /= high - low
    return inputs


def _inputs(reader: CellReader, data: Columns, table: Table, problem: Problem) -> Array:
    for name in data.array_shapes:
        return _array_inputs(table, reader.notes, name, *data.features[name].range or ())
    if not data.features:  # a description of a label alone
        return np.empty((len(table), 0), np.float32)
    features = [
        (reader.cell_codes(name, feature), table.columns[name].positions)
        for name, feature in data.features.items()
    ]
    in_order = [features[place] for place in problem.table.order]
    inputs = np.empty((len(table), problem.table.inputs(problem.encoding)), np.float32)
    step = max(_INPUTS_AT_ONCE // inputs.shape[1], _FEWEST_ROWS_AT_ONCE)
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        codes = np.stack([of_cells.take(positions[rows]) for of_cells, positions in in_order])
        inputs[rows] = problem.table.expanded(codes.T, problem.encoding)
    return inputs
