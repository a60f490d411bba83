"""One record, whatever it holds, changes each private sum by no more than its field declares."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn

from fairsum_fairness.computation import MOST_RECORDS, Population, Query
from fairsum_fairness.decisions.rule import MOST_LOG_ODDS, Curve, Rule
from fairsum_fairness.errors import PluginError
from fairsum_fairness.models.architectures import Architecture, initial_parameters
from fairsum_fairness.models.dense_network import DenseNetwork
from fairsum_fairness.models.torch_learner import TorchLearner
from fairsum_fairness.phases.delivery import CHOSEN, RULE, as_array
from fairsum_fairness.private import dense_clipping
from fairsum_fairness.private.clipping import ClippingLearner
from fairsum_fairness.private.dense_clipping import DenseClippingLearner
from fairsum_fairness.private.layers import check_layers
from fairsum_fairness.private.methods import PRIVATE_METHODS
from fairsum_fairness.problem import NO_GROUP, Model, Problem, Rows
from fairsum_fairness.site_data import Lack, SiteData
from fairsum_fairness.trees.forest import EDGES
from fairsum_federation.consent import first_format
from fairsum_federation.plan.plan import Plan
from fairsum_federation.program import budget
from fairsum_federation.program.compiler import compile_plan
from fairsum_federation.program.schedule import Schedule
from fairsum_federation.wire.queries import decode_arguments, encode_query, read_query
from fairsum_participant.protocol.releases import noised_answer
from fairsum_secagg.noise import Source
from tests.support import private, study
from tests.support.programs import phases_of

QUERIES = [
    *((name, "round") for name in PRIVATE_METHODS),
    *(("wfds", phase) for phase in ("census", "preparation", "evaluation")),
]
RULE_TABLES = {
    "calibration": {"kind": "platt", "by": "age"},
    "decision": {"rule": "equal_opportunity", "attribute": "sex"},
}
PINNED = dict.fromkeys(["proposal", "model", "model_file_sha256"], "0" * 64)
SCORE = {"name": "evaluate", "score": "dose", "score_range": [0, 50]}
# The tables that each study has beside, or in place of, those of `private.plan`.
STUDIES = {
    "first format": {},
    "no rule": {},
    "mlp": RULE_TABLES,
    "additive": {"model": {"kind": "additive"}, **RULE_TABLES},
    "candidates": {"validation": {"candidates": [{}, {"model.kind": "additive"}]}, **RULE_TABLES},
    "forest": {
        "model": {"kind": "trees", "depth": 3},
        "method": {"name": "evaluate", "trained": PINNED | {"rounds_of_trees": 3}},
        **RULE_TABLES,
    },
    "audit of a model": {"method": {"name": "evaluate", "trained": PINNED}},
    "audit of a score": {"method": SCORE | {"threshold": 4, "bands": {"low": 0, "high": 3}}},
    "audit by the median": {"method": SCORE | {"threshold": "median"}},
    "audit without a label": {"method": SCORE | {"threshold": 4}},
}
NUMBER = {"ill": {"range": [0, 50]}}
EVENT = {"ill": {"values": ["no", "yes"], "time": "days", "edges": [0, 1, 10, 100]}}
PREDICTED = {"name": "evaluate", "score": "dose", "score_range": [0, 50]}
DESCRIBED = {"description": {}}
# Studies of other labels: each label, its loss, and its further tables.
OTHER_LABELS = {
    "number": (NUMBER, "squared", DESCRIBED | {"validation": {}}),
    "log of a number": ({"ill": {"range": [0, 50], "transform": "log1p"}}, "squared", {}),
    "count": (NUMBER, "poisson", {}),
    "event": (EVENT, "poisson", DESCRIBED | {"validation": {}}),
    "predicted number": (NUMBER, "squared", {"method": PREDICTED}),
    "predicted event": (EVENT, "poisson", {"method": PREDICTED}),
}
STUDIES |= {kind: tables for kind, (_, _, tables) in OTHER_LABELS.items()}
STUDIES["inferred"] = {"validation": {}}
STUDIES["description"] = {"method": {"name": "describe"}}
SUMS = [
    *((kind, *query) for kind in ("first format", "mlp", "additive") for query in QUERIES),
    *((kind, "fedminmax", p) for kind in ("mlp", "additive") for p in ("validation", "rule")),
    ("mlp", "fedrcvar", "validation"),  # with a histogram of losses
    ("no rule", "fedminmax", "evaluation"),
    *(
        ("candidates", "fedminmax", p)
        for p in ("census", "candidate 1 round", "rule", "evaluation")
    ),
    *(("forest", "fedminmax", phase) for phase in ("rule", "evaluation")),
    *((kind, "fedminmax", "evaluation") for kind in STUDIES if kind.startswith("audit")),
    ("audit by the median", "fedminmax", "median search"),
    *(
        (kind, "fedminmax", phase)
        for kind in ("number", "event")
        for phase in ("census", "description", "round", "validation", "evaluation")
    ),
    ("event", "fedsrcvar", "round"),
    ("count", "fedavg", "round"),
    *((kind, "fedminmax", "evaluation") for kind in list(OTHER_LABELS)[1:] if kind != "event"),
    ("description", "fedminmax", "description"),
    *(("inferred", "fedminmax", p) for p in ("helper", "inferred census", "round", "validation")),
]
CLIPPING_LEARNERS = [DenseClippingLearner, ClippingLearner]
MEN = study.records(40, sex="M")  # so that a woman is of a group that the site has not seen
values = (
    st.floats(0, 1, width=32)
    | st.floats(width=32)
    | st.sampled_from([2.0**100, -(2.0**63), np.nan])
)


def study_plan(kind, name, keys=None, **options):
    document = private.plan(name, keys, **options).model_dump(exclude_none=True) | STUDIES[kind]
    if kind == "forest":
        document["method"] = document["method"] | {"loss": (keys or {}).get("loss", "brier")}
    if kind in OTHER_LABELS:
        document["data"]["label"], loss, _ = OTHER_LABELS[kind]
        document["method"] = document["method"] | {"loss": loss}
    if kind == "inferred":
        document["method"]["unknown"] = "infer"
    if kind == "description":
        del document["model"]
    if "score" in document["method"]:
        del document["model"], document["data"]["features"]
    if kind == "audit without a label":
        del document["data"]["label"]
    return Plan.model_validate(document)


def step_of(plan, kind, phase):
    """In the first format, a site adds the public terms itself."""
    program = compile_plan(plan, first_format.VERSIONS if kind == "first format" else None)
    schedule = Schedule(program, 4, budget.calibrate(program, 4))
    return schedule[program.first_steps[program.phases[phase]]]


@cache
def case_of(kind, name, phase, threshold, loss, max_records):
    aggregation = {"threshold": threshold}
    plan = study_plan(kind, name, {"loss": loss}, aggregation=aggregation, max_records=max_records)
    return plan, step_of(plan, kind, phase), men(plan)


def men(plan):
    rows = [row | {"days": row["age"]} for row in MEN]
    if plan.data.label_is_a_number:
        rows = [row | {"ill": row["dose"]} for row in rows]
    return study.encode(plan, rows)


def with_record(rows, record, place):
    columns = zip(rows.arrays, record, strict=True)
    return Rows(*(np.insert(column, place, value, 0) for column, value in columns))


def site_with(plan, phase, rows, others):
    """A site that has `rows` where the phase says that it reads, and `others` everywhere else."""
    train, test, validation = (
        rows if phase.rows == use else others for use in ("training", "test", "validation")
    )
    return SiteData(plan.rows_problem, train, test, 0, validation=validation)


def neighbours(plan, phase, rows, record, place, lack):
    """A site without `record` and with it: where the phase reads, or else set aside for `lack`."""
    site = site_with(plan, phase, rows, rows)
    if lack is None:
        return site, site_with(plan, phase, with_record(rows, record, place), rows)
    aside = more = replace(rows, labels=np.arange(len(rows)) % len(Lack))
    for _ in range(2 if plan.trains else 1):  # it may be in the test file too
        more = with_record(more, (record[0], lack, *record[2:]), place)
    return replace(site, set_aside=aside), replace(site, set_aside=more)


def changes(plan, phase, rows, record, place, query, lack=None):
    """Each field's change over its bound, when `record` joins the site."""
    with np.errstate(all="ignore"):
        sites = neighbours(plan, phase, rows, record, place, lack)
        before, after = (phase.site_step(site, query) for site in sites)
    assert before.keys() == {field.name for field in phase.fields}
    return {
        field.name: np.linalg.norm(after[field.name] - before[field.name]) / field.per_record
        for field in phase.fields
    }


