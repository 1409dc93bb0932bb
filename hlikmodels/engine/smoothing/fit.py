"""Fitting a model with smooth terms, by alternating between a fit and the smooths' variances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hlikmodels._special import LOG_2PI
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.deferred import amended
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import ROUNDING
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.smoothing.quadratic import Quadratic
from hlikmodels.engine.smoothing.record import FittedSmooth, Smoothing
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.latent.smooth import SmoothLaw

Estimator = Callable[[Spec, Start | None], Fit]

_MOST_FITS = 50
_GLOBAL = 3  # fits after which each variance stays near where it is
_FAR, _NEAR = 8.0, 1.0  # how far a log variance may then move, before and after
_UNSETTLED = "the smoothing parameters had not settled"


@numerics
def fit_smooths(spec: Spec, estimate: Estimator) -> Fit:
    """Find the variances of the smooths; `estimate` fits the model when they are known."""
    laws = [law for law in spec.smooths if len(law.penalised)]
    whole = spec.but(smooths=()).with_options(criterion=None)
    # Only where rows are taken to be independent is a sandwich needed to say what the data hold.
    is_plain = spec.effects is None and not spec.response.by_subject
    searched = whole if is_plain else whole.but(sandwich=None)
    logs, dispersions = _first_logs(whole, laws)
    step = _Step.taken(searched, estimate, laws, logs, dispersions, None)
    tolerance = min(1e-9 * max(spec.response.n, 100), 1e-3)
    secant, settled, count = _Secant(), not laws, 1
    while not settled and count < _MOST_FITS and step.is_usable:
        far = np.inf if spec.regression.quadratic else _FAR
        logs, gain = step.quadratic.best(far if count <= _GLOBAL else _NEAR)
        gain += np.sum(np.log(step.quadratic.dispersions / step.dispersions) ** 2) * step.is_robust
        settled = gain < tolerance
        if not (settled and step.is_precise):
            moved = step.quadratic.at_all(secant.towards(step.logs, logs))
            start = step.start(moved, 0.0 if gain < 30 * tolerance else min(gain / 10, 1.0))
            step = _Step.taken(searched, estimate, laws, moved.logs, moved.dispersions, start)
            count += 1
    if searched is not whole and spec.sandwich:
        step = _Step.taken(whole, estimate, laws, step.logs, step.dispersions, None)
    return _recorded(spec, step, settled, count)


def _weights(law: SmoothLaw) -> Floats:
    return np.ones(len(law.penalised)) if law.weights is None else law.weights


def _first_logs(spec: Spec, laws: Sequence[SmoothLaw]) -> tuple[Floats, Floats]:
    """Start with a few degrees of freedom, and the dispersion that the rows' weights imply."""
    regression, response = spec.regression, spec.response
    if response.by_subject:
        information = response.n / (np.var(response.y) or 1.0)
    else:
        weights = regression.at(regression.start()).derivatives.weights[: response.n]
        information = np.abs(weights).sum()
    # A held penalty weighs against the deviance, where Pearson's statistic scales that.
    unit = regression.log_scale(np.empty(0))[0] if spec.options.pearson else 0.0
    scale = response.weighted(np.ones(response.n)).sum()
    logs = [
        np.log(100 / (information if law.columns[0] < regression.p else scale))
        if law.precision is None
        else unit - np.log(law.precision)
        for law in laws
    ]
    return np.array(logs), np.ones(len(laws))


class _Secant:
    """Hastens moves that shrink slowly, and damps those that swing."""

    def __init__(self) -> None:
        self._last: tuple[Floats, Floats] | None = None

    @np.errstate(all="ignore")
    def towards(self, logs: Floats, proposed: Floats) -> Floats:
        moves, factors = proposed - logs, np.ones(len(logs))
        if self._last is not None:
            before, earlier = self._last
            ratios = (logs - before) / (earlier - moves)
            trusted = (ratios > 0) & ((np.abs(earlier) < _NEAR / 2) | (moves * earlier < 0))
            factors = np.where(trusted & (np.abs(moves) > 0.1 * np.abs(earlier)), ratios, 1)
        self._last = logs, moves
        return logs + moves * np.minimum(factors, 4)


