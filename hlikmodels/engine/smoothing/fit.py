"""Fitting a model with smooth terms, by alternating between a fit and the smooths' variances."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import amended
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.smoothing.record import FittedSmooth, Smoothing
from hlikmodels.engine.smoothing.step import SmoothingStep
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.latent.smooth import SmoothLaw

Estimator = Callable[[Spec, Start | None], Fit]

_MOST_FITS = 50
_FIRST_SIGNAL = 100  # the variance of the smoothest coefficient, over that of its estimate
_FAR = 8.0  # the longest move of a log variance
_SAME_TILT = 100  # times the tolerance, a gain so small that the tilt need not be found again
_UNSETTLED = "the smoothing parameters had not settled"


@numerics
def fit_smooths(spec: Spec, estimate: Estimator) -> Fit:
    """Find the variances of the smooths; `estimate` fits the model when they are known."""
    laws = [law for law in spec.smooths if len(law.penalised)]
    whole = spec.but(smooths=()).with_options(criterion=None)
    # Only where rows are taken to be independent is a sandwich needed to say what the data hold.
    is_plain = spec.effects is None and not spec.response.by_subject
    searched = whole if is_plain else whole.but(sandwich=None)
    weight = _row_weight(whole)
    fit_at = partial(_step, estimate, laws, weight)
    step = fit_at(searched, _first_logs(whole, laws, weight), np.ones(len(laws)), None)
    tolerance = min(1e-9 * max(spec.response.n, 100), 1e-3)
    steering, settled, count = _Steering(len(laws)), not laws, 1
    is_linear = spec.regression.quadratic
    tilt: Floats | None = np.zeros(len(step.penalised))  # which does not matter from so far off
    while not settled and count < _MOST_FITS and step.is_usable:
        quadratic = step.untilted.tilted(step.tilt() if tilt is None else tilt)
        logs, gain = quadratic.best(steering.reach * (np.inf if is_linear and count == 1 else 1))
        gain += step.is_robust * np.sum(np.log(quadratic.dispersions / step.dispersions) ** 2)
        settled = gain < tolerance and count > 1
        if not (settled and step.is_precise):
            moved = quadratic.at_all(steering.towards(step.logs, logs) if count > 1 else logs)
            tilt = moved.moves[:, 1] if count > 1 and gain < _SAME_TILT * tolerance else None
            start = step.start(moved, 0.0 if gain < 30 * tolerance else min(gain / 10, 1.0))
            step = fit_at(searched, moved.logs, moved.dispersions, start)
            count += 1
    if searched is not whole and spec.sandwich:
        step = fit_at(whole, step.logs, step.dispersions, None)
    return _recorded(spec, step, settled, count)


def _row_weight(spec: Spec) -> float:
    """Return the mean information of a row, before anything is fitted."""
    regression, response = spec.regression, spec.response
    if response.by_subject:
        return float(1 / (np.var(response.y) or 1.0))
    weights = regression.at(regression.start()).derivatives.weights
    return float(np.abs(weights[: response.n]).mean()) or 1.0


def _first_logs(spec: Spec, laws: Sequence[SmoothLaw], weight: float) -> Floats:
    """Start with a few degrees of freedom in each smooth whose variance is not held."""
    regression, response = spec.regression, spec.response
    # A held penalty weighs against the deviance, where Pearson's statistic scales that.
    unit = regression.log_scale(np.empty(0))[0] if spec.options.pearson else 0.0
    logs = []
    for law in laws:
        if law.precision is not None:
            logs.append(unit - np.log(law.precision))
            continue
        first = law.penalised[0]
        each, span = next(part for part in regression.parts if part[1].stop > first)
        column = each.X @ np.linalg.solve(each.to_user, np.eye(each.size)[first - span.start])
        own = weight if first < regression.p else response.weighted(np.ones(response.n)).mean()
        # A term that changes with time has its rows elsewhere.
        squares = column @ column / law.precisions[0] or response.n
        logs.append(np.log(_FIRST_SIGNAL / (own * squares)))
    return np.array(logs)


def _step(
    estimate: Estimator,
    laws: Sequence[SmoothLaw],
    weight: float,
    spec: Spec,
    logs: Floats,
    dispersions: Floats,
    start: Start | None,
) -> SmoothingStep:
    regression = spec.regression
    precisions, by_column = np.zeros((2, regression.p + regression.ancillary_size))
    for law, log, dispersion in zip(laws, logs, dispersions, strict=True):
        precisions[law.penalised] = np.exp(-log) * law.precisions
        by_column[law.penalised] = dispersion
    penalised = spec.but(regression=regression.with_prior(precisions, by_column, weight))
    return SmoothingStep(estimate(penalised, start), laws, logs, dispersions)


class _Steering:
    """Hastens moves of the log variances that shrink slowly, and closes in on those that swing."""

    def __init__(self, count: int) -> None:
        self.reach = np.full(count, _FAR)
        self._last: tuple[Floats, Floats] | None = None

    @np.errstate(all="ignore")
    def towards(self, logs: Floats, proposed: Floats) -> Floats:
        moves = steps = proposed - logs
        if self._last is not None:
            taken, earlier = logs - self._last[0], self._last[1]
            secant, ratios = taken / (earlier - moves), moves / earlier
            is_smooth = (secant > 0) & (np.abs(ratios) > 0.1) & (np.abs(earlier) < self.reach / 2)
            steps = moves * np.where(is_smooth & (np.abs(earlier) < 0.5), np.minimum(secant, 4), 1)
            swings = (ratios < -0.45) & (np.abs(taken) > 1e-3)
            self.reach = np.where(swings, np.abs(taken) / 2, np.minimum(1.25 * self.reach, _FAR))
        self._last = logs, moves
        return logs + np.clip(steps, -self.reach, self.reach)


def _recorded(spec: Spec, step: SmoothingStep, settled: bool, count: int) -> Fit:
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