def released_change(plan, step, rows, record, place, query, lack=None):
    """As `changes`, but of the vector that leaves the site, with every draw of noise at 0.

    Each value is rounded to a step of the fixed point, for which the noise makes up.
    """
    vectors = []
    for site in neighbours(plan, step.phase, rows, record, place, lack):
        with patch.object(Source, "rounded_normal", lambda _, centres, __: np.rint(centres)):
            vectors.append(noised_answer(step, site, query))
    for bits in (32, 64):
        vectors[1].lane(bits)[:] -= vectors[0].lane(bits)
    change = step.layout.decode(vectors[1], 0).arrays
    steps = {slot.name: 1 / slot.encoding.scale for slot, _ in step.layout._places}
    return {
        field.name: np.linalg.norm((abs(change[field.name]) - steps[field.name]).clip(0))
        / field.per_record
        for field in step.phase.fields
    }


def any_array(rng, argument, size, scale):
    """Each value at an end of its bounds or, if it is a real number, at about that scale."""
    low, high = argument.bounds.low, argument.bounds.high
    if "f" not in argument.dtype:
        return rng.integers(low, high, size, endpoint=True).astype(argument.dtype)
    return (scale * rng.standard_normal(size)).clip(low, high).astype(argument.dtype)


def any_rule(rng, tables):
    """A rule by any attribute or by none, whose curves may fall, jump or be flat."""
    widths = {None: 1} | {axis.name: len(axis.values) + 1 for axis in tables.attributes}
    calibrated_by, decided_by = (list(widths)[n] for n in rng.integers(len(widths), size=2))
    scores = [-MOST_LOG_ODDS, -1.0, 0.0, 5e-324, 1e-9, MOST_LOG_ODDS]
    curves = [
        Curve(scores=scores, calibrated=rng.choice(scores, len(scores)).tolist())
        for _ in range(widths[calibrated_by])
    ]
    thresholds = rng.choice([0, 1e-300, 0.3, 0.5, 1], widths[decided_by]).tolist()
    parts = [
        {"calibrated_by": calibrated_by, "curves": curves},
        {"decided_by": decided_by, "thresholds": thresholds},
    ]
    return Rule(**{key: v for part in parts if rng.random() < 0.7 for key, v in part.items()})


