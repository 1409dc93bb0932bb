"""The penalised terms of a formula: ``s()``, ``pspline()`` and ``ridge()``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.exceptions import DataWarning, warn
from hlikmodels.formula import smooth_bases
from hlikmodels.formula.call import invoke
from hlikmodels.formula.grouping import kept_factor, known_codes
from hlikmodels.formula.rows import Smooth
from hlikmodels.formula.scope import Scope, located
from hlikmodels.formula.smooth_bases import SmoothBasis
from hlikmodels.formula.spelling import refuse_numbers_as_text
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import Basis, Factor, constant, constants, flag, label, whole

MOST_BASIS = 200
_FAR = 0.1  # of a smooth's range, beyond which new values get a warning
_UNLIKE = 10  # a ratio of the spreads of a surface's two variables
_BASES = ("tp", "cr", "cc", "ps")


def is_penalised(scope: Scope, node: Node) -> bool:
    """Whether `node` calls one of these terms, and not the user's own function of that name."""
    return node.calls("s", "pspline", "ridge") and not callable(scope.context.get(node.value))


def penalised_term(node: Node) -> "Spline | Ridge":
    variables = tuple(x for x, keyword in zip(node.args, node.keywords, strict=True) if not keyword)
    if node.calls("pspline"):  # whose df may be given by position
        variables = variables[:1]
    if not variables:
        raise node.error(f"{node.value}() needs a variable, as in {node.value}(age).")
    if node.calls("ridge"):
        return Ridge(node, variables)
    if len(variables) > 2 or any(x.bare.kind == "literal" for x in variables):
        raise node.error("s() takes one variable or two. Name its options, as in s(age, k=5).")
    by = dict(zip(node.keywords, node.args, strict=True)).get("by") if node.calls("s") else None
    return Spline(node, variables, by)


def _call(
    scope: Scope, node: Node, used: tuple[Node, ...], function: Callable[..., Any], *first: Any
) -> Any:
    """Call `function` with the arguments of `node` that are not `used` as variables."""
    options = [
        pair
        for pair in zip(node.keywords, node.args, strict=True)
        if not any(pair[1] is x for x in used)
    ]
    with located(node):
        bare = replace(node, keywords=tuple(keyword for keyword, _ in options))
        return invoke(function, bare, [scope.evaluate(arg) for _, arg in options], *first)


def _numbers(scope: Scope, node: Node) -> Floats:
    value = scope.variable(node)
    if isinstance(value, Factor) and value.kind != "logical":
        with located(node):
            refuse_numbers_as_text(value)
        raise node.error(
            f"{node.text} is a factor, and this term needs numbers. For a curve in each level write"
            f" s(x, by={node.text}); to shrink the levels' effects, (1|{node.text})."
        )
    return scope.finite_numbers(node)


@dataclass(frozen=True, eq=False)
class Ridge:
    """Columns whose coefficients are shrunk together. `learnt` is empty until the rows are read."""

    node: Node
    variables: tuple[Node, ...]
    learnt: Mapping[str, Any] | None = None

    is_curve = False

    def learn(self, scope: Scope, alone: set[str]) -> "Ridge":
        if self.node.key not in scope.memory.learned:
            columns, names = self._columns(scope), list[str]()
            for node, block in zip(self.variables, columns, strict=True):
                numbers = [f"[{k + 1}]" for k in range(len(block))] if len(block) > 1 else [""]
                names += [f"ridge({node.text}){number}" for number in numbers]
            given = _call(scope, self.node, self.variables, _ridge, np.vstack(columns))
            scope.memory.learned[self.node.key] = {"names": names} | given
        return replace(self, learnt=scope.memory.learned[self.node.key])

    def _columns(self, scope: Scope) -> list[Floats]:
        """Return those of each variable, in all the rows."""
        found = []
        for node in self.variables:
            if isinstance(value := scope.variable(node), Basis):
                scope.finite(node, value.values)
                found.append(value.values)
            else:
                _numbers(scope, node)
                found.append(scope.numbers(node)[None])
        return found

    def in_words(self, written: Callable[[Node], str]) -> str:
        return "With a ridge penalty"

    @property
    def column_words(self) -> list[str]:
        """What a table calls each column, under the term's title."""
        return [name.removeprefix("ridge(").removesuffix(")") for name in self.names]

    def data(self, scope: Scope) -> list[Any]:
        return list(np.vstack(self._columns(scope))[:, scope.kept])

    def columns(self, data: list[Any]) -> Floats:
        return np.array(data)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple((self.learnt or {})["names"])

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        held = {key: (self.learnt or {})[key] for key in ("precision", "df", "weights")}
        held["weights"] = tuple(held["weights"])
        return (Smooth("", range(len(self.names)), 0, is_curve=False, **held),)


