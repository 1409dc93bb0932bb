"""The predictions of a nonlinear model: its mean, and each of its parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats
from hlikmodels.formula import Rows
from hlikmodels.formula.nonlinear import INPUTS
from hlikmodels.inference.estimates.scales import IDENTITY
from hlikmodels.inference.quantities import base
from hlikmodels.inference.quantities.base import Predictor, Quantity
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.predictor import independent_noise
from hlikmodels.inference.quantities.stacked import Piece
from hlikmodels.inference.standardized.quantities import Mean
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import Request, Requests, RowFrame
from hlikmodels.results.prediction.targets import Answer, Question


class CurveRequests(Requests):
    """The kinds of prediction are the mean, and then the parameters by their names."""

    usual_residuals = "response"

    def __init__(self, labelled: LabelledFit, design: Any) -> None:
        super().__init__(labelled, design)
        self.kinds = ("response", *design.parameters)

    def _mean_predictors(self, rows: Rows) -> list[tuple[list[Piece], Floats | None]]:
        own = [rows.joined[name] for name in self.labelled.model.response.names]
        ends = np.cumsum([each.X.shape[1] for each in own])
        spans = (slice(end - each.X.shape[1], end) for each, end in zip(own, ends, strict=True))
        return [([(each.X, span)], each.offset) for each, span in zip(own, spans, strict=True)]

    def cases(self, rows: Rows, reference: Floats | None = None) -> Any:
        first = rows.joined[self.labelled.model.response.names[0]]
        found = super().cases(rows, reference)
        return replace(found, offset=first.offset) if len(self.kinds) == 2 else found

    def predict(self, newdata: Any, kind: str, random: bool, reference: Any) -> Request[RowFrame]:
        if kind == "response":
            return super().predict(newdata, kind, random, reference)
        rows = self.labelled.rows(newdata, random=random)
        quantity = base.of_one_predictor(self.kinds.index(kind) - 1, self.places(rows))
        return Request(quantity, self.cases(rows), RowFrame(self.labelled, rows))

    def _mean(self, newdata: Any, rows: Rows) -> Quantity:
        curve = replace(self.labelled.model.response, inputs=rows.joined[INPUTS].X.T)
        return replace(base.joint_mean(curve, [], self.places(rows)), follows_variances=False)

    def new_outcomes(
        self, answer: Callable[..., Any], means: pd.DataFrame, newdata: Any, alpha: float
    ) -> pd.DataFrame:
        """Give the limits of a new measurement."""
        return answer(lambda requests: requests.new_observation(newdata, True))

    def new_observation(self, newdata: Any, random: bool) -> Request[RowFrame]:
        mean = self.predict(newdata, "response", random, None)
        dispersion = self.further("dispersion", newdata, mean.frame.rows)

        def linearise(eta: Predictor) -> Linearised:
            noise = independent_noise(np.exp(dispersion.values(eta.model.fit)), "observation")
            return mean.quantity.linearise(eta) + noise

        return replace(mean, quantity=replace(mean.quantity, linearise=linearise, follows_t=False))

    def standardized(self, asked: Question, newdata: Any, rows: Rows) -> Answer:
        if not (asked.times is asked.horizon is asked.cause is None):
            raise ValueError(
                "times=, horizon= and cause= need a model of event times. For a curve's mean at "
                "some times, name their column, as in standardize('time', values=[1, 2])."
            )
        choice("kind", asked.kind, (None, "response", "mean"))
        # The parameters share no unit, so the nodes are spaced by their standard deviations.
        target = Mean(self._mean(newdata, rows), unit=np.inf)
        return Answer(target, "Mean", "Ratio of means", IDENTITY)