def admitted_arrays(plan, phase, rng, scale):
    """Arrays that pass a site's checks of size and range. `scale` gives each one's magnitude."""
    sizes = {each.name: each.shape for each in phase.arguments}
    problem = phase.problem
    given = {}
    if RULE in sizes:
        number = rng.integers(len(plan.candidates))
        problem = plan.candidates[number].problem
        given = {CHOSEN: np.array([number]), RULE: as_array(any_rule(rng, plan.tables))}
        sizes = dict.fromkeys(sizes, 0) | {a.name: a.shape for a in Model.all_arguments(problem)}
    for each in Model.extra_arguments(problem):
        if sizes.get(each.name) and each.grows:
            sizes[each.name] = rng.choice([0, 1, problem.inputs - problem.numeric, *each.shape])
    if not problem.predicts_classes and RULE in given:
        given[RULE] = as_array(Rule())
    if problem.encoding == "codes" and RULE in sizes:
        shapes = problem.forest.shapes(rng.integers(problem.most_rounds_of_trees + 1))
        sizes |= {name: np.prod(shape) for name, shape in shapes.items()}
        given[EDGES] = np.sort(rng.random(shapes[EDGES]) * rng.choice([0, 1, 2]))
    sent = {a.name: any_array(rng, a, sizes[a.name], scale()) for a in phase.arguments} | given
    received = read_query(b"".join(encode_query(0, phase.arguments, sent)))
    return decode_arguments(phase.arguments, received, phase.name)


