"""The standard summary of any fit, and that of a posterior."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.reporting import departures
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Coefficients, Description, PosteriorDescription
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.formatting import listing

_TESTS = {"wald": "Wald", "lr": "Likelihood ratio", "score": "Score"}
_SHORT = _TESTS | {"lr": "LR"}
_PREDICTORS = {
    "dispersion": "Log dispersion",
    "scale": "Log scale",
    "zero": "Log odds of the zero part",
    "nominal": "Effects on each threshold",
}


def standard(about: Description, conf_int: Callable[..., pd.DataFrame], alpha: float) -> Summary:
    """Lay out facts, coefficients, tests, the model's own sections, then notes and warnings."""
    fit, joint = about.coefficients, about.joint_tests.values()
    blocks: list[Block] = [Facts([*about.facts, fmt.VERSION])]
    remarks: list[str] = []
    if len(fit.names):
        blocks.append(Table(_coefficients(about, conf_int(alpha), alpha), "Coefficients"))
        blocks += departures.table(fit, about.pvalues)
        corrected = any(x["corrected"].any() for x in (*joint, *about.predictors.values()))
        # A log variance has a note of its own, as it has the LR test even under a sandwich.
        own = (x for name, x in about.predictors.items() if not name.startswith("variance of "))
        refitted = any("lr" in x and x["refitted"].any() for x in own)
        remarks += departures.notes(fit, about.pvalues, refitted, corrected)
        remarks += _reading_notes(fit, about.tests)
        further = [x.add_prefix(f"{k}: ", 0) for k, x in about.predictors.items() if "lr" in x]
        tested = fit.testable & (fit.df != 0) & ~np.asarray(about.tests.get("skipped", False))
        unexplained = about.tests.set_axis(fit.brief)[tested]
        remarks += _missing_tests(fit, pd.concat([unexplained, *joint, *further]))
    if (smooths := about.smooths) is not None:
        blocks.append(Table(_smooths(fit, smooths), "Smooth terms"))
        remarks += [*_smooth_notes(smooths), *_missing_tests(fit, smooths.assign(df=1))]
    for title, tests in about.joint_tests.items():
        labels = tests.index + np.where(tests["corrected"], f" {departures.CORRECTED}", "")
        cells = {("", "df"): [f"{df:.2f}" if df % 1 else f"{df:.0f}" for df in tests["df"]]}
        if np.isfinite(tests.get("denominator", np.nan)).any():
            cells["Wald", "den. df"] = [f"{df:.1f}" for df in tests["denominator"]]
        cells |= _test_cells(fit, tests, _TESTS)
        blocks.append(Table(pd.DataFrame(cells, labels), title))
    for name, table in about.predictors.items():
        limits = conf_int(alpha, None if "lr" in table else "wald", predictor=name)
        in_f = fit if "lr" in fit.f_tests else replace(fit, f_tests=())  # as pooled tests all are
        cells = _estimates(table.join(limits), None, alpha) | _test_cells(in_f, table, _SHORT)
        title = _PREDICTORS.get(
            name, f"Coefficients of {name}".replace("variance", "the log variance", 1)
        )
        blocks.append(Table(pd.DataFrame(cells, table.index), title))
    blocks += [*about.sections, *notes([*remarks, *about.remarks], about.warnings)]
    return Summary(fmt.heading(about.title, fit.converged), blocks)


def _smooths(fit: Coefficients, table: pd.DataFrame) -> pd.DataFrame:
    cells = {("", "edf"): [f"{edf:.2f}" for edf in table["edf"]]}
    for name in _shown(fit, table):
        cells[_SHORT[name], "statistic"] = list(map(_statistic, table[name]))
        cells[_SHORT[name], "p"] = list(map(fmt.p_value, table[f"{name}_p"]))
    changes = table["is_change"].to_numpy()
    for heading, rows in (("Non-linear", ~changes), ("Changing", changes)):
        if rows.any():
            cells[heading, "p"] = list(np.where(rows, table["p_nonlinear"].map(fmt.p_value), ""))
    return pd.DataFrame(cells, table.index)


