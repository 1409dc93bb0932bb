"""What `predict` gives for an outcome with levels: a column for each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.formula import RandomTerm, Rows
from hlikmodels.inference.quantities import categories
from hlikmodels.inference.quantities.base import LINK, Quantity
from hlikmodels.inference.quantities.limits import Columns
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.quantities.stacked import Piece, StackedX
from hlikmodels.results.prediction.requests import Request, Requests, RowFrame

MOST_CHANCES = 100_000_000


@dataclass(frozen=True)
class LevelFrame(RowFrame):
    """The labels of a prediction for each of some `levels` in turn, in each of the rows."""

    levels: Any = None

    def label(self, columns: Columns) -> Any:
        shape = len(self.levels), len(self.rows.kept)
        if len(columns) == 1:
            values, labels = columns["estimate"].reshape(shape).T, self.levels.copy()
        else:
            values = np.stack([x.reshape(shape).T for x in columns.values()], axis=2)
            labels = pd.MultiIndex.from_product([self.levels, columns])
        return self.labelled.by_row(self.rows, values.reshape(shape[1], len(labels)), labels)


class ClassFrame(LevelFrame):
    """The likeliest level of each row."""

    def label(self, columns: Columns) -> Any:
        if len(columns) > 1:
            raise ValueError("kind='class' has no errors or limits; the chances of the levels do.")
        chances = super().label(columns)
        codes = np.where(chances.isna().any(axis=1), -1, chances.to_numpy().argmax(axis=1))
        ordered = bool(self.labelled.model.response.cuts)
        found = pd.Categorical.from_codes(codes, self.levels.rename(None), ordered)
        return pd.Series(found, chances.index, name=self.levels.name)


class CategoricalRequests(Requests):
    """What ordinal and multinomial fits share."""

    usual_residuals = "response"

    @cached_property
    def levels(self) -> pd.Index:  # type: ignore[override]
        outcome = self.design.values
        return pd.Index(outcome.levels, name=outcome.name, tupleize_cols=False)

    def predict(self, newdata: Any, kind: str, random: bool, reference: Any) -> Request[Any]:
        rows = self.labelled.rows(newdata, random=random)
        if kind in ("link", "linear"):
            return self._on_link(rows)
        if (size := len(rows.kept) * len(self.levels)) > MOST_CHANCES:
            raise ValueError(
                f"{len(self.levels):,} levels in {len(rows.kept):,} rows make {size:,} chances, "
                f"and the limit is {MOST_CHANCES:,}. Predict fewer rows at a time."
            )
        frame = (ClassFrame if kind == "class" else LevelFrame)(
            self.labelled, rows, kind, self.levels
        )
        return Request(self._mean(newdata, rows), self.cases(rows), frame)

    def _on_link(self, rows: Rows) -> Request[Any]:
        frame = LevelFrame(self.labelled, rows, levels=self.link_labels)
        return Request(LINK, self.cases(rows), frame)


class MultinomialRequests(CategoricalRequests):
    """Each predictor is the log odds of a level against the reference."""

    kinds = "response", "class", "link", "linear"

    @property
    def link_labels(self) -> pd.Index:  # type: ignore[override]
        return self.levels[1:]

    def _mean_predictors(self, rows: Rows) -> list[tuple[list[Piece], Floats | None]]:
        columns = np.arange(len(self.labelled.names)).reshape(len(self.link_labels), -1)
        return [([(rows.X, own)], None) for own in columns]

    def _mean(self, newdata: Any, rows: Rows) -> Quantity:
        return categories.multinomial(self.places(rows))


class OrdinalRequests(CategoricalRequests):
    """Each predictor is η less a threshold; under SAS's signs, plus it."""

    kinds = "response", "cumulative", "class", "link", "linear"

    @property
    def link_labels(self) -> pd.Index:  # type: ignore[override]
        return self.labelled.parts["thresholds"].labels

    @property
    def linear_predictor(self) -> Floats:
        eta = self.model.at(self._location(self.labelled.rows())).relative.value
        thresholds = self.labelled.model.regression.predictor(self.fit.coefficients)[len(eta) :]
        return np.append(eta, thresholds)

    def predict(self, newdata: Any, kind: str, random: bool, reference: Any) -> Request[Any]:
        found, response = super().predict(newdata, kind, random, reference), self._response
        if kind != "cumulative":
            return found
        frame = replace(found.frame, levels=self.levels[:-1])
        return Request(categories.cumulative(response.error, response.sign), found.cases, frame)

    @property
    def _response(self) -> Any:
        return self.labelled.model.response

    def _location(self, rows: Rows) -> Cases:
        X: Any = StackedX(
            [[(rows.X, self.labelled.spans["coefficients"])]], len(self.labelled.names)
        )
        terms = tuple(zip(self.labelled.model.layouts, rows.random, strict=False))
        return Cases(X, rows.offset, np.zeros(len(X), np.intp), terms)

    def _on_link(self, rows: Rows) -> Request[Any]:
        return Request(LINK, self._location(rows), RowFrame(self.labelled, rows))

    def _mean_predictors(self, rows: Rows) -> list[tuple[list[Piece], Floats | None]]:
        nominal, shown = rows.joined.get("nominal"), self.labelled.spans["coefficients"]
        Z = -self._response.sign * (np.ones((len(rows.X), 1)) if nominal is None else nominal.X)
        columns = np.arange(shown.stop, len(self.labelled.names)).reshape(Z.shape[1], -1)
        return [([(rows.X, shown), (Z, own)], rows.offset) for own in columns.T]

    def _enters(self, term: RandomTerm, count: int) -> Bools:
        return np.ones((count, len(term.columns)), bool)

    def _mean(self, newdata: Any, rows: Rows) -> Quantity:
        return categories.ordinal(self._response.error, self._response.sign, self.places(rows))
