"""A start for a model with series or maps, whose variances no moment estimate comes near.

Without its trend a series' residual variance can be a billion times too large, and near a unit root
λ and ρ lie along a hyperbola. Short steps in logarithms cross both; Newton's method then finishes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import ascent_root, narrow
from hlikmodels.engine.mixed.methods import EP, LAPLACE, RESTRICTED, Method, MixedPoint, is_linear
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.solving import solve
from hlikmodels.engine.optimise import Search, Solution, maximise
from hlikmodels.latent.autoregressive import Correlated

_MOST_STEPS = 60
_LONGEST = 3.0  # in logarithms
_LEAST_SHARE = 1e-6
_NEAR = 0.2  # the rise that a step promises, from which Newton's method is safe
_ALL_BUT = 1e-3  # the distance of ρ from ±1 at which its limit is tried
_RHOS = (0.98, 0.3, -0.3, -0.98)
_MOST_RESTARTED = 2000  # effects


def structured_start(
    model: MixedModel, x: Floats, free: Floats | None, final: Method
) -> tuple[MixedModel, Floats]:
    """Return a point near the `final` method's estimates, and the model with floors to suit."""
    logs, rhos = [], []
    for law, span in zip(model.effects.laws, model.theta_spans, strict=True):
        if law.variance_count and not (law.is_unstructured and law.width > 1):
            logs.append(span.start)
            rhos += [logs[-1] + 1] * (law.size == 2)
    common = model.ancillary_size == model.regression.depth == 1
    dispersed = common and model.regression.response.is_dispersed
    # Where EP is needed, Laplace's method would lead far astray.
    method = RESTRICTED if is_linear(model) else EP if final is EP else LAPLACE
    point = method.at(model, x, None)
    if model.effects.held_count:
        free = narrow(free, np.eye(len(x))[model.domain.lower == model.domain.upper])
    for _ in range(_MOST_STEPS):
        if not np.isfinite(point.value):
            break
        model = _with_lower_floors(model, point, dispersed)
        units = np.ones(len(x))
        units[logs], units[rhos] = point.x[logs], (1 - point.x[rhos] ** 2) / 2
        step = _step(point, units, [*range(model.p, model.theta_start), *logs, *rhos], free)
        # A variance that scoring would all but wipe out is far too large, so it falls further.
        falling = [j for j in logs + [model.p] * dispersed if step[j] < -0.8]
        step[falling] = np.minimum(step[falling], np.log(np.maximum(1 + step[falling], 0.05)))
        for _ in range(6):
            moved = point.x + step
            moved[logs] = point.x[logs] * np.exp(step[logs])
            moved[rhos] = np.tanh(np.arctanh(point.x[rhos]) + step[rhos] / 2)
            trial = method.at(model, model.domain.project(moved), point)
            if trial.value > point.value:
                break
            step /= 3
        else:
            break
        outwards = np.arctanh(np.abs(trial.x[rhos])) - np.arctanh(np.abs(point.x[rhos])) > 0.1
        to_limit = (outwards & (np.abs(trial.x[rhos]) > 0.9)).any()
        point, promised = trial, point.gradient * units @ step
        # A ρ on its way to ±1, or a residual variance on its way up, promises little at each step.
        if promised < _NEAR and not to_limit and not (dispersed and step[model.p] > 1):
            break
        if to_limit and (edge := _at_edge(model, method, point, rhos)) is not None:
            return model, edge
    return model, point.x


def _at_edge(
    model: MixedModel, method: Method, point: MixedPoint, rhos: list[int]
) -> Floats | None:
    """Follow a ridge to its end if ρ is all but there; rounding would soon hide the way."""
    for j in (j for j in rhos if 1 - abs(point.x[j]) < _ALL_BUT):
        edge = model.domain.upper[j] if point.x[j] > 0 else model.domain.lower[j]
        ends, partway = (_on_ridges(point.x, j, rho) for rho in (edge, (point.x[j] + 3 * edge) / 4))
        for x, nearer in zip(ends, partway, strict=True):
            if (
                model.domain.contains(x)
                and (value := method.at(model, x, point).value) > point.value
            ):
                # A long series can peak this near to ±1, and the way back from the edge is slow.
                peaks_before = method.at(model, model.domain.project(nearer), point).value > value
                return None if peaks_before else x
    return None


