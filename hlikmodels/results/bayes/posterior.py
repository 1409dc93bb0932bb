"""Results that are averaged over the posterior of the variances, by quadrature or by sampling."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.engine.bayes.averaging import LEAST_EFFECTIVE
from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    DataWarning,
    HlikWarning,
)
from hlikmodels.reporting.document import Summary
from hlikmodels.results.bayes import summary as posterior_summary
from hlikmodels.results.bayes.prediction import PosteriorPrediction
from hlikmodels.results.bayes.variances import PosteriorVariances
from hlikmodels.results.ratios import ratio_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_TESTS = "a posterior has credible intervals, from conf_int(), in place of tests and p-values"
_NO_MAXIMUM = "a posterior averages over the variances, so it has no maximised likelihood"
_ABSENT = {
    _NO_TESTS: "tests pvalues tvalues t_test wald_test test_variances test_equal_effects "
    "bootstrap_test hauck_donner satterthwaite_df rstar pstar",
    _NO_MAXIMUM: "llf aic bic likelihoods information_criteria profile plot_profile convergence",
}


class PosteriorResults(PosteriorVariances, PosteriorPrediction):
    """A Bayesian fit, with a flat prior on the coefficients. It cannot be changed.

    Attributes
    ----------
    model : object
    nobs : int
    plug_in : MixedResults
        The empirical Bayes fit, which has the likelihoods and the tests.
    """

    def hazard_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the hazard ratio for one unit of each column.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% credible intervals.

        Returns
        -------
        DataFrame
            Columns ``HR, lower, upper``: the exponentials of `params` and of `conf_int`.
        """
        return ratio_table(self.plug_in, "HR", self.params, self.conf_int(alpha))

    def time_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``TR, lower, upper`` for accelerated failure times; see `hazard_ratios`."""
        return ratio_table(self.plug_in, "TR", self.params, self.conf_int(alpha))

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``OR, lower, upper`` under the logit link; see `hazard_ratios`."""
        return ratio_table(self.plug_in, "OR", self.params, self.conf_int(alpha))

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``RR, lower, upper`` under the log link; see `hazard_ratios`."""
        return ratio_table(self.plug_in, "RR", self.params, self.conf_int(alpha))

    def plot_forest(
        self, names: Any = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the coefficients with their credible intervals, as ratios where the model has them.

        Parameters
        ----------
        names : list of str, optional
            By default, all but intercepts and aliased columns.
        alpha : float
            0.05 gives 95% intervals.
        ax : matplotlib axes, optional
        """
        limits, level = self.conf_int(alpha), f"{100 * (1 - alpha):g}% CrI"
        return self.plug_in._forest(self.params, limits, names, level, ax)

    @property
    def converged(self) -> bool:
        """Whether the quadrature, or the chains, can be trusted."""
        return not self._doubt

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that `fit` raised; the summary repeats them."""
        found = [
            w for w in self.plug_in.warnings if isinstance(w, DataWarning | CollinearityWarning)
        ]
        return (*found, ConvergenceWarning(self._doubt)) if self._doubt else tuple(found)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return posterior means, standard deviations and credible intervals, with the prior."""
        return posterior_summary.summary(self, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """Return a paragraph for the methods section of a paper, which states the prior."""
        check_level(alpha)
        return posterior_summary.paragraph(self, alpha)

    def __getattr__(self, name: str) -> NoReturn:
        """Say why a posterior lacks something that the plug-in fit has."""
        message = f"These results have no {name!r}"
        if name.startswith("_") or name == "plug_in" or name not in dir(self.plug_in):
            raise AttributeError(f"{message}.")
        reasons = (reason for reason, names in _ABSENT.items() if name in names.split())
        reason = next(reasons, "it belongs to a fit at one value of the variances")
        raise AttributeError(f"{message}: {reason}. The empirical Bayes fit has .plug_in.{name}.")

    @property
    def _method_in_words(self) -> str:
        laplace = "" if self._posterior.linear else ", Laplace's method within each"
        return f"average over {len(self._average.nodes):,} values of the variances{laplace}"

    def _diagnostic_cells(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return the columns that a table of the summary adds for these parameters."""
        return {}

    @property
    def _doubt(self) -> str:
        if not self._average.complete:
            return (
                "The fit failed at values of the variances that may carry weight, so the average "
                "leaves them out. Do not rely on these numbers; try a simpler model."
            )
        if self._average.effective >= LEAST_EFFECTIVE:
            return ""
        return (
            f"The quadrature is worth only {self._average.effective:.0f} draws: the posterior of "
            "so many variances is far from normal. Simplify the model, or use method='Gibbs'."
        )
