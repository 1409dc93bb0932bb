"""Numbers and tables as SAS prints them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from hlikmodels.reporting.document import Table


def fixed(values: Iterable[float], decimals: int) -> list[str]:
    """Write numbers with so many decimals; a missing one is a dot."""
    return [
        "." if np.isnan(x) else f"{x:.3E}" if 1e8 <= abs(x) < np.inf else f"{x:.{decimals}f}"
        for x in values
    ]


def p_values(statistics: Iterable[float], df: ArrayLike) -> list[str]:
    """Write the upper tails of chi-squares."""
    return probabilities(chdtrc(df, np.array(list(statistics), float)))


def probabilities(tails: Iterable[float]) -> list[str]:
    return ["<.0001" if p < 1e-4 else fixed([p], 4)[0] for p in tails]


def table(title: str, corner: str, rows: Iterable[str], columns: Mapping[str, Any]) -> Table:
    """Make a table whose row labels are headed `corner`."""
    return Table(pd.DataFrame(columns, pd.Index(list(rows), name=corner)), title)


def chi_squares(
    statistics: Sequence[float], df: ArrayLike, heading: str = "Chi-Square"
) -> dict[str, list[str]]:
    cells = {heading: fixed(statistics, 4), "DF": fixed(np.broadcast_to(df, len(statistics)), 0)}
    return cells | {"Pr > ChiSq": p_values(statistics, df)}
