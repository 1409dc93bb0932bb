"""The groups within which the Fine-Gray model estimates the censoring."""

from hlikmodels._arrays import combined_rank
from hlikmodels._typing import Ints
from hlikmodels.formula import Design

MOST_CENSORING_GROUPS = 50


def censoring_groups(design: Design) -> Ints | None:
    """Number the combinations of the variables of ``censoring_by=``, if it was given."""
    if (given := design.predictors.get("censoring_by")) is None:
        return None
    if given.random or given.offset is not None:
        raise ValueError("censoring_by= takes variables, but no random terms or offsets.")
    groups = combined_rank(given.X.T, len(given.X))
    if (count := groups.max() + 1) > MOST_CENSORING_GROUPS:
        raise ValueError(
            f"censoring_by={given.formula!r} makes {count:,} groups; the limit is "
            f"{MOST_CENSORING_GROUPS}. Each needs its own curve, so cut a number into a few bands."
        )
    return groups


def censoring_formula(censoring_by: str | None) -> str | None:
    """Let ``censoring_by=`` be a bare name, as well as a formula."""
    is_bare = isinstance(censoring_by, str) and "~" not in censoring_by
    return f"~ {censoring_by}" if is_bare else censoring_by
