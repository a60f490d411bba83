"""Every published figure as an equation in the cells, and a search for a small count they fix."""

import numpy as np
from scipy import linalg, optimize


def equations(shape, axes, rows):
    """Each count that the rows give away, as a 0/1 row over the cells. A rate gives both of its."""
    *codes, right = np.indices(shape).reshape(len(shape), -1)
    positive, selected, found = codes[-1] == 1, codes[-1] == right, []
    for row in rows:
        members = np.ones(len(right), bool)
        for axis, code in zip(axes, codes, strict=True):
            if axis.name in row["group"]:
                names = (*axis.values, "unknown")
                members &= np.isin(
                    code, [names.index(n) for n in row["group"][axis.name].split(" + ")]
                )
        counted = {
            **dict.fromkeys(["count", "risk"], (members, members)),
            **dict.fromkeys(["auc", "calibration_gap", "calibration_error"], (positive, members)),
            **dict.fromkeys(["selection_rate", "impact_ratio"], (selected, members)),
            "accuracy": (right == 1, members),
            "true_positive_rate": (selected, members & positive),
            "false_negative_rate": (selected, members & positive),
            "false_positive_rate": (selected, members & ~positive),
        }
        assert row.keys() - counted.keys() == {"group", "intervals", "not_estimable", "tail_share"}
        for name, (event, among) in counted.items():
            if row[name] is not None or name in row["intervals"]:
                found += [among, among & event]
    return np.array(found, float).reshape(-1, len(right))


def solvable_small_count(counts, axes, rows):
    """Any set of cells whose total is from 1 to 10 and follows from the equations, or none."""
    flat = counts.ravel()
    small = np.flatnonzero((flat > 0) & (flat < 11))
    if not len(small):
        return []
    known = np.vstack([equations(counts.shape, axes, rows), np.eye(len(flat))[flat == 0]])
    free = linalg.null_space(known, 1e-9)[small].T  # every zero is granted too
    constraints = [optimize.LinearConstraint(flat[small], 1, 10)]
    constraints += [optimize.LinearConstraint(free, -1e-6, 1e-6)] * bool(len(free))
    ones = np.ones(len(small))
    chosen = optimize.milp(ones, constraints=constraints, integrality=ones, bounds=(0, 1))
    assert chosen.status in (0, 2)  # found, or proved impossible
    return small[chosen.x > 0.5].tolist() if chosen.success else []