def query_for(plan, phase, seed, scale):
    rng = np.random.default_rng(seed)
    sent = admitted_arrays(plan, phase, rng, lambda: scale)
    if "input_scale" in sent:
        sent["input_scale"] = sent["input_scale"].clip(0.3)
    return Query(2, 3, sent, Population(600, rng.integers(0, 3, plan.problem.groups) ** 9))


def any_query(data, plan, phase):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    scales = st.sampled_from([1, 0, 1e-20, 0.3, 30, 1e6, 1e18, 1e36])
    sent = admitted_arrays(plan, phase, rng, lambda: data.draw(scales))
    sizes = st.sampled_from([1, 2, 600, 10**6, MOST_RECORDS])
    counts = [data.draw(st.just(0) | sizes) for _ in range(plan.problem.groups)]
    census = Population(data.draw(sizes), np.array(counts))
    query = Query(data.draw(st.integers(1, 4)), data.draw(st.sampled_from([3, 100])), sent, census)
    if phase.rows != "training":
        assert phase.objection(query) is None
    return query


def any_record(data, problem):
    """Any inputs at all, except that a category's code is one that a file can give."""
    inputs = data.draw(arrays(np.float32, problem.inputs, elements=values))
    if problem.encoding == "codes":
        table = problem.table
        for column in range(table.numbers, len(table)):
            codes = range(table.widths[table.order[column]])
            inputs[column] = data.draw(st.sampled_from([*codes, np.nan]))
    return (
        inputs,
        data.draw(st.integers(0, 1) if problem.predicts_classes else values),
        data.draw(st.integers(NO_GROUP, problem.groups - 1)),
        data.draw(st.integers(0, problem.cells - 1)),
    )


@pytest.mark.parametrize("threshold", [None, 3], ids=["fixed", "dropouts"])
@pytest.mark.parametrize(("kind", "name", "phase"), SUMS)
@settings(max_examples=15)
@given(data=st.data())
def test_any_record_stays_within_every_bound_for_any_query(kind, name, phase, threshold, data):
    loss = data.draw(st.sampled_from(["cross_entropy", "brier"]))
    most = data.draw(st.sampled_from([1, 10**7, 10**10]))
    plan, step, rows = case_of(kind, name, phase, threshold, loss, most)
    record = any_record(data, plan.rows_problem)
    case = (rows, record, data.draw(st.integers(0, 40)), any_query(data, plan, step.phase))
    if step.phase.rows == "test":
        case += (data.draw(st.sampled_from([None, None, *Lack])),)
    for found in (changes(plan, step.phase, *case), released_change(plan, step, *case)):
        assert all(change <= 1 + 1e-12 for change in found.values()), found


def test_every_kind_of_private_sum_is_tried():
    def kinds(phases):
        return {(type(each), *(field.name for field in each.fields)) for each in phases}

    cases = [case_of(*each, None, "brier", 10**7) for each in SUMS]
    tried = kinds(step.phase for _, step, _ in cases)
    assert kinds(phase for plan, *_ in cases for phase in phases_of(plan).values()) <= tried


@pytest.mark.parametrize(
    ("kind", "name", "phase"), [each for each in SUMS if each[0] != "additive"]
)
def test_a_sum_reads_only_the_rows_that_the_budget_charges_it_to(kind, name, phase):
    plan, step, rows = case_of(kind, name, phase, None, "brier", 10**7)
    query = query_for(plan, step.phase, 0, 1)
    first, second = (
        step.phase.site_step(site_with(plan, step.phase, rows, others), query)
        for others in (rows, rows.take([0]))
    )
    assert all(np.array_equal(first[field], second[field]) for field in first)


@pytest.mark.parametrize("records", [10**10, 10**12, 10**15, 2**63 - 1])
def test_the_public_term_of_wfds_cannot_round_a_record_past_its_bound(records):
    """Also for a census that no site admits, so that the bound does not rest on that check."""
    plan = private.plan("wfds", {"clip_norm": 0.01}, aggregation={"threshold": 3})
    step, rows = step_of(plan, "first format", "round"), study.encode(plan, MEN)
    record = (np.ones(plan.problem.inputs, np.float32), 1, 0, 0)
    for seed in range(5):
        query = query_for(plan, step.phase, seed, 1)
        query = replace(query, census=Population(records, np.full(4, 100)))
        assert 0.9 < released_change(plan, step, rows, record, 0, query)["gradient"] <= 1


