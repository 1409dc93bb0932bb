"""The follow-up of a design, as the arrays that survival analysis takes."""

from dataclasses import asdict

import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Design, Grouping
from hlikmodels.inference.survival.concordance import concordance
from hlikmodels.responses.follow_up import FollowUp


def codes_of(grouping: Grouping | None) -> Ints | None:
    """Return each row's group, if there are groups."""
    return None if grouping is None else grouping.codes


def follow_up_of(design: Design, causes: int = 1) -> FollowUp:
    """Describe who is at risk when."""
    ends, strata = design.survival, codes_of(design.strata)
    return FollowUp(ends.stop, ends.status > 0, ends.start, strata, design.weights, causes=causes)


def concordance_of(design: Design, score: Floats, stop: Floats, status: Ints) -> pd.Series:
    """Label the concordance of a risk `score`, with the design's strata, weights and clusters."""
    strata, cluster = codes_of(design.strata), codes_of(design.cluster)
    found = concordance(score, stop, status, design.survival.start, strata, design.weights, cluster)
    return pd.Series(asdict(found), dtype=float)
