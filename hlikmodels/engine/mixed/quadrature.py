"""The marginal likelihood by adaptive Gauss-Hermite quadrature, for one grouping factor."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from scipy.sparse import coo_array
from scipy.special import roots_hermitenorm

from hlikmodels._arrays import as_dense, blocks, weighted_gram
from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import Equations, Method
from hlikmodels.engine.mixed.mode import Joint, MixedModel
from hlikmodels.engine.solvers.nested import NestedFactor, NestedSolver
from hlikmodels.responses.base import RowDerivatives

MOST_NODES = 10_000  # over all dimensions
MOST_NODES_PER_DIMENSION = 200
_BATCH_ROWS = 1 << 13  # rows times nodes that are evaluated at once


def can_integrate(model: MixedModel) -> bool:
    """Whether the likelihood is a product of integrals, one for each level of a single factor."""
    first, *others = model.effects.terms
    same = all(np.array_equal(term.codes, first.codes) for term in others)
    return isinstance(model.solver, NestedSolver) and same


def dimensions(model: MixedModel) -> int:
    return sum(law.width for law in model.effects.laws)


def adaptive(model: MixedModel, nodes: int) -> Method:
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
    return Method("ML", partial(_integrate, nodes), True, detail, nodes)


def level_heights(joint: Joint) -> Floats:
    assert isinstance(joint.derivatives, RowDerivatives)
    term = joint.model.effects.terms[0]
    heights = np.bincount(term.codes, joint.derivatives.row_loglikes, term.law.levels)
    return heights + sum(density.logpdf for density in joint.densities)


@cache
def _grid(count: int, width: int) -> tuple[Floats, Floats]:
    """Return the nodes of a product rule, shape (width, nodes), and the log of their weights."""
    abscissas, weights = roots_hermitenorm(count)
    log_weights = np.log(weights) + abscissas**2 / 2 - LOG_2PI / 2
    index = np.indices((count,) * width).reshape(width, -1)
    return abscissas[index], log_weights[index].sum(axis=0)


class _Rule:
    """A product rule on each level's normal approximation.

    The grid follows a lower triangular root of H⁻¹. The laws' loadings are lower triangular too, so
    the grid is the same in u as in v, and the rule has an exact gradient.

    Attributes
    ----------
    root, rotation : ndarray of shape (levels, width, width)
        `root` is the solver's upper triangular T times the `rotation`.
    """

    def __init__(self, mode: Joint, count: int) -> None:
        assert isinstance(mode.factor, NestedFactor)
        self.mode, self.factor, self.top = mode, mode.factor, level_heights(mode)
        self.codes, width = mode.model.effects.terms[0].codes, dimensions(mode.model)
        self.z, self.log_weights = _grid(count, width)
        self.root = np.zeros((len(self.top), width, width))
        for (a, b), entries in self.factor.T.items():
            self.root[:, a, b] = entries
        self.rotation = np.ones_like(self.root)
        if width > 1:
            self.rotation = np.linalg.qr(self.root.swapaxes(1, 2))[0]
            self.root = self.root @ self.rotation

    def batches(self) -> Iterator["_Nodes"]:
        parts = blocks(self.z.shape[1], len(self.codes), _BATCH_ROWS)
        return (_Nodes(self, some) for some in parts)


class _Nodes:
    """h at some nodes of a rule.

    Attributes
    ----------
    z : ndarray of shape (width, nodes)
    mass : ndarray of shape (nodes, levels)
        A level's sum over the whole rule is near 1.
    """

    def __init__(self, rule: _Rule, some: slice) -> None:
        mode, self.rule, self.z = rule.mode, rule, rule.z[:, some]
        (width, count), levels = self.z.shape, len(rule.top)
        moves = np.einsum("lab,bk->akl", rule.root, self.z, order="C")
        eta = mode.eta + sum(
            slot * move.take(rule.codes, axis=1)
            for slot, move in zip(rule.factor.values, moves, strict=True)
        )
        copies = mode.model.copies(count)
        if copies is None:
            self._derivatives = [
                mode.model.regression.response.at(each, mode.ancillary) for each in eta
            ]
        else:
            self._derivatives = [copies.at(eta.ravel(), mode.ancillary)]
        u = (mode.u.reshape(width, 1, levels) + moves).reshape(width, -1)
        self.by_law = []
        for law, theta, _ in mode.by_law:
            self.by_law.append((law, theta, u[: law.width]))
            u = u[law.width :]
        self.densities = [law.density(theta, part) for law, theta, part in self.by_law]
        self._cells = (rule.codes + levels * np.arange(count)[:, None]).ravel()
        heights = self._sums(self.rows("row_loglikes")) + sum(d.logpdf for d in self.densities)
        self.mass = np.exp(heights.reshape(count, -1) - rule.top + rule.log_weights[some, None])
        self.mass[np.isnan(self.mass)] = 0  # the node is outside the response's domain

    def rows(self, name: str) -> Floats:
        """Return an attribute of the response's expansion, shape (nodes, rows, ...)."""
        parts = [getattr(derivatives, name) for derivatives in self._derivatives]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return whole.reshape(self.z.shape[1], -1, *whole.shape[1:])

    def _sums(self, values: Floats) -> Floats:
        return np.bincount(self._cells, values.ravel(), self.z.shape[1] * len(self.rule.top))

    def level_sums(self, X: Matrix, values: Floats) -> Floats:
        """Sum the rows of X times `values` within each level, for one node after another."""
        rows = np.tile(np.arange(X.shape[0]), len(values))
        summing = coo_array((values.ravel(), (self._cells, rows)), (self.mass.size, X.shape[0]))
        return as_dense(summing @ X)

    def gradient(self) -> Floats:
        """Differentiate h in u, shape (width, nodes, levels)."""
        by_row = self.rows("gradient")
        gradient = np.array([self._sums(slot * by_row) for slot in self.rule.factor.values])
        gradient += np.concatenate([density.gradient for density in self.densities])
        return gradient.reshape(-1, *self.mass.shape)


