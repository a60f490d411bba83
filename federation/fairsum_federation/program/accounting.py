"""The epsilon of a sequence of Gaussian releases, for one record added or removed."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

Accountant = Literal["exact", "prv", "rdp", "exact, without credit for sampling"]

# Below this delta, the PRV accountant's rounding can understate epsilon, by an amount that depends
# on the platform's long double.
PRV_SMALLEST_DELTA = 1e-9

_HALVINGS = 64
_PRV_ERROR = 0.004  # relative
_PRV_LARGEST_EPSILON = 40.0  # beyond it, exp(epsilon) swamps the float64 tails
_PRV_MOST_POINTS = 1_000_000
_RDP_ORDERS = [*(1 + n / 10 for n in range(1, 100)), *np.geomspace(11, 4096, 60).round().tolist()]


@dataclass(frozen=True)
class Releases:
    """`count` sums, each over a fresh Poisson sample. `multiplier` is noise over sensitivity."""

    multiplier: float
    count: int = 1
    rate: float = 1.0


def _gaussian_delta(epsilon: float, mu: float) -> float:
    """Balle and Wang 2018, Theorem 8, in logarithms so that a large epsilon cannot overflow."""
    from scipy.special import log_ndtr

    first = log_ndtr(mu / 2 - epsilon / mu)
    second = epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return -math.exp(first) * math.expm1(min(second - first, 0))


def _boundary(is_private: Callable[[float], bool], inside: float, outside: float) -> float:
    """The last value on the way from `inside` to `outside` for which the guarantee holds.

    A root finder could end on either side of that, and scipy's take half a second to import.
    """
    if not is_private(inside):
        raise ValueError("the privacy guarantee is outside the range that can be computed")
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if is_private(middle):
            inside = middle
        else:
            outside = middle
    return inside


def gaussian_mu(epsilon: float, delta: float) -> float:
    """One over the multiplier of the single release that spends exactly (epsilon, delta)."""
    return math.exp(
        _boundary(lambda log: _gaussian_delta(epsilon, math.exp(log)) <= delta, -25, 25)
    )


def _mu(releases: Sequence[Releases]) -> float:
    """The mu of the single Gaussian release that the releases compose to, without sampling."""
    return math.sqrt(sum(each.count / each.multiplier**2 for each in releases))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The exact epsilon at `delta` of a single release whose multiplier is one over `mu`."""
    if _gaussian_delta(0, mu) <= delta:
        return 0.0
    return _boundary(lambda e: _gaussian_delta(e, mu) <= delta, mu * (mu + 40), 0)


def _exact(releases: Sequence[Releases], delta: float) -> float:
    return gaussian_epsilon(_mu(releases), delta)


@lru_cache
def epsilon(
    releases: tuple[Releases, ...], delta: float, *, prv_at_any_delta: bool = False
) -> tuple[float, Accountant]:
    """The lowest upper bound on epsilon that an accountant gives, and that accountant's name.

    With `prv_at_any_delta`, the result is what Fairsum 0.1 computes, which may understate epsilon
    at a very small delta.
    """
    sampled = [each for each in releases if each.rate < 1]
    if not sampled:
        return _exact(releases, delta), "exact"
    from fairsum_fairness.private.opacus import PRVAccountant, RDPAccountant  # loads torch

    history = [(each.multiplier, each.rate, each.count) for each in sampled]
    if whole := [each for each in releases if each.rate == 1]:
        history.append((1 / _mu(whole), 1.0, 1))
    rdp = RDPAccountant()
    prv = PRVAccountant()
    rdp.history = prv.history = history
    bounds: dict[Accountant, float] = {
        "exact, without credit for sampling": _exact(releases, delta)
    }
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # about orders and logarithms; the bounds stay valid
        bounds["rdp"] = max(float(rdp.get_epsilon(delta, alphas=_RDP_ORDERS)), 0.0)
        rough = min(bounds.values())
        trusts_prv = delta >= PRV_SMALLEST_DELTA or prv_at_any_delta
        if trusts_prv and 0 < rough <= _PRV_LARGEST_EPSILON:
            steps = sum(count for _, _, count in history)
            # Opacus's grid has about this many points for each 1 / eps_error.
            points = 2 * (1.5 * rough + 3) * math.sqrt(steps * math.log(12_000 / delta) / 2)
            error = max(_PRV_ERROR * rough, points / _PRV_MOST_POINTS)
            try:
                bounds["prv"] = float(prv.get_epsilon(delta, eps_error=error))
            except (RuntimeError, ValueError):
                bounds["prv"] = math.inf  # it gives up at extreme settings
    valid = {name: bound for name, bound in bounds.items() if bound >= 0}
    best = min(valid, key=valid.__getitem__)
    return valid[best], best
