"""With next to no noise and no clipping, a private method is its plain one."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from fairsum_fairness.computation import Population, Query
from fairsum_fairness.decisions.rule import Rule
from fairsum_fairness.methods import worst_fair
from fairsum_fairness.phases.delivery import CHOSEN, RULE, as_array
from fairsum_fairness.private import smoothing, wfds
from fairsum_fairness.private.methods import PRIVATE_METHODS
from fairsum_fairness.problem import Model
from fairsum_secagg.layout import Aggregate, EncodingFaults
from tests.support import private, study
from tests.support.federation import Federation
from tests.support.programs import method_of


def site_sums(plan, extra):
    data, method = study.sites_of(plan, [study.records(300)])[0], method_of(plan)
    rng = np.random.default_rng(1)
    parameters = rng.normal(0, 0.5, plan.problem.parameters).astype(np.float32)
    model = Model(parameters, np.full(2, 0.4, np.float32), np.full(2, 0.2, np.float32))
    population = Population(300, np.bincount(data.train.groups))
    return method.site_step(data, Query(1, 1, model.arrays() | extra, population))


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("fedminmax", {"weights": np.array([0.8, 0.2])}),
        ("fedsrcvar", {"threshold": np.array([0.7])}),
        ("fedrcvar", {"threshold": np.array([0.7])}),
    ],
)
def test_raw_sums_over_the_count_are_the_plain_method_s_means(name, extra):
    raw = site_sums(private.plan(name, {"clip_norm": 1e6}), extra)
    plain = site_sums(study.plan(method={"name": name}), extra)
    for field in raw.keys() - {"group_loss"}:
        assert raw[field] / 300 == pytest.approx(plain[field], abs=1e-4)


@pytest.mark.parametrize("name", PRIVATE_METHODS)
def test_every_private_method_learns(tmp_path, name):
    rate = 0.5 if name == "fedminmax" else 1
    tail = {"rho": 0.5} if "cvar" in name else {}  # this noisy label's worst tenth is chance
    plan = private.plan(name, {"rounds": 60, **tail}, epsilon=100, sampling_rate=rate)
    plan = plan.model_copy(update={"seed": 5})
    data = study.sites_of(plan, [study.records(500, seed) for seed in range(3)])
    overall = Federation(tmp_path, plan, data).complete().evaluation().figures.overall
    assert overall.accuracy > 0.62


def test_the_private_adversary_moves_weight_to_the_harder_group(tmp_path):
    plan = private.plan("fedminmax", {"rounds": 40}, epsilon=50)
    coin = [
        row | {"ill": ["no", "yes"][n % 2]} for n, row in enumerate(study.records(900, sex="F"))
    ]
    rows = coin + study.records(2100, sex="M")
    run = Federation(
        tmp_path, plan, study.sites_of(plan, [rows[n::3] for n in range(3)])
    ).complete()
    assert run.log.last_round.weights[0] > 0.6


def test_groups_lost_in_the_noise_are_named_and_the_run_completes(tmp_path):
    run = Federation(
        tmp_path, private.plan(keys={"groups": ["sex", "ill"]}, epsilon=0.001)
    ).complete()
    assert run.status == "complete"
    assert "too small to see through the noise" in " ".join(run.warnings())


@pytest.mark.parametrize("notion", ["equalized_odds", "demographic_parity", "subgroup_accuracy"])
def test_the_variant_s_directions_are_those_of_the_paper_s_soft_gap(notion):
    rng = np.random.default_rng(0)
    cells = rng.integers(9, size=200)
    probabilities = torch.tensor(rng.dirichlet(np.ones(3), 200), requires_grad=True)
    members = torch.tensor(np.arange(9).reshape(3, 3, 1) == cells).double()
    worst_fair.soft_gap(notion, probabilities, members).backward()
    sizes = members.sum(2).numpy()
    means = (members @ probabilities).detach().numpy() / sizes[..., None]
    slopes = wfds.gap_slopes(notion, means, sizes).reshape(9, 3)[cells]
    assert (np.sign(slopes) == probabilities.grad.round(decimals=12).sign().numpy()).all()


def test_the_linearised_mmd_has_the_gradient_of_the_squared_distance():
    keys = {"clip_norm": 1e6, "radius": 0, "reweight": "none"}
    plan = private.plan("wfds", keys)
    data, problem = study.sites_of(plan, [study.records(300)])[0], plan.problem
    parameters = np.random.default_rng(1).normal(0, 0.5, problem.parameters).astype(np.float32)
    model = Model(parameters, np.zeros(2, np.float32), np.ones(2, np.float32))
    reference = np.zeros(problem.inputs, np.float32), np.ones(problem.inputs, np.float32)
    sent = model.arrays() | dict(zip(["reference_mean", "reference_scale"], reference, strict=True))
    first = Query(1, 1, sent | {"embedding": np.zeros(64)}, Population(300, np.full(4, 75)))
    plain = method_of(plan).site_step(data, first)
    second = replace(first, round=2, arrays=sent | {"embedding": plain["embedding"] / 300})
    parts = method_of(plan).site_step(data, second), method_of(plan).public_terms(data, second)
    pull = (sum(part["gradient"] for part in parts) - plain["gradient"]) / 300

    learner = data.autograd_clipping_learner
    objective = smoothing.SmoothedObjective(plan.method, learner, second)
    logits = [
        learner.forward(x).double() for x in (learner.inputs(slice(None)), *objective._reference)
    ]
    ours, theirs = (objective.features(each).mean(0) for each in logits)
    distance = (ours - theirs).square().sum()
    assert distance.item() == pytest.approx(worst_fair.mmd(*logits, 1.0).item(), rel=0.35)
    assert pull == pytest.approx(learner.backward(0.9 * distance).numpy(), abs=1e-4)


def test_intervals_cover_the_true_figures_through_the_noise(tmp_path):
    plan = private.plan(epsilon=2)
    data = study.sites_of(plan, [study.records(4000)])[0]
    schedule = Federation(tmp_path / "private", plan).proposal.schedule
    step, rng = schedule[len(schedule) - 1], np.random.default_rng(0)
    model = Federation(tmp_path / "plain", study.plan(method={"rounds": 30})).complete().model()
    sent = {**model.arrays(), CHOSEN: np.array([0]), RULE: as_array(Rule())}
    query, rows = Query(4, 3, sent, None), data.test
    losses, p = data.test_learner.score(model, rows.labels)
    women, selected = rows.groups == 0, p.argmax(1)
    truth = {
        "risk": losses.clip(0, 3)[women].mean(),
        "selection_rate": selected[women].mean(),
        "false_negative_rate": 1 - selected[women & (rows.labels == 1)].mean(),
        "calibration_gap": (p[:, 1] - rows.labels)[women].mean(),
    }
    covered, tails = dict.fromkeys(truth, 0), []
    for _ in range(150):
        drawn = rows.take(rng.integers(len(rows), size=len(rows)))
        sums = step.phase.site_step(replace(data, test=drawn), query)
        noised = {k: v + rng.normal(0, step.deviations[k], v.shape) for k, v in sums.items()}
        figures = step.phase.figures(step.sums(Aggregate(noised, EncodingFaults(0, 0))))
        tails.append(figures.cvar)
        for name, (low, high) in figures.groups[0].intervals.items():
            if name in truth:
                covered[name] += low <= truth[name] <= high
        shown = itertools.chain(figures.groups, figures.training_groups)
        assert all(row.count is None or not 0 < row.count < 11 for row in shown)
    assert all(count >= 135 for count in covered.values()), covered
    assert covered["selection_rate"] < 150  # an interval that always covers is too wide
    assert np.mean(tails) == pytest.approx(np.sort(losses.clip(0, 3))[-400:].mean(), abs=0.08)
