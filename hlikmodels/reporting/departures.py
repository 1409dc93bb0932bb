"""Which figures a fit reports in place of Wald's plain ones, and why, in words."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.cautions import brief_names, refit_words
from hlikmodels.reporting.document import Block, Table
from hlikmodels.reporting.formatting import listing

if TYPE_CHECKING:
    from hlikmodels.results.inferences import Inferences

REFITTED, CORRECTED = "*", "#"


def marks(results: "Inferences") -> list[str]:
    """Mark each coefficient whose test is not Wald's plain one; the marks have equal widths."""
    pairs = zip(results._needs_likelihood, results._corrected, strict=True)
    found = [REFITTED * int(refitted) + CORRECTED * int(corrected) for refitted, corrected in pairs]
    return [mark.ljust(max(map(len, found))) for mark in found]


def table(results: "Inferences") -> list[Block]:
    """List the errors and degrees of freedom that allow for few clusters."""
    if not (rows := results._corrected).any():
        return []
    errors = results._corrected_errors()[0][rows]
    shown = np.isfinite(errors) & ~results._needs_likelihood[rows]
    cells = {
        "corrected SE": np.where(shown, fmt.column(errors), ""),
        "df": [f"{df:,.1f}" for df in results.denominator_df[rows]],
        "p": [fmt.p_value(p) for p in results.pvalues[rows]],
    }
    return [Table(pd.DataFrame(cells, results._names[rows]), f"Few clusters ({CORRECTED})")]


def notes(results: "Inferences", joint_marked: bool) -> list[str]:
    """Explain the marks; `joint_marked` says that a joint test has one."""
    found, names = [], brief_names(results)
    if (marked := results._needs_likelihood & ~results._fit.aliased).any():
        kind, which = "Profile-likelihood interval", "LR"
        if results._fit.robust:
            kind, which = "Interval from the robust score test", "score"
        found.append(f"{REFITTED} {kind}, {_why_refitted(results)}.")
        if (tested := marked & results._testable).sum() > 2 and tested.all():
            found[-1] += f" The p-values to report are the {which} ones."
        elif tested.any():
            found[-1] += f" The p-value to report is the {which} one: {_verdicts(results, tested)}."
    if results._corrected.any() or joint_marked:
        found.append(
            f"{CORRECTED} Few clusters lie behind this row, so the usual test would reject too "
            f"often. Its p-values and interval use {results._small_sample.description}. SE and "
            "the statistics are the plain ones; fit(inference='wald') gives their p-values."
        )
    if (untested := results.denominator_df.to_numpy() == 0).any() and results._fit.robust:
        found.append(
            f"There is no test of {listing(names[untested])}: a single cluster (or row, if each is "
            "its own) determines it, so none is left to estimate its variance. Merge the level "
            "with another, or use a model without the sandwich."
        )
    return found


def beside_plain_figures(results: "Inferences") -> list[str]:
    """Give the p-values to report, under a table of Wald's in another program's layout."""
    found, refitted = [], results._needs_likelihood & ~results._fit.aliased
    if refitted.any():
        whose = "robust score test's" if results._fit.robust else "likelihood ratio's"
        found.append(
            f"The table has Wald's p-values. Report the {whose}: {_verdicts(results, refitted)}."
        )
    if (corrected := results._corrected & ~refitted).any():
        found.append(
            f"The table's tests assume many clusters. With {results._small_sample.description}, "
            f"the p-values to report are {_verdicts(results, corrected)}."
        )
    return found


def sentences(results: "Inferences", wald: str, level: str) -> list[str]:
    """Name the tests and intervals for a methods paragraph; `wald` names the plain ones."""
    fit, names = results._fit, brief_names(results)
    refitted = results._needs_likelihood & ~fit.aliased
    penalised = "penalised " if fit.firth else ""
    others = f"{penalised}likelihood-ratio tests and {level} profile-likelihood intervals"
    if fit.robust:
        others = f"{penalised}{refit_words(results)[0]}s and the {level} intervals that invert them"
    if not refitted.any():
        text = wald
    elif (refitted | fit.aliased).all():
        text = others
    else:
        text = f"{wald}, but {others} for {listing(names[refitted])}, where Wald's would mislead"
    found = [f"We report {text}."]
    if (corrected := results._corrected).any():
        which = "" if (corrected | fit.aliased).all() else f" for {listing(names[corrected])}"
        found.append(
            f"Because the clusters were few, tests and intervals{which} used "
            f"{results._small_sample.description}."
        )
    return found


def _why_refitted(results: "Inferences") -> str:
    if results._inference == "likelihood":
        return "as inference='likelihood' asks"
    if results._fit.firth:
        return "as suits Firth's penalty"
    if (results._needs_likelihood & ~results._flagged).any():
        return "since Wald's would mislead beside a boundary"
    return "since Wald's would mislead (see the warning)"


def _verdicts(results: "Inferences", rows: np.ndarray) -> str:
    pairs = zip(brief_names(results)[rows], results.pvalues[rows], strict=True)
    return listing(f"{'none' if np.isnan(p) else fmt.p_value(p)} for {name}" for name, p in pairs)
