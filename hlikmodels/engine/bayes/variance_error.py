"""A few weighted values of the variances, over which a plug-in fit's intervals are averaged.

They stand for a posterior like that of ``fit("average")`` at a small part of its cost: parameters
that the data fix closely get no axis, and each other one adds about ten evaluations, not a factor.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hlikmodels._progress import counting, progress
from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.engine.bayes.posterior import Posterior, PosteriorNode
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.mixed.solution import MixedSolution

# The relative error of a variance with 50 degrees of freedom. Plugging in a better one costs a 95%
# interval less than 0.6 points of coverage.
POOR = 0.2
_TOLERANCE = 0.2  # of the coefficients at a node; the last step is still taken
_PRIOR_PRECISION = 0.5  # roughly, of each coordinate
_STRETCH = 2.5  # standard deviations, beyond which a slice takes longer steps
_DEPTH = 4.5  # a slice ends where the log density has fallen this far
_LARGEST = 300  # times its prior's scale: a variance with no weight, at which fits are slow
_MOST_STEPS = 10  # to each side
_BROADER = 0.75  # a slice is narrower than the margin, so its density is raised to this power


def poorly_fixed(fit: MixedSolution, poor_from: float = POOR) -> list[Bools]:
    """Mark the components that are poorly fixed, by the curvature that the fit has left."""
    model = fit.model
    free = np.eye(len(fit.x) - model.p)[:, ~_held(fit)] if fit.effects.held_count else None
    root = ascent_root(fit.solution.metric[model.p :, model.p :], free)[model.ancillary_size :]
    found = [np.empty(0, bool)]  # there may be no term
    terms = zip(fit.effects.laws, fit.components, fit.effects.theta_spans, fit.ranges, strict=True)
    for law, part, span, limits in terms:
        errors = np.linalg.norm(part.jacobian @ root[span], axis=1)
        # For the coefficients of a log variance, take its error at a typical level.
        logs = np.array([kind == "log" for kind, _ in part.labels])
        errors[logs] = np.linalg.norm(root[span][logs])
        sizes = [
            {"var": x, "rho": 1 - x**2, "log": 1}.get(kind, np.inf)
            for (kind, _), x in zip(part.labels, part.estimates, strict=True)
        ]
        poor = part.boundary | (errors > poor_from * np.array(sizes))
        found.append(poor & (limits.lower < limits.upper) & (not law.is_reduced))
    return found


def _held(fit: MixedSolution) -> Bools:
    """Mark the parameters after β that cannot move."""
    return (fit.model.domain.lower == fit.model.domain.upper)[fit.model.p :]


@numerics
@counting("Averaging")
def variance_nodes(fit: MixedSolution) -> Average:
    """Weigh values of the parameters after β; there are none if every evaluation fails."""
    prior, response = Hyperprior(fit, None, for_intervals=True), fit.model.regression.response
    posterior = Posterior(fit, prior, _TOLERANCE, response.linear_scales)
    centre = posterior.start
    if not np.isfinite(centre.value):
        return Average([], np.empty(0))
    slices = []
    for direction in progress(_axes(posterior, centre), "Averaging"):
        slices.append(last := _Slice.through(posterior, centre, direction))
        centre = last.nodes[last.median]
    if len(slices) == 1:
        nodes, weights = slices[0].nodes, slices[0].weights
    else:
        nodes, weights = _sample(posterior, centre, slices)
    # In order of the variances' sizes, so that a mixture can merge neighbours.
    order = np.argsort([node.z @ posterior.prior.variances for node in nodes])
    kept = order[weights[order] > 1e-3]
    return Average([nodes[k] for k in kept], weights[kept] / weights[kept].sum())


def _axes(posterior: Posterior, centre: PosteriorNode) -> Floats:
    """Return uncorrelated steps of one standard deviation, which the other coordinates follow."""
    fit, prior, p = posterior.fit, posterior.prior, posterior.model.p
    information = posterior.method.at(posterior.model, centre.x, fit.solution.point).information
    count = posterior.integrated
    free = fit.model.free if count == p else fit.fixed_maximum.informed
    explained = information[p:, :count] @ ascent_root(information[:count, :count], free)
    steps = 1e-4 * np.eye(len(centre.z))
    slopes = np.array([prior.working(centre.z + h) - prior.working(centre.z - h) for h in steps])
    precision = slopes @ (information[p:, p:] - explained @ explained.T) @ slopes.T / 2e-4**2
    moving = ~_held(fit) & (prior.kinds != "held")
    moving[: count - p] = False
    values, vectors = np.linalg.eigh(precision * np.outer(moving, moving))
    covariance = vectors / (np.maximum(values, 0) + _PRIOR_PRECISION) @ vectors.T
    # The logit of a correlation is twice Fisher's z.
    errors = np.sqrt(covariance.diagonal()) / np.where(prior.correlations, 2, 1)
    errors[~moving] = 0
    wanted = errors > min(POOR, 0.9 * errors.max())
    if not fit.model.regression.response.orthogonal_dispersion:
        wanted[count - p : fit.model.ancillary_size] = (
            True  # the scale of a time enters its predictions
        )
    root = np.linalg.cholesky(covariance[np.ix_(wanted, wanted)])
    return np.linalg.solve(root, covariance[wanted])


@dataclass(frozen=True)
class _Slice:
    """The posterior at `nodes` that lie at rising `positions` along a `direction`."""

    direction: Floats
    positions: Floats
    nodes: list[PosteriorNode]

    @classmethod
    def through(cls, posterior: Posterior, centre: PosteriorNode, direction: Floats) -> "_Slice":
        """Walk out to both sides, and again in shorter steps if one node has most of the weight."""
        for _ in range(4):
            found = cls._walk(posterior, centre, direction)
            if found.weights.max() < 0.55:
                break
            top = found.weights.argmax()
            centre, direction = found.nodes[top], direction * np.gradient(found.positions)[top] / 2
        return found

    @classmethod
    def _walk(cls, posterior: Posterior, centre: PosteriorNode, direction: Floats) -> "_Slice":
        nodes, best, prior = {0.0: centre}, centre.value, posterior.prior
        for side in (1, -1):
            node = centre
            for position in side * _STRETCH * np.sinh(np.arange(1, _MOST_STEPS + 1) / _STRETCH):
                z = centre.z + position * direction
                if (np.exp(z) > _LARGEST * prior.scales)[prior.variances].any() and len(nodes) > 1:
                    break
                node = posterior.at(z, node.beta)
                nodes[position], best = node, max(best, node.value)
                if node.value < best - _DEPTH:
                    break
        positions = sorted(nodes)
        return cls(direction, np.array(positions), [nodes[k] for k in positions])

    @property
    def log_densities(self) -> Floats:
        values = np.array([node.value for node in self.nodes])
        return np.maximum(values - values.max(), -30)

    @property
    def weights(self) -> Floats:
        return softmax(self.log_densities + np.log(np.gradient(self.positions)))

    @property
    def median(self) -> int:
        """The number of the node that halves the weight."""
        return int(np.searchsorted(np.cumsum(self.weights), 0.5))

    def quantiles(self, levels: Floats) -> tuple[Floats, Floats]:
        """Return moves from the `median` to quantiles of a broader density, and its logarithm."""
        grid = np.linspace(self.positions[0], self.positions[-1], 500)
        logs = _BROADER * np.interp(grid, self.positions, self.log_densities)
        found = np.interp(levels, np.cumsum(softmax(logs)), grid)
        moves = np.outer(found - self.positions[self.median], self.direction)
        return moves, np.interp(found, grid, logs)


def _sample(
    posterior: Posterior, centre: PosteriorNode, slices: list[_Slice]
) -> tuple[list[PosteriorNode], Floats]:
    """Weigh a Latin hypercube from the product of the slices' distributions."""
    from scipy.stats import qmc

    count = 32 if len(slices) == 2 else 64
    ranks = qmc.Sobol(len(slices), rng=0).random(count).argsort(axis=0).argsort(axis=0)
    drawn = [
        each.quantiles((rank + 0.5) / count) for each, rank in zip(slices, ranks.T, strict=True)
    ]
    zs = centre.z + sum(moves for moves, _ in drawn)
    nodes = [posterior.at(z, centre.beta) for z in progress(zs, "Averaging")]
    logs = np.array([node.value for node in nodes]) - sum(density for _, density in drawn)
    if not np.isfinite(logs).any():
        return [centre], np.ones(1)
    # In many dimensions a few points would take all the weight, and with it the spread.
    for power in 0.8 ** np.arange(20):
        weights = softmax(power * logs)
        if weights @ weights < 4 / count:
            break
    return nodes, weights
