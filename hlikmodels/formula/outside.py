"""Call the user's own functions, so that on new data they give what they gave in the fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Ints
from hlikmodels.formula.call import Call
from hlikmodels.formula.columns import Frame
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import Basis, Factor, is_dates, numbers, rows_of, same_values


def _argument(node: Node, value: Any) -> Any:
    """Make a Series of each column."""
    if isinstance(value, Factor) and value.kind != "logical":
        return pd.Series(value.labels())
    if is_dates(value):
        return value.reset_index(drop=True).copy()
    if isinstance(value, pd.Series | np.ndarray | Factor):
        return pd.Series(numbers(value), copy=True)
    return int(value) if isinstance(value, float) and node.text.isdigit() else value


def _columns(arguments: list[Any]) -> list[pd.Series]:
    return [each for each in arguments if isinstance(each, pd.Series)]


def _run(function: Callable[..., Any], node: Node, arguments: list[Any], index: pd.Index) -> Any:
    index = index if index.is_unique else pd.RangeIndex(len(index))
    copies = (x.set_axis(index).copy() if isinstance(x, pd.Series) else x for x in arguments)
    given = list(zip(node.keywords, copies, strict=True))
    try:
        result = function(*(x for key, x in given if not key), **{k: x for k, x in given if k})
    except Exception as error:
        raise node.error(f"{node.text} raised {type(error).__name__}: {error}") from error
    if np.ndim(result) == 0:
        return result
    if len(result) != len(index) or np.ndim(result) > 2:
        raise ValueError(f"The function must return a value for each of the {len(index)} rows.")
    result = result.copy() if isinstance(result, pd.Series) else result
    return Frame(pd.DataFrame(index=index)).read_beside(result, node.text)


@dataclass(frozen=True)
class FunctionCall:
    """What a function was given in the fit, and what it returned.

    A fit that was saved without its data keeps only a single `result`, or else whether the function
    was seen to treat each row `alone`.
    """

    arguments: list[Any]
    result: Any
    rows: int
    alone: bool | None = None

    @classmethod
    def of(cls, form: Mapping[str, Any] | None) -> "FunctionCall":
        """Undo `plain_form`."""
        form = form or {}
        return cls([], form.get("value"), 0, form.get("by_row"))

    def plain_form(self, function: Callable[..., Any], node: Node) -> dict[str, Any]:
        """Describe the call without its rows, by trying it on the lower and the upper values."""
        if np.ndim(self.result) == 0 and not isinstance(self.result, Factor | Basis):
            return {"value": self.result}

        def agrees(rows: Ints) -> bool:
            part = [x.iloc[rows] if isinstance(x, pd.Series) else x for x in self.arguments]
            try:
                found = _run(function, node, part, pd.RangeIndex(len(rows)))
                return same_values(rows_of(self.result, rows), found)
            except ValueError:
                return False

        orders = (pd.factorize(x, sort=True)[0].argsort() for x in _columns(self.arguments))
        parts = (rows for order in orders for rows in (*np.array_split(order, 2), order[-1:]))
        return {"by_row": all(map(agrees, parts))}

    def find(self, joined: list[pd.Series]) -> Ints:
        """Find each new row among those of the fit, if equal rows had equal results; or give -1."""
        table = pd.concat(joined, axis=1, ignore_index=True)
        codes = table.groupby(list(table), dropna=False, sort=False).ngroup().to_numpy()
        old, new = codes[: self.rows], codes[self.rows :]
        if np.array_equal(old, new):
            return np.arange(self.rows)
        first = np.full(len(codes), -1)
        first[old] = np.arange(self.rows)
        consistent = same_values(rows_of(self.result, first[old]), self.result)
        return first[new] if consistent else np.full(len(new), -1)


def call_outside(call: Call, function: Callable[..., Any], values: list[Any], index: Any) -> Any:
    """Call a function from `context` on copies of its arguments.

    On new data, a row that the fit had gets its value from the fit. Other rows need a function
    that treats each row on its own: neither the old nor the new may change the others' results.
    """
    node = call.node
    arguments = [_argument(arg, value) for arg, value in zip(node.args, values, strict=True)]
    fitted = call.learn(
        lambda: FunctionCall(arguments, _run(function, node, arguments, index), call.rows)
    )
    if fitted.alone is not None:
        if not fitted.alone:
            raise node.error(
                f"{node.text} depends on the whole column, which this fit was saved without. Save"
                " it with its data, or give the function fixed constants."
            )
        return _run(function, node, arguments, index)
    if call.fitting or not isinstance(fitted.result, pd.Series | Factor | Basis):
        return fitted.result
    if not _columns(arguments):
        return _run(function, node, arguments, index)
    joined = [
        pd.concat([old, new], ignore_index=True) if isinstance(new, pd.Series) else new
        for old, new in zip(fitted.arguments, arguments, strict=True)
    ]
    found = fitted.find(_columns(joined))
    if np.all(found >= 0):
        return rows_of(fitted.result, found)
    together = _run(function, node, joined, pd.RangeIndex(fitted.rows + call.rows))
    old, new = np.split(np.arange(fitted.rows + call.rows), [fitted.rows])
    if same_values(rows_of(together, old), fitted.result):
        alone = _run(function, node, arguments, index)
        if same_values(rows_of(together, new), alone):
            return alone
    if np.all((found >= 0) | np.any([x.isna() for x in _columns(arguments)], axis=0)):
        return rows_of(fitted.result, found)
    raise node.error(
        f"{node.text} depends on the whole column, so new values cannot be treated as those of the"
        " fit were. Give the function fixed constants, or use the formula's own scale(), mean(),"
        " quantile() or cut(), which remember the data of the fit."
    )
