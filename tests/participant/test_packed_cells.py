"""Cells that stay in Arrow's arrays give what one Python text after another gives."""

import copy
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from fairsum_fairness.problem import Rows
from fairsum_participant.data import numerals, row_keys, units
from fairsum_participant.data.formats.arrow_columns import column_of
from fairsum_participant.data.packed_cells import PackedCells, any_longer, pack
from fairsum_participant.data.people import record_digests
from fairsum_participant.data.sources.columns import merged
from fairsum_participant.data.table import Column, stored_cell
from fairsum_secagg.framing import digests


def typed(column):
    """Each row's cell, with its type."""
    listed = [(type(cell), cell) for cell in column.cells]
    return [listed[position] for position in column.positions]


@pytest.mark.parametrize("cells", [[], [""], ["a", "", "é\0", "合計", "\U0001f600b", "\udc80", ""]])
def test_cells_come_back_as_they_were_packed(cells):
    packed = PackedCells(pack(cells))
    assert [packed[place] for place in np.arange(len(cells))] == list(packed) == cells
    assert list(copy.deepcopy(packed)) == cells  # as a sweep's worker gets them


def test_a_cell_s_length_is_counted_in_characters():
    packed = PackedCells(pack(["ééé", "ab"]))
    assert (any_longer(packed, 2), any_longer(packed, 3)) == (True, False)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_stored_floats_have_the_text_that_each_gets_alone(kind):
    generator = np.random.default_rng(0)
    any_bits = np.frombuffer(generator.bytes(8_000), kind)
    usual = generator.normal(size=4_000) * 10.0 ** generator.integers(-9, 20, 4_000)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-6, 1e-7, 1e10, 1e21, 0.1, 2.0**24]
    numbers = np.concatenate(
        [any_bits, *(np.array(x, kind) for x in (usual, usual.round(2), edges))]
    )
    column = column_of(pa.chunked_array([numbers, [None]], pa.from_numpy_dtype(kind)))
    assert typed(column) == [(type(cell), cell) for cell in map(stored_cell, [*numbers, None])]


def test_stored_integers_and_texts_have_the_text_that_each_gets_alone():
    for values in (pa.array([2**64 - 1, None, 0], "uint64"), pa.array([-3]), pa.array(["é", None])):
        expected = [(str, stored_cell(value)) for value in values.to_pylist()]
        assert typed(column_of(pa.chunked_array([values]))) == expected


@pytest.mark.parametrize("second", [[2.5, None, 1.5], ["1.5", "x"], [1, 2]])
def test_joined_columns_keep_stored_numbers_apart_from_texts(second):
    pieces = [column_of(pa.chunked_array([values])) for values in ([1.5, 1.0, None], second)]
    found = merged(pieces)
    expected = merged([Column(list(each.cells), each.positions) for each in pieces])
    assert typed(found) == typed(pieces[0]) + typed(pieces[1])
    assert (list(found.cells), list(found.positions)) == (expected.cells, list(expected.positions))


def test_long_bare_numbers_are_rounded_as_python_rounds_them():
    draw = random.Random(0)

    def digits(most):
        return "".join(draw.choices("00123456789", k=draw.randint(1, most)))

    cells = [f"{draw.choice(['', '-'])}{digits(20)}.{digits(40)}" for _ in range(2_000)]
    cells += ["-0", "9007199254740993", "9" * 99, "0." + "0" * 400 + "1", "0." + "0" * 320 + "7"]
    assert numerals.read_bare(cells, ".").tobytes() == np.array(list(map(float, cells))).tobytes()
    assert np.isnan(numerals.read_bare(["1\n", "\n1", "9" * 100], ".")).all()


def test_many_cells_get_the_keys_that_each_gets_alone(monkeypatch):
    draw = random.Random(0)
    signs = [*"0123456789" * 4, *"..,- e", "NA"]
    cells = ["".join(draw.choices(signs, k=draw.randint(0, 18))) for _ in range(3_000)]
    column = Column(PackedCells(pack([*cells, "-0", "1.0"])), np.arange(len(cells) + 2))
    one_by_one = row_keys.KeyTerms().of_column("x", column)
    monkeypatch.setattr(row_keys, "_MOST_REMEMBERED", 100)
    np.testing.assert_array_equal(row_keys.KeyTerms().of_column("x", column), one_by_one)


@pytest.mark.parametrize("has_weights", [False, True])
def test_copies_are_numbered_as_by_counting_them(monkeypatch, has_weights):
    monkeypatch.setattr(units, "_VALUES_AT_ONCE", 100)
    generator = np.random.default_rng(0)
    keys = generator.integers(0, [150, 2, 1], (2_000, 3)).astype("<u8")
    inputs = generator.choice(np.array([0, 0, 0, -0.0, np.nan], np.float32), (2_000, 2))
    labels, groups, cells = generator.integers(0, 2, (3, 2_000))
    weights = generator.choice([0.5, 1], 2_000) if has_weights else None
    rows = Rows(inputs, labels, groups, cells, weights)
    records = digests("record", (), inputs, labels, cells, *[weights] * has_weights)
    np.testing.assert_array_equal(record_digests(rows), records)
    seen = Counter()
    expected = []
    for key, record in zip(keys, records, strict=True):
        seen[whole := key.tobytes() + record.tobytes()] += 1
        expected.append(key.tobytes() + seen[whole].to_bytes(8, "little"))
    assert max(seen.values()) > 2
    assert units.row_units(keys, rows).tobytes() == b"".join(expected)
