"""Results of a model that was built from a formula."""

from functools import cached_property
from typing import Any

import pandas as pd

from hlikmodels._typing import Ints
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.formula import Design
from hlikmodels.results.base import Results
from hlikmodels.results.prediction.answers import Predictions
from hlikmodels.results.residuals import residuals


class Predicting(Results):
    """Predictions and residuals."""

    @property
    def fittedvalues(self) -> Any:
        """What `predict` gives for the rows of the fit; NaN for a row that was dropped."""
        return self.predict()

    def predict(
        self,
        newdata: Any = None,
        kind: str | None = None,
        *,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
        reference: str | None = None,
    ) -> Any:
        """Predict for each row, with standard errors and limits if they are asked for.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the data of the fit.
        kind : str, optional
            By default the first that the model has.

            - `GLM` and `HGLM`: "response" is the mean, which for a binomial family is a
              probability, and "link" the linear predictor.
            - `CoxPH` and `CompetingRisks`: "linear" is the log hazard ratio, "risk" its
              exponential, and "expected" the cumulative hazard over the row's own follow-up, for
              which `newdata` needs the columns of ``Surv()``.
            - `SurvReg`: "response", "median" or "linear". As in R, the first is the time at which
              the error is 0. That is the median, except for extreme-value errors (Weibull,
              exponential), where 63% have failed by then.
        se : bool
            Whether to add standard errors and confidence limits.
        interval : {"confidence", "prediction"}, optional
            Adds the same columns. "prediction" is for one new observation of weight 1 from a
            Gaussian model with the identity link.
        alpha : float
            0.05 gives 95% intervals. Their ends are those of the linear predictor, or of the
            logarithm of a time or a hazard, transformed. They allow for few clusters and, with
            random effects, for the error of any variance that the data fix poorly.
        random : bool
            Whether to include the random effects and their prediction error. A level that the fit
            has not seen has an effect of 0, and adds its whole variance to the error.
        reference : {"sample", "strata", "zero"}, optional
            The row that a Cox model's ratios compare with. As in R, "sample", the default, has
            each covariate at its mean, but those that hold only 0 and ±1 at 0; "strata" has the
            means of the row's own stratum.

        Returns
        -------
        Series or DataFrame
            One value per row, with the same index; NaN for an incomplete row. With `se` or
            `interval`, columns ``estimate, se, lower, upper``. Cause-specific hazards have all this
            once for each cause.
        """
        return self._predictions.predict(newdata, kind, se, interval, alpha, random, reference)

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
        return residuals(self._predictions.requests, kind)

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self._labelled)


class RegressionResults(Predicting):
    """Results with a linear predictor."""

    _fit: RegressionFit
    _design: Design

    @property
    def _fitted_rows(self) -> tuple[pd.Index, Ints]:
        return self.model.design.index, self.model.design.kept
