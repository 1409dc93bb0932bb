"""The marginal likelihood of tied events: the sum over their orderings, by quadrature.

With S the total risk of the survivors, a tied set fails first with probability
∫ Π (1 − exp(−t · risk / S)) exp(−t) dt. The integral is taken in log t, where it is log-concave.
"""

from copy import copy

import numpy as np
from scipy.sparse import csc_array
from scipy.special import exprel, logsumexp

from hlikmodels._arrays import as_dense, blocks, group_sums
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.responses.base import NO_PARAMETERS, Expansion, differenced_trace_gradient
from hlikmodels.responses.cox import FollowUp, RiskSetResponse
from hlikmodels.responses.partial import Denominators, PartialExpansion, RiskSetExpansion
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import Exposure

# The trapezoid rule, in standard deviations from the mode. Either tail may be exponential.
_GRID = np.linspace(-11, 11, 67)
_NODES = 4 * np.sinh(_GRID / 4)
_LOG_WEIGHTS = np.log(np.cosh(_GRID / 4) * (_GRID[1] - _GRID[0]))


class MarginalTies(RiskSetResponse):
    """The chance that the tied events come first, in any order."""

    ties_compete = False

    def __init__(self, follow_up: FollowUp) -> None:
        super().__init__(follow_up)
        sets = self.sets
        self.single = sets.deaths == 1
        # A tied set that leaves no survivor comes first for certain.
        survivors = Exposure(sets, self.layers).totals()[sets.survivor_cells]
        self.tied = ~self.single & (survivors > 0.5)
        in_tie = np.isin(sets.join, sets.event_cells[self.tied])
        self.tied_rows = np.flatnonzero(in_tie & sets.event)
        self.tie_of = np.searchsorted(sets.event_cells[self.tied], sets.join[self.tied_rows])
        self.single_events = self.events * np.isin(sets.join, sets.event_cells[self.single])

    def at(self, eta: Floats, own: Floats = NO_PARAMETERS) -> Expansion:
        return _MarginalExpansion(self, eta)


class _MarginalExpansion(RiskSetExpansion):
    emphasis: Floats | float = 1.0  # of each tied event's time

    def __init__(self, response: MarginalTies, eta: Floats) -> None:
        self.response, self.eta = response, eta
        sets, rows, tie_of = response.sets, response.tied_rows, response.tie_of
        exposure, totals, shift = expose(sets, response.layers, eta)
        shift = np.broadcast_to(shift, len(sets.deaths))
        self.cells = sets.survivor_cells[response.tied]
        totals[self.cells] = np.maximum(totals[self.cells], 1e-100)
        self.survivors = totals[self.cells]
        log_survivors = np.log(self.survivors) + shift[response.tied]
        self.ties = _Integrals(eta[rows] - log_survivors[tie_of], tie_of, len(self.cells))

        # To first order a tied set is a fractional number of events facing its survivors.
        count = response.single.astype(float)
        count[response.tied] = np.bincount(tie_of, self.ties.slopes, len(self.cells))
        used = response.single | response.tied
        events = response.single_events.copy()
        events[rows] = self.ties.slopes
        log_numerator = response.single_events @ eta - shift @ response.single
        log_numerator += count[response.tied] @ np.log(self.survivors) + self.ties.loglike
        denominators = Denominators(
            sets.survivor_cells[used], sets.size, np.maximum(count[used], 1e-300)
        )
        self.partial = PartialExpansion(exposure, totals, denominators, events, log_numerator)
        self.loglike = self.partial.loglike
        self.gradient, self.weights = self.partial.gradient, self.partial.weights

    def _centred(self, U: Floats) -> Floats:
        means = self.partial.exposure.sums(U)[self.cells] / self.survivors[:, None]
        return as_dense(U[self.response.tied_rows]) - means[self.response.tie_of]

    def information(self, X: Matrix) -> Floats:
        centred = self._centred(X)
        tied = (centred.T * self.emphasis) @ self.ties.curvature(centred)
        return self.partial.information(X) + tied

    def curvature(self, U: Floats) -> Floats:
        matrix, response = U.reshape(len(U), -1), self.response
        tied = self.ties.curvature(self._centred(matrix))
        by_cell = np.zeros((response.sets.size, matrix.shape[1]))
        by_cell[self.cells] = group_sums(response.tie_of, tied, len(self.cells))
        by_cell[self.cells] /= self.survivors[:, None]
        product = self.partial.curvature(matrix) - self.partial.exposure.spread(by_cell)
        product[response.tied_rows] += tied
        return product.reshape(U.shape)

    def trace_gradient(self, F: Floats) -> Floats:
        return differenced_trace_gradient(self.response.at, self.eta, F)

    def weighted(self, by_cell: Floats) -> Expansion:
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


