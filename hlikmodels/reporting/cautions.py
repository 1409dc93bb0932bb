"""Warnings about a fit, in plain words."""

from collections.abc import Callable, Sequence

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    FewEventsWarning,
    HauckDonnerWarning,
    HlikWarning,
    SeparationWarning,
)
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.formatting import listing


def not_converged(iterations: int, message: str) -> HlikWarning:
    """Say how the iterations ended."""
    return ConvergenceWarning(
        f"The fit did not converge: after {fmt.count(iterations, 'iteration')} {message}. "
        "Do not rely on these numbers; try a simpler model."
    )


def aliased(names: Sequence[str]) -> HlikWarning:
    """Name the columns that have no estimate."""
    return CollinearityWarning(
        f"No estimate for {listing(names)}: constant where it matters, or a combination of "
        "earlier columns. It is reported as NaN and uses no degree of freedom."
    )


def hauck_donner(names: Sequence[str], advice: str) -> HlikWarning:
    """Name the coefficients whose Wald statistic has begun to fall."""
    return HauckDonnerWarning(
        f"Hauck-Donner effect for {listing(names)}: a larger effect would give a smaller Wald "
        f"statistic, so Wald's test understates the evidence. {advice}"
    )


def separation(
    signs: Floats, name: Callable[[Ints], list[str]], lost: Sequence[str], advice: str, firth: bool
) -> HlikWarning:
    """`name` the coefficients of either infinite sign; the `lost` ones are undetermined."""
    sentences = [
        f"is {word} for {listing(name(np.flatnonzero(signs == sign)))}"
        for sign, word in ((-1, "-inf"), (1, "+inf"))
        if sign in signs
    ]
    remedy = "use fit(firth=True), " * firth
    if len(lost):
        sentences.append(f"is undetermined for {listing(lost)}, as any value fits equally well")
    return SeparationWarning(
        f"Separation: the likelihood keeps rising, so the estimate {'; and it '.join(sentences)}. "
        "Wald's p-value of 1 does NOT mean that there is no effect: Wald's test fails here. "
        f"{advice} For a finite estimate, {remedy}merge sparse categories or drop a term."
    )


def advice(robust: bool, inference: str) -> str:
    """Say what to use in place of Wald's test, and where it is."""
    use = "Use the likelihood-ratio test and the profile interval"
    if robust:
        use = "Use the robust score test and the interval that inverts it"
    if inference != "wald":
        return f"{use}, as pvalues and conf_int() do."
    return (
        f"{use}, from tests() and conf_int(method='profile'); with inference='wald', pvalues and "
        "conf_int() stay Wald's."
    )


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
