"""Drawing the outcomes of generalised linear and multivariate models."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.incomplete.sample import MultivariateT
from hlikmodels.inference.draws.effects import Predictor
from hlikmodels.responses.families import Family


@dataclass(frozen=True)
class FamilyDraws:
    """Draws y. A row of weight w is the mean of w observations; one of weight 0 stays as it is."""

    family: Family
    weights: Floats | None
    predictor: Predictor
    log_dispersion: Predictor

    def __call__(self, rng: np.random.Generator) -> Floats:
        family, eta = self.family, self.predictor(rng)
        low, high = family.predictor_range
        if family.finite_ends is not None and not family.has_dispersion:
            eta = np.clip(eta, low, high)  # as in the fit, a risk or a rate stops at its edge
        elif ((eta < low) | (eta > high)).any():
            raise ValueError(
                f"New random effects gave a mean that is impossible with the {family.link.name} "
                "link. Use conditional=True, or a link that allows any linear predictor."
            )
        used = True if self.weights is None else self.weights > 0
        weights = 1.0 if self.weights is None else np.where(used, self.weights, 1)
        mean, spread = family.link.mean(eta), np.exp(self.log_dispersion(rng)) / weights
        y: Floats | float
        match family.name:
            case "gaussian":
                y = rng.normal(mean, np.sqrt(spread))
            case "binomial":
                y = rng.binomial(np.rint(weights).astype(int), mean) / np.rint(weights)
            case "poisson":
                y = rng.poisson(mean * weights) / weights
            case "negative-binomial":
                y = 1.0 * rng.poisson(rng.gamma(1 / spread, mean * spread))
            case "gamma":
                y = np.maximum(rng.gamma(1 / spread, mean * spread), np.finfo(float).tiny)
            case _:
                y = rng.wald(mean, 1 / spread)
        return np.where(used, y, family.y)


@dataclass(frozen=True)
class MultivariateDraws:
    """Draws rows of a normal or t `law`, and blanks the values that are `missing`."""

    law: MultivariateT
    missing: Bools

    def __call__(self, rng: np.random.Generator) -> Floats:
        law = self.law
        errors = rng.standard_normal(self.missing.shape) @ np.linalg.cholesky(law.scatter).T
        if law.df < np.inf:
            errors /= np.sqrt(rng.chisquare(law.df, (len(errors), 1)) / law.df)
        return np.where(self.missing, np.nan, law.mean + errors)
