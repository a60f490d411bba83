"""The tuned parts of a site's step for trees, each beside its slow and obvious twin."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from fairsum_fairness.features import Features
from fairsum_fairness.models.architectures import Architecture
from fairsum_fairness.problem import Model, Problem
from fairsum_fairness.trees.forest import (
    EDGES,
    GAINS,
    GOES_LEFT,
    SHIFTS,
    SPLIT_FEATURES,
    ForestShape,
)
from fairsum_fairness.trees.histograms import Histograms, bundles
from fairsum_fairness.trees.levels import TreeLevel
from fairsum_fairness.trees.scorer import TreeScorer
from fairsum_fairness.trees.two_classes import TWO_CLASSES, losses_and_derivatives
from tests.support import other_labels, studies


def slow_totals(shape, binned, derivatives, places, nodes):
    """A record whose place is -1 is in none of the nodes."""
    totals = np.zeros((3, nodes, sum(shape.bins)))
    for bins, value, place in zip(binned.T.tolist(), derivatives, places, strict=True):
        if place >= 0:
            cells = [span.start + each for span, each in zip(shape.spans, bins, strict=True)]
            totals[:, place, cells] += [[value.real], [value.imag], [1]]
    return totals


@pytest.mark.parametrize(
    ("widths", "held", "records", "nodes"),
    [
        ((0, 2, 5, 300, 1, 3), 300, 3000, 2),  # bundles of several features, and one left alone
        ((2, 2, 2), 3, 1000, 256),  # the joint bins fit a byte, and those of all nodes do not
        ((0, 400), 400, 2000, 256),  # those of all nodes do not fit two bytes
        ((3,) * 80, 1, 40, 2),  # constant features, which all fit one bundle
        ((0, 2), 3, 1, 4),
        ((0, 2), 3, 0, 256),
    ],
)
def test_bundles_give_the_histograms_of_one_record_at_a_time(widths, held, records, nodes):
    rng = np.random.default_rng(0)
    shape = ForestShape(Features(widths), depth=2, trees=1, most_rounds=1)
    columns = [rng.choice(rng.permutation(bins)[:held], records) for bins in shape.bins]
    binned = np.array(columns, np.min_scalar_type(max(shape.bins) - 1))
    derivatives = rng.standard_normal(records) + 1j * rng.random(records)
    histograms = Histograms(shape, binned)
    root = slow_totals(shape, binned, derivatives, np.zeros(records, int), 1)
    np.testing.assert_allclose(histograms.of_root(derivatives), root, rtol=0, atol=1e-10)
    places = np.where(rng.random(records) < 0.4, rng.integers(nodes, size=records), -1)
    rows = np.flatnonzero(places >= 0)
    found = histograms.of_nodes(derivatives, rows, places[rows].astype(np.uint16), nodes)
    expected = slow_totals(shape, binned, derivatives, places, nodes)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def test_small_features_join_the_largest_that_has_room():
    assert bundles([2, 500, 20, 5, 2000, 30], most=1000) == [[4], [1, 0], [5, 2], [3]]


def test_two_classes_have_the_very_numbers_of_the_general_loss():
    extremes = [0.0, -0.0, 1e-300, 40, -40, 800, -800, 1e40, -1e40]
    logits = np.repeat([*extremes, *5 * np.random.default_rng(0).standard_normal(200)], 2)
    labels = np.arange(len(logits)) % 2
    general = TWO_CLASSES.assess(np.stack([np.zeros_like(logits), logits]), labels)
    expected = general.losses(), general.first_derivatives()[1], general.second_derivatives()[1]
    np.testing.assert_array_equal(losses_and_derivatives(logits, labels), expected)


@pytest.mark.parametrize("categories", [3, 255, 300])
def test_records_reach_the_leaves_that_a_walk_down_the_tree_finds(categories):
    rng = np.random.default_rng(0)
    features = Features((categories, 2, categories))
    trees = Architecture(kind="trees", depth=10, l2=1.0, min_leaf=1)
    problem = Problem(trees, "cross_entropy", (3,), 0, 2, 1, 1, features, "codes", 1)
    shape = problem.forest
    codes = rng.integers(features.widths, size=(200, 3))
    split_on = rng.integers(3, size=shape.nodes, dtype=np.int32)
    goes_left = rng.integers(256, size=(shape.nodes, shape.bit_bytes), dtype=np.uint8)
    leaves = rng.standard_normal(shape.nodes + 1, np.float32)
    nothing = np.zeros(0, np.float32)
    splits = {SPLIT_FEATURES: split_on, GOES_LEFT: goes_left.ravel(), GAINS: np.zeros(3)}
    scorer = TreeScorer(problem, codes.astype(np.float32))
    found = scorer.probabilities(Model(leaves, nothing, nothing, splits))[:, 1]
    for record, probability in zip(codes, found, strict=True):
        node = 0
        while node < shape.nodes:
            node = 2 * node + (1 if np.unpackbits(goes_left[node])[record[split_on[node]]] else 2)
        assert probability == pytest.approx(1 / (1 + np.exp(-leaves[node - shape.nodes])))


@pytest.mark.parametrize("label", ["classes", "event"])
def test_an_answer_does_not_depend_on_the_queries_before_it(label):
    """A restarted site remembers nothing, and a hostile coordinator need not keep to one tree."""
    asked, site_step = [], TreeLevel.site_step

    def watching(phase, data, query):
        arrays = {name: array.copy() for name, array in query.arrays.items()}
        asked.append((phase, data, replace(query, arrays=arrays)))
        return site_step(phase, data, query)

    weighted = {"weight": other_labels.WEIGHT}
    plan = other_labels.plan(label, "trees", keys={"rounds": 2}, data=weighted)
    with patch.object(TreeLevel, "site_step", watching):
        studies.run(plan, other_labels.people(), sites=1)
    rng = np.random.default_rng(0)
    changes = {
        "parameters": lambda array: -array,
        EDGES: lambda array: array / 2,
        SHIFTS: lambda array: -array,
        GOES_LEFT: lambda array: ~array,
        "new_goes_left": lambda array: ~array,
        "new_features": lambda array: (array + 1) % 3,
        "smaller_child": lambda array: 1 - array,
        "weight_means": lambda array: array / 2,
    }
    for place in rng.permutation(len(asked)):
        phase, data, honest = asked[place]
        for name in sorted(changes.keys() & honest.arrays.keys()):
            changed = honest.arrays | {name: changes[name](honest.arrays[name])}
            for query in (honest, replace(honest, arrays=changed)):
                restarted = replace(data)
                np.testing.assert_equal(
                    phase.site_step(data, query), phase.site_step(restarted, query), name
                )
