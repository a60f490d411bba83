import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics as oracle

from fairness.learner import Learner
from fairness.metrics import Axis, figures
from fairness.small_cells import merge_small
from tests.support import study
from tests.support.federation import Federation

SEX, RACE, LABEL = Axis("sex", ("f", "m")), Axis("race", ("a", "b", "c")), Axis("y", ("0", "1"))
SHAPE = (3, 4, 2, 2)  # each attribute has a place for `unknown`; then the label and the outcome


def published(counts, min_cell=11):
    sums = {"outcomes": counts.reshape(-1, 2, 2), "loss": counts.sum(-1).reshape(-1, 2) * 0.5}
    result = figures(sums, [SEX, RACE], LABEL, ["sex", "y"], min_cell)
    return [result.overall, *result.training_groups, *result.groups]


def test_figures_from_masked_sums_equal_scikit_learn_on_pooled_rows(tmp_path):
    plan, records = study.plan(evaluation={"min_cell": 1}), study.records(500)
    records[0]["sex"] = ""
    federation = Federation(tmp_path, plan, study.sites_of(plan, [records[n::3] for n in range(3)]))
    run, rows = federation.complete(), study.encode(plan, records)
    p = Learner(plan.problem, rows.inputs).probabilities(run.model())
    columns = {
        "sex": np.array([{"F": "Female", "M": "Male", "": "unknown"}[r["sex"]] for r in records]),
        "age": np.array(["<50" if int(row["age"]) < 50 else ">=50" for row in records]),
    }
    groups = run.evaluation().figures.groups
    assert len(groups) == 3 + 2 + 5
    assert sum(row.count for row in groups if list(row.group) == ["sex"]) == 500
    for row in groups:
        chosen = np.all([columns[name] == value for name, value in row.group.items()], axis=0)
        y, predicted = rows.labels[chosen], p[chosen].argmax(1)
        tn, fp, fn, tp = oracle.confusion_matrix(y, predicted, labels=[0, 1]).ravel()
        assert row.count == chosen.sum()
        assert row.risk == pytest.approx(oracle.log_loss(y, p[chosen], labels=[0, 1]))
        assert row.accuracy == oracle.accuracy_score(y, predicted)
        assert row.selection_rate == predicted.mean()
        assert row.true_positive_rate == (tp / (tp + fn) if tp + fn else None)
        assert row.false_positive_rate == (fp / (fp + tn) if fp + tn else None)


def equations(rows):
    """Every count that the published figures give away, as a 0/1 row over the cells."""
    sex, race, label, right = np.indices(SHAPE).reshape(4, -1)
    positive, selected, found = label == 1, label == right, []
    for row in rows:
        members = np.ones(len(sex), bool)
        for axis, codes in ((SEX, sex), (RACE, race), (LABEL, label)):
            if axis.name in row.group:
                names = (*axis.values, "unknown")
                members &= np.isin(
                    codes, [names.index(n) for n in row.group[axis.name].split(" + ")]
                )
        for figure, event, among in (
            (row.count, members, members),
            (row.risk, members, members),
            (row.accuracy, right == 1, members),
            (row.selection_rate, selected, members),
            (row.true_positive_rate, selected, members & positive),
            (row.false_positive_rate, selected, members & ~positive),
        ):
            if figure is not None:
                found += [among, among & event]
    return np.array(found, float).reshape(-1, len(sex))


def solvable_small_counts(counts, rows):
    """Sets of up to three cells whose total is small, and follows from the equations."""
    flat = counts.ravel()
    known = np.vstack([equations(rows), np.eye(len(flat))[flat == 0]])  # grant every zero too
    unexplained = np.eye(len(flat)) - np.linalg.pinv(known, 1e-9) @ known
    small = np.flatnonzero((flat > 0) & (flat < 11))
    sets = (list(s) for size in (1, 2, 3) for s in itertools.combinations(small, size))
    return [s for s in sets if flat[s].sum() < 11 and np.abs(unexplained[s].sum(0)).max() < 1e-6]


cell_counts = st.just(0) | st.integers(1, 10) | st.integers(11, 400) | st.integers(11, 400)


@settings(max_examples=60)
@given(arrays(int, SHAPE, elements=cell_counts, fill=st.sampled_from([0, 50])))
def test_no_small_count_can_be_solved_for(counts):
    assert solvable_small_counts(counts, published(counts)) == []


def test_the_solver_finds_a_small_count_when_nothing_is_withheld():
    counts = np.full(SHAPE, 40)
    counts[0, 0, 1, 0] = 3
    assert solvable_small_counts(counts, published(counts, min_cell=1)) == [[2]]
    assert solvable_small_counts(counts, published(counts)) == []


def test_one_small_cell_leaves_the_figures_by_attribute_standing():
    counts = np.zeros(SHAPE, int)
    counts[:2, :3] = 40
    counts[0, 0, 1, 0] = 3
    rows = {tuple(row.group.values()): row for row in published(counts)}
    assert Fraction(rows["a",].true_positive_rate).limit_denominator(999) == Fraction(80, 123)
    assert all(rows[name,].accuracy for name in "fmabc")
    assert rows["f", "a"].true_positive_rate is None
    assert rows["m", "a"].true_positive_rate is None  # or the other would follow by subtraction
    assert rows["f", "a"].false_positive_rate == 0.5


@pytest.mark.parametrize("wrong", [0, 1])
def test_whether_a_rate_is_withheld_does_not_tell_11_of_12_from_12_of_12(wrong):
    counts = np.zeros(SHAPE, int)
    counts[:2, 0] = 40
    counts[0, 0, 1] = wrong, 12 - wrong
    row = next(row for row in published(counts) if row.group == {"sex": "f", "y": "1"})
    assert (row.count, row.accuracy) == (12, None)


def test_small_values_join_each_other_before_a_large_one():
    counts = np.array([[500, 300], [20, 6], [0, 0], [30, 7], [90, 80]])
    assert merge_small(counts, 11) == [[0], [1, 3], [2], [4]]


def test_a_tiny_test_set_publishes_nothing():
    counts = np.zeros(SHAPE, int)
    counts[0, 0] = 2
    assert {row.count for row in published(counts)} <= {None, 0}
