"""The methods "average" and "Gibbs", for any model with random effects."""

from typing import Any

import numpy as np

from hlikmodels._arguments import whole_number
from hlikmodels.engine.bayes import gibbs
from hlikmodels.engine.bayes.averaging import average
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.variants.count_fit import MixedCountFit
from hlikmodels.responses.censored import Censored
from hlikmodels.results.bayes.gibbs import GibbsResults
from hlikmodels.results.bayes.posterior import PosteriorResults

MOST_DRAWS = 1_000_000
MOST_PARAMETERS = 30  # after β


def is_bayesian(method: object) -> bool:
    """Whether `posterior` is the way to fit by `method`."""
    return str(method).lower() in ("average", "gibbs")


def posterior(
    model: Any,
    method: str | None,
    inference: str,
    firth: bool,
    quadrature: int | str | None,
    precision_prior: Any,
    rng: Any = None,
    chains: int | None = None,
    draws: int | None = None,
) -> Any:
    """Average a model's fit over the posterior of its variances; `HGLM.fit` has the arguments."""
    sampling = str(method).lower() == "gibbs"
    if not is_bayesian(method):
        raise ValueError(
            "precision_prior= goes with method='average' or 'Gibbs', and chains= and draws= with "
            f"'Gibbs'; they have no meaning for method={method!r}."
        )
    if inference != "auto":
        raise ValueError(
            f"method={method!r} reports posterior intervals, so it has no inference={inference!r}."
        )
    if not sampling and (chains, draws) != (None, None):
        raise ValueError("chains= and draws= go with method='Gibbs'; 'average' draws nothing.")
    if model.effects is None:
        raise ValueError(
            f"method={method!r} is for random effects, and the formula has none, such as (1|id)."
        )
    linear = model.response.quadratic and all(law.is_normal for law in model.effects.laws)
    if sampling and not linear:
        raise ValueError(
            "method='Gibbs' needs a Gaussian response with the identity link and normal effects. "
            "Use method='average'."
        )
    gamma = _gamma(precision_prior)
    chains = whole_number("chains", 4 if chains is None else chains)
    draws = whole_number("draws", 750 if draws is None else draws, 8)
    if chains * draws > MOST_DRAWS:
        raise ValueError(f"chains × draws is {chains * draws:,}; the limit is {MOST_DRAWS:,}.")
    if not model.response.has_likelihood:
        raise ValueError(f"A quasi family has no likelihood, so it has no method={method!r}.")
    start, nodes = model._default_method() if quadrature is None else (None, quadrature)
    # Only the likelihood counts, so start from a fit that leaves it in the user's own terms.
    if isinstance(model.response, Censored) and model.response.hazard:
        start = "ML"
    elif start == "EQL":
        start = None
    fit = model._estimate(start, firth, nodes, model.units)
    _refuse_unsuitable(fit, method)
    whole = fit.before_limit or fit
    found = Posterior(whole, Hyperprior(whole, gamma))
    if not sampling:
        return PosteriorResults(model.label(fit), found, average(found))._raise_warnings()
    sample = gibbs.sample(found, chains, draws, np.random.default_rng(rng))
    return GibbsResults(model.label(fit), found, *sample)._raise_warnings()


def _refuse_unsuitable(fit: MixedFit, method: str | None) -> None:
    if type(fit) not in (MixedFit, MixedCountFit):
        raise ValueError(f"method={method!r} is not available for this kind of model.")
    if fit.regression.response.selection is not None:
        raise ValueError(f"method={method!r} cannot go with entry= beside random effects.")
    if (fit.separation != 0).any():
        raise ValueError(
            "Under separation a coefficient with a flat prior has no posterior. fit() without "
            f"method={method!r} says which it is."
        )
    if (count := len(fit.x) - fit.model.p) > MOST_PARAMETERS:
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
