"""Likelihood-ratio tests between nested fits."""

from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import in_span, split_space
from hlikmodels.engine.mixed.comparison import comparable_maxima, share_approximation
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.engine.user.mixed_fit import UserMixedFit
from hlikmodels.engine.variants.double_fit import DoubleFit
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.formula import Design, RandomTerm
from hlikmodels.inference.hypotheses import tail
from hlikmodels.results.estimates import Estimates
from hlikmodels.results.inferences import Inferences

_PRECISION = 0.02  # of a likelihood ratio; a larger model that fits worse by more has a fault


def anova(*fits: Inferences) -> pd.DataFrame:
    """Compare nested fits of the same rows by likelihood ratios.

    Fits with random effects are compared by maximum likelihood, whatever their method, and are
    refitted if they approximate it in different ways. Where the smaller model sets a variance to 0,
    the p-value is conservative. For `Likelihood` and `HLikelihood`, it is for you to see that the
    functions are nested and keep the same constants.

    Parameters
    ----------
    *fits : results
        Two or more, in any order.

    Returns
    -------
    DataFrame
        A row per fit, the smallest first, with columns ``parameters, llf, df, lr, lr_p``. Each row
        is tested against the one before.
    """
    found = [fit._fit if isinstance(fit, Estimates) else None for fit in fits]
    own = [isinstance(fit, UserFit | UserMixedFit) for fit in found]
    users, formulas = all(own), not any(own) and all(isinstance(f, RegressionFit) for f in found)
    if len(fits) < 2 or not (users or formulas):
        raise ValueError(
            "anova() compares two or more fitted formula models, or two or more likelihoods of "
            "your own; for one, use tests(by='term')."
        )
    ordered = sorted(fits, key=lambda fit: fit._fit.parameter_count)
    labels = [repr(fit.model) if users else fit.model.design.formula for fit in ordered]
    for (a, small), (b, large) in pairwise(zip(labels, ordered, strict=True)):
        if reason := (_user_obstacle if users else _obstacle)(small, large):
            raise ValueError(f"{a!r} and {b!r} cannot be compared by a likelihood ratio: {reason}.")
    counts = [fit._fit.parameter_count for fit in ordered]
    table = pd.DataFrame({"parameters": counts, "llf": _maxima([f._fit for f in ordered])}, labels)
    df, lr = table["parameters"].diff(), 2 * table["llf"].diff()
    lr = lr.mask(lr.between(-_PRECISION, 0), 0.0)
    denominator = np.inf
    if all(np.isfinite(fit._fit.residual_df) for fit in ordered):
        # Without random effects, R's F test scales deviances by the largest model's dispersion.
        glms: list[Any] = ordered
        table["llf"], denominator = [fit.llf for fit in glms], glms[-1].df_resid
        lr = -pd.Series([fit.deviance for fit in glms], table.index).diff() / glms[-1].scale
    elif any(np.isnan(fit.llf) for fit in ordered):
        raise ValueError("A quasi-likelihood cannot be compared with that of a mixed model.")
    for position in np.flatnonzero(~(lr.to_numpy()[1:] > -_PRECISION)):
        a, b = labels[position : position + 2]
        if users and lr.iloc[position + 1] < 0:
            raise ValueError(
                f"{a!r} and {b!r} cannot be compared by a likelihood ratio: the smaller "
                "fits better, so it is no special case, or their constants differ."
            )
        warn(ConvergenceWarning(f"{a!r} or {b!r} is not at its maximum, so has no test."))
    tested = lr.where(lr > -_PRECISION).clip(lower=0)
    pvalues = tail(tested, df.where(df > 0), denominator)
    for k, (small, large) in enumerate(pairwise(ordered), 1):
        is_mixed = formulas and isinstance(large._fit, MixedFit)
        if is_mixed and len(L := _restrictions(small, large)) == df.iloc[k] > 0:
            pvalues[k] = large._small_sample.reference(L).lr_tail(tested.iloc[k])
    return table.assign(df=df, lr=lr.to_numpy(), lr_p=pvalues)


def _restrictions(small: Estimates, large: Estimates) -> Floats:
    """Return the L for which the smaller model's coefficients are those with Lβ = 0."""
    assert small._design and large._design and isinstance(large._fit, MixedFit)
    fit, kept = large._fit, ~large._fit.aliased
    X, columns = large._design.X[:, kept], small._design.X[:, ~small._fit.aliased]
    if fit.regression.response.shift_invariant:
        X, columns = X - X.mean(axis=0), columns - columns.mean(axis=0)
    sizes = np.linalg.norm(X, axis=0)
    rows = split_space(np.linalg.lstsq(X / sizes, columns)[0].T)[1].T
    return np.where(np.abs(rows) > 1e-9, rows, 0) * sizes @ np.eye(len(kept))[kept]


