"""A member that is a hazard: of death, of each of several causes, of dropout, or of recurrence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.joint.hazards import (
    TIME_NODES,
    HazardRows,
    Jumps,
    SmoothBaseline,
    StepBaseline,
)
from hlikmodels.engine.joint.parts import Linear, Part
from hlikmodels.formula import Design, Rows
from hlikmodels.formula.rows import Survival
from hlikmodels.formula.values import label
from hlikmodels.models.base import offset_of
from hlikmodels.models.joint.members import Block, Links, Member, Places, Sample, name_subjects
from hlikmodels.reporting.formatting import count


def _ends(design: Design, origin: float = -np.inf) -> tuple[Floats, Floats]:
    start, stop = design.survival.start, design.survival.stop
    return np.full(len(stop), origin) if start is None else start, stop


def _strata(rows: Rows) -> Ints:
    return np.zeros(len(rows.kept), int) if rows.strata is None else rows.strata.codes


class Followed(Member):
    """A proportional hazard. A subclass gives the baseline."""

    follows_time = True
    baseline: str  # in words

    @property
    def notes(self) -> list[str]:
        events = sum(int(self.failed(self.design, k).sum()) for k in range(len(self.outcomes)))
        return [count(events, "event"), f"{self.baseline} baseline"]

    def _check(self) -> None:
        if self.design.weights is not None:
            self.refuse("weights on a hazard")
        super()._check()

    def failed(self, design: Design, outcome: int) -> Bools:
        return design.survival.status > 0

    @cached_property
    def is_terminal(self) -> bool:
        stop, owners = self.design.survival.stop, self.sample.owners
        last = pd.Series(stop).groupby(owners).transform("max").to_numpy()
        return not ((self.design.survival.status > 0) & (stop < last)).any()

    def _baseline(
        self, design: Design, order: Ints, places: Places, outcome: int, nodes: int
    ) -> SmoothBaseline | StepBaseline:
        raise NotImplementedError

    def parts(
        self, sample: Sample, places: Places, links: Sequence[Links], timed: bool
    ) -> Iterator[Part]:
        design, nodes = sample.design, TIME_NODES if timed else 1
        order = np.lexsort((design.survival.stop, sample.owners))
        if timed:
            self._refuse_overlaps(sample, order)
        rows = order.repeat(nodes + 1)
        subjects = sample.owners[rows]
        for k, tied in enumerate(links):
            if sample.stops is not None:
                design = replace(design, outcome=replace(design.survival, stop=sample.stops[k]))
            baseline = self._baseline(design, order, places, k, nodes)
            outcome = HazardRows.of(self.failed(design, k)[order], nodes)
            own = self.own(design, places, k).take(rows)
            yield Part(outcome, subjects, own, tied(subjects, baseline.times.ravel()), (baseline,))

    def _refuse_overlaps(self, sample: Sample, order: Ints) -> None:
        """A marker's value needs the subject's own clock, which gap times do not keep."""
        start, stop = (each[order] for each in _ends(sample.design))
        same = np.diff(sample.owners[order]) == 0
        if (twice := same & (start[1:] < stop[:-1])).any():
            labels = sample.table[self.id].iloc[sample.design.kept[order][1:][twice]]
            raise ValueError(
                f"The rows of {self.name!r} overlap in time for {name_subjects(labels)}. Write "
                "Surv(start, stop, status) on the markers' clock, or use association='effects'."
            )

    def at_risk(self, table: pd.DataFrame, stops: Floats) -> Sample:
        """Follow a subject for each row of the `table`, without events, until each cause's stop."""
        rows = self.design.replay(table)
        if len(rows.kept) < len(table):
            raise ValueError(f"Some subjects of newdata lack a covariate of {self.name!r}.")
        # A smooth baseline is a function of log time.
        stops = np.maximum(stops, 1e-100 * self.design.survival.stop.max())
        outcome = Survival(stops[0], np.zeros(len(table), int), "")
        design = replace(self.design, **vars(rows), outcome=outcome)
        return Sample(table, np.arange(len(table)), design, stops)


