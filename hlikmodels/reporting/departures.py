"""Which figures a fit reports in place of Wald's plain ones, and why, in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Coefficients
from hlikmodels.reporting.document import Block, Table
from hlikmodels.reporting.formatting import listing

REFITTED, CORRECTED = "*", "#"
ALIASED = "Constant, or a combination of earlier terms."
_JOINT = {"wald": "Wald", "lr": "likelihood-ratio", "score": "robust score"}


def marks(refitted: Bools, corrected: Bools) -> list[str]:
    """Mark each coefficient whose test is not Wald's plain one; the marks have equal widths."""
    pairs = zip(refitted, corrected, strict=True)
    found = [REFITTED * int(a) + CORRECTED * int(b) for a, b in pairs]
    return [mark.ljust(max(map(len, found))) for mark in found]


def table(fit: Coefficients, pvalues: Floats) -> list[Block]:
    """List the errors and degrees of freedom that allow for few clusters."""
    if not (rows := fit.corrected).any():
        return []
    errors = fit.corrected_errors[rows]
    cells = {
        "corrected SE": np.where(np.isfinite(errors) & ~fit.refitted[rows], fmt.column(errors), ""),
        "df": [f"{df:,.1f}" for df in fit.df[rows]],
    }
    if (tested := fit.testable[rows]).any():
        cells["p"] = np.where(tested, [fmt.p_value(p) for p in pvalues[rows]], "")
    return [Table(pd.DataFrame(cells, fit.names[rows]), f"Few {fit.few} ({CORRECTED})")]


def notes(fit: Coefficients, pvalues: Floats, refitted: bool, corrected: bool) -> Iterator[str]:
    """Explain the marks; another table may have rows that are `refitted` or `corrected`."""
    if fit.refitted.any():
        kind, which = "Profile-likelihood interval", "LR"
        if fit.robust:
            kind, which = "Interval from the robust score test", "score"
        note = f"{REFITTED} {kind}, {_why_refitted(fit)}."
        if (tested := fit.refitted & fit.testable).sum() > 2 and tested.all():
            note += f" The p-values to report are the {which} ones."
        elif tested.any():
            note += f" The p-value to report is the {which} one: {verdicts(fit, pvalues, tested)}."
        yield note
    elif refitted:
        kind = "score" if fit.robust else "LR"
        yield f"{REFITTED} The interval inverts the {kind} test; report its p-value."
    if fit.corrected.any() or corrected:
        yield (
            f"{CORRECTED} Few {fit.few} lie behind this row, so the usual test would reject too "
            f"often. Its p-values and interval use {fit.correction}. SE and the statistics are "
            "the plain ones; fit(inference='wald') gives their p-values."
        )
    if (untested := fit.df == 0).any() and fit.robust:
        yield (
            f"There is no test of {listing(fit.brief[untested])}: a single cluster (or row, if "
            "each is its own) determines it, so none is left to estimate its variance. Merge the "
            "level with another, or use a model without the sandwich."
        )


def beside_plain_figures(fit: Coefficients, pvalues: Floats) -> Iterator[str]:
    """Give the p-values to report, under a table of Wald's in another program's layout."""
    if fit.refitted.any():
        whose = "robust score test's" if fit.robust else "likelihood ratio's"
        listed = verdicts(fit, pvalues, fit.refitted)
        yield f"The table has Wald's p-values. Report the {whose}: {listed}."
    if (corrected := fit.corrected & ~fit.refitted).any():
        yield (
            f"The table's tests assume many {fit.few}. With {fit.correction}, the p-values to "
            f"report are {verdicts(fit, pvalues, corrected)}."
        )


def sentences(fit: Coefficients, level: str) -> Iterator[str]:
    """Name the tests and intervals for a methods paragraph."""
    statistic, penalised = "t" if "wald" in fit.f_tests else "Wald", "penalised " * fit.firth
    text = f"two-sided {statistic} tests and {level} confidence intervals"
    others = f"{penalised}likelihood-ratio tests and {level} profile-likelihood intervals"
    if fit.robust:
        others = f"{penalised}robust score tests and the {level} intervals that invert them"
    if fit.refitted.any():
        some = f"{text}, but {others} for {listing(fit.brief[fit.refitted])}"
        text = others if all(fit.refitted | fit.aliased) else f"{some}, where Wald's would mislead"
    yield f"We report {text}."
    if (corrected := fit.corrected).any():
        which = "" if all(corrected | fit.aliased) else f" for {listing(fit.brief[corrected])}"
        yield f"Because the {fit.few} were few, tests and intervals{which} used {fit.correction}."


def footnotes(fit: Coefficients, j: int, profiled: bool) -> Iterator[str]:
    """Tell a paper's reader how the figures of coefficient `j` depart from Wald's, and why."""
    if fit.separated[j]:
        yield "No finite estimate exists (separation)."
    if fit.refitted[j] and fit.robust:
        yield "Robust score test, and the interval that inverts it."
    elif fit.refitted[j]:
        kind = "Penalised profile" if fit.firth else "Profile"
        why = ", as Wald's would mislead" * (fit.inference == "auto" and not fit.firth)
        yield f"{kind}-likelihood interval and likelihood-ratio test{why}."
    elif profiled:
        yield "Profile-likelihood interval, as Wald's would cross a bound."
    if fit.df[j] == 0:
        yield f"Too few {fit.few if fit.robust else 'rows'} are left for a test or an interval."
    elif fit.corrected[j]:
        yield f"Allowing for few {fit.few}, by {fit.correction}."


def joint(test: str) -> str:
    """Say what a term's one p-value is."""
    return f"A p-value for several coefficients is from their joint {_JOINT[test]} test."


def verdicts(fit: Coefficients, pvalues: Floats, rows: Bools) -> str:
    """List the p-values of some `rows` in a sentence."""
    pairs = zip(fit.brief[rows], pvalues[rows], strict=True)
    return listing(f"{'none' if np.isnan(p) else fmt.p_value(p)} for {name}" for name, p in pairs)


def _why_refitted(fit: Coefficients) -> str:
    if fit.inference == "likelihood":
        return "as inference='likelihood' asks"
    if fit.firth:
        return "as suits Firth's penalty"
    if (fit.refitted & ~fit.flagged).any():
        return "since Wald's would mislead beside a boundary"
    return "since Wald's would mislead (see the warning)"