@pytest.mark.parametrize(("kind", "name", "phase"), SUMS)
def test_no_rows_take_the_same_path_and_sum_to_zero(kind, name, phase):
    keys = {"smoothing": "none"} if phase == "round" and name == "wfds" else {}
    plan = study_plan(kind, name, keys)
    computation, nobody = step_of(plan, kind, phase).phase, men(plan).take([])
    data = site_with(plan, computation, nobody, nobody)
    sums = computation.site_step(data, query_for(plan, computation, 0, 1))
    assert not any(array.any() for array in sums.values())
    if kind != "forest" and plan.model:
        assert len(list(data.viewed(plan.problem).clipping_learner.parts(0))) == 1


@pytest.mark.parametrize(("kind", "name", "phase"), SUMS)
def test_no_bound_is_far_above_what_a_record_can_do(kind, name, phase):
    plan = study_plan(kind, name, {"clip_norm": 0.5})
    computation, rows = step_of(plan, kind, phase).phase, men(plan)
    record = (np.ones(plan.rows_problem.inputs, np.float32), 1, 0, 0)
    queries = [query_for(plan, computation, seed, 2) for seed in range(8)]
    tried = [changes(plan, computation, rows, record, 0, query) for query in queries]
    for label in () if plan.problem.predicts_classes else (0, 50, -100):
        other = (record[0] * (1 if label else np.nan), label, 0, 0)
        tried += [changes(plan, computation, rows, other, 0, query) for query in queries]
    if computation.rows == "test" and not plan.only_describes:
        tried += [changes(plan, computation, rows, record, 0, queries[0], lack) for lack in Lack]
        negative = (record[0], 0, 0, 0)
        tried += [changes(plan, computation, rows, negative, 0, queries[0])] if plan.score else []
    assert all(max(each[field] for each in tried) > 0.6 for field in tried[0]), tried


def learner_of(shape, rows, seed=0, **architecture):
    problem = Problem(Architecture(**architecture), "cross_entropy", shape, 0, 3, 1, 1)
    rng = np.random.default_rng(seed)
    parameters = initial_parameters(problem.layers, rng) + rng.normal(0, 0.1, problem.parameters)
    model = Model(parameters.astype(np.float32), np.zeros(0), np.zeros(0))
    inputs = rng.random((rows, problem.inputs), np.float32)
    return problem, inputs, model, rng.integers(3, size=rows)


@pytest.mark.parametrize(
    ("shape", "architecture"),
    [
        ((7,), {"kind": "logistic"}),
        ((7,), {"kind": "mlp", "hidden": [6, 5]}),
        ((2, 6, 5), {"kind": "cnn", "channels": [3], "hidden": [4]}),
        ((2, 6, 5), {"kind": "resnet18", "channels": [2, 3, 3, 4]}),
    ],
)
def test_ghost_clipping_equals_weighting_and_clipping_one_record_at_a_time(shape, architecture):
    problem, inputs, model, labels = learner_of(shape, 11, **architecture)
    weights, plain = np.geomspace(0.01, 100, 11), TorchLearner(problem, inputs)
    single = np.array(
        [plain.gradient(model, np.array([n]), labels[[n]], weights[[n]])[0] for n in range(11)]
    )
    norms = np.linalg.norm(single, axis=1)
    assert norms.min() < 1 < norms.max()
    learner = ClippingLearner(problem, inputs)
    learner.micro_batch = 4
    for _ in range(2):  # a hook that was left behind would show the second time
        found, _ = learner.clipped_gradient(model, None, labels, weights, 1.0)
        assert found == pytest.approx(np.minimum(1, 1 / norms) @ single, abs=1e-4)
    assert not any(layer._forward_hooks for layer in learner.module.modules())


