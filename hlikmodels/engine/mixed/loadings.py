"""Derivatives in the parameters of reduced laws, which act through ZΛ and not through a density."""

from collections.abc import Callable

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.mode import Joint
from hlikmodels.engine.solvers.base import Inverse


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
