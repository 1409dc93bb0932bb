"""The mode of the effects where some follow a mixture, for which matched normal laws stand in."""

from typing import Any

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.curve_mode import find_curve_mode, has_separate_curves
from hlikmodels.engine.mixed.mode import Joint, MixedModel, find_mode, newton
from hlikmodels.latent.base import Law
from hlikmodels.latent.matched import Cavity, Matched, Tilted

_MOST_SWEEPS = 60
_SETTLED, _GOOD_ENOUGH = 1e-8, 1e-4  # in posterior standard deviations


def matched_terms(model: MixedModel, by_density: bool) -> list[int]:
    """Number the mixtures; if `by_density`, only those that have no density of their own."""
    laws = enumerate(model.effects.laws)
    return [k for k, law in laws if law.is_mixture and not (by_density and law.has_density)]


def find_matched(
    model: MixedModel, x: Floats, v: Floats | None, near: Joint | None = None
) -> Joint:
    """Do as `find_mode`; a mixture's effects are then at their posterior means."""
    return _locate(model, x, v, near, matched_terms(model, False))


def find_peak(model: MixedModel, x: Floats, v: Floats | None, near: Joint | None = None) -> Joint:
    """Do the same, but keep each mixture that has a density."""
    return _locate(model, x, v, near, matched_terms(model, True))


def _locate(
    model: MixedModel, x: Floats, v: Floats | None, near: Joint | None, terms: list[int]
) -> Joint:
    if has_separate_curves(model):
        return find_curve_mode(model, x, v)
    if not terms:
        return find_mode(model, x, v, near)
    laws: list[Any] = list(model.effects.laws)
    thetas = model.thetas(x)
    for k in terms:
        laws[k] = _first(laws[k], thetas[k], near, k)
    joint = find_mode(model, x, v, near, laws)
    share, previous = 1.0, np.inf
    for _ in range(_MOST_SWEEPS):
        tilted = {k: Tilted(model.effects.laws[k], thetas[k], _cavity(joint, k)) for k in terms}
        sites = {k: _site(joint, k) for k in terms}
        gap = max(_gap(joint, k, tilted[k].site - sites[k]) for k in terms)
        if not np.isfinite(gap):
            break
        if gap < _SETTLED or previous / 1.2 < gap < _GOOD_ENOUGH:  # a solver may have few digits
            for k in terms:
                laws[k] = laws[k].settled(tilted[k], joint.inverse.entries[k])
            return joint.relabelled(laws)
        share, previous = share / 2 if gap > previous else min(1.2 * share, 1), gap
        for k in terms:
            site = sites[k] + share * (tilted[k].site - sites[k])
            laws[k] = Matched(model.effects.laws[k], tilted[k].cavity.centre, *site)
        moved = Joint(model, x, joint.scaled_Z, joint.fixed, joint.u + joint.step, laws)
        joint = newton(moved, None)
    raise np.linalg.LinAlgError("The moments of the random effects did not settle.")


def _first(law: Law, theta: Floats, near: Joint | None, k: int) -> Law:
    """Start with the parabolas that are `near`, or else with a normal law."""
    if near is not None and near.model.effects.laws[k] is law and near.laws[k] is not law:
        change = law.dispersions(theta) / law.dispersions(near.by_law[k][1])
        if np.abs(np.log(change)).max() < 0.3:
            return near.laws[k]
    zeros = np.zeros(law.levels)
    return Matched(law, zeros, zeros, zeros + 1 / law.dispersions(theta))


def _site(joint: Joint, k: int) -> Floats:
    """Return the slope and precision of term k's parabolas, at the exact mode."""
    density, step = joint.densities[k], joint.step[joint.model.effects.spans[k]]
    return np.array([density.gradient[0] - density.precision * step, density.precision])


def _gap(joint: Joint, k: int, change: Floats) -> float:
    variances = joint.inverse.entries[k]
    return float(np.abs(change * [np.sqrt(variances), variances]).max())


def _cavity(joint: Joint, k: int) -> Cavity:
    """Take term k's parabolas out of the posterior of each of its effects."""
    effects, derivatives = joint.model.effects, joint.derivatives
    term, span, (slope, precision) = effects.terms[k], effects.spans[k], _site(joint, k)
    # Rows that are not log-concave may leave no curvature, and the slope must still end.
    least = 1e-3 * slope**2 + 1e-30 * precision
    curvature = np.maximum(1 / joint.inverse.entries[k] - precision, least)
    z, skew = term.values[:, 0], np.zeros(len(slope))
    if not joint.model.regression.quadratic:
        if joint.model.regression.response.independent_rows:
            second, third = z * derivatives.weigh(z), z * derivatives.trace_gradient(z[:, None])
        else:  # given the baseline hazard, risk sets are Poisson rows
            second, third = derivatives.weights * z**2, derivatives.weights * z**3
        second, third = (np.bincount(term.codes, each, len(slope)) for each in (second, third))
        skew = third / (np.maximum(second, curvature) + 1e-300)
        # No likelihood rises for ever, which bounds how fast the curvature can die away.
        skew /= np.maximum(skew * slope / curvature, 1)
    return Cavity((joint.u + joint.step)[span], -slope, curvature, skew)
