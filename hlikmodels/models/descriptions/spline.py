"""The description of a survival model whose baseline is a spline."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hlikmodels.exceptions import HlikWarning
from hlikmodels.models.descriptions.survreg import SurvRegDescriber
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Layouts
from hlikmodels.reporting.document import Table
from hlikmodels.results.prediction.spline import SplineRequests
from hlikmodels.results.spline import spline_table, varying_tests

# The ratio, the kind of model, and what is a spline in log time.
METRICS = {
    "hazard": ("HR", "proportional hazards", "log cumulative hazard"),
    "odds": ("OR", "proportional odds", "log odds of failure"),
    "normal": (None, "probit", "probit of failure"),
}
_MOST_LISTED = 24


class SplineDescriber(SurvRegDescriber):
    """Adds the knots, and the tests of effects that change with time."""

    def set_up(self) -> None:
        super().set_up()
        self.spline = self.model.spline
        self.ratio, kind, self.modelled = METRICS[self.model.metric]
        if self.spline.changes:  # a test of the coefficients alone would miss the slopes
            kind, self.has_global_test = kind.removeprefix("proportional "), False
        self.title = f"Royston-Parmar {kind} model{self.with_effects}"

    def error_facts(self) -> Iterator[Fact]:
        yield "Spline", f"{self.modelled} in log time, on {self.spline.df} df"
        yield "Knots", self.spline.listed_knots
        yield "Reference time", f"{self.spline.reference_time:.5g}"

    def scale_tables(self) -> Iterator[Table]:
        if len(table := spline_table(self.labelled)) <= _MOST_LISTED:
            yield Table(table.rename(columns={"se": "SE"}).apply(fmt.column), "Spline")

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if sum(map(len, self.spline.names.values())) > _MOST_LISTED:
            yield "The coefficients of the spline are in spline_params."
        if self.spline.changes:
            average = ", so its HR is an average up to then" * (self.ratio == "HR")
            yield (
                f"The coefficient of {self._varying} is its effect on the {self.modelled} at time "
                f"{self.spline.reference_time:.5g}{average}. See plot_hazard_ratios()."
            )

    @property
    def _varying(self) -> str:
        return fmt.listing([change.term.name for change in self.spline.changes])

    def _joint_tests(self) -> dict[str, pd.DataFrame]:
        found = super()._joint_tests()
        if self.spline.changes:
            tests, plain = map(varying_tests, (self.labelled, self.labelled.plain))
            tests["corrected"] = ~np.isclose(tests["wald_p"], plain["wald_p"], 1e-9, 0, True)
            found["Effects that change with time"] = tests.set_axis(tests.index.map(": ".join))
        return found

    def doubts(self) -> Iterator[HlikWarning]:
        yield from super().doubts()
        if doubt := SplineRequests(self.labelled, self.design).negative_hazard(self.design):
            yield doubt

    def error_details(self) -> Iterator[str]:
        yield (
            f"The {self.modelled} was a natural cubic spline in log time, with knots at times "
            f"{self.spline.listed_knots}."
        )
        if self.design.strata is not None:
            yield f"Each stratum of {self.design.strata.name} had its own spline."
        for change in self.spline.changes:
            name, df = change.term.node.args[0].text, fmt.count(len(change.predictors), "degree")
            yield f"The effect of {name} changed with time, on {df} of freedom."

    @property
    def layouts(self) -> Layouts:
        return {}
