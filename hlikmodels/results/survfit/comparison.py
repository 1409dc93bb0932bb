"""Differences and ratios between the groups' curves, at some times or up to a horizon."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hlikmodels._arguments import choice
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.exceptions import DataWarning, with_warnings
from hlikmodels.inference.estimates.joint import JointEstimates
from hlikmodels.inference.estimates.rules import PluggedIn
from hlikmodels.inference.estimates.scales import IDENTITY, LOG, LOG_LOG, LOGIT, Scale
from hlikmodels.inference.nonparametric.curves import Curves
from hlikmodels.inference.nonparametric.interval_curves import IntervalCurves
from hlikmodels.inference.nonparametric.landmarks import Measured
from hlikmodels.inference.nonparametric.small_groups import with_allowances
from hlikmodels.reporting.estimates import EstimatesDescription
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.estimates.estimates import Computation, Estimates
from hlikmodels.results.estimates.row_labels import RowLabels
from hlikmodels.results.survfit.grouped import GroupedCurves

_SCALES = {"log": LOG, "log-log": LOG_LOG, "plain": IDENTITY, "binomial": LOGIT}
_LEAST_CURVE = 5  # times, from which the plot is a curve


@dataclass(frozen=True)
class Measure:
    """What is compared: a height or an area, of the incidence or of what is left of it."""

    name: str
    brief: str
    ratio: str
    is_area: bool
    is_event_free: bool


MEASURES = {
    "rmst": Measure("Restricted mean survival time", "RMST", "RMST ratio", True, True),
    "rmtl": Measure("Restricted mean time lost", "RMTL", "RMTL ratio", True, False),
    "survival": Measure("survival", "Survival", "Survival ratio", False, True),
    "incidence": Measure("cumulative incidence", "Incidence", "Risk ratio", False, False),
}


def horizon_of(curves: Curves | IntervalCurves, horizon: Any) -> float:
    """Read the end of a restricted mean: by default the latest at which every curve is known."""
    times = curves.event_free.exits.time
    if times.min() < curves.origin:
        raise ValueError("A restricted mean starts at time 0, but some times are negative.")
    if horizon is None:
        return min(curves.event_free.known_until.min(), times.max())
    ends = numbers(horizon, "horizon")
    if len(ends) > 1 or ends[0] <= curves.origin:
        wanted = f"time after start_time={curves.origin:g}" if curves.origin else "positive time"
        raise ValueError(f"horizon must be one {wanted}, not {horizon!r:.60}.")
    return float(ends[0])


class Comparison:
    """The groups of some curves: in each stratum, or else averaged over the strata alike."""

    def __init__(self, estimator: GroupedCurves, by_stratum: bool) -> None:
        self.estimator, curves, about = estimator, estimator.first_events, estimator.description
        if not about.compared:
            raise ValueError(
                f"A comparison needs two or more groups, but {about.formula!r} gives one."
            )
        if by_stratum and not about.has_strata:
            raise ValueError("by_stratum=True needs strata() in the formula, and no pool_strata.")
        self.curves, self.about, self.by_stratum = curves, about, by_stratum
        groups, none = about.labels["group"].array, np.zeros(len(about.labels), np.intp)
        self.levels, self.group = groups.categories, groups.codes.astype(np.intp)
        strata = about.labels.get("stratum", pd.Series(none, dtype="category")).array
        self.strata, self.stratum = strata.categories, strata.codes.astype(np.intp)

    def estimates(
        self,
        kind: str,
        times: Any,
        horizon: Any,
        cause: Any,
        inference: str,
        alpha: float,
        **contrast: Any,
    ) -> Estimates:
        measure, about = MEASURES[choice("kind", kind, MEASURES)], self.about
        if measure.is_event_free and cause is not None:
            raise ValueError(
                f"{kind!r} is about any event. For one cause, compare 'incidence' or 'rmtl'."
            )
        by_cause, codes = about.competing and not measure.is_event_free, about.codes(cause)
        at = self._times(measure, kind, times, horizon)
        found = self.estimator.landmarks(
            *self._parts(), [*codes] if by_cause else [None], at, measure.is_area
        )
        is_own = contrast["scale"] is None
        rule, doubts = self._rule(found, at, measure, "wald" if is_own else inference)
        if is_own:
            rule = rule.map(lambda part: replace(part, scale=self._scale_of_limits(measure)))

        outer = {"cause": pd.Index(about.causes)[np.subtract(codes, 1)]} if by_cause else {}
        outer |= {} if measure.is_area else {"time": pd.Index(at)}
        outer |= {"stratum": self.strata} if self.by_stratum else {}
        name, levels = self._variable(outer)
        cells = pd.MultiIndex.from_product([*outer.values(), levels], names=[*outer, name])
        labels = RowLabels.of(dict(cells.to_frame(index=False).items()))
        description = EstimatesDescription(
            title=f"{measure.name} {about.since}to {at[0]:g}"
            if measure.is_area
            else f"{about.words[0]} {measure.name} {about.since}".strip(),
            quantity=measure.brief,
            compared=(name,),
            along="time" if len(at) >= _LEAST_CURVE else None,
            notes=self._notes(),
            warnings=doubts,
        )
        own = Computation(
            rule, labels, ratio=measure.ratio, are_probabilities=not measure.is_area, alpha=alpha
        )
        if is_own:
            for option in (x for x, y in contrast.items() if y is not None and str(y) != "none"):
                raise ValueError(f"{option}= is for comparisons, and scale=None makes none.")
            return with_warnings(Estimates.of(own, description))
        if isinstance(reference := contrast["reference"], str):
            contrast["reference"] = (
                reference if reference in levels else reference.removeprefix(f"{name}=")
            )
        return with_warnings(
            _explained(Estimates.of(own, description).contrasts("control", **contrast), doubts)
        )

    def _scale_of_limits(self, measure: Measure) -> Scale:
        """That of the curves' own limits, which for a single cause are those of survival."""
        if measure.is_area:
            return IDENTITY
        own = _SCALES[self.about.conf_type]
        if measure.is_event_free or self.about.competing:
            return own
        return Scale(
            own.name,
            lambda x: own.function(1 - x),
            lambda x: 1 - own.inverse(x),
            lambda x: -own.slope(x),
        )

    def _times(self, measure: Measure, kind: str, times: Any, horizon: Any) -> Floats:
        if measure.is_area and times is None:
            return np.array([horizon_of(self.curves, horizon)])
        if measure.is_area or times is None or horizon is not None:
            wanted, other = ("horizon", "times") if measure.is_area else ("times", "horizon")
            raise ValueError(f"compare({kind!r}) takes {wanted}=, and no {other}=.")
        return pd.unique(numbers(times, "times"))

    @property
    def _columns(self) -> Ints:
        """Each curve's place among all the estimates at one time."""
        return self.group + self.by_stratum * len(self.levels) * self.stratum

    def _parts(self) -> tuple[Ints, Floats]:
        """Number the estimates that have curves, and give each curve's share of its own."""
        sizes = self.estimator.sizes
        shares = np.bincount(self.stratum, sizes)[self.stratum] / sizes.sum()
        return np.unique(self._columns, return_inverse=True)[1], shares ** (not self.by_stratum)

    def _rule(
        self, found: Measured, times: Floats, measure: Measure, inference: str
    ) -> tuple[PluggedIn, tuple[DataWarning, ...]]:
        absent = np.ones((len(self.strata), len(self.levels)), bool)
        absent[self.stratum, self.group] = False
        ends, present = self.curves.event_free.known_until, np.unique(self._columns)
        known_until = np.full(len(present), np.inf)
        np.minimum.at(known_until, found.groups, ends)
        known = np.resize(times, len(found.values))[:, None] <= known_until
        if not self.by_stratum:
            known &= ~absent.any(axis=0)
        values = found.ranges - found.values if measure.is_event_free else found.values
        part = JointEstimates(np.where(known, values, np.nan).ravel(), found.root)
        if inference == "auto":
            part = with_allowances(found, part)
        if self.by_stratum and absent.any():
            places = np.arange(len(values))[:, None] * absent.size + present
            part = _spread(part, places.ravel(), len(values) * absent.size)
        return PluggedIn([part]), self._doubts(absent, ends < times.max())

    def _doubts(self, absent: Bools, short: Bools) -> tuple[DataWarning, ...]:
        """Say why some estimates are NaN, or doubtful."""
        ends, found = self.curves.event_free.known_until[short], []
        if short.any():
            names = self.about.labels[short].astype(str).agg(", ".join, axis=1)
            where = listing(f"{end:g} for {name}" for name, end in zip(names, ends, strict=True))
            found.append(
                f"Follow-up ends at {where}, so a comparison that needs a later time is NaN."
            )
        if absent.any():
            pairs = zip(*np.nonzero(absent), strict=True)
            empty = listing(f"{self.levels[g]} in {self.strata[s]}" for s, g in pairs)
            found.append(
                f"There is no row of {empty}, so a comparison that needs one is NaN. Merge strata."
            )
        if not self.about.converged:
            found.append("The curves did not converge, so these figures cannot be trusted.")
        return tuple(map(DataWarning, found))

    def _variable(self, taken: Any) -> tuple[str, pd.Index]:
        """Name the groups by their variable and its levels, if they have just one."""
        name, levels = self.about.compared, self.levels.astype(str)
        if name in taken or not levels.str.startswith(f"{name}=").all():
            return "group", levels
        return name, levels.str.removeprefix(f"{name}=")

    def _notes(self) -> tuple[str, ...]:
        about = self.about
        said = {
            f"Each group's curves are averaged over the strata of {about.stratified}, weighted by "
            "the strata's sizes in the whole sample.": about.has_strata and not self.by_stratum,
            f"The curves pool the strata of {about.stratified}.": about.pooled,
            "The mass of each of Turnbull's intervals is put at its middle. At a time inside one, "
            "half its mass adds to the error of a probability.": about.interval_censored,
            "These are times to a first event.": about.recurrent,
            "The errors are robust"
            + ", and allow for clusters" * about.clustered
            + ".": about.variance == "robust",
        }
        return tuple(filter(said.get, said))


def _spread(part: JointEstimates, places: Ints, size: int) -> JointEstimates:
    """Put the estimates in these `places` among so many, of which the rest are unknown."""
    found = part.combine(
        csr_array((np.ones(len(places)), (places, np.arange(len(places)))), (size, len(places)))
    )
    unknown = np.where(np.isin(np.arange(size), places), 0, np.nan)
    return found.apply(lambda values: values + unknown, np.ones_like)


def _explained(found: Estimates, doubts: tuple[DataWarning, ...]) -> Estimates:
    if doubts or not found.params.isna().any():
        return found
    doubt = DataWarning(
        "A ratio is NaN where both groups' estimates are 0. Compare their difference."
    )
    return Estimates.of(found.computation, replace(found.description, warnings=(doubt,)))
