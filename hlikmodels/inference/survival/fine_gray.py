"""What estimating the weights of the Fine-Gray model adds to its sandwich."""

from dataclasses import dataclass

import numpy as np

from hlikmodels._arrays import group_sums
from hlikmodels._typing import Floats
from hlikmodels.engine.problem import RegressionPoint
from hlikmodels.engine.spec import Sandwich
from hlikmodels.responses.base import Derivatives
from hlikmodels.responses.fading import censoring_hazard
from hlikmodels.responses.follow_up import Censoring
from hlikmodels.responses.partial import PartialDerivatives
from hlikmodels.responses.timeline import ratio


@dataclass(frozen=True, kw_only=True)
class FineGraySandwich(Sandwich):
    """A sandwich that allows for the estimation of the `censoring`.

    With `unit_counts`, a row's weight is a number of independent rows. With delayed entry the
    weights are taken as known, as in a Cox fit to the rows of survival's ``finegray``.
    """

    censoring: Censoring

    def scores(self, point: RegressionPoint, along: Floats) -> Floats:
        scores = self.row_scores(point.derivatives, point.regression.compact @ along)
        if self.unit_counts is not None:
            return scores * ratio(1.0, np.sqrt(self.unit_counts))[:, None]
        return group_sums(self.cluster, scores, int(self.cluster.max()) + 1)

    def row_scores(self, derivatives: Derivatives, moves: Floats) -> Floats:
        assert isinstance(derivatives, PartialDerivatives)
        scores = derivatives.score_residuals(moves)
        if self.censoring.data.start is None:
            for group in range(len(self.censoring.by_group)):
                scores += self._influence(derivatives, moves, group)
        return scores

    def _influence(self, derivatives: PartialDerivatives, X: Floats, group: int) -> Floats:
        """Return what each row adds to the score through one group's G: Fine and Gray's ψ.

        A censoring at u lowers the weight of each competing failure before u in each risk set from
        u on. The sum over those pairs gains a failure's whole row of them as u passes it, and
        loses a risk set's whole column as u passes that.
        """
        censoring, sets = self.censoring, derivatives.exposure.sets
        line, weights = censoring.line, censoring.by_group[group]
        at_risk, hazard = censoring_hazard(line, weights, censoring.censored)
        by_row, by_cell = derivatives.layer_scores(slice(1 + group, None, len(sets.layers)), X)

        places = np.zeros(sets.size, np.intp)
        places[sets.join[sets.event]] = line.exit[sets.event]
        places[sets.survivor_cells] = places[sets.event_cells]
        changes = group_sums(line.exit, by_row, len(line.time))
        changes -= group_sums(places, by_cell, len(line.time))
        slopes = line.runs.accumulate(changes)
        slopes -= changes
        slopes *= ratio(1.0, at_risk)[:, None]
        influence = slopes.take(line.exit, axis=0)
        influence *= censoring.censored[:, None]
        compensator = line.runs.accumulate(slopes * hazard[:, None])
        influence -= compensator.take(line.exit, axis=0)
        influence *= weights[:, None]
        return influence
