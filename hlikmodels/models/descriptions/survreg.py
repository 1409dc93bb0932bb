"""The description of a parametric survival model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools
from hlikmodels.models.descriptions.regression import RegressionDescriber
from hlikmodels.models.descriptions.sas_survival import lifereg
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Layouts, Methods
from hlikmodels.reporting.document import Table
from hlikmodels.results.survreg import SurvRegResults


class SurvRegDescriber(RegressionDescriber[SurvRegResults]):
    """Adds the distribution, the kinds of censoring and the scales."""

    def set_up(self) -> None:
        name, response, kind = self.model.family.title, self.model.response, "censored regression"
        if response.hazard:
            self.ratio, kind = "HR", "proportional hazards"
        elif response.logged:
            self.ratio, kind = "TR", "accelerated failure time"
        self.has_firth = not self.design.random
        effects = "gamma frailty" if self.model.frailty == "gamma" else "random effects"
        self.with_effects = f" with {effects}" * bool(self.design.random)
        self.title = f"{name[0].upper()}{name[1:]} {kind} model{self.with_effects}"

    def data_facts(self) -> Iterator[Fact]:
        response, outcome = self.model.response, self.design.survival
        yield from super().data_facts()
        if outcome.upper is None:
            yield "Events", f"{self.results.n_events:,} ({outcome.coding})"
        else:
            yield "Exact values", f"{response.exact.sum():,}"
        counts = [f"{n:,} {kind}" for kind, n in self._censored().items() if n]
        yield "Censored", ", ".join(counts) or "0"
        if response.entry is not None:
            how = ", given the effects" if response.selected is None else ", selecting clusters"
            rows = fmt.count(np.isfinite(response.entry).sum(), "row")
            yield "Delayed entry", rows + how * self.fit.is_mixed
        yield from self.grouping_facts()
        yield from self.error_facts()

    def error_facts(self) -> Iterator[Fact]:
        if self.model.df is not None:
            yield "Errors", f"t on {self.model.df:g} degrees of freedom"
        if formula := self.design.predictors.get("scale"):
            yield "Log scale", formula.formula
        elif held := self.model.response.scale:
            yield "Scale", f"fixed at {held:g}"

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self.ratio == "TR" and self.design.varies("scale"):
            yield (
                "Where a covariate changes the scale, its time ratio is that of the time at which "
                "the error is 0, and of no other quantile."
            )

    def sections(self) -> list[Table]:
        return [*self.scale_tables(), *super().sections()]

    def scale_tables(self) -> Iterator[Table]:
        table = self.results.scale_table()
        if len(table) and "scale" not in self.design.predictors:  # which has its own table
            cells = {"estimate": fmt.column(table["estimate"]), "SE": fmt.column(table["se"])}
            yield Table(pd.DataFrame(cells, table.index), "Scale")

    @property
    def methods(self) -> Methods:
        methods, response = super().methods, self.model.response
        rows, details = fmt.count(self.results.nobs, "observation"), methods.details
        if response.selected is not None:
            entry = "The likelihood was conditioned on the entry of all the rows of each cluster."
            details += (entry,)
        elif response.entry is not None:
            details += ("The likelihood allowed for delayed entry.",)
        data = f"{rows}, {sum(self._censored().values()):,} of them censored"
        return replace(methods, data=data, details=(*details, *self.error_details()))

    def error_details(self) -> Iterator[str]:
        if self.model.df is not None:
            yield f"The errors had {self.model.df:g} degrees of freedom."
        if formula := self.design.predictors.get("scale"):
            yield f"The log scale was modelled as {formula.formula}."

    def tally(self, rows: Bools, cause: int = 0) -> str:
        left = np.isinf(self.model.response.lower[rows])
        if len(left) and left.all():
            return "only left-censored values"
        return fmt.count(np.isfinite(self.model.response.upper[rows]).sum(), "event")

    @property
    def layouts(self) -> Layouts:
        if self.design.random or self.ratio == "HR" or self.design.joined or self.fit.firth:
            return {}  # LIFEREG has none of these
        return {"sas": partial(lifereg, self, self._censored())}

    def _censored(self) -> dict[str, int]:
        response = self.model.response
        right, left = np.isinf(response.upper), np.isinf(response.lower)
        kinds = {"right": right, "left": left, "interval": ~(right | left | response.exact)}
        return {kind: rows.sum() for kind, rows in kinds.items()}