def _smooth_notes(table: pd.DataFrame) -> Iterator[str]:
    if len(full := table.index[table["near_limit"]]):
        yield (
            f"The edf of {listing(full)} is near the most that its basis allows, so the curve may "
            "be too stiff. Try a larger k."
        )


def posterior(
    about: PosteriorDescription,
    coefficients: pd.DataFrame,
    others: pd.DataFrame,
    variances: pd.DataFrame,
    alpha: float,
) -> Summary:
    """Lay out tables of ``estimate, se, lower, upper``, with any ``r_hat`` and ``ess``.

    The `coefficients` have ``plug_in_se`` too, and the `variances` have ``median``.
    """
    blocks: list[Block] = [Facts([*about.facts, fmt.VERSION])]
    heading = f"{fmt.level(alpha)} credible interval"
    if len(table := coefficients):
        cells = {"mean": fmt.column(table["estimate"]), "SD": fmt.column(table["se"])}
        limits = table[["lower", "upper"]].to_numpy()
        if about.ratio:
            cells[about.ratio] = list(map(fmt.number, np.exp(table["estimate"])))
            limits = np.exp(limits)
        cells[heading] = [fmt.interval(*ends) for ends in limits]
        cells["plug-in SE"] = fmt.column(table["plug_in_se"])
        blocks.append(_posterior_table(cells, table, "Coefficients"))
    if len(others):
        cells = {"mean": fmt.column(others["estimate"]), "SD": fmt.column(others["se"])}
        cells[heading] = [fmt.interval(*ends) for ends in others[["lower", "upper"]].to_numpy()]
        blocks.append(_posterior_table(cells, others, "Other coefficients"))
    columns = {"mean": "estimate", "SD": "se", "median": "median"}
    cells = {label: list(map(fmt.number, variances[name])) for label, name in columns.items()}
    cells[heading] = [fmt.interval(a, b, 3) for a, b in variances[["lower", "upper"]].to_numpy()]
    blocks.append(_posterior_table(cells, variances, "Variance components"))
    blocks += notes([*about.methods.details, *about.remarks], about.warnings)
    return Summary(fmt.heading(about.title, about.converged), blocks)


def _posterior_table(cells: dict[str, list[str]], table: pd.DataFrame, title: str) -> Table:
    if "r_hat" in table:
        cells["R-hat"] = [f"{x:.3f}" for x in table["r_hat"]]
        cells["ESS"] = [f"{x:,.0f}" for x in table["ess"]]
    return Table(pd.DataFrame(cells, fmt.flat_names(table.index)), title)


def _coefficients(about: Description, limits: pd.DataFrame, alpha: float) -> pd.DataFrame:
    fit = about.coefficients
    figures = dict(limits) | {"estimate": fit.estimates, "se": fit.errors}
    figures |= {"refitted": fit.refitted, "corrected": fit.corrected}
    cells = _estimates(figures, about.ratio, alpha)
    if (tested := fit.testable | fit.aliased).any():
        for heading, column in _test_cells(fit, about.tests, _SHORT).items():
            cells[heading] = np.where(tested, column, "").tolist()
    for j in np.flatnonzero(np.isnan(fit.estimates)):
        if fit.aliased[j]:
            for column in cells.values():
                column[j] = ""
        cells["", "coef"][j] = "aliased" if fit.aliased[j] else "undetermined"
    return pd.DataFrame(cells, fit.names)


def _estimates(
    table: Mapping[str, Floats], ratio: str | None, alpha: float
) -> dict[tuple[str, str], list[str]]:
    estimates, ends = table["estimate"], np.r_[table["lower"], table["upper"]]
    cells = {("", "coef"): fmt.column(estimates), ("", "SE"): fmt.column(table["se"])}
    marks = departures.marks(table["refitted"], table["corrected"])
    if ratio:
        with np.errstate(over="ignore"):
            cells["", ratio], both = (list(map(_ratio, np.exp(x))) for x in (estimates, ends))
    else:
        both = fmt.column(ends)
    intervals = map("({}, {}){}".format, both, both[len(marks) :], marks)
    return cells | {("", f"{fmt.level(alpha)} CI"): list(intervals)}


