"""What can be asked of a Cox model."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._arrays import blocks, dense_rank, group_sums
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.mixtures import ProbabilityScale
from hlikmodels.inference.nonparametric.curves import SCALES, Curves
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.quantities.base import Link, Risk
from hlikmodels.inference.quantities.cox import (
    CoxPredictionModel,
    CumulativeHazard,
    ExpectedEvents,
    Survival,
)
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.survival.hazard import Baseline, Hazard
from hlikmodels.responses.timeline import Runs, Timeline
from hlikmodels.results.curve_frames import LongFrame, long_frame, numbers, row_labels
from hlikmodels.results.prediction.requests import Request, Requests, RowFrame

# The rows whose curves are wanted, a label for each row given, and the positions of the former.
CurveRows = tuple[Cases, pd.DataFrame, Ints]


class CoxRequests(Requests):
    """Hazard ratios, expected events and curves."""

    kinds = ("linear", "risk", "expected")
    by_stratum = "baseline hazard"

    @cached_property
    def model(self) -> CoxPredictionModel:
        kept, saved = self.labelled.summaries, None
        if kept is not None:
            saved = Baseline(*(kept[f"baseline {each.name}"] for each in fields(Baseline)))
        breslow = self.labelled.model.convention == "sas"
        return CoxPredictionModel(self.fit, sample=self._sample, breslow=breslow, saved=saved)

    def _sample(self) -> Cases:
        return self.cases(self.labelled.rows())

    @property
    def hazard(self) -> Hazard:
        """The risk sets at the estimates."""
        return self.model.hazard

    def summaries(self) -> Mapping[str, np.ndarray]:
        baseline, (times, runs) = self.model.baseline, self._timeline
        kept = np.isin(times, baseline.times)  # a time of censoring would tell of one row
        kept[runs.last] = True
        steps = {f"baseline {name}": values for name, values in asdict(baseline).items()}
        return steps | {
            "reference": self._centre,
            "times": times[kept],
            "strata": runs.numbers[kept],
        }

    @cached_property
    def _centre(self) -> Floats:
        """R's reference row: each column's mean, but 0 for one that holds only 0 and ±1."""
        if self.labelled.summaries is not None:
            return self.labelled.summaries["reference"]
        X, weights = self.design.X, self.design.weights
        if (
            weights is None or self.design.survival.start is not None
        ):  # R weighs only the plain case
            weights = np.ones(len(X))
        coded = np.ones(X.shape[1], bool)
        for rows in blocks(len(X), X.shape[1]):
            if coded.any():
                coded[np.flatnonzero(X[rows] != np.sign(X[rows])) % len(coded)] = False
        return np.where(coded, 0.0, weights @ X / weights.sum())

    @cached_property
    def _timeline(self) -> tuple[Floats, Runs]:
        """The distinct times of each stratum in turn, and where each stratum's are."""
        if self.labelled.summaries is not None and not self.design.has_rows:
            return self.labelled.summaries["times"], Runs(self.labelled.summaries["strata"])
        line = Timeline.of(dense_rank(self.design.survival.stop), None, self._sample().strata)
        return line.time, line.runs

    def _reference(self, size: int) -> Floats:
        """Return the reference row of each of so many rows, or one for all."""
        return self._centre

    def predict(self, newdata: Any, kind: str, random: bool) -> Request[RowFrame]:
        if kind != "expected":
            return self.relative(newdata, kind, random, "sample")
        if newdata is None:
            rows, outcome = self.labelled.rows(random=random), self.design.survival
        else:
            rows, read = self.design.replay_with_outcome(newdata, random=random)
            outcome = replace(self.design, outcome=read).survival
        as_fitted = newdata is None and len(rows.random) == len(self.design.random)
        quantity = ExpectedEvents(outcome.stop, outcome.start, as_fitted)
        return self._by_row(quantity, rows, kind, self._reference(len(rows.kept)))

    def relative(self, newdata: Any, kind: str, random: bool, reference: str) -> Request[RowFrame]:
        reference = choice("reference", reference, ("sample", "strata", "zero"))
        if kind == "expected":
            raise ValueError("Expected events are not ratios, so they have no reference=.")
        rows = self.labelled.rows(newdata, random=random, strata=reference == "strata")
        centres = None if reference == "zero" else self._reference(len(rows.kept))
        if reference == "strata" and self.design.strata is not None:
            sample, weights = self._sample(), self.design.weights
            totals = group_sums(sample.strata, sample.X, len(self.design.strata.levels), weights)
            means = totals / np.bincount(sample.strata, weights)[:, None]
            centres = means[self.cases(rows).strata]
        return self._by_row(Risk() if kind == "risk" else Link(), rows, kind, centres)

    def baseline_hazard(self, times: Any, centred: bool) -> Request[LongFrame]:
        cases, labels = self._reference_rows()
        cases = replace(cases, X=cases.X * centred)
        frame = self._frame(
            labels, np.arange(len(labels)), cases.strata, times, "cumulative_hazard"
        )
        quantity = CumulativeHazard(*self._options(frame, cases.strata, False, None, False))
        return Request(quantity, cases, frame)

    def survival(
        self, newdata: Any, times: Any, random: bool, conf_type: str | None, extend: bool
    ) -> Request[LongFrame]:
        cases, labels, kept = self._curve_rows(newdata, random)
        frame = self._frame(labels, kept, cases.strata, times, "survival")
        options = self._options(frame, cases.strata, random, conf_type, extend)
        return Request(Survival(*options), cases, frame)

    def numbers_at_risk(self, request: Request[LongFrame], ticks: Floats) -> pd.DataFrame:
        """Count the fit's rows that are at risk at the `ticks`, in each stratum of the curves."""
        ends, strata = self.design.survival, self.labelled.model.design.strata
        drawn = np.unique(request.cases.strata % (1 if strata is None else len(strata.levels)))
        sample = SurvivalSample(ends.stop, ends.status, np.ones(len(ends.stop)), ends.start)
        counts = Curves(sample, self._sample().strata, "greenwood", True).at_risk_at(ticks)[drawn]
        labels = pd.DataFrame({"stratum": [""] if strata is None else strata.levels[drawn]})
        columns = {"time": np.tile(ticks, len(drawn)), "at_risk": counts.ravel()}
        return long_frame(labels, np.arange(len(drawn)).repeat(len(ticks)), columns)

    def _reference_rows(self) -> tuple[Cases, pd.DataFrame]:
        """Return the reference row in each stratum of the design, with its labels."""
        strata = self.design.strata
        labels = pd.DataFrame({"stratum": strata.levels}) if strata else pd.DataFrame(index=[0])
        X = np.tile(self._centre, (len(labels), 1))
        return Cases(X, None, np.arange(len(X)), reference=X), labels

    def _curve_rows(self, newdata: Any, random: bool) -> CurveRows:
        strata = self.labelled.model.design.strata
        if newdata is None:
            cases, labels = self._reference_rows()
            kept = self.labelled.unstack(np.arange(len(labels)))[0]
            return cases, labels.iloc[kept].drop(columns="cause", errors="ignore"), kept
        rows = self.labelled.rows(newdata, random=random)
        cases, labels = self.cases(rows, self._reference(len(rows.kept))), row_labels(rows)
        kept = self.labelled.unstack(rows.kept)[0]
        if strata is not None:
            labels["stratum"] = pd.Series(strata.levels[cases.strata[: len(kept)]], kept)
        return cases, labels, kept

    def _frame(
        self, labels: pd.DataFrame, kept: Ints, strata: Ints, times: Any, name: str
    ) -> LongFrame:
        """Lay out curves at the `times`, or by default at those of each one's stratum."""
        if times is not None:
            return LongFrame.common(labels, kept, numbers(times, "times"), name)
        grid, runs = self._timeline
        first, last = runs.first[strata[: len(kept)]], runs.last[strata[: len(kept)]]
        return LongFrame.ragged(labels, kept, grid, first, last + 1 - first, name)

    def _options(
        self, frame: LongFrame, strata: Ints, random: bool, conf_type: str | None, extend: bool
    ) -> tuple[Ints, Floats, Bools, ProbabilityScale, bool]:
        """Return the fields of a `CoxCurve`."""
        if conf_type is None:  # a frailty's error is too large for R's scale of log S
            plain = not self.fit.is_mixed or self.labelled.inference.choice == "wald"
            conf_type = "log" if plain else "log-log"
        scale = ProbabilityScale(choice("conf_type", conf_type, SCALES), frame.name == "incidence")
        times, runs = self._timeline
        followed = extend | (frame.at <= times[runs.last][strata][frame.rows])
        return frame.rows, frame.at, followed, scale, random and self.fit.is_mixed
