"""Results of a likelihood that the user wrote."""

import numpy as np
import pandas as pd

from hlikmodels.results.base import Results
from hlikmodels.results.mixed import MixedResults
from hlikmodels.saving.kept import kept


class UserResults(Results):
    """What the results of `Likelihood` and `HLikelihood` share: parameters with bounds."""

    @property
    def boundary(self) -> pd.Series:
        """Whether each estimate is on one of its bounds, where it has no standard error."""
        names = self._labelled.names.copy()
        return pd.Series(self._labelled.fit.parameters.boundary[: len(names)].copy(), names)


class LikelihoodResults(UserResults):
    """A fitted `Likelihood`."""


class HLikelihoodResults(UserResults, MixedResults):
    """A fitted `HLikelihood`."""

    @property
    @kept
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        model = self._labelled.fit.mixed.model
        return super().information_criteria + np.array([0, 0, 2 * (model.p - model.mean_size)])
