"""The estimates of any model, labelled, and the doubts about them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.optimise import Convergence
from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula import Design, Term
from hlikmodels.inference.hauck_donner import hauck_donner
from hlikmodels.inference.hypotheses import (
    unbounded_parts,
)
from hlikmodels.reporting import cautions
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.fitted import Fitted


class Estimates(Fitted):
    """The first layer of `Results`: what needs no refit."""

    _title = "Likelihood fit"
    _ratio: str | None = None  # what exp(coefficient) is called, if it means anything
    _remedy = ""  # what to do about separation, besides simplifying the model
    _design: Design | None = None
    _inference = "auto"

    def __init__(
        self, model: Any, fit: Fit, names: pd.Index, terms: Sequence[Term], nobs: int
    ) -> None:
        super().__init__(model, nobs)
        self._fit, self._names, self._terms = fit, names, tuple(terms)

    @property
    def method(self) -> str:
        """The estimation method."""
        return "Firth" if self._fit.firth else "ML"

    @property
    def params(self) -> pd.Series:
        """The coefficients: ∓inf under separation, NaN if aliased or undetermined."""
        fit = self._fit
        finite = fit.separation == 0
        return self._series(np.where(finite, fit.coefficients, (fit.separation + finite) * np.inf))

    @property
    def bse(self) -> pd.Series:
        """The standard errors; infinite under separation."""
        fit = self._fit
        return self._series(
            np.where(fit.separation == 0, np.sqrt(fit.covariance.diagonal()), np.inf)
        )

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error; 0 under separation."""
        return self._series(self._fit.coefficients) / self.bse + 0.0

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

    def _with_inference(self, inference: str) -> Self:
        """Pin what `pvalues` and `conf_int` report, before anything is computed."""
        self._inference = choice("inference", inference, ("auto", "wald", "likelihood"))
        if self._inference == "likelihood" and self._fit.robust:
            raise ValueError(
                "inference='likelihood' needs the true likelihood, and under a sandwich covariance "
                "(clusters, sampling weights, Fine-Gray) this is only a working one. Use 'auto', "
                "or the robust score test of tests() and conf_int(method='profile')."
            )
        return self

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

    @cached_property
    def _intercepts(self) -> Bools:
        columns = [j for term in self._terms if not term.factors for j in term.columns]
        return np.isin(np.arange(len(self._names)), columns)

    @cached_property
    def _flagged(self) -> Bools:
        return hauck_donner(self._fit, self._intercepts)

    def _series(self, values: Floats) -> pd.Series:
        return pd.Series(np.where(self._fit.aliased, np.nan, values), self._names.copy())

    def _combine(self, L: Floats) -> Floats:
        """Return ``L @ params``, in which infinite estimates may cancel."""
        fit = self._fit
        combined = L @ fit.coefficients
        if fit.directions:
            combined[unbounded_parts(fit, L).any(axis=1)] = np.nan
        for direction in reversed(fit.directions):
            moves = L @ direction
            infinite = np.abs(moves) > 1e-7 * np.abs(L) @ np.abs(direction)
            combined[infinite] = np.copysign(np.inf, moves[infinite])
        return combined

    def _position(self, name: Any) -> int:
        """Find a coefficient; None stands for the only one that is not an intercept."""
        names, others = flat_names(self._names), np.flatnonzero(~self._intercepts)
        if name is None and 1 in (len(others), len(names)):
            return int(others[0]) if len(others) else 0
        for known in (names, list(self._names)):
            if name in known:
                return known.index(name)
        problem = "Name a coefficient" if name is None else f"There is no coefficient {name!r}"
        raise ValueError(f"{problem}; the model has {listing(names) or 'none'}.")
