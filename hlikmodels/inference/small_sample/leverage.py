"""The leverages of a sandwich's clusters, and the bias and noise that they cause in it.

The working model is the weighted regression of the last Newton step, with independent rows. In
coordinates where its information is the identity, cluster g holds the part B of it. The cluster's
score at the estimate then has variance B(I − B), not B, so Bell and McCaffrey's CR2 multiplies it
by (I − B)^(−1/2).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._arrays import as_dense, blocks, group_sums, row_dots, weighted_gram
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.clustered import Clustered
from hlikmodels.engine.linalg import ascent_root, split_space

_WHOLE = 1 - 1e-7  # a leverage of 1, but for rounding
_MOST_PAIRED = 300  # clusters, whose covariances with each other enter the degrees of freedom
_FEW_EVENTS = 40
_BLOCK = 1 << 21


@dataclass(frozen=True)
class Precision:
    """How well a sandwich estimates the covariance of some contrasts, under the working model.

    It is too small by the factor `inflation` on average, and as noisy as a Wishart matrix with `df`
    degrees of freedom. That is 0 if a cluster alone determines a part of the contrasts.
    """

    inflation: float
    df: float


@dataclass(frozen=True)
class _Batch:
    """Clusters whose B is ``roots.T @ roots``; the rows are orthogonal, with squares `values`."""

    clusters: Ints
    roots: Floats
    values: Floats

    @property
    def gains(self) -> Floats:
        """(1 − leverage)^(−1/2), but 0 where the cluster is fitted exactly."""
        return np.where(self.values < _WHOLE, 1 / np.sqrt(1 - np.minimum(self.values, _WHOLE)), 0)


class Leverages:
    """The working model of some `equations`, within the columns of `free`."""

    def __init__(self, equations: Clustered, free: Floats | None) -> None:
        self.equations, rows = equations, equations.rows
        self.rows, self.X, self.cluster, self.strata = rows, rows.X, rows.cluster, rows.strata
        self.size, self.to_user = int(self.cluster.max()) + 1, equations.fitted.to_user
        self.counts = np.ones(self.size) if equations.counts is None else equations.counts
        self.information = weighted_gram(self.X, rows.weights)
        if self.strata is not None:
            totals = np.bincount(self.strata, rows.weights)
            sums = as_dense(group_sums(self.strata, self.X, len(totals), rows.weights))
            self.means = sums / np.where(totals > 0, totals, 1)[:, None]
            self.information -= self.means.T @ sums
        self.information += equations.fitted.regression.prior_precision(slice(self.X.shape[1]))
        within = None if free is None else split_space(free[: self.X.shape[1]].T)[0]
        self.root = ascent_root(self.information, within)
        self.weights = rows.weights / np.where(self.counts > 0, self.counts, 1)[self.cluster]

    def whiten(self, L: Floats) -> Floats:
        """Return a column for each of the user's contrasts, in the working model's coordinates."""
        return (L @ self.to_user @ self.root).T

    @cached_property
    def _amplifier(self) -> Floats | None:
        """What an estimated working correlation multiplies errors by, to first order."""
        feedback = self.equations.feedback and self.equations.feedback(self.root)
        return None if feedback is None else np.eye(len(feedback)) + feedback

    def amplification(self, A: Floats, joint: bool = False) -> Floats:
        """Return the factor of the variance of each unit column of A, or their mean if `joint`."""
        if self._amplifier is None:
            return np.ones(1)
        factors = np.sum((self._amplifier.T @ A) ** 2, axis=0)
        return np.maximum(factors.mean(keepdims=True) if joint else factors, 1)

    def _shifts(self, directions: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return how the `rows` of η move, against their strata, along each column."""
        moves = (self.X if isinstance(rows, slice) else self.X[rows]) @ directions
        if self.strata is not None:
            means = self.means @ directions
            moves -= means if len(means) == 1 else means[self.strata[rows]]
        return moves

    def _shares(self, A: Floats) -> Iterator[Floats]:
        """Yield a'Ba for each cluster and some columns a of A at a time."""
        for columns in blocks(A.shape[1], len(self.weights), 8 * _BLOCK):
            moves = self._shifts(self.root @ A[:, columns])
            yield group_sums(self.cluster, np.square(moves, out=moves), self.size, self.weights)

    def total_shares(self, A: Floats) -> Floats:
        """Return each cluster's trace of A'BA."""
        return sum((part.sum(axis=1) for part in self._shares(A)), np.zeros(self.size))

    @cached_property
    def _ceilings(self) -> Floats:
        """Bound each cluster's largest leverage by their sum."""
        traces = self.total_shares(np.eye(self.root.shape[1]))
        if (baselines := self.rows.baselines) is not None:
            squares = (baselines**2).sum(axis=1)
            traces += np.bincount(self.cluster, self.weights * squares, self.size)
        return np.minimum(traces, 1)

    def bounds(self, A: Floats, joint: bool) -> tuple[Floats, Floats]:
        """Bound the inflation from above and the df from below, in a pass over the rows.

        They are for each column of A, which has length 1, or for the orthonormal columns together.
        """
        q = A.shape[1] if joint else 1
        parts = [self.total_shares(A)[:, None]] if joint else self._shares(A)
        weighted = self.counts * self._ceilings
        lost, squares = np.hstack([[weighted @ part, self.counts @ part**2] for part in parts])
        kept = np.maximum(1 - lost / q, 0)
        return self.amplification(A, joint) / kept, kept * q * (q + 1) / (2 * squares)

    @cached_property
    def _width(self) -> int:
        baselines = self.rows.baselines
        return self.root.shape[1] + (0 if baselines is None else baselines.shape[1])

    def _whitened_rows(self, rows: Ints) -> Floats:
        moves = self._shifts(self.root, rows)
        if self.rows.baselines is not None:
            moves = np.hstack([moves, as_dense(self.rows.baselines[rows])])
        moves *= np.sqrt(self.weights[rows])[:, None]
        return moves

    @cached_property
    def _batches(self) -> list[_Batch]:
        """Factor every cluster's B; clusters of about the same size go together."""
        order, sizes = np.argsort(self.cluster, kind="stable"), np.bincount(self.cluster)
        starts, kinds = np.cumsum(sizes) - sizes, np.ceil(2 * np.log2(np.maximum(sizes, 1)))
        batches = []
        for kind in np.unique(kinds[sizes > 0]):
            alike = np.flatnonzero((kinds == kind) & (sizes > 0))
            places = np.arange(sizes[alike].max())
            for some in blocks(len(alike), len(places) * self._width, _BLOCK):
                clusters = alike[some]
                present = places < sizes[clusters, None]
                rows = np.zeros((*present.shape, self._width))
                members = order[(starts[clusters, None] + places)[present]]
                rows[present] = self._whitened_rows(members)
                batches.append(_Batch(clusters, *_orthogonal_rows(rows)))
        return batches

    def precision(self, A: Floats) -> Precision:
        """Match the variance of CR2 for the orthonormal contrasts A, summed over its entries.

        For one contrast that gives Bell and McCaffrey's degrees of freedom, and for several those
        of Pustejovsky and Tipton's approximate Hotelling test.
        """
        [amplification] = self.amplification(A, joint=True)
        A, q = np.pad(A, ((0, self._width - len(A)), (0, 0))), A.shape[1]
        parts = [batch.roots @ A for batch in self._batches]
        lost = unseen = noise = 0.0
        traces = np.zeros(self.size)
        for batch, part in zip(self._batches, parts, strict=True):
            counts, squares = self.counts[batch.clusters], np.sum(part**2, axis=2)
            lost += float(counts @ row_dots(squares, batch.values))
            unseen += squares[batch.values >= _WHOLE].sum()
            traces[batch.clusters] = squares.sum(axis=1)
            gram = part @ part.swapaxes(1, 2) if part.shape[1] < q else part.swapaxes(1, 2) @ part
            noise += counts @ np.sum(gram**2, axis=(1, 2))
        if unseen > 1e-6:
            return Precision(np.inf, 0.0)
        noise += float(self.counts @ traces**2) + self._paired_noise(parts, traces)
        return Precision(amplification * q / (q - lost), q * (q + 1) / noise)

    def _paired_noise(self, parts: list[Floats], traces: Floats) -> float:
        """Add what comes of the covariances between the clusters that matter most."""
        q = parts[0].shape[2]
        most = max(2, min(_MOST_PAIRED, 5 * _MOST_PAIRED // q))
        chosen = np.zeros(self.size, bool)
        chosen[np.argpartition(-traces, min(most, self.size) - 1)[:most]] = True
        pulls, clusters = [], []
        for batch, part in zip(self._batches, parts, strict=True):
            some = chosen[batch.clusters]
            picked = _Batch(batch.clusters[some], batch.roots[some], batch.values[some])
            pulls.append((part[some] * picked.gains[..., None]).swapaxes(1, 2) @ picked.roots)
            clusters.append(picked.clusters)
        flat, counts = np.vstack(pulls).reshape(-1, self._width), self.counts[np.hstack(clusters)]
        cross = (flat @ flat.T).reshape(len(counts), q, len(counts), q)
        pairs = np.einsum("gsht,gths->gh", cross, cross) + np.einsum("gshs->gh", cross) ** 2
        return float(counts @ pairs @ counts - counts @ pairs.diagonal())

    @cached_property
    def rare_events(self) -> float:
        """The rows on the rarer side of their means, if they are few and rare; else infinite."""
        equations, observed = self.equations, self.rows.observed
        counts, residuals = self.counts[self.cluster[observed]], self.rows.residuals
        fewer, more = sorted((counts @ (residuals > 0), counts @ (residuals < 0)))
        if equations.fitted.regression.response.is_dispersed or 3 * fewer > more:
            return np.inf
        return events if (events := float(fewer) / equations.copies) < _FEW_EVENTS else np.inf

    def with_rare_events(self, found: Precision, A: Floats) -> Precision:
        """Bound the df of a sandwich that is, in effect, a covariate's spread over the events.

        Its noise comes from what the covariate leaves unexplained of its own square. So a 0/1
        covariate has none, and a normal one that of a t test on the events.
        """
        if np.isinf(self.rare_events) or not found.df:
            return found
        shares = (self.weights * self.counts[self.cluster])[self.rows.observed]
        shares /= shares.sum()
        moves = self._shifts(self.root @ A)[self.rows.observed]
        moves -= shares @ moves
        spreads = np.sqrt(shares @ moves**2)
        moves /= np.where(spreads > 0, spreads, 1)
        excess = np.maximum(shares @ moves**4 - (shares @ moves**3) ** 2 - 1, 0).mean()
        noise = min(excess, 2) / 2 / max(self.rare_events - 1, 1)
        return Precision(found.inflation, 1 / max(1 / found.df, noise))

    @cached_property
    def leverage_moments(self) -> Floats:
        """The sum of B² over the clusters: the share of a variance that a plain sandwich loses."""
        k, total = self.root.shape[1], np.zeros((self._width, self._width))
        for batch in self._batches:
            weights = batch.values * self.counts[batch.clusters, None]
            total += weighted_gram(batch.roots.reshape(-1, self._width), weights.ravel())
        return total[:k, :k]

    @cached_property
    def covariance(self) -> Floats:
        """CR2 in the user's coordinates; the equations must be at the estimates."""
        equations, (p, k) = self.equations, self.root.shape
        scores = np.zeros((self.size, self._width))
        scores[:, :k] = equations.scores(equations.bread[:, :p] @ self.information @ self.root)
        if self.rows.baseline_scores is not None:
            sizes = np.sqrt(np.where(self.counts > 0, self.counts, 1))
            scores[:, k:] = self.rows.baseline_scores / sizes[:, None]
        for batch in self._batches:
            along = np.einsum("grk,gk->gr", batch.roots, scores[batch.clusters])
            along *= np.where(batch.values > 1e-12, (batch.gains - 1) / batch.values, 0)
            scores[batch.clusters] += np.einsum("gr,grk->gk", along, batch.roots)
        influence, to_user = scores[:, :k], self.to_user @ self.root
        if self._amplifier is not None:
            to_user = to_user @ self._amplifier
        if (drift := equations.fitted.drift) is not None:  # the user's β involve the scale too
            scales = equations.bread[:, p : p + drift.shape[1] - 1]
            influence = np.hstack([influence, equations.scores(scales)])
            to_user = np.hstack([to_user, drift[:, 1:]])
        along = np.pad(self.root, ((0, 0), (0, influence.shape[1] - k)))
        return to_user @ equations.fitted.meat(influence, along) @ to_user.T


def _orthogonal_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Rotate each matrix of `rows` to as few orthogonal ones as can be; add their squares."""
    if rows.shape[1] == 1:
        return rows, np.sum(rows**2, axis=2)
    if rows.shape[1] < rows.shape[2]:
        values, vectors = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
        return vectors.swapaxes(1, 2) @ rows, np.maximum(values, 0)
    values, vectors = np.linalg.eigh(rows.swapaxes(1, 2) @ rows)
    values = np.maximum(values, 0)
    return np.sqrt(values)[..., None] * vectors.swapaxes(1, 2), values
