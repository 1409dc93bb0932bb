"""R² and the intraclass correlation of a labelled fit."""

import numpy as np
import pandas as pd

from hlikmodels._threads import numerics
from hlikmodels.inference.explained import Shares
from hlikmodels.responses.tails import MinimumExtreme
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.time_terms import refuse_changing


def _shares(labelled: LabelledFit) -> Shares:
    fit, model = labelled.fit, labelled.model
    if labelled.design is None:
        raise ValueError("A likelihood of your own does not say what its residual variance is.")
    labelled.require_rows()
    if not fit.convergence.converged:
        raise ValueError("The fit did not converge, so its variances cannot be shared out.")
    if fit.directions:
        raise ValueError("An estimate is infinite (separation), and so is the latent variance.")
    if labelled.causes is not None and len(labelled.causes) > 1:
        raise ValueError("Each cause has its own shares of the variance. Fit one, with cause=.")
    if model.design.copies:
        raise ValueError(
            "Each level of a multinomial outcome has its own effects, so there is no one latent "
            "variance to share out. Fit one level against another, with family='binomial'."
        )
    if model.response.is_curve:
        raise ValueError(
            "Each parameter of a curve varies in its own units, so there is no one variance to "
            "share out. validate() gives the R² of the predicted means."
        )
    if "zero" in labelled.parts:
        raise ValueError(
            "The counts and the zeros vary on different scales, so there is no one variance to "
            "share out. validate() gives the R² of the predicted means."
        )
    refuse_changing(model.design, "the share that the terms explain", "Use validate(times=).")
    if varying := model.design.varying:
        raise ValueError(
            f"With {varying[0].name}, the terms explain a different share at each time."
        )
    response, errors = model.response, None
    weights = np.ones(response.n) if model.design.weights is None else model.design.weights
    timed = model.outcome_kind != "values"
    scaled = getattr(model, "metric", None) == "time"
    if timed:  # the logarithm of a cumulative hazard has an extreme-value distribution
        errors = response.law if model.outcome_kind == "censored" else MinimumExtreme()
    elif response.is_dispersed:
        weights = np.ones(response.n)  # the weights are precisions
    else:
        weights = response.weighted(np.ones(response.n))
    family = getattr(model, "family", None)
    if family == "betabinomial":  # one trial of which is binary, whatever the dispersion
        weights = weights * response.trials
    if family in ("binomial", "quasibinomial", "betabinomial", "ordinal"):
        if family == "ordinal":
            errors = response.error.law
        else:
            errors = getattr(response, "family", response).link.distribution
        if family == "quasibinomial" or not np.isfinite(errors.variance):
            raise ValueError(
                f"A {model.likelihood} has no latent outcome whose variance could be shared out. "
                "That needs a likelihood with the logit, probit or cloglog link."
            )
    shares = Shares(fit, labelled.inference.whole.fit, weights, errors, scaled)
    if not np.isfinite(shares.residual + shares.random.sum()):
        raise ValueError(
            "A variance is infinite, as that of a t distribution with 2 degrees of freedom or "
            "fewer is, so it cannot be shared out."
        )
    return shares


@numerics
def r_squared(labelled: LabelledFit) -> pd.Series:
    """Give the share of the fixed terms, and that of all the terms."""
    shares = _shares(labelled)
    if "nominal" in labelled.parts:
        raise ValueError("With nominal=, the terms explain a different share at each threshold.")
    explained = shares.fixed + np.array([0, shares.random.sum()])
    return pd.Series(explained / (explained[1] + shares.residual), ["marginal", "conditional"])


@numerics
def icc(labelled: LabelledFit, alpha: float) -> pd.DataFrame:
    """Give each term's share of what the fixed terms leave, and their total."""
    shares = _shares(labelled)
    names = [term.name for term in labelled.fit.mixed.effects.terms]
    chosen = np.eye(len(names))
    if len(names) > 1:
        names, chosen = [*names, "total"], np.vstack([chosen, np.ones(len(names))])
    return pd.DataFrame(shares.correlations(chosen, alpha), names, ["estimate", "lower", "upper"])
