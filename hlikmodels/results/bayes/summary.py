"""The summary of a Bayesian fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels._version import __version__
from hlikmodels.engine.bayes.hyperprior import ANCILLARY_SD, T_DF
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.reporting.summary import closing_notes

if TYPE_CHECKING:
    from hlikmodels.results.bayes.posterior import PosteriorResults

_SHARED_FACTS = ("Formula", "Rows", "Family", "Events", "Strata", "Ties")


def summary(results: "PosteriorResults", alpha: float) -> Summary:
    """Lay out facts, coefficients, variances, then the prior and the warnings."""
    plug_in, heading = results.plug_in, f"{100 * (1 - alpha):g}% credible interval"
    about = plug_in._describer
    facts = [fact for fact in about.data_facts if fact[0] in _SHARED_FACTS]
    facts += [("Method", results._method_in_words), ("Version", f"hlikmodels {__version__}")]
    blocks: list[Block] = [Facts(facts)]
    if len(results.params):
        cells = {"mean": fmt.column(results.params), "SD": fmt.column(results.bse)}
        limits = results.conf_int(alpha)
        if about.ratio:
            cells[about.ratio] = [fmt.number(x) for x in np.exp(results.params)]
            limits = np.exp(limits)
        cells[heading] = [fmt.interval(*ends) for ends in limits.to_numpy()]
        cells["plug-in SE"] = fmt.column(plug_in.bse)
        names = flat_names(results.params.index)
        cells |= results._diagnostic_cells(names)
        blocks.append(Table(pd.DataFrame(cells, names), "Coefficients"))
    table = results.variance_intervals(alpha)
    cells = {
        "mean": [fmt.number(x) for x in table["estimate"]],
        "SD": [fmt.number(x) for x in results._moments(correlations=True)["se"]],
        "median": [fmt.number(x) for x in table["median"]],
        heading: [fmt.interval(a, b, 3) for a, b in table[["lower", "upper"]].to_numpy()],
    }
    cells |= results._diagnostic_cells(table.index)
    blocks.append(Table(pd.DataFrame(cells, table.index), "Variance components"))
    notes = [_prior(results), *(layout.note for layout in results.model.layouts if layout.note)]
    return Summary(results._heading, blocks + closing_notes(results, notes))


def paragraph(results: "PosteriorResults", alpha: float) -> str:
    """Describe the model, the prior and the method, for a paper."""
    methods, design = results.plug_in._describer.methods, results.model.design
    opening = f"We fitted {methods.model}, {design.formula}, to {methods.data}"
    if dropped := len(design.index) - results.nobs:
        opening += f", after excluding {dropped:,} with {design.why_dropped}"
    sentences = [
        f"{opening}. Estimation was Bayesian: {results._method_in_words}.",
        _prior(results),
        f"We report posterior means and {100 * (1 - alpha):g}% equal-tailed credible intervals.",
    ]
    if not results.converged:
        sentences.append("THE FIT DID NOT CONVERGE, so its results should not be reported.")
    return " ".join([*sentences, f"The analysis used hlikmodels {__version__} for Python."])


def _prior(results: "PosteriorResults") -> str:
    prior, names = results._posterior.prior, results._moments().index
    parts = ["flat on the coefficients"]
    if prior.gamma is None:
        scales = zip(names[prior.variances], np.sqrt(prior.scales[prior.variances]), strict=True)
        parts.append(
            f"half-t with {T_DF} degrees of freedom on each standard deviation, with scale "
            + listing(f"{fmt.number(scale, 3)} for {name}" for name, scale in scales)
        )
    else:
        parts.append("gamma with shape {:g} and rate {:g} on each precision".format(*prior.gamma))
    if prior.correlations.any():
        parts.append("uniform on the correlations")
    if (ancillary := prior.kinds == "ancillary").any():
        normal = f"normal with mean {fmt.number(prior.scales[0], 3)} and SD {ANCILLARY_SD:g}"
        parts.append(f"{normal if ancillary.sum() == 1 else 'flat'} on {listing(names[ancillary])}")
    text = f"The prior is {'; '.join(parts)}."
    if prior.gamma is None and "cov" in prior.kinds:
        text += " For correlated effects, it applies once their columns are made orthonormal."
    return text
