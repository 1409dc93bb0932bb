"""Checks of a Cox model, labelled: residuals, proportional hazards, and the handling of ties."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats
from hlikmodels.engine.estimate import estimate
from hlikmodels.exceptions import HlikWarning, warn
from hlikmodels.inference.hypotheses import wald_limits
from hlikmodels.inference.survival import residuals as by_row
from hlikmodels.inference.survival.diagnostics import CoxDiagnostics
from hlikmodels.inference.survival.proportionality import Transform
from hlikmodels.reporting.plots.estimates import plot_trend
from hlikmodels.results.labelled import LabelledFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = ("martingale", "deviance", "score", "schoenfeld", "scaled_schoenfeld", "dfbeta", "dfbetas")
_QUICK_WITH_EXACT_TIES = 1_000_000  # rows × frailties


def residuals(labelled: LabelledFit, found: CoxDiagnostics, kind: str) -> pd.Series | pd.DataFrame:
    kind = choice("kind", "scaled_schoenfeld" if kind == "scaledsch" else kind, _KINDS)
    rows, names = labelled.rows(), labelled.names.copy()
    if kind in ("martingale", "deviance"):
        return labelled.by_row(rows, getattr(by_row, kind)(found.hazard), kind)
    if kind == "score":
        return labelled.by_row(rows, found.score_residuals(), names)
    if kind in ("dfbeta", "dfbetas"):
        return labelled.by_row(rows, found.dfbeta(standardised=kind == "dfbetas"), names)
    values = found.schoenfeld() if kind == "schoenfeld" else found.scaled_schoenfeld(slice(None))
    index = pd.Index(found.hazard.follow_up.stop[found.events], name="time")
    if (strata := rows.strata) is not None:
        times, rank = dense_rank(index.to_numpy())
        levels, codes = [strata.levels.to_flat_index(), times], [strata.codes[found.events], rank]
        index = pd.MultiIndex(levels, codes, names=["stratum", "time"])
    return pd.DataFrame(values, index, names, copy=False)


def test_ph(
    labelled: LabelledFit, found: CoxDiagnostics, transform: Transform, by: str
) -> pd.DataFrame:
    by = choice("by", by, ("term", "coefficient"))
    if labelled.fit.aliased.all():
        raise ValueError("The model has no coefficient whose constancy could be tested.")
    groups = {term.name: list(term.columns) for term in labelled.terms if term.factors}
    if by == "coefficient":
        groups = {name: [j] for j, name in enumerate(labelled.names)}
    statistic, df, p = found.trend_tests(transform, list(groups.values()))
    return pd.DataFrame({"statistic": statistic, "df": df, "p": p}, [*groups, "GLOBAL"])


def plot_schoenfeld(
    labelled: LabelledFit,
    found: CoxDiagnostics,
    name: Any,
    transform: Transform,
    df: int,
    alpha: float,
    ax: "Axes | None",
) -> "Axes":
    j = labelled.position(name)
    if not np.isfinite(constant := labelled.inference.estimates[j]):
        raise ValueError(f"{labelled.names[j]} has no finite estimate, so it has no trend.")
    x, values, grid, smooth, errors = found.trend(j, transform, df)
    curve = np.column_stack([grid, smooth, wald_limits(smooth, errors, alpha)])
    times, p = found.hazard.follow_up.stop[found.events], found.trend_tests(transform, [[j]])[2][0]
    return plot_trend(times, x, values, curve, constant, labelled.names[j], p, ax)


def tie_sensitivity(labelled: LabelledFit, ties: Sequence[str] | None) -> pd.DataFrame:
    labelled.rows()  # which a fit that was saved without them refuses
    model, inference = labelled.model, labelled.inference
    if ties is None:
        frailties = 0 if model.effects is None else model.effects.size
        quick = labelled.nobs * frailties <= _QUICK_WITH_EXACT_TIES
        exact = quick and model.design.weights is None
        ties = ["efron", "breslow", *["exact", "marginal"] * exact]
    found = {}
    for name in map(model.tie_method, [ties] if isinstance(ties, str) else ties):
        try:
            found[name] = _estimates_with(labelled, name)
        except ValueError as error:
            warn(HlikWarning(f"No hazard ratios for ties={name!r}. {error}"))
            found[name] = inference.estimates * np.nan
    table = pd.DataFrame(found, labelled.names.copy())
    gaps = table.sub(inference.estimates, axis=0)
    return np.exp(table).assign(
        change_percent=100 * np.expm1(gaps).abs().max(axis=1),
        change_in_se=gaps.abs().max(axis=1) / inference.errors,
    )


def _estimates_with(labelled: LabelledFit, ties: str) -> Floats:
    if ties == labelled.model.ties:
        return labelled.inference.estimates
    fit, model = labelled.fit, labelled.model.with_ties(ties)
    spec = model.spec(fit.method_name if fit.is_mixed else None, None, bool(fit.firth))
    other = model.label(estimate(spec.but(sandwich=None)))
    if not other.converged:
        raise ValueError("The refit did not converge.")
    return other.params.to_numpy()
