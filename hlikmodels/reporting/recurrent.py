"""The summary and the methods paragraph of mean numbers of recurrent events."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting.curves import MOST_LISTED
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.formatting import SOFTWARE, VERSION, count, level

_FEW = (
    "Where few subjects are at risk, the limits use jackknife residuals and a t law, and so are "
    "wider than the SE implies."
)


@dataclass(frozen=True)
class MeanDescription:
    """The data and the options behind some mean functions."""

    formula: str
    labels: pd.DataFrame  # a row for each curve
    totals: pd.DataFrame  # its subjects, events and any deaths
    sizes: Floats  # the weight of its subjects
    subject: str
    nobs: int
    n_dropped: int
    why_dropped: str
    event: str  # how each is coded, such as "status = 1"
    death: str
    n_interrupted: int  # subjects with a gap in follow-up
    weighted: bool
    compared: str  # the variable that makes two or more groups, if any
    stratified: str
    inference: str
    warnings: tuple[HlikWarning, ...]

    @property
    def method(self) -> str:
        return "Ghosh-Lin" if self.death else "Lawless-Nadeau"

    @property
    def title(self) -> str:
        return f"Mean cumulative number of events ({self.method})"


def summary(
    fit: MeanDescription, values: pd.DataFrame | None, tests: Sequence[Block], alpha: float
) -> Summary:
    """Lay out each curve's totals, and its `values` at some times."""
    total, keys = fit.totals.sum(), list(fit.labels)
    dropped = f"{fit.n_dropped:,} dropped" + f" for {fit.why_dropped}" * bool(fit.n_dropped)
    facts = [
        ("Formula", fit.formula),
        ("Subjects", f"{total['Subjects']:,} ({fit.subject})"),
        ("Rows", f"{fit.nobs:,} used, {dropped}"),
        ("Events", f"{total['Events']:,} ({fit.event})"),
        *([("Deaths", f"{total['Deaths']:,} ({fit.death})")] if fit.death else []),
        ("Limits", "robust, log scale, pointwise"),
        VERSION,
    ]
    blocks: list[Block] = [Facts(facts)]
    if keys:
        totals = fit.totals.map("{:,}".format).set_index(pd.MultiIndex.from_frame(fit.labels))
        blocks.append(Table(totals.head(MOST_LISTED)))
    if values is not None and len(values := values.dropna(subset="mean")):
        blocks.append(_at_times(values, keys, fit.weighted, alpha))
    said = {
        f"The first {MOST_LISTED} of {len(fit.labels):,} curves are listed; mean_function() gives "
        "them all.": len(fit.labels) > MOST_LISTED,
        f"Follow-up has gaps for {count(fit.n_interrupted, 'subject')}, who are not at risk "
        "during them.": fit.n_interrupted,
        _FEW: values is not None and (values["df"] < float("inf")).any(),
    }
    return Summary(fit.title, [*blocks, *tests, *notes(filter(said.get, said), fit.warnings)])


def _at_times(values: pd.DataFrame, keys: list[str], weighted: bool, alpha: float) -> Table:
    tallied = values.columns.intersection(["at_risk", "events", "deaths"])
    style = "{:,.1f}" if weighted else "{:,}"
    cells = (
        values[tallied].map(style.format).rename(columns=lambda x: x.replace("_", " ").capitalize())
    )
    figures = values[["mean", "se", "lower", "upper"]].to_numpy().T
    cells["Mean"], cells["SE"], *limits = ([f"{x:.4f}" for x in each] for each in figures)
    cells[f"{level(alpha)} CI"] = [
        "" if a == "nan" else f"({a}, {b})" for a, b in zip(*limits, strict=True)
    ]
    index = values[keys].assign(Time=[f"{time:g}" for time in values["time"]])
    title = "Mean number for a subject, with the events since the previous row"
    return Table(cells.set_index(pd.MultiIndex.from_frame(index)), title)


def paragraph(fit: MeanDescription, alpha: float) -> str:
    """Describe the estimator, the data, the limits, the test and the software."""
    subjects, events, *deaths = fit.totals.sum()
    data = f"{count(subjects, 'subject')} with {count(events, 'event')}"
    data += "".join(f" and {count(n, 'death')}" for n in deaths)
    if fit.n_dropped:
        data += f", after excluding {count(fit.n_dropped, 'row')} with {fit.why_dropped}"
    competing = ", with death as a competing event," * bool(fit.death)
    few = ", with an allowance for small numbers at risk" * (fit.inference == "auto")
    sentences = [
        f"We estimated the mean cumulative number of events by the {fit.method} method{competing} "
        f"from {data}.",
        f"Pointwise {level(alpha)} confidence limits are robust, and on the log scale{few}.",
    ]
    if fit.compared:
        within = f" within strata of {fit.stratified}" * bool(fit.stratified)
        sentences.append(
            f"The groups of {fit.compared} were compared{within} by the {fit.method} test{few}."
        )
    return " ".join([*sentences, SOFTWARE])
