"""Cox's partial likelihood, with covariates that are functions of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from hlikmodels._arrays import as_dense, row_dots, sparse_rows, weighted_gram
from hlikmodels._typing import Bools, Floats, Ints, Matrix
from hlikmodels.responses.base import DIRECTION_TOLERANCE, Derivatives, Predictors, Response
from hlikmodels.responses.cox import Breslow, Efron
from hlikmodels.responses.event_draws import ChangingClock, HazardDraws
from hlikmodels.responses.partial import Denominators, PartialDerivatives
from hlikmodels.responses.time_covariates import TimeCovariates
from hlikmodels.responses.timed_exposure import Moments, TimedExposure, expose_in_time
from hlikmodels.responses.timed_sets import Direction, TimedSets

_FEW_FEATURES = 4


@dataclass(frozen=True)
class Packing:
    """How η holds the coefficients γ of the covariates, so that it is still linear in β.

    Each row's entry is its predictor when its covariates are at their `reference` values, which
    lets the columns of X show their size and their leverage. Then comes γ times the `scales`, and
    last an origin from which those are measured, so that adding a constant to η changes nothing.
    """

    reference: Floats
    scales: Floats

    @classmethod
    def around(cls, reference: Floats) -> Self:
        sizes = np.sqrt(np.mean(reference**2, axis=0))
        return cls(reference, np.exp2(np.frexp(sizes)[1]))  # by which division is exact

    def design(self, X: Floats, columns: Ints) -> Floats:
        """Return the matrix that takes β to η, where γ is at the `columns` of X."""
        n, packed = len(X), np.pad(X, [(0, len(columns) + 1), (0, 0)], "edge")
        packed[:n, columns], packed[n:, columns] = self.reference, 0
        packed[n + np.arange(len(columns)), columns] = self.scales
        return packed

    def pack(self, constant: Floats, gamma: Floats) -> Floats:
        """Undo `unpack`."""
        tail = (gamma.T * self.scales).T
        return np.concatenate([constant + self.reference @ gamma, tail, 0 * tail[:1]])

    def unpack(self, eta: Matrix) -> Direction:
        """Return the constant part of each row's predictor, and γ; for a vector or for columns."""
        eta, n = as_dense(eta), len(self.reference)
        gamma = ((eta[n:-1] - eta[-1]).T / self.scales).T
        return eta[:n] - self.reference @ gamma, gamma

    def slopes(self, by_row: Floats, by_gamma: Floats) -> Floats:
        """Apply the transpose of `unpack`."""
        tail = ((by_gamma - self.reference.T @ by_row).T / self.scales).T
        return np.concatenate([by_row, tail, -tail.sum(axis=0, keepdims=True)])