@pytest.mark.parametrize("hidden", [[], [6], [6, 5]])
@pytest.mark.parametrize("kind", ["no rule", *OTHER_LABELS][:5])
def test_clipping_in_numpy_equals_clipping_with_opacus(kind, hidden):
    document = study_plan(kind, "fedminmax").model_dump(exclude_none=True)
    model = {"kind": "mlp", "hidden": hidden} if hidden else {"kind": "logistic"}
    plan = Plan.model_validate(document | {"model": model})
    phase = step_of(plan, kind, "round").phase
    rows = site_with(plan, phase, men(plan), men(plan)).viewed(plan.problem).train
    model = query_for(plan, phase, 0, 0.3).model
    inputs = rows.inputs.copy()
    inputs[3, -1] = np.inf  # this record adds nothing
    taken = np.arange(1, 40, 2)
    given = model, taken, rows.labels[taken], np.geomspace(0.001, 100, 20), 1.0, np.tanh
    ours, theirs = (each(plan.problem, inputs) for each in CLIPPING_LEARNERS)
    ours.micro_batch = 8
    gradient, losses = ours.clipped_gradient(*given)
    expected, expected_losses = theirs.clipped_gradient(*given)
    assert np.linalg.norm(gradient - expected) < 1e-4 * np.linalg.norm(expected)
    assert np.delete(losses, 1) == pytest.approx(np.delete(expected_losses, 1), rel=1e-4, abs=1e-6)


def clipped_alone(given, slope, rounding=1.0):
    """The norm that one record adds, if its inputs' squared norm is rounded by that factor."""
    problem, *_ = learner_of((2,), 1, kind="logistic")
    total = np.zeros(problem.parameters)
    trace = np.full((2, 1), given), np.full((3, 1), slope)
    with np.errstate(all="ignore"):
        squares = np.square(trace[0]).sum(0) * rounding
        dense_clipping._add_clipped(DenseNetwork(problem, total), [trace], squares, 1e-6)
    return np.linalg.norm(total)


@pytest.mark.parametrize("slope", [1e-150, 1e-76, 3**-0.5, 1e70, 1e71, np.nan])
@pytest.mark.parametrize("given", [1, 1e70, 1e71, (np.finfo(float).max / 2) ** 0.5, np.inf])
def test_the_rounding_of_a_norm_never_decides_whether_a_record_counts(given, slope):
    """That rounding can depend on the other records in a micro-batch."""
    lower, higher = (clipped_alone(given, slope, 1 + each) for each in (-1e-12, 1e-12))
    assert lower == pytest.approx(higher, rel=1e-9, abs=0)
    assert lower <= 1e-6
    assert (lower > 0) == (given <= 1e70 and slope <= 1e70)


@pytest.mark.parametrize("kind", CLIPPING_LEARNERS)
def test_the_bound_holds_for_the_sum_as_computed_over_many_equal_records(kind):
    problem, inputs, model, _ = learner_of((20,), 1, kind="mlp", hidden=[8])

    def total(rows):
        learner = kind(problem, inputs.repeat(rows, 0))
        return learner.clipped_gradient(model, None, np.zeros(rows, int), np.full(rows, 99.0), 1)[0]

    assert 0.9999 < np.linalg.norm(total(100_001) - total(100_000)) <= 1


@pytest.mark.parametrize("kind", CLIPPING_LEARNERS)
@pytest.mark.parametrize("rows", [1, 5, 64, 1152, 2048, 2100])
def test_an_added_record_changes_no_bit_of_another_s_loss(rows, kind):
    problem, inputs, model, labels = learner_of((37,), rows + 1, kind="mlp", hidden=[129])
    model = replace(model, parameters=1e3 * model.parameters)

    def losses(first):
        learner, weights = kind(problem, inputs[first:]), np.ones(rows + 1 - first)
        return learner.clipped_gradient(model, None, labels[first:], weights, 1)[1]

    assert (losses(0)[1:] == losses(1)).all()