def _ridge(
    columns: Floats, *, theta: Any = None, df: Any = None, eps: Any = 0, scale: Any = True
) -> dict[str, Any]:
    variances = np.nanvar(columns, axis=1, ddof=1)
    weights = np.where(variances > 0, variances, 1) if flag(scale, "scale") else 1 + 0 * variances
    if theta is not None:
        if df is not None or constant(theta, "theta") <= 0:
            raise ValueError("Give either a positive theta= or df=.")
        return {"precision": float(theta), "df": None, "weights": weights}
    df = len(columns) / 2 if df is None else constant(df, "df")
    if not 0 < df <= len(columns):
        raise ValueError(f"df must be above 0, and at most the {len(columns)} coefficients.")
    return {"precision": None, "df": df, "weights": weights}


@dataclass(frozen=True, eq=False)
class Spline:
    """A smooth of one or two `axes`: one for each level of a factor `by`, or times a number."""

    node: Node
    axes: tuple[Node, ...]
    by: Node | None
    learnt: Mapping[str, Any] | None = None

    is_curve = True

    @property
    def variables(self) -> tuple[Node, ...]:
        return (*self.axes, self.by) if self.by else self.axes

    @property
    def _form(self) -> Mapping[str, Any]:
        assert self.learnt is not None
        return self.learnt

    @cached_property
    def basis(self) -> SmoothBasis:
        return SmoothBasis(**self._form["basis"])

    @property
    def ranges(self) -> Floats:
        """The least and the greatest value of each axis in the fit."""
        return self._form["ranges"]

    @property
    def levels(self) -> pd.Index | None:
        """Those of a factor `by`. If it is ordered, the first has no curve."""
        return self._form["levels"]

    @property
    def has_constant(self) -> bool:
        """Whether each curve has a level of its own, as when it multiplies a number."""
        return self._form["constant"]

    def learn(self, scope: Scope, alone: set[str]) -> "Spline":
        """Place the basis on the kept rows. `alone` has the variables that are terms themselves."""
        if self.node.key not in scope.memory.learned:
            xs = [_numbers(scope, node) for node in self.axes]
            rows = _Rows(self, xs, scope)
            function = _pspline if self.node.calls("pspline") else _s
            basis, held = _call(scope, self.node, self.variables, function, rows)
            basis = basis.fitted_to(*rows.in_order)
            if held.get("precision"):
                held["precision"] *= basis.scale
            if held.pop("fixed", False):
                basis = replace(basis, unpenalised=basis.width)
            scope.memory.learned[self.node.key] = {
                "basis": {each.name: getattr(basis, each.name) for each in fields(basis)},
                "ranges": np.array([[x.min(), x.max()] for x in xs]),
                "held": held,
                **self._learn_by(scope, alone),
            }
        return replace(self, learnt=scope.memory.learned[self.node.key])

    def _learn_by(self, scope: Scope, alone: set[str]) -> dict[str, Any]:
        found = {"levels": None, "first": 0, "constant": False}
        if (by := self.by) is None:
            return found
        if not isinstance(scope.variable(by), Factor):
            return found | {"constant": by.key not in alone and bool(np.ptp(_numbers(scope, by)))}
        factor = kept_factor(scope, by)
        if not {name.value for name in by.names} <= alone:
            scope.note(
                f"Each curve of {self.node.text} is centred, so the levels of {by.text} are forced"
                f" to have the same average. Add + {by.text} to the formula."
            )
        return found | {"levels": factor.levels, "first": int(factor.ordered)}

    def data(self, scope: Scope) -> list[Any]:
        """Return each of the `variables` in the kept rows, a factor as codes."""
        xs = [_numbers(scope, node) for node in self.axes]
        if not scope.fitting:
            self.warn_if_far(xs)
        if self.by is None:
            return xs
        if self.levels is None:
            return [*xs, _numbers(scope, self.by)]
        return [*xs, known_codes(self.by, kept_factor(scope, self.by), self.levels)]

    def in_words(self, written: Callable[[Node], str]) -> str:
        """Name it by its variables, each as it is `written`."""
        return " and ".join(map(written, self.axes)) + (
            f" by {written(self.by)}" if self.by else ""
        )

    @property
    def column_words(self) -> list[str]:
        return list(self.names)

    def warn_if_far(self, xs: list[Floats]) -> None:
        for node, x, (low, high) in zip(self.axes, xs, self.ranges, strict=True):
            gaps = np.maximum(low - x, x - high)
            if gaps.max(initial=0) > _FAR * (high - low) and not self.basis.periodic:
                message = (
                    f"{self.node.text} was fitted where {node.text} is from {low:.4g} to"
                    f" {high:.4g}, and is asked for at {x[gaps.argmax()]:.4g}. Out there it goes on"
                    " as a straight line, which no data support."
                )
                warn(DataWarning(message))

    @property
    def linear_size(self) -> int:
        """The leading columns of a curve, which span what is linear in it."""
        return len(self.axes) * (not self.basis.periodic) + self.has_constant

    def curve(self, *xs: Floats) -> Floats:
        """Return the rows of one curve's columns."""
        rows = self.basis(*xs)
        return np.column_stack([np.ones(len(rows)), rows]) if self.has_constant else rows

    def columns(self, data: list[Any]) -> Floats:
        """Return the term's columns, each as a row."""
        columns = self.curve(*data[: len(self.axes)]).T
        if self.levels is None:
            return columns * data[-1] if self.by else columns
        own = data[-1] == np.arange(self._form["first"], len(self.levels))[:, None, None]
        return (own * columns).reshape(-1, columns.shape[1])

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        width, free = (x + self.has_constant for x in (self.basis.width, self.basis.unpenalised))
        levels = [] if self.levels is None else self.levels[self._form["first"] :]
        return tuple(
            Smooth(suffix, range(k * width, (k + 1) * width), free, **self._form["held"])
            for k, suffix in enumerate([f"[{label(level)}]" for level in levels] or [""])
        )

    @property
    def names(self) -> tuple[str, ...]:
        each = ((x.suffix, range(1, len(x.columns) + 1)) for x in self.smooths)
        return tuple(f"{self.node.text}{suffix}[{k}]" for suffix, ks in each for k in ks)


