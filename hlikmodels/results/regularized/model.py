"""A penalised fit, and the path along which its penalty was chosen."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.penalised import path
from hlikmodels.engine.penalised.penalty import PenalisedEstimate, Standardised
from hlikmodels.exceptions import ConvergenceWarning, HlikWarning
from hlikmodels.inference.tuning import Trace, Tuning
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.reporting.plots import paths
from hlikmodels.results.regression import RegressionResults
from hlikmodels.results.regularized.estimates import PointEstimates
from hlikmodels.results.regularized.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def path_table(trace: Trace, problem: Standardised, names: pd.Index) -> pd.DataFrame:
    """Return the coefficients along a path, with a row for each alpha."""
    index = pd.Index(trace.alphas, name="alpha")
    return pd.DataFrame(path.coefficients(problem, trace.estimates), index, names.copy())


class RegularizedResults(PointEstimates):
    """A penalised fit. It cannot be changed, and can be pickled.

    Attributes
    ----------
    model : object
        The model that was fitted.
    nobs : int
        The rows used.
    penalty : str
        "ridge", "elastic net", "lasso", "adaptive lasso" or "SCAD".
    alpha, L1_wt : float
        The strength of the penalty, given or chosen, and the share of it that is not ridge.
    llf : float
        The log-likelihood at the estimates, without the penalty; with random effects the marginal.
    convergence : Convergence
    """

    penalty: str
    alpha: float
    L1_wt: float
    llf: float
    convergence: Convergence

    def __init__(
        self,
        held: RegressionResults,
        problem: Standardised,
        penalty: str,
        standardize: bool,
        trace: Trace,
        chosen: PenalisedEstimate,
    ) -> None:
        super().__init__(
            held.model,
            held.nobs,
            penalty=penalty,
            alpha=chosen.alpha,
            L1_wt=problem.penalty.l1,
            llf=float(held._fit.loglike),
            convergence=chosen.convergence,
        )
        self._held, self._trace, self._free = held, trace, problem.free
        self._path = path_table(trace, problem, held._names)
        self._spread = problem.scale if standardize else None
        self._title = f"{held._title}, {penalty} penalty"

    @classmethod
    def of(cls, *arguments: Any) -> Any:
        """Gather what the engine found."""
        return cls(*arguments)

    @property
    def converged(self) -> bool:
        """Whether the fit reached its solution."""
        return self.convergence.converged

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each alpha that was tried, from the strongest penalty down."""
        return self._path.copy()

    @property
    def tuning(self) -> pd.DataFrame:
        """By alpha: the ``criterion``, its ``se`` if cross-validated, ``nonzero``, ``llf``."""
        found = self._tuning
        columns = {"criterion": found.values} | ({"se": found.errors} if found.folds else {})
        columns["nonzero"] = np.count_nonzero(self._path.loc[:, ~self._held._intercepts], axis=1)
        columns["llf"] = np.array([each.loglike for each in self._trace.estimates])
        return pd.DataFrame(columns, self._path.index.copy())

    @property
    def alpha_min(self) -> float:
        """The alpha at which the criterion is least."""
        return float(self._path.index[self._tuning.best])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose cross-validated deviance is within one SE of the least."""
        if not self._tuning.folds:
            raise ValueError("alpha was chosen by BIC, which has no standard error; see alpha_min.")
        return float(self._path.index[self._tuning.cautious])

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that the fit raised; the summary repeats them."""
        texts, trace, found = [], self._trace, self._trace.tuning
        if not self.converged:
            texts.append(
                f"The fit did not converge: {self.convergence.message}. Do not rely on these "
                "numbers; try a larger alpha."
            )
        if found is not None and found.failures:
            texts.append(
                f"Cross-validation left out {len(found.failures)} of {found.folds} folds, which "
                f"failed. {found.failures[0]}"
            )
        if trace.failed is not None and trace.is_still_falling:
            texts.append(f"{trace.early_end} A smaller alpha might have been better.")
        return (*self.model.design.warnings, *map(ConvergenceWarning, texts))

    def plot_path(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the coefficients against alpha, and return the matplotlib axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        """
        shown = self._path.set_axis(flat_names(self._held._names), axis=1)
        label = "Coefficient"
        if self._spread is not None:
            shown, label = shown * self._spread, "Coefficient per standard deviation"
        shown = shown.loc[:, ~self._held._intercepts]
        return paths.plot_path(shown, label, self.alpha, self._marks, ax)

    def plot_tuning(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the cross-validated deviance, or BIC, against alpha; return the matplotlib axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        """
        found = self._tuning
        label = f"Held-out {found.name}" if found.folds else found.name
        return paths.plot_tuning(self.tuning, label, self._marks, ax)

    def summary(self) -> Summary:
        """Return the penalty, how it was chosen and the non-zero coefficients, ready to print."""
        return summarise(self)

    @property
    def _tuning(self) -> Tuning:
        if self._trace.tuning is None:
            raise ValueError("alpha was given, so there was no search along a path; leave it out.")
        return self._trace.tuning

    @property
    def _marks(self) -> dict[str, float]:
        return {"min": self.alpha_min} | ({"1 SE": self.alpha_1se} if self._tuning.folds else {})