def louis_information(count: int, laplace: Laplace) -> Floats:
    """Return the posterior mean of the information on β, less the variance of its score.

    That is the curvature of the marginal likelihood, and so of a rule with ample nodes.
    """
    X, rule = laplace.model.regression.compact, _Rule(laplace.mode, count)
    total = np.sum([nodes.mass.sum(axis=0) for nodes in rule.batches()], axis=0)
    weights, means = np.zeros(len(rule.codes)), np.zeros((len(total), X.shape[1]))
    squares = np.zeros((X.shape[1],) * 2)
    for nodes in rule.batches():
        shares = nodes.mass / total
        by_row = shares.take(rule.codes, axis=1)
        weights += _weighted(by_row, nodes.rows("weights")).sum(axis=0)
        # Measured from their value at the mode, the scores do not cancel.
        gradients = np.where(by_row > 0, nodes.rows("gradient") - laplace.derivatives.gradient, 0)
        scores = nodes.level_sums(X, gradients)
        means += np.einsum("kl,klj->lj", shares, scores.reshape(*shares.shape, -1))
        squares += weighted_gram(scores, shares.ravel())
    return weighted_gram(X, weights) - squares + means.T @ means


def _integrate(count: int, laplace: Laplace) -> Equations:
    mode, model, rule = laplace.mode, laplace.model, _Rule(laplace.mode, count)
    codes, (levels, width, _) = rule.codes, rule.root.shape

    # Posterior sums, normalised afterwards so that each node is visited once.
    by_row, ancillary = np.zeros(len(codes)), np.zeros((len(codes), model.ancillary_size))
    by_effect, stretch = np.zeros((width, levels)), np.zeros((width, width, levels))
    visited = []
    for nodes in rule.batches():
        row_mass = nodes.mass.take(codes, axis=1)
        by_row += _weighted(row_mass, nodes.rows("gradient")).sum(axis=0)
        if model.ancillary_size:
            ancillary += _weighted(row_mass[:, :, None], nodes.rows("ancillary_scores")).sum(axis=0)
        gradient = _weighted(nodes.mass, nodes.gradient())
        by_effect += gradient.sum(axis=1)
        stretch += np.einsum("akl,bk->abl", gradient, nodes.z)
        visited.append((nodes.mass, nodes.by_law))
    total = np.sum([mass.sum(axis=0) for mass, _ in visited], axis=0)

    scores = np.zeros(model.effects.theta_size)
    for mass, by_law in visited:
        weights = (mass / total).ravel()
        scores += np.concatenate([law.score(theta, u, weights) for law, theta, u in by_law])
    shares = 1 / total[codes]
    direct = np.concatenate(
        [(by_row * shares) @ model.regression.compact, shares @ ancillary, scores]
    )

    # The nodes move with the mode and spread with H; an exact rule would feel neither.
    lower = np.tril(np.einsum("lca,cbl->lab", rule.root, stretch / total))
    spread = lower + np.tril(lower, -1).swapaxes(1, 2) + np.eye(width)
    spread = np.einsum("lac,lcd,lbd->abl", rule.rotation, spread, rule.rotation)
    felt = rule.factor.transform({pair: spread[pair] for pair in rule.factor.plan.pairs})
    correction, movement = laplace.adjustment(felt, (by_effect / total).ravel())
    value = laplace.marginal + np.log(total).sum() + correction
    value += ((by_effect / total).ravel() - mode.gradient / 2) @ mode.step
    return value, direct + movement, laplace.inverse.entries


def _weighted(mass: Floats, values: Floats) -> Floats:
    """Multiply, where a node without mass may have values that are not finite."""
    return mass * values if mass.all() else np.where(mass > 0, mass * values, 0)
