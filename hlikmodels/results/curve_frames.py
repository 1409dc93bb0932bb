"""What the long frames of every model's curves share: times, limits and names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.columns import Frame
from hlikmodels.formula.times import as_times
from hlikmodels.inference.nonparametric.curves import confidence_limits
from hlikmodels.reporting.plots.curves import check_count, plot_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 50_000_000


def numbers(values: Any, name: str) -> Floats:
    """Read the argument `name` as one or more finite numbers; durations count in days."""
    numbers = as_times(values, name)
    if not numbers.size:
        raise ValueError(f"{name} must be a number or a list of numbers, not {values!r:.60}.")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers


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


def named_rows(newdata: Any, labels: Sequence[str] | None) -> Any:
    """Index the rows to plot by their names."""
    if newdata is None:
        if labels is not None:
            raise ValueError("labels= names the rows of newdata, and there is none.")
        return None
    frame = Frame(newdata, new=True).to_pandas()
    return frame.set_axis(name_curves(frame.index, labels))


def plot_frame(frame: pd.DataFrame, column: str, **options: Any) -> "Axes":
    """Draw a long frame, with rows and strata told apart by colour and causes by dashes."""
    frame = frame.dropna(subset=column)
    if frame.empty:
        raise ValueError("newdata has no complete row to draw.")
    by = [name for name in ("row", "stratum") if name in frame]
    if "cause" in frame:
        options["dashed_by"] = "cause" if by and frame["cause"].nunique() > 1 else None
        options["ylabel"], by = "Cumulative incidence", by or ["cause"]
    return plot_curves(frame, column, by=by, **options)