@pytest.mark.parametrize("channels", [[1, 3], [3, 3]])
def test_a_model_whose_gradient_is_all_rounding_error_stays_within_the_bound(channels):
    problem, inputs, *_ = learner_of((1, 18, 18), 41, kind="cnn", channels=channels, hidden=[])
    learner, rng, labels = (
        ClippingLearner(problem, inputs),
        np.random.default_rng(0),
        np.arange(41) % 2,
    )
    learner.micro_batch = 64
    for _ in range(10):
        tensors = {name: np.zeros(shape, np.float32) for name, shape in problem.shapes.items()}
        tensors["layer0.bias"][:], tensors["layer1.bias"][:] = 1e4, 1e-30
        for pixels in tensors["layer2.weight"][0].reshape(3, 16):
            pixels[rng.permutation([5, 6, 7, 9, 10, 11, 13, 14, 15])[:3]] = 2.0**70, -(2.0**70), 1
        model = Model(
            np.concatenate([t.ravel() for t in tensors.values()]), np.zeros(0), np.zeros(0)
        )
        more, fewer = (
            learner.clipped_gradient(model, rows, labels[rows], np.ones(len(rows)), 1)[0]
            for rows in (np.arange(41), np.arange(1, 41))
        )
        assert np.linalg.norm(more - fewer) <= 1


def test_where_a_record_s_place_changes_its_rounding_each_is_taken_alone(monkeypatch):
    problem, inputs, *_ = learner_of((7,), 3, kind="mlp", hidden=[6])

    def uneven(layer, inputs):
        last_row_differs = 1 + 2e-7 * (torch.arange(len(inputs)) == len(inputs) - 1)
        return nn.functional.linear(inputs, layer.weight, layer.bias) * last_row_differs[:, None]

    monkeypatch.setattr("fairsum_fairness.private.clipping._aligned_linear", uneven)
    monkeypatch.setattr("fairsum_fairness.private.micro_batches._place_mattered", {})
    assert ClippingLearner(problem, inputs).micro_batch == 1


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_where_that_is_so_of_either_pass_in_numpy_a_site_takes_torch(monkeypatch, direction):
    problem, inputs, *_ = learner_of((7,), 3, kind="mlp", hidden=[6])
    even = getattr(DenseNetwork, direction)

    def uneven(*arguments):
        *others, last = even(*arguments)
        last[:, -1] *= 1 + 1e-15
        return [*others, last]

    monkeypatch.setattr(DenseNetwork, direction, uneven)
    monkeypatch.setattr("fairsum_fairness.private.micro_batches._place_mattered", {})
    assert DenseClippingLearner(problem, inputs).micro_batch == 1
    rows = Rows(inputs, *np.zeros((3, 3), int))
    assert isinstance(SiteData(problem, rows, rows, 0).clipping_learner, ClippingLearner)


EVERY_PLACE = """
import numpy as np
from fairsum_fairness.private.clipping import ClippingLearner
from fairsum_fairness.private.dense_clipping import DenseClippingLearner
from tests.fairness.test_private_bounds import learner_of

rng = np.random.default_rng(1)
for _ in range(12):
    width, *hidden = rng.integers(2, 70, 3).tolist()
    problem, inputs, model, _ = learner_of((width,), 20, kind="mlp", hidden=hidden)
    learner = ClippingLearner(problem, inputs)
    learner.load(model)
    assert learner.micro_batch > 1
    for record in range(20):
        logits = learner.forward(learner.inputs(np.full(learner.micro_batch, record)))
        assert (logits == logits[0]).all()
    learner = DenseClippingLearner(problem, inputs)
    assert learner.micro_batch > 1
    for record in range(20):
        copies = np.full(learner.micro_batch, record)
        _, losses = learner.clipped_gradient(model, copies, 0 * copies, 1.0 + copies, 1)
        assert (losses == losses[0]).all()
"""


def test_a_record_s_place_makes_no_difference_on_a_processor_without_avx512():
    older = {"MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    older["OPENBLAS_CORETYPE"] = "Haswell"
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs an x86 processor")
    subprocess.run([sys.executable, "-c", EVERY_PLACE], env=os.environ | older, check=True)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.BatchNorm1d(4, affine=False)])
def test_batch_normalisation_is_refused_by_name(layer):
    with torch.device("meta"):
        module = nn.Sequential(nn.Linear(3, 4), nn.Sequential(layer, nn.ReLU()))
    with pytest.raises(PluginError, match=r"the layer '1\.0': it is a BatchNorm1d"):
        check_layers(module)
