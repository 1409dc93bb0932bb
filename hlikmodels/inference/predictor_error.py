"""The error of a mixed model's linear predictor, at given values of the variances."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import block_diag, csr_array, hstack

from hlikmodels._arrays import blocks, sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.mixed.laplace import Laplace

_MOST_WORK = 2e9  # solves, times the effects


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
