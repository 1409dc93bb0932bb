"""Tests and intervals for the coefficients of any model."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice, whole_number
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.inference.hypotheses import (
    Hypothesis,
)
from hlikmodels.inference.wald import two_sided
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.contrasts import Contrasts, JointTest
from hlikmodels.results.estimates import Estimates


class Inferences(Estimates):
    """The layer of `Results` that tests hypotheses, by Wald's statistic and by refits."""

    @property
    def denominator_df(self) -> pd.Series:
        """The degrees of freedom of the t or F distribution behind `pvalues` and `conf_int`.

        They are infinite for the normal one, and 0 where no cluster is left for a test.
        """
        return self._labelled.series(self._labelled.inference.denominator_df)

    @property
    def pvalues(self) -> pd.Series:
        """The p-values to report: Wald's, unless those would mislead or `inference=` says so."""
        return self._labelled.series(self._labelled.inference.pvalues)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            By default the interval that goes with `pvalues`. "wald" is the plain one, from `bse`.
            "profile" inverts the LR test of `tests`, or under a sandwich its robust score test. It
            is also the default where Wald's interval would cross a bound of a user's parameter.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        method = choice("method", method, (None, "wald", "profile"))
        limits, profiled = self._labelled.inference.limits(alpha, method)
        if self.converged and (failed := profiled & np.isnan(limits).any(axis=1)).any():
            names = listing(np.array(flat_names(self._names))[failed])
            warn(ConvergenceWarning(f"A profile limit of {names} is NaN, as its refits failed."))
        return pd.DataFrame(limits, self._names.copy(), ["lower", "upper"])

    def tests(
        self, hypothesis: Any = None, *, by: str = "coefficient", type: int = 2
    ) -> pd.DataFrame:
        """Return Wald, likelihood-ratio and score tests side by side.

        The last two come from constrained refits, by maximum likelihood if there are random
        effects. The statistics are R's. Unless ``inference="wald"``, the p-values allow for few
        clusters, and under a sandwich the LR's allows for the design effect.

        Parameters
        ----------
        hypothesis : str, optional
            Restrictions to test jointly, as for `wald_test`, in place of the tests of `by`.
        by : {"coefficient", "term", "model"}
            Test each coefficient, each term, or all but the intercept together.
        type : {2, 3}
            Type 2 tests a term without the interactions that contain it. Type 3 is SAS's: beside
            them, averaged equally over the levels of the other factors.

        Returns
        -------
        DataFrame
            Columns ``df, wald, wald_p, lr, lr_p, score, score_p``; the statistics are chi-squares.
            Where a dispersion is estimated, a statistic over its df is referred to an F law.
        """
        by = choice("by", by, ("coefficient", "term", "model"))
        whole_number("type", type, 2, 3)
        zero = partial(Hypothesis.zero, self._fit)
        given: list[Hypothesis] = []
        if hypothesis is not None:
            if by != "coefficient":
                raise ValueError("Give either a hypothesis or by=, not both.")
            L, values, parts = self._parse(hypothesis)
            tested, labels = [Hypothesis.general(L, values)], [", ".join(parts)]
        elif by == "coefficient":
            self._corrected_errors()  # which screens them all in one pass over the rows
            tested, labels = [zero([j]) for j in range(len(self._names))], self._names.copy()
        elif by == "model":
            tested, labels = [zero(list(np.flatnonzero(~self._intercepts)))], ["model"]
        else:
            terms = [term for term in self._terms if term.factors]
            labels = [term.name for term in terms]
            if type == 3:
                tested = list(map(self._type_three, terms))
            else:
                tested = [zero(list(term.columns)) for term in terms]
                above = ([t for t in terms if t.factors > term.factors] for term in terms)
                given = [zero([j for t in each for j in t.columns]) for each in above]
        return self._test_table(tested, labels, given)

    def t_test(self, hypothesis: Any) -> Contrasts:
        """Estimate and test linear combinations of the coefficients, one at a time.

        Parameters
        ----------
        hypothesis : str, array_like, dict, Series, DataFrame or tuple
            Such as ``"sex = 0, age = ph.ecog"``; or weights L; or ``(L, values)``. A dict, a
            Series or a DataFrame's columns name the coefficients, and the others have weight 0.
        """
        L, values, labels = self._labelled.parse(hypothesis)
        effect, sd, z, df = self._labelled.inference.contrasts(L, values)
        return Contrasts(df, *(pd.Series(x, labels) for x in (effect, sd, z, two_sided(z, df))))

    def wald_test(self, hypothesis: Any) -> JointTest:
        """Test linear restrictions jointly; `tests` adds the likelihood-ratio and score tests.

        Parameters
        ----------
        hypothesis : str, array_like, dict, Series, DataFrame or tuple
            As for `t_test`.
        """
        joint = Hypothesis.general(*self._parse(hypothesis)[:2])
        statistic, denominator = self._labelled.inference.wald(joint)
        return JointTest(statistic, len(joint.L), denominator)

    @property
    def _refit_cost(self) -> float:
        """Roughly the multiplications that one refit takes."""
        return self.nobs * len(self._names) ** 2
