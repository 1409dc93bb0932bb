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
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.formula import Term
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    unbounded_parts,
)
from hlikmodels.inference.profile import quick_intervals
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.contrasts import (
    Contrasts,
    JointTest,
    parse_hypothesis,
    two_sided,
    wald_limits,
)
from hlikmodels.results.reported import Reported
from hlikmodels.results.type_three import TypeThree


class Inferences(Reported):
    """The layer of `Results` that tests hypotheses, by Wald's statistic and by refits."""

    @property
    def pvalues(self) -> pd.Series:
        """The p-values to report: Wald's, unless those would mislead or `inference=` says so."""
        values, zero = self._wald_pvalues, partial(Hypothesis.zero, self._fit)
        columns = np.flatnonzero(self._needs_likelihood & ~self._fit.aliased).tolist()
        self._tester.prepare([zero([j]) for j in columns])
        for j in columns:
            test_statistics = self._tester.test(zero([j]))
            values[j] = self._small_sample.refit_pvalues(zero([j]), zero([]), test_statistics)[
                int(self._fit.robust)
            ]
        return self._series(values)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            By default the interval that goes with `pvalues`. "wald" is the plain one, from `bse`.
            "profile" inverts the LR test of `tests`, or under a sandwich its robust score test.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        method = choice("method", method, (None, "wald", "profile"))
        errors, df = (self._plain if method else self)._corrected_errors()
        limits = wald_limits(self.params.to_numpy(), errors, alpha, df)
        profiled = self._needs_likelihood if method is None else method == "profile"
        columns = np.flatnonzero(profiled & ~self._fit.aliased).tolist()
        self._profile([j for j in columns if (j, alpha) not in self._intervals], alpha)
        for j in columns:
            limits[j] = self._intervals[j, alpha]
        if self.converged and (failed := [j for j in columns if np.isnan(limits[j]).any()]):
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
        L, values, labels = self._parse(hypothesis)
        fit = self._fit
        unbounded = unbounded_parts(fit, L).any(axis=1)
        effect = self._combine(L)
        sd = np.where(unbounded, np.inf, np.sqrt(np.einsum("ij,jk,ik->i", L, fit.covariance, L)))
        sd, df = self._correct(L, sd)
        z = np.where(unbounded, 0, effect - values) / sd
        return Contrasts(df, *(pd.Series(x, labels) for x in (effect, sd, z, two_sided(z, df))))

    def wald_test(self, hypothesis: Any) -> JointTest:
        """Test linear restrictions jointly; `tests` adds the likelihood-ratio and score tests.

        Parameters
        ----------
        hypothesis : str, array_like, dict, Series, DataFrame or tuple
            As for `t_test`.
        """
        joint = Hypothesis.general(*self._parse(hypothesis)[:2])
        statistic, denominator = self._corrected_wald(joint) or self._plain_wald(joint)
        return JointTest(statistic, len(joint.L), denominator)

    @property
    def _testable(self) -> Bools:
        """The coefficients that could be 0."""
        return ~self._fit.aliased

    def _type_three(self, term: Term) -> Hypothesis:
        """Return SAS's Type III hypothesis of a term."""
        if not any(other.levels and other.factors >= term.factors for other in self._terms):
            return Hypothesis.zero(self._fit, list(term.columns))
        block, position = divmod(self._terms.index(term), len(self.model.design.terms))
        rows = self._estimable_functions[block].rows(position)
        L = np.kron(np.eye(1, len(self._estimable_functions), block), rows)
        return Hypothesis(L, np.zeros(len(L)))

    @cached_property
    def _estimable_functions(self) -> list[TypeThree]:
        """Those of the design, once for each cause that has its own coefficients."""
        design, baseline = self.model.design, self.model.response.shift_invariant
        blocks = self._fit.aliased.reshape(-1, len(design.names))
        return [TypeThree(design, aliased, baseline) for aliased in blocks]

    @property
    def _refit_cost(self) -> float:
        """Roughly the multiplications that one refit takes."""
        return self.nobs * len(self._names) ** 2

    @cached_property
    def _intervals(self) -> dict[tuple[int, float], tuple[float, float]]:
        return {}

    def _test_table(
        self, tested: Sequence[Hypothesis], labels: Any, given: Sequence[Hypothesis] = ()
    ) -> pd.DataFrame:
        """Test each hypothesis, in the model where the one `given` for it holds."""
        pairs = list(zip_longest(tested, given, fillvalue=Hypothesis.zero(self._fit, [])))
        self._tester.prepare([each for each, others in pairs if not len(others.L)])
        all_statistics = list(starmap(self._tester.test, progress(pairs, "Refitting")))
        pvalues = [
            self._pvalues(*pair, test_statistics)
            for pair, test_statistics in zip(pairs, all_statistics, strict=True)
        ]
        columns = {"df": np.array([test_statistics.df for test_statistics in all_statistics], int)}
        for k, name in enumerate(("wald", "lr", "score")):
            columns[name] = np.array(
                [getattr(test_statistics, name) for test_statistics in all_statistics], float
            )
            columns[f"{name}_p"] = np.array([each[k] for each in pvalues], float)
        return pd.DataFrame(columns, labels)

    def _profile(self, columns: list[int], alpha: float) -> None:
        profiles = list(map(self._small_sample.profile, columns))
        quick = np.full((len(columns), 2), np.nan)
        if columns and not self._fit.robust:
            critical = np.array([profile.critical(alpha) for profile in profiles])
            quick = quick_intervals(self._fit, np.array(columns), critical)
        for j, profile, ends in zip(progress(columns, "Profiling"), profiles, quick, strict=True):
            found = profile.interval(alpha) if np.isnan(ends).any() else tuple(ends)
            self._intervals[j, alpha] = found

    def _parse(self, hypothesis: Any) -> tuple[Floats, Floats, list[str]]:
        return parse_hypothesis(hypothesis, flat_names(self._names), self._fit.aliased)
