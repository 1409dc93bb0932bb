"""The marginal likelihood of tied events: the sum over their orderings."""

from copy import copy

import numpy as np

from hlikmodels._arrays import as_dense, by_row, group_sums, row_dots
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.base import Derivatives, Predictors
from hlikmodels.responses.cox import Efron, RiskSetResponse
from hlikmodels.responses.follow_up import FollowUp
from hlikmodels.responses.partial import Denominators, PartialDerivatives, RiskSetDerivatives
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import Exposure
from hlikmodels.responses.tie_integrals import TieIntegrals


class MarginalTies(RiskSetResponse):
    """The chance that the tied events come first, in any order."""

    ties_compete = False

    def __init__(self, follow_up: FollowUp) -> None:
        super().__init__(follow_up)
        sets = self.sets
        self.single = sets.deaths == 1
        # A tied set that leaves no survivor comes first for certain.
        survivors = Exposure(sets, sets.layers).totals()[sets.survivor_cells]
        self.tied = ~self.single & (survivors > 0.5)
        in_tie = np.isin(sets.join, sets.event_cells[self.tied])
        self.tied_rows = np.flatnonzero(in_tie & sets.event)
        self.tie_of = np.searchsorted(sets.event_cells[self.tied], sets.join[self.tied_rows])
        self.single_events = self.events * np.isin(sets.join, sets.event_cells[self.single])

    def with_hazard(self) -> Efron:
        return Efron(self.follow_up)

    def derivatives(self, predictors: Predictors) -> RiskSetDerivatives:
        return _MarginalDerivatives(self, predictors[0])


class _MarginalDerivatives(RiskSetDerivatives):
    emphasis: Floats | float = 1.0  # of each tied event's time

    def __init__(self, response: MarginalTies, eta: Floats) -> None:
        self.response, self.eta = response, eta
        sets, rows, tie_of = response.sets, response.tied_rows, response.tie_of
        exposure, totals, shift = expose(sets, eta)
        shift = np.broadcast_to(shift, len(sets.deaths))
        self.cells = sets.survivor_cells[response.tied]
        totals[self.cells] = np.maximum(totals[self.cells], 1e-100)
        self.survivors = totals[self.cells]
        log_survivors = np.log(self.survivors) + shift[response.tied]
        self.ties = TieIntegrals(eta[rows] - log_survivors[tie_of], tie_of, len(self.cells))

        # To first order a tied set is a fractional number of events facing its survivors.
        count = response.single.astype(float)
        count[response.tied] = np.bincount(tie_of, self.ties.slopes, len(self.cells))
        used = response.single | response.tied
        events = response.single_events.copy()
        events[rows] = self.ties.slopes
        log_numerator = response.single_events @ eta - shift @ response.single
        log_numerator += count[response.tied] @ np.log(self.survivors) + self.ties.loglike
        denominators = Denominators(sets.survivor_cells[used], sets.size, count[used].clip(1e-300))
        self.partial = PartialDerivatives(exposure, totals, denominators, events)
        self.loglike = float(log_numerator + self.partial.loglike)
        self.gradient, self.weights = self.partial.gradient, self.partial.weights

    def _centred(self, U: Floats) -> Floats:
        means = self.partial.exposure.sums(U)[self.cells] / self.survivors[:, None]
        return as_dense(U[self.response.tied_rows]) - means[self.response.tie_of]

    def information(self, X: Matrix) -> Floats:
        centred = self._centred(X)
        tied = (centred.T * self.emphasis) @ self.ties.curvature(centred)
        return self.partial.information(X) + tied

    def _through_survivors(self, by_event: Floats) -> Floats:
        """Share each tied set's sum of `by_event` among its survivors, in proportion to risk."""
        totals = group_sums(self.response.tie_of, by_event, len(self.cells))
        by_cell = np.zeros((self.response.sets.size, *totals.shape[1:]))
        by_cell[self.cells] = totals / by_row(self.survivors, totals)
        return self.partial.exposure.spread(by_cell)

    def curvature(self, U: Floats) -> Floats:
        matrix = U.reshape(len(U), -1)
        tied = self.ties.curvature(self._centred(matrix))
        product = self.partial.curvature(matrix) - self._through_survivors(tied)
        product[self.response.tied_rows] += tied
        return product.reshape(U.shape)

    def trace_gradient(self, F: Floats) -> Floats:
        # The trace is `partial`'s, plus that of the tied sets' curvature in the centred rows of F.
        rows, centred = self.response.tied_rows, self._centred(F)
        means, squares = F[rows] - centred, row_dots(F, F)[:, None]
        variances = (squares[rows] - self._centred(squares))[:, 0] - row_dots(means, means)
        by_x = self.ties.trace_gradient(centred)
        by_x -= self.ties.curvature(variances[:, None])[:, 0]  # as `partial`'s counts move
        by_mean = -2 * self.ties.curvature(centred)
        slopes = self.partial.trace_gradient(F) + row_dots(F, self._through_survivors(by_mean))
        slopes -= self._through_survivors(by_x + row_dots(by_mean, means))
        slopes[rows] += by_x
        return slopes

    def weighted(self, by_cell: Floats) -> Derivatives:
        other = copy(self)
        other.partial = self.partial.weighted(by_cell)
        other.gradient = other.partial.gradient
        other.emphasis = by_cell[self.cells][self.response.tie_of]
        return other

    def schoenfeld_residuals(self, X: Floats, events: Ints) -> Floats:
        residuals = self.partial.schoenfeld_residuals(X, np.arange(len(X)))
        residuals[self.response.tied_rows] = self._centred(X)
        return (residuals * self.partial.events[:, None])[events]

    def score_residuals(self, X: Floats) -> Floats:
        residuals = self.partial.score_residuals(X)
        rows = self.response.tied_rows
        residuals[rows] += self.ties.slopes[:, None] * (self._centred(X) - X[rows])
        return residuals
