"""Drawing new random effects, and outcomes given them, from a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.incomplete.sample import MultivariateT
from hlikmodels.engine.linalg import split_space
from hlikmodels.engine.mixed.effects import EffectTerm, stack_predictors
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Spec
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.latent.base import Sampler
from hlikmodels.responses.base import Predictors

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


@dataclass(frozen=True)
class _Simulator:
    """Draws the `terms` of the mean, then those of the log dispersion, then an outcome."""

    regression: Regression
    eta: Floats
    ancillary: Floats
    terms: list[FittedTerm]
    spread: list[FittedTerm]

    def predictors(self, rng: np.random.Generator | None = None) -> Predictors:
        """Return the predictors with new effects, or without `rng` with the predicted ones."""
        eta = sum((term.shifts(rng) for term in self.terms), self.eta)
        *leading, last = self.regression.values(eta, self.ancillary)
        return [*leading, sum((term.shifts(rng) for term in self.spread), last)]

    def draw(self, sample: Callable[..., object], rng: np.random.Generator) -> object:
        return sample(self.predictors(rng), rng)


def regression_draws(spec: Spec, fit: Fit, null: Hypothesis | None, conditional: bool) -> Draws:
    """Draw from `fit`, or from the fit under a `null`; if `conditional`, keep its effects."""
    regression = spec.regression
    if null is not None:
        regression = _restricted(regression, null)
        fit = estimate(spec.but(regression=regression))
    which = "fit" if null is None else "fit under the hypothesis"
    if not fit.convergence.converged:
        raise ValueError(f"The {which} did not converge, so there is nothing to draw from.")
    if fit.directions:
        raise ValueError(
            f"The {which} has an infinite estimate (separation), which every simulated sample "
            "would repeat. Use firth=True, or simplify the model."
        )
    if spec.options.pearson:
        if not np.isfinite(fit.dispersion) or fit.is_exact:
            raise ValueError("The model fits exactly, so there is no error to draw.")
        regression = regression.replacing(dispersion=Predictor.known(np.log(fit.dispersion)))
    if spec.effects is not None:
        regression = stack_predictors(regression, spec.effects)[0]
    terms = FittedTerm.each(fit), FittedTerm.each(fit.spread)
    simulator = _Simulator(
        regression, regression.predictor(fit.coefficients), fit.ancillary, *terms
    )
    fitted = simulator.predictors()
    sample = regression.response.sampler(fitted)
    return partial(sample, fitted) if conditional else partial(simulator.draw, sample)


def _restricted(regression: Regression, null: Hypothesis) -> Regression:
    """Under Lβ = c the model is an ordinary one, with fewer columns and an offset."""
    X = regression.X
    L, others = np.hsplit(null.L, [X.shape[1]])
    if others.any():
        raise ValueError(
            "Simulation under a hypothesis needs one about the coefficients of the mean alone. "
            "For any other, fit the smaller model and use that."
        )
    offset = X @ np.linalg.lstsq(L, null.values)[0] + regression.offset
    return replace(regression, X=X @ split_space(L)[1], offset=offset)


def multivariate_draws(fit: Fit, null: Hypothesis | None, conditional: bool) -> Draws:
    """Draw rows from a multivariate `fit`, or from that under a `null`, with the data's gaps."""
    rows = fit.incomplete
    law = rows.law if null is None else fit.likelihood.maximise(null.L, null.values).state
    if law is None:
        raise ValueError("The fit under the hypothesis did not converge.")
    law = MultivariateT(rows.centre + rows.scale * law.mean, law.scatter * rows.units, law.df)
    return partial(_draw_rows, law, np.isnan(rows.spec.values))


def _draw_rows(law: MultivariateT, missing: Bools, rng: np.random.Generator) -> Floats:
    errors = rng.standard_normal(missing.shape) @ np.linalg.cholesky(law.scatter).T
    if law.df < np.inf:
        errors /= np.sqrt(rng.chisquare(law.df, (len(errors), 1)) / law.df)
    return np.where(missing, np.nan, law.mean + errors)
