"""The errors of sums of random effects, seen and unseen, at given values of the variances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import block_diag, csr_array, hstack
from scipy.sparse.linalg import spsolve_triangular

from hlikmodels._arrays import blocks, sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.mixed.laplace import Laplace

_MOST_WORK = 2e9  # solves, times the effects


@dataclass(frozen=True)
class NewEffects:
    """The part of some rows' effects, ``Z @ e``, of which the data say nothing.

    Attributes
    ----------
    Z : csr_array
        Rows with the same unseen level or time have the same columns.
    variances : ndarray
        Of each entry of e.
    recursion : (csr_array, ndarray), optional
        If the entries are dependent: a lower triangular R that makes ``R @ e`` independent, and
        the variances of that.
    """

    Z: csr_array
    variances: Floats
    recursion: tuple[csr_array, Floats] | None = None

    def variances_of(self, Z: csr_array) -> Floats:
        """Return the variance of each row of ``Z @ e``."""
        found = Z.power(2) @ self.variances
        if self.recursion is not None:
            R, innovations = self.recursion
            several = np.flatnonzero((np.diff(Z.indptr) > 1) & np.isfinite(found))
            for some in blocks(len(several), Z.shape[1], 1 << 21):
                slopes = spsolve_triangular(R.T, Z[several[some]].toarray().T, lower=False)
                found[several[some]] = innovations @ slopes**2
        return found


def standardise(laplace: Laplace, by_term: Sequence[csr_array]) -> csr_array:
    """Join each term's Z, which multiplies the user's effects, into one that multiplies u."""
    parts = []
    for Z, law, loading in zip(
        by_term, laplace.model.effects.laws, laplace.mode.scaled_Z.loadings, strict=True
    ):
        column, level = np.divmod(np.arange(law.width * law.levels), law.levels)
        places = level[:, None] + law.levels * np.arange(law.width)
        parts.append(Z @ sparse_rows(places, (law.basis @ loading)[column], len(places)))
    return csr_array(hstack(parts, "csr"))


def effect_loadings(laplace: Laplace, root: Floats) -> Floats:
    """Return how the predicted effects move with the columns of `root`: β, then any scales."""
    p, mode = laplace.model.p, laplace.mode
    loadings = -laplace.projection.absorbed[:, :p] @ root[:p]
    if len(root) > p:
        loadings += mode.factor.solve(mode.scaled_Z.Zt_times(laplace.ancillary_cross)) @ root[p:]
    return loadings


def variance_given_beta(laplace: Laplace, Z: csr_array) -> Floats:
    """Return the diagonal of ZH⁻¹Z', from the entries of H⁻¹ for the effects that share a row."""
    first = Z.tocoo()
    second = Z[first.row].tocoo()
    covariances = _inverse_at(laplace, first.col[second.row], second.col)
    products = first.data[second.row] * second.data * covariances
    return np.bincount(first.row[second.row], products, Z.shape[0]).astype(float)


def _inverse_at(laplace: Laplace, a: Ints, b: Ints) -> Floats:
    """Read H⁻¹ where the fit has it, and else solve for the commoner effect of each pair."""
    size, known = laplace.model.effects.size, _known_inverse(laplace)
    found = known[a, b] if len(a) else np.empty(0)
    missing = np.flatnonzero(found == 0)
    a, b = a[missing], b[missing]
    rank = np.bincount(a, minlength=size) + np.arange(size) / size
    a, b = np.where(rank[a] < rank[b], [a, b], [b, a])
    needed, column = np.unique(b, return_inverse=True)
    if len(needed) * size > _MOST_WORK:
        raise ValueError(
            f"Intervals for new rows that involve {len(needed):,} effects would take too long. "
            "Pass fewer rows at a time, or no new data for the rows of the fit."
        )
    for some in blocks(len(needed), size, 1 << 21):
        units = 1.0 * (np.arange(size)[:, None] == needed[some])
        here = (column >= some.start) & (column < some.stop)
        found[missing[here]] = laplace.mode.factor.solve(units)[a[here], column[here] - some.start]
    return found


def _known_inverse(laplace: Laplace) -> csr_array:
    """Lay out the diagonal of H⁻¹, and its block for each independent level."""
    parts = []
    for law, entries in zip(laplace.model.effects.laws, laplace.inverse.entries, strict=True):
        values = entries * (law.independent_levels | np.equal(*law.pattern))
        parts.append(csr_array((values, law.pattern), shape=(law.width * law.levels,) * 2))
    return csr_array(block_diag(parts, "csr"))
