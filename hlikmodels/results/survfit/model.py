"""The results of `SurvFit`: its curves, with tests, a summary and a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._typing import Ints
from hlikmodels.formula.design import Grouping
from hlikmodels.inference.nonparametric import rank_tests
from hlikmodels.inference.nonparametric.gray import Gray
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.plots.curves import plot_curves
from hlikmodels.results.survfit import summary as survfit_summary
from hlikmodels.results.survfit.curves import SurvFitCurves
from hlikmodels.results.survfit.rank_test import LogRankResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SurvFitResults(SurvFitCurves):
    """Nonparametric curves, one for each group and stratum.

    Curves come as long frames. Their first columns are ``group`` and ``stratum``, where the formula
    has them, with labels such as "sex=1".

    Attributes
    ----------
    formula : str
    n_dropped : int
        The rows left out for a missing value or a weight of 0.
    causes : tuple
        The causes of failure.
    """

    def logrank(self, rho: float = 0.0, *, cause: Any = None) -> LogRankResults:
        """Test that the groups have the same hazard within each stratum, as R's ``survdiff``.

        With ``cluster()`` or fractional weights, the variance is the robust one.

        Parameters
        ----------
        rho : float, default 0
            Each time is weighted by S(t-)**rho. 1 gives the Peto-Peto test, which stresses early
            differences.
        cause : optional
            Compare the hazards of this cause alone. By default, an event is any of the causes.
        """
        groups, strata = self._compared(rho)
        sample, robust = self._sample, self._variance == "robust"
        name = f"log-rank test (rho = {rho:g})" if rho else "log-rank test"
        if cause is not None:
            sample = sample.with_cause(self._codes(cause)[0])
            name += f" for cause {cause}"
        if robust:
            name = f"robust {name}"
        if strata is not None:
            name = f"stratified {name}"
        test = rank_tests.logrank(sample, groups.codes, strata, rho, robust)
        return LogRankResults.of(name[0].upper() + name[1:], test, groups.levels.rename("group"))

    def gray_test(self, rho: float = 0.0, *, cause: Any = None) -> pd.DataFrame:
        """Gray's test that the groups have the same cumulative incidence, as cmprsk's ``cuminc``.

        Each time is weighted by (1 - F(t-))**rho, and the groups are compared within strata.

        Returns
        -------
        DataFrame
            A row for each cause, or for `cause`, with columns ``statistic, df, p``.
        """
        groups, strata = self._compared(rho)
        if not self._sample.is_simple:
            raise ValueError(
                "Gray's test needs independent rows followed from time 0: no start times, "
                "cluster() or fractional weights. logrank(cause=...) compares a cause's hazards."
            )
        codes = self._codes(cause)
        gray = Gray(self._sample, groups.codes, strata)
        tests = [gray.test(code, rho) for code in codes]
        index = pd.Index([self.causes[code - 1] for code in codes], name="cause")
        return pd.DataFrame(
            [(t.statistic, t.df, t.p) for t in tests], index, ["statistic", "df", "p"]
        )

    def summary(self, times: Any = None, *, alpha: float = 0.05) -> Summary:
        """Counts, medians and tests, and the curves at `times` (by default, a few round ones)."""
        return survfit_summary.summarise(self, times, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """A paragraph for the methods section of a paper, on the curves and tests of `summary`."""
        check_level(alpha)
        return survfit_summary.paragraph(self, alpha)

    def plot(
        self,
        kind: str | None = None,
        *,
        cause: Any = None,
        band: bool = True,
        at_risk: bool = True,
        times: Sequence[float] | None = None,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves, and return the matplotlib axes.

        Parameters
        ----------
        kind : {"survival", "incidence", "cumulative_hazard"}, optional
            By default survival; incidence if there are several causes, and the cumulative hazard
            if events recur.
        cause : optional
            Draw this cause alone.
        band, at_risk : bool, default True
            Whether to shade the pointwise limits, and to print the numbers at risk underneath.
        times : sequence of float, optional
            Where to put the ticks and the numbers at risk.
        alpha : float, default 0.05
            The bands have coverage 1 - alpha at each time.
        ax : matplotlib axes, optional
            Where to draw; by default, a new figure.
        """
        kind = kind or self._usual_curve
        if kind == "survival" and cause is None:
            frame = self.survival_function(alpha=alpha)
        elif kind == "incidence":
            frame = self.cumulative_incidence(cause=cause, alpha=alpha)
        elif kind == "cumulative_hazard":
            frame = self.cumulative_hazard(cause=cause, alpha=alpha)
        else:
            raise ValueError(
                "kind must be 'incidence', 'cumulative_hazard' or, without a cause, 'survival', "
                f"not {kind!r}."
            )
        all_events = self._recurrent and kind == "cumulative_hazard"
        counts = self.cumulative_hazard if all_events else self.survival_function
        return plot_curves(
            frame,
            kind,
            by=list(self._labels),
            dashed_by="cause" if "cause" in frame else None,
            band=band,
            at_risk=counts if at_risk else None,
            times=times,
            ylabel="Cumulative incidence" if kind == "incidence" else None,
            ax=ax,
        )

    @property
    def _usual_curve(self) -> str:
        if self._recurrent:
            return "cumulative_hazard"
        return "incidence" if self._competing else "survival"

    def _compared(self, rho: float) -> tuple[Grouping, Ints | None]:
        if self._groups is None or len(self._groups.levels) < 2:
            raise ValueError(f"A test needs two or more groups, but {self.formula!r} gives one.")
        if not 0 <= rho < np.inf:
            raise ValueError(f"rho must be 0 or more, not {rho!r}.")
        return self._groups, None if self._strata is None else self._strata.codes
