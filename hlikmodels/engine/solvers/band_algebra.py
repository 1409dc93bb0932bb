"""Band matrices, held by rows: ``band[j, k]`` is the entry in row j and column j + k."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import blas, lapack
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from hlikmodels._typing import Floats, Ints

_BLOCK = 48  # rows at a time: enough to hide Python's overhead


def narrow_order(graph: csr_array) -> tuple[Ints, int]:
    """Place the nodes of a symmetric graph so that its matrix is banded; also return the width.

    This is Cuthill and McKee's breadth-first order, restarted from the far end of each piece.
    """
    size, edges = graph.shape[0], graph.tocoo()
    pieces = connected_components(graph, directed=False)[1]
    ends = np.cumsum(np.bincount(pieces)) - 1
    order, found = np.argsort(pieces, kind="stable"), []
    bounds = np.append(graph.indptr, graph.nnz + len(ends))
    for _ in range(3):
        # One more node leads to the start of every piece.
        links = np.append(graph.indices, order[ends])
        rooted = csr_array((np.ones(len(links)), links, bounds), shape=(size + 1,) * 2)
        order = breadth_first_order(rooted, size, True, False)[1:]
        order = order[np.argsort(pieces[order], kind="stable")]
        place = np.empty(size, np.intp)
        place[order] = np.arange(size)
        found.append((place, int(np.abs(place[edges.row] - place[edges.col]).max(initial=0))))
    return min(found, key=lambda pair: pair[1])


def cholesky(band: Floats) -> Floats:
    """Overwrite a symmetric matrix with the upper triangular U for which it is U'U."""
    factor, failed = lapack.dpbtrf(band.T, lower=1, overwrite_ab=1)
    if failed or not np.isfinite(factor[0]).all():
        raise np.linalg.LinAlgError("The curvature is not positive definite.")
    return factor.T


def triangularise(rows: csr_array, width: int) -> Floats:
    """Return the U of ``rows.T @ rows`` by reflections, which lose half as many digits."""
    size = rows.shape[1]
    rows = rows[np.diff(rows.indptr) > 0]
    block = np.minimum.reduceat(rows.indices, rows.indptr[:-1]) // _BLOCK
    order = np.argsort(block, kind="stable")
    entries, count, span = rows[order].tocoo(), -(-size // _BLOCK), _BLOCK + width
    first_rows = np.searchsorted(block[order], np.arange(count + 1))
    first_entries = np.searchsorted(entries.row, first_rows).tolist()
    of_entry, heights = block[order][entries.row], np.diff(first_rows)
    down, across = entries.row - first_rows[of_entry], entries.col - of_entry * _BLOCK
    places = down + across * heights[of_entry]
    U, carried = np.empty((count, _BLOCK, width + 1)), np.zeros((width, width))
    for k, height in enumerate(heights.tolist()):
        upper, new = np.zeros((span, span), order="F"), np.zeros(max(height, 1) * span)
        upper[:width, :width] = carried
        some = slice(first_entries[k], first_entries[k + 1])
        new[places[some]] = entries.data[some]
        upper = lapack.dtpqrt(0, min(8, span), upper, new.reshape(span, -1).T, 1, 1)[0]
        U[k], carried = _diagonals(upper, _BLOCK, width), upper[_BLOCK:, _BLOCK:]
    return U.reshape(-1, width + 1)[:size]


def solve(U: Floats, R: Floats) -> Floats:
    """Return ``(U'U)⁻¹ @ R``."""
    return lapack.dpbtrs(U.T, R, lower=1)[0] if R.size else R


def selected_inverse(U: Floats) -> Floats:
    """Return (U'U)⁻¹ on the band, by Takahashi's recursion in blocks from the last row up."""
    size, width = len(U), max(U.shape[1] - 1, 1)
    step = min(max(_BLOCK, width // 2), size)
    rows, V = np.zeros((step, step + width)), np.empty_like(U)
    inside = _diagonals(rows, step, U.shape[1] - 1)
    later = np.zeros((width, width))  # the inverse among the next `width` rows
    for start in reversed(range(0, size, step)):
        count = min(step, size - start)
        inside[:count] = U[start : start + count]
        root = lapack.dtrtri(rows[:count, :count])[0]
        pull = blas.dtrmm(-1.0, root, rows[:count, count : count + width])
        window = np.empty((count + width,) * 2)
        window[:count, count:] = between = pull @ later
        within = root @ root.T + between @ pull.T
        window[:count, :count] = (within + within.T) / 2
        window[count:, :count], window[count:, count:] = between.T, later
        V[start : start + count] = _diagonals(window, count, U.shape[1] - 1)
        later = window[:width, :width]
    return V


def _diagonals(dense: Floats, count: int, width: int) -> Floats:
    """View the first `count` rows of a dense matrix as a band."""
    down, across = dense.strides
    return as_strided(dense, (count, width + 1), (down + across, across))
