"""Results of a likelihood that the user wrote."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels.engine.surfaces.base import Surface, UserSurface
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.engine.user.mixed_fit import UserMixedFit
from hlikmodels.exceptions import HlikWarning, SeparationWarning
from hlikmodels.formula import Term
from hlikmodels.inference.bounded import BoundedInference
from hlikmodels.reporting import cautions
from hlikmodels.reporting.document import Block, Note
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.base import Results
from hlikmodels.results.contrasts import Contrasts
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.user import UserReplica
from hlikmodels.results.variances import VarianceResults


class UserResults(Results):
    """What the results of `Likelihood` and `HLikelihood` share: parameters with bounds."""

    _fit: UserFit | UserMixedFit
    _has_global_test = False

    def __init__(self, model: Any, fit: UserFit | UserMixedFit, inference: str) -> None:
        function, terms = fit.function, []
        for name, place in function.places.items():
            columns = range(np.min(place), np.max(place) + 1)
            terms.append(Term(name, columns, frozenset([name]), {}))
        names, chosen = pd.Index(function.names), BoundedInference(fit, inference)
        super().__init__(LabelledFit(model, chosen, names, tuple(terms), function.n))

    @property
    def boundary(self) -> pd.Series:
        """Whether each estimate is on one of its bounds, where it has no standard error."""
        return pd.Series(self._fit.boundary.copy(), self._names.copy())

    def t_test(self, hypothesis: Any) -> Contrasts:
        """Estimate and test linear combinations of the parameters, one at a time."""
        L, _, labels = self._parse(hypothesis)
        for k in np.flatnonzero(L[:, self._fit.boundary].any(axis=1)):
            raise ValueError(
                f"{labels[k]} involves an estimate on a bound, which has no standard error. Use "
                "tests() for the likelihood-ratio test."
            )
        return super().t_test(hypothesis)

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
