"""Profile likelihoods and the intervals that they give."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from hlikmodels._progress import progress
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.likelihood import Likelihood, Refit
from hlikmodels.inference.crossing import NEAR, Statistic, crossing, first_crossing
from hlikmodels.inference.hypotheses import Reference, likelihood_for

_BATCH_ROUNDS = 4
_BISECTIONS = 24


def infinite_sign(values: Floats) -> Floats:
    """Return −1 or +1 where a value is infinite, else 0."""
    return np.sign(values) * np.isinf(values) + 0.0


class Profile:
    """The likelihood maximised over everything but parameter `j`.

    Attributes
    ----------
    has_slope : bool
        Whether this is a likelihood, so that `lr_statistic` has a derivative and not only its sign.
    patient : bool
        Whether to follow a statistic that grows only as a logarithm, as that of a variance does.
    """

    has_slope = True
    patient = False

    def __init__(self, fit: Fit, j: int, reference: Reference | None = None) -> None:
        self.reference = reference or Reference(1, fit.residual_df)
        self.fit, self.j, self.L = fit, j, np.eye(1, max(len(fit.coefficients), j + 1), j)
        self.bounds = tuple(fit.parameters.bounds[j])
        value = fit.parameters.estimates[j]
        self.separation = float(
            fit.separation[j] if j < len(fit.separation) else infinite_sign(value)
        )
        self._last: Refit | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        return likelihood_for(self.fit, self.L)

    @cached_property
    def estimate(self) -> float:
        """Where the likelihood is highest; if that is at infinity, the finite part."""
        return float(self.likelihood.maximum[0][self.j])

    @cached_property
    def max_loglike(self) -> float:
        return self.likelihood.maximum[1]

    @cached_property
    def scale(self) -> float:
        """About a standard error."""
        return self.fit.stride(self.j) or 1.0 * bool(self.separation)

    def estimate_of(self, function: Callable[[float], Floats]) -> float:
        """Return the estimate of a function of the parameter."""
        return float(function(self.separation * np.inf if self.separation else self.estimate))

    def forbids(self, value: float) -> bool:
        """Whether the data could not have arisen under this value."""
        return self.likelihood.forbids(self.L, np.array([value]))

    def refit(self, value: float) -> Refit:
        """Maximise with the parameter held at `value`, starting from the last refit."""
        self._last = self.likelihood.maximise(self.L, np.array([value]), self._last)
        return self._last

    def critical(self, alpha: float) -> float:
        """Return the statistic whose p-value is `alpha`."""
        return self.reference.lr_critical(alpha)

    def pvalue(self, statistic: float) -> float:
        """Return the p-value of a statistic from `lr_statistic`."""
        return self.reference.lr_tail(statistic)

    def lr_statistic(self, value: float) -> Statistic:
        """Return the LR statistic of `value`, and its derivative."""
        refit = self.refit(value)
        statistic = 2 * (self.max_loglike - refit.loglike)
        return Statistic(statistic, -2 * float(refit.slope[0]), refit.at_cap)

    def curve(self, values: Floats) -> Floats:
        """Return the LR statistic at each of `values`."""
        return np.array([self.lr_statistic(value).value for value in values])

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the values that the test does not reject at level `alpha`."""
        return self._end(-1, alpha), self._end(1, alpha)

    def _end(self, side: int, alpha: float) -> float:
        z, bound = np.sqrt(self.critical(alpha)), self.bounds[side > 0]
        if np.isnan(self.separation) or self.separation == side or np.isinf(z):
            return bound
        self._last = None
        known = (bound, self.lr_statistic(bound).value) if np.isfinite(bound) else None
        if known and known[1] < z * z:
            return bound
        self._last = None
        if self.separation:
            search = crossing if self.has_slope else first_crossing
            return search(self.lr_statistic, -side * np.inf, 0.0, side * self.scale, z)
        step = side * z * self.scale
        if not self.has_slope:
            return first_crossing(self.lr_statistic, self.estimate, self.estimate + step, step, z)
        end_before = partial(self._end_before, step, z)
        return crossing(
            self.lr_statistic,
            self.estimate,
            self.estimate + step,
            step,
            z,
            end_before,
            known,
            self.patient,
        )

    def _end_before(self, step: float, z: float, impossible: float) -> float | None:
        """Find the last value that a link's range allows; often the interval ends only there."""
        if not self.forbids(impossible):
            return None
        possible = self.estimate
        for _ in range(_BISECTIONS):
            middle = (possible + impossible) / 2
            forbidden = self.forbids(middle)
            possible, impossible = (possible, middle) if forbidden else (middle, impossible)
        if abs(possible - self.estimate) < NEAR * abs(step):
            return possible
        self._last, probe = None, possible + 0.01 * (self.estimate - possible)
        statistic, slope, _ = self.lr_statistic(probe)
        if statistic + 5 * slope * (possible - probe) < z * z:
            return possible
        return crossing(self.lr_statistic, self.estimate, probe, step, z)


def quick_intervals(fit: Fit, columns: Ints, critical: Floats) -> Floats:
    """Find where the `columns`' LR is `critical`, in batches; NaN for an end that needs more."""
    axes = np.eye(len(fit.coefficients))
    likelihood = likelihood_for(fit, axes[columns])
    z, (estimates, max_loglike) = np.sqrt(critical).repeat(2), likelihood.maximum
    columns, sides = columns.repeat(2), np.tile([-1, 1], len(columns))
    values = estimates[columns] + sides * z * np.sqrt(fit.covariance.diagonal()[columns])
    ends = np.full(len(values), np.nan)
    waiting = np.flatnonzero((fit.separation[columns] == 0) & np.isfinite(values))
    for _ in range(_BATCH_ROUNDS):
        refits, again = likelihood.maximise_each(axes[columns[waiting]], values[waiting]), []
        for k, refit in zip(progress(waiting.tolist(), "Profiling"), refits, strict=True):
            if refit is not None and sides[k] * refit.slope[0] < 0 < max_loglike - refit.loglike:
                root = np.sqrt(2 * (max_loglike - refit.loglike))
                values[k] -= root * (z[k] - root) / refit.slope[0]
                if abs(root - z[k]) < NEAR:
                    ends[k] = values[k]
                else:
                    again.append(k)
        waiting = np.array(again, np.intp)
    return ends.reshape(-1, 2)
