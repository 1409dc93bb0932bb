"""A joint fit in a file: its models, the columns that tie them, and the estimates."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hlikmodels.formula.spare import SpareColumns
from hlikmodels.models.joint.model import Joint
from hlikmodels.results.joint import JointResults
from hlikmodels.saving.estimates import with_saved


def joint_fit_of(
    *,
    models: Mapping[str, Any],
    columns: Mapping[str, pd.DataFrame],
    options: Mapping[str, Any],
    quadrature: int,
    inference: str,
    names: Sequence[str],
    estimates: Mapping[str, Any],
) -> JointResults:
    """Fit the model again on the same grid, and give it the saved estimates."""
    for name, model in models.items():
        model.spare = SpareColumns(columns[name])
    joint = Joint(models, **options)
    if list(names) != joint.parameter_names:
        raise ValueError("its estimates are not named as the parameters of its model")
    return joint.label(with_saved(joint.estimate(quadrature), estimates, [()]), inference)
