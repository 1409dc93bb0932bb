"""What the long frames of every model's curves share: times, limits and names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.curves import confidence_limits
from hlikmodels.results.plots.curves import check_count

MOST_ROWS = 50_000_000


def numbers(values: Any, name: str) -> Floats:
    """Read the argument `name` as one or more finite numbers."""
    numbers = np.atleast_1d(np.asarray(values))
    if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not numbers.size:
        raise ValueError(f"{name} must be a number or a list of numbers, not {values!r:.60}.")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers.astype(float)


def check_size(curves: int, rows: float) -> None:
    """Refuse a frame that is too long."""
    if rows > MOST_ROWS:
        raise ValueError(
            f"{curves:,} curves would take {rows:,.0f} rows; the limit is {MOST_ROWS:,}. Ask for "
            "fewer curves, or fewer times."
        )


def long_frame(labels: pd.DataFrame, curve: Ints, columns: dict[str, Any]) -> pd.DataFrame:
    """Put before the `columns` the `labels` of each row's `curve`."""
    return pd.DataFrame({key: x.array[curve] for key, x in labels.items()} | columns)


def with_limits(
    frame: pd.DataFrame, alpha: float, conf_type: str, column: str = "incidence"
) -> pd.DataFrame:
    """Add pointwise limits for the probabilities in `column`."""
    value, se = frame[column].to_numpy(), frame["se"].to_numpy()
    if column == "incidence" and conf_type == "log-log":  # the scale of the linear predictor
        upper, lower = (1 - x for x in confidence_limits(1 - value, se, alpha, conf_type))
    else:
        lower, upper = confidence_limits(value, se, alpha, conf_type)
    return frame.assign(lower=lower, upper=upper)


def name_curves(rows: Any, labels: Sequence[str] | None) -> pd.Index:
    """Return a distinct name for each of the `rows` of new data that a plot shows."""
    check_count(len(rows))
    if labels is not None and len(labels) != len(rows):
        raise ValueError(f"There are {len(rows)} curves, but {len(labels)} labels.")
    names = pd.Index(list(rows) if labels is None else list(map(str, labels)), tupleize_cols=False)
    if names.has_duplicates:
        raise ValueError("Two curves have the same name. Give distinct labels=.")
    return names
