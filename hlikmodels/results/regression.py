"""Results of a model that was built from a formula."""

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.engine.surfaces.base import RegressionSurface, Surface
from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula import Design, Rows
from hlikmodels.reporting import cautions
from hlikmodels.reporting import formatting as fmt
from hlikmodels.results.base import Results


class RegressionResults(Results):
    """Results with a linear predictor."""

    _fit: RegressionFit
    _design: Design

    def _warnings(self) -> list[HlikWarning]:
        return [*self._design.warnings, *super()._warnings()]

    def _few_events(
        self, events: float, coefficients: int, noun: str = "event"
    ) -> list[HlikWarning]:
        """Warn of few events, among which the copies of a row within its cluster are one."""
        fit, cluster = self._fit, self.model.design.cluster
        if cluster is not None and isinstance(fit, FixedFit):
            most_copies = np.gcd.reduce(np.bincount(cluster.codes))
            events /= fit.copies if events < 10 * coefficients * most_copies else 1
        return cautions.few_events(events, coefficients, noun)

    @property
    def _refit_cost(self) -> float:
        # Without Firth's penalty it is a few evaluations, and as many batched products with X.
        batched = self.nobs * (1000 + 4 * len(self._names))
        return max(batched, super()._refit_cost) if self._fit.firth else batched

    @property
    def _fitted_rows(self) -> tuple[pd.Index, Ints]:
        return self.model.design.index, self.model.design.kept

    def _build_surface(self) -> Surface:
        return RegressionSurface(self._maximum_fit, self._design.weights)

    @property
    def _maximum_fit(self) -> FixedFit:
        """The fit at the very top, short of which SAS's stopping rule may have ended."""
        fit = self._fit
        assert isinstance(fit, FixedFit)
        return (
            fit
            if fit.point is fit.fixed_maximum.solution.point
            else FixedFit(self.model.regression)
        )

    def _data_facts(self) -> list[tuple[str, str]]:
        dropped = len(self._design.index) - self.nobs
        why = f" for {self._design.why_dropped}" if dropped else ""
        rows = f"{self.nobs:,} used, {dropped:,} dropped{why}"
        return [("Formula", self._design.formula), ("Rows", rows), *self._outcome_facts()]

    def _outcome_facts(self) -> list[tuple[str, str]]:
        return []

    def _grouping_facts(self) -> list[tuple[str, str]]:
        groupings = {"Strata": self.model.design.strata, "Clusters": self.model.design.cluster}
        return [(label, f"{len(g.levels):,} ({g.name})") for label, g in groupings.items() if g]

    def _tally(self, rows: Bools) -> str:
        """Count the outcomes among some `rows`, such as "0 events", if they are counts."""
        return ""

    def _evidence(self, j: int) -> str:
        design = self._design
        column = design.X[:, j]
        high, low = column == column.max(), column == column.min()
        if not self._tally(high) or not (high | low).all() or high.all():
            return ""
        name, term = design.names[j], next(t for t in design.terms if j in t.columns)
        sides = {design.conditions[j] or f"{name} = {column.max():g}": high}
        if not term.levels:
            sides[f"{name} = {column.min():g}"] = low
        elif len(term.factors) == 1:
            [levels] = term.levels.values()
            reference = ~design.X[:, term.columns].any(axis=1)
            sides[f"the reference level {levels[0]}"] = reference
        return "; ".join(
            f"{self._tally(rows)} among {fmt.count(rows.sum(), 'row')} with {condition}"
            for condition, rows in sides.items()
            if rows.any()
        )

    def _linear_predictor(self, rows: Rows) -> Floats:
        return self._combine(rows.X) + self._beside_coefficients(rows)

    def _beside_coefficients(self, rows: Rows) -> Floats | float:
        """Return the offset, plus the effects of the random terms that `rows` has."""
        return 0.0 if rows.offset is None else rows.offset
