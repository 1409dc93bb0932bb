"""What can be asked of a parametric survival model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.inference.quantities.base import Link
from hlikmodels.inference.quantities.parametric import ParametricSurvival, Time
from hlikmodels.responses.censored import Censored
from hlikmodels.results.curve_frames import LongFrame, numbers, row_labels
from hlikmodels.results.prediction.requests import Request, Requests, RowFrame

_CURVE_POINTS, _PLOT_POINTS = 101, 1001


class ParametricRequests(Requests):
    """Times, their quantiles, and survival curves."""

    kinds = ("response", "median", "linear")

    @property
    def _response(self) -> Censored:
        return self.labelled.model.response

    def summaries(self) -> Mapping[str, np.ndarray]:
        if self.labelled.summaries is not None:
            return self.labelled.summaries
        y = self._response.typical
        span = [0, np.exp(y.max())] if self._response.logged else [y.min(), y.max()]
        return {"time span": np.array(span)}

    def predict(self, newdata: Any, kind: str, random: bool) -> Request[RowFrame]:
        rows = self.labelled.rows(newdata, random=random, strata=kind == "median")
        if kind == "linear":
            return self._by_row(Link(), rows, kind)
        z, size = self._response.law.quantile(np.array([0.5])) * (kind == "median"), len(rows.kept)
        return self._by_row(Time(np.arange(size), z.repeat(size), self._response), rows, kind)

    def quantiles(self, newdata: Any, q: Any, random: bool) -> Request[LongFrame]:
        q, rows = numbers(q, "q"), self.labelled.rows(newdata, random=random)
        if not ((q > 0) & (q < 1)).all():
            raise ValueError("q must lie strictly between 0 and 1.")
        frame = LongFrame.common(row_labels(rows), rows.kept, q, "time", axis="quantile")
        z = self._response.law.quantile(frame.at)
        return Request(Time(frame.rows, z, self._response), self.cases(rows), frame)

    def survival(
        self, newdata: Any, times: Any, random: bool, conf_type: str | None, extend: bool
    ) -> Request[LongFrame]:
        if extend or conf_type is not None:
            raise ValueError(
                "extend= and conf_type= are for Cox models. A parametric curve has no end, and its "
                "limits are symmetric in the standardised error."
            )
        times = self._grid(_CURVE_POINTS) if times is None else numbers(times, "times")
        rows = self.labelled.rows(newdata, random=random)
        frame = LongFrame.common(row_labels(rows), rows.kept, times, "survival")
        quantity = ParametricSurvival(frame.rows, frame.at, self._response)
        return Request(quantity, self.cases(rows), frame)

    def to_draw(self, newdata: Any, random: bool) -> tuple[Any, Floats | None]:
        design = self.design
        if newdata is None:
            special = design.strata or design.offset is not None or (design.random and random)
            if special or not self.labelled.intercepts.all():
                raise ValueError("Give newdata, with a row for each curve to draw.")
            newdata = pd.DataFrame(index=[""])
        return newdata, self._grid(_PLOT_POINTS)

    def _grid(self, points: int) -> Floats:
        first, last = self.summaries()["time span"]
        return np.linspace(first, last, points)