class VaryingHazards(Response):
    """The likelihood of a `plain` response, whose predictors gain ``covariates(t) @ γ``."""

    predictors = Efron.predictors
    shift_invariant = unitless = True
    survives_sampling = False
    curvature_growth = 1.0

    def __init__(
        self,
        plain: Efron,
        covariates: TimeCovariates,
        packing: Packing | None = None,
        escapes: Sequence[Direction] = (),
    ) -> None:
        self.plain, self.covariates = plain, covariates
        self.timed = TimedSets(plain.sets, covariates, escapes)
        self.packing = packing or Packing.around(self.timed.last)
        self.n, self.causes, self.tail = plain.n, plain.causes, covariates.size + 1
        self.sets, self.follow_up, self.splits_ties = plain.sets, plain.follow_up, plain.splits_ties
        self.events, self.event_counts = plain.events, np.pad(plain.events, (0, self.tail))
        self.baseline_strata = plain.baseline_strata
        self.is_censoring_weighted = plain.is_censoring_weighted

    def derivatives(self, predictors: Predictors) -> "VaryingDerivatives":
        eta, gamma = self.packing.unpack(predictors[0])
        # What is not finite would send the sums down their slowest path, to no purpose.
        is_finite = np.isfinite(predictors[0]).all()
        exposure = expose_in_time(
            self.timed, eta if is_finite else np.zeros(self.n), np.where(is_finite, gamma, 0)
        )
        below = self.plain.denominators
        found = VaryingDerivatives(self, exposure, exposure.totals(), below, self.plain.events)
        numerators = self.plain.events @ (eta + self.timed.last @ gamma)
        found.eta = predictors[0]
        found.loglike += float(numerators - below.totals @ exposure.shift) if is_finite else np.nan
        return found

    def with_hazard(self) -> Self:
        return self

    def hazard_at(self, eta: Floats) -> tuple[PartialDerivatives, Floats]:
        found = self.derivatives([eta])
        return found, found.exposure.shift

    def breslow(self) -> Self:
        return self._of(Breslow(self.follow_up), self.timed.escapes)

    def _of(self, plain: Efron, escapes: Sequence[Direction] = ()) -> Self:
        return type(self)(plain, self.covariates, self.packing, escapes)

    def take(self, rows: Ints, copies: Ints | None = None) -> Self:
        packing = replace(self.packing, reference=self.packing.reference[rows])
        return type(self)(self.plain.take(rows, copies), self.covariates.take(rows), packing)

    def reweighted(self, factors: Floats) -> Self:
        return self._of(self.plain.reweighted(factors))

    def with_outcome(self, outcome: tuple[Floats, Ints]) -> Self:
        return self._of(self.plain.with_outcome(outcome))

    def sampler(self, fitted: Predictors) -> HazardDraws:
        found, shift = self.hazard_at(fitted[0])
        logs = np.log(found.denominators.added(found.increments)) - shift
        clock = ChangingClock(self.follow_up, self.sets, logs, self._log_risks)
        return HazardDraws(self.follow_up, clock)

    def _log_risks(self, eta: Floats) -> Callable[[Ints, Ints, Bools], Floats]:
        """Return what gives them for some rows at some event times, wherever they are `inside`."""
        constant, gamma = self.packing.unpack(eta)

        def logs(rows: Ints, events: Ints, inside: Bools) -> Floats:
            z = self.covariates.table(rows, self.sets.times[events], inside)
            centres = self.timed.centres[events] @ gamma
            return constant[rows] + np.tensordot(gamma, z, 1) - centres[:, None]

        return logs

    @property
    def why_no_sample(self) -> str:
        for each in self.covariates.functions:
            if each.needs_risk_sets:
                return f"{each.name} depends on who else is at risk. Use bootstrap(kind='cases')"
        return self.plain.why_no_sample

    def columns(self, outcome: tuple[Floats, Ints]) -> dict[str, NDArray]:
        return self.plain.columns(outcome)

    def higher_weights(self, at: Derivatives, predictors: Predictors) -> tuple[Floats, Floats]:
        return at.weights[: self.n], at.weights[: self.n]

    def _constant_part(self, direction: Floats) -> Floats | None:
        """Return how the rows move along a `direction`, if that is the same at all times."""
        by_row, gamma = self.packing.unpack(direction)
        is_still = np.abs(gamma * self.packing.scales).max() < DIRECTION_TOLERANCE / 100
        return by_row if is_still and not self.timed.escapes else None

    def violated_constraints(self, direction: Floats, most: int) -> csr_array:
        if (by_row := self._constant_part(direction)) is not None:
            pairs = self.plain.violated_constraints(by_row, most)
            if not pairs.shape[0]:
                return csr_array((0, len(direction)))
        events, rivals, gaps = self.timed.overtaken(self.packing.unpack(direction), most)
        signs = np.tile([1.0, -1.0], len(events))
        pairs = sparse_rows(np.column_stack([events, rivals]), signs, self.n)
        tail = (gaps - pairs @ self.packing.reference) / self.packing.scales
        return csr_array(hstack([pairs, csr_array(np.column_stack([tail, -tail.sum(axis=1)]))]))

    def limit(self, direction: Floats) -> Self:
        is_apart = not any(each.needs_risk_sets for each in self.covariates.functions)
        if is_apart and (by_row := self._constant_part(direction)) is not None:
            return self._of(self.plain.limit(by_row))
        return self._of(self.plain, [*self.timed.escapes, self.packing.unpack(direction)])


