"""The description of a Bayesian fit, from that of its plug-in fit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels.engine.bayes.hyperprior import ANCILLARY_SD, T_DF
from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import PosteriorDescription
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.base import Results
from hlikmodels.results.bayes.nodes import Nodes
from hlikmodels.results.bayes.posterior import PosteriorResults

_SHARED_FACTS = ("Formula", "Rows", "Family", "Events", "Strata", "Ties")


def describe(
    results: PosteriorResults,
    plug_in: Describer[Results],
    method: str,
    prior: Nodes,
    names: pd.Index,
) -> PosteriorDescription:
    """Describe the `method` in words, and the `prior` of the parameters that have these `names`."""
    facts, methods = [f for f in plug_in.data_facts() if f[0] in _SHARED_FACTS], plug_in.methods
    model = f"{methods.model}, {plug_in.model.design.formula},"
    return PosteriorDescription(
        title=f"{plug_in.title}: posterior",
        ratio=plug_in.ratio,
        converged=results.converged,
        facts=(*facts, ("Method", method)),
        remarks=tuple(layout.note for layout in plug_in.model.layouts if layout.note),
        warnings=results.warnings,
        methods=replace(methods, model=model, estimation=method, details=(_prior(prior, names),)),
    )


def _prior(prior: Nodes, names: pd.Index) -> str:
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
