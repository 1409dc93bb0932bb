"""Results of the Fine-Gray model, and of competing risks with imputed causes."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.results.competing.base import Causes
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.cox.model import CoxResults, FrailtyResults
from hlikmodels.results.pooling import PooledResults
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CompetingReplica


class FineGrayResults(CoxResults, Causes):
    """A fitted model of one cause's subdistribution hazard.

    Hazards and their ratios are the subdistribution's. `survival_function` is one minus the
    cumulative incidence, so it counts those who failed of another cause as survivors.
    """

    def tie_sensitivity(self, ties: Any = ("breslow", "efron")) -> pd.DataFrame:
        """Refit under Breslow's and Efron's methods, as `CoxResults.tie_sensitivity` does."""
        return super().tie_sensitivity(ties)

    @cached_property
    def _concordance(self) -> pd.Series:
        """Wolbers's: whoever failed of another cause outlives every event."""
        outcome = self._outcome
        competing = self.model.outcome.status * (outcome.status == 0) > 0
        stop = np.where(competing, outcome.stop.max() + 1, outcome.stop)
        return concordance_of(self.model.design, self._ranking, stop, outcome.status)

    def _replica(self) -> Replica:
        return CompetingReplica(self)


class FineGrayFrailtyResults(FineGrayResults, FrailtyResults):
    """A fitted Fine-Gray model with random effects."""


class ImputedCauseResults(Causes, PooledResults):
    """Fits of competing risks, one for each imputation of the unknown causes, pooled."""