class VaryingDerivatives(PartialDerivatives):
    """Their matrices have a row for each entry of η, but residuals have one for each row."""

    exposure: TimedExposure
    eta: Floats

    def __init__(
        self,
        response: VaryingHazards,
        exposure: TimedExposure,
        totals: Floats,
        denominators: Denominators,
        events: Floats,
    ) -> None:
        self.response, self.packing = response, response.packing
        self.exposure, self.denominators, self.events = exposure, denominators, events
        self.totals, self.sizes = totals, denominators.interpolate(totals)
        self.increments = denominators.count / self.sizes
        self.loglike = -float(denominators.count @ np.log(self.sizes))
        self._hazard = denominators.attribute(self.increments)

    @cached_property
    def _expected(self) -> Floats:
        return self.exposure.expected(self._hazard)

    @cached_property
    def _moments(self) -> Moments:
        return self.exposure.moments(self._hazard)

    @cached_property
    def weights(self) -> Floats:  # type: ignore[override]
        return np.pad(self._expected, (0, self.response.tail))

    @cached_property
    def gradient(self) -> Floats:  # type: ignore[override]
        score = self.events @ self.response.timed.last - self._hazard @ self._moments.by_cell
        return self.packing.slopes(self.events - self._expected, score)

    def _sums(self, U: Floats, G: Floats) -> Floats:
        sums, used = self._moments.by_cell @ G, U.any(axis=0)
        if used.any():
            sums[:, used] += self.exposure.sums(U[:, used])
        return sums

    def sums(self, X: Matrix) -> Floats:
        return self._sums(*self.packing.unpack(X))

    def curvature(self, U: Floats) -> Floats:
        moments, (rows, G) = self._moments, self.packing.unpack(U.reshape(len(U), -1))
        V = self.couple(self._sums(rows, G))
        by_row = self._expected[:, None] * rows + moments.by_row @ G - self.exposure.spread(V)
        by_gamma = moments.by_row.T @ rows + moments.gram @ G - moments.by_cell.T @ V
        return self.packing.slopes(by_row, by_gamma).reshape(U.shape)

    def information(self, X: Matrix) -> Floats:
        moments, (U, G) = self._moments, self.packing.unpack(X)
        cross = U.T @ moments.by_row @ G
        gross = weighted_gram(U, self._expected) + cross + cross.T + G.T @ moments.gram @ G
        return gross - self.coupled_information(self._sums(U, G))

    def blocks_of_information(self, X: Matrix, Zt: csr_array) -> tuple[Floats, Floats]:
        return Derivatives.blocks_of_information(self, X, Zt)

    def trace_gradient(self, F: Floats) -> Floats:
        U, G = self.packing.unpack(F)
        sums, jumps = self._sums(U, G), np.zeros(self.denominators.size)
        if self.overlap is not None:
            at, before = self.denominators.overlapping
            jumps[at] = row_dots(*[sums[at] - sums[before]] * 2)
        level = 2 * self.squared_means(row_dots(sums, sums), jumps)
        level -= self.couple(self.exposure.squares(U, G))
        return self.packing.slopes(
            *self.exposure.skews(U, G, self._hazard, self.couple(sums), level)
        )

    def third(self, direction: Floats) -> float:
        """With many features, four values of the likelihood cost far less than the exact sums."""
        parts = self.response.timed.separated
        if parts is None or parts.features.shape[1] <= _FEW_FEATURES:
            return super().third(direction)
        step = 0.05 / np.ptp(direction)
        at = [self.response.derivatives([self.eta + k * step * direction]) for k in (-2, -1, 1, 2)]
        return float(np.dot([0.5, -1, 1, -0.5], [each.loglike for each in at])) / step**3

    def apart(self, X: Matrix) -> tuple[Matrix, Floats]:
        return X[: self.response.n], np.maximum(self._expected, 0)

    def weighted(self, by_cell: Floats) -> "VaryingDerivatives":
        return VaryingDerivatives(self.response, self.exposure, self.totals, *self.scaled(by_cell))

    def _at_events(self, U: Floats, G: Floats, sums: Floats) -> Floats:
        """Return each row's last move, less the mean of its risk set then."""
        means = self.event_means(sums)[self.exposure.sets.join]
        return U + self.response.timed.last @ G - means

    def schoenfeld_residuals(self, X: Floats, events: Ints) -> Floats:
        U, G = self.packing.unpack(X)
        return self._at_events(U, G, self._sums(U, G))[events]

    def score_residuals(self, X: Floats) -> Floats:
        U, G = self.packing.unpack(X)
        sums = self._sums(U, G)
        residuals = self.exposure.spread(self.couple(sums)) - self._moments.by_row @ G
        residuals -= self._expected[:, None] * U
        return residuals + self.events[:, None] * self._at_events(U, G, sums)

    def layer_scores(self, layers: slice, X: Floats) -> tuple[Floats, Floats]:
        (U, G), part, hazard = self.packing.unpack(X), self.exposure.part(layers), self._hazard
        means, moments = self.couple(self._sums(U, G)), part.moments(hazard)
        by_row = U * part.expected(hazard)[:, None] + moments.by_row @ G - part.spread(means)
        by_cell = (part.sums(U) + moments.by_cell @ G) * hazard[:, None]
        return by_row, by_cell - means * part.totals()[:, None]
