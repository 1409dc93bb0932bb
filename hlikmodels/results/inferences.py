"""Tests and intervals for the coefficients of any model."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import starmap, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice, whole_number
from hlikmodels._progress import progress
from hlikmodels._typing import Bools, Floats
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    Tester,
    Trio,
    joint_df,
    tail,
    unbounded_parts,
    wald_statistic,
)
from hlikmodels.inference.profile import Profile, quick_intervals
from hlikmodels.results.contrasts import (
    Contrasts,
    JointTest,
    parse_hypothesis,
    two_sided,
    wald_limits,
)
from hlikmodels.results.estimates import Estimates
from hlikmodels.results.reporting.formatting import flat_names


class Inferences(Estimates):
    """The layer of `Results` that tests hypotheses, by Wald's statistic and by refits."""

    @property
    def pvalues(self) -> pd.Series:
        """Wald's p-values, but the likelihood ratio's where Wald's would mislead."""
        values = two_sided(self.tvalues.to_numpy(), self._wald_df(np.eye(len(self._names))))
        for j in np.flatnonzero(self._needs_likelihood).tolist():
            zero = Hypothesis.zero(self._fit, [j])
            trio = self._tester.test(zero)
            values[j] = tail(trio.lr, 1, self._denominators(zero, trio)[1])
        return self._series(values)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            By default Wald's interval, but the profile likelihood's where Wald's would mislead.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        method = choice("method", method, (None, "wald", "profile"))
        df = self._wald_df(np.eye(len(self._names)))
        limits = wald_limits(self.params.to_numpy(), self.bse.to_numpy(), alpha, df)
        profiled = self._needs_likelihood if method is None else method == "profile"
        columns = np.flatnonzero(profiled & ~self._fit.aliased).tolist()
        self._profile([j for j in columns if (j, alpha) not in self._intervals], alpha)
        for j in columns:
            limits[j] = self._intervals[j, alpha]
        return pd.DataFrame(limits, self._names.copy(), ["lower", "upper"])

    def tests(
        self, hypothesis: Any = None, *, by: str = "coefficient", type: int = 2
    ) -> pd.DataFrame:
        """Return Wald, likelihood-ratio and score tests side by side.

        The last two come from constrained refits, by maximum likelihood if there are random
        effects. With a sandwich covariance, Wald and score are robust and LR assumes independence.

        Parameters
        ----------
        hypothesis : str, optional
            Restrictions to test jointly, as for `wald_test`, in place of the tests of `by`.
        by : {"coefficient", "term", "model"}
            Test each coefficient, each term, or all but the intercept together.
        type : {2, 3}
            Type 2 tests a term without the interactions that contain it; type 3 beside them.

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
            tested, labels = [zero([j]) for j in range(len(self._names))], self._names.copy()
        elif by == "model":
            tested, labels = [zero(list(np.flatnonzero(~self._intercepts)))], ["model"]
        else:
            terms = [term for term in self._terms if term.factors]
            tested, labels = [zero(list(t.columns)) for t in terms], [t.name for t in terms]
            for term in terms if type == 2 else ():
                given.append(
                    zero([j for t in terms if t.factors > term.factors for j in t.columns])
                )
        return self._test_table(tested, labels, given)

    def t_test(self, hypothesis: Any) -> Contrasts:
        """Estimate and test linear combinations of the coefficients, one at a time.

        Parameters
        ----------
        hypothesis : str, array_like or tuple
            Such as ``"sex = 0, age = ph.ecog"``; or a matrix L; or ``(L, values)``.
        """
        L, values, labels = self._parse(hypothesis)
        fit, df = self._fit, self._wald_df(L)
        unbounded = unbounded_parts(fit, L).any(axis=1)
        effect = self._combine(L)
        sd = np.where(unbounded, np.inf, np.sqrt(np.einsum("ij,jk,ik->i", L, fit.covariance, L)))
        z = np.where(unbounded, 0, effect - values) / sd
        return Contrasts(df, *(pd.Series(x, labels) for x in (effect, sd, z, two_sided(z, df))))

    def wald_test(self, hypothesis: Any) -> JointTest:
        """Test linear restrictions jointly; `tests` adds the likelihood-ratio and score tests.

        Parameters
        ----------
        hypothesis : str, array_like or tuple
            Such as ``"sex = 0, age = ph.ecog"``; or a matrix L; or ``(L, values)``.
        """
        joint = Hypothesis.general(*self._parse(hypothesis)[:2])
        denominator = joint_df(self._fit, joint.L, self._wald_df)
        return JointTest(wald_statistic(self._fit, joint), len(joint.L), denominator)

    def _wald_df(self, L: Floats) -> Floats:
        """Return the degrees of freedom of the t statistic of each row of L."""
        return np.full(len(L), np.inf)

    @property
    def _needs_likelihood(self) -> Bools:
        """The coefficients whose default p-value and interval come from the likelihood ratio."""
        return self._flagged | self._fit.firth

    @property
    def _testable(self) -> Bools:
        """The coefficients that could be 0."""
        return ~self._fit.aliased

    def _denominators(self, hypothesis: Hypothesis, trio: Trio) -> tuple[float, float, float]:
        """Return the denominator df of the Wald, LR and score tests; infinite for chi-square."""
        residual = self._fit.residual_df
        return joint_df(self._fit, hypothesis.L, self._wald_df), residual, residual

    @property
    def _refit_cost(self) -> float:
        """Roughly the multiplications that one refit takes."""
        return self.nobs * len(self._names) ** 2

    @cached_property
    def _tester(self) -> Tester:
        return Tester(self._fit)

    @cached_property
    def _intervals(self) -> dict[tuple[int, float], tuple[float, float]]:
        return {}

    def _test_table(
        self, tested: Sequence[Hypothesis], labels: Any, given: Sequence[Hypothesis] = ()
    ) -> pd.DataFrame:
        """Test each hypothesis, in the model where the one `given` for it holds."""
        pairs = list(zip_longest(tested, given, fillvalue=Hypothesis.zero(self._fit, [])))
        self._tester.prepare([each for each, others in pairs if not len(others.L)])
        trios = list(starmap(self._tester.test, progress(pairs, "Refitting")))
        denominators = np.reshape(list(map(self._denominators, tested, trios)), (-1, 3))
        statistics = np.reshape([(trio.wald, trio.lr, trio.score) for trio in trios], (-1, 3))
        columns = {"df": np.array([trio.df for trio in trios], int)}
        for k, name in enumerate(("wald", "lr", "score")):
            columns[name] = statistics[:, k]
            columns[f"{name}_p"] = tail(statistics[:, k], columns["df"], denominators[:, k])
        return pd.DataFrame(columns, labels)

    def _profile(self, columns: list[int], alpha: float) -> None:
        if not columns:
            return
        quick = quick_intervals(self._fit, np.array(columns), alpha)
        for j, ends in zip(progress(columns, "Profiling"), quick, strict=True):
            found = Profile(self._fit, j).interval(alpha) if np.isnan(ends).any() else tuple(ends)
            self._intervals[j, alpha] = found

    def _parse(self, hypothesis: Any) -> tuple[Floats, Floats, list[str]]:
        return parse_hypothesis(hypothesis, flat_names(self._names), self._fit.aliased)
