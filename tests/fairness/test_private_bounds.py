"""One record, whatever it holds, changes each private sum by no more than its field declares."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn

from fairness.architectures import Architecture, initial_parameters
from fairness.computation import Population, Query
from fairness.errors import PluginError
from fairness.private.clipping import ClippingLearner
from fairness.private.layers import check_layers
from fairness.private.methods import PRIVATE_METHODS
from fairness.problem import NO_GROUP, Model, Problem, Rows
from fairness.site_data import SiteData
from fairness.torch_learner import TorchLearner
from federation.schedule import Stage, computations_of
from tests.support import private, study

QUERIES = [
    *((name, Stage.ROUND) for name in PRIVATE_METHODS),
    *(("wfds", stage) for stage in (Stage.CENSUS, Stage.PREPARATION, Stage.EVALUATION)),
]
MEN = study.records(40, sex="M")  # so that a woman is of a group that the site has not seen
values = (
    st.floats(0, 1, width=32)
    | st.floats(width=32)
    | st.sampled_from([2.0**100, -(2.0**63), np.nan])
)


def changes(computation, rows, record, place, query):
    """Each field's change over its bound, when `record` joins the training and test rows."""
    more = Rows(
        *(np.insert(a, place, b, 0) for a, b in zip(vars(rows).values(), record, strict=True))
    )
    with np.errstate(all="ignore"):
        before, after = (
            computation.site_step(SiteData(computation.problem, each, each, 0), query)
            for each in (rows, more)
        )
    assert before.keys() == {field.name for field in computation.fields}
    return {
        field.name: np.linalg.norm(after[field.name] - before[field.name]) / field.per_record
        for field in computation.fields
    }


def query_for(computation, seed, scale):
    """A coordinator may send any finite arrays."""
    rng = np.random.default_rng(seed)
    sent = {
        each.name: (scale * rng.standard_normal(each.shape)).astype(each.dtype)
        for each in computation.arguments
    }
    counts = rng.integers(0, 3, computation.problem.groups) ** 9
    return Query(2, 3, sent, Population(600, counts))


@pytest.mark.parametrize(("name", "stage"), QUERIES)
@settings(max_examples=40)
@given(data=st.data())
def test_one_arbitrary_record_stays_within_every_declared_bound(name, stage, data):
    plan = private.plan(name, {"loss": data.draw(st.sampled_from(["cross_entropy", "brier"]))})
    problem, computation = plan.problem, computations_of(plan)[stage]
    record = (
        data.draw(arrays(np.float32, problem.inputs, elements=values)),
        data.draw(st.integers(0, 1)),
        data.draw(st.integers(NO_GROUP, problem.groups - 1)),
        data.draw(st.integers(0, problem.cells - 1)),
    )
    scale = data.draw(st.sampled_from([0, 1e-20, 0.3, 1, 30, 1e6, 1e18, 1e36]))
    query = query_for(computation, data.draw(st.integers(0, 99)), scale)
    found = changes(
        computation, study.encode(plan, MEN), record, data.draw(st.integers(0, 40)), query
    )
    assert all(change <= 1 + 1e-12 for change in found.values()), found


@pytest.mark.parametrize(("name", "stage"), QUERIES)
def test_no_rows_take_the_same_path_and_sum_to_zero(name, stage):
    plan = private.plan(
        name, {"smoothing": "none"} if stage is Stage.ROUND and name == "wfds" else {}
    )
    computation, nobody = computations_of(plan)[stage], study.encode(plan, MEN).take([])
    data = SiteData(plan.problem, nobody, nobody, 0)
    sums = computation.site_step(data, query_for(computation, 0, 1))
    assert not any(array.any() for array in sums.values())
    assert len(list(data.clipping_learner.parts(0))) == 1


@pytest.mark.parametrize(("name", "stage"), QUERIES)
def test_no_bound_is_far_above_what_a_record_can_do(name, stage):
    plan = private.plan(name, {"clip_norm": 0.5})
    computation, rows = computations_of(plan)[stage], study.encode(plan, MEN)
    record = (np.ones(plan.problem.inputs, np.float32), 1, 0, 0)
    tried = [changes(computation, rows, record, 0, query_for(computation, n, 2)) for n in range(8)]
    assert all(max(each[field] for each in tried) > 0.6 for field in tried[0])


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


def test_the_bound_holds_for_the_sum_as_computed_over_many_equal_records():
    problem, inputs, model, _ = learner_of((20,), 1, kind="mlp", hidden=[8])

    def total(rows):
        learner = ClippingLearner(problem, inputs.repeat(rows, 0))
        return learner.clipped_gradient(model, None, np.zeros(rows, int), np.full(rows, 99.0), 1)[0]

    assert 0.9999 < np.linalg.norm(total(100_001) - total(100_000)) <= 1


@pytest.mark.parametrize("rows", [1, 5, 64, 2048, 2100])
def test_an_added_record_changes_no_bit_of_another_s_loss(rows):
    problem, inputs, model, labels = learner_of((37,), rows + 1, kind="mlp", hidden=[129])
    model = replace(model, parameters=1e3 * model.parameters)

    def losses(first):
        learner, weights = ClippingLearner(problem, inputs[first:]), np.ones(rows + 1 - first)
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

    monkeypatch.setattr("fairness.private.clipping._aligned_linear", uneven)
    assert ClippingLearner(problem, inputs).micro_batch == 1


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.BatchNorm1d(4, affine=False)])
def test_batch_normalisation_is_refused_by_name(layer):
    with torch.device("meta"):
        module = nn.Sequential(nn.Linear(3, 4), nn.Sequential(layer, nn.ReLU()))
    with pytest.raises(PluginError, match=r"the layer '1\.0': it is a BatchNorm1d"):
        check_layers(module)
