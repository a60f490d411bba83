"""FedMinMax with `recipe = "newton"`, against scipy and autograd on the pooled rows."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize

import fairsum as api
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.models.first_model import first_parameters
from fairsum_fairness.phases.base import CannotContinueError
from fairsum_fairness.problem import Model
from fairsum_fairness.second_order.linear import LinearForm
from fairsum_fairness.second_order.phase import SecondOrderRounds
from fairsum_fairness.second_order.simplex import minimise_on_simplex
from fairsum_federation.consent import first_format
from fairsum_federation.errors import InputError, RunError
from fairsum_federation.plan.plan import Plan
from fairsum_federation.program.compiler import compile_plan
from tests.fairness.test_misreported_sums import spoilt
from tests.fairsum.test_stated_guarantee import words
from tests.support import other_labels, study
from tests.support.deployment import Deployment
from tests.support.federation import Federation
from tests.support.other_labels import FEATURES, WEIGHT, people
from tests.support.replays import replayed
from tests.support.studies import records

ROWS = people(600)
THREE = {"ward": {"values": ["north", "south", "east"]}}
FLOOR = 1e-3


def plan(label="classes", kind="linear", data=None, keys=None, **tables):
    keys = {"recipe": "newton", "rounds": 30} | (keys or {})
    return other_labels.plan(label, kind, "fedminmax", keys, data, **tables)


def run(document, rows=ROWS):
    """Every row is trained on."""
    return api.simulate(document, rows, sites=3, test=ROWS)


def last_risks(finished):
    return records(finished, "round")[-1]["risks"]


def optimum(rows, groups=("sex",), label="died", decay=1e-3, weights=None, brier=False):
    """Each group's risk at scipy's minimum of the objective, for a model with all its logits."""
    numbers = rows[["age", "dose"]]
    columns = [(numbers - numbers.mean()) / numbers.std(ddof=0), np.ones(len(rows))]
    columns += [] if label == "ward" else [pd.get_dummies(rows.ward)]
    design = torch.tensor(np.column_stack(columns).astype(float))
    is_number = label == "cost"
    labels = torch.tensor((rows.cost if is_number else pd.factorize(rows[label])[0]).tolist())
    outputs = 1 if is_number else rows[label].nunique()
    codes = rows.groupby(list(groups)).ngroup()
    weights = np.ones(len(rows)) if weights is None else weights.to_numpy()
    members = pd.get_dummies(codes).to_numpy(float).T * weights
    means = torch.tensor(members / members.sum(axis=1, keepdims=True))
    ungrouped = torch.tensor(codes.isna().to_numpy(float))

    def losses(point):
        scores = design @ point[1:].reshape(-1, outputs)
        if is_number:
            return (scores[:, 0] - (labels - labels.mean()) / labels.std(correction=0)) ** 2
        if brier:
            return ((scores.softmax(1) - torch.eye(outputs)[labels]) ** 2).sum(1)
        return torch.nn.functional.cross_entropy(scores, labels, reduction="none")

    def objective(point):
        worst = (1 - FLOOR * len(means)) * point[0] + FLOOR * (means @ losses(point)).sum()
        neutral = (ungrouped * losses(point)).mean()
        return (1 - ungrouped.mean()) * worst + neutral + decay / 2 * point[1:] @ point[1:]

    def for_scipy(function):
        return {
            "fun": lambda point: function(torch.tensor(point)).numpy(),
            "jac": lambda point: torch.autograd.functional.jacobian(
                function, torch.tensor(point)
            ).numpy(),
        }

    found = minimize(
        x0=np.append(2.0, np.zeros(design.shape[1] * outputs)),
        **for_scipy(objective),
        constraints={"type": "ineq", **for_scipy(lambda point: point[0] - means @ losses(point))},
        method="SLSQP",
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert found.success
    return (means @ losses(torch.tensor(found.x))).numpy()


def check(finished, expected):
    """The run ended by itself, in few sums, at the worst risk of the optimum."""
    assert max(last_risks(finished)) == pytest.approx(expected.max(), abs=5e-4)
    assert records(finished, "phase-ended")
    assert finished.summary()["sums"] == len(records(finished, "round")) + 4 <= 15


HIDDEN = ROWS.assign(sex=ROWS.sex.mask(ROWS.index % 3 == 0))
WITHOUT_WARD = {"label": THREE, "features": {name: FEATURES[name] for name in ("age", "dose")}}
CASES = {
    "two classes": (plan(keys={"groups": ["sex", "died"]}), {"groups": ["sex", "died"]}),
    "collinear inputs without decay": (plan(keys={"weight_decay": 0}), {"decay": 0}),
    "brier": (plan(keys={"loss": "brier"}), {"brier": True}),
    "three classes": (plan(data=WITHOUT_WARD), {"label": "ward"}),
    "record weights": (plan(data={"weight": WEIGHT}), {"weights": ROWS.weight}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_ends_at_the_optimum_that_scipy_finds_on_the_pooled_rows(case):
    document, options = CASES[case]
    check(run(document), optimum(ROWS, **options))


def test_it_ends_at_the_optimum_for_a_number():
    logs = np.log1p(ROWS.cost)
    errors = (np.log1p(run(plan("log")).predict(ROWS)) - logs) ** 2 / logs.var(ddof=0)
    expected = optimum(ROWS.assign(cost=logs), label="cost")
    assert errors.groupby(ROWS.sex).mean().max() == pytest.approx(expected.max(), abs=5e-4)


def test_records_in_no_group_count_as_neutral_or_are_skipped():
    rows = HIDDEN.assign(died=ROWS.died.mask(HIDDEN.sex.isna(), 1))
    neutral = optimum(rows)
    skipped = optimum(rows.dropna())
    assert abs(neutral.max() - skipped.max()) > 0.01
    check(run(plan(), rows), neutral)
    check(run(plan(keys={"unknown": "skip"}), rows), skipped)


@pytest.mark.parametrize(
    "options",
    [
        {"label": "count"},
        {"label": "event"},
        {"kind": "additive", "data": {"merge_rare": True}},
        {"keys": {"unknown": "infer"}},
    ],
    ids=str,
)
def test_it_ends_where_many_rounds_of_the_default_recipe_do(options):
    rows = HIDDEN if "keys" in options else ROWS
    newton = plan(**options)
    adam = {"recipe": "adam", "rounds": 80, "learning_rate": 0.1, "adversary_rate": 1.0}
    slow = run(newton | {"method": newton["method"] | adam}, rows)
    quick = run(newton, rows)
    assert len(records(quick, "round")) <= 10
    assert max(last_risks(quick)) == pytest.approx(max(last_risks(slow)), abs=2e-3)


@pytest.mark.parametrize("label", ["classes", "three", "number", "count", "event"])
def test_the_gradient_and_the_hessian_are_those_of_finite_differences(label):
    problem = Plan.model_validate(
        plan(data=WITHOUT_WARD) if label == "three" else plan(label)
    ).problem
    form = LinearForm(problem)
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, problem.inputs))
    labels = problem.outcome.made_up_labels(np.arange(40))
    weights = rng.random((1, 40))
    point = 0.2 * rng.normal(size=form.size)

    def fit(at):
        return form.fit(at, problem.outcome, inputs, labels)

    def slopes_of(function):
        nudges = 1e-5 * np.eye(form.size)
        return (
            np.array([function(fit(point + d)) - function(fit(point - d)) for d in nudges]) / 2e-5
        )

    gradient = slopes_of(lambda each: weights[0] @ each.assessment.losses())
    assert np.allclose(form.gradients(fit(point), weights)[0], gradient, atol=1e-5)
    hessian = np.zeros((form.size, form.size))
    form.add_hessian(hessian, fit(point), weights[0])
    expected = slopes_of(lambda each: form.gradients(each, weights)[0])
    assert np.allclose(np.triu(hessian), np.triu(expected), atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_programme_on_the_simplex_is_as_good_as_the_best_of_all_faces(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(5, rng.integers(1, 7)))
    matrix = factor @ factor.T + 1e-6 * np.eye(5)
    gains = rng.normal(size=5)
    floor = rng.choice([0, 0.05])
    values = []
    for at_floor in itertools.product([False, True], repeat=5):
        rules = np.vstack([np.ones(5), np.eye(5)[list(at_floor)]])
        system = np.block([[matrix, rules.T], [rules, np.zeros((len(rules),) * 2)]])
        point = np.linalg.lstsq(system, [*gains, 1, *[floor] * sum(at_floor)], rcond=None)[0][:5]
        if point.min() >= floor - 1e-9 and abs(point.sum() - 1) < 1e-9:
            values.append(point @ matrix @ point / 2 - gains @ point)
    found = minimise_on_simplex(matrix, gains, floor, np.full(5, 0.2))
    assert found.min() >= floor
    assert found.sum() == pytest.approx(1)
    assert found @ matrix @ found / 2 - gains @ found == pytest.approx(min(values), abs=1e-8)


def test_separable_rows_without_decay_end_with_a_finite_model():
    rows = ROWS.assign(died=(ROWS.age > 50).astype(int))
    finished = run(plan(keys={"weight_decay": 0}), rows)
    assert max(last_risks(finished)) < 1e-3
    assert (finished.predict(rows).astype(int) == rows.died).all()


def test_an_empty_group_gets_no_weight_and_a_tiny_one_is_served_but_not_logged():
    sexes = {"attributes": {"sex": {"values": ["F", "M", "X", "unused"]}}}
    rows = ROWS.assign(sex=ROWS.sex.mask(ROWS.index < 4, "X"))
    rows.loc[:3, "died"] = (rows.signal[:4] < 0).astype(int)  # the usual model is wrong on these
    finished = run(plan(data=sexes, aggregation={"min_holders": 1}), rows)
    chances = finished.predict_proba(rows).to_numpy()[rows.index, rows.died]
    risks = pd.Series(-np.log(chances)).groupby(rows.sex).mean()
    assert risks.max() == pytest.approx(optimum(rows).max(), abs=5e-4)
    assert risks["X"] > risks.max() - 1e-3
    assert last_risks(finished)[2:] == [None, None]


@pytest.fixture(scope="module")
def misleading():
    """A run whose model is sure of the wrong labels. From it, a whole step overshoots."""
    return run(plan(keys={"weight_decay": 1e-4}), ROWS.assign(died=(ROWS.signal < 0).astype(int)))


def starting_from(earlier, **options):
    return plan(**options) | {"model": {"start": str(earlier.path)}}


def test_failed_steps_from_a_bad_start_are_shortened_and_replay_repeats_them(misleading):
    finished = run(starting_from(misleading))
    worst = [max(each["risks"]) for each in records(finished, "round")]
    assert np.diff(worst).max() > 0.1
    assert worst[-1] == pytest.approx(optimum(ROWS).max(), abs=5e-4)
    assert replayed(finished.path).sums == finished.summary()["sums"] <= 20


def test_a_run_that_uses_up_its_rounds_delivers_the_best_model_that_it_measured(misleading):
    finished = run(starting_from(misleading, keys={"rounds": 2}))
    first, failed = (max(each["risks"]) for each in records(finished, "round"))
    assert failed > first
    assert np.allclose(finished.predict_proba(ROWS), misleading.predict_proba(ROWS))


def test_a_start_at_the_optimum_ends_after_two_rounds():
    assert len(records(run(starting_from(run(plan()))), "round")) == 2


def test_validation_keeps_the_best_round_among_candidates_of_every_recipe():
    candidates = [
        {"method.weight_decay": 10.0},
        {"model.kind": "trees", "method.rounds": 2},
        {"method.recipe": "adam", "method.rounds": 2},
        {"model.kind": "additive"},
    ]
    finished = run(plan(validation={"candidates": candidates}))
    best = min(records(finished, "validation"), key=lambda each: each["objective"])
    (kept,) = records(finished, "kept")
    assert (kept["candidate"], kept["model"]) == (3, best["model"])
    assert len(records(finished, "phase-ended")) == 2
    assert replayed(finished.path).sums == finished.summary()["sums"]


def test_a_run_says_whether_its_steps_settled(fairsum):
    cut_short = " ".join(run(plan(keys={"rounds": 2})).summary()["warnings"])
    assert "its Newton steps took all 2 rounds. Raise method.rounds." in cut_short
    assert "learning_rate" not in cut_short
    settled = run(plan(validation={}))
    assert "converged" not in " ".join(settled.summary()["warnings"])
    shown = " ".join(fairsum("audit", "show", settled.path).out.split())
    assert "because its steps had settled" in shown


def test_evaluations_between_rounds_change_nothing():
    watched = run(plan(evaluation={"every": 2}))
    assert len(records(watched, "evaluation")) > 1
    assert watched.predict_proba(ROWS).equals(run(plan()).predict_proba(ROWS))


def small_plan():
    method = {"recipe": "newton", "rounds": 20}
    return study.plan(method=method, model={"kind": "logistic", "hidden": []})


def test_restarts_change_nothing(tmp_path):
    disturbed = Federation(tmp_path / "disturbed", small_plan())
    disturbed.advance_to(3)
    disturbed.transport.deliver_one()
    disturbed.restart_site(0)
    while disturbed.run.step.index < 4:
        disturbed.transport.deliver_one()
    disturbed.restart_coordinator()
    disturbed.transport.drain()
    calm = Federation(tmp_path / "calm", small_plan()).complete()
    assert disturbed.run.log.end.model == calm.log.end.model


def test_the_first_release_is_never_offered_the_recipe():
    assert first_format.can_hold(compile_plan(study.plan(), first_format.VERSIONS))
    assert not first_format.can_hold(compile_plan(small_plan(), first_format.VERSIONS))


def first_query(own, counts, **changes):
    scaler = np.full(own.problem.numeric, 0.5, np.float32)
    model = Model(first_parameters(own.problem, own.seed), scaler, scaler)
    arrays = model.in_query(own.problem) | {"weights": np.array([0.5, 0.5])} | changes
    return Query(1, 3, arrays, Population(300, np.array(counts)))


def test_a_site_refuses_a_chosen_first_model_and_weights_that_single_out_a_group():
    own = small_plan()
    phase = compile_plan(own).phases["round"]
    assert phase.objection(first_query(own, [100, 200])) is None
    chosen = first_query(own, [100, 200], parameters=np.ones(own.problem.parameters, np.float32))
    assert "another model than the seed gives" in phase.objection(chosen)
    assert "min_weight" in phase.objection(first_query(own, [100, 200], weights=np.eye(2)[0]))


def test_the_row_of_an_empty_group_does_not_show_the_records_in_no_group():
    own = small_plan()
    (data,) = study.sites_of(own, [study.records(20, sex="M") + study.records(1, sex="")])
    query = first_query(own, [0, 200], weights=np.eye(2)[1])
    empty, held = compile_plan(own).phases["round"].site_step(data, query)["group_gradients"]
    assert held.any()
    assert not empty.any()


@pytest.fixture(scope="module")
def second_round():
    """The phase, the artifacts and the sums of an honest second round."""
    seen = []
    original = SecondOrderRounds.absorb
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SecondOrderRounds, "absorb", lambda *a: seen.append(a) or original(*a))
        run(plan(keys={"groups": ["sex", "died"]}))
    return seen[1]


def test_a_false_sum_gives_a_query_that_sites_accept_or_stops_the_run(second_round):
    phase, artifacts, honest = second_round
    rng = np.random.default_rng(0)
    for _ in range(200):
        with contextlib.suppress(CannotContinueError):
            arrays = phase.query(artifacts | phase.absorb(artifacts, spoilt(honest, rng)).artifacts)
            assert np.isfinite(arrays["parameters"]).all()
            assert phase.objection(Query(3, 3, arrays, Population.among(artifacts))) is None


def test_a_clipped_sum_is_a_failed_step_or_in_the_first_round_the_end(second_round):
    phase, artifacts, honest = second_round

    def anchor_after(sums):
        return phase.absorb(artifacts, sums).artifacts["state.anchor"]

    assert np.array_equal(anchor_after(honest), artifacts["state.parameters"])
    assert np.array_equal(anchor_after(replace(honest, saturated=1)), artifacts["state.anchor"])
    with pytest.raises(CannotContinueError, match="out of range"):
        anchor_after(replace(honest, saturated=1, number=1))


def test_rows_without_any_group_stop_the_run_with_the_reason():
    with pytest.raises(RunError, match="no site has a training record of any group"):
        run(plan(), ROWS.assign(sex=None))


def test_approve_says_what_more_the_sums_show(fairsum, tmp_path):
    text = study.PLAN.replace("rounds = 4", 'recipe = "newton"')
    text = text.replace('kind = "mlp"\nhidden = [5]', 'kind = "linear"')
    shown = words(Deployment(fairsum, tmp_path, text).approve(0))
    assert "At most 30 rounds of fedminmax" in shown
    assert "In each of at most 30 Newton rounds: - each group's own gradient" in shown
    assert "For a small group" in shown
    assert "Every other site sees each Newton step" in shown
    assert "learns the gradient sums" not in shown


WIDE = {"features": {"ward": {"values": list(range(499))}}}
MANY = {"attributes": {"sex": {"values": list(range(101))}}}


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"privacy": {"epsilon": 1, "delta": 1e-5}}, r"Remove the recipe, or remove \[privacy\]"),
        ({"kind": "mlp"}, 'needs model.kind = "linear" or "additive"'),
        ({"kind": "trees"}, 'needs model.kind = "linear" or "additive"'),
        ({"data": WIDE}, "501 coefficients; the most .* is 500"),
        ({"data": MANY}, "101 groups; the most .* is 100"),
        ({"aggregation": {"threshold": 3}}, "Remove aggregation.threshold"),
        ({"validation": {"every": 5}}, "each must be validated. Remove the key"),
        ({"keys": {"learning_rate": 0.1, "batch_size": 9}}, "remove learning_rate and batch_size"),
        ({"keys": {"name": "fedsrcvar"}}, "goes only with fedminmax"),
        ({"keys": {"recipe": "netwon"}}, "Did you mean 'newton'"),
        ({"keys": {"min_weight": 0.5}}, "min_weight must be below 1/2"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_with_advice(options, advice):
    with pytest.raises(InputError, match=advice):
        run(plan(**options))
