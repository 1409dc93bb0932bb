"""What `profile` and `rstar` return."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats, lazy
from hlikmodels.inference.higher_order import ModifiedRoot
from hlikmodels.inference.profile import Profile
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Note, Printable, Summary
from hlikmodels.reporting.plots import estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOT_POINTS = 41
ADJUSTMENTS = {
    None: "Profile likelihood",
    "cox-reid": "Cox-Reid profile",
    "modified": "Modified profile",
}


class _OneCoefficient(Printable):
    name: str
    estimate: float
    approximation: str
    _title: str
    _source: Profile | ModifiedRoot

    def conf_int(self, alpha: float = 0.05) -> pd.Series:
        """Return the ``lower`` and ``upper`` limit; 0.05 gives a 95% interval."""
        check_level(alpha)
        return pd.Series(self._source.interval(alpha), ["lower", "upper"], name=self.name)

    def _facts(self) -> list[tuple[str, str]]:
        return []

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a printable account."""
        lower, upper = self.conf_int(alpha)
        facts = [
            ("Estimate", fmt.number(self.estimate)),
            (f"{100 * (1 - alpha):g}% CI", fmt.interval(lower, upper, 4)),
        ]
        blocks: list[Block] = [Facts(facts + self._facts())]
        if self.approximation:
            blocks.append(Note(f"Sample-space derivatives are by {self.approximation}."))
        return Summary(f"{self._title} of {self.name}", blocks)


class ProfileLikelihood(_OneCoefficient):
    """The likelihood of one coefficient.

    Attributes
    ----------
    name : str
    adjust : str or None
    estimate : float
        Where it is highest. With random effects the likelihood is the marginal one.
    approximation : str
        What stands in for the sample-space derivative; empty if nothing has to.
    """

    _source: Profile

    def __init__(
        self,
        name: str,
        profile: Profile,
        parabola: tuple[float, float],
        adjust: str | None = None,
        approximation: str = "",
    ) -> None:
        self._source, self._parabola, self._title = profile, parabola, ADJUSTMENTS[adjust]
        if profile.fit.robust:
            self._title = "Robust score profile"
        self.name, self.adjust, self.approximation = name, adjust, approximation
        self.estimate = float(
            profile.separation * np.inf if profile.separation else profile.estimate
        )

    def curve(self, values: Any) -> pd.Series:
        """Return the log-likelihood at `values`, less its maximum.

        Under a sandwich it is minus half the robust score statistic.
        """
        grid = np.atleast_1d(np.asarray(values, float))
        if grid.ndim != 1 or not np.isfinite(grid).all():
            raise ValueError("values must be a list of finite numbers.")
        falls = self._source.curve(grid)
        return pd.Series(falls / -2, pd.Index(grid, name=self.name), name="loglike")

    def plot(self, *, alpha: float = 0.05, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve over the parabola that Wald's test assumes.

        Parameters
        ----------
        alpha : float
            A line marks the ends of the interval of coverage 1 − alpha.
        ax : matplotlib axes, optional
        """
        check_level(alpha)
        (centre, se), critical = self._parabola, self._source.critical(alpha)
        if np.isinf(critical):
            raise ValueError(f"No degree of freedom is left for a test of {self.name}.")
        wald_limits = centre + np.sqrt(chdtri(1, alpha)) * se * np.array([-1, 1])
        grid = self._grid(np.r_[self._source.interval(alpha), wald_limits])
        falls = {"profile": self._source.curve(grid), "wald": ((grid - centre) / se) ** 2}
        level = f"{100 * (1 - alpha):g}%"
        ax = estimates.plot_profile(
            pd.DataFrame(falls, grid) / -2, self.name, critical / 2, level, ax
        )
        if self._source.fit.robust:
            ax.set_ylabel("Robust score statistic / -2")
        if legend := ax.get_legend():
            legend.get_texts()[0].set_text(self._title)
        return ax

    def _grid(self, limits: Floats) -> Floats:
        """Return values that cover the finite `limits`, and more on the side of an infinity."""
        profile = self._source
        ends = limits[np.isfinite(limits)] if np.isfinite(limits).any() else np.zeros(1)
        reach = 0.35 * np.ptp(ends) or 2 * profile.scale
        low = ends.min() - reach * (3 if profile.separation < 0 else 1)
        high = ends.max() + reach * (3 if profile.separation > 0 else 1)
        if profile.separation in (-1, 1) and len(ends) == 1:  # show the plateau, and no effect
            far = profile.separation * 2.5 * abs(ends[0])
            low, high = min(low, 0, far), max(high, 0, far)
        return np.linspace(max(low, profile.bounds[0]), min(high, profile.bounds[1]), _PLOT_POINTS)


class RStar(_OneCoefficient):
    """The r* test that a coefficient equals `value`, and the interval that it gives.

    Attributes
    ----------
    name : str
    value : float
    r, statistic : float
        The signed root of the likelihood ratio, and r*. They are positive if the estimate is large.
    lower_tail, upper_tail : float
        The probabilities, under the hypothesis, of a smaller and of a larger estimate.
    pvalue : float
        Twice the lesser of them.
    approximation : str
        What stands in for the sample-space derivative; empty if nothing has to.
    """

    _title = "Modified likelihood root r*"
    _source: ModifiedRoot

    def __init__(self, name: str, value: float, root: ModifiedRoot) -> None:
        self.name, self.value, self._source = name, value, root
        self.approximation = root.surface.approximation
        self.r, self.statistic = (np.nan, np.nan) if np.isnan(value) else root.roots(value)
        self.lower_tail, self.upper_tail = float(ndtr(self.statistic)), float(ndtr(-self.statistic))
        self.pvalue = 2 * min(self.lower_tail, self.upper_tail)

    @lazy
    def estimate(self) -> float:
        """The value at which r* is 0, which is nearly median-unbiased."""
        return self._source.solve(0.0)

    def _facts(self) -> list[tuple[str, str]]:
        if np.isnan(self.value):
            return []
        return [
            ("Hypothesis", f"{self.name} = {self.value:g}"),
            ("r, r*", f"{fmt.number(self.r)}, {fmt.number(self.statistic)}"),
            ("p", fmt.p_value(self.pvalue)),
        ]
