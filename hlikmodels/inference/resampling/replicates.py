"""The replicates of a bootstrap: each draws a spec, fits it and measures the fit."""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.incomplete.solution import MultivariateSpec
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.exceptions import NotConverged
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.resampling.draws import Draws

AnySpec = TypeVar("AnySpec", Spec, MultivariateSpec, UserFunction)
Simulable: TypeAlias = Spec | MultivariateSpec


def simulated(spec: Simulable, draws: Draws, rng: np.random.Generator) -> Simulable:
    """Draw a new outcome."""
    return spec.with_outcome(draws(rng))


def cases(spec: AnySpec, n: int, rng: np.random.Generator) -> AnySpec:
    """Draw `n` rows with replacement."""
    return spec.take(rng.integers(n, size=n))


def subjects(spec: Spec, counts: Floats, rng: np.random.Generator) -> Spec:
    """Draw with replacement the subjects that each row `counts`."""
    drawn = rng.multinomial(int(counts.sum()), counts / counts.sum())
    rows = np.flatnonzero(drawn)
    return spec.take(rows).reweighted(drawn[rows] / counts[rows])


class Clusters(Generic[AnySpec]):
    """Draws whole clusters with replacement; `codes` gives each row's."""

    def __init__(self, spec: AnySpec, codes: Ints) -> None:
        self.spec: AnySpec = spec
        self.order, self.sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        self.ends = np.cumsum(self.sizes)

    def __call__(self, rng: np.random.Generator) -> AnySpec:
        drawn = rng.integers(len(self.sizes), size=len(self.sizes))
        copies = np.repeat(np.arange(len(drawn)), self.sizes[drawn])
        places = np.arange(len(copies)) + (self.ends[drawn] - np.cumsum(self.sizes[drawn]))[copies]
        return self.spec.take(self.order[places], copies)


def replicate(
    sample: Callable[[np.random.Generator], AnySpec],
    refit: Callable[[AnySpec], Fit],
    measure: Callable[[Fit], Floats],
    _: int,
    rng: np.random.Generator,
) -> Floats:
    """Draw a sample, fit it and measure the fit: one task."""
    return measure(_converged(refit(sample(rng))))


def refit_regression(start: Start | None, aliased: Bools, spec: Spec) -> Fit:
    """Fit a sample, whose coefficients must mean what they do with the data's `aliased` columns."""
    fit = estimate(spec, start)
    # A column of zeros only loses its own estimate; other aliasing changes what the rest mean.
    if (lost := fit.aliased & ~aliased).any():
        used = [part.X.any(axis=0) for part in spec.parts or [spec.regression]]
        if (lost & np.concatenate(used)).any():
            raise ValueError("The sample's columns are collinear, as without a reference level.")
    return fit


def estimates(order: list[int], logarithms: list[int], fit: Fit) -> Floats:
    """Return some parameters in this `order`, with the `logarithms` undone, then Pearson's φ."""
    values = fit.parameters.estimates.copy()
    values[logarithms] = np.exp(values[logarithms])
    p, infinite = len(fit.aliased), fit.separation != 0
    values[:p][infinite] = fit.separation[infinite] * np.inf
    values[:p][fit.aliased] = np.nan
    return np.append(values[order], fit.dispersion) if fit.residual_df < np.inf else values[order]


def scatter_estimates(entries: tuple[Ints, Ints], fit: Fit) -> Floats:
    """Return a multivariate fit's means, some `entries` of its scatter, and 1/df if estimated."""
    rows = fit.incomplete
    values = np.append(fit.coefficients, (rows.law.scatter * rows.units)[entries])
    return np.append(values, 1 / rows.law.df) if rows.free_df else values


def likelihood_ratio(
    maximise: Callable[[Any], Fit], hypothesis: Hypothesis | None, specs: list[Simulable]
) -> Floats:
    """Test the first spec's model against the second's, or else against a `hypothesis`.

    Returns the statistic, and whether an estimate is infinite.
    """
    large, *small = (_converged(maximise(spec)) for spec in specs)
    if hypothesis is None:
        lower = small[0].likelihood.maximum[1]
    elif hypothesis.L[:, large.aliased].any():
        raise ValueError("The sample says nothing of a coefficient in the hypothesis.")
    else:
        lower = large.likelihood.maximise(hypothesis.L, hypothesis.values).loglike
    statistic = 2 * (large.likelihood.maximum[1] - lower)
    if not statistic > -0.01:
        raise NotConverged("the maximum of one of the two likelihoods was not reached")
    return np.array([max(statistic, 0), bool(large.directions)])


def simulated_ratio(
    ratio: Callable[[list[Simulable]], Floats],
    specs: list[Simulable],
    draws: Draws,
    _: int,
    rng: np.random.Generator,
) -> Floats:
    """Draw one outcome for all the `specs`, and find its likelihood `ratio`: one task."""
    outcome = draws(rng)
    return ratio([spec.with_outcome(outcome) for spec in specs])


def by_maximum_likelihood(spec: Spec) -> Fit:
    """Fit a regression, whatever its own method."""
    return estimate(spec.with_options(method="ML"))


def _converged(fit: Fit) -> Fit:
    if not fit.convergence.converged:
        raise NotConverged(fit.convergence.message)
    return fit