def _maxima(fits: list[Fit]) -> list[float]:
    """Return the maximised log-likelihoods, all under one approximation."""
    free = [fit.before_limit if isinstance(fit, MixedFit) else None for fit in fits]
    if not all(free):  # a model at the limit of its ρ is comparable only with its like
        fits = [
            MixedFit(each.ml_fit.regression, each.effects, each.ml_method.name) if each else fit
            for each, fit in zip(free, fits, strict=True)
        ]
    mixed = {k: fit.ml_fit for k, fit in enumerate(fits) if isinstance(fit, MixedFit)}
    refitted: dict[int, float] = {}
    if not share_approximation(list(mixed.values())):
        if any(isinstance(fit, DoubleFit) for fit in fits):
            raise ValueError("Fit models with random terms in dispersion= by the same quadrature=.")
        refitted = dict(zip(mixed, comparable_maxima(list(mixed.values())), strict=True))
    return [refitted[k] if k in refitted else fit.at_maximum[1] for k, fit in enumerate(fits)]


def _user_obstacle(small: Estimates, large: Estimates) -> str:
    if small.nobs != large.nobs:
        return f"they use different rows ({small.nobs:,} and {large.nobs:,})"
    return ""


def _obstacle(small: Estimates, large: Estimates) -> str:
    a, b = small._design, large._design
    assert (
        a and b and isinstance(small._fit, RegressionFit) and isinstance(large._fit, RegressionFit)
    )
    if not np.array_equal(a.kept, b.kept):
        counts = f"{len(a.kept):,} and {len(b.kept):,}"
        return f"they use different rows ({counts}); drop incomplete rows first"
    if small.model.likelihood != large.model.likelihood:
        return f"one is a {small.model.likelihood}, the other a {large.model.likelihood}"
    if len(small._fit.ancillary) > len(large._fit.ancillary) and not np.isfinite(
        large._fit.residual_df
    ):
        return "the smaller estimates a scale that the larger holds fixed"
    selections = {fit.regression.response.selection is None for fit in (small._fit, large._fit)}
    if a.random and len(selections) > 1:
        return "only one of them conditions its random effects on entry="
    if not _same_outcome(a, b):
        return "their outcomes, weights or strata differ"
    if small._fit.firth or large._fit.firth:
        return "Firth's penalty differs between models; use tests() on the larger one"
    if small._fit.robust or large._fit.robust:
        return "it assumes independent rows; use tests() on the larger one for robust tests"
    offsets = [np.zeros(len(a.kept)) if d.offset is None else d.offset for d in (a, b)]
    columns = np.column_stack([a.X, offsets[0] - offsets[1]])
    shifts = large._fit.regression.response.shift_invariant
    if not _spans(b.X, columns, shifts) or not all(_contains(b, term) for term in a.random):
        return "the smaller is not a special case of the larger"
    if a.also and not _spans(
        b.also[0].X if b.also else np.ones((len(a.kept), 1)), a.also[0].X, False
    ):
        return "the smaller one's dispersion formula is not a special case of the larger one's"
    if a.random:
        few, many = ({law.name for law in fit.model.effects.laws} for fit in (small, large))
        return "" if few <= many else "their random effects follow different laws"
    return ""


def _same_outcome(a: Design, b: Design) -> bool:
    assert a.outcome is not None
    arrays = [f.name for f in fields(a.outcome) if f.name not in ("name", "coding")]
    pairs = [(getattr(a.outcome, name), getattr(b.outcome, name)) for name in arrays]
    pairs += [(a.weights, b.weights), (a.strata and a.strata.codes, b.strata and b.strata.codes)]
    return all(np.array_equal(x, y) for x, y in pairs)


def _contains(design: Design, term: RandomTerm) -> bool:
    return any(
        np.array_equal(other.group.codes, term.group.codes)
        and _spans(other.values, term.values, False)
        for other in design.random
    )


def _spans(basis: Floats, columns: Floats, with_constant: bool) -> bool:
    if with_constant or (basis.shape[1] and np.ptp(basis[:, 0]) == 0 and basis[0, 0]):
        basis, columns = basis - basis.mean(axis=0), columns - columns.mean(axis=0)
    return in_span(basis, columns, 1e-6)