class SmoothHazard(Followed):
    """A Weibull, exponential or spline model of the hazard."""

    def _check(self) -> None:
        model, upper = self.model, self.design.survival.upper
        if getattr(model, "metric", None) != "hazard":
            advice = "Use SurvReg(metric='hazard') with a Weibull or spline, or CoxPH."
            self.refuse("a survival model that is not one of the hazard", advice)
        if upper is not None and (np.isfinite(upper) & (upper != self.design.survival.stop)).any():
            self.refuse("left or interval censoring")
        if model.entry is not None:
            self.refuse("entry=", "Surv(start, stop, status) says when a subject was at risk.")
        if self.design.varies("scale"):
            self.refuse("a formula for the scale", "Use dist='spline' with tv() or strata().")
        super()._check()
        self.baseline = model.family.title if model.spline is None else f"{model.df}-df spline"

    def failed(self, design: Design, outcome: int) -> Bools:
        upper = design.survival.upper
        return super().failed(design, outcome) if upper is None else np.isfinite(upper)

    @property
    def _shapes(self) -> int:
        return self.model.regression.ancillary_size

    def further(self) -> Iterator[Block]:
        found, spline = self.alone.parameters.estimates[len(self.design.names) :], self.model.spline
        found = found[: self._shapes]
        if spline is not None:
            yield Block([name for each in spline.names.values() for name in each], found)
        elif self._shapes:
            yield Block(["shape"], np.exp(-found))

    def _functions(self, design: Design, order: Ints, y: Floats) -> tuple[Floats, Floats]:
        """Return what the parameters, and then 1, multiply in log H₀; and its slope in log t."""
        spline, held = self.model.spline, 0.0
        if spline is not None:
            designs = [np.broadcast_to(X, (len(order), X.shape[1])) for X in spline.designs(design)]
            pair = spline.functions(y.ravel()), spline.functions.slopes(y.ravel())
        else:
            held = 0.0 if self._shapes else 1 / (self.model.scale or 1.0)
            designs = [np.ones((len(order), self._shapes))]
            pair = y.reshape(1, -1), np.ones((1, y.size))
        found = []
        for functions, known in zip(pair, (y, np.ones(y.shape)), strict=True):
            values = functions.reshape(-1, *y.shape, 1)
            columns = [f * X[order, None] for f, X in zip(values, designs, strict=True)]
            found.append(np.concatenate([*columns, held * known[..., None]], axis=2))
        return found[0], found[1]

    def _baseline(
        self, design: Design, order: Ints, places: Places, outcome: int, nodes: int
    ) -> SmoothBaseline:
        start, stop = (each[order] for each in _ends(design, 0.0))
        functions, failed = partial(self._functions, design, order), self.failed(design, 0)[order]
        return SmoothBaseline.over(places.further, functions, (start, stop), failed, nodes)


class StepHazard(Followed):
    """A Cox model, or one for each cause."""

    baseline = "Cox"

    def _check(self) -> None:
        model, design = self.model, self.design
        if model.response.is_censoring_weighted or design.survival.status.min() < 0:
            self.refuse("a subdistribution hazard or unknown causes")
        if model.ties not in ("efron", "breslow"):
            self.refuse(f"ties={model.ties!r}", "Its baseline is Breslow's.")
        if design.timed or design.right.varying.terms:
            self.refuse("tt() or tv() in a Cox model", "Use SurvReg(dist='spline') with tv().")
        causes, own = design.survival.causes, getattr(model, "causes", None)
        self._codes = [1] if own is None else [causes.index(each) + 1 for each in own]
        self._labels = [f"@{label(x)}" for x in own] if own and len(own) > 1 else [""]
        if model.response.causes != len(self._codes):
            self.refuse("several transitions", "Give each a CoxPH of its own.")
        size = len(model.coefficient_labels[0])
        if size != len(design.names) * len(self._codes) or (len(self._codes) > 1 and design.random):
            advice = (
                "Give each cause a model of its own, such as CoxPH('Surv(time, cause == 1) ~ x')."
            )
            self.refuse("causes with different formulas, shared terms or frailties", advice)
        super()._check()

    @property
    def outcomes(self) -> Sequence[str]:
        return self._labels

    def failed(self, design: Design, outcome: int) -> Bools:
        return design.survival.status == self._codes[outcome]

    def own(self, rows: Rows, places: Places, outcome: int = 0) -> Linear:
        found = super().own(rows, places, outcome)
        return replace(found, X=found.X - self.design.X.mean(axis=0))

    @cached_property
    def jumps(self) -> list[Jumps]:
        design, found = self.design, []
        X, betas = (
            design.X - design.X.mean(axis=0),
            np.split(self.alone.coefficients, len(self._codes)),
        )
        for k, beta in enumerate(betas):
            risks = np.exp(X @ beta + offset_of(design))
            found.append(Jumps.of(_ends(design), self.failed(design, k), _strata(design), risks))
        return found

    @property
    def constant(self) -> float:  # type: ignore[override]
        return sum(each.constant for each in self.jumps)

    def further(self) -> Iterator[Block]:
        for suffix, jumps in zip(self.outcomes, self.jumps, strict=True):
            names = [f"jump({k + 1}){suffix}" for k in range(jumps.count)]
            yield Block(names, np.zeros(jumps.count), uncounted=True)

    def _baseline(
        self, design: Design, order: Ints, places: Places, outcome: int, nodes: int
    ) -> StepBaseline:
        own = np.split(places.further, np.cumsum([each.count for each in self.jumps]))[outcome]
        start, stop = (each[order] for each in _ends(design))
        failed, strata = self.failed(design, outcome)[order], _strata(design)[order]
        return StepBaseline.over(own, self.jumps[outcome], (start, stop), failed, strata, nodes)