@dataclass(frozen=True, eq=False)
class _Step:
    """A `fit` at some `logs` of the variances of the `laws`."""

    fit: Fit
    laws: Sequence[SmoothLaw]
    logs: Floats
    dispersions: Floats

    @classmethod
    def taken(
        cls,
        spec: Spec,
        estimate: Estimator,
        laws: Sequence[SmoothLaw],
        logs: Floats,
        dispersions: Floats,
        start: Start | None,
    ) -> "_Step":
        regression = spec.regression
        precisions, by_column = np.zeros((2, regression.p + regression.ancillary_size))
        for law, log, dispersion in zip(laws, logs, dispersions, strict=True):
            precisions[law.penalised], by_column[law.penalised] = (
                np.exp(-log) * _weights(law),
                dispersion,
            )
        penalised = spec.but(regression=regression.with_prior(precisions, by_column))
        return cls(estimate(penalised, start), laws, logs, dispersions)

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
        return bool(np.isfinite(self.cross).all() and np.isfinite(self.quadratic.moves).all())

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
        return np.sqrt(np.concatenate([np.empty(0), *map(_weights, self.laws)]))

    @cached_property
    def _own_root(self) -> Floats:
        return self._units[:, None] * self._user_root[self.penalised]

    @cached_property
    def cross(self) -> Floats:
        """The covariance of the coefficients and scales with the penalised ones, likewise."""
        return self._user_root @ self._own_root.T

    def _tilt(self) -> Floats:
        """Return how each penalised coefficient moves along the slope of −log det(information) / 2.

        Beside random effects it is left out, as it is for their variances by HL(1,1).
        """
        fit = self.fit
        is_plain = not (fit.is_mixed or fit.is_repeated or fit.is_gee or fit.firth or fit.edge_rows)
        if not is_plain or (fit.fixed.regression.quadratic and not len(fit.ancillary)):
            return np.zeros(len(self.penalised))
        point, p = fit.fixed.point, fit.fixed.regression.p
        free = fit.fixed.fixed_maximum.free
        free = None if free is None else free[:p, free[:p].any(axis=0)]
        slopes = point.log_determinant_gradient(
            ascent_root(point.expected_information[:p, :p], free)
        )
        return -self._own_root @ (slopes @ self._root) / 2

    @cached_property
    def estimates(self) -> Floats:
        fit = self.fit
        found = fit.coefficients if fit.is_repeated else fit.working.user_parameters(fit.working.x)
        return self._units * found[self.penalised]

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
            return found.with_design_effects(own * np.outer(self._units, self._units))
        if np.isinf(fit.residual_df):
            return found
        pearson = np.nan_to_num(fit.fixed.dispersion_ratio, nan=ROUNDING) * fit.residual_df
        rows = fit.spec.response.used_rows - fit.fixed.regression.p + len(self.penalised)
        residual = pearson + self.precisions @ self.estimates**2, max(rows, 1)
        dispersions = np.full(len(self.laws), residual[0] / residual[1])
        return replace(found, dispersions=dispersions, residual=residual)

    @cached_property
    def quadratic(self) -> Quadratic:
        is_free = any(law.is_estimated for law in self.laws)
        moves = np.column_stack([self.estimates, self._tilt()]) if is_free else self.untilted.moves
        return replace(self.untilted, moves=moves)

    def start(self, moved: Quadratic, tolerance: float) -> Start | None:
        """Return where to begin the fit at the variances of a quadratic that has `moved`."""
        if (start := self.fit.start) is None or start.x is None:
            return None
        if self.fit.is_mixed:  # whose β follows the fit without random effects
            return replace(start, metric=None, tolerance=min(tolerance, 1e-3))
        gaps = moved.coefficients - self.estimates
        along = np.linalg.lstsq(self._own_root, gaps)[0]
        return replace(start, x=start.x + self._root @ along, tolerance=tolerance)


def _recorded(spec: Spec, step: _Step, settled: bool, count: int) -> Fit:
    """Add the smooths to the last fit, and count its effective parameters."""
    fit, quadratic, terms = step.fit, step.untilted, []
    aliased = np.flatnonzero(fit.aliased)
    for law in spec.smooths:
        variance, shares = np.inf, np.empty(0)
        if len(law.penalised):
            j = list(step.laws).index(law)
            variance = quadratic.dispersions[j] * np.exp(step.logs[j])
            shares = quadratic.spectrum(j).shares(step.logs[j]) if step.is_usable else shares
        columns = np.setdiff1d(law.columns, aliased)
        flags = law.is_estimated, law.is_curve, law.level
        terms.append(FittedSmooth(law.name, columns, law.penalised, variance, shares, *flags))
    basis = np.concatenate([np.empty(0, np.intp), *(x.columns for x in spec.smooths if x.is_curve)])
    error = step.cross @ quadratic.smoothing_error() if step.is_usable else None
    smoothing = Smoothing(tuple(terms), basis, error)
    ended = replace(fit.convergence, iterations=max(count, fit.convergence.iterations))
    if ended.converged and not settled:
        ended = replace(ended, converged=False, message=_UNSETTLED)
    if fit.is_restricted_gaussian:  # which counts each coefficient's variance, and not its own
        size = fit.parameter_count + sum(x.is_estimated - len(x.penalised) for x in terms)
    else:
        size = fit.parameter_count - smoothing.shrinkage + sum(map(_cost_of_choice, terms))
    return amended(
        fit,
        spec=spec,
        smoothing=smoothing,
        convergence=ended,
        parameter_count=size,
        loglike=partial(_without_penalty, fit, step.estimates, step.precisions, step.volume),
    )


def _cost_of_choice(term: FittedSmooth) -> float:
    """Return what a criterion adds to the edf, because the variance was fitted to the outcome."""
    return term.is_estimated * float(term.shares @ (1 - term.shares))


def _without_penalty(fit: Fit, coefficients: Floats, precisions: Floats, volume: float) -> float:
    """Return the log-likelihood given the curves; REML's integrates them out."""
    if fit.is_restricted_gaussian:
        return fit.loglike + volume
    is_penalised = np.isinf(fit.residual_df)  # with Pearson's dispersion it is from the deviance
    return fit.loglike + is_penalised * float(precisions @ coefficients**2) / 2
