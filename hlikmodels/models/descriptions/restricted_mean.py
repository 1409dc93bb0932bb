"""The description of a regression of the restricted mean survival time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hlikmodels._typing import Bools
from hlikmodels.exceptions import HlikWarning
from hlikmodels.models.descriptions.regression import RegressionDescriber
from hlikmodels.reporting.description import Fact, Layouts, Methods
from hlikmodels.reporting.formatting import count
from hlikmodels.results.restricted_mean import RestrictedMeanResults


class RestrictedMeanDescriber(RegressionDescriber[RestrictedMeanResults]):
    """Adds the horizon and the events before it, and says nothing of a likelihood."""

    def set_up(self) -> None:
        self.title = f"Regression of the restricted mean survival time to {self.model.horizon:g}"
        self.ratio = "mean ratio" if self.model.link == "log" else None
        self.has_firth = False

    def facts(self) -> list[Fact]:
        model = self.model
        events = f"{model.failed.sum():,} ({self.design.survival.coding})"
        by = model.censoring_by and f", by {model.censoring_by.strip('~ ')}"
        return [
            *self.data_facts(),
            ("Events to the horizon", events),
            *self.grouping_facts(),
            ("Link", model.link),
            ("Method", f"pseudo-values{by or ''}"),
        ]

    def remarks(self) -> Iterator[str]:
        if self.model.link == "identity":
            yield "Coefficients are differences in the mean time without an event."
        yield from super().remarks()

    def doubts(self) -> Iterator[HlikWarning]:
        yield from super().doubts()
        slopes = self.fit.degrees[~self.labelled.intercepts].sum()
        yield from self.few_events(self.model.failed.sum(), slopes)

    def tally(self, rows: Bools, cause: int = 0) -> str:
        return count(self.model.failed[rows].sum(), "event")

    @property
    def methods(self) -> Methods:
        model, methods = self.model, super().methods
        events = self.tally(np.ones(self.labelled.nobs, bool))
        by = model.censoring_by and f" for each value of {model.censoring_by.strip('~ ')}"
        return replace(
            methods,
            model=f"a model of the restricted mean survival time to {model.horizon:g} with the "
            f"{model.link} link",
            data=f"{count(self.labelled.nobs, 'observation')} with {events} by then",
            estimation="estimating equations",
            details=(
                *methods.details,
                f"The outcomes were pseudo-values from the Kaplan-Meier curve{by or ''}.",
            ),
        )

    @property
    def layouts(self) -> Layouts:
        return {}
