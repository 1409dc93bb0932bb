"""The methods "average" and "Gibbs", for any model with random effects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlikmodels._arguments import whole_number
from hlikmodels._progress import counting
from hlikmodels.engine.bayes import gibbs
from hlikmodels.engine.bayes.averaging import average
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.spec import Spec
from hlikmodels.results.bayes.gibbs import gibbs_results
from hlikmodels.results.bayes.posterior import PosteriorResults, posterior_results

MOST_DRAWS = 1_000_000
MOST_PARAMETERS = 30  # after β


def is_bayesian(method: object) -> bool:
    """Whether `method` averages over the posterior of the variances."""
    return str(method).lower() in ("average", "gibbs")


@dataclass(frozen=True)
class Bayesian:
    """The arguments of `HGLM.fit` that only these methods take."""

    precision_prior: tuple[float, float] | None = None
    rng: Any = None
    chains: int | None = None
    draws: int | None = None

    def is_asked_for(self, method: str | None) -> bool:
        """Whether `method` is Bayesian; if it is not, none of the arguments may be given."""
        given = any(x is not None for x in (self.precision_prior, self.chains, self.draws))
        if given and not is_bayesian(method):
            raise ValueError(
                "precision_prior= goes with method='average' or 'Gibbs', for random effects, and "
                f"chains= and draws= with 'Gibbs'; they have no meaning for method={method!r}."
            )
        return is_bayesian(method)

    def results(
        self, spec: Spec, label: Callable[[Fit], Any], method: str | None, inference: str
    ) -> PosteriorResults:
        """Average the fit of `spec` over the posterior of its variances."""
        sampling = str(method).lower() == "gibbs"
        if inference != "auto":
            raise ValueError(
                f"method={method!r} reports posterior intervals, so it has no "
                f"inference={inference!r}."
            )
        if not sampling and (self.chains, self.draws) != (None, None):
            raise ValueError("chains= and draws= go with method='Gibbs'; 'average' draws nothing.")
        _refuse_model(spec, method)
        gamma = _gamma(self.precision_prior)
        chains = whole_number("chains", 4 if self.chains is None else self.chains)
        draws = whole_number("draws", 750 if self.draws is None else self.draws, 8)
        if chains * draws > MOST_DRAWS:
            raise ValueError(f"chains × draws is {chains * draws:,}; the limit is {MOST_DRAWS:,}.")
        with counting("Fitting"):
            fit = estimate(spec)
        _refuse_fit(fit, method)
        whole = fit.before_limit or fit
        found = Posterior(whole.mixed, Hyperprior(whole.mixed, gamma))
        if not sampling:
            return posterior_results(label(fit), found, average(found))
        sample = gibbs.sample(found, chains, draws, np.random.default_rng(self.rng))
        return gibbs_results(label(fit), found, *sample)


def _refuse_model(spec: Spec, method: str | None) -> None:
    if spec.effects is None:
        raise ValueError(
            f"method={method!r} is for random effects, and the formula has none, such as (1|id)."
        )
    response = spec.regression.response
    linear = response.quadratic and all(law.is_normal for law in spec.effects.laws)
    if str(method).lower() == "gibbs" and not linear:
        raise ValueError(
            "method='Gibbs' needs a Gaussian response with the identity link and normal effects. "
            "Use method='average'."
        )
    if not response.has_likelihood:
        raise ValueError(f"A quasi family has no likelihood, so it has no method={method!r}.")
    if spec.dispersion_effects is not None:
        raise ValueError(f"method={method!r} cannot go with random terms in dispersion=.")
    if response.selection is not None:
        raise ValueError(f"method={method!r} cannot go with entry= beside random effects.")


def _refuse_fit(fit: Fit, method: str | None) -> None:
    if (fit.separation != 0).any():
        raise ValueError(
            "Under separation a coefficient with a flat prior has no posterior. fit() without "
            f"method={method!r} says which it is."
        )
    if (count := len(fit.parameters.estimates) - len(fit.coefficients)) > MOST_PARAMETERS:
        raise ValueError(
            f"method={method!r} takes up to {MOST_PARAMETERS} variance parameters, not {count}."
        )


def _gamma(prior: Any) -> tuple[float, float] | None:
    if prior is None:
        return None
    try:
        shape, rate = map(float, prior)
    except (TypeError, ValueError):
        shape = rate = np.nan
    if isinstance(prior, str) or not (0 < shape < np.inf and 0 < rate < np.inf):
        raise ValueError(f"precision_prior={prior!r} must be (shape, rate), both positive.")
    return shape, rate
