"""Results of a likelihood that the user wrote."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.surfaces.base import Surface, UserSurface
from hlikmodels.engine.user.bounded import feasible
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.engine.user.mixed_fit import UserMixedFit
from hlikmodels.exceptions import HlikWarning, SeparationWarning
from hlikmodels.formula import Term
from hlikmodels.inference.hauck_donner import hauck_donner
from hlikmodels.inference.hypotheses import Hypothesis, Tester, TestStatistics
from hlikmodels.reporting import cautions
from hlikmodels.reporting.document import Block, Note
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.base import Results
from hlikmodels.results.contrasts import Contrasts, wald_limits
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.user import UserReplica
from hlikmodels.results.variances import VarianceResults


class _BoundedTester(Tester):
    """Gives no test of an impossible value, and no Wald test of an estimate on a bound."""

    fit: UserFit | UserMixedFit
    lacked_information = False  # for some score test

    @numerics
    def is_possible(self, hypothesis: Hypothesis) -> bool:
        fit, L = self.fit, hypothesis.L
        scales = np.array([fit.stride(j) if used else 1 for j, used in enumerate(np.abs(L).sum(0))])
        scales = np.where(scales > 0, scales, 1)
        x = feasible(fit.coefficients, L, hypothesis.values, scales, fit.function.domain)
        return x is not None and not fit.is_singular(x)

    def test(self, hypothesis: Hypothesis, given: Hypothesis | None = None) -> TestStatistics:
        if len(hypothesis.L) and not self.is_possible(hypothesis):
            return TestStatistics(len(hypothesis.L), np.nan, np.nan, np.nan)
        test_statistics = super().test(hypothesis, given)
        self.lacked_information |= bool(
            np.isnan(test_statistics.score) and np.isfinite(test_statistics.lr)
        )
        return test_statistics


class UserResults(Results):
    """What the results of `Likelihood` and `HLikelihood` share: parameters with bounds."""

    _fit: UserFit | UserMixedFit
    _has_global_test = False

    def __init__(self, model: Any, fit: UserFit | UserMixedFit) -> None:
        function, terms = fit.function, []
        for name, place in function.places.items():
            columns = range(np.min(place), np.max(place) + 1)
            terms.append(Term(name, columns, frozenset([name]), {}))
        super().__init__(model, fit, pd.Index(function.names), terms, function.n)

    @property
    def boundary(self) -> pd.Series:
        """Whether each estimate is on one of its bounds, where it has no standard error."""
        return pd.Series(self._fit.boundary.copy(), self._names.copy())

    @property
    def bse(self) -> pd.Series:
        """The standard errors: infinite for an infinite estimate, and NaN on a bound."""
        return super().bse.mask(self._fit.boundary)

    @property
    def tvalues(self) -> pd.Series:
        """Each estimate over its standard error; NaN for a parameter that cannot be 0."""
        return super().tvalues.where(self._testable)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return confidence intervals, which by default stay within the bounds.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald", "profile"}, optional
            By default Wald's interval, but the profile likelihood's where Wald's would mislead or
            would cross a bound.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        limits = super().conf_int(alpha, method)
        if method is None and self._inference == "auto":
            for j in np.flatnonzero(self._crosses_bound(alpha) & ~self._needs_likelihood).tolist():
                limits.iloc[j] = self._small_sample.profile(j).interval(alpha)
        return limits

    def t_test(self, hypothesis: Any) -> Contrasts:
        """Estimate and test linear combinations of the parameters, one at a time."""
        L, _, labels = self._parse(hypothesis)
        for k in np.flatnonzero(L[:, self._fit.boundary].any(axis=1)):
            raise ValueError(
                f"{labels[k]} involves an estimate on a bound, which has no standard error. Use "
                "tests() for the likelihood-ratio test."
            )
        return super().t_test(hypothesis)

    def _parse(self, hypothesis: Any) -> tuple[Floats, Floats, list[str]]:
        L, values, labels = super()._parse(hypothesis)
        for k, label in enumerate(labels):
            if L[k].any() and not self._tester.is_possible(Hypothesis(L[[k]], values[[k]])):
                raise ValueError(f"The hypothesis {label} lies outside the parameters' bounds.")
        return L, values, labels

    def _crosses_bound(self, alpha: float) -> Bools:
        errors, df = self._corrected_errors()
        lower, upper = wald_limits(self.params.to_numpy(), errors, alpha, df).T
        domain = self._fit.function.domain
        return self._fit.boundary | (lower < domain.lower) | (upper > domain.upper)

    @cached_property
    def _tester(self) -> _BoundedTester:
        return _BoundedTester(self._fit)

    @cached_property
    @numerics
    def _testable(self) -> Bools:
        fit = self._fit
        possible = (fit.function.domain.lower <= 0) & (fit.function.domain.upper >= 0)
        for j in np.flatnonzero(possible):
            possible[j] = not fit.is_singular(fit.coefficients * (np.arange(len(possible)) != j))
        return possible

    @cached_property
    def _flagged(self) -> Bools:
        return hauck_donner(self._fit, ~self._testable)

    @property
    def _wald_misleads(self) -> Bools:
        return self._flagged | self._crosses_bound(0.05)

    def _warnings(self) -> list[HlikWarning]:
        found = [w for w in cautions.about_estimates(self) if not isinstance(w, SeparationWarning)]
        if (endless := self._fit.separation != 0).any():
            limits = self.params[endless].map(lambda x: "undetermined" if np.isnan(x) else f"{x:+}")
            found.append(
                SeparationWarning(
                    "The likelihood keeps rising, so there is no finite estimate: "
                    f"{listing(f'{name} is {limit}' for name, limit in limits.items())}. Wald's "
                    "p-value of 1 does NOT mean that there is no effect. " + cautions.advice(self)
                )
            )
        return found

    def _sections(self) -> list[Block]:
        sections = super()._sections()
        if self._tester.lacked_information:
            text = (
                "A score test is NaN where the observed information is not positive definite under "
                "the hypothesis, and the rows are too few to estimate it. Use the LR test."
            )
            sections.append(Note(text))
        return sections

    def _remarks(self) -> list[str]:
        remarks, names, domain = super()._remarks(), self._names, self._fit.function.domain
        if not self._testable.all():
            remarks.append(
                f"0 is not a possible value of {listing(names[~self._testable])}, so there is no "
                f"test of it. Test another with tests('{names[~self._testable][0]} = ...')."
            )
        if (edge := self._testable & ((domain.lower == 0) | (domain.upper == 0))).any():
            remarks.append(
                f"0 is a bound of {listing(names[edge])}, so its LR p-value is conservative: about "
                "twice too large."
            )
        if self._fit.boundary.any():
            remarks.append(
                f"The estimate of {listing(names[self._fit.boundary])} is on a bound, so it has no "
                "standard error or Wald test. The other standard errors take it as known."
            )
        return remarks


class LikelihoodResults(UserResults):
    """A fitted `Likelihood`."""

    _fit: UserFit
    _title = "Custom likelihood"

    def _build_surface(self) -> Surface:
        return UserSurface(self._fit)

    def _replica(self) -> Replica:
        return UserReplica(self._fit)

    def _method_facts(self) -> list[tuple[str, str]]:
        supplied = {"gradient": self._fit.function.gradient, "hessian": self._fit.function.hessian}
        given = listing(name for name, function in supplied.items() if function)
        derivatives = f"{given} supplied and checked" if given else "numerical"
        return [*super()._method_facts(), ("Derivatives", derivatives)]

    @property
    def _refit_cost(self) -> float:
        # At worst some ten Hessians, whose calls cost thousands of multiplications per argument.
        calls = 20 * (len(self._fit.differences.colours) + 2) ** 2
        arguments = len(self._fit.function.places)
        return calls * (300 * self.nobs + 10_000 * arguments) + 1000 * len(self._names) ** 3


class HLikelihoodResults(UserResults, VarianceResults):
    """A fitted `HLikelihood`."""

    _fit: UserMixedFit
    _title = "Custom likelihood with random effects"

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        model = self._fit.model
        return super().information_criteria + np.array([0, 0, 2 * (model.p - model.mean_size)])

    @property
    def _sample_size(self) -> float:
        """PROC NLMIXED counts the groups."""
        return len(self._layouts[0].levels) if self.model.convention == "sas" else self.nobs

    def _replica(self) -> NoReturn:
        raise ValueError(
            "An HLikelihood holds its data inside your function, so they can be neither drawn nor "
            "resampled. Give hm.study() a function that does so and builds the model."
        )

    @property
    def _refit_cost(self) -> float:
        return 1e5 * self.nobs * len(self._names) ** 2
