"""Penalised and Bayesian fits, which are described by way of a plain fit and have no tests."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels.engine.bayes.hyperprior import ANCILLARY_SD, T_DF
from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, PosteriorDescription
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.base import Results
from hlikmodels.results.bayes.nodes import Nodes
from hlikmodels.results.bayes.posterior import PosteriorResults
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.answers import WHY_NO_TESTS
from hlikmodels.results.regularized.model import PenaltyPath, RegularizedResults

_MOST_SHOWN = 50
_SELECTED_ERRORS = (
    "SE is the sandwich error of the shrunken estimate. It ignores bias and selection, so coef/SE "
    "is no test, and coef ± 2 SE no confidence interval. The CI is that of a refit without the "
    "penalty, widened towards no effect to allow for selection. It takes the effects that were "
    "left out to be 0."
)
_TITLES = {
    "coefficients": "Coefficients",
    "thresholds": "Thresholds",
    "nominal": "Effects on the thresholds",
    "zero": "Zero part",
}
_SCALE_FACTS = {
    "Theta",
    "Log dispersion",
    "Log scale",
    "Precision",
    "Variance/mean - 1",
    "Scale",
    "Spline",
}
_SHARED_FACTS = ("Formula", "Rows", "Family", "Events", "Strata", "Ties")


def penalised(fit: RegularizedResults, held: Describer[Results], search: PenaltyPath) -> Summary:
    """Add to the description of the fit that is `held` at the estimates."""
    blocks: list[Block] = [Facts(_facts(fit, held, search))]
    labelled, remarks = held.labelled, []
    table, zero = _figures(fit, labelled, search), labelled.fit.coefficients == 0
    for part, span in labelled.spans.items():
        if not zero[span].all() and (part != "thresholds" or len(zero[span]) <= _MOST_SHOWN):
            ratio = {"coefficients": held.ratio, "zero": "OR"}.get(part)
            names = labelled.parts[part].labels if part in labelled.parts else fit.params.index
            cells = _coefficients(table.iloc[span].set_axis(names), ratio)
            blocks.append(Table(cells, _TITLES[part]))
    if fit.model.effects is not None:
        blocks.append(Table(fit.variance_components.apply(fmt.column), "Variance components"))
    if zero.any():
        remarks.append(f"Exactly 0: {listing(flat_names(labelled.names[zero]))}.")
    if np.count_nonzero(fit.params) > _MOST_SHOWN:
        remarks.append(f"The table has the {_MOST_SHOWN} largest effects; params has them all.")
    # The HL penalty selects even as alpha falls to 0, where its path levels off.
    if (found := search.criterion) and found.is_still_falling and not (search.shape or 0) > 2:
        remarks.append("The criterion is least at the smallest alpha; alphas= can go further.")
    title = fmt.heading(f"{held.title}, {fit.penalty} penalty", fit.converged)
    return Summary(title, blocks + notes([*remarks, *_on_errors(table, search)], fit.warnings))


def _on_errors(table: pd.DataFrame, search: PenaltyPath) -> list[str]:
    """Say what the errors and intervals mean, or why there are none."""
    if search.selected is None:
        return [WHY_NO_TESTS]
    kept = table["coef"] != 0
    if not ("SE" in table and kept.any()):
        return []
    remarks = [_SELECTED_ERRORS]
    if (lacking := kept & table["SE"].isna()).any():
        names = listing(flat_names(kept.index[lacking]))
        remarks.append(f"There is no SE for {names}: the likelihood is flat or not concave there.")
    if (lacking := kept & table["lower"].isna()).any():
        names = listing(flat_names(kept.index[lacking]))
        remarks.append(f"There is no interval for {names}: the refit has no finite estimate.")
    return remarks


def _facts(fit: RegularizedResults, held: Describer[Results], search: PenaltyPath) -> list[Fact]:
    facts = list(held.data_facts())
    if fit.model.effects is not None:
        facts.append(("Method", f"penalised {held.results.method}"))
    mixture = f", L1_wt = {fit.L1_wt:g}" if 0 < fit.L1_wt < 1 else ""
    shape = "" if fit.shape is None else f", shape = {fit.shape:g}"
    facts.append(("Penalty", f"alpha = {fmt.number(fit.alpha)}{mixture}{shape}"))
    facts.append(("Standardised", "no" if search.spread is None else "yes"))
    if found := search.criterion:
        rule = "minimum" if fit.alpha == fit.alpha_min else "one-SE rule"
        how = f"{found.folds}-fold cross-validation, {rule}" if found.folds else found.name
        facts.append(("Chosen by", how))
    if len(held.fit.ancillary) and not _SCALE_FACTS & {name.split(" (")[0] for name, _ in facts}:
        facts.append(("Scale", listing(map(fmt.number, np.ravel(fit.scale)))))
    facts.append(
        ("Non-zero", f"{len(fit.selected):,} of {search.candidates(held.labelled).sum():,}")
    )
    return [*facts, ("Log-likelihood", f"{fit.llf:.3f}"), fmt.VERSION]


def _figures(fit: RegularizedResults, labelled: LabelledFit, search: PenaltyPath) -> pd.DataFrame:
    """Collect what the tables need of every coefficient."""
    values, spread = labelled.fit.coefficients, 1 if search.spread is None else search.spread
    columns = {"coef": values, "size": np.abs(values * spread), "free": search.unpenalised}
    table = pd.DataFrame(columns | {"intercept": labelled.intercepts})
    if (found := search.selected) is not None and fit.converged:
        figures = np.column_stack([np.sqrt(found.covariance.diagonal()), found.limits(0.05)])
        table = table.join(pd.DataFrame(figures, found.columns, ["SE", "lower", "upper"]))
    return table.set_axis(labelled.names)


def _coefficients(table: pd.DataFrame, ratio: str | None) -> pd.DataFrame:
    """Tabulate those that are not 0; of very many, the unpenalised and then the largest."""
    is_marked, table = (table["free"] & ~table["intercept"]).any(), table[table["coef"] != 0]
    table = table.iloc[np.sort(np.lexsort([-table["size"], ~table["free"]])[:_MOST_SHOWN])]
    cells = table.filter(["coef", "SE"]).apply(fmt.column)
    with np.errstate(over="ignore"):
        if ratio:
            cells[ratio] = list(map(fmt.number, np.exp(table["coef"])))
        if "SE" in table:
            limits = table[["lower", "upper"]].to_numpy()
            cells["95% CI"] = [fmt.interval(*x) for x in (np.exp(limits) if ratio else limits)]
    if is_marked:
        cells["penalised"] = np.where(table["free"], "no", "yes")
    return cells


def posterior(
    results: PosteriorResults, plug_in: Describer[Results], method: str, nodes: Nodes
) -> PosteriorDescription:
    """Describe the `method` in words, and the prior that gave the `nodes` their weights."""
    facts, methods = [f for f in plug_in.data_facts() if f[0] in _SHARED_FACTS], plug_in.methods
    model = f"{methods.model}, {plug_in.model.design.formula},"
    held = [
        f"The smoothing of {term.name} is held where the plug-in fit has it (edf {term.edf:.1f})."
        for term in plug_in.fit.smoothing.terms
    ]
    return PosteriorDescription(
        title=f"{plug_in.title}: posterior",
        ratio=plug_in.ratio,
        converged=results.converged,
        facts=(*facts, ("Method", method)),
        remarks=(*(layout.note for layout in plug_in.model.layouts if layout.note), *held),
        warnings=results.warnings,
        methods=replace(methods, model=model, estimation=method, details=(_prior(nodes),)),
    )


def _prior(prior: Nodes) -> str:
    parts, names = ["flat on the coefficients"], pd.Index(prior.names)
    if prior.gamma is None:
        scales = zip(names[prior.variances], np.sqrt(prior.scales[prior.variances]), strict=True)
        parts.append(
            f"half-t with {T_DF} degrees of freedom on each standard deviation, with scale "
            + listing(f"{fmt.number(scale, 3)} for {name}" for name, scale in scales)
        )
    else:
        parts.append("gamma with shape {:g} and rate {:g} on each precision".format(*prior.gamma))
    if "rho" in prior.kinds or "cov" in prior.kinds:
        parts.append("uniform on the correlations")
    if (ancillary := prior.kinds == "ancillary").any():
        normal = f"normal with mean {fmt.number(prior.scales[0], 3)} and SD {ANCILLARY_SD:g}"
        parts.append(f"{normal if ancillary.sum() == 1 else 'flat'} on {listing(names[ancillary])}")
    text = f"The prior is {'; '.join(parts)}."
    if prior.gamma is None and "cov" in prior.kinds:
        text += " For correlated effects, it applies once their columns are made orthonormal."
    return text
