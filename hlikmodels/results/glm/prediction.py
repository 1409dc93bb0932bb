"""Predictions and residuals of generalised linear models."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._arrays import quadratic_forms
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.formula import Rows
from hlikmodels.inference.hypotheses import unbounded_parts
from hlikmodels.inference.wald import wald_limits
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.limits import PredictionLimits, limits_around

_RESIDUALS = ("deviance", "pearson", "response", "working", "dfbeta", "dfbetas")


def unexplained(leverage: Floats) -> Floats:
    """Return 1 − leverage; NaN for a row that has a coefficient to itself."""
    return np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)


class GLMPrediction(PredictionLimits):
    """Fitted means, with or without their uncertainty, and residuals."""

    _fit: FixedFit | MixedFit

    @property
    @abstractmethod
    def scale(self) -> float:
        """The dispersion."""

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means, given any random effects; NaN for a row that was dropped."""
        return self.predict()

    def predict(
        self,
        newdata: Any = None,
        kind: str = "response",
        *,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
    ) -> Any:
        """Predict the mean or the linear predictor.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the data of the fit.
        kind : {"response", "link"}
            The mean, which for a binomial family is a probability, or the linear predictor.
        se : bool
            Whether to add standard errors and confidence limits.
        interval : {"confidence", "prediction"}, optional
            Adds the same columns. "prediction" is for one new observation of weight 1 from a
            Gaussian model with the identity link.
        alpha : float
            0.05 gives 95% intervals. Their ends are those of the linear predictor, transformed.
            With random effects they allow for the error of any variance that the data fix poorly.
        random : bool
            Whether to include the random effects and their prediction error. A level that the fit
            has not seen has an effect of 0, and adds its whole variance to the error.

        Returns
        -------
        Series or DataFrame
            One value per row, with the same index; NaN for an incomplete row. With `se` or
            `interval`, columns ``estimate, se, lower, upper``.
        """
        kind = choice("kind", kind, ("response", "link", "linear"))
        interval = choice("interval", interval, (None, "confidence", "prediction"))
        if interval == "prediction" and not self._response.quadratic:
            raise ValueError(
                "interval='prediction' needs the Gaussian family with the identity link; this is a "
                f"{self.model.likelihood}. interval='confidence' gives limits for the mean."
            )
        rows = self._rows(newdata, random=random)
        eta = self._linear_predictor(rows)
        estimate = self._mean(eta) if kind == "response" else eta
        if not se and interval is None:
            return self._by_row(rows, estimate)
        noise = self._new_dispersions(newdata, rows, random) if interval == "prediction" else 0.0

        def errors_of(fit: GLMPrediction) -> Floats:
            new = noise * fit.scale / self.scale if interval == "prediction" else 0.0
            return np.sqrt(fit._predictor_variances(rows) + new)

        errors, unbounded = errors_of(self), unbounded_parts(self._fit, rows.X).any(axis=1)
        errors[unbounded] = np.inf
        if rows.random:
            mixture = self._mixture(lambda fit: (fit._linear_predictor(rows), errors_of(fit)))
            limits = wald_limits(eta, errors, alpha)
            if mixture is not None:
                limits[~unbounded] = limits_around(eta, mixture, alpha)[~unbounded]
        elif interval == "prediction":
            limits = wald_limits(eta, errors, alpha, self._fit.residual_df)
        else:
            limits = wald_limits(eta, errors * self._widening(rows.X, alpha), alpha)
        if kind == "response":
            limits = np.sort(self._mean(limits, ends=True), axis=1)
            with np.errstate(all="ignore"):
                slopes = np.abs(self._response.family.link.mean_jet(eta)[1])
                errors = np.where(np.isinf(errors), np.inf, errors * slopes)
        table = np.column_stack([estimate, errors, limits])
        return self._by_row(rows, table, ["estimate", "se", "lower", "upper"])

    def residuals(self, kind: str = "deviance") -> Any:
        """Return residuals as R's ``residuals.glm`` defines them, given any random effects.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working", "dfbeta", "dfbetas"}
            The first two include the weights, but are not divided by the dispersion. "dfbeta" is
            the estimate less that without the row, after one Newton step with any variances held;
            "dfbetas" divides it by the standard error.

        Returns
        -------
        Series or DataFrame
            With the index of the data, and NaN for a row that was dropped. The last two kinds have
            a column for each coefficient.
        """
        kind = choice("kind", kind, _RESIDUALS)
        if not kind.startswith("dfbeta"):
            return self._by_row(self._design, self._residuals(kind), kind)
        changes, errors = self._deletions()
        changes /= np.where(np.isfinite(self.params), errors if kind == "dfbetas" else 1, np.nan)
        return self._by_row(self._design, changes, self._names.copy())

    def _residuals(self, kind: str) -> Floats:
        response, ancillary = self._response, self._fit.ancillary
        eta = self._linear_predictor(self._design)
        mean = self._mean(eta)
        gaps = np.where(np.isfinite(eta), response.family.y - mean, 0)  # separation fits perfectly
        with np.errstate(all="ignore"):
            if kind == "deviance":
                return np.sign(gaps) * np.sqrt(response.deviances(eta, ancillary))
            if kind == "pearson":
                precisions = response.weighted(1 / response.variances(mean, ancillary))
                return np.where(gaps == 0, 0, gaps * np.sqrt(precisions))
            return gaps / response.family.link.mean_jet(eta)[1] if kind == "working" else gaps

    @property
    def _response(self) -> GLMResponse:
        return self.model.response

    def _mean(self, eta: Floats, ends: bool = False) -> Floats:
        """Invert the link; random effects and an interval's `ends` stop at the range's edge."""
        family, ends = self._response.family, ends or self.model.effects is not None
        with np.errstate(all="ignore"):
            return family.link.mean(np.clip(eta, *family.predictor_range) if ends else eta)

    def _predictor_variances(self, rows: Rows) -> Floats:
        """Work in the fit's own coordinates, where no large terms cancel."""
        fit, p = self._fit, self._fit.regression.p
        return quadratic_forms(fit.working_columns(rows.X), fit.working_covariance[:p, :p])

    @abstractmethod
    def _deletions(self) -> tuple[Floats, Floats]:
        """Return what each row adds to the coefficients, and their model-based errors."""

    def _new_dispersions(self, newdata: Any, rows: Rows, random: bool) -> Floats | float:
        return self.scale
