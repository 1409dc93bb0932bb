"""The standard summary of any fit."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels._version import __version__
from hlikmodels.results.contrasts import two_sided
from hlikmodels.results.reporting import formatting as fmt
from hlikmodels.results.reporting.cautions import brief_names
from hlikmodels.results.reporting.document import Block, Facts, Note, Summary, Table
from hlikmodels.results.reporting.formatting import listing

if TYPE_CHECKING:
    from hlikmodels.results.fitted import Warned
    from hlikmodels.results.reporting.presentation import Presentation

_TESTS = {"wald": "Wald", "lr": "Likelihood ratio", "score": "Score"}
# Beyond this many multiplications, some tens of seconds, a summary does not refit for each column.
_REFIT_BUDGET = 3e11


def standard(results: "Presentation", alpha: float) -> Summary:
    """Lay out facts, coefficients, tests, the model's own sections, then notes and warnings."""
    blocks: list[Block] = [Facts([*results._facts(), ("Version", f"hlikmodels {__version__}")])]
    remarks = results._remarks()
    if len(results._names):
        refit_each = len(results._names) * results._refit_cost <= _REFIT_BUDGET
        tests = results.tests() if refit_each else _wald_only(results)
        blocks.append(Table(_coefficients(results, tests, alpha), "Coefficients"))
        remarks = _reading_notes(results, tests) + remarks
        if not refit_each:
            remarks.append(
                "Likelihood-ratio and score tests of so many coefficients take long; tests() "
                "gives them."
            )
    if results._has_global_test and not results._intercepts.all():
        terms = [term for term in results._terms if term.factors]
        if len(terms) > 1 and any(len(term.columns) > 1 for term in terms):
            by_term = results.tests(by="term")
            if (several := by_term["df"] > 1).any():
                blocks.append(_joint_table(results, by_term[several], "Tests of terms"))
        label = "All but the intercept" if results._intercepts.any() else "All coefficients"
        together = results.tests(by="model").set_axis([label])
        blocks.append(_joint_table(results, together, "Global tests"))
    blocks += results._sections()
    return Summary(results._heading, blocks + closing_notes(results, remarks))


def closing_notes(results: "Warned", remarks: Iterable[str] = ()) -> list[Block]:
    """Return remarks, then the warnings, which every layout prints."""
    notes: list[Block] = [Note(text) for text in remarks]
    return notes + [Note(str(warning), warning=True) for warning in results.warnings]


def _joint_table(results: "Presentation", tests: pd.DataFrame, title: str) -> Table:
    cells = {("", "df"): tests["df"].astype(str), **_test_cells(results, tests, _TESTS)}
    return Table(pd.DataFrame(cells), title)


def _wald_only(results: "Presentation") -> pd.DataFrame:
    z, df = results.tvalues, results._wald_df(np.eye(len(results._names)))
    return pd.DataFrame({"df": 1, "wald": z**2, "wald_p": two_sided(z.to_numpy(), df)})


def _coefficients(results: "Presentation", tests: pd.DataFrame, alpha: float) -> pd.DataFrame:
    params, limits = results.params.to_numpy(), results.conf_int(alpha).to_numpy()
    estimates = fmt.column(params)
    for j in np.flatnonzero(np.isnan(params)):
        estimates[j] = "aliased" if results._fit.aliased[j] else "undetermined"
    cells = {("", "coef"): estimates, ("", "SE"): fmt.column(results.bse)}
    if results._ratio:
        with np.errstate(over="ignore"):
            cells["", results._ratio] = [_ratio(x) for x in np.exp(params)]
            ends = [[_ratio(x) for x in column] for column in np.exp(limits.T)]
    else:
        both = fmt.column(limits.T.ravel())
        ends = [both[: len(params)], both[len(params) :]]
    marks = np.where(results._needs_likelihood, "*", " " if results._needs_likelihood.any() else "")
    intervals = [f"({a}, {b}){mark}" for a, b, mark in zip(*ends, marks, strict=True)]
    cells["", f"{100 * (1 - alpha):g}% CI"] = intervals
    cells |= _test_cells(results, tests, _TESTS | {"lr": "LR"})
    table = pd.DataFrame(cells, results._names)
    table.iloc[results._fit.aliased, 1:] = ""
    return table


def _ratio(x: float) -> str:
    return f"{x:.3f}" if 0.01 <= x < 10 else fmt.number(x, 4 if 10 <= x < 1e5 else 2)


def _test_cells(
    results: "Presentation", tests: pd.DataFrame, labels: dict[str, str]
) -> dict[tuple[str, str], list[str]]:
    """Head each statistic by the law that gives its p-value."""
    cells = {}
    for name, label in labels.items():
        if name not in tests:
            continue
        if name in results._f_tests:
            cells[label, "F"] = [_statistic(x) for x in tests[name] / tests["df"].clip(lower=1)]
        else:
            cells[label, "chi2"] = [_statistic(x) for x in tests[name]]
        cells[label, "p"] = [fmt.p_value(p) for p in tests[f"{name}_p"]]
    return cells


def _statistic(x: float) -> str:
    return f"{x:.2f}" if x < 1000 else "NaN" if np.isnan(x) else f"{x:.0f}"


def _reading_notes(results: "Presentation", tests: pd.DataFrame) -> list[str]:
    notes, names = [], brief_names(results)
    marked = results._needs_likelihood & ~results._fit.aliased
    if marked.any():
        notes.append("* Profile-likelihood interval.")
        if (tested := marked & results._testable).sum() > 2 and tested.all():
            notes[-1] += " The p-values to report are the LR ones."
        elif tested.any():
            pairs = zip(names[tested], results.pvalues[tested], strict=True)
            verdicts = listing(f"{fmt.p_value(p)} for {name}" for name, p in pairs)
            notes[-1] += f" The p-value to report is the LR one: {verdicts}."
    if "lr" in tests:
        wald, lr = tests["wald_p"].to_numpy(), tests["lr_p"].to_numpy()
        apart = ~marked & (wald > 1e-4) & (wald >= 10 * lr) & (lr < 0.05)
        if apart.any() and not results._fit.robust:
            notes.append(
                f"For {listing(names[apart])}, Wald's p-value is over ten times the LR one. The "
                "likelihood is far from a parabola there: prefer LR and conf_int(method='profile')."
            )
        failed = np.isnan(lr) & results._testable
        if failed.any():
            notes.append(
                f"The refit without {listing(names[failed])} did not converge, so its tests are "
                "NaN."
            )
    if results._fit.robust:
        notes.append(
            "Standard errors and the Wald and score tests are robust (sandwich). The LR tests "
            "assume independent rows."
        )
    return notes
