"""The user's matrices of neighbours and of kinship, read from any form and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array, issparse

from hlikmodels._typing import Bools, Ints
from hlikmodels.formula.rows import RandomTerm
from hlikmodels.formula.values import first_few, match

ROUNDING = 1e-8  # of the largest entry or eigenvalue


@dataclass(frozen=True, eq=False)
class Relations:
    """A copy of a square matrix, with the labels of its rows and columns if it had any."""

    matrix: csr_array
    labels: pd.Index | None


def read_relations(term: str, given: Any, *, lists: bool) -> Relations:
    """Read the matrix of a `term`, which may be a dict of `lists` of neighbours."""
    if isinstance(given, Relations):
        return given
    labels = None
    if isinstance(given, Mapping) and lists:
        given, labels = _from_lists(term, given)
    elif isinstance(given, pd.DataFrame):
        given, labels = _from_frame(term, given)
    try:
        matrix = csr_array(given if issparse(given) else np.asarray(given, float)).astype(float)
    except (TypeError, ValueError):
        raise fault(term, "must be a square table of numbers") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise fault(term, f"is not square: its shape is {matrix.shape}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return Relations(matrix, None if labels is None else labels.copy(deep=True))


def fault(term: str, fault: str) -> ValueError:
    return ValueError(f"The matrix of {term} {fault}.")


def _from_frame(term: str, frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index | None]:
    rows, columns = frame.index, frame.columns
    if len(rows) != len(columns):
        return frame, None
    for side in (rows, columns):
        if side.has_duplicates:
            raise fault(term, f"repeats the label {first_few(side[side.duplicated()].unique())}")
    places, counting = match(rows, columns), pd.RangeIndex(len(rows))
    if (places >= 0).all():
        return frame.iloc[:, places], rows
    if rows.equals(counting) or columns.equals(counting):  # only one side has labels
        return frame, columns if rows.equals(counting) else rows
    raise fault(term, f"has the row {first_few(rows[places < 0])} but no such column")


def _from_lists(term: str, neighbours: Mapping[Any, Any]) -> tuple[coo_array, pd.Index]:
    labels = pd.Index(list(neighbours))
    named = pd.Index([other for others in neighbours.values() for other in others])
    columns = match(named, labels)
    if (columns < 0).any():
        absent = first_few(named[columns < 0].unique())
        raise fault(term, f"names the neighbour {absent} but lacks its list")
    rows = np.arange(len(labels)).repeat([len(others) for others in neighbours.values()])
    return coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(labels),) * 2), labels


def matched_matrix(term: RandomTerm) -> tuple[csr_array, pd.Index, Ints]:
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
        absent = first_few(levels[places < 0])
        raise fault(term.name, f"lacks the level {absent} of {term.group.name}")

    def refuse(entries: coo_array, wrong: Bools, what: str) -> None:
        if wrong.any():
            row, column = (first_few(labels[side[wrong][:1]]) for side in entries.coords)
            raise fault(term.name, f"{what} in row {row}, column {column}")

    entries, excess = matrix.tocoo(), (matrix - matrix.T).tocoo()
    refuse(entries, ~np.isfinite(entries.data), "has a missing or infinite entry")
    lopsided = np.abs(excess.data) > ROUNDING * np.abs(entries.data).max(initial=0)
    refuse(excess, lopsided, "is not symmetric: it is asymmetric")
    if not entries.nnz:
        raise fault(term.name, "is zero everywhere")
    if term.law != "known":
        refuse(entries, entries.data < 0, "has a negative weight")
        itself = "makes a region its own neighbour: its diagonal is not zero"
        refuse(entries, entries.row == entries.col, itself)
    return csr_array((matrix + matrix.T) / 2), labels, places[term.group.codes]
