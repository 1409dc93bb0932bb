"""The columns that ``tt()`` and ``tv()`` bring to a Cox model, and their functions of time.

In the model matrix each holds only what multiplies its function: 1 for ``tt(x)``, x for ``tv(x)``.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import smooth_bases
from hlikmodels.formula.matrix import Coding
from hlikmodels.formula.rows import Smooth
from hlikmodels.formula.scope import Scope, located
from hlikmodels.formula.smooth_bases import SmoothBasis
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.terms import Terms
from hlikmodels.formula.values import Basis, Factor, constant, constants, label, numbers, whole

Levels = Mapping[str, tuple[Any, Any]]  # a level and the reference level, by the name of a column

MOST_KNOTS = 40
MOST_PERIODS = 100
# The share of an event's rank in each scale of time. Effects change fastest while events are dense;
# on time alone, bands cover an early fall too seldom, and on ranks alone a late turn.
_SCALES = {"auto": 0.25, "time": 0.0, "rank": 1.0, "log": 0.0}
_TRIED = 24  # values of x, and times, at which a function is first called
_WHOLE_COLUMN = (
    "gives a row another value when it is called with other rows, as rank() or a mean would. It is "
    "called on blocks of rows and times, so give it fixed constants and knots. A function that is "
    "meant to compare the rows of a risk set takes a third argument, which labels them: "
    "lambda x, t, riskset: pd.Series(x).groupby(riskset).rank()."
)


@dataclass(frozen=True, eq=False)
class TimeTerm:
    """A term whose columns are multiplied by functions of time. It is `learnt` from the rows."""

    node: Node
    learnt: Mapping[str, Any] | None = None

    is_curve = False  # which would move it to the end of the formula
    needs_risk_sets = False

    @property
    def variables(self) -> tuple[Node, ...]:
        return (self.node.args[0].bare,)

    @property
    def form(self) -> Mapping[str, Any]:
        assert self.learnt is not None
        return self.learnt

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.form["names"])

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        return ()

    @property
    def outputs(self) -> Ints:
        """The output of the function of time that multiplies each column."""
        return np.arange(len(self.names))

    @property
    def bounds(self) -> Floats:
        """The times at which the effect is known to jump."""
        return np.empty(0)

    def unit_changes(self, times: Floats, levels: Levels | None) -> dict[str, Floats]:
        """Say how the covariates differ at the `times`, for a unit or for each level of x.

        If x is a factor with a term of its own, `levels` names that term's columns.
        """
        raise NotImplementedError

    def in_words(self, word: Callable[[Node], str]) -> str:
        return f"{word(self.variables[0])}, change with time"

    @property
    def column_words(self) -> list[str]:
        """What a table calls each column, under the term's title."""
        return [name.removeprefix(self.node.text).strip("[]") for name in self.names]

    def learn(self, scope: Scope, alone: set[str]) -> Self:
        learned, key = scope.memory.learned, self.node.key
        if key not in learned:
            with located(self.node):
                learned[key] = self._learn(scope)
        return replace(self, learnt=learned[key])

    def _learn(self, scope: Scope) -> dict[str, Any]:
        raise NotImplementedError

    def __call__(self, *arguments: Any) -> Floats:
        """Return the functions of time, with a column for each output."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Transform(TimeTerm):
    """``tt(x)``: the user's `function` of x and time."""

    function: Callable[..., Any]

    @cached_property
    def _arity(self) -> int:
        """Count the arguments that it needs: x and t, then perhaps the risk sets and weights."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):  # as for some of numpy's own
            return 2
        needed = (x for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD)
        return max(2, sum(x.default is x.empty or x.name == "riskset" for x in needed))

    @property
    def needs_risk_sets(self) -> bool:  # type: ignore[override]
        return self._arity > 2

    def values(self, scope: Scope) -> NDArray[Any]:
        """Return x in all the rows, kept or not: numbers, labels, or a matrix."""
        if not scope.size:
            return np.empty(0)
        [node] = self.variables
        if isinstance(value := scope.variable(node), Factor) and value.kind != "logical":
            return value.levels.to_numpy()[value.codes]
        with located(node):
            found = value.values if isinstance(value, Basis) else numbers(value)
        scope.finite(node, found)
        return np.array(found.T, float, order="C")

    def data(self, scope: Scope) -> list[Any]:
        return [scope.kept]

    def columns(self, data: list[Any]) -> Floats:
        return np.ones((len(self.names), len(data[0])))

    def unit_changes(self, times: Floats, levels: Levels | None) -> dict[str, Floats]:
        name, x = self.variables[0].text, np.asarray(self.form["reference"])
        if self.needs_risk_sets or x.ndim > 1:
            raise ValueError(
                f"{self.node.text} is not a function of one row's x, so it has no unit."
            )
        if (known := self.form["levels"]) is not None:
            if levels == {}:
                raise ValueError(f"The hazard ratios of {name} need it to have a reference level.")
            own = {f"{name}[T.{label(level)}]": (level, known[0]) for level in known[1:]}
            pairs = {key: np.array(pair, x.dtype) for key, pair in (levels or own).items()}
        else:  # the unit of a number lies around its mean
            pairs = {name: x + ([1.0, 0.0] if self.form["indicates"] else [0.5, -0.5])}
        tables = {k: self(x.repeat(len(times)), np.tile(times, 2)) for k, x in pairs.items()}
        return {key: np.subtract(*np.split(table, 2)) for key, table in tables.items()}

    def _table(self, *arguments: Any) -> tuple[Floats, list[str]]:
        """Call the function; return its columns, and any names that it gives them."""
        name, size = f"The function of {self.node.text}", len(arguments[1])
        try:
            with np.errstate(all="ignore"):
                found = self.function(*arguments[: self._arity])
        except Exception as error:
            raise ValueError(
                f"{name} raised {type(error).__name__}: {error}. It is given two arrays, x and t, "
                "so write it with numpy, as in lambda x, t: x * np.log(t)."
            ) from error
        if isinstance(getattr(found, "dtype", None), pd.CategoricalDtype):
            found = pd.get_dummies(found, drop_first=True).mask(pd.Series(pd.isna(found)), axis=0)
        names = list(map(label, found.columns)) if isinstance(found, pd.DataFrame) else []
        try:
            table = np.asarray(found, float)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must return numbers, or a pandas Categorical.") from None
        table = table.T if isinstance(found, tuple | list) else table
        if table.ndim not in (1, 2) or len(table) != size or not table.size:
            raise ValueError(
                f"{name} must return a value, or a row of values, for each pair of x and t. For "
                f"{size:,} pairs it gave the shape {table.shape}."
            )
        return table.reshape(size, -1), names

    def __call__(self, *arguments: Any) -> Floats:
        table = self._table(*arguments)[0]
        if table.shape[1] != len(self.names):
            raise ValueError(
                f"The function of {self.node.text} gave {len(self.names)} columns at first, and "
                f"now gives {table.shape[1]}. Its columns must not depend on the values."
            )
        return table

    def _learn(self, scope: Scope) -> dict[str, Any]:
        x = self.values(scope)[scope.kept]
        distinct = x[np.sort(np.unique(distinct_values(x)[1], return_index=True)[1])]
        distinct, times = (each[_spaced(len(each))] for each in (distinct, scope.event_times))
        rows, sets = np.indices((len(distinct), len(times))).reshape(2, -1)
        table, names = self._table(distinct[rows], times[sets], sets, np.ones(len(sets)))
        halves = 2 * rows < len(distinct), 2 * sets < len(times), 2 * sets >= len(times)
        for part in () if self.needs_risk_sets else filter(np.any, halves):
            alone = self._table(distinct[rows[part]], times[sets[part]])[0]
            wanted, size = table[part], np.abs(table[np.isfinite(table)]).max(initial=0)
            if alone.shape != wanted.shape or not np.allclose(alone, wanted, 0, 1e-12 * size, True):
                raise ValueError(f"The function {_WHOLE_COLUMN}")
        if len(set(names)) < table.shape[1]:
            names = [str(k + 1) for k in range(table.shape[1])]
        is_one = names == ["1"]
        return {
            "names": [self.node.text + f"[{name}]" * (not is_one) for name in names],
            **_reference(x, scope.variable(self.variables[0]), scope),
        }


def _spaced(count: int) -> Ints:
    return np.linspace(0, count - 1, min(count, _TRIED)).round().astype(np.intp)


def distinct_values(x: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Return the distinct numbers, labels or rows of x, and which one each row has."""
    if x.ndim == 2:
        values, codes = np.unique(x, axis=0, return_inverse=True)
        return values, codes.ravel()
    codes, values = pd.factorize(x, sort=x.dtype != object)
    return np.asarray(values, x.dtype), codes


