"""Drawing samples like a fit's data, and fitting them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from hlikmodels._arrays import row_dots
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.incomplete.solution import MultivariateSpec
from hlikmodels.engine.linalg import split_space
from hlikmodels.engine.mixed.effects import EffectTerm, stack_predictors
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.repeated.rows import FittedRows
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.exceptions import NotConverged
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.smooth_tests import SmoothHypothesis, smoothing_term
from hlikmodels.latent.base import Sampler
from hlikmodels.responses.base import Predictors

AnySpec = TypeVar("AnySpec", Spec, MultivariateSpec, UserFunction)
Draws = Callable[[np.random.Generator], Any]  # of an outcome, as its spec's `with_outcome` takes it


@dataclass(frozen=True)
class FittedTerm:
    """A random term, with its parameters θ and its predicted standardised effects u."""

    term: EffectTerm
    theta: Floats
    u: Floats

    @classmethod
    def each(cls, fit: Fit | None) -> list[Self]:
        """List the terms of a fit, which may have none."""
        if fit is None or not fit.is_mixed:
            return []
        parts = zip(fit.mixed.effects.terms, fit.mixed.laplace.mode.by_law, strict=True)
        return [cls(term, theta, u) for term, (_, theta, u) in parts]

    def __getstate__(self) -> dict[str, object]:  # the sampler cannot be pickled
        return {"term": self.term, "theta": self.theta, "u": self.u}

    def shifts(self, rng: np.random.Generator | None = None) -> Floats:
        """Return what new effects add to each row, or without `rng` the predicted ones."""
        term = self.term
        effects = term.law.loading(self.theta) @ (self.u if rng is None else self._draw(rng))
        return np.einsum("ij,ji->i", term.values, effects[:, term.codes])

    @cached_property
    def _draw(self) -> Sampler:
        return self.term.law.sampler(self.theta, self.u)


def regression_draws(spec: Spec, fit: Fit, null: Hypothesis | None, conditional: bool) -> Draws:
    """Draw from `fit`, or from the fit under a `null`; if `conditional`, keep its effects."""
    regression, fit = _source(spec, fit, null)
    if spec.options.pearson:
        if not np.isfinite(fit.dispersion) or fit.is_exact:
            raise ValueError("The model fits exactly, so there is no error to draw.")
        regression = regression.replacing(dispersion=Predictor.known(np.log(fit.dispersion)))
    if spec.effects is not None:
        regression = stack_predictors(regression, spec.effects)[0]
    terms, spread = FittedTerm.each(fit), FittedTerm.each(fit.spread)
    fixed, ancillary = regression.predictor(fit.coefficients), fit.ancillary

    def predictors(rng: np.random.Generator | None = None) -> Predictors:
        """Add new effects to the mean and the log dispersion; without `rng`, the predicted ones."""
        eta = sum((term.shifts(rng) for term in terms), fixed)
        *leading, last = regression.values(eta, ancillary)
        return [*leading, sum((term.shifts(rng) for term in spread), last)]

    fitted = predictors()
    sample = regression.response.sampler(fitted)
    return lambda rng: sample(fitted if conditional else predictors(rng), rng)


def repeated_draws(spec: Spec, fit: Fit, null: Hypothesis | None, conditional: bool) -> Draws:
    """Do the same for an MMRM, whose random terms are part of its covariance."""
    regression, fit = _source(spec, fit, null)
    model, theta = fit.repeated.model, fit.repeated.point.x
    response, mean = model.response.given(fit.ancillary), regression.predictor(fit.coefficients)
    parts, terms = zip(model.terms, model.spans, strict=True), list[FittedTerm]()
    for k, (term, span) in enumerate(parts):
        if conditional:
            effects = FittedRows(regression, fit.repeated).effects(k)[0]
            mean = mean + row_dots(
                term.values, np.linalg.solve(term.law.basis, effects).T[term.codes]
            )
        else:
            terms.append(FittedTerm(term, theta[span], np.zeros((term.law.width, term.law.levels))))
    return lambda rng: response.sample([sum((term.shifts(rng) for term in terms), mean)], rng)


def _source(spec: Spec, fit: Fit, null: Hypothesis | None) -> tuple[Regression, Fit]:
    """Return the regression and the fit to draw from."""
    regression = spec.regression
    if null is not None:
        spec = _restricted(spec, null)
        regression, fit = spec.regression, estimate(spec)
    which = "fit" if null is None else "fit under the hypothesis"
    if not fit.convergence.converged:
        raise ValueError(f"The {which} did not converge, so there is nothing to draw from.")
    # A zero part that has vanished leaves an ordinary model, whose samples may well have one.
    if fit.directions and (fit.parts or fit.working.fixed_maximum.unlevelled.directions):
        raise ValueError(
            f"The {which} has an infinite estimate (separation), which every simulated sample "
            "would repeat. Use firth=True, or simplify the model."
        )
    return regression, fit


def _restricted(spec: Spec, null: Hypothesis) -> Spec:
    """Under Lβ = c the model is an ordinary one, with fewer columns and an offset."""
    regression, designs = spec.regression, spec.regression.designs
    parts = [null.L[:, span] for _, span in designs]
    rank = sum(split_space(L)[0].shape[1] for L in parts)
    if null.L[:, designs[-1][1].stop :].any() or rank > split_space(null.L)[0].shape[1]:
        raise ValueError(
            "Simulation under a hypothesis needs one about the coefficients of the mean alone, and "
            "of one predictor at a time. For any other, fit the smaller model and use that."
        )
    held = np.linalg.lstsq(null.L, null.values)[0]
    involved, predictors = np.zeros(regression.p + regression.ancillary_size, bool), []
    involved[: null.L.shape[1]] = null.L.any(axis=0)
    if any(involved[law.columns].any() for law in spec.smooths):
        raise ValueError("To simulate without a penalised term, fit the smaller model.")
    places = np.arange(len(involved))
    for (each, span), L in zip(designs, parts, strict=True):
        # The columns that take no part come first, as they are, since they may be a smooth's.
        own = involved[span]
        free = each.X[:, own] @ split_space(L[:, own])[1] if own.any() else each.X[:, :0]
        predictors.append(
            replace(each, X=np.c_[each.X[:, ~own], free], offset=each.values(held[span]))
        )
        places[span] -= np.cumsum(own)
        places[span.stop :] -= own.sum() - free.shape[1]
    smooths = tuple(law.moved(places) for law in spec.smooths)
    return spec.but(regression=regression.with_predictors(predictors), smooths=smooths)


def multivariate_draws(fit: Fit, null: Hypothesis | None, conditional: bool) -> Draws:
    """Draw rows from a multivariate `fit`, or from that under a `null`, with the data's gaps."""
    rows = fit.incomplete
    law = rows.law if null is None else fit.likelihood.maximise(null.L, null.values).state
    if law is None:
        raise ValueError("The fit under the hypothesis did not converge.")
    mean, root = rows.centre + rows.scale * law.mean, np.linalg.cholesky(law.scatter * rows.units)
    missing, df = np.isnan(rows.spec.values), law.df

    def draw(rng: np.random.Generator) -> Floats:
        errors = rng.standard_normal(missing.shape) @ root.T
        if df < np.inf:
            errors /= np.sqrt(rng.chisquare(df, (len(errors), 1)) / df)
        return np.where(missing, np.nan, mean + errors)

    return draw


