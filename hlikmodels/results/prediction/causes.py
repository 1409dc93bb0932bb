"""What can be asked of the models of competing risks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Rows
from hlikmodels.formula.values import first_few, match
from hlikmodels.inference.quantities.base import Quantity
from hlikmodels.inference.quantities.cox import Points
from hlikmodels.inference.quantities.incidence import event_free, incidence
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.validation.risks import incidence_at
from hlikmodels.results.curve_frames import LongFrame
from hlikmodels.results.prediction.cox import MOST_STEPS, CoxRequests, CurveRows
from hlikmodels.results.prediction.requests import CurveOptions, Request, RowFrame
from hlikmodels.results.prediction.targets import Answer, Question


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

    def _expected(self, newdata: Any, random: bool) -> Request[RowFrame]:
        raise ValueError(
            "A subdistribution hazard goes on after a competing failure, so it gives no "
            "expected count over a row's follow-up. Use cumulative_incidence()."
        )

    def _curve_rows(self, asked: CurveOptions) -> CurveRows:
        if asked.start is not None:
            raise ValueError(
                "start_time= needs the chance of being free of every cause, and Fine and Gray's "
                "model describes only one. Use cause-specific hazards, or fit those at risk then."
            )
        return super()._curve_rows(asked)

    def incidence(self, asked: CurveOptions, cause: Any) -> Request[LongFrame]:
        causes = self.labelled.model.causes
        cause_positions(causes, cause)
        cases, labels, kept = self._curve_rows(asked)
        rows = cases, labels.assign(cause=causes[0]), kept
        return self._curves("incidence", Points.failure, rows, asked)

    def standardized(self, asked: Question, newdata: Any, rows: Rows) -> Answer:
        kind, times = asked.curve("incidence")
        if kind != "incidence":
            raise ValueError(
                f"kind={kind!r} depends on every cause, and Fine and Gray's model describes only "
                "the incidence of one. Use cause-specific hazards."
            )
        wanted = cause_positions(self.labelled.model.causes, asked.cause)
        return self._averaged(kind, times, rows, "failure", wanted)


class CauseRequests(CoxRequests):
    """Those of a Cox model that holds a copy of each row for each cause."""

    survival_label = "Event-free survival"

    def survival(self, asked: CurveOptions) -> Request[LongFrame]:
        rows, copies = self._all_causes(asked)
        return self._curves("survival", partial(event_free, copies), rows, asked)

    def incidence(self, asked: CurveOptions, cause: Any) -> Request[LongFrame]:
        causes = self.labelled.model.causes
        wanted = cause_positions(causes, cause)
        (cases, labels, kept), copies = self._all_causes(asked)
        runs = len(self.model.baseline.strata) / len(copies)
        if len(labels) * len(self.model.baseline.times) / runs > MOST_STEPS:
            raise ValueError(
                f"The curves of {len(labels):,} rows are past the limit of {MOST_STEPS:,} rows × "
                "event times. Ask for fewer rows."
            )
        each = len(wanted)  # curves for each row
        labels = labels.iloc[np.arange(len(labels)).repeat(each)]
        labels = labels.assign(cause=pd.Index(causes)[np.resize(wanted, len(labels))])
        rows = cases, labels, (each * kept[:, None] + np.arange(each)).ravel()
        return self._curves("incidence", partial(incidence, copies, wanted), rows, asked, each)

    def risk(self, cases: Cases, time: float, cause: int) -> Quantity:
        self._require_all_causes()
        copies = self.labelled.unstack(np.arange(self._followed_to(cases, time)))
        return incidence_at(copies, cause, time)

    def standardized(self, asked: Question, newdata: Any, rows: Rows) -> Answer:
        self._require_all_causes()
        (kind, times), causes = asked.curve(), self.labelled.model.causes
        if kind == "incidence":
            return self._averaged(kind, times, rows, kind, cause_positions(causes, asked.cause))
        found = self._averaged(kind, times, rows, kind)
        return replace(found, name=self.survival_label) if kind == "survival" else found

    def _all_causes(self, asked: CurveOptions) -> tuple[CurveRows, Ints]:
        """Return the rows, and where the cases hold each one's copy for each cause."""
        self._require_all_causes()
        rows = self._curve_rows(asked)
        return rows, self.labelled.unstack(np.arange(len(rows[0].X)))

    def _require_all_causes(self) -> None:
        if len(self.labelled.model.causes) < len(self.labelled.model.design.survival.causes):
            raise ValueError(
                "Probabilities depend on the hazards of all causes. Fit them, by leaving out "
                "cause=, or use hazard='subdistribution'."
            )

    def _reference(self, size: int) -> Floats:
        """Turn the mean over all copies into each cause's own mean row."""
        count = len(self.labelled.model.causes)
        own = np.eye(count).repeat(len(self._centre) // count, axis=1)
        return (count * self._centre * own).repeat(size // count, axis=0)
