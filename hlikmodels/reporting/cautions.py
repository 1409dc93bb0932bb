"""Warnings about a fit, in plain words."""

from typing import TYPE_CHECKING

import numpy as np

from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    FewEventsWarning,
    HauckDonnerWarning,
    HlikWarning,
    SeparationWarning,
)
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.formatting import flat_names, listing

if TYPE_CHECKING:
    from hlikmodels.results.estimates import Estimates

_MOST_EXPLAINED = 5


def about_estimates(results: "Estimates") -> list[HlikWarning]:
    """Warn of non-convergence, aliased columns, separation and the Hauck-Donner effect."""
    fit, names = results._fit, brief_names(results)
    found: list[HlikWarning] = []
    if not fit.convergence.converged:
        found.append(
            ConvergenceWarning(
                "The fit did not converge: after "
                f"{fmt.count(fit.convergence.iterations, 'iteration')} {fit.convergence.message}. "
                "Do not rely on these numbers; try a simpler model."
            )
        )
    if fit.aliased.any():
        found.append(
            CollinearityWarning(
                f"No estimate for {listing(names[fit.aliased])}: constant where it matters, or a "
                "combination of earlier columns. It is reported as NaN and uses no degree of "
                "freedom."
            )
        )
    if (fit.separation != 0).any():
        found.append(SeparationWarning(_separation(results, names)))
    misleading = np.flatnonzero(results._flagged & (fit.separation == 0))
    if len(misleading) and fit.convergence.converged and not fit.firth:
        found.append(
            HauckDonnerWarning(
                f"Hauck-Donner effect for {listing(_with_evidence(results, misleading))}: a larger "
                "effect would give a smaller Wald statistic, so Wald's test understates the "
                f"evidence. {advice(results)}"
            )
        )
    return found


def refit_words(results: "Estimates") -> tuple[str, str]:
    """Name the test and the interval that take the place of Wald's."""
    if results._fit.robust:
        return "robust score test", "interval that inverts it"
    return "likelihood-ratio test", "profile interval"


def advice(results: "Estimates") -> str:
    """Say what to use in place of Wald's test, and where it is."""
    use = "Use the {} and the {}".format(*refit_words(results))
    if results._inference != "wald":
        return f"{use}, as pvalues and conf_int() do."
    return (
        f"{use}, from tests() and conf_int(method='profile'); with inference='wald', pvalues and "
        "conf_int() stay Wald's."
    )


def brief_names(results: "Estimates") -> np.ndarray:
    """Name the coefficients for a sentence: ``C(arm, Treatment("a"))[T.b]`` is ``arm[T.b]``."""
    full = names = flat_names(results._names)
    if results._design is not None:
        for call, column in results._design.recoded.items():
            names = [name.replace(f"{call}[", f"{column}[") for name in names]
    return np.array(names if len(set(names)) == len(names) else full)


def few_events(events: float, coefficients: int, noun: str = "event") -> list[HlikWarning]:
    """Warn below 10 events per coefficient, and more strongly below 5."""
    if not coefficients or events >= 10 * coefficients:
        return []
    counts = (
        f"{fmt.count(events, noun)} for {fmt.count(coefficients, 'coefficient')} is "
        f"{np.floor(10 * events / coefficients) / 10:g} per coefficient"
    )
    if events >= 5 * coefficients:
        verdict = "below the usual 10. Effects may be overstated; Wald's tests suffer most."
        return [FewEventsWarning(f"Few events: {counts}, {verdict}")]
    verdict = (
        "below 5. Effects are likely to be overstated, and no test or interval is reliable. Use "
        "fewer covariates, fit(firth=True) or fit_regularized()."
    )
    return [FewEventsWarning(f"Far too few events: {counts}, {verdict}")]


def _separation(results: "Estimates", names: np.ndarray) -> str:
    signs = results._fit.separation
    sentences = []
    for sign, word in ((-1, "-inf"), (1, "+inf")):
        if (signs == sign).any():
            sentences.append(
                f"is {word} for {listing(_with_evidence(results, np.flatnonzero(signs == sign)))}"
            )
    if np.isnan(signs).any():
        sentences.append(
            f"is undetermined for {listing(names[np.isnan(signs)])}, as any value fits equally well"
        )
    return (
        f"Separation: the likelihood keeps rising, so the estimate {'; and it '.join(sentences)}. "
        "Wald's p-value of 1 does NOT mean that there is no effect: Wald's test fails here. "
        f"{advice(results)} For a "
        f"finite estimate, {results._remedy}merge sparse categories or drop a term."
    )


def _with_evidence(results: "Estimates", columns: np.ndarray) -> list[str]:
    names = brief_names(results)
    evidence = [results._evidence(j) if k < _MOST_EXPLAINED else "" for k, j in enumerate(columns)]
    return [
        f"{names[j]} ({text})" if text else names[j]
        for j, text in zip(columns, evidence, strict=True)
    ]
