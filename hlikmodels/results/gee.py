"""Results of generalised estimating equations."""

from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.gee.solution import Dropout, deletions
from hlikmodels.formula.values import label
from hlikmodels.inference.hypotheses import two_sided
from hlikmodels.results.glm import GLMResults
from hlikmodels.results.quasi_criteria import quasi_criteria
from hlikmodels.saving.kept import kept

MOST_VISITS = 50  # of an unstructured correlation
_MOST_TABULATED = 1_000


class GEEResults(GLMResults):
    """A fit by generalised estimating equations.

    Errors and tests are robust. There is no likelihood, so `llf`, `aic`, `bic` and the ``lr``
    columns of `tests` are NaN; `qic` compares fits.
    """

    @property
    def method(self) -> str:
        """The estimation method."""
        return "GEE"

    @property
    def naive_bse(self) -> pd.Series:
        """The standard errors that would hold if the working covariance were right."""
        fit = self._labelled.fit
        errors = np.sqrt(fit.plain_covariance.diagonal())
        return self._labelled.series(np.where(fit.separation == 0, errors, np.inf))

    @property
    @kept
    def correlation_params(self) -> pd.Series:
        """The parameters of the working correlation: none, ``rho``, or one for each two visits."""
        alpha, names = self._labelled.fit.gee.alpha, ["rho"]
        if self.model.correlation == "unstructured":
            pairs = combinations(map(label, self.model.visit_labels), 2)
            names = [f"corr({a}, {b})" for a, b in pairs]
        return pd.Series(alpha.copy(), names[: len(alpha)], float)

    @property
    @kept
    def working_correlation(self) -> pd.DataFrame:
        """The working correlation of the visits; without ``time=``, of a subject's rows."""
        solution, labels = self._labelled.fit.gee, self.model.visit_labels
        if len(labels) > _MOST_TABULATED:
            raise ValueError(
                f"The working correlation has {len(labels):,} rows, and the limit of a table is "
                f"{_MOST_TABULATED:,}. correlation_params has its parameters."
            )
        return pd.DataFrame(solution.correlations(len(labels)), labels.copy(), labels.copy())

    @property
    def scale(self) -> float:
        """The dispersion of any family: Pearson's statistic over the rows (SAS: `df_resid`)."""
        return self._labelled.fit.dispersion

    @property
    def theta(self) -> float:
        """A negative binomial's θ. It is that of the GLM, and serves only the working variance."""
        if not self.model.response.root_scale:
            raise AttributeError("Only a negative binomial has theta.")
        return self._theta

    @property
    @kept
    def _theta(self) -> float:
        logs = self.model.regression.user_ancillary(self._labelled.fit.ancillary)[0]
        return float(np.exp(-logs[0])) if len(logs) else np.nan

    @property
    def theta_se(self) -> float:
        """NaN, as `theta` is a working value."""
        return self.theta * np.nan

    @kept
    def qic(self, *others: "GEEResults", scale: float | None = None) -> pd.DataFrame:
        """Compare fits of the same rows by Pan's criteria; smaller is better.

        Parameters
        ----------
        *others : GEEResults
            Fits with other covariates or working correlations. They need not be nested.
        scale : float, optional
            What divides every fit's quasi-likelihood. By default it is 1 for an outcome of 0 and 1,
            and otherwise the `scale` of the fit with most coefficients. geepack always uses 1.

        Returns
        -------
        DataFrame
            A row for each fit. ``QICu`` chooses covariates, ``CIC`` a working correlation, and
            ``QIC`` either. The rest are ``quasi_likelihood``, ``coefficients`` and ``scale``.
        """
        if not all(type(each) is type(self) for each in others):
            raise ValueError("qic() compares fits of hm.GEE, as in fit.qic(other, third).")
        if scale is not None and not (isinstance(scale, Real) and 0 < scale < np.inf):
            raise ValueError(f"scale={scale!r} must be a positive number.")
        return quasi_criteria([each._labelled for each in (self, *others)], scale)

    @numerics
    def influence(self) -> pd.DataFrame:
        """Return what each subject does to the fit, by one step from the fit without it.

        A row for each subject has its ``rows``, its ``leverage`` (these sum to the number of
        coefficients) and ``cooks_distance``; then, under each coefficient's name, the estimate less
        that without the subject. The working correlation is held. One subject that determines a
        coefficient has NaN.
        """
        fit, labelled = self._labelled.fit, self._labelled
        leverage, distance, changes = deletions(fit.fixed, fit.gee.point)
        changes = np.where(np.isfinite(labelled.inference.estimates), changes, np.nan)
        design, subjects = self.model.design, self.model.design.cluster
        columns = {"rows": self.model.subjects.runs.lengths, "leverage": leverage}
        table = pd.DataFrame(columns | {"cooks_distance": distance})
        table = pd.concat(
            [table, pd.DataFrame(changes[:, labelled.shown], columns=self.params.index)], axis=1
        )
        if subjects is None:  # each row is a subject
            return table.set_axis(design.index[design.kept])
        return table.set_axis(subjects.levels.rename(subjects.name))

    def residuals(self, kind: str | None = None, *, rng: Any = None) -> Any:
        """Return residuals from the population's mean, with the index of the data.

        Parameters
        ----------
        kind : {"pearson", "deviance", "response", "working"}, optional
            By default Pearson's, from which the correlation is estimated. The first two include any
            prior weights, but are not divided by the dispersion.
        rng : optional
            Not used, as none of these is random.
        """
        if kind in ("dfbeta", "dfbetas"):
            raise ValueError(
                f"Rows are correlated, so kind={kind!r} is by subject: use influence()."
            )
        return super().residuals("pearson" if kind is None else kind)

    @property
    @kept
    @numerics
    def dropout_params(self) -> pd.DataFrame:
        """The log odds of leaving after a visit, by ``dropout=``: ``estimate, se, p``."""
        estimates, errors = self._dropout.estimates, self._dropout.errors
        columns = {"estimate": estimates, "se": errors, "p": two_sided(estimates / errors, np.inf)}
        return pd.DataFrame(columns, list(self.model.design.predictors["dropout"].names))

    @property
    def dropout_weights(self) -> pd.Series:
        """The inverse of each row's chance of being observed, in the model of ``dropout=``."""
        weights = self._dropout.inverse_chances.copy()
        return self._labelled.by_row(self._labelled.rows(), weights, "weight")

    @property
    def _dropout(self) -> Dropout:
        if not isinstance(self.model.dropout, str):
            raise ValueError("This fit has no model for dropout, such as dropout='~ y + arm'.")
        dropout = self._labelled.fit.gee.dropout
        assert dropout is not None
        return dropout

    @property
    def _log_dispersions(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log([self.scale])
