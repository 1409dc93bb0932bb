"""Plots of predicted curves: what each curve is called, and where it starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes, Floats
from hlikmodels.formula import Design
from hlikmodels.formula.columns import Frame
from hlikmodels.formula.values import composed
from hlikmodels.reporting.curve_plots import check_count, plot_curves
from hlikmodels.reporting.labels import GivenLabels, Labels
from hlikmodels.reporting.smooth_curves import mark_end_of_data, plot_smooth_curves
from hlikmodels.reporting.state_plots import plot_stacked
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.prediction.requests import CurveOptions, Request, Requests
from hlikmodels.results.tabulation.wording import cause_in_words

CurveLabels: TypeAlias = Sequence[str] | GivenLabels | None
Ask: TypeAlias = Callable[[Requests], Request[Any]]
_MOST_NAMED = 4  # covariates in the name of one curve
_SKIPPED = 5  # of the times of a plot, at whose start a hazard may be boundless


class CurvePlot:
    """Draws what `answer` gives for the `requests` of a fit: the long frame of some curves."""

    def __init__(self, requests: Requests, answer: Callable[[Ask], pd.DataFrame]) -> None:
        self.requests, self.answer = requests, answer
        self.design: Design = requests.labelled.model.design

    def survival(
        self, newdata: Any, labels: CurveLabels, random: bool, at_risk: bool = False, **options: Any
    ) -> Axes:
        requests, words = self.requests, _words(labels)
        newdata, times, end = self._extended(newdata, random, options.pop("until", None))
        asked = CurveOptions(newdata, times, random)
        start = None if times is None else self.design.survival.start
        if times is not None and start is not None and len(start) and start.min() > times[0]:
            # A smooth curve is made conditional on the first entry, as a step curve is by nature.
            times = np.linspace(start.min(), times[-1], len(times))
            asked = replace(asked, times=times, start_time=times[0])
        ask = cache(lambda each: each.survival(asked))
        if at_risk:

            def counts(ticks: Floats) -> pd.DataFrame:
                found = requests.numbers_at_risk(ask(requests), ticks)
                return found.assign(stratum=found["stratum"].map(words.group))

            options |= {"at_risk": counts, "at_risk_by": ["stratum"]}
        return self._draw(ask, newdata, labels, end, ylabel=requests.survival_label, **options)

    def hazard(
        self,
        newdata: Any,
        reference: Any,
        labels: CurveLabels,
        random: bool,
        until: Any,
        **options: Any,
    ) -> Axes:
        newdata, times, end = self._extended(newdata, random, until)
        asked = CurveOptions(newdata, None if times is None else times[_SKIPPED:], random)
        options["ylabel"] = "Hazard" if reference is None else "Hazard ratio"
        draw = partial(plot_smooth_curves, is_ratio=reference is not None)
        return self._draw(
            cache(lambda x: x.hazard(asked, reference)), newdata, labels, end, draw, **options
        )

    def mean_survival(
        self, newdata: Any, labels: CurveLabels, random: bool, until: Any, **options: Any
    ) -> Axes:
        newdata, times, end = self._extended(newdata, random, until)
        horizons = None if times is None else times[times > 0][::-_SKIPPED][::-1]
        ask = cache(lambda each: each.mean_survival(CurveOptions(newdata, horizons, random)))
        options["ylabel"], draw = (
            "Restricted mean survival time",
            partial(plot_smooth_curves, x="horizon"),
        )
        return self._draw(ask, newdata, labels, end, draw, **options)

    def _extended(
        self, newdata: Any, random: bool, until: Any
    ) -> tuple[Any, Floats | None, float | None]:
        """Return the rows and the times to draw, and the end of the data if those go past it."""
        newdata, times = self.requests.to_draw(newdata, random)
        if until is None:
            return newdata, times, None
        if times is None:
            raise ValueError("until= extrapolates the curves, which needs a model of SurvReg.")
        if len(last := numbers(until, "until")) > 1 or last[0] <= times[0]:
            raise ValueError(f"until={until!r:.60} must be one time after {times[0]:g}.")
        end = times[-1] if last[0] > times[-1] else None
        return newdata, np.linspace(times[0], last[0], len(times)), end

    def incidence(
        self, newdata: Any, cause: Any, labels: CurveLabels, random: bool, **options: Any
    ) -> Axes:
        asked = CurveOptions(newdata, None, random, "log-log")
        ask = cache(lambda each: each.incidence(asked, cause))
        return self._draw(ask, newdata, labels, ylabel="Cumulative incidence", **options)

    def states(self, asked: CurveOptions, labels: CurveLabels, ax: Axes | None) -> Axes:
        """Give each row or stratum a panel."""
        ask, words, panels = cache(lambda each: each.occupancy(asked)), _words(labels), {}
        for name, own in self._named(ask, asked.newdata, labels).groupby("curve", sort=False):
            table = own.pivot(index="time", columns="state", values="probability")
            states = own["state"].unique()
            names = [words.level(x, self.design.reader.status_name, "state") for x in states]
            panels[str(name)] = table[states].set_axis(names, axis=1)
        return plot_stacked(
            panels, words.name(self.design.reader.times[-1].text, default="Time"), ax
        )

    def _named(self, ask: Ask, newdata: Any, labels: CurveLabels) -> pd.DataFrame:
        """Return the known points, with the name of each one's row or stratum as its ``curve``."""
        layout = ask(self.requests).frame
        first = ~layout.labels.index.duplicated()
        check_count(first.sum())
        words = _words(labels)
        if labels is None or isinstance(labels, Mapping):
            names = self._names(layout.labels[first], newdata, words)
        else:
            names = _listed(labels, first.sum())
        frame = self.answer(ask)
        frame["curve"] = np.array(names, object)[np.cumsum(first) - 1][layout.curve]
        if (frame := frame.dropna(subset=layout.name)).empty:
            raise ValueError("newdata has no complete row to draw.")
        return frame

    def _draw(
        self,
        ask: Ask,
        newdata: Any,
        labels: CurveLabels,
        end: float | None = None,
        draw: Callable[..., Axes] = plot_curves,
        **options: Any,
    ) -> Axes:
        """Tell rows and strata apart by colour, and causes by dashes."""
        frame, words = self._named(ask, newdata, labels), _words(labels)
        by = ["curve"] * any(frame["curve"].unique())
        if "cause" in frame:
            causes = {
                x: cause_in_words(self.design, x, words, "cause") for x in frame["cause"].unique()
            }
            frame = frame.assign(cause=frame["cause"].map(causes))
            options["dashed_by"] = "cause" if by and len(causes) > 1 else None
            by = by or ["cause"]
        options["xlabel"] = words.name(self.design.reader.times[-1].text, default="Time")
        ax = draw(self._with_entry(frame), ask(self.requests).frame.name, by=by, **options)
        if end is not None:
            mark_end_of_data(ax, end)
        return ax

    def _names(self, curves: pd.DataFrame, newdata: Any, words: Labels) -> list[str]:
        """Name each curve by an index that says something, or else by its covariates."""
        if "row" not in curves:
            strata = curves.get("stratum", [""] * len(curves))
            return [words.group(stratum) for stratum in strata]
        data = Frame(newdata, new=True).to_pandas()
        index = data.index
        if index.is_unique and (any(index.names) or not pd.api.types.is_integer_dtype(index)):
            keys = index.to_frame().itertuples(index=False)
            return [", ".join(map(partial(_part_of_index, words), index.names, x)) for x in keys]
        names = _covariates(data.loc[:, [composed(str(x)) in self._read for x in data]], words)
        if len(set(names)) == len(names):
            return names
        rows = index if index.is_unique else range(len(index))
        return [f"{name} (row {row})".strip() for name, row in zip(names, rows, strict=True)]

    @property
    def _read(self) -> set[str]:
        """The columns that the predictors are made of."""
        right = self.design.right
        nodes = [*right.covariates, *right.strata_nodes, *right.offsets]
        nodes += [node for plan in right.plans for node in plan.variables]
        return {composed(name.text) for node in nodes for name in node.names}

    def _with_entry(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Under delayed entry, add the time at which each curve's stratum was first observed."""
        start, strata = self.design.survival.start, self.design.strata
        if start is None:
            return frame
        if not len(start):  # without its rows, a fit knows only the times of its curves
            return frame.assign(entry=frame.get("time", pd.Series([0.0])).min())
        if strata is None or "stratum" not in frame:
            return frame.assign(entry=start.min())
        earliest = pd.Series(start).groupby(strata.codes).min().set_axis(strata.levels)
        return frame.assign(entry=earliest[frame["stratum"]].to_numpy())


def _words(labels: CurveLabels) -> Labels:
    return Labels(labels if isinstance(labels, Mapping) else None)


def _listed(labels: Sequence[str], count: int) -> list[str]:
    names = [labels] if isinstance(labels, str) else list(map(str, labels))
    if len(names) != count:
        raise ValueError(f"There are {count} curves, but {len(names)} labels.")
    if len(set(names)) < count:
        raise ValueError("Two curves have the same name. Give distinct labels=.")
    return names


def _part_of_index(words: Labels, name: Any, value: Any) -> str:
    if name is None or isinstance(value, str):
        return words.level(value, str(name))
    return words.setting(str(name), value)


def _covariates(data: pd.DataFrame, words: Labels) -> list[str]:
    """Give the values that differ between the rows; of a single row, all of them."""
    varying = [x for x in data if len(data) == 1 or data[x].nunique(dropna=False) > 1]
    shown = varying[:_MOST_NAMED]
    parts = [[words.setting(str(x), value) for value in data[x].tolist()] for x in shown]
    parts += [["…"] * len(data)] * (len(varying) > len(shown))
    return [", ".join(part[k] for part in parts) for k in range(len(data))]
