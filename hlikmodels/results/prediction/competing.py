"""What can be asked of a model of competing risks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.values import first_few, match
from hlikmodels.inference.quantities.cox import failure
from hlikmodels.inference.quantities.incidence import event_free, incidence
from hlikmodels.results.curve_frames import LongFrame
from hlikmodels.results.prediction.cox import CoxRequests, CurveRows
from hlikmodels.results.prediction.requests import CurveOptions, Request, RowFrame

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

    def _expected(self, newdata: Any, random: bool) -> Request[RowFrame]:
        raise ValueError(
            "A subdistribution hazard goes on after a competing failure, so it gives no "
            "expected count over a row's follow-up. Use cumulative_incidence()."
        )

    def incidence(self, asked: CurveOptions, cause: Any) -> Request[LongFrame]:
        causes = self.labelled.model.causes
        cause_positions(causes, cause)
        cases, labels, kept = self._curve_rows(asked)
        rows = cases, labels.assign(cause=causes[0]), kept
        return self._curves("incidence", failure, rows, asked)


class CauseRequests(CoxRequests):
    """Those of a Cox model that holds a copy of each row for each cause."""

    survival_label = "Event-free survival"

    @property
    def _causes(self) -> pd.Index:
        return pd.Index(self.labelled.model.causes)

    def survival(self, asked: CurveOptions) -> Request[LongFrame]:
        rows, copies = self._all_causes(asked)
        return self._curves("survival", partial(event_free, copies), rows, asked)

    def incidence(self, asked: CurveOptions, cause: Any) -> Request[LongFrame]:
        wanted = cause_positions(self.labelled.model.causes, cause)
        (cases, labels, kept), copies = self._all_causes(asked)
        runs = len(self.model.baseline.strata) / len(copies)
        if len(labels) * len(self.model.baseline.times) / runs > MOST_STEPS:
            raise ValueError(
                f"The curves of {len(labels):,} rows are past the limit of {MOST_STEPS:,} rows × "
                "event times. Ask for fewer rows."
            )
        each = len(wanted)  # curves for each row
        labels = labels.iloc[np.arange(len(labels)).repeat(each)]
        labels = labels.assign(cause=self._causes[np.resize(wanted, len(labels))])
        rows = cases, labels, (each * kept[:, None] + np.arange(each)).ravel()
        return self._curves("incidence", partial(incidence, copies, wanted), rows, asked, each)

    def _all_causes(self, asked: CurveOptions) -> tuple[CurveRows, Ints]:
        """Return the rows, and where the cases hold each one's copy for each cause."""
        if len(self._causes) < len(self.labelled.model.outcome.causes):
            raise ValueError(
                "Probabilities depend on the hazards of all causes. Fit them, by leaving out "
                "cause=, or use hazard='subdistribution'."
            )
        rows = self._curve_rows(asked)
        return rows, self.labelled.unstack(np.arange(len(rows[0].X)))

    def _reference(self, size: int) -> Floats:
        """Turn the mean over all copies into each cause's own mean row."""
        count = len(self._causes)
        own = np.eye(count).repeat(len(self._centre) // count, axis=1)
        return (count * self._centre * own).repeat(size // count, axis=0)