def _on_ridges(x: Floats, j: int, rho: float) -> list[Floats]:
    """Return `x` with `rho` in place j, and each of the variances that may suit it."""
    variances = Correlated.ridges(x[j - 1 : j + 1], rho)
    return [np.r_[x[: j - 1], variance, rho, x[j + 1 :]] for variance in variances]


def highest_peak(
    model: MixedModel,
    method: Method,
    best: Solution[MixedPoint],
    start: Floats,
    free: Floats | None,
) -> Solution[MixedPoint]:
    """Try other values of each ρ that the data hardly fix, whose likelihood has several peaks."""
    if not np.isfinite(best.value) or model.effects.size > _MOST_RESTARTED:
        return best
    for k in range(len(model.effects.laws)):
        for x in _other_starts(model, method, best, start, free, k):
            point = method.at(model, x, None)
            search = Search(1e-3, secant=True, has_value=method.has_value(model), patience=8)
            evaluate = partial(method.at, model)
            rough = maximise(evaluate, point, search, free=free, domain=model.domain)
            if rough.value > best.value + 1e-4 or not best.convergence.converged:
                best = max(best, solve(model, method, rough.point, free, rough.metric), key=_merit)
    return best


def _other_starts(
    model: MixedModel,
    method: Method,
    best: Solution[MixedPoint],
    start: Floats,
    free: Floats | None,
    k: int,
) -> Iterator[Floats]:
    """Yield more starts for term `k`, if the `best` search leaves its correlations in doubt."""
    law, span, limits = model.effects.laws[k], model.theta_spans[k], model.ranges[k]
    if law.is_multimodal and not _is_clear(best, span, free):
        for rho in (rho for rho in _RHOS if rho > model.domain.lower[span.start + 1]):
            x = start.copy()
            x[span.start + 1] = rho
            yield model.domain.project(structured_start(model, x, free, method)[1])
    if thetas := law.other_starts(limits):
        clear = _is_clear(best, slice(span.start, span.start + law.variance_count), free)
        if not clear or law.report(best.x[span], limits).on_edge.any():
            for theta in thetas:
                yield model.domain.project(np.r_[start[: span.start], theta, start[span.stop :]])


def _is_clear(solution: Solution[MixedPoint], positions: slice, free: Floats | None) -> bool:
    errors = np.linalg.norm(ascent_root(solution.metric, free)[positions], axis=1)
    return solution.convergence.converged and (np.abs(solution.x[positions]) > 3 * errors).all()


def _merit(solution: Solution[MixedPoint]) -> float:
    """A peak is preferred to a search that stopped at about the same height."""
    return np.nan_to_num(solution.value, nan=-np.inf) + 0.01 * solution.convergence.converged


def _with_lower_floors(model: MixedModel, point: MixedPoint, dispersed: bool) -> MixedModel:
    """The first floors took all that X leaves for noise, so a term may still count at its floor."""
    laplace, ranges = point.laplace, []
    sizes = laplace.effective_sizes(laplace.inverse.entries)
    for (law, theta, u), size, limits in zip(laplace.mode.by_law, sizes, model.ranges, strict=True):
        has_floor = law.variance_count and limits.held is None
        if has_floor and law.width == 1 and size > 10 * law.least_size:
            # Below the second bound, rounding the effects would make them look rough.
            floor = theta[0] * max(law.least_size / size, 1e-26 * np.vdot(u, u))
            limits = replace(limits, lower=np.append(min(floor, limits.lower[0]), limits.lower[1:]))
        ranges.append(limits)
    if dispersed:  # a series may need no residual: hold it where the rows keep so small a share
        weights = laplace.derivatives.weights
        share = 1 - weights @ laplace.inverse.by_row / np.count_nonzero(weights)
        fall = np.log(_LEAST_SHARE / np.clip(share, _LEAST_SHARE, 1))
        model = replace(model, ancillary_floor=point.x[model.p] + fall)
    return replace(model, ranges=tuple(ranges))


def _step(point: MixedPoint, units: Floats, bounded: list[int], free: Floats | None) -> Floats:
    """Score in the given `units`, and damp each of the `bounded` parameters that would go far."""
    gradient, information = point.gradient * units, point.information * units * units[:, None]
    damping = np.zeros(len(units))
    for _ in range(50):
        root = ascent_root(information + np.diag(damping), free)
        step = root @ (gradient @ root)
        far = [j for j in bounded if abs(step[j]) > _LONGEST]
        if not far:
            break
        damping[far] += (np.abs(step[far]) / (0.8 * _LONGEST) - 1) / (root[far] ** 2).sum(axis=1)
    return step
