"""Residuals, the test of proportional hazards and the concordance of a Cox model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.inference.survival import diagnostics
from hlikmodels.inference.survival.proportionality import Transform
from hlikmodels.results.cox import checks
from hlikmodels.results.cox.base import CoxBase, codes_of, concordance_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        return checks.residuals(self._labelled, self._diagnostics, kind)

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
        return checks.plot_schoenfeld(
            self._labelled, self._diagnostics, name, transform, df, alpha, ax
        )

    @cached_property
    def _concordance(self) -> pd.Series:
        return concordance_of(
            self.model.design, self._ranking, self._outcome.stop, self._outcome.status
        )

    @property
    def _ranking(self) -> Floats:
        """The linear predictor, or under separation something finite in the same order."""
        return self._diagnostics.ranking

    @cached_property
    def _diagnostics(self) -> diagnostics.CoxDiagnostics:
        rows = self._labelled.rows()
        return diagnostics.CoxDiagnostics(
            self._labelled.inference, self._hazard, rows.X, codes_of(rows.strata)
        )
