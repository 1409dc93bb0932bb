"""The marginal likelihood by adaptive Gauss-Hermite quadrature, for one grouping factor."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy.special import roots_hermitenorm

from hlikmodels._arrays import as_dense, group_sums, weighted_gram
from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import Equations, Method
from hlikmodels.engine.mixed.mode import Hierarchy, Joint
from hlikmodels.engine.solvers.nested import NestedFactor, NestedSolver
from hlikmodels.responses.base import RowExpansion

MOST_NODES = 10_000  # over all dimensions
MOST_NODES_PER_DIMENSION = 200


def can_integrate(model: Hierarchy) -> bool:
    """Whether the likelihood is a product of integrals, one for each level of a single factor."""
    first, *others = model.effects.terms
    same = all(np.array_equal(term.codes, first.codes) for term in others)
    return isinstance(model.solver, NestedSolver) and same


def dimensions(model: Hierarchy) -> int:
    return sum(law.width for law in model.effects.laws)


def adaptive(model: Hierarchy, nodes: int) -> Method:
    """Return maximum likelihood with so many `nodes` in each dimension."""
    if not can_integrate(model):
        raise ValueError(
            "quadrature= needs a likelihood that is a product over the levels of one grouping "
            "factor. Risk sets, further factors and correlated levels link the levels."
        )
    if nodes > MOST_NODES_PER_DIMENSION or nodes ** dimensions(model) > MOST_NODES:
        raise ValueError(
            f"quadrature={nodes} with {dimensions(model)} effects per level is past the limit of "
            f"{MOST_NODES_PER_DIMENSION} nodes per effect and {MOST_NODES:,} in all."
        )
    detail = f"adaptive quadrature, {nodes} nodes"
    # In several dimensions the gradient ignores the grid's rotation, which is within its error.
    return Method("ML", partial(_integrate, nodes), dimensions(model) == 1, detail, nodes)


def level_heights(joint: Joint) -> Floats:
    assert isinstance(joint.local, RowExpansion)
    term = joint.model.effects.terms[0]
    heights = np.bincount(term.codes, joint.local.row_loglikes, term.law.levels)
    return heights + sum(density.logpdf for density in joint.densities)


def _nodes(laplace: Laplace, count: int) -> Iterator[tuple[Floats, Joint, Floats]]:
    """Yield each node in standard units, h there, and its mass in each level, near 1 in sum."""
    mode, model, factor = laplace.mode, laplace.model, laplace.mode.factor
    assert isinstance(factor, NestedFactor)
    abscissas, weights = roots_hermitenorm(count)
    log_weights = np.log(weights) + abscissas**2 / 2 - LOG_2PI / 2
    top = level_heights(mode)
    for index in map(list, product(range(count), repeat=dimensions(model))):
        z = abscissas[index]
        node = mode.moved(factor.colour(np.repeat(z, len(top))))
        mass = np.exp(level_heights(node) - top + log_weights[index].sum())
        mass[np.isnan(mass)] = 0  # the node is outside the response's domain
        yield z, node, mass


def louis_information(count: int, laplace: Laplace) -> Floats:
    """Return the posterior mean of the information on β, less the variance of its score.

    That is the curvature of the marginal likelihood, and so of a rule with ample nodes.
    """
    X, term = laplace.model.regression.compact, laplace.model.effects.terms[0]
    total = sum(mass for *_, mass in _nodes(laplace, count))
    weights, means = np.zeros(len(term.codes)), np.zeros((term.law.levels, X.shape[1]))
    squares = np.zeros((X.shape[1],) * 2)
    for _, node, mass in _nodes(laplace, count):
        share = mass / total
        weights += _weighted(share[term.codes], node.local.weights)
        # Measured from their value at the mode, the scores do not cancel.
        gradient = np.where(share[term.codes] > 0, node.local.gradient - laplace.local.gradient, 0)
        scores = as_dense(group_sums(term.codes, X, term.law.levels, gradient))
        means += share[:, None] * scores
        squares += weighted_gram(scores, share)
    return weighted_gram(X, weights) - squares + means.T @ means


def _integrate(nodes: int, laplace: Laplace) -> Equations:
    mode, model, factor = laplace.mode, laplace.model, laplace.mode.factor
    assert isinstance(factor, NestedFactor)
    term, width = model.effects.terms[0], dimensions(model)
    codes, levels = term.codes, term.law.levels

    # Posterior sums, normalised afterwards so that each node is visited once.
    by_row, own = np.zeros(len(codes)), np.zeros((len(codes), model.own_size))
    force, stretch = np.zeros((width, levels)), np.zeros((width, width, levels))
    visited = []
    for z, node, mass in _nodes(laplace, nodes):
        assert isinstance(node.local, RowExpansion)
        by_row += _weighted(mass.take(codes), node.local.gradient)
        if model.own_size:
            own += _weighted(mass[codes, None], node.local.own_scores)
        gradient = _weighted(mass, node.gradient.reshape(width, levels))
        force += gradient
        stretch += factor.whiten(gradient.ravel()).reshape(width, 1, levels) * z[:, None]
        visited.append((mass, node.by_law))
    total = np.sum([mass for mass, _ in visited], axis=0)

    scores = np.zeros(model.effects.theta_size)
    for mass, by_law in visited:
        scores += np.concatenate([law.score(theta, u, mass / total) for law, theta, u in by_law])
    shares = 1 / total[codes]
    direct = np.concatenate([(by_row * shares) @ model.regression.compact, shares @ own, scores])

    # The nodes move with the mode and spread with H; an exact rule would feel neither.
    stretch = (stretch + stretch.swapaxes(0, 1)) / (2 * total)
    felt = factor.transform({(a, b): stretch[a, b] + (a == b) for a, b in factor.plan.pairs})
    correction, movement = laplace.adjustment(felt, (force / total).ravel())
    value = laplace.marginal + np.log(total).sum() + correction
    value += ((force / total).ravel() - mode.gradient / 2) @ mode.step
    return value, direct + movement, laplace.inverse.entries


def _weighted(mass: Floats, values: Floats) -> Floats:
    """Multiply, where a node without mass may have values that are not finite."""
    return mass * values if mass.all() else np.where(mass > 0, mass * values, 0)
