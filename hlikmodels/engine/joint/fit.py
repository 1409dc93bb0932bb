"""Maximum likelihood for parts that share effects, with as many nodes as the answer needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.fit import Fit, Parameters
from hlikmodels.engine.joint.parts import Tied
from hlikmodels.engine.joint.point import JointPoint, grid, ladder
from hlikmodels.engine.likelihood import Likelihood, Refit, failed_refit
from hlikmodels.engine.linalg import ascent_root, covariance_within, impose, split_space
from hlikmodels.engine.optimise import Effort, Search, Solution, maximise
from hlikmodels.engine.user.point import score_statistic

MOST_EFFECTS = 8
_ACCURATE = 0.03  # the share of a standard error by which a finer grid may move it or its estimate
_ROUGH = 0.2  # the same, where there is no finer grid to turn to
_SINGULAR = 1e-7  # an eigenvalue of the information, scaled to a unit diagonal
_STEP = 0.3  # in standard errors


class NotIdentifiedError(ValueError):
    """The likelihood is level along a direction that involves the parameters at some `places`."""

    def __init__(self, places: Ints) -> None:
        super().__init__("The model is not identified.")
        self.places = places


@dataclass(frozen=True, eq=False, repr=False)
class JointSpec:
    """A joint model and its data, as arrays."""

    tied: Tied
    start: Floats
    free: Floats  # well-conditioned columns that span the parameters that are not aliased
    blocks: Mapping[str, slice]
    # Each takes the parameters at some places to those that are reported, and gives the Jacobian.
    reports: tuple[tuple[Ints, Callable[[Floats], tuple[Floats, Floats]]], ...]
    curved: Bools  # the parameters for which that is not linear
    uncounted: int = 0  # the jumps of Cox baselines
    constant: float = 0.0  # of the log-likelihood

    def reported(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the parameters as users know them, and their Jacobian."""
        values, jacobian, factor = x.copy(), np.eye(len(x)), self.tied.factor
        for places, report in self.reports:
            values[places], jacobian[np.ix_(places, places)] = report(x[places])
        places = factor.places
        values[places], jacobian[np.ix_(places, places)] = factor.covariances(x)
        return values, jacobian


def _solve(
    point: JointPoint, free: Floats, tolerance: float = 1e-7, most: int = 150
) -> Solution[JointPoint]:
    """Climb and then solve the score equations, in about `most` evaluations at the worst.

    The scores are integrals in their own right, so near the top they part from the slope of the
    log-likelihood by the error of the quadrature.
    """

    def at(x: Floats, near: JointPoint, adapt: bool = True) -> JointPoint:
        return JointPoint(near.tied, x, near.nodes, near.placement, adapt=adapt)

    effort = Effort(most)
    found = maximise(at, point, Search(0.2, effort=effort), free=free)
    steps = found.convergence.iterations
    if found.convergence.distance < 3:
        search = Search(tolerance, has_value=False, patience=15, effort=effort)
        found = maximise(at, found.point, search, free=free)
        steps += found.convergence.iterations
    if not found.convergence.converged and found.convergence.distance < 0.1:
        # With heavy tails a subject's nodes can hop between two modes, unless they are held.
        search = Search(tolerance, patience=5)
        found = maximise(partial(at, adapt=False), found.point, search, free=free)
    return found.counted(steps)


def _change(point: JointPoint, finer: JointPoint, spec: JointSpec) -> float:
    """Say how far a finer grid moves the coefficients, their errors and the log-likelihood."""
    roots = [ascent_root(each.information, spec.free) for each in (point, finer)]
    step = np.linalg.norm(finer.gradient @ roots[1])
    span = spec.blocks["coefficients"]
    before, after = (np.linalg.norm(root[span], axis=1) for root in roots)
    errors = np.abs(before - after)[after > 0] / after[after > 0]
    level = abs(finer.value - point.value) / max(1, spec.tied.count / 100)
    return float(np.nan_to_num(np.max([step, level, *(2 * errors)]), nan=np.inf))


def _refined(spec: JointSpec) -> tuple[Solution[JointPoint], float]:
    """Add nodes until more change nothing; also return the last change."""
    start, (fewest, *more) = spec.start, ladder(spec.tied.factor.size)
    found, change = _solve(JointPoint(spec.tied, start, fewest), spec.free), 0.0
    for nodes in more:
        converged, point = found.convergence.converged, found.point
        if not converged and nodes > 3 * fewest:
            break
        finer = JointPoint(spec.tied, found.x if converged else start, nodes, point.placement)
        if converged and (change := _change(point, finer, spec)) < _ACCURATE:
            break
        steps, found = found.convergence.iterations, _solve(finer, spec.free)
        found = found.counted(steps + found.convergence.iterations)
    return found, change


