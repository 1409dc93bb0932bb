"""What can be asked of a model of competing risks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.values import first_few, match
from hlikmodels.inference.quantities.cox import Failure
from hlikmodels.inference.quantities.incidence import EventFree, Incidence
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.results.curve_frames import LongFrame
from hlikmodels.results.prediction.cox import CoxRequests, CurveRows
from hlikmodels.results.prediction.requests import Request, RowFrame

MOST_STEPS = 1_000_000_000  # rows to predict × event times


def cause_positions(causes: Sequence[Any], cause: Any) -> Ints:
    """Find `cause` among those that are modelled; None stands for all."""
    known = pd.Index(causes, dtype=object)
    if cause is None:
        return np.arange(len(known))
    if np.ndim(cause) or (found := match([cause], known))[0] < 0:
        raise ValueError(f"The model has no cause {cause!r}; it has {first_few(known, 12)}.")
    return found


class FineGrayRequests(CoxRequests):
    """Those of a subdistribution hazard."""

    def predict(self, newdata: Any, kind: str, random: bool) -> Request[RowFrame]:
        if kind == "expected":
            raise ValueError(
                "A subdistribution hazard goes on after a competing failure, so it gives no "
                "expected count over a row's follow-up. Use cumulative_incidence()."
            )
        return super().predict(newdata, kind, random)

    def incidence(
        self, newdata: Any, times: Any, random: bool, conf_type: str, extend: bool, cause: Any
    ) -> Request[LongFrame]:
        causes = self.labelled.model.causes
        cause_positions(causes, cause)
        cases, labels, kept = self._curve_rows(newdata, random)
        frame = self._frame(labels.assign(cause=causes[0]), kept, cases.strata, times, "incidence")
        options = self._options(frame, cases.strata, random, conf_type, extend)
        return Request(Failure(*options), cases, frame)


class CauseRequests(CoxRequests):
    """Those of a Cox model that holds a copy of each row for each cause."""

    survival_label = "Event-free survival"

    @property
    def _causes(self) -> pd.Index:
        return pd.Index(self.labelled.model.causes)

    def survival(
        self, newdata: Any, times: Any, random: bool, conf_type: str | None, extend: bool
    ) -> Request[LongFrame]:
        cases, labels, kept = self._all_causes(newdata, random)
        frame = self._frame(labels, kept, cases.strata, times, "survival")
        options = self._options(frame, cases.strata, random, conf_type, extend)
        return Request(EventFree(*options, len(self._causes)), cases, frame)

    def incidence(
        self, newdata: Any, times: Any, random: bool, conf_type: str, extend: bool, cause: Any
    ) -> Request[LongFrame]:
        wanted, count = cause_positions(self.labelled.model.causes, cause), len(self._causes)
        cases, labels, kept = self._all_causes(newdata, random)
        runs = len(self.model.baseline.strata) / count
        if len(labels) * len(self.model.baseline.times) / runs > MOST_STEPS:
            raise ValueError(
                f"The curves of {len(labels):,} rows are past the limit of {MOST_STEPS:,} rows × "
                "event times. Ask for fewer rows."
            )
        each = len(wanted)  # curves for each row
        labels = labels.iloc[np.arange(len(labels)).repeat(each)]
        labels = labels.assign(cause=self._causes[np.resize(wanted, len(labels))])
        kept, strata = (each * kept[:, None] + np.arange(each)).ravel(), cases.strata.repeat(each)
        frame = self._frame(labels, kept, strata, times, "incidence")
        curves, at, followed, scale, frailties = self._options(
            frame, strata, random, conf_type, extend
        )
        causes = wanted[curves % each]
        quantity = Incidence(curves // each, at, followed, scale, frailties, count, causes)
        return Request(quantity, cases, frame)

    def _all_causes(self, newdata: Any, random: bool) -> CurveRows:
        if len(self._causes) < len(self.labelled.model.outcome.causes):
            raise ValueError(
                "Probabilities depend on the hazards of all causes. Fit them, by leaving out "
                "cause=, or use hazard='subdistribution'."
            )
        return self._curve_rows(newdata, random)

    def _reference(self, size: int) -> Floats:
        """Turn the mean over all copies into each cause's own mean row."""
        count = len(self._causes)
        own = np.eye(count).repeat(len(self._centre) // count, axis=1)
        return (count * self._centre * own).repeat(size // count, axis=0)

    def _reference_rows(self) -> tuple[Cases, pd.DataFrame]:
        strata = self.labelled.model.design.strata
        labels = pd.DataFrame({"cause": self._causes.repeat(len(strata.levels) if strata else 1)})
        if strata is not None:
            labels["stratum"] = strata.levels[np.resize(np.arange(len(strata.levels)), len(labels))]
        X = self._reference(len(labels))
        return Cases(X, None, np.arange(len(X)), reference=X), labels
