"""Read the columns of a data frame of any usual kind, and notice text that hides a mistake."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Ints
from hlikmodels.formula.values import (
    Factor,
    first_few,
    is_plain,
    label,
    logical,
    parse_levels,
    text_factor,
)

MOST_CODES = 10  # text with more distinct numbers than this is a measurement, not a set of codes

_MISSING_MARK = re.compile(r"\s*(\.[A-Z_]?|[-?*]*|#?n/?a|nan|<na>|null|#\w+(/0)?[!?])\s*", re.I)
_DECORATED_NUMBER = re.compile(r"\W{0,3}\d[\d\s.,'’/:-]*+(%|[^\W\d]{1,4}|\W)?\s*")
_INVISIBLE = re.compile(r"[\s\x00-\x1f\u200b\ufeff]")
_LOCAL_NUMBER = re.compile(r"\s*[-−+]?\d+([,'’\s]\d+)+(\.\d+)?\s*")


class Frame:
    """The user's table, whose columns are converted only when a formula names them."""

    def __init__(self, data: Any) -> None:
        library = type(data).__module__.partition(".")[0]
        if library == "pyarrow":
            data = data.to_pandas()
        elif isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
            data = pd.DataFrame(data)
        if isinstance(data, pd.DataFrame):
            # A range holds no array that the user could change.
            self.index = data.index.copy(deep=not isinstance(data.index, pd.RangeIndex))
        elif library == "polars" and type(data).__name__ == "DataFrame":
            self.index = pd.RangeIndex(len(data))
        else:
            raise ValueError(
                "The data must be a pandas or polars DataFrame, or a dict of columns, not a"
                f" {type(data).__name__}."
            )
        self.data = data
        self.labels: dict[str, list[Any]] = {}
        for column in np.asarray(data.columns, object).tolist():
            self.labels.setdefault(composed(str(column)), []).append(column)

    def read(self, name: str) -> Any:
        first, *repeats = self.labels[composed(name)]
        if repeats:
            raise ValueError(f"The data have {len(repeats) + 1} columns named {name!r}.")
        return read_column(self.data[first], name)

    def rows(self, positions: Ints) -> str:
        """Name some rows in a message, by the labels of the user's index."""
        shown = first_few(self.index[positions[:6]], 5)
        return f"row {shown}" if len(positions) == 1 else f"{len(positions):,} rows ({shown})"


def composed(name: str) -> str:
    """Spell accents in one way, as systems differ in how they store them."""
    return unicodedata.normalize("NFC", name)


def _as_series(column: Any) -> pd.Series:
    if type(column).__module__.startswith("polars"):
        if type(column.dtype).__name__ == "Enum":
            return pd.Series(pd.Categorical(column.to_numpy(), column.dtype.categories.to_list()))
        column = column.to_numpy()
    series = column if isinstance(column, pd.Series) else pd.Series(column)
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind not in "iufb":
        return series.array.__arrow_array__().to_pandas()
    return series


def _unbox(series: pd.Series) -> pd.Series:
    """Give the numbers, truth values or dates in an object column their own dtype."""
    present = series.notna()
    match pd.api.types.infer_dtype(series[present]):
        case "boolean":
            return series.where(present, None).astype("boolean")
        case "integer":
            return pd.Series(pd.array(series.where(present, None).tolist()))
        case "floating" | "mixed-integer-float" | "decimal" | "empty":
            return series.where(present, np.nan).astype(float)
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(series)
        case "timedelta" | "timedelta64":
            return pd.to_timedelta(series)
    return series


def read_column(column: Any, name: str) -> Any:
    """Convert a column to a `Factor`, or to a Series of numbers, dates or durations."""
    if is_plain(column):
        return column
    series = _as_series(column)
    if series.dtype == object:
        series = _unbox(series)
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = series.cat.categories
        if levels.inferred_type == "bytes":
            levels = levels.map(lambda level: level.decode(errors="backslashreplace"))
        codes = series.cat.codes.to_numpy(np.intp)
        return Factor(codes, levels, name=name, ordered=series.cat.ordered)
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if series.dtype.kind == "b":
        return logical(series.to_numpy(bool, na_value=False), series.isna().to_numpy())
    if series.dtype.kind == "f" and not isinstance(series.dtype, np.dtype):
        # Nullable and Arrow floats can hold NaN as well as NA, and count only NA as missing.
        return pd.Series(series.to_numpy(series.dtype.numpy_dtype, na_value=np.nan), copy=False)
    if series.dtype.kind in "iufmM":
        return series
    if series.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers.")
    try:
        return text_factor(series, name)
    except TypeError:
        raise ValueError(f"Column {name!r} must hold one number or label in each row.") from None


def refuse_numbers_as_text(text: Factor) -> None:
    """Stop a column of measurements that was read as text from becoming a factor."""
    parsed = parse_levels(text)
    clean, odd = parsed[~np.isnan(parsed)], text.levels[np.isnan(parsed)].tolist()
    marks = [level for level in odd if _MISSING_MARK.fullmatch(level)]
    local = [level for level in odd if _LOCAL_NUMBER.fullmatch(level)]
    decorated = [level for level in odd if _DECORATED_NUMBER.fullmatch(level)]
    limits = [level for level in decorated if level.lstrip()[0] in "<>≤≥"] if len(clean) > 2 else []
    count = len(clean) + len(decorated)
    if 2 * count < len(parsed) - len(marks) or not count:
        return
    only_numbers = len({*marks, *local, *limits}) == len(odd) and len(clean) + len(local) > 0
    if count > MOST_CODES or (only_numbers and odd) or np.any(clean != clean.round()):
        remedy = (
            "Convert it with pd.to_numeric, or read the file with na_values=, decimal= or"
            " thousands=."
            if odd
            else f"To use the numbers, write as.numeric({text.name})."
        )
        raise ValueError(
            f"Column {text.name!r} looks like numbers or dates, but is text, with values such as"
            f" {first_few(odd or text.levels, 3)}. {remedy} To use its {len(parsed):,} values as"
            f" levels, write factor({text.name})."
        )


def doubts(name: str, levels: pd.Index) -> Iterator[str]:
    """Describe the levels that are probably not meant to be groups of their own."""
    if levels.dtype.kind != "O":
        return
    alike = defaultdict(list)
    for text in map(label, levels.tolist()):
        plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).casefold()
        alike[plain.rstrip(".") or plain].append(text)
    if twins := [first_few(texts) for texts in alike.values() if len(texts) > 1]:
        yield (
            f"{name} has levels that differ only by case or blanks, or look the same:"
            f" {'; '.join(twins[:5])}. They are kept apart; if they are one level, tidy them, as"
            " with .str.strip().str.lower()."
        )
    if marks := [alike[mark][0] for mark in ("", ".", "?", "na", "n/a", "nan") if mark in alike]:
        yield (
            f"{name} has the level {first_few(marks)}, which is kept as a group. If it stands for a"
            " missing value, replace it with NaN."
        )
