"""From ``rr(0 + item|id, d=)`` to a law of factors, unless the model cannot have one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import EffectTerm
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.formula import Design, RandomTerm
from hlikmodels.formula.values import first_few
from hlikmodels.latent.factors import Factors
from hlikmodels.models.bases import orthonormal_basis
from hlikmodels.results.effects.layout import FactorLayout

MOST_ITEMS = 200
# In log odds or the like. A logistic item is then a step, and 97% of its latent variance is shared.
LARGEST_LOADING = 10.0


def build_factors(
    term: RandomTerm, regression: Regression | None, others: Sequence[RandomTerm]
) -> tuple[EffectTerm, FactorLayout]:
    """Give the `term` its factors, in a `regression` that has some `others` too."""
    if regression is None or not regression.response.independent_rows:
        raise ValueError(
            f"{term.name} is not supported here. Factors need rows that are independent given the "
            "effects, and go in the formula for the mean, as in hm.HGLM."
        )
    _refuse_options(term, others)
    group, count, items = term.group, term.argument, len(term.columns)
    if not count <= items <= MOST_ITEMS:
        raise ValueError(
            f"{term.name} has {items:,} columns, {first_few(term.columns)}. It needs at least one "
            f"for each factor, and at most {MOST_ITEMS}. If the items are numbered, write "
            "factor(item)."
        )
    orthonormal_basis(term.values, term.columns, term.name)  # which refuses collinear columns
    largest = np.full(items, np.inf)
    if regression.response.unitless and not regression.response.is_dispersed:
        largest = LARGEST_LOADING / _typical_sizes(term.values)
    law = Factors(len(group.levels), count, largest)
    layout = FactorLayout(group.name, group.levels, term.columns, term.name, count)
    return EffectTerm(term.name, law, group.codes, term.values), layout


def by_item(given: Design, dispersion: Predictor) -> Predictor:
    """Make each item's log variance a parameter, which can have a floor, if the `given` allows."""
    if dispersion.is_common:
        return dispersion
    kinds, codes = np.unique(given.X, axis=0, return_inverse=True)
    if len(kinds) != given.X.shape[1]:
        return dispersion
    order = np.lexsort(kinds.T)  # that of the columns, under the usual contrasts
    indicators = 1.0 * (codes.reshape(-1, 1) == order)
    return replace(dispersion, X=indicators, basis=np.linalg.inv(kinds[order]))


def _typical_sizes(values: Floats) -> Floats:
    """Return each column's root mean square over the rows that it enters."""
    return np.sqrt(np.sum(values**2, axis=0) / np.count_nonzero(values, axis=0))


def _refuse_options(term: RandomTerm, others: Sequence[RandomTerm]) -> None:
    if term.held is not None or term.variance is not None:
        raise ValueError(f"variance= cannot name {term.name}, whose factors have the variance 1.")
    if (term.distribution or "normal") != "normal":
        raise ValueError(f"The factors of {term.name} are normal, not {term.distribution}.")
    if structured := [other.name for other in others if other.law != "iid"]:
        raise ValueError(
            f"{term.name} can go beside terms such as (1|school), but not beside {structured[0]}."
        )
