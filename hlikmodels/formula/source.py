"""The columns and other values that a formula used, as they were at the time of the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.columns import LARGEST_EXACT, unbox
from hlikmodels.formula.relations import Relations
from hlikmodels.formula.values import is_plain


class _InMatrix(NamedTuple):
    """A column that the model matrix holds, but for its values in the dropped rows."""

    held: Floats
    dropped: Floats


def kept_column(column: pd.Series | None, held: Floats | None, dropped: Ints) -> Any:
    """Copy a column's values, unless the model matrix has `held` them. None has no rows."""
    if column is None:
        return np.empty(0)
    if not is_plain(column):
        return column.array.copy()
    values = column.to_numpy()
    is_float = values.dtype.kind == "f"
    if held is not None and (is_float or max(-int(values.min()), values.max()) <= LARGEST_EXACT):
        return _InMatrix(held, values[dropped])
    return values.copy()


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Copies of what a formula read, which later changes to the user's data do not reach."""

    index: pd.Index
    dropped: Ints
    columns: Mapping[str, Any]
    context: Mapping[str, Any]  # the values that came from ``context=``
    matrices: Mapping[str, Relations]  # of structured terms
    functions: tuple[str, ...]  # the names of those that came from ``context=``
    weights: str | Floats | None  # a column's name, or a weight for each row
    mentions: dict[str, str]  # each phrase by which a warning names rows, and one that counts them

    def without_rows(self) -> "Source":
        """Keep the names of the columns, and the values that belong to no row."""
        none, rowwise = np.empty(0), pd.Series | np.ndarray
        return replace(
            self,
            index=pd.RangeIndex(0),
            dropped=np.empty(0, np.intp),
            columns=dict.fromkeys(self.columns, none),
            context={k: none if isinstance(x, rowwise) else x for k, x in self.context.items()},
            weights=None,
        )

    def table(self) -> pd.DataFrame:
        """Return the columns, in the order of the data and with all their rows."""
        kept = np.delete(np.arange(len(self.index)), self.dropped)
        columns = {}
        for name, values in self.columns.items():
            if isinstance(values, _InMatrix):
                held, dropped = values
                values = np.empty(len(self.index), dropped.dtype)
                values[kept], values[self.dropped] = held, dropped
            column = pd.Series(values, dtype=values.dtype)
            columns[name] = unbox(column) if column.dtype == object else column
        return pd.DataFrame(columns, pd.RangeIndex(len(self.index))).set_axis(self.index)
