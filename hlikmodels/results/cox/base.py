"""The state of a fitted Cox model that its predictions and diagnostics share."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Design, Grouping, Rows, Survival
from hlikmodels.inference.survival.concordance import concordance
from hlikmodels.inference.survival.hazard import Hazard
from hlikmodels.responses.cox import FollowUp
from hlikmodels.responses.risk_sets import CensoringWeights
from hlikmodels.results.regression import RegressionResults


class CoxBase(RegressionResults):
    """A regression on risk sets, with any frailties at their predicted values."""

    @property
    def n_events(self) -> int:
        """The number of events, unweighted."""
        return int(np.count_nonzero(self._outcome.status))

    @property
    def _outcome(self) -> Survival:
        return self._design.survival

    @property
    def _hazard(self) -> Hazard:
        return self._predictions.requests.hazard  # type: ignore

    @staticmethod
    def _strata_of(rows: Rows) -> Ints:
        return np.zeros(len(rows.kept), np.intp) if rows.strata is None else rows.strata.codes


def codes_of(grouping: Grouping | None) -> Ints | None:
    """Return each row's group, if there are groups."""
    return None if grouping is None else grouping.codes


def follow_up_of(design: Design, censoring_weights: CensoringWeights | None = None) -> FollowUp:
    """Describe who is at risk when."""
    ends, strata = design.survival, codes_of(design.strata)
    return FollowUp(
        ends.stop, ends.status > 0, ends.start, strata, design.weights, censoring_weights
    )


def concordance_of(design: Design, score: Floats, stop: Floats, status: Ints) -> pd.Series:
    """Label the concordance of a risk `score`, with the design's strata, weights and clusters."""
    strata, cluster = codes_of(design.strata), codes_of(design.cluster)
    found = concordance(score, stop, status, design.survival.start, strata, design.weights, cluster)
    return pd.Series(asdict(found), dtype=float)
