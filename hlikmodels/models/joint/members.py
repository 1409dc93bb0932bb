"""One model within a joint model: its subjects, its parameters, and what others can use of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.joint.parts import Linear, Link, Part
from hlikmodels.formula import Design, Rows
from hlikmodels.formula.values import first_few, numbers
from hlikmodels.reporting.formatting import listing
from hlikmodels.saving.models import table_of

_STEP = 1e-4  # of a time, for the slope of a trajectory

Report = Callable[[Floats], tuple[Floats, Floats]]
# Gives the links of an outcome, for rows of some subjects at some times.
Links = Callable[[Ints, Floats | None], tuple[Link, ...]]


def name_subjects(labels: Any) -> str:
    """Count some subjects, and show the first few."""
    labels = pd.Index(labels).unique()
    shown = first_few(labels, 5)
    return f"subject {shown}" if len(labels) == 1 else f"{len(labels):,} subjects ({shown})"


@dataclass(frozen=True, eq=False)
class Sample:
    """A model's data: the `table`, each row's subject, and the complete rows as a `design`."""

    table: pd.DataFrame
    subjects: Ints
    design: Design
    stops: Floats | None = None  # for a prediction, how long each cause's hazard is followed

    @property
    def owners(self) -> Ints:
        """The subjects of the complete rows."""
        return self.subjects[self.design.kept]

    def times(self, time: str | None) -> Floats | None:
        """The times of the complete rows, if the table has any."""
        if time not in self.table:
            return None
        return numbers(self.table[time])[self.design.kept]


class Block(NamedTuple):
    """Some further parameters, which `report` takes to those that are named, if they differ."""

    names: Sequence[str]
    start: Floats
    report: Report | None = None
    curved: int = 0  # how many, at the end, are not reported linearly
    uncounted: bool = False


@dataclass(eq=False)
class Places:
    """Where a member's parameters lie in the joint model's, and its effects among the `size`."""

    effects: Ints
    size: int
    coefficients: list[Ints] = field(default_factory=list)  # for each of its outcomes
    further: Ints = field(default_factory=lambda: np.empty(0, int))
    variances: Ints = field(default_factory=lambda: np.empty(0, int))


class Member:
    """What the kinds of model share. A subclass lays out their rows."""

    follows_time = False  # whether the rows are intervals at risk
    constant = 0.0  # of the log-likelihood
    sample: Sample

    def __init__(self, name: str, model: Any, id: str, time: str | None) -> None:
        self.name, self.model, self.id, self.time = name, model, id, time
        self.design: Design = model.design
        self._check()
        self.table = table_of(self.design.source).reset_index(drop=True)
        for column in (id, time):
            found = None if column in (None, *self.table) else model.spare.column(column)
            if found is not None:
                self.table[column] = found.array
        if id not in self.table:
            raise ValueError(
                f"The data of {name!r} have no column {id!r}, which id= names. (A model that was "
                "pickled or saved keeps only the columns of its formula, and must be built again.)"
            )
        if (lacking := self.table[id].isna().sum()) > 0:
            raise ValueError(f"{id} is missing in {lacking:,} of the rows of {name!r}.")
        if (
            time in self.table
            and not self.follows_time
            and self.table[time].dtype.kind not in "iufm"
        ):
            raise ValueError(
                f"time={time!r} must hold numbers or durations in the data of {name!r}."
            )

    def refuse(self, what: str, advice: str = "") -> None:
        raise ValueError(
            f"A joint model cannot have {what}, as {self.name!r} does. {advice}".strip()
        )

    def _check(self) -> None:
        design, spec = self.design, self.model.spec()
        for term in design.random:
            if term.group.name.strip("`") != self.id:
                self.refuse(term.name, f"Its random terms must be grouped by id={self.id!r}.")
            modelled = (
                term.pattern or term.held is not None or term.variance or any(term.predictors)
            )
            if term.law != "iid" or modelled:
                self.refuse(
                    f"a structure or a further predictor for {term.name}", "Use a plain bar."
                )
            if term.distribution not in (None, "normal", "lognormal", "gaussian"):
                self.refuse(f"{term.distribution} effects", f"Write (1|{self.id}) for normal ones.")
        if spec.sandwich or spec.clusters or not spec.response.has_likelihood:
            self.refuse("a sandwich covariance or estimating equations", "It needs a likelihood.")
        if spec.smooths or any(term.smooths for term in design.terms):
            self.refuse("a penalised term", "Use ns() or bs().")
        if spec.dispersion_effects or design.copies or design.repeated or spec.response.is_curve:
            self.refuse("such an outcome", "Use GLM or HGLM, with random terms only in the mean.")

    @property
    def outcomes(self) -> Sequence[str]:
        """What sets apart the names of the coefficients of each of its outcomes."""
        return [""]

    @property
    def notes(self) -> list[str]:
        """What a summary says of it, besides its formula and rows."""
        return []

    @property
    def is_terminal(self) -> bool:
        """Whether it is the hazard of an event after which nobody is at risk."""
        return False

    @property
    def may_be_covariate(self) -> bool:
        """Whether it is a normal regression with a row for each subject, and missing outcomes."""
        return False

    def between_subjects(self, added: int) -> Bools:
        """Mark the coefficients, and `added` associations, that rest on an estimated variance."""
        return np.zeros(len(self.design.names) + added, bool)

    def has_outcome_of(self, other: "Member") -> bool:
        """Whether the two describe the same values of the same rows."""
        a, b = (x.design.outcome for x in (self, other))
        arrays = [name for name, x in vars(a).items() if isinstance(x, np.ndarray)]
        same = all(np.array_equal(getattr(a, name), getattr(b, name, None)) for name in arrays)  # type: ignore[arg-type]
        return same and np.array_equal(self.design.kept, other.design.kept)

    @property
    def effect_names(self) -> list[str]:
        return [name for term in self.design.random for name in term.columns]

    @property
    def effect_spans(self) -> list[range]:
        """The effects of each random term, which are independent of those of its others."""
        ends = [0, *accumulate(len(term.columns) for term in self.design.random)]
        return [range(a, b) for a, b in pairwise(ends)]

    @property
    def is_latent(self) -> bool:
        """Whether it has one row for each subject, whose missing values are an effect."""
        return False

    def serve_as_covariate(self) -> None:
        """Let others depend on it, though it has no random terms."""
        raise ValueError(
            f"{self.name!r} has no random terms, so nothing can be associated with it."
        )

    @cached_property
    def alone(self) -> Fit:
        """The fit of the model by itself, from which the joint fit starts."""
        fit = estimate(self.model.spec())
        if (endless := np.flatnonzero(fit.separation != 0)).size:
            names = [*self.design.names] * len(self.outcomes)
            named = listing(names[j] if j < len(names) else "another part" for j in endless)
            raise ValueError(
                f"In {self.name!r} the data are separated, so there is no finite estimate for "
                f"{named}. Merge sparse categories or drop the term."
            )
        return fit

    def first_covariance(self, unit: float = 1.0) -> Floats:
        """That of the effects in the fit `alone`, moved well away from any boundary."""
        found = np.zeros((len(self.effect_names),) * 2)
        parts = self.alone.random.components if self.design.random else []
        for term, span, part in zip(self.design.random, self.effect_spans, parts, strict=True):
            for (_, columns), value in zip(part.labels, part.estimates, strict=True):
                i, j = span[columns[0]], span[columns[-1]]
                found[i, j] = found[j, i] = value
            least = 0.01 * unit * np.linalg.inv(term.values.T @ term.values / len(term.values))
            found[np.ix_(span, span)] += least
        return found

    def further(self) -> Iterator[Block]:
        """List the parameters besides the coefficients and the variances."""
        raise NotImplementedError

    def parts(
        self, sample: Sample, places: Places, links: Sequence[Links], timed: bool
    ) -> Iterator[Part]:
        """Lay out each outcome with its `links`, which are `timed` if they change with time."""
        raise NotImplementedError

    def own(self, rows: Rows, places: Places, outcome: int = 0) -> Linear:
        """Return the model's own linear predictor for some `rows`."""
        Z = np.zeros((len(rows.X), places.size))
        if rows.random:
            Z[:, places.effects] = np.hstack([term.values for term in rows.random])
        offset = np.zeros(len(Z)) if rows.offset is None else rows.offset
        return Linear(places.coefficients[outcome], rows.X, offset, Z)

    def new_sample(self, table: pd.DataFrame, subjects: Ints) -> Sample:
        """Read new subjects' rows, with their outcomes."""
        rows, outcome = self.design.replay_with_outcome(table)
        return Sample(table, subjects, replace(self.design, **vars(rows), outcome=outcome))

    @property
    def changes(self) -> bool:
        """Whether its trajectory depends on time."""
        return self.time in self.design.source.columns

    def _first_rows(self, sample: Sample) -> pd.Series:
        """Find a row for each subject that has its covariates, though perhaps no outcome."""
        rows = sample.design.kept
        if len(np.unique(sample.owners)) < len(np.unique(sample.subjects)):
            others = np.flatnonzero(~np.isin(sample.subjects, sample.owners))
            table = sample.table.iloc[others]
            if self.changes:
                table = table.assign(**{str(self.time): np.median(self.sample.times(self.time))})  # type: ignore[arg-type]
            rows = np.append(rows, others[self.design.replay(table).kept])
        subjects, first = np.unique(sample.subjects[rows], return_index=True)
        return pd.Series(rows[first], subjects)

    def value(self, sample: Sample, places: Places, subjects: Ints, times: Floats | None) -> Linear:
        """Return the linear predictor of some `subjects`, at some `times` if it `changes`."""
        first = self._first_rows(sample)
        if len(lacking := np.setdiff1d(subjects, first.index)):
            labels = sample.table[self.id][np.isin(sample.subjects, lacking)]
            raise ValueError(
                f"The covariates of {self.name!r} are missing in every row of "
                f"{name_subjects(labels)}. Drop them from all the data, or fill those in."
            )
        if not self.changes:
            rows = self.design.replay(sample.table.iloc[first.to_numpy()])
            return self.own(rows, places).take(first.index.get_indexer(subjects))
        table = sample.table.iloc[first[subjects].to_numpy()].assign(**{str(self.time): times})
        advice = f"The formula of {self.name!r} must be defined at every {self.time} of follow-up"
        try:
            rows = self.design.replay(table)
        except ValueError as error:
            raise ValueError(f"{advice}, or else use association='effects'. {error}") from None
        if len(rows.kept) < len(table):
            raise ValueError(f"{advice}, and that time must not be missing.")
        return self.own(rows, places)

    def slope(self, sample: Sample, places: Places, subjects: Ints, times: Floats) -> Linear:
        """Differentiate the `value` in time."""
        steps = _STEP * np.where(times, np.abs(times), _STEP * np.abs(times).max() or 1.0)
        later, earlier = times + steps, times - steps * (times != 0)
        a, b = (self.value(sample, places, subjects, each) for each in (later, earlier))
        gaps = (later - earlier)[:, None]
        offset = (a.offset - b.offset) / gaps[:, 0]
        return Linear(a.places, (a.X - b.X) / gaps, offset, (a.Z - b.Z) / gaps)

    def check_trajectory(self) -> None:
        """Refuse covariates that change within a subject, other than through the time."""
        sample, count = self.sample, len(self.effect_names)
        places = Places(np.arange(count), count, [np.arange(len(self.design.names))])
        pair = (
            self.own(self.design, places),
            self.value(sample, places, sample.owners, sample.times(self.time)),
        )
        seen, implied = (np.column_stack([x.X, x.Z, x.offset]) for x in pair)
        differs: Bools = np.abs(seen - implied) > 1e-8 * np.abs(seen).max(axis=0)
        if differs.any():
            names = np.array([*self.design.names, *self.effect_names, "the offset"])
            labels = sample.table[self.id].iloc[self.design.kept[differs.any(axis=1)]]
            advice = f"Write it as a function of {self.time}" if self.time else "Name the time="
            raise ValueError(
                f"In {self.name!r}, {listing(dict.fromkeys(names[differs.any(axis=0)]))} changes "
                f"within {name_subjects(labels)}, so the value between rows is unknown. {advice}, "
                "or use association='effects'."
            )