@dataclass(frozen=True)
class Sample:
    """Some `rows` of the data, which may repeat, or else a new `outcome` for them all.

    `copies` numbers each row's drawn cluster, and `factors` multiplies its weight.
    """

    rows: Ints | None = None
    copies: Ints | None = None
    factors: Floats | None = None
    outcome: Any = None

    def of(self, spec: Any) -> Any:
        """Return the sample's spec, given any kind of `spec` of the data."""
        if self.rows is None:
            return spec.with_outcome(self.outcome)
        taken = spec.take(self.rows, self.copies)
        return taken if self.factors is None else taken.reweighted(self.factors)


def draw_subjects(counts: Floats, rng: np.random.Generator) -> Sample:
    """Draw with replacement the subjects that each row `counts`."""
    drawn = rng.multinomial(int(counts.sum()), counts / counts.sum())
    rows = np.flatnonzero(drawn)
    return Sample(rows, factors=drawn[rows] / counts[rows])


def cluster_draws(codes: Ints) -> Callable[[np.random.Generator], Sample]:
    """Draw whole clusters with replacement; `codes` gives each row's."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    ends = np.cumsum(sizes)

    def draw(rng: np.random.Generator) -> Sample:
        drawn = rng.integers(len(sizes), size=len(sizes))
        copies = np.repeat(np.arange(len(drawn)), sizes[drawn])
        places = np.arange(len(copies)) + (ends[drawn] - np.cumsum(sizes[drawn]))[copies]
        return Sample(order[places], copies)

    return draw


def refit_regression(start: Start | None, aliased: Bools, spec: Spec) -> Fit:
    """Fit a sample, whose coefficients must mean what they do with the data's `aliased` columns."""
    fit = estimate(spec, start)
    # A column of zeros only loses its own estimate; other aliasing changes what the rest mean.
    if (lost := fit.aliased & ~aliased).any():
        # So does the threshold of a level that was not drawn.
        means = (part.designs for part in spec.parts or [spec.regression])
        used = np.concatenate([each.X.any(axis=0) for own in means for each, _ in own])
        if (lost[: len(used)] & used).any():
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


def likelihood_ratio(
    maximise: Callable[[AnySpec], Fit], hypothesis: Hypothesis | None, specs: list[AnySpec]
) -> Floats:
    """Test the first spec's model against the second's, or else against a `hypothesis`.

    Returns the statistic, and whether an estimate is infinite.
    """
    large, *small = (converged(maximise(spec)) for spec in specs)
    if hypothesis is None:
        lower = small[0].likelihood.maximum[1] + smoothing_term(small[0]) - smoothing_term(large)
    elif hypothesis.L[:, large.aliased].any():
        raise ValueError("The sample says nothing of a coefficient in the hypothesis.")
    else:
        lower = large.likelihood.maximise(hypothesis.L, hypothesis.values).loglike
    statistic = 2 * (large.likelihood.maximum[1] - lower)
    if hypothesis and (smooth := SmoothHypothesis.of(large, hypothesis.L)):
        statistic = smooth.statistic(statistic)
    if not statistic > -0.01:
        raise NotConverged("the maximum of one of the two likelihoods was not reached")
    return np.array([max(statistic, 0), bool(large.directions)])


def converged(fit: Fit) -> Fit:
    """Return a `fit` that converged; any other fails its replicate."""
    if not fit.convergence.converged:
        raise NotConverged(fit.convergence.message)
    return fit
