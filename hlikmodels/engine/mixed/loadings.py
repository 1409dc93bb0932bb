"""Derivatives in the parameters of reduced laws, which act through ZΛ and not through a density."""

from collections.abc import Callable, Sequence

import numpy as np

from hlikmodels._arrays import as_dense, group_sums
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import ascent_root, covariance_root
from hlikmodels.engine.mixed.mode import Joint
from hlikmodels.engine.solvers.base import Inverse

_STEP = 1e-4  # standard errors
_LEVELS_EACH = 5  # for each parameter, from which the levels' scores describe the information


def on_loadings(mode: Joint, slopes: Callable[[int], Floats]) -> Floats:
    """Return a gradient in x, given each reduced term's `slopes` in its entries of ZΛ.

    Those have a row for each factor, and a column for each entry of η.
    """
    model, gradient = mode.model, np.zeros(len(mode.x))
    for k in model.effects.reduced:
        term = model.effects.terms[k]
        gradient[model.theta_spans[k]] = term.law.through_loading((slopes(k) @ term.compact).T)
    return gradient


def along(mode: Joint, by_row: Floats, u: Floats) -> Floats:
    """Differentiate ``by_row @ ZΛu`` in x, at fixed `u`."""
    effects = mode.model.effects
    return on_loadings(mode, lambda k: by_row * effects.split(u)[k][:, effects.terms[k].codes])


def trace_gradient(mode: Joint, inverse: Inverse) -> Floats:
    """Differentiate ``−trace(V H) / 2`` in x, at fixed V and W."""
    return on_loadings(mode, lambda k: -mode.derivatives.curvature(inverse.across[k].T).T)


@numerics
def parameter_variances(mode: Joint, covariance: Floats) -> Floats:
    """Return what the `covariance` of x adds to the variance of each entry of u, as the mode moves.

    With several factors most of it is the error of their rotation.
    """
    model, total = mode.model, np.zeros(len(mode.u))
    if not np.isfinite(covariance).all():
        return total + np.nan

    def gradient(x: Floats) -> Floats:
        return Joint(model, x, model.scaled_Z(x), model.regression.predictor(x), mode.u).gradient

    centre = gradient(mode.x)
    for direction in covariance_root(covariance).T:
        change = gradient(model.domain.project(mode.x + _STEP * direction)) - centre
        total += mode.factor.solve(change / _STEP) ** 2
    return total


def score_metric(mode: Joint, usual: Floats, by_row: Floats, by_term: Sequence[Floats]) -> Floats:
    """Return the levels' squared scores, where they are a better guide than the `usual` metric.

    That overrates what the data say of a large loading, and steps by it crawl. The scores come from
    the means of h's gradient in η, `by_row`, and in each term's ZΛ.
    """
    model, effects = mode.model, mode.model.effects
    codes, levels = effects.terms[0].codes, effects.laws[0].levels
    others = model.ancillary_size or len(effects.reduced) < len(effects.terms)
    if others or model.regression.prior or levels < _LEVELS_EACH * len(usual):
        return usual
    scores, floor = [as_dense(group_sums(codes, model.regression.compact, levels, by_row))], []
    parts = zip(effects.terms, by_term, model.thetas(mode.x), model.ranges, strict=False)
    for term, slopes, theta, limits in parts:
        sums = [as_dense(group_sums(codes, term.compact, levels, each)) for each in slopes]
        scores.append(term.law.through_loading(np.transpose(sums, (2, 0, 1))).T)
        floor.append(limits.damping / (1 + 10 * limits.damping * theta**2) ** 2)
    stacked = np.hstack(scores)
    outer = stacked.T @ stacked + 1e-4 * usual + np.diag(np.hstack([np.zeros(model.p), *floor]))
    is_far = np.sum((stacked.sum(axis=0) @ ascent_root(outer)) ** 2) > levels / 10
    return usual if is_far else outer
