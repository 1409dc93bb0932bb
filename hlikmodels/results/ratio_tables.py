"""Coefficients with their limits, as ratios and as the rows of a forest plot."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.reporting.description import Describes
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results.labelled import LabelledFit

_NEEDS = {
    "HR": "Hazard ratios need proportional hazards, as with CoxPH or metric='hazard'",
    "TR": "Time ratios need a SurvReg of the log time, with metric='time'",
    "OR": "Odds ratios need link='logit'",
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


def forest_table(
    labelled: LabelledFit, params: pd.Series, limits: pd.DataFrame, names: Any
) -> pd.DataFrame:
    """Choose the rows of a forest plot; by default, all but intercepts and aliased columns."""
    table = pd.concat([params, limits], axis=1).set_axis(flat_names(labelled.names))
    if names is None:
        return table[~labelled.intercepts & ~labelled.fit.aliased]
    return table.iloc[list(map(labelled.position, [names] if isinstance(names, str) else names))]
