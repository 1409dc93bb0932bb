"""The estimates of any model, labelled, and the doubts about them."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels.engine.optimise import Convergence
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting import cautions
from hlikmodels.results.fitted import Fitted
from hlikmodels.results.labelled import LabelledFit


class Estimates(Fitted):
    """The first layer of `Results`: what needs no refit."""

    _title = "Likelihood fit"
    _ratio: str | None = None  # what exp(coefficient) is called, if it means anything
    _remedy = ""  # what to do about separation, besides simplifying the model

    def __init__(self, labelled: LabelledFit) -> None:
        super().__init__(labelled.model, labelled.nobs)
        self._labelled, self._fit, self._design = labelled, labelled.fit, labelled.design
        self._names, self._terms = labelled.names, labelled.terms
        self._inference = labelled.inference.choice

    @property
    def method(self) -> str:
        """The estimation method."""
        return "Firth" if self._fit.firth else "ML"

    @property
    def params(self) -> pd.Series:
        """The coefficients: ∓inf under separation, NaN if aliased or undetermined."""
        return self._labelled.series(self._labelled.inference.estimates)

    @property
    def bse(self) -> pd.Series:
        """The standard errors; infinite under separation."""
        return self._labelled.series(self._labelled.inference.errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error; 0 under separation, NaN if it cannot be 0."""
        return self._labelled.series(self._labelled.inference.z)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of the coefficients."""
        lost = self._fit.aliased | (self._fit.separation != 0)
        covariance = np.where(lost | lost[:, None], np.nan, self._fit.covariance)
        np.fill_diagonal(covariance, self.bse**2)
        return pd.DataFrame(covariance, self._names.copy(), self._names.copy())

    @property
    def llf(self) -> float:
        """The log-likelihood; with random effects the marginal one, or REML's restricted one."""
        return float(self._fit.loglike)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting coefficients and variance parameters."""
        return self._criterion_deviance + 2 * self._fit.parameter_count

    @property
    def bic(self) -> float:
        """Schwarz's criterion; a Cox model's sample size is its number of events."""
        return (
            self._criterion_deviance + float(np.log(self._sample_size)) * self._fit.parameter_count
        )

    @property
    def converged(self) -> bool:
        """Whether the fit reached its solution, which under separation is a limit."""
        return self._fit.convergence.converged

    @property
    def convergence(self) -> Convergence:
        """How the iterations ended."""
        return self._fit.convergence

    @property
    def separation(self) -> pd.Series:
        """−1 or +1 for an estimate proved to be infinite, NaN if either sign fits, else 0."""
        return pd.Series(self._fit.separation.copy(), self._names.copy())

    @property
    def hauck_donner(self) -> pd.Series:
        """Whether a larger effect would give a smaller Wald statistic."""
        return pd.Series(self._flagged.copy(), self._names.copy())

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that `fit` raised; the summary repeats them."""
        return tuple(self._warnings())

    def _warnings(self) -> list[HlikWarning]:
        return cautions.about_estimates(self)

    def _evidence(self, j: int) -> str:
        """Give the counts behind a warning on coefficient `j`."""
        return ""

    @property
    def _criterion_deviance(self) -> float:
        return -2 * (self.llf + self._fit.loglike_error)

    @property
    def _sample_size(self) -> float:
        return self.nobs

    @property
    def _component_names(self) -> list[str]:
        return []

    # Until their readers use `_labelled`.

    @property
    def _intercepts(self) -> Any:
        return self._labelled.intercepts

    @property
    def _series(self) -> Any:
        return self._labelled.series

    @property
    def _position(self) -> Any:
        return self._labelled.position

    @property
    def _parse(self) -> Any:
        return self._labelled.parse

    @property
    def _type_three(self) -> Any:
        return self._labelled.type_three

    @property
    def _test_table(self) -> Any:
        return self._labelled.test_table

    @property
    def _by_row(self) -> Any:
        return self._labelled.by_row

    @property
    def _rows(self) -> Any:
        return self._labelled.rows

    @property
    def _unstack(self) -> Any:
        return self._labelled.unstack

    @property
    def _flagged(self) -> Any:
        return self._labelled.inference.flagged

    @property
    def _combine(self) -> Any:
        return self._labelled.inference.combine

    @property
    def _wald_df(self) -> Any:
        return self._labelled.inference.wald_df

    @property
    def _corrected_errors(self) -> Any:
        return self._labelled.inference.corrected_errors

    @property
    def _wald_pvalues(self) -> Any:
        return self._labelled.inference.wald_pvalues

    @property
    def _few_clusters(self) -> Any:
        return self._labelled.inference.few_clusters

    @property
    def _small_sample(self) -> Any:
        return self._labelled.inference.small_sample

    @property
    def _needs_likelihood(self) -> Any:
        return self._labelled.inference.needs_likelihood

    @property
    def _corrected(self) -> Any:
        return self._labelled.inference.corrected

    @property
    def _tester(self) -> Any:
        return self._labelled.inference.tester

    @property
    def _testable(self) -> Any:
        return self._labelled.inference.testable

    @property
    def _plain(self) -> Self:
        plain = copy(self)
        vars(plain).pop("warnings", None)
        plain._labelled, plain._inference = self._labelled.plain, "wald"
        return plain
