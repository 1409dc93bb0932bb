"""Residuals, the test of proportional hazards and the concordance of a Cox model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hlikmodels._arguments import choice
from hlikmodels._arrays import compress, dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.linalg import covariance_within
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.inference.survival import residuals
from hlikmodels.inference.survival.hazard import levels
from hlikmodels.inference.survival.proportionality import Transform, transformed, trend_tests
from hlikmodels.inference.survival.robust_trends import robust_trend_pvalues
from hlikmodels.inference.survival.smoothing import spline_smooth
from hlikmodels.inference.wald import wald_limits
from hlikmodels.reporting.plots.estimates import plot_trend
from hlikmodels.results.cox.base import CoxBase, concordance_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = ("martingale", "deviance", "score", "schoenfeld", "scaled_schoenfeld", "dfbeta", "dfbetas")


class CoxDiagnostics(CoxBase):
    """How well a Cox model fits."""

    def residuals(self, kind: str = "martingale") -> Any:
        """Return residuals, as R's ``residuals.coxph`` defines them.

        Parameters
        ----------
        kind : str
            "martingale" or "deviance" give a Series, and "score", "dfbeta" or "dfbetas" a column
            per coefficient, with the index of the data and NaN for rows that were not used.
            "schoenfeld" and "scaled_schoenfeld" give a row per event, indexed by stratum (if there
            are any) and time. Only "dfbeta" and "dfbetas" are multiplied by the case weights.

        Returns
        -------
        Series or DataFrame
        """
        kind = "scaled_schoenfeld" if kind == "scaledsch" else kind
        kind = choice("kind", kind, _KINDS)
        design, hazard = self._design, self._hazard
        if kind in ("martingale", "deviance"):
            return self._by_row(design, getattr(residuals, kind)(hazard), kind)
        if kind == "score":
            values = hazard.unweighted(hazard.own.score_residuals(design.X))
        elif kind in ("dfbeta", "dfbetas"):
            values = self._influence(standardised=kind == "dfbetas")
        else:
            return self._schoenfeld(scaled=kind != "schoenfeld")
        return self._by_row(design, values, self._names.copy())

    def test_ph(self, transform: Transform = "km", *, by: str = "term") -> pd.DataFrame:
        """Test proportional hazards against effects that change with time, as R's ``cox.zph``.

        It is the score test of adding x·g(t) to the model. It treats frailties as known. Under a
        sandwich the statistic is still R's, but ``p`` is robust unless ``inference="wald"``.

        Parameters
        ----------
        transform : {"km", "rank", "identity", "log"} or callable
            The function g; by default, one minus the pooled Kaplan-Meier curve.
        by : {"term", "coefficient"}
            What each row tests.

        Returns
        -------
        DataFrame
            A row per term, then "GLOBAL", with columns ``statistic, df, p``.
        """
        by = choice("by", by, ("term", "coefficient"))
        fit = self._fit
        if not fit.regression.p:
            raise ValueError("The model has no coefficient whose constancy could be tested.")
        groups = {term.name: list(term.columns) for term in self._terms if term.factors}
        if by == "coefficient":
            groups = {name: [j] for j, name in enumerate(self._names)}
        columns = np.zeros(fit.to_user.T.shape)  # the user's, in working coordinates
        columns[:, ~fit.aliased] = np.linalg.inv(fit.to_user[~fit.aliased])
        subspaces = [columns[:, [j for j in js if not fit.aliased[j]]] for js in groups.values()]
        subspaces.append(np.eye(fit.regression.p))
        statistic, df = trend_tests(
            self._hazard, fit.regression.compact, transform, subspaces, fit.fixed_maximum.informed
        )
        table = {"statistic": statistic, "df": df, "p": chdtrc(df, statistic)}
        if isinstance(fit, FixedFit) and fit.robust and self._inference != "wald":
            table["p"] = robust_trend_pvalues(fit, self._hazard, transform, subspaces, df)
        return pd.DataFrame(table, [*groups, "GLOBAL"])

    def concordance(self) -> pd.Series:
        """Return Harrell's C for the linear predictor, within strata, as R's ``concordance``.

        Returns
        -------
        Series
            ``estimate`` and ``se``, then the weighted numbers of pairs: ``concordant, discordant,
            tied_score, tied_time, tied_both``. The standard error allows for ``cluster()``.
        """
        return self._concordance.copy()

    def plot_schoenfeld(
        self,
        name: str | None = None,
        *,
        transform: Transform = "km",
        df: int = 4,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a coefficient's scaled Schoenfeld residuals, whose trend estimates β(t).

        Parameters
        ----------
        name : str, optional
            The coefficient; needed if there are several.
        transform : str or callable
            The scale of the time axis, as for `test_ph`.
        df : int
            The degrees of freedom of the smooth, a natural spline; 2 is a line.
        alpha : float
            The pointwise band has coverage 1 − alpha.
        ax : matplotlib axes, optional
        """
        j = self._position(name)
        if not np.isfinite(estimate := self.params.iloc[j]):
            raise ValueError(f"{self._names[j]} has no finite estimate, so it has no trend.")
        values = self._scaled_schoenfeld([j])[:, 0]
        times = self._outcome.stop[self._events]
        weights = self._hazard.response.events[self._events]
        x = transformed(transform, self._hazard.follow_up, times)
        grid, smooth, variance = spline_smooth(x, values, weights, df)
        se = np.sqrt(variance * weights.sum() * self._conditional_covariance[j, j])
        p = self.test_ph(transform, by="coefficient")["p"].iloc[j]
        curve = np.column_stack([grid, smooth, wald_limits(smooth, se, alpha)])
        return plot_trend(times, x, values, curve, estimate, self._names[j], p, ax)

    @cached_property
    def _concordance(self) -> pd.Series:
        return concordance_of(
            self.model.design, self._ranking, self._outcome.stop, self._outcome.status
        )

    @property
    def _ranking(self) -> Floats:
        """The linear predictor, or under separation something finite in the same order."""
        eta, directions = self._hazard.eta, self._fit.directions
        if not directions:
            return eta
        return eta + levels(self._design.X, directions, np.zeros(len(eta), int)) * (np.ptp(eta) + 1)

    @cached_property
    def _events(self) -> Ints:
        """The rows that end in an event, in order of stratum and time."""
        rows = np.flatnonzero(self._hazard.sets.event)
        times, rank = dense_rank(self._outcome.stop[rows])
        keys = self._strata_of(self._design)[rows] * len(times) + rank
        # Distinct keys let the quickest sort keep tied events in the order of the data.
        return rows[np.argsort(dense_rank(keys)[1] * len(rows) + np.arange(len(rows)))]

    @cached_property
    def _conditional_covariance(self) -> Floats:
        """The model-based covariance, given any frailties."""
        fit = self._fit
        information = self._hazard.own.information(fit.regression.compact)
        return (
            fit.to_user @ covariance_within(information, fit.fixed_maximum.informed) @ fit.to_user.T
        )

    def _influence(self, standardised: bool) -> Floats:
        fit = self._fit
        if isinstance(fit, MixedFit):  # the frailties move with the coefficients
            root = fit.to_user @ fit.laplace.fixed_root[: fit.regression.p]
            X, mixing, covariance = fit.laplace.fixed_roots[1], root.T, root @ root.T
        else:
            X = compress(self._design.X)
            mixing = covariance = self._conditional_covariance
        scale = np.sqrt(covariance.diagonal()) if standardised else 1.0
        values = self._hazard.own.score_residuals(X @ mixing)
        values /= np.where(np.isfinite(self.params), scale, np.nan)
        return values

    def _schoenfeld(self, scaled: bool) -> pd.DataFrame:
        events, strata = self._events, self._design.strata
        if scaled:
            values = self._scaled_schoenfeld(slice(None))
        else:
            values = self._hazard.own.schoenfeld_residuals(self._design.X, events)
        index = pd.Index(self._outcome.stop[events], name="time")
        if strata is not None:
            times, rank = dense_rank(index.to_numpy())
            codes, names = [strata.codes[events], rank], ["stratum", "time"]
            index = pd.MultiIndex([strata.levels.to_flat_index(), times], codes, names=names)
        return pd.DataFrame(values, index, self._names.copy(), copy=False)

    def _scaled_schoenfeld(self, columns: list[int] | slice) -> Floats:
        hazard, params = self._hazard, self.params.to_numpy()[columns]
        mixing = hazard.response.events.sum() * self._conditional_covariance[:, columns]
        values = hazard.own.schoenfeld_residuals(compress(self._design.X) @ mixing, self._events)
        values += np.where(np.isfinite(params), params, np.nan)
        return values
