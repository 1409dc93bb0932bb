"""Constraints and identification, for parameters that have bounds and any units."""

from collections.abc import Callable

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.linalg import impose, split_space

_SUSPECT = 1e-4  # an eigenvalue of the information, scaled to a unit diagonal


def free_space(L: Floats, scales: Floats) -> Floats:
    """Span the null space of L, without mixing the parameters that it leaves alone."""
    involved = L.any(axis=0)
    within = split_space((L * scales)[:, involved])[1]
    mixed = np.zeros((len(scales), within.shape[1]))
    mixed[involved] = np.where(np.abs(within) > 1e-13, within, 0)
    return scales[:, None] * np.hstack([np.eye(len(scales))[:, ~involved], mixed])


def feasible(x: Floats, L: Floats, values: Floats, scales: Floats, domain: Domain) -> Floats | None:
    """Return the point of `domain` nearest to `x` with ``L @ x = values``, if there is one."""
    is_single = np.count_nonzero(L, axis=1) == 1
    x = x.copy() if is_single.all() else impose(x, L, values, np.diag(scales**2))
    for row, value in zip(L[is_single], values[is_single], strict=True):
        x[row != 0] = value / row.sum()  # exactly, as it may be a bound
    inside = domain.project(x)
    if (L @ (inside - x)).any() and (free := free_space(L, scales)).shape[1]:
        inside = domain.project(x + free @ domain.best_step(x, free, np.zeros(free.shape[1])))
    return inside if (np.abs(L @ inside - values) <= 1e-10 * np.abs(L) @ np.abs(x)).all() else None


def on_bounds(x: Floats, scales: Floats, domain: Domain) -> Bools:
    """Mark the parameters that are on a bound, but for rounding."""
    return np.minimum(x - domain.lower, domain.upper - x) <= 1e-9 * scales


def pressed(x: Floats, gradient: Floats, scales: Floats, domain: Domain) -> Floats:
    """Return a unit row for each parameter that the gradient presses against its bound."""
    gap = np.where(gradient > 0, domain.upper - x, x - domain.lower)
    return np.eye(len(x))[gap <= 1e-9 * scales]


def check_identified(
    information: Floats,
    directions: Floats,
    names: np.ndarray,
    loss: Callable[[Floats, Floats], float],
    tolerance: float,
) -> None:
    """Raise if the likelihood has a level ridge.

    `information` is along the columns of `directions`, one for each of `names`. A direction with
    next to none is put to the test: ``loss(move, free)`` is what the likelihood loses when the
    estimate makes that move and is refitted along `free`.
    """
    if not np.isfinite(information).all() or not len(names):
        return
    sizes = np.sqrt(np.abs(information.diagonal()))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
    moves, level = directions @ (vectors / sizes[:, None]), np.zeros(len(names), bool)
    for k in np.flatnonzero(np.abs(values) < _SUSPECT)[:10]:
        others = np.delete(moves, k, axis=1)
        if any(abs(loss(side * moves[:, k], others)) < tolerance for side in (1, -1)):
            level |= np.abs(vectors[:, k]) > 1e-3
    if level.any():
        raise unidentified(names[level])


def unidentified(names: np.ndarray) -> ValueError:
    """Describe parameters that the likelihood does not determine."""
    if len(names) == 1:
        return ValueError(
            f"The parameter {names[0]} is not identified: the log-likelihood does not change with "
            "it. Remove it, or start it nearer to a plausible value."
        )
    listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    return ValueError(
        f"The parameters {listed} are not identified: they can change together and leave the "
        "log-likelihood as it is. Fix one of them at a constant, or remove it."
    )
