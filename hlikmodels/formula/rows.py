"""The frozen records that hold the outcome and the predictors of some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._covariances import Structure
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula.values import label


@dataclass(frozen=True)
class Grouping:
    """A partition of the rows: strata, clusters or the levels of a random term.

    On new data, a level that the fit has not seen has code -1, and `labels` holds each row's own
    level, seen or not.
    """

    name: str
    codes: Ints
    levels: pd.Index
    labels: pd.Index | None = None


@dataclass(frozen=True)
class Survival:
    """A ``Surv()`` outcome, at risk over (start, stop].

    `status` is 0 for right censoring, and otherwise the position of the cause in `causes`, from 1.
    For left and interval censoring the event lies in (stop, upper]: `stop` is -inf for left
    censoring, `upper` is inf for right censoring, and they are equal for an exact time.
    """

    stop: Floats
    status: Ints
    coding: str  # for the summary, such as "status = 2"
    start: Floats | None = None
    upper: Floats | None = None
    causes: tuple[Any, ...] = (1,)

    @property
    def events(self) -> Ints:
        """Each row's kind of event; 0 for none."""
        return self.status


@dataclass(frozen=True)
class Values:
    """Any other outcome.

    ``cbind(a, b)`` has `values` a and `trials` a + b. A boolean or a factor has its codes as
    `values` and its labels as `levels`.
    """

    name: str
    values: Floats
    trials: Floats | None = None
    levels: tuple[Any, ...] | None = None

    @property
    def events(self) -> Bools:
        """The rows whose value is not 0."""
        return self.values != 0


@dataclass(frozen=True)
class Smooth:
    """One curve of a penalised term, or a ridge. Its `columns` count from the term's first.

    The penalty is on all but the first `unpenalised` of them. It is estimated, unless `precision`
    or `df` holds it.
    """

    suffix: str  # to the term's name
    columns: range
    unpenalised: int
    precision: float | None = None
    df: float | None = None
    by_aic: bool = False
    is_curve: bool = True
    weights: tuple[float, ...] | None = None  # of the squared coefficients, if they differ
    level: tuple[int, ...] = ()  # columns of other terms, of whose effect the curve is the change

    @property
    def is_by_reml(self) -> bool:
        held = self.precision or self.df or self.by_aic
        return not held and self.unpenalised < len(self.columns)


@dataclass(frozen=True)
class Term:
    """A fixed-effect term, and the columns of the model matrix that it owns."""

    name: str
    columns: range
    factors: frozenset[str]  # empty for the intercept; a subset of those of any term containing it
    levels: dict[str, tuple[Any, ...]]  # for its categorical factors, the reference level first
    smooths: tuple[Smooth, ...] = ()

    @property
    def has_curves(self) -> bool:
        """Whether its columns are a basis, and mean nothing one by one."""
        return any(smooth.is_curve for smooth in self.smooths)


@dataclass(frozen=True)
class Pattern:
    """The covariance of a level's effects: "diag", "cs" or "toep"; `common` variance or not."""

    name: str
    common: bool


@dataclass(frozen=True)
class RandomTerm:
    """One block of random effects: ``values[i] @ effects[group.codes[i]]`` enters row i.

    ``(x||g)`` and ``(1|a/b)`` are expanded into several terms. `law` is "iid" for a bar, and
    otherwise the function's name, such as "ar1" or "rw2".
    """

    name: str
    group: Grouping
    columns: tuple[str, ...]
    values: Floats
    law: str = "iid"
    within: Grouping | None = None  # the `visit` of ar1(visit|id)
    argument: Any = None  # the period of season(), or the Relations of car(), icar() and known()
    frailty: bool = False  # whether the term is a call of frailty()
    pattern: Pattern | None = None  # None leaves the covariance within a level unstructured
    # The mean predictor that each column enters; by default the first.
    predictors: tuple[int, ...] = field(default=(), kw_only=True)
    distribution: str | None = field(default=None, kw_only=True)  # such as "gamma" or "t(5)"
    # A variance, variances or a covariance matrix that is not estimated.
    held: Floats | None = field(default=None, kw_only=True)
    variance: "Rows | None" = field(default=None, kw_only=True)  # in a formula for its logarithm

    @property
    def plain(self) -> "RandomTerm":
        """The same with normal effects, whose one variance is estimated."""
        return replace(self, frailty=False, distribution=None, held=None, variance=None)

    def entering(self, predictor: int, label: str) -> "RandomTerm":
        """Put the term in a predictor, whose `label` sets it apart from its like in others."""
        columns = tuple(label if x == "Intercept" else f"{x}@{label}" for x in self.columns)
        name = f"{self.name}@{label}"
        return replace(self, name=name, columns=columns, predictors=(predictor,) * len(columns))

    def for_each(self, labels: Sequence[str]) -> list["RandomTerm"]:
        """Give its own effects to each of some predictors; those of a plain bar are correlated."""
        if len(labels) == 1:
            return [self]
        each = [self.entering(k, own) for k, own in enumerate(labels)]
        if self.law != "iid" or self.pattern:
            return each
        columns = tuple(name for term in each for name in term.columns)
        predictors = tuple(k for term in each for k in term.predictors)
        values = np.tile(self.values, len(labels))
        return [replace(self, columns=columns, values=values, predictors=predictors)]


@dataclass(frozen=True)
class Visits:
    """Each row's visit, from the option ``time=``."""

    visit: Grouping
    in_time: bool  # whether the order of its levels is known to be that of time
    remarks: tuple[str, ...]  # on that order


@dataclass(frozen=True)
class Repeated:
    """A term such as ``us(visit|arm/id)``: the covariance of the residuals within a subject."""

    name: str
    structure: Structure
    subject: Grouping
    arm: Grouping | None  # each has a covariance of its own
    visit: Grouping | None  # or else, for ``sp_exp``, a row of `coordinates` for each row
    coordinates: Floats | None
    in_time: bool  # whether the order of the visits is known
    remarks: tuple[str, ...]  # on that order
    unused_subjects: int = 0  # those of the data who have no complete row

    @property
    def labels(self) -> list[str]:
        """The names of the parameters, arm by arm."""
        visits = [] if self.visit is None else [label(level) for level in self.visit.levels]
        labels = self.structure.labels(visits)
        if self.arm is None:
            return labels
        return [f"{label(arm)}: {each}" for arm in self.arm.levels for each in labels]


@dataclass(frozen=True)
class Rows:
    """The predictors of the complete rows of a data frame."""

    index: pd.Index  # labels of all the rows, complete or not
    kept: Ints  # positions of the complete ones
    X: Floats  # C-contiguous float64
    offset: Floats | None
    strata: Grouping | None
    random: tuple[RandomTerm, ...]
    # The same rows in the formulas of other mean predictors, whose random terms end `random`.
    joined: Mapping[str, "Rows"] = field(default_factory=dict, kw_only=True)
    # The x of each tt(x), for all the rows of the `index`.
    timed: tuple[np.ndarray, ...] = field(default=(), kw_only=True)


def all_random(own: Sequence[RandomTerm], joined: Mapping[str, Rows]) -> tuple[RandomTerm, ...]:
    """List a formula's `own` terms, and then those of the formulas that are `joined` to it."""
    others = (x.entering(k, name) for k, name in enumerate(joined, 1) for x in joined[name].random)
    return *own, *others


def with_variances(terms: Sequence[RandomTerm], rows: Mapping[int, Rows]) -> tuple[RandomTerm, ...]:
    """Give the `terms` at some positions the `rows` of a formula for their variance."""
    return tuple(replace(x, variance=rows[k]) if k in rows else x for k, x in enumerate(terms))
