"""What can be asked of a survival model whose baseline is a spline."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.exceptions import HlikWarning, warn
from hlikmodels.formula import Rows
from hlikmodels.inference.quantities import mean_survival, parametric
from hlikmodels.inference.quantities.base import Quantity
from hlikmodels.inference.quantities.new_times import predictive_time
from hlikmodels.inference.quantities.predictor import Cases, FurtherRows
from hlikmodels.reporting.formatting import count, listing
from hlikmodels.results.curve_frames import LongFrame
from hlikmodels.results.prediction.parametric import ParametricRequests
from hlikmodels.results.prediction.requests import Request, RowFrame


class SplineRequests(ParametricRequests):
    """Adds hazard ratios over time, and warns where the hazard would be negative."""

    @property
    def _spline(self) -> Any:
        return self.labelled.model.spline

    def summaries(self) -> Mapping[str, np.ndarray]:
        if self.labelled.summaries is not None:
            return self.labelled.summaries
        X, weights = self.design.X, self.design.weights
        means, low, high = np.average(X, 0, weights), X.min(axis=0), X.max(axis=0)
        starts = np.where(((low == X) | (high == X)).all(axis=0), low, means - 0.5)
        designs = self._spline.designs(self.design)
        first = np.average(designs[0], 0, weights if len(designs[0]) > 1 else None)
        return {**super().summaries(), "means": means, "starts": starts, "strata": first}

    def cases(self, rows: Rows, reference: Floats | None = None) -> Cases:
        found = super().cases(rows, reference)
        if rows.strata is None and (self.design.strata is not None or not self._spline.changes):
            return found  # the spline is common to all, or plays no part
        return replace(found, scale=self._side_by_side(self._spline.designs(rows), len(rows.X)))

    def _side_by_side(self, designs: list[Floats], size: int) -> FurtherRows:
        X = np.hstack([np.broadcast_to(each, (size, each.shape[1])) for each in designs])
        first = len(self.fit.coefficients)
        return FurtherRows(slice(first, first + X.shape[1]), X, np.zeros(size))

    def _rows_to_predict(self, newdata: Any, random: bool, kind: str = "median") -> Rows:
        if kind == "linear":
            return super()._rows_to_predict(newdata, random, kind)
        rows = super()._rows_to_predict(newdata, random)
        if newdata is not None and self._spline.changes and (doubt := self.negative_hazard(rows)):
            warn(doubt)
        return rows

    def negative_hazard(self, rows: Rows) -> HlikWarning | None:
        """Say where the cumulative hazard of some `rows` would fall, and because of which term."""
        spline, parameters = self._spline, self.fit.parameters
        pairs = zip(spline.names, spline.designs(rows), strict=True)
        scales = {name: X @ parameters.estimates[parameters.blocks[name]] for name, X in pairs}
        slopes, places = spline.functions.least_slopes([*scales.values()])
        if not (slopes < 0).any():
            return None
        row, cause = int(slopes.argmin()), f"the baseline spline (df={spline.df})"
        advice, whom = "Lower df, or move the knots", "every row"
        if len(slopes) > 1:
            whom = f"{(slopes < 0).sum():,} of the {count(len(slopes), 'row')}"
        if rows.strata is not None:
            cause += f" of the stratum {self.design.strata.levels[rows.strata.codes[row]]}"  # type: ignore[union-attr]
        if spline.changes:
            at = dict(zip(scales, spline.functions.slopes(places[[row]])[:, 0], strict=True))
            gaps = rows.X[row] - self.summaries()["means"]

            def pull(change: Any) -> float:
                own = (
                    (at[k], parameters.estimates[parameters.blocks[k]]) for k in change.predictors
                )
                return sum(slope * gaps[change.term.columns] @ gamma for slope, gamma in own)

            cause = min(spline.changes, key=pull).term.name
            advice = "Lower its df or the baseline's, or transform a skewed variable"
        return HlikWarning(
            f"The fitted hazard is negative for {whom}, most of all near time "
            f"{np.exp(places[row]):.4g}, because of {cause}. Survival would rise there, so curves "
            f"and hazards near that time cannot be trusted. {advice}."
        )

    def ratios_over_time(self, term: Any, times: Any) -> Request[LongFrame]:
        columns, known = self._columns_of(term), self.summaries()
        before = np.tile(known["means"], (len(columns), 1))
        for row, j in zip(before, columns, strict=True):
            [own] = [each for each in self.design.terms if j in each.columns]
            row[own.columns if self.design.conditions[j] else j] = 0
            row[j] += known["starts"][j] * (self.design.conditions[j] is None)
        X = np.vstack([before + np.eye(before.shape[1])[columns], before])
        designs = self._spline.designs(replace(self.design, X=X), known["strata"][None])
        cases = Cases(X, None, np.zeros(len(X), np.intp), scale=self._side_by_side(designs, len(X)))
        labels = pd.DataFrame({"coefficient": [self.design.names[j] for j in columns]})
        frame = LongFrame.common(labels, np.arange(len(columns)), self._hazard_times(times), "HR")
        ratio = parametric.hazard_ratio(
            self._response, frame.rows, frame.rows + len(columns), frame.at
        )
        return Request(ratio, cases, frame)

    def _columns_of(self, term: Any) -> list[int]:
        """Find a term or a coefficient; by default those that change with time, or else all."""
        design = self.design
        terms = [each for each in design.terms if each.factors and not each.smooths]
        known: dict[Any, Any] = {design.names[j]: [j] for each in terms for j in each.columns}
        known |= {each.name: each.columns for each in terms}
        known |= {each.name: each.columns for each in design.varying}
        if term is None and known:
            chosen = design.varying or terms
            return [j for each in chosen for j in each.columns if not self.fit.aliased[j]]
        if not isinstance(term, str) or term not in known:
            raise ValueError(
                f"There is no term or coefficient {term!r} to give hazard ratios of; the model has "
                f"{listing(known) or 'none'}."
            )
        return list(known[term])

    def new_outcomes(
        self,
        answer: Callable[[Callable[[Any], Request[Any]]], pd.DataFrame],
        confidence: pd.DataFrame,
        newdata: Any,
        alpha: float,
    ) -> pd.DataFrame:
        """Widen the `confidence` intervals of a time into those of one subject's own."""
        response, rows = self._response, self.labelled.rows(newdata)
        eta = self.model.at(self.cases(rows))
        values = [each.value for each in parametric.predictors_of(response, eta)]

        def errors_at(y: Floats) -> Floats:
            found = answer(lambda requests: requests.errors_at(newdata, np.exp(y)))
            return found[["estimate", "lower", "upper"]].to_numpy()[rows.kept].T

        estimate, se = confidence.to_numpy()[rows.kept, :2].T
        limits = [predictive_time(response, values, errors_at, alpha, side) for side in (0, 1)]
        table = [estimate, np.sqrt(se**2 + mean_survival.variance(response, values)), *limits]
        return self.labelled.by_row(rows, np.column_stack(table), list(confidence))

    def errors_at(self, newdata: Any, times: Floats) -> Request[RowFrame]:
        """Ask for the standardised error of each row at its own time."""
        rows = self.labelled.rows(newdata)
        curve = parametric.survival(self._response, np.arange(len(times)), times)
        return Request(Quantity(curve.linearise), self.cases(rows), RowFrame(self.labelled, rows))
