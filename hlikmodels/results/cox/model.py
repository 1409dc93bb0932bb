"""Results of Cox models."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hlikmodels.inference.survival.diagnostics import CoxDiagnostics
from hlikmodels.inference.survival.proportionality import Transform
from hlikmodels.results.base import Results
from hlikmodels.results.cox import checks
from hlikmodels.results.cox.base import codes_of, concordance_of
from hlikmodels.results.mixed import MixedResults
from hlikmodels.saving.kept import kept

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CoxResults(Results):
    """A fitted Cox model."""

    @property
    @kept
    def n_events(self) -> int:
        """The number of events, unweighted."""
        return self.model.sample_size

    def hazard_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the hazard ratio for one unit of each column.

        Parameters
        ----------
        alpha, method
            As for `conf_int`.

        Returns
        -------
        DataFrame
            Columns ``HR, lower, upper, p``; the last holds `pvalues`.
        """
        return self._ratios("HR", alpha, method)

    def baseline_hazard(self, times: Any = None, *, centred: bool = True) -> pd.DataFrame:
        """Return the cumulative hazard of a reference row in each stratum, as R's ``basehaz``.

        Parameters
        ----------
        times : float or sequence of float, optional
            By default, the stratum's own event and censoring times.
        centred : bool
            Whether the reference is that of `predict`, or has every covariate at 0. Either way its
            offset and frailties are 0.

        Returns
        -------
        DataFrame
            Columns ``stratum`` (if there are any), ``time`` and ``cumulative_hazard``.
        """
        return self._predictions.baseline_hazard(times, centred=centred)

    def survival_function(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        alpha: float = 0.05,
        conf_type: str | None = None,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the survival curve of each row of `newdata`, with pointwise limits.

        Parameters
        ----------
        newdata : DataFrame, optional
            Covariates, held fixed over time, and strata. By default, the reference row of
            `predict` in each stratum.
        times : float or sequence of float, optional
            By default, the event and censoring times of the row's stratum.
        alpha : float
            0.05 gives 95% intervals.
        conf_type : {"log", "log-log", "plain"}, optional
            The scale on which the error is taken to be normal: by default "log", as in R, but
            "log-log" with frailties.
        extend : bool
            Carry a curve on past its stratum's last follow-up, where otherwise it is NaN.
        random : bool
            Whether to include the frailties of the rows' clusters; if not, they are 0.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``stratum`` (if there are any), ``time,
            survival, se, lower, upper, cumulative_hazard``. An incomplete row gives NaN. For
            cause-specific hazards it is the probability of no failure from any cause, and there is
            no ``cumulative_hazard``.
        """
        return self._predictions.survival_function(
            newdata, times, alpha=alpha, conf_type=conf_type, extend=extend, random=random
        )

    def plot_survival(
        self,
        newdata: Any = None,
        *,
        labels: Sequence[str] | None = None,
        band: bool = True,
        at_risk: bool = True,
        times: Sequence[float] | None = None,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `survival_function`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, alpha, random
            As for `survival_function`.
        labels : sequence of str, optional
            A name for each curve; by default, from the index of `newdata` and the strata.
        band, at_risk : bool
            Whether to shade the limits, and to print underneath the numbers at risk in the data of
            the fit, for each stratum drawn.
        times : sequence of float, optional
            Where to put the ticks and the numbers at risk.
        ax : matplotlib axes, optional
        """
        return self._predictions.plot_survival(
            newdata, labels, alpha, random, at_risk, band=band, times=times, ax=ax
        )

    def residuals(self, kind: str | None = "martingale") -> Any:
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
        return checks.residuals(self._labelled, self._diagnostics, kind or "martingale")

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
        return checks.test_ph(self._labelled, self._diagnostics, transform, by)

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
        return checks.plot_schoenfeld(
            self._labelled, self._diagnostics, name, transform, df, alpha, ax
        )

    @kept
    def concordance(self) -> pd.Series:
        """Return Harrell's C for the linear predictor, within strata, as R's ``concordance``.

        Returns
        -------
        Series
            ``estimate`` and ``se``, then the weighted numbers of pairs: ``concordant, discordant,
            tied_score, tied_time, tied_both``. The standard error allows for ``cluster()``.
        """
        return self._concordance.copy()

    def tie_sensitivity(self, ties: Sequence[str] | None = None) -> pd.DataFrame:
        """Refit under other tie methods, and show how far the hazard ratios move.

        Parameters
        ----------
        ties : sequence of str, optional
            By default all four; but Efron's and Breslow's with weights, or where rows × frailties
            exceed a million, as the others need dense matrices of that size. A method that is out
            of reach for these data, or does not converge, gives NaN and a warning.

        Returns
        -------
        DataFrame
            The hazard ratios under each method, then their largest departure from this fit's:
            ``change_percent``, and ``change_in_se`` on the log scale.
        """
        return checks.tie_sensitivity(self._labelled, ties)

    @cached_property
    def _diagnostics(self) -> CoxDiagnostics:
        rows, hazard = self._labelled.rows(), self._predictions.requests.hazard  # type: ignore
        return CoxDiagnostics(self._labelled.inference, hazard, rows.X, codes_of(rows.strata))

    @cached_property
    def _concordance(self) -> Any:
        ranking, design = self._diagnostics.ranking, self.model.design
        return concordance_of(design, ranking, design.survival.stop, design.survival.status)


class FrailtyResults(CoxResults, MixedResults):
    """A fitted Cox model with random effects."""
