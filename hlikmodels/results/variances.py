"""What the results of a model gain when it has random effects."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.inference.variances import ComponentProfile
from hlikmodels.results.base import Results
from hlikmodels.results.effects.predicted import PredictedEffects
from hlikmodels.results.effects.views import effect_table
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
        yield each.name, ComponentProfile(labelled.fit, each.j)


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


class VarianceResults(Results, PredictedEffects):
    """Variance components, predicted effects and the likelihoods of a mixed model."""

    @property
    def method(self) -> str:
        """The estimation method."""
        return self._labelled.fit.method_name

    @property
    def variance_components(self) -> pd.DataFrame:
        """Each term's variances, then its covariances, with columns ``estimate`` and ``se``.

        An estimate on the boundary, such as a variance of 0, has no standard error.
        """
        return variance_components(self._labelled)

    def test_variances(self) -> pd.DataFrame:
        """Test each variance and correlation against 0 by a likelihood ratio.

        A variance of 0 is on the boundary, so its p-value comes from an even mixture of χ²(df − 1)
        and χ²(df), where df counts the covariances that vanish with it. The likelihood is the
        restricted one, or for ML and PPL the marginal one.

        Returns
        -------
        DataFrame
            Columns ``df, lr, lr_p``.
        """
        return test_variances(self._labelled)

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return profile-likelihood intervals for the variances and correlations.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate, lower, upper``. A limit is NaN if its refits do not converge.
        """
        return variance_intervals(self._labelled, alpha)

    def _component_profiles(self) -> Any:
        return zip(*component_profiles(self._labelled), strict=True)

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predicted effects, on the scale of the linear predictor.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% prediction intervals. They allow for the error of the coefficients and,
            unless ``inference="wald"``, for that of any variance that the data fix poorly.

        Returns
        -------
        DataFrame
            A row per effect, with columns ``group, term, level, estimate, se, lower, upper``.
            ``estimate`` and ``se`` take the variances as known.
        """
        return effect_table(self._labelled, alpha)

    @property
    def likelihoods(self) -> pd.Series:
        """The log-likelihoods ``conditional``, ``h``, ``marginal`` and ``restricted``."""
        return likelihoods(self._labelled)

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        return information_criteria(self._labelled)

    @property
    def _component_names(self) -> list[str]:
        return self._labelled.component_names
