"""The summary and the methods paragraph of a Bayesian fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Methods
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.report import NOT_CONVERGED


@dataclass(frozen=True)
class PosteriorDescription:
    """All that is said of a posterior, but for its tables. The one detail is the prior."""

    title: str
    ratio: str | None
    converged: bool
    facts: tuple[Fact, ...]
    remarks: tuple[str, ...]
    warnings: tuple[HlikWarning, ...]
    methods: Methods


def summary(
    about: PosteriorDescription, coefficients: pd.DataFrame, variances: pd.DataFrame, alpha: float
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
        blocks.append(_table(cells, table, "Coefficients"))
    columns = {"mean": "estimate", "SD": "se", "median": "median"}
    cells = {label: list(map(fmt.number, variances[name])) for label, name in columns.items()}
    cells[heading] = [fmt.interval(a, b, 3) for a, b in variances[["lower", "upper"]].to_numpy()]
    blocks.append(_table(cells, variances, "Variance components"))
    blocks += notes([*about.methods.details, *about.remarks], about.warnings)
    return Summary(fmt.heading(about.title, about.converged), blocks)


def paragraph(about: PosteriorDescription, alpha: float) -> str:
    """Describe the model, the prior and the method, for a paper."""
    methods = about.methods
    sentences = [
        f"We fitted {methods.model} to {methods.data}{methods.excluded}.",
        f"Estimation was Bayesian: {methods.estimation}.",
        *methods.details,
        f"We report posterior means and {fmt.level(alpha)} equal-tailed credible intervals.",
    ]
    return " ".join([*sentences, *[NOT_CONVERGED] * (not about.converged), fmt.SOFTWARE])


def _table(cells: dict[str, list[str]], table: pd.DataFrame, title: str) -> Table:
    if "r_hat" in table:
        cells["R-hat"] = [f"{x:.3f}" for x in table["r_hat"]]
        cells["ESS"] = [f"{x:,.0f}" for x in table["ess"]]
    return Table(pd.DataFrame(cells, fmt.flat_names(table.index)), title)
