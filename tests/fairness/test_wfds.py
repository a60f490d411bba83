"""WFDS under real masks, against the paper's equations written out pair by pair."""

import itertools

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from fairsum_fairness.computation import Query
from fairsum_fairness.methods import reference_domain
from fairsum_fairness.methods.wfds_settings import WfdsSettings
from fairsum_fairness.methods.worst_fair import WorstFair
from fairsum_fairness.methods.worst_fair_dense import DenseWorstFair
from fairsum_fairness.models.architectures import Architecture
from fairsum_fairness.models.dense import DenseLearner
from fairsum_fairness.models.torch_learner import TorchLearner
from fairsum_fairness.problem import NO_GROUP, Model, Problem, Rows
from fairsum_federation.consent import first_format
from fairsum_federation.program.compiler import compile_plan
from tests.support import study
from tests.support.pooled import SHARES, SITES, UNEVEN, Pooled, cosine, plan_of, trained
from tests.support.programs import phases_of


def soft_gap(notion, p, cell):
    """Equations 5, 6 and 8. The cells are female and male, each with the labels 0 and 1."""
    selected = [p[cell == each, 1].mean() for each in range(4)]
    if notion == "demographic_parity":
        return (p[(cell == 0) | (cell == 1), 1].mean() - p[cell >= 2, 1].mean()).abs()
    if notion == "equalized_odds":
        return (selected[0] - selected[2]).abs() + (selected[1] - selected[3]).abs()
    accuracies = [rate if each % 2 else 1 - rate for each, rate in enumerate(selected)]
    return sum((one - other).abs() for one, other in itertools.combinations(accuracies, 2))


def distance(kind, ours, theirs):
    if kind == "kl":
        p, q = (Normal(z.mean(0), (z.var(0, correction=0) + 1e-3).sqrt()) for z in (ours, theirs))
        return kl_divergence(p, q).sum()

    def kernel(left, right):
        return (-(left[:, None] - right[None]).square().sum(2)).exp().mean()

    return kernel(ours, ours) + kernel(theirs, theirs) - 2 * kernel(ours, theirs)


def objective(pooled, rows, rng):
    """Equation 15 at one site."""
    settings, x, y, cell = pooled.plan.method, pooled.x[rows], pooled.y[rows], pooled.group[rows]
    among = cell if settings.reweight == "local" else pooled.group
    counts = torch.bincount(among[among >= 0]).double()
    weights = torch.where(cell >= 0, counts.sum() / 4 / counts[cell], 1)
    values, vectors = torch.linalg.eigh(pooled.x.T.cov(correction=0))
    root = vectors * values.clamp(min=0).sqrt() @ vectors.T

    def at(net):
        shift = torch.zeros_like(x)
        for _ in range(3):
            shift.requires_grad_()
            soft_gap(settings.notion, net(x + shift).softmax(1), cell).backward(inputs=[shift])
            moved = shift.detach() + settings.radius / 2 * shift.grad.sign()
            shift = moved.clamp(-settings.radius, settings.radius)
        logits = net(x + shift)
        losses = torch.nn.functional.cross_entropy(logits, y, reduction="none")
        loss = losses.mean() if settings.reweight == "none" else (weights * losses).mean()
        if settings.smoothing == "none":
            return loss
        noise = torch.tensor(rng.standard_normal((200, x.shape[1]), np.float32)).double()
        return loss + 0.9 * distance(
            settings.smoothing, logits, net(pooled.x.mean(0) + noise @ root)
        )

    return at


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"notion": "demographic_parity", "smoothing": "kl"},
        {"notion": "subgroup_accuracy", "reweight": "local"},
        {"radius": 0},
        {"smoothing": "none", "reweight": "none"},
    ],
)
def test_wfds_equals_equation_15_with_each_part_switched(tmp_path, keys):
    base = {"rounds": 2, "local_epochs": 2, "batch_size": 200, "radius": 0.3, "learning_rate": 0.05}
    plan = plan_of("wfds", attribute="sex", **base | keys)
    pooled, sites = Pooled(plan), study.sites_of(plan, UNEVEN)
    for number, rate in enumerate(cosine(0.05, 2), 1):
        changes = [
            pooled.local_change(
                objective(pooled, rows, site.rng(number).spawn(1)[0]), 2, rate, momentum=0.9
            )
            for rows, site in zip(SITES, sites, strict=True)
        ]
        pooled.set(pooled.vector() + SHARES.numpy() @ changes)
    pooled.check(trained(tmp_path, plan)[0], 2e-5)


