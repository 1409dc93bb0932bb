"""The score test of proportional hazards (Grambsch and Therneau, 1994), without approximation."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import eigh

from hlikmodels._arrays import column_squares, dense_rank
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.inference.survival.hazard import Hazard
from hlikmodels.responses.cox import FollowUp
from hlikmodels.responses.timeline import Timeline, ratio

Transform = str | Callable[[Floats], Floats]
_NO_INFORMATION = 1e-11  # beside what a column of that size could have


def transformed(transform: Transform, follow_up: FollowUp, times: Floats) -> Floats:
    """Put the event `times` on the scale "km", "rank", "identity", "log", or a function's."""
    if callable(transform):
        values = np.asarray(transform(times.copy()), float)
    elif transform == "identity":
        values = times
    elif transform == "log":
        values = np.log(np.where(times > 0, times, np.nan))
    elif transform in ("km", "rank"):
        line = Timeline.of(dense_rank(follow_up.stop), follow_up.start, None)
        ones = np.ones(len(follow_up.stop))
        if transform == "km":
            surviving = 1 - ratio(line.total(follow_up.event * ones), line.at_risk(ones))
            scale = 1 - np.append(1, np.cumprod(surviving))
        else:
            scale = np.cumsum(line.total(ones)) - (line.total(ones) - 1) / 2
        values = scale[np.searchsorted(line.time, times)]
    else:
        raise ValueError(
            f"transform={transform!r} is unknown; choose 'km', 'rank', 'identity', 'log' or a "
            "function of time."
        )
    if values.shape != times.shape or not np.isfinite(values).all():
        raise ValueError(f"transform={transform!r} must give a finite number for each event time.")
    return values


@numerics
def trend_tests(
    hazard: Hazard,
    X: Matrix,
    transform: Transform,
    subspaces: Sequence[Floats],
    free: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Test whether the effects of X change linearly in transformed time.

    The score of the constant effects is projected out, so it need not be zero.

    Parameters
    ----------
    hazard : Hazard
    X : ndarray of shape (n, p)
        Well-conditioned columns, such as a fit's working ones.
    transform : str or callable
    subspaces : sequence of ndarray of shape (p, k)
        For each D, one joint test of the columns ``X @ D``.
    free : ndarray, optional
        Columns that span the coefficients that the likelihood depends on.

    Returns
    -------
    statistics, df : ndarray
        A direction without information takes no degree of freedom; with none, the test is NaN.
    """
    sets, plain = hazard.likelihood.sets, hazard.own
    times, g = transformed(transform, hazard.follow_up, sets.times), np.zeros(sets.size)
    g[sets.event_cells] = g[sets.survivor_cells] = (times - times.min()) / (np.ptp(times) or 1.0)
    linear = plain.weighted(g)
    cross = linear.information(X)
    slopes = cross @ covariance_within(plain.information(X), free)
    score = linear.gradient @ X - slopes @ (plain.gradient @ X)
    information = plain.weighted(g**2).information(X) - slopes @ cross
    statistics, df = np.full(len(subspaces), np.nan), np.zeros(len(subspaces), int)
    if not np.isfinite(information).all():
        return statistics, df

    sizes = np.sqrt(column_squares(X, np.ones(X.shape[0])) * hazard.response.events.mean())
    for k, subspace in enumerate(subspaces):
        if subspace.size:
            basis = np.linalg.qr(subspace * sizes[:, None])[0] / sizes[:, None]
            values, vectors = eigh(basis.T @ information @ basis)
            seen = values > _NO_INFORMATION
            if seen.any():
                parts = score @ basis @ vectors[:, seen]
                statistics[k], df[k] = parts**2 @ (1 / values[seen]), seen.sum()
    return statistics, df
