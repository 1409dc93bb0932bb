"""The user's matrices of neighbours and of kinship, matched to levels and checked."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from hlikmodels._typing import Bools, Ints
from hlikmodels.formula import RandomTerm
from hlikmodels.formula.relations import fault
from hlikmodels.formula.values import first_few, match
from hlikmodels.latent.structured import Known

MOST_RELATED = 5_000
_ROUNDING = 1e-8  # of the largest entry or eigenvalue


def read_matrix(term: RandomTerm) -> tuple[csr_array, pd.Index, Ints]:
    """Return a term's symmetric matrix, the labels of its rows, and each data row's place in it."""
    matrix, labels, levels = term.argument.matrix, term.argument.labels, term.group.levels
    if labels is None:
        if matrix.shape[0] != len(levels):
            raise fault(
                term.name,
                f"has {matrix.shape[0]:,} rows, but {term.group.name} has {len(levels):,} levels "
                "in the rows used. Pass a DataFrame whose rows and columns are labelled by level",
            )
        labels = levels
    places = match(levels, labels)
    if (places < 0).any():
        raise fault(
            term.name, f"lacks the level {first_few(levels[places < 0])} of {term.group.name}"
        )
    entries, excess = matrix.tocoo(), (matrix - matrix.T).tocoo()
    _refuse(term, labels, entries, ~np.isfinite(entries.data), "has a missing or infinite entry")
    lopsided = np.abs(excess.data) > _ROUNDING * np.abs(entries.data).max(initial=0)
    _refuse(term, labels, excess, lopsided, "is not symmetric: it is asymmetric")
    if not entries.nnz:
        raise fault(term.name, "is zero everywhere")
    if term.law != "known":
        _refuse(term, labels, entries, entries.data < 0, "has a negative weight")
        itself = "makes a region its own neighbour: its diagonal is not zero"
        _refuse(term, labels, entries, entries.row == entries.col, itself)
    return csr_array((matrix + matrix.T) / 2), labels, places[term.group.codes]


def known_law(term: RandomTerm, K: csr_array, labels: pd.Index) -> Known:
    """Invert a covariance matrix family by family, those of one size together."""
    family = connected_components(K, directed=False)[1]
    sizes, order = np.bincount(family)[family], np.argsort(family, kind="stable")
    if sizes.max() > MOST_RELATED:
        raise fault(
            term.name,
            f"relates {sizes.max():,} levels to one another; the limit is {MOST_RELATED:,}",
        )
    parts, nulls, logdet, typical = [], [np.empty((0, len(labels)))], 0.0, K.diagonal().mean()
    for size in np.unique(sizes):
        members = order[sizes[order] == size].reshape(-1, size)
        rows, columns = members.repeat(size, axis=1).ravel(), np.tile(members, size).ravel()
        values, vectors = np.linalg.eigh(K[rows, columns].reshape(-1, size, size))
        noise = _ROUNDING * np.abs(values).max(axis=1, keepdims=True)
        if (indefinite := (values < -noise).any(axis=1)).any():
            block = indefinite.argmax()
            raise fault(
                term.name,
                f"is indefinite, where a covariance is positive definite or semi-definite: it has "
                f"the eigenvalue {values[block, 0]:.3g} among {first_few(labels[members[block]])}",
            )
        blocks, which = np.nonzero(values <= noise)
        nulls.append(np.zeros((len(blocks), len(labels))))
        np.put_along_axis(nulls[-1], members[blocks], vectors[blocks, :, which], axis=1)
        logdet -= np.log(values[values > noise]).sum()
        values[blocks, which] = typical
        parts.append((rows, columns, (vectors / values[:, None] @ vectors.mT).ravel()))
    rows, columns, entries = map(np.concatenate, zip(*parts, strict=True))
    inverse = csr_array((entries, (rows, columns)), shape=K.shape)
    return Known(inverse, logdet, np.vstack(nulls).T, float(typical))


def _refuse(
    term: RandomTerm, labels: pd.Index, entries: coo_array, wrong: Bools, what: str
) -> None:
    if wrong.any():
        row, column = (first_few(labels[side[wrong][:1]]) for side in entries.coords)
        raise fault(term.name, f"{what} in row {row}, column {column}")
