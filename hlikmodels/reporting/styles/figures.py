"""The figures that R's and SAS's layouts print."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from hlikmodels._typing import Floats
from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula import Design
from hlikmodels.reporting import departures, document
from hlikmodels.reporting.description import Coefficients, Component


@dataclass(frozen=True, eq=False)
class Figures:
    """What all the layouts read. `z` and `wald_df` are the plain ones, and `pvalues` ours."""

    design: Design
    convention: str
    method: str
    coefficients: Coefficients
    z: Floats
    wald_df: Floats
    pvalues: Floats
    llf: float
    aic: float
    bic: float
    parameter_count: int
    components: Sequence[Component]
    warnings: Sequence[HlikWarning]

    @property
    def nobs(self) -> int:
        return len(self.design.kept)

    @property
    def rank(self) -> int:
        return int(np.sum(~self.coefficients.aliased))

    @property
    def intercepts(self) -> int:
        return sum(len(term.columns) for term in self.design.terms if not term.factors)

    def plain_pvalues(self, df: Floats | float) -> Floats:
        return 2 * stdtr(df, -np.abs(self.z))

    def notes(self, *remarks: str) -> list[document.Block]:
        """Add the p-values to report in place of Wald's, then the warnings."""
        ours = departures.beside_plain_figures(self.coefficients, self.pvalues)
        return document.notes([*remarks, *ours], self.warnings)


class CoxTests(NamedTuple):
    """The global tests of a Cox model; then those, and the errors, without any sandwich."""

    overall: pd.Series
    model_based: pd.Series
    model_errors: Floats


class FrailtyTests(NamedTuple):
    """A frailty model's log-likelihoods; `null` has neither covariates nor frailties."""

    null: float
    marginal: float
    conditional: float
    effective_parameters: float
