"""Results of parametric survival models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hlikmodels._arguments import choice
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.linalg import ascent_root, covariance_root
from hlikmodels.engine.variants.scale_fit import RecentredFit
from hlikmodels.inference.quantities.effect_errors import effect_loadings
from hlikmodels.inference.survival import censored_residuals
from hlikmodels.inference.wald import wald_limits
from hlikmodels.responses.censored import Censored
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.ratios import HazardRatios, TimeRatios
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.sas_figures import logged_loglike
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import SurvRegReplica

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = (*censored_residuals.KINDS, "dfbeta", "dfbetas")


class SurvRegResults(RegressionResults, HazardRatios, TimeRatios):
    """A fitted parametric survival model."""

    @property
    def llf(self) -> float:
        """The log-likelihood of the time; of its log for SAS, unless there are random effects."""
        as_sas = self.model.convention == "sas" and not self._design.random
        return logged_loglike(self._labelled) if as_sas else super().llf

    @property
    def n_events(self) -> int:
        """The rows that are not right-censored, unweighted."""
        return int(np.isfinite(self._response.upper).sum())

    @property
    def scale(self) -> Any:
        """The scale of the errors, as in R, or 1/shape; with ``strata()``, a Series."""
        if self._design.strata is not None:
            return pd.Series(np.exp(self._ancillary), self._design.strata.levels.copy())
        return float(self._response.scale or np.exp(self._ancillary[0]))

    def quantiles(
        self,
        newdata: Any = None,
        q: Any = (0.25, 0.5, 0.75),
        *,
        alpha: float = 0.05,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the times by which the shares `q` of rows like each of `newdata` have failed.

        Parameters
        ----------
        newdata, random
            As for `predict`.
        q : float or sequence of float
            Between 0 and 1.
        alpha : float
            0.05 gives 95% intervals. For a model of log time they are symmetric on that scale.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``quantile, time, se, lower, upper``.
        """
        return self._predictions.quantiles(newdata, q, alpha=alpha, random=random)

    def survival_function(
        self, newdata: Any = None, times: Any = None, *, alpha: float = 0.05, random: bool = True
    ) -> pd.DataFrame:
        """Return the survival curve of each row of `newdata`, with pointwise limits.

        Parameters
        ----------
        newdata, random
            As for `predict`.
        times : float or sequence of float, optional
            By default, 101 times that span the data.
        alpha : float
            0.05 gives 95% intervals. They are symmetric in the standardised error, which for the
            Weibull is the log-log scale.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``time, survival, se, lower, upper, hazard,
            cumulative_hazard``. An incomplete row gives NaN.
        """
        return self._predictions.survival_function(newdata, times, alpha=alpha, random=random)

    def plot_survival(
        self,
        newdata: Any = None,
        *,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `survival_function`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, alpha, random
            As for `survival_function`. A model without predictors needs no `newdata`.
        labels : sequence of str, optional
            A name for each curve; by default, from the index of `newdata`.
        band : bool
            Whether to shade the limits.
        ax : matplotlib axes, optional
            Such as those of a Kaplan-Meier plot, to compare the two.
        """
        return self._predictions.plot_survival(newdata, labels, alpha, random, band=band, ax=ax)

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each estimated scale and, for the Weibull, the shape 1/scale.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals, which are symmetric on the log scale.

        Returns
        -------
        DataFrame
            Columns ``estimate, se, lower, upper``. It is empty if the scale is fixed.
        """
        logs, strata = self._ancillary, self._design.strata
        errors = np.linalg.norm(self._fit.parameters.root[len(self._names) :], axis=1)
        places = [""] * len(logs) if strata is None else [f", {x}" for x in strata.levels]
        names = [f"scale{place}" for place in places]
        if self.model.dist == "weibull":
            names += [f"shape{place}" for place in places]
            logs, errors = np.append(logs, -logs), np.tile(errors, 2)
        with np.errstate(over="ignore", invalid="ignore"):
            values, limits = np.exp(logs), np.exp(wald_limits(logs, errors, alpha))
            table = np.column_stack([values, values * errors, limits])
        return pd.DataFrame(table, names, ["estimate", "se", "lower", "upper"])

    @numerics
    def residuals(self, kind: str = "response") -> Any:
        """Return residuals, given any random effects.

        Parameters
        ----------
        kind : str
            "response" (on the scale of time), "standardized" (the error z), "deviance" and
            "working" are R's. "cox_snell" is the cumulative hazard since entry, and "martingale"
            its difference from the events, which for left and interval censoring is its expected
            value. "dfbeta" and "dfbetas" give a column for each coefficient and log scale.

        Returns
        -------
        Series or DataFrame
            With the index of the data, and NaN for rows that were not used.
        """
        kind = choice("kind", kind, _KINDS)
        if kind in ("dfbeta", "dfbetas"):
            return self._influence(standardised=kind == "dfbetas")
        eta = self._predictions.requests.linear_predictor
        values = censored_residuals.Residuals(self._response, eta, self._ancillary)
        return self._by_row(self._design, getattr(values, kind), kind)

    def concordance(self) -> pd.Series:
        """Return Harrell's C for the linear predictor, as `CoxResults.concordance` does."""
        ends, eta = self._design.survival, self._predictions.requests.linear_predictor
        if ends.upper is not None:
            raise ValueError(
                "Concordance needs the order of the events, which left and interval censoring hide."
            )
        risk = eta if self._response.hazard else -eta
        return concordance_of(self._design, risk, ends.stop, ends.status)

    @property
    def _response(self) -> Censored:
        return self.model.response

    @property
    def _ancillary(self) -> Floats:
        return self._fit.ancillary

    def _influence(self, standardised: bool) -> pd.DataFrame:
        scores, root = self._whitened_scores()
        scale = np.linalg.norm(root, axis=1) if standardised else np.ones(len(root))
        scale[: len(self._names)][~np.isfinite(self.params)] = np.nan
        scales = [f"log({name})" for name in self.scale_table().index[: len(self._ancillary)]]
        return self._by_row(self._design, scores @ root.T / scale, [*self._names, *scales])

    def _whitened_scores(self) -> tuple[Floats, Floats]:
        """Return the rows' scores along a root of the covariance, and that in the user's terms."""
        fit = self._fit
        assert isinstance(fit, FixedFit)
        root = covariance_root(fit.model_covariance)
        to_user = block_diag(fit.to_user, np.eye(len(self._ancillary)))
        return fit.point.score_residuals(root), to_user @ root

    def _replica(self) -> Replica:
        return SurvRegReplica(self)


class MixedSurvRegResults(MixedResults, SurvRegResults):
    """A fitted parametric survival model with random effects."""

    def _whitened_scores(self) -> tuple[Floats, Floats]:
        fit, p = self._fit, self._fit.model.p
        root = ascent_root(fit.laplace.response_information(), fit.fixed_maximum.informed)
        rows, scaled_Z = fit.laplace.rows, fit.laplace.mode.scaled_Z
        shifts = fit.model.regression.compact @ root[:p] + scaled_Z.predictor(
            effect_loadings(fit.laplace, root)
        )
        scores = rows.score_residuals(shifts)
        if len(self._ancillary):
            scores += rows.ancillary_scores @ root[p:]
        reported = block_diag(fit.to_user, np.eye(len(self._ancillary))) @ root
        if isinstance(fit, RecentredFit):
            reported[: len(fit.drift)] += np.outer(fit.drift, root[-1])
        return scores, reported
