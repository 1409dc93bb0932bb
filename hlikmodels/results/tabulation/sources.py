"""What each kind of fit has for a table: tests, a posterior, or estimates alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.inference.mixtures import Mixture
from hlikmodels.reporting.description import PosteriorDescription
from hlikmodels.reporting.formatting import level, number
from hlikmodels.reporting.panels import Panel, TableOptions
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.tables import conf_int
from hlikmodels.results.tabulation.fits import Findings, fit_panels

RESIDUAL = "Residual variance"


def tested_panels(
    fit: Any, labelled: LabelledFit, described: Any, asked: TableOptions
) -> list[Panel]:
    """Give the intervals and p-values that a fit reports."""
    alpha = 0.05 if asked.alpha is None else asked.alpha
    found = Findings(
        labelled,
        described.ratio,
        dict(labelled.description.facts if labelled.description else described.facts()),
        fit.converged,
        fit.params,
        _variances(fit, labelled),
        limits=fit.conf_int(alpha, asked.method),
        interval=f"{level(alpha)} CI",
        tested=described.coefficients,
        pvalues=fit.pvalues,
        curves={  # the row of a tv() stands under that of its mean effect, so it tests the change
            x.name: fit.smooths.loc[x.name, "p" if x.level is None else "p_nonlinear"]
            for x in labelled.fit.smoothing.curves
        },
    )
    return fit_panels(_with_parts(found, alpha, asked.method) if labelled.hides else found, asked)


def _with_parts(found: Findings, alpha: float, method: str | None) -> Findings:
    """Add the figures of the thresholds or of a zero part, and leave room for any bases."""
    labelled, inference = found.labelled, found.labelled.inference
    assert found.tested is not None
    limits: Any = [found.limits, *(conf_int(labelled, alpha, method, x) for x in labelled.parts)]
    placed = np.full((len(labelled.names), 2), np.nan)
    placed[~inference.basis] = np.vstack(limits)
    tested = replace(
        found.tested,
        separated=labelled.fit.separation != 0,
        testable=inference.testable,
        refitted=inference.needs_likelihood & ~labelled.fit.aliased,
        corrected=inference.corrected,
        df=inference.denominator_df,
    )
    return replace(
        found,
        params=labelled.series(inference.estimates),
        limits=pd.DataFrame(placed),
        tested=tested,
        pvalues=inference.pvalues,
    )


def posterior_panels(
    fit: Any,
    labelled: LabelledFit,
    described: PosteriorDescription,
    asked: TableOptions,
    whole: Mixture,
) -> list[Panel]:
    """Give posterior means and credible intervals; `whole` has those of any other parts too."""
    alpha = 0.05 if asked.alpha is None else asked.alpha
    means = "Estimates are posterior means"
    found = Findings(
        labelled,
        described.ratio,
        dict(described.facts),
        fit.converged,
        fit.params,
        _variances(fit, labelled),
        limits=fit.conf_int(alpha),
        interval=f"{level(alpha)} CrI",
        remarks=(means + "; a ratio is that of its logarithm" * bool(described.ratio) + ".",),
    )
    if labelled.hides:
        limits = pd.DataFrame(whole.interval(alpha))
        found = replace(found, params=labelled.series(whole.mean), limits=limits)
    return fit_panels(found, asked)


def penalised_panels(
    fit: Any, labelled: LabelledFit, ratio: str | None, asked: TableOptions
) -> list[Panel]:
    """Give a penalised fit's estimates, with the facts that open its summary."""
    facts = fit.summary().tables[0]["value"].to_dict()
    remark = (
        f"Estimates are shrunk by the {fit.penalty} penalty (alpha = {number(fit.alpha, 3)}), and "
        "are shown without intervals or p-values."
    )
    variances = _variances(fit, labelled)
    params = labelled.series(labelled.inference.estimates) if labelled.parts else fit.params
    found = Findings(labelled, ratio, facts, fit.converged, params, variances, remarks=(remark,))
    return fit_panels(found, asked)


def _variances(fit: Any, labelled: LabelledFit) -> Mapping[str, float]:
    """Those of the random effects and, in a linear mixed model, of the residuals."""
    if not labelled.component_names:
        return {}
    found = fit.variance_components["estimate"].to_dict()
    design = labelled.design
    if design is not None:
        response = labelled.model.response
        is_linear = response.quadratic and not design.predictors
        if is_linear or (response.is_curve and not design.varies("dispersion")):
            found[RESIDUAL] = fit.scale
    return found