def _check_identified(point: JointPoint, free: Floats) -> None:
    information = free.T @ point.information @ free
    if not np.isfinite(information).all():
        return
    sizes = np.sqrt(np.abs(information.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
    if (level := np.abs(values) < _SINGULAR).any():
        involved = np.abs(vectors[:, level]).max(axis=1) > 0.05
        raise NotIdentifiedError(np.unique(len(free) - 1 - (free[::-1, involved] != 0).argmax(0)))


@numerics
def estimate_joint(spec: JointSpec, nodes: int | None = None) -> Fit:
    """Maximise the likelihood, with so many `nodes` for each effect or as many as it needs."""
    if nodes is None:
        found, change = _refined(spec)
    else:
        found, change = _solve(JointPoint(spec.tied, spec.start, nodes), spec.free), 0.0
    peak, ended = found.point, found.convergence
    if ended.converged:
        peak = JointPoint(spec.tied, found.x, peak.nodes, peak.placement)
    if np.isfinite(peak.value):
        _check_identified(peak, spec.free)
    likelihood = JointLikelihood(spec, peak)
    if ended.converged and np.isnan(likelihood.covariance).any():
        ended = replace(ended, converged=False, message="it stopped at a point that is no maximum")
    elif ended.converged and change > _ROUGH:
        ended = replace(ended, converged=False, message="more nodes still changed the estimates")
    estimates, jacobian = spec.reported(peak.x)
    boundary = np.isinf(estimates)
    covariance, span = jacobian @ likelihood.covariance @ jacobian.T, spec.blocks["coefficients"]
    return Fit(
        coefficients=estimates[span],
        covariance=covariance[span, span],
        aliased=np.abs(spec.free[span]).sum(axis=1) == 0,
        parameters=Parameters(estimates, spec.blocks, covariance, boundary=boundary),
        loglike=peak.value + spec.constant,
        parameter_count=spec.free.shape[1] - spec.uncounted,
        convergence=ended,
        approximation=f"adaptive quadrature, {peak.nodes} nodes",
        likelihood=likelihood,
    )


@dataclass(eq=False, repr=False)
class JointLikelihood(Likelihood[JointPoint, JointPoint]):
    """A joint likelihood, on the grid that was chosen at its `peak`."""

    spec: JointSpec
    peak: JointPoint

    def __post_init__(self) -> None:
        self._best = self.peak
        self.covariance = covariance_within(self.peak.information, self.spec.free)

    @property
    def maximum(self) -> tuple[Floats, float]:
        return self.spec.reported(self.peak.x)[0], self.peak.value + self.spec.constant

    @property
    def work(self) -> float:
        """The rows times the nodes."""
        tied = self.spec.tied
        return tied.starts[:, -1].sum() * grid(self.peak.nodes, tied.factor.size)[0].shape[1]

    def _working(self, L: Floats) -> Floats:
        L = np.pad(L, [(0, 0), (0, len(self.peak.x) - L.shape[1])])
        if L[:, self.spec.curved].any():
            raise ValueError(
                "A joint model cannot be refitted with a variance, a covariance or a root scale "
                "held. Use wald_test(), or compare two models with anova()."
            )
        return L @ self._jacobian

    @cached_property
    def _jacobian(self) -> Floats:
        return self.spec.reported(self.peak.x)[1]

    def _leaving(self, L: Floats) -> Floats:
        """Span the directions that leave ``L @ x`` as it is."""
        return self.basis @ split_space(L @ self.basis)[1] if len(L) else self.basis

    def _near(self, x: Floats, point: JointPoint, order: int) -> JointPoint:
        return JointPoint(point.tied, x, point.nodes, point.placement, order=order)

    @numerics
    def maximise(
        self, L: Floats, values: Floats, near: Refit[JointPoint] | None = None
    ) -> Refit[JointPoint]:
        L, last, metric = self._working(L), self._state(near), self.basis @ self.basis.T
        guesses = [impose(last.x, L, values, metric)]
        if (move := guesses[0] - last.x) @ self.peak.information @ move > 9:
            # So far out, the parabola may be a worse guide than the separate fits.
            guesses += [impose(x, L, values, np.eye(len(x))) for x in (last.x, self.spec.start)]
            heights = np.nan_to_num([self._near(x, last, 0).value for x in guesses], nan=-np.inf)
            guesses = [guesses[k] for k in np.argsort(-heights)]
        for x in guesses[:2]:
            found = _solve(self._near(x, last, 2), self._leaving(L), 1e-6, 40)
            if found.convergence.converged:
                point = found.point
                gradient = point.gradient - point.information @ (found.x - point.x)
                slope = np.linalg.lstsq((L @ self.basis).T, gradient @ self.basis)[0]
                score = partial(self._score, point, gradient)
                return Refit(found.value + self.spec.constant, slope, score, point)
        return failed_refit(len(L))

    @numerics
    def _score(self, point: JointPoint, gradient: Floats, shared: Floats) -> float:
        free = self._leaving(self._working(shared))
        information = self.information(point, free)
        return score_statistic(gradient @ free, information, lambda: point.scores @ free)

    @numerics
    def se_derivative(self, j: int) -> float:
        peak, direction = self.peak, self.covariance[j] / np.sqrt(self.covariance[j, j])
        ends = (self._near(peak.x + h * direction, peak, 1).gradient for h in (_STEP, -_STEP))
        return float((sum(ends) - 2 * peak.gradient) @ direction / _STEP**2 / 2)

    def at(self, state: JointPoint) -> JointPoint:
        return state

    @cached_property
    def basis(self) -> Floats:
        return ascent_root(self.peak.information, self.spec.free)

    def row(self, j: int) -> Floats:
        return self._jacobian[j]

    def information(self, point: JointPoint, directions: Floats) -> Floats:
        return directions.T @ point.information @ directions

    def scores(self, point: JointPoint) -> Floats:
        return point.scores

    def terms(self, point: JointPoint) -> Floats:
        return point.terms
