"""The replicates of a bootstrap: each draws a spec, fits it and measures the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.engine.start import Start
from hlikmodels.exceptions import NotConverged
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.resampling.draws import Draws

_VARIANCES = "variances", "dispersion variances"


class Resamplable(Protocol):
    """The spec of a regression, of a multivariate model or of a user's likelihood."""

    def take(self, rows: Ints, copies: Ints | None = None) -> Self:
        """Take these `rows`; `copies` numbers the drawn cluster that each belongs to."""


class Simulable(Protocol):
    def with_outcome(self, outcome: Any) -> Self:
        """Take a simulated outcome."""


AnySpec = TypeVar("AnySpec", bound=Resamplable)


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
        self.spec, self.order = spec, np.argsort(codes, kind="stable")
        self.sizes = np.bincount(codes)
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


def maximise_regression(options: Options, spec: Spec) -> Fit:
    """Fit a sample with other `options`."""
    return estimate(spec.but(options=options))


def estimates(others: Callable[[Fit], Floats], fit: Fit) -> Floats:
    """Return the coefficients, infinite under separation and NaN if aliased, then the `others`."""
    infinite = fit.separation != 0
    coefficients = np.where(infinite, (fit.separation + ~infinite) * np.inf, fit.coefficients)
    return np.concatenate([np.where(fit.aliased, np.nan, coefficients), others(fit)])


def scale_blocks(fit: Fit) -> list[str]:
    """Name the blocks of parameters that belong to scales and dispersions."""
    return [name for name in fit.parameters.blocks if name not in ("coefficients", *_VARIANCES)]


def other_estimates(fit: Fit, plain: tuple[str, ...] = ()) -> Floats:
    """Return the variance components, the scales, then the dispersion's variance components.

    A scale is a logarithm, unless its block is among the `plain`.
    """
    values, blocks = fit.parameters.estimates, fit.parameters.blocks
    parts = [values[blocks.get(_VARIANCES[0], slice(0))]]
    if np.isfinite(fit.residual_df):
        parts.append(np.array([fit.dispersion]))
    for name in scale_blocks(fit):
        parts.append(np.exp(values[blocks[name]]) if name in plain else values[blocks[name]])
    return np.concatenate([*parts, values[blocks.get(_VARIANCES[1], slice(0))]])


def scatter_estimates(entries: tuple[Ints, Ints], fit: Fit) -> Floats:
    """Return some `entries` of a multivariate fit's scatter, then 1/df if that was estimated."""
    rows = fit.incomplete
    scatter = (rows.law.scatter * rows.units)[entries]
    return np.append(scatter, 1 / rows.law.df) if rows.free_df else scatter


@dataclass(frozen=True)
class LikelihoodRatio:
    """That of the first of the `models` against the second, or else against a `hypothesis`.

    Each model is a spec, and the function that maximises its likelihood.
    """

    models: list[tuple[Simulable, Callable[[Any], Fit]]]
    hypothesis: Hypothesis | None

    def __call__(self, outcome: object = None) -> Floats:
        """Return the statistic, and whether an estimate is infinite; None stands for the data."""
        large, *small = (
            _converged(maximise(spec if outcome is None else spec.with_outcome(outcome)))
            for spec, maximise in self.models
        )
        if self.hypothesis is None:
            lower = small[0].likelihood.maximum[1]
        elif self.hypothesis.L[:, large.aliased].any():
            raise ValueError("The sample says nothing of a coefficient in the hypothesis.")
        else:
            lower = large.likelihood.maximise(self.hypothesis.L, self.hypothesis.values).loglike
        statistic = 2 * (large.likelihood.maximum[1] - lower)
        if not statistic > -0.01:
            raise NotConverged("the maximum of one of the two likelihoods was not reached")
        return np.array([max(statistic, 0), bool(large.directions)])

    def replicate(self, draws: Draws, _: int, rng: np.random.Generator) -> Floats:
        """Do the same for a simulated sample: one task."""
        return self(draws(rng))


def _converged(fit: Fit) -> Fit:
    if not fit.convergence.converged:
        raise NotConverged(fit.convergence.message)
    return fit
