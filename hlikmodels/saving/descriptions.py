"""The records of a description and of nonparametric curves, which are saved field by field."""

from collections.abc import Iterable, Mapping

from hlikmodels.exceptions import HlikWarning
from hlikmodels.inference.nonparametric.interval_curves import IntervalSteps
from hlikmodels.inference.nonparametric.steps import Steps, Tally
from hlikmodels.reporting.curves import CurveDescription
from hlikmodels.reporting.description import (
    Coefficients,
    Description,
    Methods,
    PosteriorDescription,
)
from hlikmodels.reporting.document import Facts, Note, Table
from hlikmodels.reporting.estimates import EstimatesDescription
from hlikmodels.saving.saveable import RECORDS

RECORDS.update(
    {
        "description": Description,
        "coefficient table": Coefficients,
        "estimates description": EstimatesDescription,
        "methods": Methods,
        "posterior description": PosteriorDescription,
        "curve description": CurveDescription,
        "steps": Steps,
        "interval steps": IntervalSteps,
        "tally": Tally,
        "printed facts": Facts,
        "printed table": Table,
        "printed note": Note,
    }
)


def anonymous(
    warnings: Iterable[HlikWarning], mentions: Mapping[str, str]
) -> tuple[HlikWarning, ...]:
    """Count the rows that warnings name by their labels; `mentions` has both ways to say it."""
    found = []
    for warning in warnings:
        text = str(warning)
        for named in sorted(mentions, key=len, reverse=True):
            text = text.replace(f" in {named}", f" in {mentions[named]}")
        found.append(type(warning)(text))
    return tuple(found)
