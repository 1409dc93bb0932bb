"""What the results of a model gain when it has random effects."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.inference.variances import ComponentProfile
from hlikmodels.results.labelled import LabelledFit


def variance_components(labelled: LabelledFit) -> pd.DataFrame:
    """Label the variances and covariances, and their standard errors."""
    random = labelled.fit.random
    columns = {
        "estimate": np.concatenate([part.estimates for part in random.components]),
        "se": np.concatenate(random.component_errors),
    }
    return pd.DataFrame(columns, labelled.component_names)


def test_variances(labelled: LabelledFit) -> pd.DataFrame:
    """Label the likelihood-ratio test of each variance and correlation against 0."""
    rows = {name: profile.test() for name, profile in component_profiles(labelled)}
    return pd.DataFrame(rows.values(), list(rows), ["df", "lr", "lr_p"])


def variance_intervals(labelled: LabelledFit, alpha: float) -> pd.DataFrame:
    """Label the profile interval of each variance and correlation."""
    check_level(alpha)
    rows = {
        name: (each.estimate, *each.interval(alpha)) for name, each in component_profiles(labelled)
    }
    return pd.DataFrame(rows.values(), list(rows), ["estimate", "lower", "upper"])


def component_profiles(labelled: LabelledFit) -> Iterator[tuple[str, ComponentProfile]]:
    """Name the profile of each variance and correlation."""
    for each in labelled.named.variances:
        yield each.name, ComponentProfile(labelled.inference.whole.fit, each.j)


def likelihoods(labelled: LabelledFit) -> pd.Series:
    """Label the four log-likelihoods of a mixed fit."""
    return pd.Series(asdict(labelled.fit.random.likelihoods)).drop("effective_parameters")


def information_criteria(labelled: LabelledFit) -> pd.Series:
    """Label the conditional, marginal and restricted AIC."""
    fit, found = labelled.fit, labelled.fit.random.likelihoods
    criteria = {
        "cAIC": found.effective_parameters - found.conditional,
        "mAIC": fit.parameter_count - found.marginal - fit.loglike_error,
        "rAIC": fit.parameter_count - np.count_nonzero(~fit.aliased) - found.restricted,
    }
    return 2 * pd.Series(criteria)
