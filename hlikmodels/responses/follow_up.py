"""When rows are at risk, and the weights that keep them so in the Fine-Gray model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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

    def with_censoring(self, competing: Bools, right_continuous: bool) -> Self:
        """Keep the `competing` rows at risk, by the censoring curve of these rows."""
        curve = Censoring(self.stop, ~(self.event | competing), self.strata, self.weights)
        return replace(self, censoring_weights=curve.censoring_weights(competing, right_continuous))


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
