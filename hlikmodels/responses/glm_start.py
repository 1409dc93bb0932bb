"""Starting values at which every row of a generalised linear model has a possible mean."""

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.responses.families import Family


def typical_mean(family: Family, weights: Floats | None) -> float:
    """Return the mean outcome, or a nearby value where the link does not allow that."""
    mean = float(np.average(family.y, weights=weights))
    if family.name == "binomial":
        return float(np.clip(mean, 1e-7, 1 - 1e-7))
    signed = family.name == "gaussian" and family.link.name in ("identity", "inverse")
    if mean > 0 or (signed and (mean < 0 or family.is_canonical)):
        return mean
    return float(np.abs(family.y).mean() + 1e-3)


def starting_coefficients(
    family: Family, weights: Floats | None, X: Floats, offset: Floats | float
) -> Floats:
    """Give every row about the same mean, or rate."""
    beta, (low, high) = np.zeros(X.shape[1]), family.predictor_range
    level = float(family.link(np.array([typical_mean(family, weights)]))[0])
    shift = np.min(offset) if low == 0 else np.max(offset) if high == 0 else np.mean(offset)
    if family.link.name == "log" and high > 0 and isinstance(offset, np.ndarray):
        shift = offset.max() + np.log(np.average(np.exp(offset - offset.max()), weights=weights))
    if len(beta) and X[0, 0] and np.ptp(X[:, 0]) <= 1e-12 * abs(X[0, 0]):
        beta[0] = (level - shift) / X[0, 0]
    else:
        beta = np.linalg.lstsq(X, np.broadcast_to(level - offset, len(X)))[0]
    if np.isinf([low, high]).all():
        return beta
    eta = X @ beta + offset
    return beta if low < eta.min() and eta.max() < high else _inside(family, X, offset, abs(level))


def _inside(family: Family, X: Floats, offset: Floats | float, margin: float) -> Floats:
    """Keep every η as far from the ends of its range as can be, up to `margin`."""
    from scipy.optimize import linprog

    n, p = X.shape
    sizes = np.abs(X).max(axis=0) + 1e-300
    sides = zip((-1, 1), family.predictor_range, strict=True)
    ends = [(side, end) for side, end in sides if np.isfinite(end)]
    found = linprog(
        -np.eye(p + 1)[p],
        np.vstack([np.column_stack([side * X / sizes, np.ones(n)]) for side, _ in ends]),
        np.concatenate([np.broadcast_to(side * (end - offset) / margin, n) for side, end in ends]),
        bounds=[(None, None)] * p + [(None, 1)],
    )
    if not found.success or found.x[p] < 1e-8:
        raise ValueError(
            f"With link={family.link.name!r}, no coefficients give every row a mean that the "
            f"{family.name} family allows. Add an intercept, or use another link."
        )
    return margin * found.x[:p] / sizes
