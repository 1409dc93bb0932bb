"""The loadings and the scores of factor models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.loadings import parameter_variances
from hlikmodels.formula import RandomTerm
from hlikmodels.formula.effects import has_factors
from hlikmodels.inference.hypotheses import wald_limits
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.labelled import LabelledFit


def loading_table(labelled: LabelledFit) -> pd.DataFrame:
    """Tabulate every loading, the zeros that fix the rotation included."""
    random, tables = labelled.fit.random, {}
    for k, layout in factor_layouts(labelled).items():
        estimate = np.zeros((layout.factors, len(layout.columns)))
        se, part = estimate + np.nan, random.components[k]
        places = tuple(np.transpose([place for _, place in part.labels]))
        estimate[places], se[places] = part.estimates, random.component_errors[k]
        names = [range(1, layout.factors + 1), layout.columns]
        index = pd.MultiIndex.from_product(names, names=["factor", "item"])
        tables[k] = _with_limits(estimate.ravel(), se.ravel(), 0.05, index)
    return _together(labelled, tables)


def score_table(labelled: LabelledFit, alpha: float) -> pd.DataFrame:
    """Tabulate each level's predicted factors, whose errors allow for those of the parameters."""
    check_level(alpha)
    layouts, fit, tables = factor_layouts(labelled), labelled.fit.mixed, {}
    mode = fit.laplace.mode
    added = fit.effects.split(parameter_variances(mode, fit.full_covariance))
    for k, layout in layouts.items():
        (law, _, u), V = mode.by_law[k], mode.inverse.entries[k]
        names = [range(1, layout.factors + 1), layout.levels.to_flat_index()]
        index = pd.MultiIndex.from_product(names, names=["factor", "level"])
        se = np.sqrt(V[np.equal(*law.pattern)] + added[k].ravel())
        tables[k] = _with_limits(u.ravel(), se, alpha, index)
    return _together(labelled, tables)


def added_factors(large: RandomTerm, inside: Sequence[RandomTerm]) -> str:
    """Say why no χ² tests a term against those of a smaller model that lie `inside` it."""
    counts = [term.argument if has_factors(term) else len(term.columns) for term in inside]
    if not has_factors(large) or counts == [large.argument]:
        return ""
    if sum(counts) > large.argument:
        return f"{large.name} has too few factors to hold the smaller one's random terms"
    return (
        f"the loadings of a factor that {large.name} adds are not identified without it, so the "
        "ratio is not χ² and rejects far too often; compare the fits' bic"
    )


def factor_layouts(labelled: LabelledFit) -> dict[int, Layout]:
    """Return the layout of each term that has factors, by the term's position."""
    found = {k: layout for k, layout in enumerate(labelled.model.layouts) if layout.factors}
    if not found:
        raise ValueError("The formula has no factors, such as rr(0 + item|person, d=1).")
    return found


def _with_limits(estimate: Floats, se: Floats, alpha: float, index: pd.Index) -> pd.DataFrame:
    figures = np.column_stack([estimate, se, wald_limits(estimate, se, alpha)])
    return pd.DataFrame(figures, index, ["estimate", "se", "lower", "upper"])


def _together(labelled: LabelledFit, tables: dict[int, pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return next(iter(tables.values()))
    return pd.concat(
        {labelled.model.layouts[k].title: x for k, x in tables.items()}, names=["term"]
    )
