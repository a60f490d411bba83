"""Each method under real masks, against a short centralised version in plain torch."""

import copy
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairness import optimisers
from fairness.computation import Population, Query
from fairness.methods import METHODS
from tests.support import study
from tests.support.federation import Federation

RECORDS = study.records(300)
for row in RECORDS[:10]:
    row["sex"] = ""
for row in RECORDS[5:20]:
    row["dose"] = "?"

SPLITS = {
    "one site": [RECORDS],
    "uneven": [RECORDS[:45], RECORDS[45:100], RECORDS[100:]],
    "one group a site": [
        [row for row in RECORDS if (row["sex"] == "F") == female][start::3]
        for female in (True, False)
        for start in range(3)
    ],
}


def trained(folder, plan, parts):
    run = Federation(folder, plan, study.sites_of(plan, parts)).complete()
    return run.model().parameters, run


def rounds_of(run):
    records = [json.loads(line)["record"] for line in run.folder.log_lines()]
    return [record for record in records if record["type"] == "round"]


class Pooled:
    def __init__(self, plan, records=RECORDS):
        self.plan, rows = plan, study.encode(plan, records)
        inputs = rows.inputs.astype(np.float64)
        numbers = inputs[:, :2]
        inputs[:, :2] = np.nan_to_num((numbers - np.nanmean(numbers, 0)) / np.nanstd(numbers, 0))
        self.x, self.y, self.group = map(torch.tensor, (inputs, rows.labels, rows.groups))
        problem, layers = plan.problem, []
        for fan_in, fan_out in plan.model.layers(problem.inputs, problem.classes):
            layers += [torch.nn.Linear(fan_in, fan_out), torch.nn.ReLU()]
        self.net = torch.nn.Sequential(*layers[:-1]).double()
        start = plan.model.initial(problem.inputs, problem.classes, np.random.default_rng(0))
        torch.nn.utils.vector_to_parameters(torch.tensor(start).double(), self.net.parameters())

    def losses(self, net=None):
        p = (net or self.net)(self.x).softmax(1)
        if self.plan.method.loss == "brier":
            return ((p - torch.eye(p.shape[1])[self.y]) ** 2).sum(1)
        return -p[range(len(p)), self.y].log()

    def descend(self, optimiser, mu):
        """One step on the mu-weighted risk. Rows of no group keep their share of the mean."""
        losses, known = self.losses(), self.group >= 0
        risks = torch.stack([losses[self.group == group].mean() for group in range(len(mu))])
        optimiser.zero_grad()
        (known.double().mean() * (mu @ risks) + losses[~known].sum() / len(losses)).backward()
        optimiser.step()
        return risks.detach()

    def vector(self, net=None):
        return torch.nn.utils.parameters_to_vector((net or self.net).parameters()).detach().numpy()


def bisected_projection(point, floor):
    low, high = point.min() - 1, point.max()
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(point - middle, floor).sum() > 1 else (low, middle)
    return np.maximum(point - high, floor)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("loss", ["cross_entropy", "brier"])
def test_printed_fedminmax_equals_centralised_algorithm_2(tmp_path, split, loss):
    """Lemma 3.1."""
    method = {"recipe": "printed", "rounds": 15, "loss": loss, "adversary_rate": 0.5}
    plan = study.plan(method=method | {"groups": ["sex", "ill"]})
    pooled, iterates, steps = Pooled(plan), [], []
    counts = torch.bincount(pooled.group[pooled.group >= 0]).double()
    mu, optimiser = counts / counts.sum(), torch.optim.SGD(pooled.net.parameters(), 0.1)
    for _ in range(15):
        risks = pooled.descend(optimiser, mu)
        steps.append((risks.tolist(), mu.tolist()))
        mu = torch.tensor(bisected_projection((mu + 0.5 * risks).numpy(), 1e-3))
        iterates.append(pooled.vector())
    parts = SPLITS[split]
    parameters, run = trained(tmp_path, plan, parts)
    assert np.abs(parameters - np.mean(iterates, axis=0)).max() < 1e-5
    assert np.abs(iterates[-1] - iterates[0]).max() > 1e-2
    logged = [(record["risks"], record["weights"]) for record in rounds_of(run)]
    assert np.abs(np.array(logged) - steps).max() < 1e-5


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("model", [{"kind": "logistic", "hidden": []}, {"hidden": [6, 4]}])
def test_default_fedminmax_equals_centralised_adam(tmp_path, split, model):
    plan = study.plan(method={"rounds": 15}, model=model)
    pooled, mu = Pooled(plan), torch.tensor([0.5, 0.5]).double()
    optimiser = torch.optim.Adam(pooled.net.parameters(), 0.02, (0.5, 0.99), weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 15)
    for _ in range(15):
        mu = (mu.log() + 0.3 * pooled.descend(optimiser, mu)).softmax(0)
        schedule.step()
    parameters, _ = trained(tmp_path, plan, SPLITS[split])
    # Adam divides by the gradient's size, which magnifies the rounding of the smallest entries.
    assert np.abs(parameters - pooled.vector()).max() < 1e-3


