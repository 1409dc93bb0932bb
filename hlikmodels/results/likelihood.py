"""Results of a likelihood that the user wrote."""

from typing import NoReturn

import numpy as np
import pandas as pd

from hlikmodels.results.base import Results
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.user import UserReplica
from hlikmodels.results.variances import VarianceResults


class UserResults(Results):
    """What the results of `Likelihood` and `HLikelihood` share: parameters with bounds."""

    @property
    def boundary(self) -> pd.Series:
        """Whether each estimate is on one of its bounds, where it has no standard error."""
        names = self._labelled.names.copy()
        return pd.Series(self._labelled.fit.parameters.boundary[: len(names)].copy(), names)


class LikelihoodResults(UserResults):
    """A fitted `Likelihood`."""

    def _replica(self) -> Replica:
        return UserReplica(self._labelled.fit)


class HLikelihoodResults(UserResults, VarianceResults):
    """A fitted `HLikelihood`."""

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        model = self._labelled.fit.mixed.model
        return super().information_criteria + np.array([0, 0, 2 * (model.p - model.mean_size)])

    @property
    def _sample_size(self) -> float:
        """PROC NLMIXED counts the groups."""
        return len(self.model.layouts[0].levels) if self.model.convention == "sas" else self.nobs

    def _replica(self) -> NoReturn:
        raise ValueError(
            "An HLikelihood holds its data inside your function, so they can be neither drawn nor "
            "resampled. Give hm.study() a function that does so and builds the model."
        )
