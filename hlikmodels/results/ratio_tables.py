"""Coefficients with their limits, as ratios."""

import numpy as np
import pandas as pd

from hlikmodels.reporting.description import Describes
from hlikmodels.results.labelled import LabelledFit

_NEEDS = {
    "HR": "Hazard ratios need proportional hazards, as with CoxPH or metric='hazard'",
    "TR": "Time ratios need a SurvReg of the log time, with metric='time'",
    "OR": "Odds ratios need link='logit', or a spline with metric='odds'",
    "RR": "Rate ratios need link='log'",
}


def ratio_table(
    labelled: LabelledFit, described: Describes, label: str, params: pd.Series, limits: pd.DataFrame
) -> pd.DataFrame:
    """Exponentiate `params` and their `limits`, if the model has such ratios."""
    if label != ("RR" if described.ratio in ("risk ratio", "mean ratio") else described.ratio):
        model = described.title if labelled.design is None else labelled.model.likelihood
        raise ValueError(f"{_NEEDS[label]}; this is a {model}.")
    with np.errstate(over="ignore"):
        return np.exp(pd.concat([params.rename(label), limits], axis=1))
