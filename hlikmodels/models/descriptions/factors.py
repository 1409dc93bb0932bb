"""What factors add to the description of a model: their loadings, and any Heywood case."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools
from hlikmodels.engine.fit import Fit
from hlikmodels.exceptions import HeywoodWarning, HlikWarning
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Table
from hlikmodels.results.effects.layout import Layout

_LEAST_UNIQUENESS = 0.005  # of an item's variance: the floor of R's factanal


def table(layout: Layout, fit: Fit, k: int) -> Table:
    """Set out term k's loadings, with a row for each item."""
    part, columns = fit.random.components[k], dict[str, dict[str, str]]()
    figures = fmt.column(part.estimates), fmt.column(fit.random.component_errors[k])
    for (_, (factor, j)), estimate, se in zip(part.labels, *figures, strict=True):
        number = f" {factor + 1}" * (layout.factors > 1)
        columns.setdefault(f"factor{number}", {})[layout.columns[j]] = estimate
        columns.setdefault(f"SE{number}", {})[layout.columns[j]] = se.replace("NaN", "")
    title = f"Loadings of {layout.title}, {len(layout.levels):,} levels"
    return Table(pd.DataFrame(columns, list(layout.columns)).fillna(""), title)


def doubts(layout: Layout, fit: Fit, k: int) -> Iterator[HlikWarning]:
    """Report items that the factors explain wholly, and factors that explain nothing."""
    part, items = fit.random.components[k], np.array(layout.columns)
    factors, columns = np.transpose([place for _, place in part.labels])
    advice = "Drop or merge items that repeat one another, use fewer factors, or get more data."
    if len(steep := np.unique(columns[part.boundary & (part.estimates != 0)])):
        yield HeywoodWarning(
            f"Heywood case in {layout.title}: the likelihood keeps rising with the loading of "
            f"{fmt.listing(items[steep])}, as if the factors measured that item without error. The "
            f"loading stops at its bound, and has no standard error. {advice}"
        )
    if (exact := _without_noise(fit, k)).any():
        yield HeywoodWarning(
            f"Heywood case in {layout.title}: the factors leave {fmt.listing(items[exact])} under "
            f"{_LEAST_UNIQUENESS:.1%} of its variance, as if they measured it without error. Its "
            f"dispersion, and the errors of the factor scores, mean little. {advice}"
        )
    for factor in np.setdiff1d(factors, factors[part.estimates != 0]):
        fewer = f"Use d={factor}." if factor else "Leave the term out."
        yield HeywoodWarning(
            f"Factor {factor + 1} of {layout.title} explains nothing, so its loadings are 0 and "
            f"have no standard errors. {fewer}"
        )


def _without_noise(fit: Fit, k: int) -> Bools:
    """Mark the items whose rows vary, given the factors, by next to nothing."""
    mode, term = fit.mixed.laplace.mode, fit.mixed.effects.terms[k]
    if not mode.model.regression.response.is_dispersed:
        return np.zeros(term.values.shape[1], bool)
    information = np.abs(mode.derivatives.weights) @ term.values**2
    typical = information / np.count_nonzero(term.values, axis=0)
    return 1 / (1 + typical * term.law.extent(fit.random.thetas[k])) < _LEAST_UNIQUENESS
