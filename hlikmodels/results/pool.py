"""Checking that fits can be pooled."""

from collections.abc import Iterable
from numbers import Real

from hlikmodels.formula import Values
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.base import Results
from hlikmodels.results.pooling import PooledResults


def pool(fits: Iterable[Results], *, complete_df: float | None = None) -> PooledResults:
    """Combine the fits of one model to several imputed data sets, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of results
        Two or more, with the same coefficients.
    complete_df : float, optional
        The degrees of freedom that complete data would give. By default those of the fits' own t
        tests; if they use z, the rows (events, for a Cox model) less the coefficients.

    Returns
    -------
    PooledResults

    Examples
    --------
    >>> air = hm.datasets.load("airquality")
    >>> completed = hm.MultivariateNormal("~ Ozone + Wind", air).fit().impute(m=20, rng=1)
    >>> pooled = hm.pool(hm.GLM("Ozone ~ Wind", one).fit() for one in completed)
    >>> pooled.params.round(1).to_dict()
    {'Intercept': 96.5, 'Wind': -5.5}
    """
    members = tuple(fits) if isinstance(fits, Iterable) else (fits,)
    for k, fit in enumerate(members, 1):
        if not isinstance(fit, Results) or isinstance(fit, PooledResults):
            raise ValueError(
                "pool() takes a list of results with coefficients and standard errors, as fit() "
                f"returns them, but item {k} is a {type(fit).__name__}."
            )
        if difference := _difference(members[0], fit):
            raise ValueError(f"Fits 1 and {k} cannot be pooled: {difference}.")
    if len(members) < 2:
        raise ValueError("pool() needs the fits to two or more imputed data sets.")
    if complete_df is not None and not (isinstance(complete_df, Real) and complete_df > 0):
        raise ValueError(f"complete_df={complete_df!r} must be a positive number.")
    return PooledResults(members, complete_df)._raise_warnings()


def _difference(first: Results, other: Results) -> str:
    if not first._names.equals(other._names):
        odd = sorted(set(flat_names(first._names)) ^ set(flat_names(other._names)))
        return f"only one has {listing(odd)}" if odd else "their coefficients differ in order"
    for a, b in zip(_kind(first), _kind(other), strict=True):
        if a != b:
            return f"one has {a} where the other has {b}"
    return ""


def _kind(fit: Results) -> list[str]:
    """Describe what fits must share for their estimates to mean the same."""
    kind, design = [f"the model '{fit._title}'"], fit._design
    if design is not None:
        outcome = design.outcome.name if isinstance(design.outcome, Values) else None
        kind += [f"the likelihood '{fit.model.likelihood}'", f"the outcome {outcome}"]
    return [
        *kind,
        f"{'robust' if fit._fit.robust else 'model-based'} standard errors",
        "Firth's penalty" if fit._fit.firth else "no penalty",
        f"inference={fit._inference!r}",
        f"the variance components {fit._component_names}",
    ]
