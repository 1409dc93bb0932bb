"""Relative risks, and the cost of plugging in the variances."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.inference.wald import wald_limits
from hlikmodels.reporting.plots import latent
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.effects.series import SeriesViews

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class LatentViews(SeriesViews):
    """A base of `MixedResults` and of `PosteriorResults`, whose intervals they inherit."""

    def compare_intervals(
        self, alpha: float = 0.05, *, effects: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Set intervals with the variances plugged in beside those averaged over their posterior.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals. The plug-in ones are the estimate ± z standard errors.
        effects : bool
            Whether to compare the random effects in place of the coefficients.
        **options
            For ``fit("average")``, such as `precision_prior`, if this is a plug-in fit.

        Returns
        -------
        DataFrame
            Columns ``plug_in`` and ``averaged``, each followed by the same with ``_se``, ``_lower``
            and ``_upper``; then ``width_ratio``, the averaged width over the plug-in one.
        """
        plug_in, averaged = self._both_ways(**options)
        if not plug_in.converged:
            warn(ConvergenceWarning("The plug-in fit did not converge; ignore its columns."))
        if effects:
            labels = ["group", "term", "level"]
            tables = [fit.random_effects(alpha).set_index(labels) for fit in (plug_in, averaged)]
        else:
            limits = wald_limits(plug_in.params.to_numpy(), plug_in.bse.to_numpy(), alpha)
            tables = [
                pd.DataFrame(np.column_stack([fit.params, fit.bse, ends]), fit.params.index)
                for fit, ends in ((plug_in, limits), (averaged, averaged.conf_int(alpha)))
            ]
        ends = ("", "_se", "_lower", "_upper")
        names = [kind + end for kind in ("plug_in", "averaged") for end in ends]
        table = pd.DataFrame(np.hstack(tables), tables[0].index, names)
        width = table["averaged_upper"] - table["averaged_lower"]
        return table.assign(width_ratio=width / (table["plug_in_upper"] - table["plug_in_lower"]))

    def plot_intervals(
        self, alpha: float = 0.05, *, ax: "Axes | None" = None, **options: Any
    ) -> "Axes":
        """Draw the table of `compare_intervals`, which takes the same arguments but `ax`."""
        table = self.compare_intervals(alpha, **options).dropna()
        return latent.plot_intervals(table, f"{100 * (1 - alpha):g}%", ax)

    def relative_risks(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each row's fitted mean over its offset, such as the expected count of a region.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% prediction intervals, which allow for the error of the coefficients and
            of the effects.

        Returns
        -------
        DataFrame
            Columns ``estimate, lower, upper``, with the index of the data.
        """
        if not (isinstance(self.model.response, GLMResponse) and self.model.link == "log"):
            raise ValueError(
                "Relative risks need an HGLM with the log link, such as a Poisson one."
            )
        table, design = self.predict(se=True, alpha=alpha).drop(columns="se"), self.model.design
        if design.offset is not None:
            table.iloc[design.kept] /= np.exp(design.offset)[:, None]
        return table

    @abstractmethod
    def _both_ways(self, **options: Any) -> tuple[Any, Any]:
        """Return the results with the variances plugged in, and those averaged over them."""
