"""FedSRCVaR, FedRCVaR and DRO under real masks, against their equations on pooled rows."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch.nn.functional import softplus

from tests.support.pooled import (
    ADAM_TOLERANCE,
    SITES,
    Pooled,
    cosine,
    plan_of,
    step,
    trained,
)

RHO, E = 0.2, 0.3
KEYS = {"rho": RHO, "mean_weight": E, "rounds": 12}


def smoothed_rcvar(losses, c, gamma):
    """Equation 5.5."""
    return ((1 - E) * (c + gamma * softplus((losses - c) / gamma) / RHO) + E * losses).mean()


@pytest.mark.parametrize("local_steps", [1, 3])
def test_printed_fedsrcvar_equals_algorithms_4_and_5(tmp_path, local_steps):
    keys = {"recipe": "printed", "gamma": 0.05, "local_steps": local_steps, "learning_rate": 0.05}
    plan = plan_of("fedsrcvar", **KEYS, **keys)
    pooled, c, iterates = Pooled(plan), 1.0, []
    for _ in range(12):
        iterates.append(pooled.vector())
        models, thresholds = [], []
        # One step on all rows is the batch-weighted mean of one step at each site.
        for rows in SITES if local_steps > 1 else [slice(None)]:
            net, own = copy.deepcopy(pooled.net), torch.tensor(c).double().requires_grad_()
            optimiser = torch.optim.SGD([*net.parameters(), own], 0.05)
            for _ in range(local_steps):
                step(optimiser, smoothed_rcvar(pooled.losses(net)[rows], own, 0.05))
            models.append(pooled.vector(net))
            thresholds.append(own.item())
        pooled.set(np.mean(models, axis=0))
        c = np.clip(np.mean(thresholds), 0, 1)
    assert c < 0.9
    pooled.check(trained(tmp_path, plan)[0], expected=np.mean(iterates, axis=0))


@pytest.mark.parametrize("name", ["fedsrcvar", "fedrcvar"])
def test_default_recipe_equals_adam_on_the_pooled_objective(tmp_path, name):
    plan = plan_of(name, **KEYS)
    pooled, c = Pooled(plan), np.log(2)
    for descend, rate in zip(
        pooled.adam(0.01, 12, plan.method.weight_decay), cosine(0.2, 12), strict=True
    ):
        losses = pooled.losses()
        if name == "fedsrcvar":
            descend(smoothed_rcvar(losses, c, 0.01))
            tail = ((losses - c) / 0.01).sigmoid().mean()
        else:
            descend(((1 - E) / RHO * (losses - c).relu() + E * losses).mean())
            tail = (losses >= c).double().mean()
        c += rate * (tail.item() - RHO)
    pooled.check(trained(tmp_path, plan)[0], ADAM_TOLERANCE)


def test_printed_fedrcvar_equals_algorithm_6(tmp_path):
    plan = plan_of("fedrcvar", **KEYS, recipe="printed", threshold_rate=0.07)
    pooled, c = Pooled(plan), 1.0
    optimiser = torch.optim.SGD(pooled.net.parameters(), 0.1)
    for _ in range(12):
        losses = pooled.losses()
        step(optimiser, ((1 - E) * (losses - c).relu() + E * losses).mean())
        c = np.clip(c - 0.07 * np.sign(RHO - (losses >= c).double().mean().item()), 0, 1)
    pooled.check(trained(tmp_path, plan)[0])


@pytest.mark.parametrize("name", ["fedsrcvar", "fedrcvar"])
def test_mean_weight_one_is_plain_training(tmp_path, name):
    plan = plan_of(name, rounds=12, mean_weight=1)
    pooled = Pooled(plan)
    for descend in pooled.adam(0.01, 12, plan.method.weight_decay):
        descend(pooled.losses().mean())
    pooled.check(trained(tmp_path, plan)[0], ADAM_TOLERANCE)


def test_dro_minimises_the_squared_excess(tmp_path):
    plan = plan_of("dro", rounds=12, threshold=0.6)
    pooled = Pooled(plan)
    for descend in pooled.adam(0.02, 12, 1e-4):
        descend((pooled.losses() - 0.6).relu().square().mean())
    pooled.check(trained(tmp_path, plan)[0], ADAM_TOLERANCE)


def bpf(losses, floor, size):
    """Equation 2.8, with the adversary's weights solved as a linear programme."""
    n, costs = len(losses), -losses.detach().numpy()
    weights = linprog(costs, A_eq=np.ones((1, n)), b_eq=[n * size], bounds=(floor, 1)).x
    return torch.tensor(weights) @ losses / (n * size)


def test_fedsrcvar_reaches_the_optimum_of_centralised_bpf(tmp_path):
    """Lemma 4.1: RCVaR is BPF, whose weights are the top one in the tail and the floor outside."""
    plan = plan_of("fedsrcvar", **KEYS | {"rounds": 150}, weight_decay=0, gamma=0.002)
    plan = plan.model_validate(plan.model_dump() | {"model": {"kind": "logistic"}})
    top = (1 - E) / RHO + E
    pooled, floor, size = Pooled(plan), E / top, 1 / top
    losses = pooled.losses()
    rcvar = (1 - E) * losses.topk(60).values.mean() + E * losses.mean()
    assert bpf(losses, floor, size).item() == pytest.approx(rcvar.item())
    for descend in pooled.adam(0.02, 150, 0):
        descend(bpf(pooled.losses(), floor, size))
    optimum = bpf(pooled.losses(), floor, size).item()
    pooled.set(trained(tmp_path, plan)[0])
    assert bpf(pooled.losses(), floor, size).item() == pytest.approx(optimum, abs=3e-3)
    assert optimum < rcvar - 0.05


@pytest.mark.parametrize(("mean_weight", "warned"), [(0.01, True), (1, False)])
def test_a_collapse_to_the_uniform_classifier_is_reported(fairsum, tmp_path, mean_weight, warned):
    trained(tmp_path, plan_of("fedsrcvar", rounds=80, rho=0.05, mean_weight=mean_weight))
    assert ("may have collapsed" in fairsum("audit", "show", tmp_path).err) == warned
