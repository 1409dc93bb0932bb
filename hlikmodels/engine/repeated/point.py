"""The likelihood in θ, maximised or integrated over the coefficients, with two derivatives.

K is the inverse of the blocks' covariance, D its derivatives and A = [Z X y]. Everything follows
from A'KA, A'KDKA and traces within the patterns. The inverse of the whole covariance is
K − KANA'K, with an N in the columns of Z; under REML it is the projection, and N has X too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import ascent_root, inverse_root
from hlikmodels.engine.repeated.batch import Batch
from hlikmodels.engine.repeated.model import RepeatedModel

_MOST_KEPT = 1 << 22  # numbers in the batches' inverses; beyond that they are found again
_NEAR = 1.0  # a squared distance in standard errors for each parameter, where Newton's step is safe


class Solved(NamedTuple):
    """A batch with its K, which has zeros for absent rows, and KA."""

    batch: Batch
    inverse: Floats
    blocks: Floats
    logdet: float


class Products:
    """A'KA at θ, whatever the hypothesis on the coefficients; `logdet` is NaN for an invalid θ."""

    def __init__(self, model: RepeatedModel, theta: Floats) -> None:
        self.model, self.theta, self._kept = model, theta, list[Solved]()
        self.gram, self.logdet, self.whole_logdet = model.prior_gram.copy(), 0.0, 0.0
        sizes = (batch.data.size + batch.rows.size * batch.rows.shape[1] for batch in model.batches)
        keeps = sum(sizes) < _MOST_KEPT
        try:
            for _, whole in model.whole_matrices(theta, 0):
                self.whole_logdet += inverse_root(whole.values)[1]
            for each in map(self._solve, model.batches):
                self.gram += each.batch.gram(each.blocks)
                self.logdet += each.logdet
                self._kept += [each] * keeps
        except np.linalg.LinAlgError:
            self.logdet = np.nan

    def _solve(self, batch: Batch) -> Solved:
        absent = (batch.rows < 0)[:, :, None] * np.eye(batch.rows.shape[1])
        values = self.model.matrices(batch.rows, batch.arm, self.theta, 0).values + absent
        diagonals = np.linalg.cholesky(values).diagonal(axis1=1, axis2=2)
        inverse = np.linalg.inv(values) - absent
        logdet = 2 * float(batch.counts @ np.log(diagonals).sum(axis=1))
        return Solved(batch, inverse, batch.times(inverse), logdet)

    def __iter__(self) -> Iterator[Solved]:
        return iter(self._kept) if self._kept else map(self._solve, self.model.batches)


@dataclass(frozen=True)
class Criterion:
    """What is maximised over θ."""

    restricted: bool
    # The working coefficients are ``origin + free @ anything``; by default they are all free.
    origin: Floats | None = None
    free: Floats | None = None
    barrier: float = 0.0  # the weight of log det Σ, which keeps the residuals' Σ from its edge


class Slopes(NamedTuple):
    """The derivatives of a criterion in θ."""

    gradient: Floats
    observed: Floats
    expected: Floats
    grams: Floats  # A'KDKA for each parameter; under ML, only in the columns of Z


