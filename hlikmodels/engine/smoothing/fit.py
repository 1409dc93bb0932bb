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
_MOST_FAILURES = 3
_LONG, _NEGLIGIBLE = 20, 1e-4  # after so many fits, such a gain in the log-likelihood is none
_SHORT = 0.5  # a move that is short enough for secants
_FAR = 8.0  # the longest move of a log variance
_SAME_TILT = 100  # times the tolerance, a gain so small that the tilt need not be found again
_SAMPLE = 20_000  # rows, which are enough for a first guess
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
    step, settled, count = _search(partial(fit_at, searched), step) if laws else (step, True, 1)
    if searched is not whole and spec.sandwich:
        step = fit_at(whole, step.logs, step.dispersions, None)
    return _recorded(spec, step, settled, count)


def _search(
    fit_at: Callable[..., SmoothingStep], step: SmoothingStep
) -> tuple[SmoothingStep, bool, int]:
    """Move the variances until nothing is gained. Also say whether it came to that, and when."""
    spec, none = step.fit.spec, np.zeros(len(step.penalised))
    tolerance = min(1e-9 * max(spec.response.n, 100), 1e-3)
    steering, failures, is_tilted = _Steering(len(step.laws), spec.regression.quadratic), 0, True
    tilt: Floats | None = none  # which does not matter from so far off
    for count in range(1, _MOST_FITS):
        if failures > _MOST_FAILURES or not step.is_usable:
            break
        if tilt is None and (tilt := step.tilt()) is None:
            # Laplace's approximation has broken down, as where a curve separates the outcomes, and
            # would rise with the variance for ever. Without the tilt the equations have a root.
            steering, tilt, is_tilted = _Steering(len(step.laws), False), none, False
        if count == _LONG:  # rounding in the fits may be all that moves the variances
            tolerance = max(tolerance, _NEGLIGIBLE)
        quadratic = step.untilted.tilted(tilt)
        logs, gain = quadratic.best(steering.reach)
        gain += step.is_robust * np.sum(np.log(quadratic.dispersions / step.dispersions) ** 2)
        if (settled := gain < tolerance and count > 1) and step.is_precise:
            return step, True, count
        moved = quadratic.at_all(steering.towards(step.logs, logs))
        start = step.start(moved, 0.0 if gain < 30 * tolerance else min(gain / 10, 1.0))
        try:
            reached = fit_at(moved.logs, moved.dispersions, start)
        except ValueError:  # such as effects that have no mode
            reached = None
        if reached is None or not (reached.is_usable and reached.fit.convergence.converged):
            failures += 1
            if reached is None or step.fit.convergence.converged:
                steering.retreat(moved.logs - step.logs)
                continue
        elif settled:
            return reached, True, count + 1
        is_close = count > 1 and gain < _SAME_TILT * tolerance
        step, tilt = reached, moved.moves[:, 1] if is_close or not is_tilted else None
    return step, False, count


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
        stride = max(each.X.shape[0] // _SAMPLE, 1)
        direction = np.linalg.solve(each.to_user, np.eye(each.size)[first - span.start])
        column = each.X[::stride] @ direction
        own = weight if first < regression.p else response.weighted(np.ones(response.n)).mean()
        # A term that changes with time has its rows elsewhere.
        squares = stride * column @ column / law.precisions[0] or response.n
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

    def __init__(self, count: int, is_linear: bool) -> None:
        self.reach = np.full(count, np.inf if is_linear else _FAR)
        self._last: tuple[Floats, Floats] | None = None

    @np.errstate(all="ignore")
    def towards(self, logs: Floats, proposed: Floats) -> Floats:
        moves = steps = proposed - logs
        if self._last is not None:
            taken, earlier = logs - self._last[0], self._last[1]
            secant, ratios = taken / (earlier - moves), moves / earlier
            factors = np.minimum(np.where(ratios < 1, secant, np.inf), 3 * np.abs(taken / moves))
            is_slow = (factors > 0) & (np.abs(ratios) > 0.1) & (np.abs(earlier) < _SHORT)
            steps = moves * np.where(is_slow & (np.abs(earlier) > 1e-4), factors, 1)
            swings = (ratios < -0.45) & (np.abs(taken) > 1e-3)
            self.reach = np.where(swings, np.abs(taken) / 2, np.minimum(1.25 * self.reach, _FAR))
        self._last = logs, moves
        return logs + np.clip(steps, -self.reach, self.reach)

    def retreat(self, failed: Floats) -> None:
        """Keep the next move well short of one whose fit `failed`."""
        self.reach, self._last = np.minimum(self.reach, max(np.abs(failed).max() / 3, 0.1)), None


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
        flags = law.is_estimated, law.is_curve, law.level, law.df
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