@dataclass(frozen=True)
class _Rows:
    """The values on which the basis of a `term` is placed."""

    term: Spline
    xs: list[Floats]
    scope: Scope

    @cached_property
    def in_order(self) -> list[Floats]:
        """The rows, sorted so that nothing depends on how they were given."""
        if len(self.xs) == 1:
            return [np.sort(self.xs[0])]
        pairs = np.sort(self.xs[0] + 1j * self.xs[1])
        return [pairs.real.copy(), pairs.imag.copy()]

    @cached_property
    def distinct(self) -> Floats:
        """The distinct points, with a column for each axis."""
        is_new = np.any([np.diff(x, prepend=-np.inf) != 0 for x in self.in_order], axis=0)
        return np.column_stack([x[is_new] for x in self.in_order])

    def require(self, least: int, advice: str) -> None:
        if (count := len(self.distinct)) < least:
            what = " and ".join(node.text for node in self.term.axes)
            kind = "value" if len(self.xs) == 1 else "pair"
            raise ValueError(
                f"There {'is' if count == 1 else 'are'} only {count} distinct {kind}"
                f"{'s' * (count > 1)} of {what}, and this basis needs {least}. {advice}"
            )

    def size(self, k: Any, usual: int, least: int) -> int:
        """Return the dimension of the basis. The default makes way for few distinct values."""
        count = len(self.distinct)
        self.require(least, "Enter it as a plain term, or as a factor.")
        if k is not None:
            self.require(k := whole(k, "k", least, MOST_BASIS), f"Use k={count} or less.")
            return k
        if count < usual:
            self.scope.note(
                f"{self.term.node.text} has only {count} distinct values to go by, so it uses"
                f" k={count} in place of {usual}. Write k={count} to say so."
            )
        return min(count, usual)


def _s(
    rows: _Rows,
    *,
    k: Any = None,
    bs: Any = "tp",
    fx: Any = False,
    df: Any = None,
    knots: Any = None,
) -> tuple[SmoothBasis, dict[str, Any]]:
    if bs == "re":
        raise ValueError("For a random effect write (1|g), or for a slope (0 + x|g).")
    if bs not in _BASES or (len(rows.xs) == 2 and bs != "tp"):
        raise ValueError(f"bs must be {', '.join(map(repr, _BASES))}; for two variables, 'tp'.")
    if knots is not None and bs not in ("cr", "cc"):
        raise ValueError("knots= goes with bs='cr' or 'cc'.")
    basis = _surface(rows, k) if len(rows.xs) == 2 else _line(rows, k, bs, knots)
    held: dict[str, Any] = {"fixed": flag(fx, "fx")}
    if held["fixed"] and df is not None:
        raise ValueError("Give either fx=TRUE or df=.")
    return basis, held if df is None else {"df": _checked_df(df, basis, rows)}


