"""The description of a likelihood that the user wrote."""

from collections.abc import Iterator

import numpy as np

from hlikmodels._typing import Bools
from hlikmodels.inference.bounded import FAR, far_from_zero
from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting.description import Fact
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.base import Results


class UserDescriber(Describer[Results]):
    """Adds what the parameters' bounds mean for their tests."""

    has_global_test = False

    def set_up(self) -> None:
        self.title = "Custom likelihood" + " with random effects" * self.fit.is_mixed

    def refit_cost(self) -> float:
        nobs, count = self.labelled.nobs, len(self.labelled.names)
        if self.fit.is_mixed:
            return 1e5 * nobs * count**2
        # At worst some ten Hessians, whose calls cost thousands of multiplications per argument.
        calls = 20 * (len(self.fit.user.differences.colours) + 2) ** 2
        return calls * (300 * nobs + 10_000 * len(self.labelled.terms)) + 1000 * count**3

    @property
    def worth_refits(self) -> Bools:
        return ~far_from_zero(self.inference) | self.inference.needs_likelihood

    def method_facts(self) -> list[Fact]:
        if self.fit.is_mixed:
            return super().method_facts()
        function = self.fit.user.function
        supplied = {"gradient": function.gradient, "hessian": function.hessian}
        given = listing(name for name, each in supplied.items() if each)
        derivatives = f"{given} supplied and checked" if given else "numerical"
        return [*super().method_facts(), ("Derivatives", derivatives)]

    def separation_in_words(self) -> str:
        endless = self.results.params[self.fit.separation != 0]
        limits = endless.map(lambda x: "undetermined" if np.isnan(x) else f"{x:+}")
        return (
            "The likelihood keeps rising, so there is no finite estimate: "
            f"{listing(f'{name} is {limit}' for name, limit in limits.items())}. Wald's p-value "
            f"of 1 does NOT mean that there is no effect. {self.advice}"
        )

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        names, testable = self.labelled.names, self.inference.testable
        if self.inference.tester.lacked_information:
            yield (
                "A score test is NaN where the observed information is not positive definite under "
                "the hypothesis, and the rows are too few to estimate it. Use the LR test."
            )
        if (far := ~self.worth_refits).any():
            yield (
                f"0 is over {FAR} standard errors from {listing(names[far])}, so the summary "
                "does not refit there. If 0 has a meaning, tests() gives its LR and score tests."
            )
        if not testable.all():
            yield (
                f"0 is not a possible value of {listing(names[~testable])}, so there is no test "
                f"of it. Test another with tests('{names[~testable][0]} = ...')."
            )
        if (edge := testable & (self.fit.parameters.bounds[: len(names)] == 0).any(axis=1)).any():
            yield (
                f"0 is a bound of {listing(names[edge])}, so its LR p-value is conservative: about "
                "twice too large."
            )
        if (boundary := self.fit.parameters.boundary[: len(names)]).any():
            yield (
                f"The estimate of {listing(names[boundary])} is on a bound, so it has no standard "
                "error or Wald test. The other standard errors take it as known."
            )
