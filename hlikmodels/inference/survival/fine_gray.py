"""The weights of the Fine-Gray model, and what estimating them adds to its sandwich."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._arrays import dense_rank, group_sums
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.engine.spec import Sandwich
from hlikmodels.inference.nonparametric.timeline import Timeline, ratio
from hlikmodels.responses.partial import PartialDerivatives
from hlikmodels.responses.risk_sets import CensoringWeights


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
        return CensoringWeights(ratio(1.0 * competing, G), G)

    def influence(self, derivatives: PartialDerivatives, X: Floats) -> Floats:
        """Return what each row adds to the score through G: Fine and Gray's ψ.

        A censoring at u lowers the weight of each competing failure before u in each risk set from
        u on. The sum over those pairs gains a failure's whole row of them as u passes it, and
        loses a risk set's whole column as u passes that.
        """
        line, exposure, sets = self.line, derivatives.exposure, derivatives.exposure.sets
        censoring_weights = exposure.part(slice(1, None, 2))
        jumps = derivatives.denominators.attribute(derivatives.increments)
        means = derivatives.couple(exposure.sums(X))  # times the jumps
        by_row = X * censoring_weights.expected(jumps)[:, None]
        by_row -= censoring_weights.spread(means)
        by_cell = censoring_weights.sums(X) * jumps[:, None]
        by_cell -= means * censoring_weights.totals()[:, None]

        places = np.zeros(sets.size, np.intp)
        places[sets.join[sets.event]] = line.exit[sets.event]
        places[sets.survivor_cells] = places[sets.event_cells]
        changes = group_sums(line.exit, by_row, len(line.time))
        changes -= group_sums(places, by_cell, len(line.time))
        slopes = line.runs.accumulate(changes)
        slopes -= changes
        slopes *= ratio(1.0, self.at_risk)[:, None]
        influence = slopes.take(line.exit, axis=0)
        influence *= self.censored[:, None]
        influence -= line.runs.accumulate(slopes * self.hazard[:, None]).take(line.exit, axis=0)
        influence *= self.weights[:, None]
        return influence


@dataclass(frozen=True, kw_only=True)
class FineGraySandwich(Sandwich):
    """A sandwich that allows for the estimation of the `censoring`.

    With `unit_counts`, a row's weight is a number of independent rows.
    """

    censoring: Censoring

    def scores(self, point: RegressionPoint, along: Floats) -> Floats:
        assert isinstance(point.derivatives, PartialDerivatives)
        columns = point.regression.compact @ along
        scores = point.derivatives.score_residuals(columns)
        scores += self.censoring.influence(point.derivatives, columns)
        if self.unit_counts is not None:
            return scores * ratio(1.0, np.sqrt(self.unit_counts))[:, None]
        return group_sums(self.cluster, scores, int(self.cluster.max()) + 1)
