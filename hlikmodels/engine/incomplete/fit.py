# mypy: disable-error-code="override,assignment,misc"
"""The fit of a multivariate normal or t, whose coefficients are the means."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.fit import Refit, failed_refit, impose
from hlikmodels.engine.front import Front
from hlikmodels.engine.incomplete.em import (
    MOST_ITERATIONS,
    TOLERANCE,
    Expectation,
    SingularScatterError,
    check_rank,
    climb,
    slowest_rate,
)
from hlikmodels.engine.incomplete.information import Information
from hlikmodels.engine.incomplete.monte_carlo import monte_carlo_em
from hlikmodels.engine.incomplete.sample import IncompleteSample, MultivariateT

_FIRST_DF = 8.0
_REFIT_STEPS = 600  # by when a refit that still moves is heading for a singular scatter
_FAR = 500  # standard deviations between the mean and a hypothesis
_NEARLY_SINGULAR = 3e-8  # the information's condition number is the square of the scatter's


class IncompleteFit(Front):
    """A maximum of the likelihood of the observed values. Standard errors wait until they are used.

    Parameters
    ----------
    values : ndarray of shape (n, p)
        NaN where missing. No row is empty, and no column constant.
    df : float or None
        Infinite for the normal; None to estimate it.
    method : {"EM", "ECM", "ECME", "PX-EM", "MCEM"}

    Attributes
    ----------
    sample : Sample
        The values less `centre`, over `scale`. `law` and `path` are in these units.
    """

    @numerics
    def __init__(
        self,
        values: Floats,
        df: float | None = np.inf,
        method: str = "EM",
        rng: Any = None,
        tolerance: float | None = None,
        most: int = MOST_ITERATIONS,
    ) -> None:
        (n, p), self.free_df, self.algorithm = values.shape, df is None, method
        self.sample = sample = IncompleteSample(values)
        if df == np.inf:
            self.centre, self.scale, scatter = _available_moments(sample.values)
        else:
            self.centre, self.scale, scatter = *_robust_moments(sample.values), np.eye(p)
        sample.values -= self.centre
        sample.values /= self.scale
        self.log_jacobian = -float(sample.column_counts @ np.log(self.scale))
        start = MultivariateT(np.zeros(p), scatter, df or _FIRST_DF)
        if method == "MCEM":
            tolerance, rng = tolerance or min(0.001, 0.05 / np.sqrt(n)), np.random.default_rng(rng)
            self.path = monte_carlo_em(
                sample, start, rng, free_df=self.free_df, tolerance=tolerance, most=most
            )
        else:
            self.path = climb(
                sample,
                start,
                method,
                free_df=self.free_df,
                tolerance=tolerance or TOLERANCE,
                most=most,
            )
        self.law, self.convergence = self.path.end.law, self.path.convergence
        check_rank(self.law, _NEARLY_SINGULAR)
        self.coefficients, self.loglike = self._in_user_units(self.path.end)
        self.aliased, self.separation, self.flat = np.zeros(p, bool), np.zeros(p), np.empty((p, 0))
        self.parameter_count = p * (p + 3) // 2 + self.free_df

    @property
    def units(self) -> Floats:
        """What turns a matrix like the scatter into the user's units."""
        return np.outer(self.scale, self.scale)

    @lazy
    def covariance(self) -> Floats:
        return self._errors[0]

    @property
    def df_error(self) -> float:
        return self._errors[1]

    @cached_property
    @numerics
    def _errors(self) -> tuple[Floats, float]:
        information = self.information()
        df_error = information.df_error() if information.free_df else np.nan
        return information.mean_covariance() * self.units, df_error

    @numerics
    def information(self) -> Information:
        """Return the observed information. It is not kept, as it can dwarf the data."""
        return Information(self.sample, self.path.end, self.free_df)

    @cached_property
    @numerics
    def missing_fractions(self) -> Floats:
        """The share of each mean's information that is missing; for a t, given its weights."""
        variances = self.covariance.diagonal() / self.scale**2
        if self.law.df < np.inf:
            information = Information(self.sample, self.path.end, False, known_weights=True)
            variances = information.mean_covariance().diagonal()
        return np.maximum(1 - self.law.scatter.diagonal() / self.path.end.weight / variances, 0)

    @cached_property
    @numerics
    def slowest_rate(self) -> float:
        return slowest_rate(self.sample, self.law)

    @cached_property
    @numerics
    def at_maximum(self) -> tuple[Floats, float]:
        """The exact top, which MCEM only comes near."""
        maximum = climb(self.sample, self.law, "PX-ECME", free_df=self.free_df)
        if not maximum.convergence.converged:
            return self.coefficients, np.nan
        return self._in_user_units(maximum.end)

    @numerics
    def refit(self, L: Floats, values: Floats, near: Refit | None = None) -> Refit:
        held = L * self.scale, values - L @ self.centre
        shift = impose(self.law.mean, *held, self.law.scatter) - self.law.mean
        if (excess := np.sqrt(shift @ self.law.inverse[0] @ shift) / _FAR) > 2:
            # The scatter would be too ill-conditioned. So far out it grows with the squared gap,
            # and the likelihood falls in step with the gap's logarithm.
            gap = (values - L @ self.coefficients) / excess
            nearer = self.refit(L, L @ self.coefficients + gap)
            fall = nearer.slope @ gap * np.log(excess)
            return replace(nearer, loglike=nearer.loglike + fall, slope=nearer.slope / excess)
        most = max(_REFIT_STEPS, 3 * self.convergence.iterations)
        try:
            start = self._held_start(self.law if near is None else near.state or self.law, held)
            path = climb(self.sample, start, "PX-ECME", free_df=self.free_df, held=held, most=most)
        except (SingularScatterError, np.linalg.LinAlgError):
            return failed_refit(len(L))
        if not path.convergence.converged:
            return failed_refit(len(L))
        end = path.end
        gradient = end.law.inverse[0] @ end.first
        slope = np.linalg.lstsq(held[0].T, gradient)[0]
        return Refit(
            end.loglike + self.log_jacobian, slope, partial(self._score, end, gradient), end.law
        )

    def _held_start(self, law: MultivariateT, held: tuple[Floats, Floats]) -> MultivariateT:
        """Move the mean onto a restriction, and widen the scatter to cover the move.

        With complete rows the other means follow by regression. Far away, it costs less to leave
        them where they are.
        """
        moves = [
            impose(law.mean, *held, S) - law.mean for S in (law.scatter, np.eye(len(law.mean)))
        ]
        starts = [MultivariateT(law.mean + d, law.scatter + np.outer(d, d), law.df) for d in moves]
        if moves[0] @ law.inverse[0] @ moves[0] < 1:
            return starts[0]
        return max(starts, key=lambda start: Expectation(self.sample, start).loglike)

    @numerics
    def _score(self, end: Expectation, gradient: Floats, shared: Floats) -> float:
        """No term of this model contains another, so no restriction is ever `shared`."""
        covariance = Information(self.sample, end, self.free_df).mean_covariance()
        if np.isfinite(covariance).all():
            return float(gradient @ covariance @ gradient)
        # Far from the top the likelihood may not be concave; the expected information always is.
        lost = np.zeros(covariance.shape)
        for given in self.sample.conditionals(end.law):
            lost += given.total(given.spread * given.block.counts)
        size, df = self.sample.observed.mean(), end.law.df
        expected = (end.n * end.law.scatter - lost) * (1 - 2 / (df + size + 2))
        return float(end.first @ np.linalg.solve(expected, end.first))

    def se_derivative(self, j: int) -> float:
        return 0.0  # moving a column and its mean together changes no standard error

    @numerics
    def little(self) -> tuple[float, int]:
        """Return Little's statistic and its df, from the distances of the patterns' means."""
        sample, law = self.sample, self.law
        if self.algorithm == "MCEM" or law.df < np.inf:
            law = climb(sample, replace(law, df=np.inf), "EM", free_df=False).end.law
        counts = np.diff(sample.starts, append=sample.n)
        means = IncompleteSample(np.add.reduceat(sample.values, sample.starts) / counts[:, None])
        statistic = counts[means.order] @ Expectation(means, law).mahalanobis.distances
        return float(statistic), int(means.observed.sum()) - sample.p

    def _in_user_units(self, state: Expectation) -> tuple[Floats, float]:
        return self.centre + self.scale * state.law.mean, state.loglike + self.log_jacobian


def _available_moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return means, standard deviations and positive definite correlations, pair by pair."""
    p = values.shape[1]
    origin = values[np.isnan(values).argmin(axis=0), np.arange(p)]  # keeps squares from cancelling
    sums, products, counts = np.zeros((3, p, p))
    for rows in np.array_split(values, 1 + values.size // 2**15):
        seen, deviations = 1.0 - np.isnan(rows), rows - origin
        np.putmask(deviations, np.isnan(rows), 0)
        sums += deviations.T @ seen
        products += deviations.T @ deviations
        counts += seen.T @ seen
    covariance = (products - sums * sums.T / counts) / counts
    scale = np.sqrt(covariance.diagonal())
    roots, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    correlation = vectors * np.maximum(roots, 0.01) @ vectors.T
    return origin + (sums / counts).diagonal(), scale, correlation


def _robust_moments(values: Floats) -> tuple[Floats, Floats]:
    """Return medians, and scales that outliers cannot inflate."""
    centre = np.nanmedian(values, axis=0)
    typical = np.nanmedian(np.abs(values - centre), axis=0)
    return centre, np.where(typical > 0, 1.5 * typical, np.nanstd(values, axis=0))
