"""Tests and intervals for the coefficients of any model."""

from typing import Any

import pandas as pd

from hlikmodels.results import tables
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

    def cov_params(self, *, full: bool = False) -> pd.DataFrame:
        """Return the covariance matrix of the coefficients.

        Parameters
        ----------
        full : bool
            Add the other parameters: ``log(scale)`` or the coefficients of ``log(dispersion)``,
            then the variance components. One on a boundary has a variance of NaN.
        """
        return tables.cov_params(self._labelled, full)

    def conf_int(
        self, alpha: float = 0.05, method: str | None = None, *, predictor: str | None = None
    ) -> pd.DataFrame:
        """Return confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            By default the interval that goes with `pvalues`. "wald" is the plain one, from `bse`.
            "profile" inverts the LR test of `tests`, or under a sandwich its robust score test. It
            is also the default where Wald's interval would cross a bound of a user's parameter.
        predictor : {"dispersion", "scale"}, optional
            Take the coefficients of the log dispersion or the log scale, not those of the mean.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        return tables.conf_int(self._labelled, alpha, method, predictor)

    def tests(
        self,
        hypothesis: Any = None,
        *,
        by: str = "coefficient",
        type: int = 2,
        predictor: str | None = None,
    ) -> pd.DataFrame:
        """Return Wald, likelihood-ratio and score tests side by side.

        The last two come from constrained refits, by maximum likelihood if there are random
        effects, but by the fit's own method for a hypothesis on scales or dispersions alone. The
        statistics are R's. Unless ``inference="wald"``, the p-values allow for few clusters, and
        under a sandwich the LR's allows for the design effect.

        Parameters
        ----------
        hypothesis : str, optional
            Restrictions to test jointly, as for `wald_test`, in place of the tests of `by`.
        by : {"coefficient", "term", "model"}
            Test each coefficient, each term, or all but the intercept together.
        type : {2, 3}
            Type 2 tests a term without the interactions that contain it. Type 3 is SAS's: beside
            them, averaged equally over the levels of the other factors.
        predictor : {"dispersion", "scale"}, optional
            Test the coefficients or terms of the log dispersion or the log scale.

        Returns
        -------
        DataFrame
            Columns ``df, wald, wald_p, lr, lr_p, score, score_p``; the statistics are chi-squares.
            Where a dispersion is estimated, a statistic over its df is referred to F.
        """
        return tables.tests(self._labelled, hypothesis, by, type, predictor)

    def t_test(self, hypothesis: Any) -> Contrasts:
        """Estimate and test linear combinations of the parameters, one at a time.

        Parameters
        ----------
        hypothesis : str, array_like, dict, Series, DataFrame or tuple
            Such as ``"sex = 0, age = ph.ecog"``; or weights L; or ``(L, values)``. A dict, a
            Series or a DataFrame's columns name the coefficients, and the others have weight 0.
            Any parameter of ``cov_params(full=True)`` may be named, as in ``"log(scale) = 0"``.
        """
        return tables.t_test(self._labelled, hypothesis)

    def wald_test(self, hypothesis: Any) -> JointTest:
        """Test linear restrictions jointly; `tests` adds the likelihood-ratio and score tests.

        Parameters
        ----------
        hypothesis : str, array_like, dict, Series, DataFrame or tuple
            As for `t_test`.
        """
        return tables.wald_test(self._labelled, hypothesis)
