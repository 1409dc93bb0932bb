"""Simultaneous bands in the frames of `SurvFit`'s curves."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.times import as_times
from hlikmodels.inference.nonparametric.bands import BAND_SCALES, BANDS, band_limits
from hlikmodels.inference.nonparametric.steps import Steps
from hlikmodels.reporting.curves import CurveDescription


@dataclass(frozen=True)
class Band:
    """Which band is wanted, on which scale, and between which times."""

    method: str
    scale: str
    between: tuple[float, float]

    @classmethod
    def read(
        cls, about: CurveDescription, kind: str, method: str, scale: str | None, between: Any
    ) -> Self:
        """Check the arguments, and that the curves' errors have independent increments."""
        method = choice("band", method, BANDS)
        refused = {
            "interval-censored times": about.interval_censored,
            "clusters, sampling weights or a robust variance": about.variance == "robust",
            "recurrent events": about.recurrent,
            "the incidence of one of several causes": about.competing and kind == "incidence",
        }
        for what in filter(refused.get, refused):
            raise ValueError(f"There is no simultaneous band for {what}. Use the pointwise limits.")
        ends = np.array([-np.inf, np.inf]) if between is None else as_times(between, "between")
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise ValueError(f"between must be a first and a later time, not {between!r:.60}.")
        usual = about.conf_type if about.sas else "arcsine"
        return cls(method, choice("conf_type", scale or usual, BAND_SCALES), (ends[0], ends[1]))

    @property
    def remark(self) -> str:
        return (
            f"The {BANDS[self.method]} band, on the {self.scale} scale, holds each curve at all "
            "times from its first event to its last that leaves survivors."
        )

    def table(
        self, steps: Steps, kind: str, times: Floats | None, alpha: float
    ) -> tuple[Ints, dict[str, Floats]]:
        """What `Steps.table` gives, with the band for limits."""
        curve, columns = steps.read(times, False)
        if is_hazard := kind == "cumulative_hazard":
            survival = np.exp(-steps.value)
            steps = replace(steps, value=survival, se=survival * steps.se)
        lower, upper, spans = band_limits(steps, self.method, self.between, alpha, self.scale)
        limits = np.array([lower, upper])
        if is_hazard:
            with np.errstate(divide="ignore"):
                limits = np.abs(np.log(limits[::-1]))
        if times is not None:
            limits = limits[:, steps.cells_at(times).ravel()]
        first, last = spans[curve].T
        limits[:, ~((first <= columns["time"]) & (columns["time"] <= last))] = np.nan
        return curve, columns | {"lower": limits[0], "upper": limits[1]}