def _ratio(x: float) -> str:
    return f"{x:.3f}" if 0.01 <= x < 10 else fmt.number(x, 4 if 10 <= x < 1e5 else 2)


def _test_cells(
    fit: Coefficients, tests: pd.DataFrame, labels: dict[str, str]
) -> dict[tuple[str, str], list[str]]:
    """Head each statistic by the distribution that gives its p-value."""
    cells = {}
    for name in _shown(fit, tests):
        label = labels[name]
        if name in fit.f_tests:
            cells[label, "F"] = [_statistic(x) for x in tests[name] / tests["df"].clip(lower=1)]
        else:
            cells[label, "chi2"] = [_statistic(x) for x in tests[name]]
        cells[label, "p"] = [fmt.p_value(p) for p in tests[f"{name}_p"]]
    for j in np.flatnonzero(tests.get("skipped", False)):  # which have Wald's test alone
        for (label, _), column in cells.items():
            column[j] = column[j] if label == labels["wald"] else ""
    return cells


def _shown(fit: Coefficients, tests: pd.DataFrame) -> list[str]:
    """Under a sandwich the likelihood is only a working one, so its ratio is left out."""
    return [name for name in _TESTS if name in tests and not (name == "lr" and fit.robust)]


def _statistic(x: float) -> str:
    return f"{x:.2f}" if x < 1000 else "NaN" if np.isnan(x) else f"{x:.0f}"


def _reading_notes(fit: Coefficients, tests: pd.DataFrame) -> Iterator[str]:
    if "lr" in _shown(fit, tests):
        wald, lr = tests["wald_p"].to_numpy(), tests["lr_p"].to_numpy()
        if (apart := ~fit.refitted & (wald > 1e-4) & (wald >= 10 * lr) & (lr < 0.05)).any():
            yield (
                f"For {listing(fit.brief[apart])}, Wald's p-value is over ten times the LR one. "
                "The likelihood is far from a parabola there: prefer LR and "
                "conf_int(method='profile')."
            )
    if fit.robust:
        yield "Standard errors and the Wald and score tests are robust (sandwich)."
    if "lr" not in tests:
        yield (
            "Likelihood-ratio and score tests of so many coefficients take long; tests() gives "
            "them."
        )


def _missing_tests(fit: Coefficients, tests: pd.DataFrame) -> Iterator[str]:
    """Say why each test that is NaN is so."""
    empty = tests["df"].to_numpy() == 0
    missing = {name: tests[f"{name}_p"].isna().to_numpy() & ~empty for name in _shown(fit, tests)}
    yield from (f"{label}: no coefficient is left to test." for label in tests.index[empty])
    if not any(rows.any() for rows in missing.values()):
        return
    if not (fit.converged and fit.has_errors):
        unknown = "The tests are NaN because these data give no estimate of the errors."
        yield unknown if fit.converged else "Some tests are NaN because the fit did not converge."
        return
    failed = tests["lr"].isna().to_numpy() & ~empty if "lr" in tests else empty & False
    reasons = {
        "wald": "the covariance of the estimates concerned is singular",
        "lr": "the variances have no estimate under the hypothesis",
        "score": "the information is singular or not positive under the hypothesis",
    }
    if fit.robust:
        few = "too few clusters (or rows, if each is its own) lie behind some of its coefficients"
        reasons = dict.fromkeys(reasons, few)
    if failed.any():
        yield (
            f"The refit without {listing(tests.index[failed])} did not converge, or rose above the "
            "fit itself, so the tests that need it are NaN."
        )
    for name, rows in missing.items():
        if (rows := rows if name == "wald" else rows & ~failed).any():
            yield f"{_TESTS[name]} test of {listing(tests.index[rows])}: NaN, as {reasons[name]}."
