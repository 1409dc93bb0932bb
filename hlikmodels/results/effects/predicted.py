"""The plot of the predicted effects of any results that have them."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import pandas as pd

from hlikmodels.results.effects import views
from hlikmodels.results.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PredictedEffects(Fitted):
    """Results with `random_effects`."""

    @abstractmethod
    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row per effect: ``group, term, level, estimate, se, lower, upper``."""

    def plot_random_effects(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw one set of predicted effects in order of size, with prediction intervals.

        Parameters
        ----------
        group, term : str, optional
            As in the columns of `random_effects`; by default the first of each.
        alpha : float
            0.05 gives 95% intervals.
        ax : matplotlib axes, optional
        """
        return views.plot_effects(self.random_effects(alpha), group, term, ax)