class RepeatedPoint:
    """A `criterion` at θ, with the coefficients that maximise it there."""

    def __init__(self, products: Products, criterion: Criterion) -> None:
        self.products, self.criterion, self.x = products, criterion, products.theta
        self.model, self.value, self.loglike = products.model, np.nan, np.nan
        if np.isfinite(products.logdet):
            try:
                self._solve()
            except np.linalg.LinAlgError:
                return

    def _solve(self) -> None:
        """Solve the mixed model equations."""
        model, gram, criterion, first = (
            self.model,
            self.products.gram,
            self.criterion,
            self.model.effects,
        )
        loading = model.outer_loading(self.x) if first else np.eye(model.width)
        basis, residual = loading[:, :-1], loading[:, -1].copy()
        if criterion.free is not None and criterion.origin is not None:
            basis = np.hstack([basis[:, :first], basis[:, first:] @ criterion.free])
            residual[model.mean] = -criterion.origin
        information = basis.T @ gram @ basis
        information[range(first), range(first)] += 1
        root, logdet = inverse_root(information)
        # Its columns are those of the effects, then the coefficients' with the effects made up for.
        self.root = basis @ root
        pulls = residual @ gram @ self.root
        squares = residual @ gram @ residual - pulls @ pulls
        if not squares > 0:  # by rounding, beside a singular covariance
            return
        self.residual = residual - self.root @ pulls  # A times this is y − Xβ − Zv
        if criterion.restricted:
            logdet -= model.p * LOG_2PI + 2 * model.log_volume
        else:
            logdet = -2 * np.log(root.diagonal()[:first]).sum()
        self.loglike = float(model.constant - (self.products.logdet + logdet + squares) / 2)
        self.value = self.loglike + criterion.barrier * self.products.whole_logdet

    @property
    def beta(self) -> Floats:
        """The working coefficients, less those of least squares."""
        return -self.residual[self.model.mean]

    @property
    def beta_gradient(self) -> Floats:
        return self.products.gram[self.model.mean] @ self.residual

    @property
    def beta_root(self) -> Floats:
        """Columns in those of A; their rows for X are a root of the covariance of `beta`."""
        return self.root[:, self.model.effects :]

    @property
    def gradient(self) -> Floats:
        return self.slopes.gradient

    @cached_property
    def information(self) -> Floats:
        """The expected information far from a maximum, and near one the observed.

        Along a direction in which that is flat or negative, a step is held to a standard error.
        """
        gradient, observed, expected = self.slopes[:3]
        root = ascent_root(expected)
        pulls = gradient @ root
        if not pulls @ pulls < _NEAR * len(pulls):
            return expected
        values, vectors = np.linalg.eigh(root.T @ observed @ root)
        values = np.maximum(np.abs(values), np.minimum(np.abs(pulls @ vectors), 1))
        back = np.linalg.solve(root.T, vectors)
        return back * values @ back.T

    @cached_property
    def slopes(self) -> Slopes:
        model, restricted = self.model, self.criterion.restricted
        # Under ML only Z is integrated out, and the rest of A is needed only in the residual.
        root = self.root if restricted else self.root[: model.effects, : model.effects]
        N, q = root @ root.T, model.size
        gradient, grams, pulls = np.zeros(q), np.zeros((q, *N.shape)), np.zeros((q, model.width))
        # The observed information is `quadratic`, less the expected and what `bends`.
        quadratic, expected, bends = np.zeros((3, q, q))
        for batch, K, blocks, _ in self.products:
            _, D, second = model.matrices(batch.rows, batch.arm, self.x, 2)
            assert D is not None
            own, u = model.positions(batch), batch.combine(blocks, self.residual[:, None])
            w, square = batch.columns.shape[1], np.ix_(own, own)
            seen, held = batch.outer_sums(u, u), batch.counts[:, None, None] * K
            lost = batch.spread(blocks if restricted else blocks[..., :w], N) if N.size else 0.0
            excess = (seen + lost - held) / 2
            gradient[own] += batch.inner(D, excess)
            traces = batch.traces(D, K, seen, held / 2 - lost)
            quadratic[square] += traces[0]
            expected[square] += traces[1]
            if second is not None:
                bends[np.ix_(*2 * [own[: second.shape[1]]])] += batch.inner(second, excess)
            if restricted:
                grams[own] += batch.grams(blocks, D)
                continue
            pulls[own, model.effects :] += batch.crosses(blocks, D, u)[:, w:, 0]
            if w:
                bordered = batch.grams(np.concatenate([blocks[..., :w], u], axis=2), D)
                grams[own] += bordered[:, :-1, :-1]
                pulls[own, : model.effects] += bordered[:, :-1, -1]
        if restricted:
            pulls = grams @ self.residual
        self._add_outer(N, Slopes(gradient, quadratic, expected, grams), pulls)
        moves = (root.T @ grams @ root).reshape(q, -1)
        expected += moves @ moves.T / 2
        pulls = pulls @ self.root
        observed = quadratic - pulls @ pulls.T - expected - bends
        if self.criterion.barrier:
            self._add_barrier(gradient, observed, expected)
        return Slopes(gradient, _symmetric(observed), _symmetric(expected), grams)

    def _add_outer(self, N: Floats, sums: Slopes, pulls: Floats) -> None:
        """Fill in the parameters of the outer effects, for which D is AEA' with a small E."""
        gradient, quadratic, expected, grams = sums
        gram, residual, kept = self.products.gram, self.residual, slice(len(N))
        moved = [(slope, slope.times(gram)) for slope in self.model.outer_slopes]
        for slope, product in moved:
            whole = gram @ product
            grams[slope.position], pulls[slope.position] = whole[kept, kept], whole @ residual
        for slope, product in moved:
            j = slope.position
            gradient[j] = (pulls[j] @ residual + np.vdot(N, grams[j]) - product.trace()) / 2
            quadratic[j] = quadratic[:, j] = pulls @ (product @ residual)
            weights = slope.times(np.eye(len(N))) / 2 - product[kept, kept] @ N
            expected[j] = expected[:, j] = np.tensordot(grams, weights, 2)

    def _add_barrier(self, gradient: Floats, observed: Floats, expected: Floats) -> None:
        weight = self.criterion.barrier
        for span, (values, first, second) in self.model.whole_matrices(self.x, 2):
            root = inverse_root(values)[0]
            whitened = (root.T @ first @ root).reshape(span.stop - span.start, -1)
            gradient[span] += weight * whitened[:, :: len(root) + 1].sum(axis=1)
            for information in (observed, expected):
                information[span, span] += weight * whitened @ whitened.T
            if second is not None:
                observed[span, span] -= weight * np.tensordot(second, root @ root.T, 2)


def _symmetric(matrix: Floats) -> Floats:
    return (matrix + matrix.T) / 2
