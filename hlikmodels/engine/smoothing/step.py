"""One fit at given variances of its smooths, and the parabola that stands in for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import ROUNDING
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.smoothing.quadratic import Quadratic
from hlikmodels.engine.start import Start
from hlikmodels.latent.smooth import SmoothLaw

_WIDEST = 5  # a squared gap, in standard errors, for each degree of freedom


@dataclass(frozen=True, eq=False)
class SmoothingStep:
    """A `fit` at some `logs` of the variances of the `laws`."""

    fit: Fit
    laws: Sequence[SmoothLaw]
    logs: Floats
    dispersions: Floats

    @cached_property
    def penalised(self) -> Ints:
        return np.concatenate([np.empty(0, np.intp), *(law.penalised for law in self.laws)])

    @property
    def precisions(self) -> Floats:
        return np.repeat(np.exp(-self.logs), [len(law.penalised) for law in self.laws])

    @property
    def volume(self) -> float:
        """The logarithm of the prior's normalising constant."""
        return float(np.sum(np.log(self.precisions * self._units**2) - LOG_2PI)) / 2

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self.cross).all() and np.isfinite(self.estimates).all())

    @property
    def is_precise(self) -> bool:
        """Whether the fit went as far as one would that was not merely a step."""
        return self.fit.convergence.distance**2 <= 1e-15 * self.fit.spec.response.n

    @property
    def is_robust(self) -> bool:
        return self.fit.robust and not (self.fit.is_mixed or self.fit.is_repeated)

    @cached_property
    def _root(self) -> Floats:
        """A root of the working parameters' covariance, for a dispersion of 1."""
        fit = self.fit
        if not fit.is_mixed:
            return ascent_root(fit.fixed.point.expected_information, fit.fixed.fixed_maximum.free)
        mixed, model = fit.mixed, fit.mixed.model
        if self.penalised.max(initial=0) < len(fit.coefficients):
            return np.pad(mixed.laplace.fixed_root[: model.p], ((0, model.ancillary_size), (0, 0)))
        free = None if mixed.free is None else mixed.fixed_maximum.free
        return ascent_root(mixed.solution.point.information[: mixed.size, : mixed.size], free)

    @cached_property
    def _user_root(self) -> Floats:
        fit = self.fit
        return fit.repeated.root if fit.is_repeated else fit.working.jacobian @ self._root

    @cached_property
    def _units(self) -> Floats:
        """What multiplies the penalised coefficients, so that those of a law have one variance."""
        return np.sqrt(np.concatenate([np.empty(0), *(law.precisions for law in self.laws)]))

    @cached_property
    def _own_root(self) -> Floats:
        return self._units[:, None] * self._user_root[self.penalised]

    @cached_property
    def cross(self) -> Floats:
        """The covariance of the coefficients and scales with the penalised ones, likewise."""
        return self._user_root @ self._own_root.T

    def tilt(self) -> Floats | None:
        """Return how each penalised coefficient moves along the slope of −log det(information) / 2.

        Beside random effects it is left out, as it is for their variances by HL(1,1). It is about
        the gap between the coefficients' mode and their mean; None if that is too wide to trust.
        """
        fit = self.fit
        is_plain = not (fit.is_mixed or fit.is_repeated or fit.is_gee or fit.firth or fit.edge_rows)
        is_wanted = is_plain and any(law.is_estimated for law in self.laws)
        if not is_wanted or (fit.fixed.regression.quadratic and not len(fit.ancillary)):
            return np.zeros(len(self.penalised))
        point, p = fit.fixed.point, fit.fixed.regression.p
        free = fit.fixed.fixed_maximum.free
        free = None if free is None else free[:p, free[:p].any(axis=0)]
        slopes = point.log_determinant_gradient(
            ascent_root(point.expected_information[:p, :p], free)
        )
        moves = -self._own_root @ (slopes @ self._root) / 2
        edf = len(moves) - self.precisions @ self.untilted.covariance.diagonal()
        is_narrow = np.isfinite(moves).all() and np.sum(
            np.linalg.lstsq(self._own_root, moves)[0] ** 2
        ) < _WIDEST * (1 + edf)
        return moves if is_narrow else None

    @cached_property
    def estimates(self) -> Floats:
        fit = self.fit
        found = fit.coefficients if fit.is_repeated else fit.working.user_parameters(fit.working.x)
        return self._units * found[self.penalised]

    @property
    def _usual(self) -> float:
        """The dispersion that the rows would have, were they independent."""
        fit, counts = self.fit, self.fit.spec.counts
        if fit.is_gee or np.isfinite(fit.residual_df):
            return float(np.nan_to_num(fit.fixed.dispersion_ratio, nan=ROUNDING))
        return 1.0 if counts is None or fit.fixed.unit_counts is not None else float(counts.mean())

    @cached_property
    def untilted(self) -> Quadratic:
        fit, moves = self.fit, np.column_stack([self.estimates, np.zeros(len(self.estimates))])
        found = Quadratic(
            self.laws, self.logs, self._own_root @ self._own_root.T, moves, self.dispersions
        )
        if self.is_robust:
            is_mean = self.penalised.max(initial=0) < len(fit.coefficients)
            sandwich = fit.covariance if is_mean else fit.parameters.covariance
            own = sandwich[np.ix_(self.penalised, self.penalised)]
            return found.with_design_effects(own * np.outer(self._units, self._units), self._usual)
        if np.isinf(fit.residual_df):
            return found
        pearson = np.nan_to_num(fit.fixed.dispersion_ratio, nan=ROUNDING) * fit.residual_df
        rows = fit.spec.response.used_rows - fit.fixed.regression.p + len(self.penalised)
        residual = pearson + self.precisions @ self.estimates**2, max(rows, 1)
        dispersions = np.full(len(self.laws), residual[0] / residual[1])
        return replace(found, dispersions=dispersions, residual=residual)

    def start(self, moved: Quadratic, tolerance: float) -> Start | None:
        """Return where to begin the fit at the variances of a quadratic that has `moved`."""
        if (start := self.fit.start) is None or start.x is None:
            return None
        if self.fit.is_mixed:  # whose β follows the fit without random effects
            return replace(start, metric=None, tolerance=min(tolerance, 1e-3))
        gaps = moved.coefficients - self.estimates
        along = np.linalg.lstsq(self._own_root, gaps)[0]
        start = replace(start, x=start.x + self._root @ along, tolerance=tolerance)
        if self.fit.is_gee or self.fit.firth:
            return start
        point = self.fit.fixed.point
        prior = point.regression.prior_precision(slice(len(point.x)))
        return replace(start, rows_information=point.information - prior)
