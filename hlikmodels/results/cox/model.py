"""Results of Cox models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels.exceptions import HlikWarning, warn
from hlikmodels.results.cox.diagnostics import CoxDiagnostics
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.ratios import HazardRatios
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CoxReplica

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_QUICK_WITH_EXACT_TIES = 1_000_000  # rows × frailties
TIE_NAMES = {
    "efron": "Efron",
    "breslow": "Breslow",
    "exact": "exact (discrete)",
    "marginal": "exact (marginal)",
}


class CoxResults(CoxDiagnostics, HazardRatios):
    """A fitted Cox model."""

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
        if ties is None:
            frailties = 0 if self.model.effects is None else self.model.effects.size
            quick = self.nobs * frailties <= _QUICK_WITH_EXACT_TIES
            ties = (
                list(TIE_NAMES) if quick and self._design.weights is None else ["efron", "breslow"]
            )
        params = {}
        for name in map(self.model.tie_method, [ties] if isinstance(ties, str) else ties):
            try:
                params[name] = self._params_with(name)
            except ValueError as error:
                warn(HlikWarning(f"No hazard ratios for ties={name!r}. {error}"))
                params[name] = self.params * np.nan
        table = pd.DataFrame(params, self._names.copy())
        gaps = table.sub(self.params, axis=0)
        return np.exp(table).assign(
            change_percent=100 * np.expm1(gaps).abs().max(axis=1),
            change_in_se=gaps.abs().max(axis=1) / self.bse,
        )

    def _params_with(self, ties: str) -> pd.Series:
        if ties == self.model.ties:
            return self.params
        method = self.method if self._design.random else None
        model = self.model._with_ties(ties)
        other = model.label(model._estimate(method, self._fit.firth, None))
        if not other.converged:
            raise ValueError("The refit did not converge.")
        return other.params

    def _replica(self) -> Replica:
        return CoxReplica(self)

    @property
    def _sample_size(self) -> float:
        return self.n_events


class FrailtyResults(MixedResults, CoxResults):
    """A fitted Cox model with random effects."""
