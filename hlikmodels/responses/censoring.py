"""The weights of the Fine-Gray model."""

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.responses.risk_sets import CensoringWeights
from hlikmodels.responses.timeline import Timeline, ratio


class Censoring:
    """The Kaplan-Meier estimate G of staying uncensored, within each stratum."""

    def __init__(
        self, stop: Floats, censored: Bools, strata: Ints | None, weights: Floats | None
    ) -> None:
        self.line = line = Timeline.of(dense_rank(stop), None, strata)
        self.weights = np.ones(len(stop)) if weights is None else weights
        self.censored, self.at_risk = censored, line.at_risk(self.weights)
        self.hazard = ratio(line.total(censored * self.weights), self.at_risk)

    def censoring_weights(self, competing: Bools, right_continuous: bool) -> CensoringWeights:
        """Keep the `competing` rows at risk with weight G(t)/G(Tᵢ), or G just before each."""
        runs = self.line.runs
        curve = runs.accumulate(np.maximum(1 - self.hazard, 0), np.multiply)
        G = (curve if right_continuous else runs.previous(curve, 1.0))[self.line.exit]
        return CensoringWeights(ratio(1.0 * competing, G), G, right_continuous)
