"""The standard summary of any fit."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels._version import __version__
from hlikmodels.reporting import departures
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.cautions import brief_names
from hlikmodels.reporting.document import Block, Facts, Note, Summary, Table
from hlikmodels.reporting.formatting import listing

if TYPE_CHECKING:
    from hlikmodels.results.fitted import Warned
    from hlikmodels.results.presentation import Presentation

_TESTS = {"wald": "Wald", "lr": "Likelihood ratio", "score": "Score"}
# Beyond this many multiplications, some tens of seconds, a summary does not refit for each column.
_REFIT_BUDGET = 3e11


def standard(results: "Presentation", alpha: float) -> Summary:
    """Lay out facts, coefficients, tests, the model's own sections, then notes and warnings."""
    blocks: list[Block] = [Facts([*results._facts(), ("Version", f"hlikmodels {__version__}")])]
    remarks, joint = [], _joint_tests(results)
    marked = {title: _corrected(tests, plain) for title, (tests, plain) in joint.items()}
    if len(results._names):
        refit_each = len(results._names) * results._refit_cost <= _REFIT_BUDGET
        tests = results.tests() if refit_each else _wald_only(results)
        blocks.append(Table(_coefficients(results, tests, alpha), "Coefficients"))
        blocks += departures.table(results)
        remarks += departures.notes(results, any(rows.any() for rows in marked.values()))
        remarks += _reading_notes(results, tests)
        if not refit_each:
            remarks.append(
                "Likelihood-ratio and score tests of so many coefficients take long; tests() "
                "gives them."
            )
        explained = ~results._testable | (results.denominator_df.to_numpy() == 0)
        named = tests.set_axis(brief_names(results))[~explained]
        remarks += _missing_tests(
            results, pd.concat([named, *(each for each, _ in joint.values())])
        )
    for title, (tests, _) in joint.items():
        labels = tests.index + np.where(marked[title], f" {departures.CORRECTED}", "")
        blocks.append(_joint_table(results, tests.set_axis(labels), title))
    blocks += results._sections()
    return Summary(results._heading, blocks + closing_notes(results, remarks + results._remarks()))


def _joint_tests(results: "Presentation") -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Return the tables of joint tests by title, each beside its plain form."""
    if not results._has_global_test or results._intercepts.all():
        return {}
    found, both = {}, (results, results._plain)
    terms = [term for term in results._terms if term.factors]
    if len(terms) > 1 and any(len(term.columns) > 1 for term in terms):
        reported, plain = (each.tests(by="term").query("df > 1") for each in both)
        if len(plain):
            found["Tests of terms"] = reported, plain
    label = "All but the intercept" if results._intercepts.any() else "All coefficients"
    reported, plain = (each.tests(by="model").set_axis([label]) for each in both)
    return found | {"Global tests": (reported, plain)}


def _corrected(tests: pd.DataFrame, plain: pd.DataFrame) -> np.ndarray:
    """Mark the rows in which Wald's p-value allows for few clusters."""
    return ~np.isclose(tests["wald_p"], plain["wald_p"], 1e-9, 0, equal_nan=True)


def closing_notes(results: "Warned", remarks: Iterable[str] = ()) -> list[Block]:
    """Return remarks, then the warnings, which every layout prints."""
    notes: list[Block] = [Note(text) for text in remarks]
    return notes + [Note(str(warning), warning=True) for warning in results.warnings]


def _joint_table(results: "Presentation", tests: pd.DataFrame, title: str) -> Table:
    cells = {("", "df"): tests["df"].astype(str), **_test_cells(results, tests, _TESTS)}
    return Table(pd.DataFrame(cells), title)


def _wald_only(results: "Presentation") -> pd.DataFrame:
    wald = {"df": 1, "wald": results.tvalues**2, "wald_p": results._wald_pvalues}
    return pd.DataFrame(wald)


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
    marks = departures.marks(results)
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
        if name not in _shown(results, tests):
            continue
        if name in results._f_tests:
            cells[label, "F"] = [_statistic(x) for x in tests[name] / tests["df"].clip(lower=1)]
        else:
            cells[label, "chi2"] = [_statistic(x) for x in tests[name]]
        cells[label, "p"] = [fmt.p_value(p) for p in tests[f"{name}_p"]]
    return cells


def _shown(results: "Presentation", tests: pd.DataFrame) -> list[str]:
    """Under a sandwich the likelihood is only a working one, so its ratio is left out."""
    return [name for name in _TESTS if name in tests and not (name == "lr" and results._fit.robust)]


def _statistic(x: float) -> str:
    return f"{x:.2f}" if x < 1000 else "NaN" if np.isnan(x) else f"{x:.0f}"


def _reading_notes(results: "Presentation", tests: pd.DataFrame) -> list[str]:
    notes, names = [], brief_names(results)
    marked = results._needs_likelihood & ~results._fit.aliased
    if "lr" in _shown(results, tests):
        wald, lr = tests["wald_p"].to_numpy(), tests["lr_p"].to_numpy()
        if (apart := ~marked & (wald > 1e-4) & (wald >= 10 * lr) & (lr < 0.05)).any():
            notes.append(
                f"For {listing(names[apart])}, Wald's p-value is over ten times the LR one. The "
                "likelihood is far from a parabola there: prefer LR and conf_int(method='profile')."
            )
    if results._fit.robust:
        notes.append("Standard errors and the Wald and score tests are robust (sandwich).")
    return notes


def _missing_tests(results: "Presentation", tests: pd.DataFrame) -> list[str]:
    """Say why each test that is NaN is so."""
    empty = tests["df"].to_numpy() == 0
    missing = {
        name: tests[f"{name}_p"].isna().to_numpy() & ~empty for name in _shown(results, tests)
    }
    notes = [f"{label}: no coefficient is left to test." for label in tests.index[empty]]
    if not any(rows.any() for rows in missing.values()):
        return notes
    if not results.converged:
        return [*notes, "Some tests are NaN because the fit did not converge."]
    if np.isnan(results._fit.covariance.diagonal()).all():
        return [*notes, "The tests are NaN because these data give no estimate of the errors."]
    failed = tests["lr"].isna().to_numpy() & ~empty if "lr" in tests else empty & False
    reasons = {
        "wald": "the covariance of the estimates concerned is singular",
        "lr": "the variances have no estimate under the hypothesis",
        "score": "the information is singular or not positive under the hypothesis",
    }
    if results._fit.robust:
        few = "too few clusters (or rows, if each is its own) lie behind some of its coefficients"
        reasons = dict.fromkeys(reasons, few)
    if failed.any():
        notes.append(
            f"The refit without {listing(tests.index[failed])} did not converge, or rose above the "
            "fit itself, so the tests that need it are NaN."
        )
    for name, rows in missing.items():
        if (rows := rows if name == "wald" else rows & ~failed).any():
            notes.append(
                f"{_TESTS[name]} test of {listing(tests.index[rows])}: NaN, as {reasons[name]}."
            )
    return notes
