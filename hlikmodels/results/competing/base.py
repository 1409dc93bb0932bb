"""What every regression of competing risks offers: plots of incidence, and model-free curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels.formula import Design, Grouping
from hlikmodels.formula.values import first_few, label
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.reporting.plots.curves import MOST_CURVES
from hlikmodels.results.regression import Predicting
from hlikmodels.results.survfit.model import SurvFitResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Causes(Predicting):
    """A base of the results of `CompetingRisks`."""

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
        design = self.model.design
        if self.model.n_unknown:
            raise ValueError(
                "Some causes are imputed, which these curves would take as known. Use "
                "cumulative_incidence(), or SurvFit, where the unknown cause has its own curve."
            )
        groups = None if by is None else _grouping(design, by)
        if groups is not None:
            names = [f"{by}={label(x).removeprefix(f'{by}=')}" for x in groups.levels]
            groups = replace(groups, levels=pd.Index(names))
        formula = f"{design.recipe.reader.node.text} ~ {by or 1}"
        plain = replace(design, formula=formula, groups=groups, strata=None, warnings=())
        return SurvFitResults(self.model, plain)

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
        by = choice("by", by, ("term", "coefficient"))
        design, count = self.model.design, len(self.model.causes)
        if count < 2 or not design.names:
            raise ValueError("The test needs covariates and the hazards of two or more causes.")
        groups = [(term.name, list(term.columns)) for term in design.terms]
        if by == "coefficient":
            groups = [(name, [j]) for j, name in enumerate(design.names)]
        p, identity = len(design.names), np.eye(len(self._names))
        estimable, hypotheses = ~self._fit.aliased.reshape(count, p), {}
        for name, columns in [*groups, ("GLOBAL", list(range(p)))]:
            places = [j + p * np.flatnonzero(estimable[:, j]) for j in columns]
            L = np.vstack([np.diff(identity[each], axis=0) for each in places])
            hypotheses[name] = Hypothesis(L, np.zeros(len(L)))
        return self._test_table(list(hypotheses.values()), list(hypotheses))


def _grouping(design: Design, by: str) -> Grouping:
    """Recover a variable's groups from the columns that it gave."""
    named = {g.name: g for g in (design.strata, *(term.group for term in design.random)) if g}
    terms = {term.name: term for term in design.terms if len(term.factors) == 1}
    if by in terms:
        term = terms[by]
        X = design.X[:, term.columns]
        if not term.levels and X.shape[1] == 1:
            values, codes = np.unique(X[:, 0], return_inverse=True)
            if len(values) <= MOST_CURVES:
                return Grouping(by, codes, pd.Index(values))
        elif term.levels and all(design.conditions[j] for j in term.columns):
            [levels] = term.levels.values()
            return Grouping(by, (X @ np.arange(1, len(levels))).astype(np.intp), pd.Index(levels))
        raise ValueError(f"{by} is not coded as a few groups. Make them, and use SurvFit.")
    if by not in named:
        raise ValueError(
            f"by={by!r} is not among the model's variables ({first_few([*terms, *named], 12)}). "
            "SurvFit takes any column."
        )
    return named[by]