def _reference(x: NDArray[Any], variable: Any, scope: Scope) -> dict[str, Any]:
    """Find the x of the reference row: the reference level, 0 for an indicator, else the mean."""
    if isinstance(variable, Factor) and variable.kind != "logical":
        sas = scope.memory.sas
        levels = (variable.by_code_point() if sas else variable).levels
        levels = levels[levels.isin(x)]
        is_last = (variable.contrast or ("SAS" if sas else "Treatment")) == "SAS"
        levels = levels.take(np.roll(np.arange(len(levels)), is_last))
        return {"reference": levels[:1], "levels": levels}
    indicates = (x == np.sign(x)).all(axis=0)
    reference = np.where(indicates, 0, np.average(x, 0, scope.weights))[None]
    return {"reference": reference, "levels": None, "indicates": bool(indicates.all())}


@dataclass(frozen=True, eq=False, kw_only=True)
class _Varying(TimeTerm):
    """``tv(x)``, whose columns repeat those that the `coding` gives x, once for each output."""

    options: Mapping[str, Any]
    coding: Coding | None = None

    @property
    def effects(self) -> list[str]:
        """The names of x's own columns."""
        assert self.coding is not None
        return self.coding.names

    @property
    def loadings(self) -> Floats:
        """What one unit of each of x's columns puts in each of the term's."""
        raise NotImplementedError

    def learn(self, scope: Scope, alone: set[str]) -> Self:
        memory, [x] = scope.memory, self.variables
        if known := memory.learned.get(self.node.key):  # x need not be a term, which a file lists
            memory.variables = {x.text: known["variable"], **memory.variables}
        coding = Coding.learn(scope, Terms((self.variables,), True), intercept=False)[0]
        term, own = (
            TimeTerm.learn(replace(self, coding=coding), scope, alone),
            coding.variables[x.key],
        )
        form = {"width": own.width, "levels": own.levels, "contrast": own.contrast}
        memory.learned[self.node.key].setdefault("variable", form)
        return term

    def data(self, scope: Scope) -> list[Any]:
        assert self.coding is not None
        return [self.coding.replay(scope)]

    def columns(self, data: list[Any]) -> Floats:
        return (data[0] @ self.loadings).T

    def unit_changes(self, times: Floats, levels: Levels | None) -> dict[str, Floats]:
        table = self(times)[:, self.outputs]
        return {name: table * own for name, own in zip(self.effects, self.loadings, strict=True)}

    def _only(self, *keywords: str) -> None:
        if unknown := self.options.keys() - {*keywords}:
            raise ValueError(
                f"There is no option {min(unknown)}=. A smooth effect takes k=, df= and scale=; an "
                "effect for each period takes only at=."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Periods(_Varying):
    """``tv(x, at=)``: x has its own coefficients between the `cuts`."""

    @property
    def bounds(self) -> Floats:
        return np.asarray(self.form["cuts"], float)

    @property
    def outputs(self) -> Ints:
        return np.tile(np.arange(len(self.bounds) + 1), len(self.effects))

    @property
    def loadings(self) -> Floats:
        return np.eye(len(self.effects)).repeat(len(self.bounds) + 1, axis=1)

    @property
    def column_words(self) -> list[str]:
        x, words = self.variables[0].text, []
        for effect, _, period in (name.rpartition(":") for name in self.names):
            level = effect.removeprefix(x).removeprefix("[T.").removeprefix("[").removesuffix("]")
            period = period.replace("<=", " ≤ ").replace("<", " < ").replace(">", " > ")
            words.append(", ".join(filter(None, [level, period])))
        return words

    def in_words(self, word: Callable[[Node], str]) -> str:
        assert self.coding is not None
        references = [f" against {label(x[0])}" for x in self.coding.terms[0].levels.values()]
        return f"{word(self.variables[0])}{''.join(references)}, by period"

    def __call__(self, *arguments: Any) -> Floats:
        return np.eye(len(self.bounds) + 1)[self.bounds.searchsorted(arguments[0])]

    def _learn(self, scope: Scope) -> dict[str, Any]:
        self._only("at")
        cuts = np.unique([constant(x, "Each time") for x in constants(self.options["at"], "at")])
        if not 0 < len(cuts) < MOST_PERIODS:
            raise ValueError(f"at= needs from 1 to {MOST_PERIODS - 1} times.")
        texts = [f"{cut:.10g}" for cut in cuts]
        periods = [f"t<={texts[0]}", *map("{0[0]}<t<={0[1]}".format, pairwise(texts))]
        periods.append(f"t>{texts[-1]}")
        counts = np.bincount(cuts.searchsorted(scope.event_times), minlength=len(periods))
        if not counts.all():
            raise ValueError(
                f"There is no event at {periods[counts.argmin()]}. Drop a time of at=."
            )
        return {"cuts": cuts, "names": [f"{x}:{y}" for x in self.effects for y in periods]}


@dataclass(frozen=True, eq=False, kw_only=True)
class Change(_Varying):
    """``tv(x)``: how the effect of x, whose own term comes just before, departs from its average.

    The penalty is on the change in the linear predictor, so it is the same for any reference level.
    """

    @cached_property
    def _basis(self) -> SmoothBasis:
        return SmoothBasis(**self.form["basis"])

    @property
    def outputs(self) -> Ints:
        return np.arange(self._basis.width).repeat(len(self.effects))

    @property
    def loadings(self) -> Floats:
        return np.tile(self.form["whitening"], self._basis.width)

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        width, df = len(self.effects), self.form["df"]
        level, df = tuple(range(-width, 0)), df and (df - 1) * width
        return (Smooth("", range(len(self.names)), width, df=df, level=level),)

    def __call__(self, *arguments: Any) -> Floats:
        return self._basis(_on_scale(arguments[0], **self.form["scale"]))

    def _learn(self, scope: Scope) -> dict[str, Any]:
        self._only("k", "df", "scale")
        times, given = scope.event_times, self.options
        k = whole(given["k"], "k", 3, MOST_KNOTS) if "k" in given else min(10, max(len(times), 3))
        if len(times) < k:
            advice = f"Use k={len(times)} or less." if len(times) > 2 else "Use at= for periods."
            raise ValueError(f"There are only {len(times)} distinct times of events. {advice}")
        df = constant(given["df"], "df") if "df" in given else None
        if df is not None and not 2 < df < k:
            raise ValueError(f"df counts the constant and the trend, so it must lie in (2, k={k}).")
        scale = _time_scale(times, choice("scale", given.get("scale", "auto"), _SCALES))
        places = _on_scale(times, **scale)
        basis = smooth_bases.cubic(np.quantile(places, np.linspace(0, 1, k))).fitted_to(places)
        count = basis.width * len(self.effects)
        return {
            "basis": {each.name: getattr(basis, each.name) for each in fields(basis)},
            "scale": scale,
            "whitening": _whitening(self.data(scope)[0]),
            "df": df,
            "names": [f"{self.node.text}[{j + 1}]" for j in range(count)],
        }


def _time_scale(times: Floats, name: str) -> dict[str, Any]:
    """Describe the scale on which the effect is smooth, given the distinct event `times`."""
    if name == "log" and times[0] <= 0:
        raise ValueError(
            f"scale='log' needs positive times, and there is an event at {times[0]:g}."
        )
    shares = np.linspace(0, 1, min(len(times), 9))
    knots = np.quantile(times, shares)
    ranked = _SCALES[name]
    values = ranked * shares + (1 - ranked) * (knots - knots[0]) / np.ptp(knots)
    return {"name": name, "knots": knots, "values": values}


def _on_scale(times: Floats, name: str, knots: Floats, values: Floats) -> Floats:
    """Put `times` on that scale. Outside those of the events, the effect stays as it was."""
    from scipy.interpolate import PchipInterpolator

    times = times.clip(knots[0], knots[-1])
    return np.log(times) if name == "log" else PchipInterpolator(knots, values)(times)


def _whitening(X: Floats) -> Floats:
    """Return what makes the columns uncorrelated, and of variance 1, among their distinct rows."""
    distinct = np.unique(X, axis=0) if X.shape[1] > 1 else np.unique(X)[:, None]
    centred = distinct - distinct.mean(axis=0)
    units = np.where(centred.any(axis=0), np.sqrt(np.mean(centred**2, axis=0)), 1)
    values, vectors = np.linalg.eigh((centred / units).T @ (centred / units) / len(centred))
    return vectors / np.sqrt(np.where(values > 1e-12, values, 1)) @ vectors.T / units[:, None]
