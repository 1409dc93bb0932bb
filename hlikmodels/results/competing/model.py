"""Results of regressions of competing risks."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hlikmodels.results.competing import causes
from hlikmodels.results.cox.model import CoxResults
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.pooling import PooledResults
from hlikmodels.results.survfit.model import SurvFitResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CompetingResults(CoxResults):
    """A fitted Cox model for each cause, or the Fine-Gray model of one.

    Cause-specific coefficients are indexed by (cause, name), and written ``age@1`` in hypotheses.
    What a Cox model gives for each row, such as `predict` and martingale residuals, has a column
    for each cause, and `concordance` a row.

    The Fine-Gray model's hazards and ratios are the subdistribution's. Its `survival_function` is
    one minus the cumulative incidence, so it counts those who failed of another cause as survivors.
    """

    def cumulative_incidence(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        cause: Any = None,
        alpha: float = 0.05,
        conf_type: str = "log-log",
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the probability of having failed from each cause, for each row of `newdata`.

        Parameters
        ----------
        newdata : DataFrame, optional
            Covariates, held fixed over time, and strata. By default, the reference row of
            `predict` in each stratum.
        times : float or sequence of float, optional
            By default, the event and censoring times of the row's stratum.
        cause : optional
            By default, all.
        alpha : float
            0.05 gives 95% intervals.
        conf_type : {"log-log", "log", "plain"}
            The scale on which the limits are symmetric; the first is log(−log(1 − incidence)).
        extend : bool
            Carry a curve on past its stratum's last follow-up, where otherwise it is NaN.
        random : bool
            Whether to include the frailties of the rows' clusters; if not, they are 0.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``stratum`` (if there are any), ``cause, time,
            incidence, se, lower, upper``. An incomplete row gives NaN. A Fine-Gray model's standard
            error takes the censoring weights of the baseline hazard as known.
        """
        options: dict[str, Any] = {"conf_type": conf_type, "extend": extend, "random": random}
        return self._predictions.cumulative_incidence(
            newdata, times, cause=cause, alpha=alpha, **options
        )

    def plot_incidence(
        self,
        newdata: Any = None,
        *,
        cause: Any = None,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `cumulative_incidence`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, cause, alpha, random
            As for `cumulative_incidence`. Rows differ by colour, and causes by dashes.
        labels : sequence of str, optional
            A name for each row; by default, from the index of `newdata`.
        band : bool
            Whether to shade the limits.
        ax : matplotlib axes, optional
        """
        return self._predictions.plot_incidence(
            newdata, cause, labels, alpha, random, band=band, ax=ax
        )

    def aalen_johansen(self, by: str | None = None) -> SurvFitResults:
        """Estimate the cumulative incidence without a model, from the rows of the fit.

        Parameters
        ----------
        by : str, optional
            A factor, a column with few values or the group of a random term, as the formula
            writes it. For any other grouping use `SurvFit`.

        Returns
        -------
        SurvFitResults
            With ``cumulative_incidence``, ``gray_test``, ``plot`` and ``summary``.
        """
        return causes.aalen_johansen(self._labelled, by)

    def gray_test(self, by: str, rho: float = 0.0) -> pd.DataFrame:
        """Gray's test that the groups of `by` have the same cumulative incidence, unadjusted.

        `by` is as for `aalen_johansen`; `rho` and the result are as for `SurvFitResults.gray_test`.
        """
        return self.aalen_johansen(by).gray_test(rho)

    def test_equal_effects(self, by: str = "term") -> pd.DataFrame:
        """Test that a covariate acts equally on all the cause-specific hazards.

        Parameters
        ----------
        by : {"term", "coefficient"}
            What each row tests.

        Returns
        -------
        DataFrame
            A row per term, then "GLOBAL", with the columns of `tests`.
        """
        return causes.test_equal_effects(self._labelled, by)

    def tie_sensitivity(self, ties: Sequence[str] | None = None) -> pd.DataFrame:
        """Refit as `CoxResults.tie_sensitivity` does; a Fine-Gray model has no exact methods."""
        approximate = ties is None and self._labelled.causes is None
        return super().tie_sensitivity(("breslow", "efron") if approximate else ties)

    @cached_property
    def _concordance(self) -> Any:
        return causes.concordance(self._labelled, self._diagnostics.ranking)


class CompetingFrailtyResults(CompetingResults, MixedResults):
    """A fitted regression of competing risks with random effects."""

    def frailty_correlation(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the correlations of the frailties, each with a profile interval and an LR test.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate, lower, upper, lr, lr_p``. The test is of no correlation. Like the
            interval, it uses the restricted likelihood, or for ML and PPL the marginal one.
        """
        return causes.frailty_correlation(self._labelled, alpha)


class ImputedCauseResults(PooledResults):
    """Fits of competing risks, one for each imputation of the unknown causes, pooled."""

    def plot_incidence(
        self,
        newdata: Any = None,
        *,
        cause: Any = None,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `cumulative_incidence`, as `CompetingResults.plot_incidence` does."""
        return self._predictions.plot_incidence(
            newdata, cause, labels, alpha, random, band=band, ax=ax
        )

    def test_equal_effects(self, by: str = "term") -> pd.DataFrame:
        """Test that covariates act equally on all causes, as `CompetingResults` does."""
        return causes.test_equal_effects(self._labelled, by)

    def aalen_johansen(self, by: str | None = None) -> SurvFitResults:
        """Refuse, as these curves would take the imputed causes as known."""
        return causes.aalen_johansen(self._labelled, by)

    def gray_test(self, by: str, rho: float = 0.0) -> pd.DataFrame:
        """Refuse, as `aalen_johansen` does."""
        return self.aalen_johansen(by).gray_test(rho)