class _Integrals:
    """The log-probabilities of all tied sets, as functions of x = log(risk / S) of their events."""

    def __init__(self, x: Floats, tie_of: Ints, ties: int) -> None:
        centre, spread = _locate(x, tie_of, ties)
        log_t = centre[:, None] + spread[:, None] * _NODES
        log_terms = log_t - np.exp(log_t) + _LOG_WEIGHTS + np.log(spread)[:, None]
        slopes = np.empty((len(x), len(_NODES)))
        parts = list(blocks(len(_NODES), len(x), 1 << 20))
        for nodes in parts:
            hazard = _hazard(x[:, None] + log_t[tie_of, nodes])
            log_terms[:, nodes] += group_sums(tie_of, np.log(-np.expm1(-hazard)), ties)
            slopes[:, nodes] = 1 / exprel(hazard)
        log_integrals = logsumexp(log_terms, axis=1)
        self.loglike = log_integrals.sum()
        posterior = np.exp(log_terms - log_integrals[:, None])

        self.slopes, self.bends = np.zeros((2, len(x)))
        for nodes in parts:
            weighted = posterior[tie_of, nodes] * slopes[:, nodes]
            hazard = _hazard(x[:, None] + log_t[tie_of, nodes])
            self.slopes += weighted.sum(axis=1)
            self.bends += (weighted * (hazard + slopes[:, nodes] - 1)).sum(axis=1)
        for nodes in parts:
            slopes[:, nodes] -= self.slopes[:, None]
            slopes[:, nodes] *= np.sqrt(posterior[tie_of, nodes])
        positions = (tie_of[:, None] * len(_NODES) + np.arange(len(_NODES))).ravel()
        self.deviations = csc_array(
            (slopes.ravel(), positions, np.arange(0, slopes.size + 1, len(_NODES))),
            shape=(ties * len(_NODES), len(x)),
        )

    def curvature(self, U: Floats) -> Floats:
        """Apply the negative Hessian in x: the mean bend less the covariance of the slopes."""
        product = self.bends[:, None] * U
        for columns in blocks(U.shape[1], self.deviations.shape[0], 1 << 22):
            product[:, columns] -= self.deviations.T @ (self.deviations @ U[:, columns])
        return product


def _hazard(log_hazard: Floats) -> Floats:
    return np.exp(np.clip(log_hazard, -700, 6.5))  # beyond e^6.5, failure is certain


def _locate(x: Floats, tie_of: Ints, ties: int) -> tuple[Floats, Floats]:
    """Find each integrand's mode and standard deviation in log t, by Newton steps in a bracket."""
    low, high = np.zeros(ties), np.log1p(np.bincount(tie_of, minlength=ties))
    centre = high
    for _ in range(40):
        hazard = _hazard(x + centre[tie_of])
        slopes = 1 / exprel(hazard)
        rise = 1 + np.bincount(tie_of, slopes, ties) - np.exp(centre)
        bend = np.exp(centre) + np.bincount(tie_of, slopes * (hazard + slopes - 1), ties)
        if not (np.abs(rise) > 1e-6 * np.sqrt(bend)).any():
            break
        low, high = np.where(rise > 0, centre, low), np.where(rise > 0, high, centre)
        newton = centre + rise / bend
        centre = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return centre, bend**-0.5