def _line(rows: _Rows, k: Any, bs: str, knots: Any) -> SmoothBasis:
    x = rows.distinct[:, 0]
    if bs == "ps":
        rows.size(3, 3, 3)
        margin = np.ptp(x) / 1000
        k = 10 if k is None else whole(k, "k", 4, MOST_BASIS)
        return smooth_bases.difference_penalised(x[0] - margin, x[-1] + margin, k)
    if bs == "tp":
        return smooth_bases.thin_plate(x, rows.size(k, 10, 3))
    build, least = (smooth_bases.cubic, 3) if bs == "cr" else (smooth_bases.cyclic, 4)
    given = np.unique([constant(each, "Each knot") for each in constants(knots or (), "knots")])
    if len(given) == 2 and bs == "cc":  # the ends of the cycle
        x = np.union1d(given, given[0] + (x - given[0]) % np.ptp(given))
    elif len(given):
        if not least <= len(given) <= MOST_BASIS or k not in (None, len(given)):
            raise ValueError(f"knots= needs k distinct values, from {least} to {MOST_BASIS}.")
        rows.size(3, 3, 3)
        return build(given)
    places = np.linspace(0, len(x) - 1, rows.size(k, 10, least))
    return build(np.interp(places, np.arange(len(x)), x))


def _surface(rows: _Rows, k: Any) -> SmoothBasis:
    k, points, (first, second) = rows.size(k, 30, 4), rows.distinct, rows.term.axes
    spreads = points.std(axis=0)
    if not spreads.all() or abs(np.corrcoef(points.T)[0, 1]) > 1 - 1e-9:
        raise ValueError(f"{first.text} and {second.text} lie on a line, so smooth only one.")
    if spreads.max() > _UNLIKE * spreads.min():
        rows.scope.note(
            f"{rows.term.node.text} treats a unit of each variable alike, but their spreads are"
            f" {spreads[0]:.3g} and {spreads[1]:.3g}. Unless they share a unit, write"
            f" s(scale({first.text}), scale({second.text}))."
        )
    return smooth_bases.thin_surface(points, k)


def _checked_df(df: Any, basis: SmoothBasis, rows: _Rows) -> float:
    if not basis.unpenalised < (df := constant(df, "df")) <= basis.width:
        raise ValueError(f"df must be above {basis.unpenalised}, and at most {basis.width}.")
    rows.require(int(np.ceil(df)) + 1, "Use a smaller df.")
    return df


def _pspline(
    rows: _Rows,
    df: Any = 4,
    theta: Any = None,
    nterm: Any = None,
    degree: Any = 3,
    eps: Any = 0,
    method: Any = None,
    boundary_knots: Any = None,
    penalty: Any = True,
) -> tuple[SmoothBasis, dict[str, Any]]:
    """`eps`, survival's tolerance for df, has nothing to do: df is met exactly."""
    if method not in (None, "df", "aic"):
        raise ValueError("method must be 'df' or 'aic'. For REML write s(x, bs='ps').")
    by_aic = theta is None and (constant(df, "df") == 0 or method == "aic")
    if nterm is None:
        nterm = 15 if by_aic else max(round(2.5 * constant(df, "df")), 3)
    nterm, degree = (
        whole(round(constant(nterm, "nterm")), "nterm", 3, MOST_BASIS),
        whole(degree, "degree", 1, 5),
    )
    rows.size(3, 3, 3)
    every = rows.scope.numbers(rows.term.axes[0])  # as in R, before incomplete rows are dropped
    ends = [every[np.isfinite(every)].min(), every[np.isfinite(every)].max()]
    if boundary_knots is not None:
        ends = sorted(constant(x, "Each knot") for x in constants(boundary_knots, "Boundary.knots"))
    if len(ends) != 2 or ends[0] == ends[1]:
        raise ValueError("Boundary.knots must be two distinct numbers.")
    basis = smooth_bases.difference_penalised(ends[0], ends[1], nterm + degree, degree)
    if not flag(penalty, "penalty"):
        return basis, {"fixed": True}
    if theta is None:
        return basis, {"by_aic": True} if by_aic else {"df": _checked_df(df, basis, rows)}
    if not 0 < constant(theta, "theta") < 1:
        raise ValueError("theta must be between 0 and 1.")
    return basis, {"precision": theta / (1 - theta)}