@pytest.mark.parametrize("notion", ["equalized_odds", "demographic_parity", "subgroup_accuracy"])
@pytest.mark.parametrize("smoothing", ["mmd", "kl", "none"])
@pytest.mark.parametrize("loss", ["cross_entropy", "brier"])
def test_the_derivatives_in_numpy_are_those_of_autograd(notion, smoothing, loss):
    """With three classes, rows of no group, and cells that a batch lacks."""
    rng = np.random.default_rng(0)
    problem = Problem(Architecture(kind="mlp", hidden=[6, 5]), loss, (7,), 0, 3, 9, 9)
    labels = rng.integers(3, size=60)
    groups = np.where(rng.random(60) < 0.1, NO_GROUP, 3 * rng.integers(3, size=60) + labels)
    rows = Rows(rng.standard_normal((60, 7), np.float32), labels, groups, groups.clip(0))
    model = Model(rng.standard_normal(problem.parameters, np.float32) / 2, np.zeros(0), np.zeros(0))
    keys = {"notion": notion, "smoothing": smoothing, "radius": 0.3, "loss": loss}
    settings = WfdsSettings(name="wfds", rounds=1, attribute="sex", **keys)
    arrays = {
        "reference_mean": rng.standard_normal(7, np.float32),
        "reference_root": rng.standard_normal((7, 7), np.float32),
    }
    given = rows, rng.random(60), arrays
    for size in (1, 2, 7, 60):
        batch = rng.permutation(60)[:size]
        ours, theirs = (
            objective(
                settings, learner(problem, rows.inputs), *given, np.random.default_rng(1)
            ).gradient(model, batch, 1 / size)
            for objective, learner in ((DenseWorstFair, DenseLearner), (WorstFair, TorchLearner))
        )
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4 * float(abs(theirs).max()))


def test_without_smoothing_no_covariance_leaves_a_site():
    for smoothing, expected in (("mmd", True), ("none", False)):
        phases = phases_of(plan_of("wfds", rounds=1, attribute="sex", smoothing=smoothing))
        assert ("preparation" in phases) == expected


def test_wide_inputs_get_a_diagonal_reference(monkeypatch):
    monkeypatch.setattr(reference_domain, "_WIDEST_FULL_COVARIANCE", 4)
    plan = plan_of("wfds", rounds=1, attribute="sex")
    (site,) = study.sites_of(plan, [study.records(50)])
    arrays = {
        "parameters": Pooled(plan).first,
        "input_mean": np.zeros(2),
        "input_scale": np.ones(2),
    }
    domain = reference_domain.ReferenceDomain(plan.problem, lambda data: data.train_learner)
    sums = domain.site_step(site, Query(0, 1, arrays, None))
    mean, root = reference_domain.fit(sums, 50)
    assert mean == pytest.approx(site.train.inputs.mean(axis=0), abs=1e-6)
    assert root == pytest.approx(site.train.inputs.std(axis=0), abs=1e-6)


@pytest.mark.parametrize(("versions", "in_torch"), [(first_format.VERSIONS, True), (None, False)])
def test_a_proposal_of_the_first_format_keeps_the_rounding_of_torch(versions, in_torch):
    plan = plan_of("wfds", rounds=1, attribute="sex")
    (site,) = study.sites_of(plan, [study.records(50)])
    method = compile_plan(plan, versions).phases["round"].method
    assert isinstance(method._learner(site), TorchLearner) == in_torch
