"""Whether the covariates of an ordinal model act alike at every threshold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels._typing import Bools
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.exceptions import DataWarning, warn
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.reported import Inference

MOST_RESTRICTIONS = 1_000


def crossed_rows(response: Any, fit: Fit) -> Bools:
    """Mark the rows in which a `fit` puts two thresholds of an ordinal `response` out of order."""
    if response.nominal is None or response.levels < 3:
        return np.zeros(0, bool)
    Z, count = response.nominal, response.levels - 1
    crossed, settled = np.zeros((2, len(Z), count - 1), bool)
    for each in (*fit.directions, fit.coefficients):  # each outweighs those that follow
        own = each[-count * Z.shape[1] :].reshape(-1, count)
        gaps, sizes = Z @ np.diff(own), 1e-7 * np.abs(Z) @ np.abs(own).max(axis=1, keepdims=True)
        crossed |= ~settled & (gaps < -sizes)
        settled |= np.abs(gaps) > sizes
    return crossed.any(axis=1)


def proportional_odds_tests(
    fit: Fit, terms: Mapping[str, list[int]], choice: str
) -> dict[str, dict[str, Any]]:
    """Test the columns of each of the `terms`, and then all, against effects on each threshold."""
    spec, found, crossing = fit.spec, {}, []
    response: Any = spec.response
    terms = {name: [j for j in own if not fit.aliased[j]] for name, own in terms.items()}
    terms = {name: own for name, own in terms.items() if own}
    if response.levels < 3 or not terms:
        raise ValueError("Proportional odds need three levels or more, and a covariate, to test.")
    whole = [j for own in terms.values() for j in own]
    if (size := len(whole) * (response.levels - 2)) > MOST_RESTRICTIONS:
        raise ValueError(
            f"{response.levels:,} levels give the test {size:,} degrees of freedom, and the limit "
            f"is {MOST_RESTRICTIONS:,}. Group the outcome into a few levels for it."
        )
    X, count = spec.regression.X, response.levels - 1
    Z = np.ones((len(X), 1)) if response.nominal is None else response.nominal
    for name, own in {**terms, **({"All terms": whole} if len(terms) > 1 else {})}.items():
        wider = replace(response, nominal=np.c_[Z, X[:, own]])
        rest = (
            ~np.isin(np.arange(X.shape[1]), own)
            & (~fit.aliased | fit.smoothing.in_basis(len(fit.aliased)))[: X.shape[1]]
        )
        smooths = tuple(law.moved(np.cumsum(rest) - 1) for law in spec.smooths)
        regression = replace(spec.regression, response=wider, X=X[:, rest])
        other = estimate(spec.but(regression=regression, smooths=smooths))
        steps = np.kron(np.eye(len(own)), np.diff(np.eye(count), axis=0))
        L = np.pad(steps, [(0, 0), (len(other.coefficients) - steps.shape[1], 0)])
        inference = Inference(other, np.ones(L.shape[1], bool), choice)
        tests = inference.tests([Hypothesis.general(L, np.zeros(len(L)))])
        found[name] = {key: values.item() for key, values in tests.items()}
        if crossed_rows(wider, other).any():
            found[name] |= dict.fromkeys(("wald", "wald_p", "lr", "lr_p"), np.nan)
            crossing.append(name)
    if crossing:
        warn(
            DataWarning(
                f"Without proportional odds for {', '.join(crossing)}, the thresholds cross in "
                "some rows. That is no model, so only the score test is given."
            )
        )
    return found