def test_fedavg_is_the_size_weighted_mean_of_local_models(tmp_path):
    method = {"name": "fedavg", "rounds": 3, "local_epochs": 4, "batch_size": 300}
    plan = study.plan(method=method | {"weight_decay": 0.01})
    pooled = Pooled(plan)
    for rate in (0.1, 0.075, 0.025):
        mean = 0
        for rows in (slice(0, 45), slice(45, 100), slice(100, 300)):
            local = copy.deepcopy(pooled.net)
            optimiser = torch.optim.SGD(local.parameters(), rate, weight_decay=0.01)
            for _ in range(4):
                optimiser.zero_grad()
                pooled.losses(local)[rows].mean().backward()
                optimiser.step()
            mean = mean + (rows.stop - rows.start) / 300 * pooled.vector(local)
        torch.nn.utils.vector_to_parameters(torch.tensor(mean), pooled.net.parameters())
    parameters, _ = trained(tmp_path, plan, SPLITS["uneven"])
    assert np.abs(parameters - pooled.vector()).max() < 1e-5


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("loss", ["cross_entropy", "brier"])
def test_every_method_learns_three_classes_in_mini_batches(tmp_path, name, loss):
    records = [row | {"ill": row["ward"]} for row in RECORDS]
    plan = study.plan(
        method={"name": name, "loss": loss, "rounds": 40, "batch_size": 8, "learning_rate": 0.1},
        data={"label": {"ill": {"values": ["north", "south", "east"]}}},
        model={"hidden": [16]},
    )
    _, run = trained(tmp_path, plan, [records[start::3] for start in range(3)])
    overall = run.evaluation().figures.overall
    assert overall.accuracy > 0.95
    assert overall.selection_rate is None


def test_mini_batch_gradient_is_unbiased():
    full, sampled = study.plan(), study.plan(method={"batch_size": 60})
    (data,) = study.sites_of(full, [RECORDS])
    arguments = {
        "parameters": full.model.initial(full.problem.inputs, 2, np.random.default_rng(0)),
        "input_mean": np.zeros(2, np.float32),
        "input_scale": np.ones(2, np.float32),
        "weights": np.array([0.6, 0.4]),
    }
    everyone = Population(600, np.array([180, 400]))  # this site has half of all rows
    exact, method = (METHODS["fedminmax"](p.method, p.problem) for p in (full, sampled))
    draws = [method.site_step(data, Query(number, arguments, everyone)) for number in range(1000)]
    assert np.mean([draw["group_count"].sum() for draw in draws]) == pytest.approx(29, abs=0.5)
    mean = np.mean([draw["gradient"] for draw in draws], axis=0)
    assert (
        np.abs(mean - exact.site_step(data, Query(1, arguments, everyone))["gradient"]).max()
        < 0.005
    )


def test_a_group_that_nobody_holds_is_left_out(tmp_path):
    attributes = {"sex": {"values": ["F", "X", "M"]}}
    with_empty = study.plan(data={"attributes": attributes})
    parameters, run = trained(tmp_path / "a", with_empty, SPLITS["uneven"])
    without, _ = trained(tmp_path / "b", study.plan(), SPLITS["uneven"])
    assert np.array_equal(parameters, without)
    assert (run.log.last_round.risks[1], run.log.last_round.weights[1]) == (None, 0)


points = st.lists(st.floats(-50, 50), min_size=1, max_size=9).map(np.array)


@given(points, st.floats(0, 0.1))
def test_projection_finds_the_nearest_weights(point, floor):
    assert optimisers.project_to_simplex(point, floor) == pytest.approx(
        bisected_projection(point, floor), abs=1e-9
    )


@given(points, st.floats(0, 0.1))
def test_exponentiated_step_keeps_the_floor_and_the_order(gains, floor):
    weights = optimisers.exponentiated_step(np.ones(len(gains)) / len(gains), 100 * gains, floor)
    assert weights.sum() == pytest.approx(1)
    assert weights.min() >= floor
    assert (np.diff(weights[np.argsort(gains)]) >= 0).all()
