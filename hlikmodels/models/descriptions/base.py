"""The description of any fit, which each kind of model adds to."""

from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from hlikmodels._typing import Ints
from hlikmodels.exceptions import HlikWarning
from hlikmodels.inference.reported import TESTS
from hlikmodels.models.descriptions import effects
from hlikmodels.reporting import cautions, report
from hlikmodels.reporting.description import Coefficients, Description, Fact, Layouts, Methods
from hlikmodels.reporting.document import Table
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results import tables
from hlikmodels.results.base import Results
from hlikmodels.results.labelled import LabelledFit

_MOST_EXPLAINED = 5
# Beyond this many multiplications, some tens of seconds, a summary does not refit for each column.
_REFIT_BUDGET = 3e11
R = TypeVar("R", bound=Results)


class Describer(Generic[R]):
    """Finds the parts of a `Description` one at a time, so that each caller pays for its own.

    ``fit()`` asks for `warnings`, ``report()`` for `methods` and `coefficients`, and only a
    summary for `description`, with its refits.
    """

    title: str
    ratio: str | None = None
    has_global_test = True
    has_firth = False  # whether Firth's penalty is a way out of separation

    def __init__(self, results: R, labelled: LabelledFit) -> None:
        self.results, self.labelled, self.model = results, labelled, labelled.model
        self.fit, self.inference = labelled.fit, labelled.inference
        self.advice = cautions.advice(self.fit.robust, self.inference.choice)
        self.set_up()

    def set_up(self) -> None:
        """Set the attributes that depend on the model; they must cost next to nothing."""

    @property
    def layouts(self) -> Layouts:
        return {}

    @property
    def description(self) -> Description:
        results, count = self.results, len(self.labelled.names)
        if refits := count * self.refit_cost() <= _REFIT_BUDGET:
            tests = results.tests()
        else:
            wald = {"df": 1, "wald": results.tvalues**2, "wald_p": self.inference.wald_pvalues}
            tests = pd.DataFrame(wald)
        return Description(
            title=self.title,
            ratio=self.ratio,
            facts=tuple(self.facts()),
            coefficients=self.coefficients,
            pvalues=results.pvalues.to_numpy(),
            tests=tests,
            joint_tests=self._joint_tests() if self.has_global_test else {},
            predictors=self._predictors(refits and self.inference.refits_scales),
            sections=tuple(self.sections()),
            remarks=tuple(self.remarks()),
            warnings=results.warnings,
            methods=self.methods,
        )

    @cached_property
    def coefficients(self) -> Coefficients:
        fit, inference = self.fit, self.inference
        return Coefficients(
            names=self.labelled.names,
            brief=self.brief_names,
            estimates=inference.estimates,
            errors=inference.errors,
            aliased=fit.aliased,
            separated=fit.separation != 0,
            testable=inference.testable,
            flagged=inference.flagged,
            refitted=inference.needs_likelihood & ~fit.aliased,
            corrected=inference.corrected,
            corrected_errors=inference.corrected_errors()[0],
            df=inference.denominator_df,
            correction=inference.small_sample.description,
            f_tests=self.f_tests,
            inference=inference.choice,
            converged=fit.convergence.converged,
            has_errors=not np.isnan(fit.covariance.diagonal()).all(),
            robust=bool(fit.robust),
            firth=bool(fit.firth),
        )

    @property
    def f_tests(self) -> tuple[str, ...]:
        if np.isfinite(self.fit.residual_df):
            return TESTS
        df = self.inference.wald_df(np.eye(len(self.labelled.names)))
        return ("wald",) if np.isfinite(df).any() else ()

    def refit_cost(self) -> float:
        """Roughly the multiplications that one refit takes."""
        return self.labelled.nobs * len(self.labelled.names) ** 2

    def facts(self) -> list[Fact]:
        results, facts = self.results, self.data_facts() + self.method_facts()
        criteria = f"{results.aic:.2f}, {results.bic:.2f}"
        return [*facts, ("Log-likelihood", f"{results.llf:.3f}"), ("AIC, BIC", criteria)]

    def data_facts(self) -> list[Fact]:
        return [("Rows", f"{self.labelled.nobs:,}")]

    def method_facts(self) -> list[Fact]:
        return [("Method", self._estimation(spelt_out=not self.fit.is_mixed))]

    def _estimation(self, spelt_out: bool) -> str:
        fit, name = self.fit, self.results.method
        if fit.is_restricted_gaussian and name != "EQL":
            name = "REML"
        text = report.method_in_words(name) if spelt_out else name
        return f"{text} ({fit.approximation})" if fit.is_mixed and fit.approximation else text

    def sections(self) -> list[Table]:
        if not (self.fit.is_mixed and self.fit.random.thetas):
            return []
        return [effects.table(self.model.layouts, self.fit, "Variance components")]

    def remarks(self) -> list[str]:
        return effects.remarks(self.labelled) if self.fit.is_mixed else []

    @property
    def methods(self) -> Methods:
        data = f"{self.labelled.nobs:,} observations"
        return Methods(report.with_article(self.title), data, self._estimation(spelt_out=True))

    @property
    def warnings(self) -> tuple[HlikWarning, ...]:
        fit, ended, found = self.fit, self.fit.convergence, []
        if not ended.converged:
            found.append(cautions.not_converged(ended.iterations, ended.message))
        if fit.aliased.any():
            found.append(cautions.aliased(list(self.brief_names[fit.aliased])))
        if (fit.separation != 0).any():
            found.append(self.separation_warning())
        misleading = np.flatnonzero(self.inference.flagged & (fit.separation == 0))
        if len(misleading) and ended.converged and not fit.firth:
            found.append(cautions.hauck_donner(self._with_evidence(misleading), self.advice))
        return tuple(found)

    def separation_warning(self) -> HlikWarning:
        signs = self.fit.separation
        lost = list(self.brief_names[np.isnan(signs)])
        return cautions.separation(signs, self._with_evidence, lost, self.advice, self.has_firth)

    def evidence(self, j: int) -> str:
        """Give the counts behind a warning on coefficient `j`."""
        return ""

    @cached_property
    def brief_names(self) -> np.ndarray:
        """Name the coefficients for a sentence: ``C(arm, Treatment("a"))[T.b]`` is ``arm[T.b]``."""
        full = names = flat_names(self.labelled.names)
        if self.labelled.design is not None:
            for call, column in self.labelled.design.recoded.items():
                names = [name.replace(f"{call}[", f"{column}[") for name in names]
        return np.array(names if len(set(names)) == len(names) else full)

    def _with_evidence(self, columns: Ints) -> list[str]:
        names = list(self.brief_names[columns])
        for k, text in enumerate(map(self.evidence, columns[:_MOST_EXPLAINED])):
            names[k] += text and f" ({text})"
        return names

    def _predictors(self, refits: bool) -> dict[str, pd.DataFrame]:
        """Test the coefficients of each further predictor that has a formula."""
        labelled, found = self.labelled if refits else self.labelled.plain, {}
        for name in labelled.design.predictors if labelled.design else ():
            if span := self.fit.parameters.blocks.get(name):
                table = tables.predictor_table(labelled, name, refits=refits).assign(df=1)
                if not refits:
                    table["wald"] = (table["estimate"] / table["se"]) ** 2
                    table["wald_p"] = table["p"]
                table["refitted"] = labelled.inference.whole.needs_likelihood[span]
                table["corrected"] = labelled.inference.whole.corrected[span]
                found[name] = table.drop(columns=["lower", "upper", "p"])
        return found

    def _joint_tests(self) -> dict[str, pd.DataFrame]:
        intercepts, found = self.labelled.intercepts, {}
        if intercepts.all():
            return {}
        terms = [term for term in self.labelled.terms if term.factors]
        if len(terms) > 1 and any(len(term.columns) > 1 for term in terms):
            found["Tests of terms"] = self._marked_tests("term").query("df > 1")
        label = "All but the intercept" if intercepts.any() else "All coefficients"
        found["Global tests"] = self._marked_tests("model").set_axis([label])
        return {title: tests for title, tests in found.items() if len(tests)}

    def _marked_tests(self, by: str) -> pd.DataFrame:
        """Mark the rows in which Wald's p-value allows for few clusters."""
        tests, plain = (tables.tests(each, by=by) for each in (self.labelled, self.labelled.plain))
        same = np.isclose(tests["wald_p"], plain["wald_p"], 1e-9, 0, equal_nan=True)
        return tests.assign(corrected=~same)
