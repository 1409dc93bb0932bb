"""When rows are at risk, and the weights that keep them so in the Fine-Gray model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.responses.timeline import Timeline, ratio


@dataclass(frozen=True)
class CensoringWeights:
    """Rows that stay in later risk sets with a fading weight, as in the Fine-Gray model.

    At the time of event row e, later than its own, row i has ``weight[i] * G[e]``. G is the
    chance of staying uncensored just before that time, or if `right_continuous` at it.
    """

    weight: Floats
    G: Floats
    right_continuous: bool = False


@dataclass(frozen=True)
class FollowUp:
    """Rows at risk over (start, stop], some of which end in an event.

    With several `causes`, each array holds the data's rows once for each.
    """

    stop: Floats
    event: Bools
    start: Floats | None = None
    strata: Ints | None = None
    weights: Floats | None = None
    censoring_weights: CensoringWeights | None = None
    causes: int = 1

    @cached_property
    def events(self) -> Floats:
        """Each row's `event`, times its weight."""
        return self.event * (1.0 if self.weights is None else self.weights)


class Censoring:
    """The Kaplan-Meier estimate G of staying uncensored, within each stratum.

    A row that has neither an event nor a `competing` failure is censored.
    """

    def __init__(self, data: FollowUp, competing: Bools) -> None:
        self.data, self.competing, self.censored = data, competing, ~(data.event | competing)
        self.line = line = Timeline.of(dense_rank(data.stop), None, data.strata)
        self.weights = np.ones(len(data.stop)) if data.weights is None else data.weights
        self.at_risk = line.at_risk(self.weights)
        self.hazard = ratio(line.total(self.censored * self.weights), self.at_risk)

    def weighted(self, right_continuous: bool) -> FollowUp:
        """Keep the competing rows at risk with weight G(t)/G(Tᵢ), or G just before each."""
        runs = self.line.runs
        curve = runs.accumulate(np.maximum(1 - self.hazard, 0), np.multiply)
        G = (curve if right_continuous else runs.previous(curve, 1.0))[self.line.exit]
        fading = CensoringWeights(ratio(1.0 * self.competing, G), G, right_continuous)
        return replace(self.data, censoring_weights=fading)
